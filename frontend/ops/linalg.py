"""Linear algebra on the last two axes. Any others are a batch, and broadcast."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from agog.frontend.op import op
from agog.frontend.ops.promotion import (
    as_int,
    as_tensor,
    as_value,
    common_dtype,
    common_shape,
    floating,
    shape_of,
)
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import DType


def _square(x: ArrayLike, dtype: DType) -> Value:
    shape = shape_of(x)
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ValueError(f"needs square matrices, not the shape {shape}")
    return as_value(x, dtype)


def _check_flags(**flags: object) -> None:
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise TypeError(f"`{name}` is True or False, not {flag!r}")


@op
def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` with `L @ L.mT == x`, or with `upper` its transpose.

    What is factored is `(x + x.mT) / 2`, so the gradient is symmetric. A matrix that is not positive
    definite gives NaN, and leaves the rest of its batch alone.
    """
    _check_flags(upper=upper)
    factor = ops.cholesky(_square(x, floating(common_dtype(x))))
    return traced(ops.matrix_transpose(factor) if upper else factor)


def _solved(
    solver: Callable[[Value, Value], Value], x1: ArrayLike, x2: ArrayLike, left: bool = True
) -> Tensor:
    """Give `solver` one batch shape and a matrix for `x2`. Unless `left`, it gets both transposed."""
    dtype, shape = floating(common_dtype(x1, x2)), shape_of(x2)
    a, b, is_vector = _square(x1, dtype), as_value(x2, dtype), len(shape) == 1
    size = a.shape[-1]
    if not shape or shape[-2 if left and not is_vector else -1] != size:
        wanted = f"(..., {size}, k)" if left else f"(..., k, {size})"
        raise ValueError(
            f"the shape {a.shape} needs a right-hand side like ({size},) or {wanted}, not {shape}"
        )
    try:
        batch = common_shape(a.shape[:-2], shape[:-2])
    except ValueError:
        raise ValueError(f"the batches of the shapes {a.shape} and {shape} do not broadcast") from None
    a = a if left else ops.matrix_transpose(a)
    b = ops.reshaped(b, (size, 1)) if is_vector else b if left else ops.matrix_transpose(b)
    full = (*batch, size, b.shape[-1])
    if math.prod(a.shape[:-2]) == 1:  # One wide system: one factorisation, and no sum for its gradient.
        order = (len(batch), *range(len(batch)), len(batch) + 1)
        b = ops.transposed(ops.stretched(b, full), order)
        x = solver(ops.reshaped(a, (size, size)), ops.reshaped(b, (size, math.prod(b.shape[1:]))))
        x = ops.transposed(ops.reshaped(x, b.shape), ops.inverse(order))
    else:
        x = solver(ops.stretched(a, (*batch, size, size)), ops.stretched(b, full))
    return traced(ops.reshaped(x, full[:-1]) if is_vector else x if left else ops.matrix_transpose(x))


@op
def solve(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The `x` with `x1 @ x == x2`, by LU with partial pivoting. `x2` is a vector only if it has one axis.

    A matrix that is found to be singular gives infinities or NaN.
    """
    return _solved(ops.solve, x1, x2)


@op
def solve_triangular(
    A: ArrayLike,
    B: ArrayLike,
    *,
    upper: bool | None = None,
    left: bool = True,
    unitriangular: bool = False,
    lower: bool | None = None,
) -> Tensor:
    """The `X` with `A @ X == B`, or unless `left` with `X @ A == B`. `B` is a vector only if it has one axis.

    Give either `upper` or `lower`, to say which triangle of `A` is read. With `unitriangular`, the diagonal
    is taken to be ones. A zero on it gives infinities or NaN.
    """
    if (upper is None) == (lower is None):
        raise TypeError("needs exactly one of `upper` and `lower`, to say which triangle holds the matrix")
    _check_flags(
        left=left, unitriangular=unitriangular, **{"upper": upper} if lower is None else {"lower": lower}
    )
    is_lower = not upper if lower is None else lower
    return _solved(
        partial(ops.solve_triangular, lower=is_lower == left, unit_diagonal=unitriangular), A, B, left
    )


@op
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Tensor:
    """The diagonal of the last two axes that lies `offset` places above the main one."""
    tensor, shift = as_tensor(x), as_int(offset, "the offset")
    if tensor.ndim < 2:
        raise ValueError(f"needs at least two axes, not the shape {tensor.shape}")
    *batch, rows, columns = tensor.shape
    top, left = max(0, -shift), max(0, shift)
    count = max(0, min(rows - top, columns - left))
    return tensor.reshape(*batch, rows * columns)[..., top * columns + left :: columns + 1][..., :count]


@op
def outer(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The matrix of the products of each element of the vector `x1` with each of the vector `x2`."""
    a, b = (as_tensor(x, common_dtype(x1, x2)) for x in (x1, x2))
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"needs two vectors, not the shapes {a.shape} and {b.shape}")
    return a[:, None] * b
