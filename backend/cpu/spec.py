"""Descriptions of the CPU kernels that are no loop nests, and the run-time words of those that reduce."""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from agog.ir.dtypes import DType
from agog.ir.primitive import Primitive

MOST_COLUMNS = 1024  # in a tile of a reduction across rows
MOST_ROWS = 32  # in a band of a reduction along rows
MOST_SHARING = 32  # tasks, in a phase of a reduction that is cut into chunks

Param = TypeVar("Param")


class ReductionParams(NamedTuple, Generic[Param]):
    """The last extras of a reduction's kernel."""

    block_rows: Param  # the rows that are read together
    splits: Param
    spacing: Param  # between the numbers of the tasks for neighbouring chunks
    stage_tasks: Param
    deep_count: Param  # of positions along the reduced axes that are not in the grid
    deep_rank: Param
    skipped: Param  # the words of the grid's outer axes, which those of the deep axes follow


class TransposeCode(NamedTuple):
    dtype: DType  # a float as wide as each of the operands
    operands: int


class MatmulCode(NamedTuple):
    dtype: DType


class CustomKernelCode(NamedTuple):
    primitive: Primitive
    dtype: DType  # of its first operand
