"""Descriptions of the CPU kernels that are no loop nests."""

from __future__ import annotations

from typing import NamedTuple

from agog.ir.dtypes import DType
from agog.ir.primitive import Primitive


class MatmulCode(NamedTuple):
    dtype: DType


class ProcedureCode(NamedTuple):
    primitive: Primitive
    dtype: DType  # of its first operand
