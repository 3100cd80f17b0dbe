"""Descriptions of the CPU's kernels other than loop nests, and the parameters of its reductions."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from agog.backend.nests.spec import LoopCode
from agog.ir.dtypes import DType
from agog.ir.graph import Graph
from agog.ir.primitive import Primitive

MOST_COLUMNS = 1024  # in a tile of an outer-axis reduction
MOST_ROWS = 32  # in a row block of an inner-axis reduction
MOST_SHARING = 32  # tasks in one stage of a split reduction

Param = TypeVar("Param")


class ReductionParams(NamedTuple, Generic[Param]):
    """The last extras of a reduction's kernel: ints in the schedule, and Values in the kernel."""

    block_rows: Param  # the rows that are read together
    splits: Param  # 1 if it is not split
    spacing: Param  # between the numbers of the tasks for neighbouring splits
    stage_tasks: Param  # the tasks in each stage
    one: Param  # 1. As a parameter, it keeps LLVM from turning `fma(1, x, y)` back into an addition.
    deep_count: Param  # of positions along the reduced axes that are not in the grid
    deep_rank: Param
    skipped: Param  # how many parameters describe the grid's outer axes, which those of the deep axes follow


class RowStrides(NamedTuple):
    """The strides of an operand or a result of short rows. A dense matrix of 3 columns has (1, 3)."""

    within: int  # a row
    between: int  # one row and the next


class ShortRowsCode(NamedTuple):
    """The kernel of `nests/short_rows.py`. The short axis is the rows of `loop`."""

    loop: LoopCode
    length: int
    strides: tuple[RowStrides | None, ...]  # for each access; None for an index, or a gather's source


class TransposeCode(NamedTuple):
    """The kernel of `nests/transpose_tiles.py`."""

    dtype: DType  # a float as wide as each of the operands
    operands: int


class MatmulCode(NamedTuple):
    dtype: DType


class RowVector(NamedTuple):
    """The rows that `matmul/contraction/by_rows.py` takes at once, and their stride in A."""

    lanes: int
    stride: int


class ContractionCode(NamedTuple):
    dtype: DType
    rows: RowVector | None  # None if vectors run along the columns


class DotsCode(NamedTuple):
    """The kernel of `matmul/contraction/by_depth.py`."""

    dtype: DType
    a_step: int  # the stride of A along a line: 1 or 2
    is_b_dense: bool


class CustomKernelCode(NamedTuple):
    primitive: Primitive
    dtype: DType  # of its first operand


class FactorisationCode(NamedTuple):
    primitive: Primitive  # a host fallback
    dtype: DType
    by_jacobi: bool = False


@dataclass(frozen=True)
class ControlFlowCode:
    """The kernel of a whole loop or branch, as a graph of the `scalar` dialect. Its `text` identifies it.

    The graph's inputs are buffers and then numbers. A buffer takes two kernel parameters, a slot and an
    offset in bytes, and a number takes one. `unaliased` has the positions of the buffers that no step and no
    other input touches. `readable` is the graph as it was while those numbers were constants.
    """

    text: str
    unaliased: tuple[int, ...]
    is_thorough: bool  # whether it is worth all of LLVM's passes
    graph: Graph = field(compare=False, repr=False)
    readable: Graph = field(compare=False, repr=False)
