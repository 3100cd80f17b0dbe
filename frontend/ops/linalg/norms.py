"""Norms of vectors and of matrices. The gradient of each is 0 where it is 0."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

from agog.frontend.dispatch.op import op
from agog.frontend.ops.linalg.factorisations import svdvals
from agog.frontend.ops.linalg.matrices import as_matrices, rounded
from agog.frontend.ops.math.elementwise import abs, sqrt, where
from agog.frontend.ops.math.reductions import max, min, sum
from agog.frontend.ops.promotion import as_axes, as_tensor, as_value, common_dtype, inexact
from agog.frontend.ops.shapes.manipulation import expand_dims, moveaxis
from agog.frontend.tensor import ArrayLike, Axes, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops

MatrixOrder: TypeAlias = float | Literal["fro", "nuc"]


def _power(x: Tensor, exponent: float) -> Tensor:
    """With a gradient of 0 at 0, where the slope may be infinite."""
    safe = where(x == 0, 1, x)
    return where(x == 0, 0 if exponent > 0 else math.inf, sqrt(safe) if exponent == 0.5 else safe**exponent)


def _vector_norm(x: Tensor, axis: Axes, keepdims: bool, order: float) -> Tensor:
    if order == 2:
        parts = ops.Matrix.of(as_value(x))
        return _power(sum(traced((parts * parts.conj).re), axis, keepdims=keepdims), 0.5)
    sizes = abs(x)
    is_empty = any(x.shape[each] == 0 for each in as_axes(axis, x.ndim))
    if order == 0:
        return sum(as_tensor(x != 0, sizes.dtype), axis, keepdims=keepdims)
    if order == 1 or (order == math.inf and is_empty):
        return sum(sizes, axis, keepdims=keepdims)
    if math.isinf(order):
        return (max if order > 0 else min)(sizes, axis, keepdims=keepdims)
    return _power(sum(_power(sizes, order), axis, keepdims=keepdims), 1 / order)


@op
def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over these axes. An `ord` of ±inf gives the greatest or least
    magnitude, and 0 counts the elements that are not zero."""
    if not isinstance(ord, int | float) or math.isnan(ord):
        raise ValueError(f"the order of a vector's norm is a number, not {ord!r}")
    dtype = inexact(common_dtype(x))
    return rounded(_vector_norm(as_tensor(as_tensor(x, dtype), dtype.wide), axis, keepdims, ord), dtype)


@op
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: MatrixOrder = "fro") -> Tensor:
    """By `ord`: "fro", the length of all the elements; "nuc", the sum of the singular values; ±2, the
    greatest or least of those; ±1 and ±inf, the greatest or least sum of magnitudes in a column and in a row.
    """
    dtype = inexact(common_dtype(x))
    a = traced(as_matrices(x, dtype, is_square=False))
    if ord == "fro":
        found = _vector_norm(a, (-2, -1), False, 2)
    elif ord == "nuc":
        found = _vector_norm(svdvals(a), -1, False, 1)  # `abs` has slope 0 at 0.
    elif isinstance(ord, int | float) and math.fabs(ord) in (1, 2, math.inf):
        sizes = svdvals(a) if ord in (2, -2) else sum(abs(a), -2 if ord in (1, -1) else -1)
        found = _vector_norm(sizes, -1, False, math.copysign(math.inf, ord))
    else:
        raise ValueError(f"the order of a matrix's norm is 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r}")
    return rounded(found[..., None, None] if keepdims else found, dtype)


@op
def norm(x: ArrayLike, ord: MatrixOrder | None = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """NumPy's: `vector_norm` over one axis, or `matrix_norm` over two. With no `ord`, the length of all the
    elements along any axes."""
    tensor = as_tensor(x)
    axes = as_axes(axis, tensor.ndim)
    if ord is None or len(axes) == 1:
        return vector_norm(tensor, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)  # type: ignore[arg-type]
    if len(axes) != 2:
        raise ValueError(f"a norm with an order is over one axis or two, not {len(axes)}")
    found = matrix_norm(moveaxis(tensor, axes, (-2, -1)), ord=ord)
    return expand_dims(found, axes) if keepdims else found
