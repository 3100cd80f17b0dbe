"""What the kernels share: the loop over matrices, their scratch memory, scaling, and NaN for a failure."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.cpu.factorisations.schedule import LINE
from agog.backend.cpu.nests.tiles import Frame, TaskTile, kernel
from agog.backend.cpu.spec import FactorisationCode
from agog.backend.math.floats import BIAS, FRACTION_BITS, power_of_two
from agog.backend.matrix import Matrix
from agog.ir.dtypes import DType, boolean, f64, i64

# A matrix is scaled to about 2 to this power. Sums of squares then cannot overflow, and only the square of
# what is far below rounding can underflow.
SCALED_EXPONENT = 400


class Task:
    """One matrix of the batch, `x`. `others` are the op's further operands, and then its results."""

    def __init__(self, k: Builder, frame: Frame, tile: TaskTile, dtype: DType) -> None:
        self.k, self._free = k, frame.scratch.to(f64)
        self.x, *self.others = (
            Matrix(frame.base(at).to(dtype) + offset, frame.row_strides[at], frame.column_strides[at])
            for at, offset in enumerate(tile.offsets)
        )
        self.rows: Value = frame.extras[0]
        self.columns: Value = frame.extras[1]
        self.is_full: Value = frame.extras[2] != 0
        self.has_failed = k.local(boolean, False)
        self.is_wide = self.rows < self.columns
        self.count, self.length = self.rows.minimum(self.columns), self.rows.maximum(self.columns)

    def as_tall(self, x: Matrix) -> Matrix:
        """`x`, transposed if the task's matrix is wide."""
        return x.replaced_if(self.is_wide, x.transposed)

    def matrix(self, rows: Value, columns: Value) -> Matrix:
        """New scratch memory. A row has an odd number of cache lines, to spread a column over the cache."""
        stride = (columns + (LINE - 1)) & -LINE | LINE
        data, self._free = self._free, self._free + rows * stride
        return Matrix(data, stride, self.k.constant(i64, 1))

    def vector(self, size: Value) -> Pointer:
        """New scratch memory, with a zero before its first element and another after its last."""
        data = self.matrix(self.k.constant(i64, 1), size + 2).data + 1
        data[-1] = data[size] = 0.0
        return data

    @contextlib.contextmanager
    def borrowing(self) -> Iterator[None]:
        """The scratch memory that the block takes is free again after it."""
        free = self._free
        yield
        self._free = free

    def loaded(self, x: Matrix, rows: Value, columns: Value, scale: Value | float = 1.0) -> Matrix:
        """A copy in scratch memory, whose rows are padded with zeros to whole vectors.

        The task fails if it is not finite, but goes on.
        """
        k, copy, lanes = self.k, self.matrix(rows, columns), self.k.lanes(f64)
        with k.loop(0, rows) as row:
            copy.row(row).store((columns - 1) & -lanes, k.constant(f64, 0, lanes))
            with k.loop(0, columns) as column:
                copy.row(row)[column] = element = x.at(row, column)[0].astype(f64) * scale
                self.has_failed.value |= ~(abs(element) < math.inf)
        return copy

    def scale(self) -> Value:
        k, largest = self.k, self.k.local(f64, 0.0)
        with k.loop(0, self.rows) as row, k.loop(0, self.columns) as column:
            largest.value = abs(self.x.at(row, column)[0].astype(f64)).maximum(largest.value)
        return scale_for(largest.value)


def scale_for(largest: Value) -> Value:
    """The power of two that brings a matrix's largest element to `SCALED_EXPONENT`, or as near as it can."""
    biased = largest.as_bits() >> FRACTION_BITS[f64]
    return power_of_two((2 * BIAS[f64] + SCALED_EXPONENT - biased).minimum(2 * BIAS[f64] - 1))


def sign_of_largest(k: Builder, count: Value, element: Callable[[Value], Value], lanes: int = 1) -> Value:
    """1 or -1, like the first element of the greatest magnitude. A vector times this has the sign that
    `ir/lapack.py` gives it."""
    largest = k.local(f64, 0.0, lanes)
    with k.loop(0, count) as at:
        largest.value = (abs(x := element(at)) > abs(largest.value)).select(x, largest.value)
    return k.constant(f64, 1.0).copysign(largest.value)


def put(target: Pointer, x: Value) -> None:
    """Store one element of a result."""
    assert isinstance(target.element, DType)
    target[0] = x.astype(target.element)


def copy_line(
    k: Builder, target: Matrix, row: Value, line: Pointer, count: Value, factor: Value | float = 1.0
) -> None:
    """Store a row of a result. Adding 0 clears the sign of a zero."""
    with k.loop(0, count) as column:
        put(target.at(row, column), line[column] * factor + 0.0)


def for_each_matrix(
    results: int, operands: int = 1
) -> Callable[[Callable[[Builder, Task], None]], Callable[[str, FactorisationCode], Routine]]:
    """Make the emitter of a kernel from that of one task. All results of a task that fails are NaN."""
    accesses = operands + results

    def decorate(factor: Callable[[Builder, Task], None]) -> Callable[[str, FactorisationCode], Routine]:
        def body(k: Builder, frame: Frame, dtype: DType) -> None:
            with frame.tiles() as tile:
                factor(k, task := Task(k, frame, tile, dtype))
                with k.when(task.has_failed.value, likely=False):
                    for access in range(operands, accesses):
                        with k.loop(0, frame.extras[3 + access]) as at:
                            task.others[access - 1].data[at] = math.nan

        return lambda name, code: kernel(
            name, accesses, 3 + accesses, lambda k, frame: body(k, frame, code.dtype)
        )

    return decorate
