"""`LoopCode`, the description from which a loop nest's kernel is generated, and its key in every cache.

It holds structure and no sizes, so one kernel serves every shape.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal, NamedTuple, TypeAlias

from agog.ir import ops
from agog.ir.dtypes import DType
from agog.ir.primitive import Kind, Primitive

# A value's level says how often it changes: never, with the outer of a kernel's two loops, or with the inner.
UNIFORM, OUTER, INNER = range(3)

Order: TypeAlias = Literal["map", "reduce_inner", "reduce_outer"]
# "set", or the name of the primitive that combines an element with its update, such as "add".
Scatter: TypeAlias = str | None

# The stride along the columns, which is the axis of the vectors. "real" and "imag" are the parts of
# contiguous complex numbers.
Step: TypeAlias = Literal["none", "unit", "any", "real", "imag"]


class Access(NamedTuple):
    """What a kernel's code knows about how it reads or writes one operand, result or index.

    `level` says in which loop its address changes, and `step` what its stride along the columns is.
    """

    dtype: DType
    level: int
    step: Step
    coordinates: int = 0  # how many indices the body computes for it, as in a gather
    is_transposed: bool = False  # It is read from a transposed copy of the tile, in scratch memory.


class BodyNode(NamedTuple):
    """One scalar operation. Its `operands` are the numbers of earlier nodes.

    With no primitive it loads the current element of the access numbered `at`, and a `kernel.index` gives
    that access's offset. Otherwise `at` is the number of the first kernel parameter that the operation reads.
    A reduction has its kind in `by`, and an elementwise op has the `attrs` that its rule takes.
    """

    primitive: Primitive | None
    dtype: DType
    operands: tuple[int, ...] = ()
    at: int = 0
    by: ops.Reduction | None = None
    attrs: tuple[tuple[str, Hashable], ...] = ()

    @property
    def is_costly(self) -> bool:
        """Whether it takes many instructions."""
        if self.primitive is None or self.primitive.kind is not Kind.ELEMENTWISE:
            return False
        return self.primitive in _SLOW or not (self.primitive.is_exact or self.primitive in _QUICK)


_SLOW = ops.floor_divide, ops.remainder, ops.threefry, ops.threefry_if
_QUICK = ops.copy, ops.check_index


class LoopCode(NamedTuple):
    """A nest of two loops: over rows, and over vectors of columns.

    The `order` "map" has no reduction. "reduce_inner" reduces the columns of each row, as `x.sum(1)` does for
    a row-major matrix, and "reduce_outer" reduces the rows of each vector of columns, as `x.sum(0)` does.
    With `is_deep`, further axes are reduced too.

    `results` has the node of each result, and the last accesses are theirs. A scatter has one result, which
    is followed by the nodes of its coordinates. `params` counts the kernel parameters that the body reads.
    """

    order: Order
    is_deep: bool
    accesses: tuple[Access, ...]
    nodes: tuple[BodyNode, ...]
    results: tuple[int, ...]
    params: int
    scatter: Scatter = None
