"""Cholesky and linear solves, which have custom kernels. The last two axes hold the matrices, and any
others are a batch."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from agog.ir import attributes as attr
from agog.ir.errors import require
from agog.ir.graph import Operation, Value
from agog.ir.ops.creation import iota
from agog.ir.ops.custom_kernel import CustomKernel
from agog.ir.ops.elementwise.arithmetic import equal, less, less_equal, select
from agog.ir.ops.reductions import matmul, matrix_transpose
from agog.ir.primitive import Kind, each
from agog.ir.types import TensorType


def _square_type(a: TensorType) -> TensorType:
    require(
        a.dtype.is_float and len(a.shape) >= 2 and a.shape[-1] == a.shape[-2], "needs square float matrices"
    )
    return a


def _system_type(a: TensorType, b: TensorType) -> TensorType:
    require(
        _square_type(a).dtype is b.dtype and a.shape[:-1] == b.shape[:-1], "needs one dtype, batch and height"
    )
    return b


def past_diagonal(x: Value, lower: bool) -> Value:
    """How far each element is from the diagonal, counting away from the lower or the upper triangle."""
    return iota(shape=x.shape, steps=(0,) * (len(x.shape) - 2) + ((-1, 1) if lower else (1, -1)))


def triangle(x: Value, lower: bool, strict: bool = False) -> Value:
    return select((less if strict else less_equal)(past_diagonal(x, lower), 0), x, 0)


def _cholesky(a: Any) -> Any:
    factors = np.full_like(a, math.nan)
    for index in np.ndindex(a.shape[:-2]):
        with contextlib.suppress(np.linalg.LinAlgError):
            factors[index] = np.linalg.cholesky(a[index] / 2 + a[index].T / 2)
    return factors


def _cholesky_derivative(g: Value, r: Value, a: Value) -> Value:
    """The symmetric part of R⁻ᵀ P R⁻¹, where P is the lower triangle of Rᵀ G with its diagonal halved."""
    upper = matrix_transpose(r)
    product = matmul(upper, triangle(g, lower=True))
    middle = select(equal(past_diagonal(r, lower=True), 0), product * 0.5, triangle(product, lower=True))
    for _ in range(2):
        middle = matrix_transpose(solve_triangular(upper, middle, lower=False, unit_diagonal=False))
    return (middle + matrix_transpose(middle)) * 0.5


def _solve_triangular(a: Any, b: Any, *, lower: bool, unit_diagonal: bool) -> Any:
    x, size = b.copy(), a.shape[-1]
    for row in range(size) if lower else reversed(range(size)):
        known = slice(0, row) if lower else slice(row + 1, size)
        x[..., [row], :] -= a[..., [row], known] @ x[..., known, :]
        x[..., row, :] /= 1 if unit_diagonal else a[..., row, [row]]
    return x


def _solve_triangular_derivative(op: Operation, index: int, g: Value) -> Value:
    lower, unit_diagonal = op.attrs["lower"], op.attrs["unit_diagonal"]
    of_b = solve_triangular(matrix_transpose(op.operands[0]), g, lower=not lower, unit_diagonal=unit_diagonal)
    return of_b if index else triangle(-matmul(of_b, matrix_transpose(op.result)), lower, unit_diagonal)


def _solve(a: Any, b: Any) -> Any:
    x = np.full_like(b, math.nan)
    for index in np.ndindex(a.shape[:-2]):
        with contextlib.suppress(np.linalg.LinAlgError):
            x[index] = np.linalg.solve(a[index], b[index])
    return x


def _solve_derivative(op: Operation, index: int, g: Value) -> Value:
    of_b = solve(matrix_transpose(op.operands[0]), g)
    return of_b if index else -matmul(of_b, matrix_transpose(op.result))


# The lower factor of the symmetric part of a matrix; all NaN if that is not positive definite.
cholesky = CustomKernel("ag.cholesky", Kind.OTHER, _square_type, _cholesky, each(_cholesky_derivative))

# (a, b): the x with a x = b. It reads only one triangle of a, and with `unit_diagonal` not the diagonal.
solve_triangular: CustomKernel = CustomKernel(
    "ag.solve_triangular",
    Kind.OTHER,
    lambda a, b, *, lower, unit_diagonal: _system_type(a, b),
    _solve_triangular,
    _solve_triangular_derivative,
    attributes={"lower": attr.BOOLEAN, "unit_diagonal": attr.BOOLEAN},
)

# (a, b): the x with a x = b, by LU with partial pivoting. The factors go in a scratch buffer.
solve: CustomKernel = CustomKernel(
    "ag.solve", Kind.OTHER, _system_type, _solve, _solve_derivative, scratch=lambda a, b: [a]
)
