"""Descriptions of the CUDA kernels for loop nests, from which their code is generated.

Each `...Code` class is such a description, or *spec*. It holds no sizes, and is all that an emitter sees.

A *vector* is a few adjacent columns that one thread loads or stores with one instruction, 16 bytes at most.
A *layout* is a set of strides. Operands with the same strides share a layout, and so share the arithmetic
on offsets.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from agog.backend.nests.spec import LoopCode

# Layout 0 belongs to no operand. The offset that it gives is the index of a vector's first column.
COLUMN = 0


class BodyCode(NamedTuple):
    """A nest's body, and how it is vectorised. `layouts` has each access's layout, or None for a scalar that
    is passed by value.
    """

    loops: LoopCode
    layouts: tuple[int | None, ...]
    layout_count: int
    lanes: int  # the columns in a vector
    is_even: bool = False  # Rows are whole numbers of vectors, so a vector is aligned if its operand is.


class MapCode(NamedTuple):
    """Each thread takes `unroll` vectors, so that their loads are in flight together."""

    body: BodyCode
    rank: int
    unroll: int = 1


class ScatterCode(NamedTuple):
    """One step of `x.at[i].set(v)` where indices may repeat, so that the last write must win.

    An extra, last layout gives each update its number in program order. The "claim" kernel leaves the highest
    number at each destination with an atomic max, and in the "write" kernel only the update with that number
    stores.
    """

    body: BodyCode
    rank: int
    job: Literal["claim", "write"]


class ReductionCode(NamedTuple):
    """A nest with reductions. A group of threads within a block reduces one row, or one vector of columns.

    With `is_split`, several blocks share that work, and each reduction pass is a launch of its own. A thread
    takes `unroll` vectors in each iteration. With `is_persistent`, one iteration covers the row, which then
    stays in registers from pass to pass, so softmax reads its input once.
    """

    body: BodyCode
    kept_rank: int
    reduced_rank: int
    is_split: bool
    unroll: int
    is_persistent: bool
