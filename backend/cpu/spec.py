"""Descriptions of the CPU kernels that are no loop nests, and the run-time words of those that reduce."""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from agog.ir.dtypes import DType
from agog.ir.primitive import Primitive

MOST_COLUMNS = 1024  # in a tile of a reduction across rows
MOST_ROWS = 32  # in a band of a reduction along rows
MOST_SHARING = 32  # tasks, in a phase of a reduction that is cut into chunks

Word = TypeVar("Word")


class Reducing(NamedTuple, Generic[Word]):
    """The last extras of a reduction's kernel."""

    band: Word  # the rows that are read together
    chunks: Word
    spacing: Word  # between the numbers of the tasks for neighbouring chunks
    phase_tasks: Word
    deep_count: Word  # of positions along the reduced axes that are not in the grid
    deep_rank: Word
    skipped: Word  # the words of the grid's outer axes, which those of the deep axes follow


class StagingCode(NamedTuple):
    dtype: DType  # a float as wide as each of the operands
    operands: int


class MatmulCode(NamedTuple):
    dtype: DType


class ProcedureCode(NamedTuple):
    primitive: Primitive
    dtype: DType  # of its first operand
