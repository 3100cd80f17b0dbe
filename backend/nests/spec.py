"""Descriptions of loop nests. They hold structure and no sizes, so one kernel serves every shape."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from agog.ir import ops
from agog.ir.dtypes import DType
from agog.ir.primitive import Kind, Primitive

# How often a value changes: never, with the outer of a kernel's two loops, or with the inner.
UNIFORM, OUTER, INNER = range(3)

Order: TypeAlias = Literal["map", "reduce_inner", "reduce_outer"]
Scatter: TypeAlias = Literal["set", "add"] | None

# The stride along the columns, which is the axis of the vectors. "real" and "imag" are the parts of
# contiguous complex numbers.
Step: TypeAlias = Literal["none", "unit", "any", "real", "imag"]


class Access(NamedTuple):
    """How a kernel moves through one operand, result or index."""

    dtype: DType
    level: int
    step: Step
    coordinates: int = 0  # how many the body computes
    is_transposed: bool = False  # It is read from a copy of the tile, in scratch memory.


class BodyNode(NamedTuple):
    """One scalar operation, on earlier nodes. With no primitive it is the element of an access.

    `at` is the number of that access, or of the first run-time word that the operation reads.
    """

    primitive: Primitive | None
    dtype: DType
    operands: tuple[int, ...] = ()
    at: int = 0
    by: ops.Reduction | None = None

    @property
    def is_costly(self) -> bool:
        """Whether it takes many instructions."""
        if self.primitive is None or self.primitive.kind is not Kind.ELEMENTWISE:
            return False
        return self.primitive in _SLOW or not (self.primitive.is_exact or self.primitive in _QUICK)


_SLOW = ops.floor_divide, ops.remainder, ops.threefry
_QUICK = ops.copy, ops.check_index


class LoopCode(NamedTuple):
    """A nest of loops over rows and over vectors of columns.

    A "map" has no reduction. One that runs "reduce_inner" reduces the columns of each row, and one that runs
    "reduce_outer" reduces the rows of each vector of columns. If it `is_deep`, further axes are reduced too.
    The last accesses are those of the `results`. A scatter has one, and then lists its coordinates.
    """

    order: Order
    is_deep: bool
    accesses: tuple[Access, ...]
    nodes: tuple[BodyNode, ...]
    results: tuple[int, ...]
    params: int
    scatter: Scatter = None
