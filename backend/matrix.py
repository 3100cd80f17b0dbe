"""A matrix with any strides, as generated code sees it."""

from __future__ import annotations

from typing import NamedTuple

from agog.backend.builder import Pointer, Value
from agog.ir.dtypes import DType


class Matrix(NamedTuple):
    """Where a matrix starts, and its strides in elements."""

    data: Pointer
    row_stride: Value
    column_stride: Value

    @property
    def dtype(self) -> DType:
        assert isinstance(self.data.element, DType)
        return self.data.element

    @property
    def transposed(self) -> Matrix:
        return Matrix(self.data, self.column_stride, self.row_stride)

    def row(self, index: Value) -> Pointer:
        return self.data + index * self.row_stride

    def column(self, index: Value) -> Pointer:
        return self.data + index * self.column_stride

    def at(self, row: Value, column: Value) -> Pointer:
        return self.row(row) + column * self.column_stride

    def from_row(self, index: Value) -> Matrix:
        return self._replace(data=self.row(index))

    def from_column(self, index: Value) -> Matrix:
        return self._replace(data=self.column(index))

    def replaced_if(self, condition: Value, other: Matrix) -> Matrix:
        return Matrix(
            condition.k.choose(condition, other.data, self.data),
            condition.select(other.row_stride, self.row_stride),
            condition.select(other.column_stride, self.column_stride),
        )
