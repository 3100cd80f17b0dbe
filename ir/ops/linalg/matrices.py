"""`Matrix`, a wrapper that lets derivative rules be written as matrix algebra: `u @ (s * v.H)`.

It emits real ops on the real and imaginary parts, so one rule serves both cases and a real matrix costs
nothing extra.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from agog.ir.dtypes import DType
from agog.ir.graph import Value
from agog.ir.ops.creation import constant, index_constant, zeros_like
from agog.ir.ops.elementwise.arithmetic import equal, select
from agog.ir.ops.elementwise.complexes import from_parts, parts_of
from agog.ir.ops.elementwise.transcendental import hypot
from agog.ir.ops.indexing import Span, concat, take_slice
from agog.ir.ops.linalg.solvers import cholesky, past_diagonal, solve, solve_triangular, triangle
from agog.ir.ops.reductions import matmul, matrix_transpose, reduce_sum
from agog.ir.ops.views import reshaped, stretched
from agog.ir.types import Shape


def _slice(x: Value, axis: int, start: int, size: int, step: int = 1) -> Value:
    return take_slice(x, index_constant(start), spans=(Span(axis % len(x.shape), size, step),))


def is_diagonal(x: Value) -> Value:
    return equal(past_diagonal(x, lower=True), 0)


@dataclass(frozen=True)
class Matrix:
    """A batch of matrices, as real and imaginary parts. `im` is None if they are real.

    Elementwise operators broadcast single rows and columns.
    """

    re: Value
    im: Value | None = None

    @classmethod
    def of(cls, x: Value) -> Matrix:
        return cls(*parts_of(x)) if x.dtype.is_complex else cls(x)

    @classmethod
    def row(cls, vectors: Value) -> Matrix:
        return cls.of(reshaped(vectors, (*vectors.shape[:-1], 1, vectors.shape[-1])))

    @classmethod
    def single(cls, numbers: Value) -> Matrix:
        return cls.of(reshaped(numbers, (*numbers.shape, 1, 1)))

    def value(self, dtype: DType) -> Value:
        """A real dtype takes the real part, as the gradient of a real operand does."""
        return from_parts(self.re, self.imag.re) if dtype.is_complex else self.re

    def map(self, linear: Callable[[Value], Value]) -> Matrix:
        return Matrix(linear(self.re), self.im and linear(self.im))

    @property
    def shape(self) -> Shape:
        return self.re.shape

    @property
    def real(self) -> Matrix:
        return Matrix(self.re)

    @property
    def imag(self) -> Matrix:
        return Matrix(self.im or zeros_like(self.re))

    @property
    def times_i(self) -> Matrix:
        return Matrix(-self.imag.re, self.re)

    @property
    def conj(self) -> Matrix:
        return Matrix(self.re, self.im and -self.im)

    @property
    def T(self) -> Matrix:
        return self.map(matrix_transpose)

    @property
    def H(self) -> Matrix:
        return self.T.conj

    # Arithmetic

    def _aligned(self, other: Matrix) -> tuple[Matrix, Matrix]:
        shape = tuple([b if a == 1 else a for a, b in zip(self.shape, other.shape, strict=True)])
        return self.map(lambda x: stretched(x, shape)), other.map(lambda x: stretched(x, shape))

    def _product(self, other: Matrix, times: Callable[[Value, Value], Value]) -> Matrix:
        if self.im is None:
            return other.map(lambda x: times(self.re, x))
        if other.im is None:
            return self.map(lambda x: times(x, other.re))
        return Matrix(
            times(self.re, other.re) - times(self.im, other.im),
            times(self.re, other.im) + times(self.im, other.re),
        )

    def __neg__(self) -> Matrix:
        return self.map(lambda x: -x)

    def __add__(self, other: Matrix) -> Matrix:
        a, b = self._aligned(other)
        return Matrix(a.re + b.re, a.im + b.im if a.im and b.im else a.im or b.im)

    def __sub__(self, other: Matrix) -> Matrix:
        return self + -other

    def __mul__(self, other: Matrix | float) -> Matrix:
        if not isinstance(other, Matrix):
            return self.map(lambda x: x * other)
        a, b = self._aligned(other)
        return a._product(b, lambda x, y: x * y)

    def __truediv__(self, other: Matrix) -> Matrix:
        if other.im is not None:
            size = Matrix(hypot(other.re, other.im))
            return self * (other.conj / size) / size
        a, b = self._aligned(other)
        return a.map(lambda x: x / b.re)

    def __matmul__(self, other: Matrix) -> Matrix:
        return self._product(other, matmul)

    # Pieces

    def columns(self, start: int, stop: int) -> Matrix:
        return self.map(lambda x: _slice(x, -1, start, stop - start))

    def rows(self, start: int, stop: int) -> Matrix:
        return self.map(lambda x: _slice(x, -2, start, stop - start))

    def beside(self, other: Matrix) -> Matrix:
        axis = len(self.shape) - 1
        im = (self.im or other.im) and concat(self.imag.re, other.imag.re, axis=axis)
        return Matrix(concat(self.re, other.re, axis=axis), im)

    def triangle(self, lower: bool, strict: bool = False) -> Matrix:
        return self.map(lambda x: triangle(x, lower, strict))

    def column_sums(self) -> Matrix:
        """The sum of each column, as a matrix of one row."""
        *batch, _, count = self.shape
        return self.map(lambda x: reshaped(reduce_sum(x, axes=(len(batch),)), (*batch, 1, count)))

    def diagonal(self) -> Matrix:
        """The diagonal, as a matrix of one row."""
        return self.map(lambda x: select(is_diagonal(x), x, 0)).column_sums()

    def with_diagonal(self, row: Matrix | float) -> Matrix:
        if not isinstance(row, Matrix):
            row = Matrix(constant(type=self.re.type, value=row))
        a, b = self._aligned(row)
        on = is_diagonal(a.re)
        return Matrix(select(on, b.re, a.re), (a.im or b.im) and select(on, b.imag.re, a.imag.re))

    # Systems. A complex one is a real one of twice the size, with a block [[a, -b], [b, a]] for each a + bi.

    def _interleaved(self) -> Value:
        """Each row's real part, and then its imaginary part."""
        *batch, rows, columns = self.shape
        return reshaped(concat(self.re, self.imag.re, axis=len(batch) + 1), (*batch, 2 * rows, columns))

    def _blocks(self) -> Value:
        *batch, size, _ = self.shape
        halves = (reshaped(x._interleaved(), (*batch, 2 * size, size, 1)) for x in (self, self.times_i))
        return reshaped(concat(*halves, axis=len(batch) + 2), (*batch, 2 * size, 2 * size))

    @staticmethod
    def _parted(x: Value) -> Matrix:
        return Matrix(*(_slice(x, -2, start, x.shape[-2] // 2, 2) for start in (0, 1)))

    def cholesky(self) -> Matrix:
        if self.im is None:
            return Matrix(cholesky(self.re))
        factor = self._parted(_slice(cholesky(self._blocks()), -1, 0, self.shape[-1], 2))
        return Matrix(factor.re, triangle(factor.imag.re, lower=True, strict=True))

    def solve(self, b: Matrix) -> Matrix:
        if self.im is None:
            return b.map(lambda x: solve(self.re, x))
        return self._parted(solve(self._blocks(), b._interleaved()))

    def inverse(self) -> Matrix:
        return self.solve(Matrix(zeros_like(self.re)).with_diagonal(1))

    def solve_triangular(self, b: Matrix, lower: bool, unit_diagonal: bool = False) -> Matrix:
        if self.im is None:
            return b.map(lambda x: solve_triangular(self.re, x, lower=lower, unit_diagonal=unit_diagonal))
        a = self.triangle(lower, strict=True)
        if not unit_diagonal:  # The block of a complex number on the diagonal would be no triangle.
            pivots = self.diagonal().T
            a, b = a / pivots, b / pivots
        return self._parted(solve_triangular(a._blocks(), b._interleaved(), lower=lower, unit_diagonal=True))
