"""Norms of vectors and of matrices, composed of other ops. Where a norm is 0, its gradient is 0."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

from agog.frontend.dispatch.op import op
from agog.frontend.ops.linalg.factorisations import svdvals
from agog.frontend.ops.linalg.matrices import as_matrices, rounded
from agog.frontend.ops.math.elementwise import abs, sqrt, stop_gradient, where, with_kink
from agog.frontend.ops.math.reductions import max, min, sum
from agog.frontend.ops.promotion import as_axes, as_tensor, as_value, common_dtype, inexact
from agog.frontend.ops.shapes.manipulation import expand_dims, moveaxis
from agog.frontend.tensor import ArrayLike, Axes, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import c128, f64

MatrixOrder: TypeAlias = float | Literal["fro", "nuc"]


def _plain_power(x: Tensor, exponent: float) -> Tensor:
    return sqrt(x) if exponent == 0.5 else x**exponent


def _power(x: Tensor, exponent: float) -> Tensor:
    """`x ** exponent`, with a gradient of 0 at 0, where the true slope may be infinite."""
    return where(x == 0, 0 if exponent > 0 else math.inf, _plain_power(where(x == 0, 1, x), exponent))


def _sum_of_powers(x: Tensor, axis: Axes, keepdims: bool, order: float) -> Tensor:
    if order == 2:
        parts = ops.Matrix.of(as_value(x))
        return sum(traced((parts * parts.conj).re), axis, keepdims=keepdims)
    return sum(abs(x) ** order if order > 1 else _power(abs(x), order), axis, keepdims=keepdims)


def _vector_norm(x: Tensor, axis: Axes, keepdims: bool, order: float) -> Tensor:
    if 1 < order < math.inf:  # The compiler merges the two sums.
        x = with_kink(x, _sum_of_powers(x, axis, True, order) == 0)
        total = _sum_of_powers(x, axis, keepdims, order)
        is_zero = total == 0
        return where(is_zero, with_kink(total, is_zero), _plain_power(where(is_zero, 1, total), 1 / order))
    sizes = abs(x)
    is_empty = any(x.shape[each] == 0 for each in as_axes(axis, x.ndim))
    if order == 0:
        return sum(as_tensor(x != 0, sizes.dtype), axis, keepdims=keepdims)
    if order == 1 or (order == math.inf and is_empty):
        return sum(sizes, axis, keepdims=keepdims)
    if math.isinf(order):
        return (max if order > 0 else min)(sizes, axis, keepdims=keepdims)
    return _power(_sum_of_powers(x, axis, keepdims, order), 1 / order)


def _norm_in_range(x: Tensor, axis: Axes, keepdims: bool, order: float) -> Tensor:
    """`_vector_norm`, for elements whose powers could overflow or underflow though the norm does not."""
    if order == 2:
        wide = as_tensor(x, c128 if x.dtype.is_complex else f64)
        return as_tensor(_vector_norm(wide, axis, keepdims, order), x.dtype.part)
    if not 1 < math.fabs(order) < math.inf or not x.size:
        return _vector_norm(x, axis, keepdims, order)
    extreme = stop_gradient((max if order > 0 else min)(abs(x), axis, keepdims=True))
    scale = where((extreme > 0) & (extreme < math.inf), extreme, 1)
    scaled = _vector_norm(x / scale, axis, keepdims, order)
    return scaled * scale.reshape(scaled.shape)


@op
def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """The norm of vectors: `sum(abs(x) ** ord) ** (1 / ord)`.

    Where the norm is 0, its gradient is 0. For a finite order above 1, its second derivatives there are NaN.

    Args:
        x: The tensor.
        axis: The axis or axes that make up a vector, or None for all of them.
        keepdims: Whether those axes stay in the result, with size 1.
        ord: The order. inf gives the greatest magnitude, -inf the least, and 0 the number of elements that
            are not 0.

    Example:
        >>> ag.linalg.vector_norm([3.0, -4.0])
        Tensor(5., dtype=float32)
        >>> ag.linalg.vector_norm([3.0, -4.0], ord=1)
        Tensor(7., dtype=float32)
    """
    if not isinstance(ord, int | float) or math.isnan(ord):
        raise ValueError(f"the order of a vector's norm is a number, not {ord!r}")
    dtype = inexact(common_dtype(x))
    return rounded(_norm_in_range(as_tensor(as_tensor(x, dtype), dtype.wide), axis, keepdims, ord), dtype)


@op
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: MatrixOrder = "fro") -> Tensor:
    """The norm of each matrix, on the last two axes. Where it is 0, its gradient is 0.

    Args:
        x: The matrices.
        keepdims: Whether the two axes stay in the result, with size 1.
        ord: "fro" for the root of the sum of squares, "nuc" for the sum of the singular values, 2 for the
            greatest singular value, 1 for the greatest sum of magnitudes in a column, or inf for that in a
            row. -2, -1 and -inf give the least in place of the greatest.

    Example:
        >>> ag.linalg.matrix_norm([[1.0, 2.0], [2.0, 4.0]])
        Tensor(5., dtype=float32)
    """
    dtype = inexact(common_dtype(x))
    a = traced(as_matrices(x, dtype, is_square=False))
    if ord == "fro":
        found = _norm_in_range(a, (-2, -1), False, 2)
    elif ord == "nuc":
        found = _vector_norm(svdvals(a), -1, False, 1)  # Unlike a sum, it has gradient 0 at 0.
    elif isinstance(ord, int | float) and math.fabs(ord) in (1, 2, math.inf):
        sizes = svdvals(a) if ord in (2, -2) else sum(abs(a), -2 if ord in (1, -1) else -1)
        found = _vector_norm(sizes, -1, False, math.copysign(math.inf, ord))
    else:
        raise ValueError(f"the order of a matrix's norm is 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r}")
    return rounded(found[..., None, None] if keepdims else found, dtype)


@op
def norm(x: ArrayLike, ord: MatrixOrder | None = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """NumPy's `norm`: `vector_norm` over one axis, or `matrix_norm` over two.

    `axis=None` means all the axes. With no `ord` there may be any number of them, and the result is the root
    of the sum of squares.

    Example:
        >>> ag.linalg.norm([[3.0, 4.0], [0.0, 1.0]], axis=1)
        Tensor([5., 1.], dtype=float32)
    """
    tensor = as_tensor(x)
    axes = as_axes(axis, tensor.ndim)
    if ord is None or len(axes) == 1:
        return vector_norm(tensor, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)  # type: ignore[arg-type]
    if len(axes) != 2:
        raise ValueError(f"a norm with an order is over one axis or two, not {len(axes)}")
    found = matrix_norm(moveaxis(tensor, axes, (-2, -1)), ord=ord)
    return expand_dims(found, axes) if keepdims else found
