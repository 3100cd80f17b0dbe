"""The LU factorisation with partial pivoting. A custom kernel has one result, so two further columns of the
factors hold the row exchanges, as floats."""

from __future__ import annotations

from typing import Any

import numpy as np

from agog.ir.dtypes import i64
from agog.ir.errors import require
from agog.ir.graph import Value
from agog.ir.ops.creation import positions, zeros_like
from agog.ir.ops.custom_kernel import CustomKernel
from agog.ir.ops.elementwise.arithmetic import convert
from agog.ir.ops.host_fallback import HostFallback
from agog.ir.ops.indexing import scatter
from agog.ir.ops.linalg.matrices import Matrix
from agog.ir.ops.views import reshaped
from agog.ir.primitive import Kind, each
from agog.ir.types import TensorType


def _lu_type(a: TensorType, kind: str) -> TensorType:
    require(a.dtype.kind == kind and not a.dtype.is_half, "has the wrong dtype")
    require(len(a.shape) >= 2 and a.shape[-2] >= a.shape[-1], "needs square or tall matrices")
    require(a.shape[-2] <= 2 ** (np.finfo(a.dtype.dtype).nmant + 1), "has more rows than its dtype can count")
    return TensorType(a.dtype, (*a.shape[:-1], a.shape[-1] + 2))


def _lu(a: Any) -> Any:
    """As in LAPACK, the size of a complex pivot is the sum of the sizes of its parts."""
    rows, columns = a.shape[-2:]
    numbers = np.broadcast_to(np.arange(rows, dtype=a.dtype)[:, None], (*a.shape[:-1], 2))
    result = np.concatenate([a, numbers], -1)
    for x in map(result.__getitem__, np.ndindex(a.shape[:-2])):
        for step in range(columns):
            chosen = step + int((abs(x[step:, step].real) + abs(x[step:, step].imag)).argmax())
            x[[step, chosen], :-1], x[step, -1] = x[[chosen, step], :-1], chosen
            x[step + 1 :, step] /= x[step, step] or 1
            x[step + 1 :, step + 1 : -2] -= x[step + 1 :, [step]] * x[step, step + 1 : -2]
    return result


def row_numbers(factors: Matrix, column: int) -> Value:
    """One of the two last columns of an `ag.lu`, as int64 vectors."""
    return convert(reshaped(factors.columns(column, column + 1).re, factors.shape[:-1]), dtype=i64)


def row_indices(order: Value) -> list[Value]:
    """The indices for a gather or a scatter of the rows of each matrix, in its own order."""
    return [*(positions(order.shape, axis) for axis in range(len(order.shape) - 1)), order]


def _lu_derivative(gradient: Value, result: Value, a: Value) -> Value:
    """For a square matrix, L⁻ᴴ (the strict lower triangle of Lᴴ G, and the upper one of G Uᴴ) U⁻ᴴ.

    Any further rows are only multiplied by U⁻¹.
    """
    (rows, size), whole = a.shape[-2:], Matrix.of(result)
    factors, g = whole.columns(0, size), Matrix.of(gradient).columns(0, size)
    top, of_top = factors.rows(0, size), g.rows(0, size)
    lower, upper = top.triangle(lower=True).with_diagonal(1), top.triangle(lower=False)
    of_upper, of_rest = of_top, upper.solve_triangular(g.rows(size, rows).H, lower=False)
    if rows > size:
        of_upper -= (of_rest @ factors.rows(size, rows)).H
    middle = (lower.H @ of_top.triangle(lower=True, strict=True)).triangle(lower=True, strict=True)
    middle += (of_upper.triangle(lower=False) @ upper.H).triangle(lower=False)
    found = upper.solve_triangular(
        lower.H.solve_triangular(middle, lower=False, unit_diagonal=True).H, lower=False
    )
    found = (found.beside(of_rest) if rows > size else found).H
    indices = row_indices(row_numbers(whole, size))
    return found.map(lambda x: scatter(zeros_like(x), x, *indices, accumulate=True)).value(a.dtype)


# L and U in one matrix, for a square or tall one. Two more columns give each row's first place, and the row
# that it was exchanged with in its step. A column with no pivot is left as it is.
lu = CustomKernel("ag.lu", Kind.OTHER, lambda a: _lu_type(a, "f"), _lu, each(_lu_derivative))

# The same as `ag.lu`, for complex matrices.
complex_lu = HostFallback("ag.complex_lu", Kind.OTHER, lambda a: _lu_type(a, "c"), _lu, each(_lu_derivative))
