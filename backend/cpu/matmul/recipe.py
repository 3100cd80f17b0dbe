"""What the matmul's schedule and its kernel agree on: the strategies, block sizes and scratch layout."""

from __future__ import annotations

import enum
from typing import NamedTuple

from agog.backend.machine import Machine
from agog.ir.dtypes import DType

# A row of a register tile costs a general register for its address, so tiles grow in width instead.
TALL, SHORT = 6, 4

PACKED_B_BYTES = 256 << 10  # stays in a second-level cache while the rows of A pass over it
PACKED_A_ROWS = 8 * TALL  # whole tiles, and whole cache lines of a transposed A

# Where things lie in scratch memory, in bytes. One packed operand is at its start.
SECOND_OPERAND = 1 << 20
WIDE_C = 3 << 19  # A tile of halves is summed here, in float32.


class Strategy(enum.IntEnum):
    """How a task computes its part of C. The last two are for an A of very few rows."""

    SCALAR = 0  # no vectors, when there is too little work to fill them
    DIRECT = 1  # register tiles on the operands as they lie
    BLOCKED = 2  # register tiles on blocks that fit the caches
    DOTS = 3  # dot products with the columns of B
    AXPYS = 4  # a weighted sum of the rows of B


class Recipe(NamedTuple):
    """The schedule's choices. With `transpose` the kernel computes Cᵀ = Bᵀ Aᵀ, so A and B swap names."""

    strategy: Strategy
    depth_block: int
    pack_a: bool = False
    pack_b: bool = False
    transpose: bool = False


def tile_vectors(machine: Machine) -> int:
    """The vectors across the widest tile. Each takes a register for every row of C and one for B."""
    return (machine.vector_registers - 2) // (TALL + 1)


def panel_width(machine: Machine, dtype: DType) -> int:
    """The columns across the widest tile: a power of two."""
    return tile_vectors(machine) * machine.lanes(dtype)
