"""Linear algebra on the last two axes. Any others are a batch, and broadcast."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

from agog.frontend.dispatch.op import op
from agog.frontend.ops.creation import eye
from agog.frontend.ops.math.products import matmul
from agog.frontend.ops.math.reductions import sum
from agog.frontend.ops.promotion import (
    as_axis,
    as_int,
    as_tensor,
    as_value,
    common_dtype,
    common_shape,
    inexact,
    shape_of,
)
from agog.frontend.ops.shapes.joining import stack
from agog.frontend.ops.shapes.manipulation import broadcast_to, unstack
from agog.frontend.tensor import ArrayLike, DTypeLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import DType


def as_matrices(x: ArrayLike, dtype: DType, is_square: bool = True) -> Value:
    """`x` as this dtype, and then as float32 if that is a half."""
    shape = shape_of(x)
    if len(shape) < 2 or (is_square and shape[-1] != shape[-2]):
        raise ValueError(f"needs {'square ' * is_square}matrices, not the shape {shape}")
    return as_value(as_tensor(x, dtype), dtype.wide)


def rounded(x: Tensor, dtype: DType) -> Tensor:
    """A result of an op on this dtype, as a half again if that was one."""
    return as_tensor(x, dtype) if dtype.is_half and x.dtype.is_float else x


def check_flags(**flags: object) -> None:
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise TypeError(f"`{name}` is True or False, not {flag!r}")


@op
def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` with `L @ conj(L.mT) == x`, or with `upper` its conjugate transpose.

    What is factored is the Hermitian part of `x`, so the gradient is Hermitian. A matrix that is not
    positive definite gives NaN, and leaves the rest of its batch alone.
    """
    check_flags(upper=upper)
    dtype = inexact(common_dtype(x))
    factor = ops.Matrix.of(as_matrices(x, dtype)).cholesky()
    return rounded(traced((factor.H if upper else factor).value(dtype)), dtype)


def _solved(
    solver: Callable[[ops.Matrix, ops.Matrix], ops.Matrix], x1: ArrayLike, x2: ArrayLike, left: bool = True
) -> Tensor:
    """Give `solver` one batch shape and a matrix for `x2`. Unless `left`, it gets both transposed."""
    dtype, shape = inexact(common_dtype(x1, x2)), shape_of(x2)
    a, b = as_matrices(x1, dtype), as_value(as_tensor(x2, dtype), dtype.wide)
    size, is_vector = a.shape[-1], len(shape) == 1

    def solution(*system: Value) -> Value:
        return solver(*map(ops.Matrix.of, system)).value(dtype)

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
        x = solution(ops.reshaped(a, (size, size)), ops.reshaped(b, (size, math.prod(b.shape[1:]))))
        x = ops.transposed(ops.reshaped(x, b.shape), ops.inverse(order))
    else:
        x = solution(ops.stretched(a, (*batch, size, size)), ops.stretched(b, full))
    x = ops.reshaped(x, full[:-1]) if is_vector else x if left else ops.matrix_transpose(x)
    return rounded(traced(x), dtype)


@op
def solve(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The `x` with `x1 @ x == x2`, by LU with partial pivoting. `x2` is a vector only if it has one axis.

    A matrix that is found to be singular gives infinities or NaN.
    """
    return _solved(ops.Matrix.solve, x1, x2)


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
    check_flags(
        left=left, unitriangular=unitriangular, **{"upper": upper} if lower is None else {"lower": lower}
    )
    is_lower = not upper if lower is None else lower
    return _solved(
        partial(ops.Matrix.solve_triangular, lower=is_lower == left, unit_diagonal=unitriangular), A, B, left
    )


@op
def inv(x: ArrayLike, /) -> Tensor:
    """The inverse. A matrix that is found to be singular gives infinities or NaN."""
    dtype = inexact(common_dtype(x))
    a = ops.Matrix.of(as_matrices(x, dtype))
    return rounded(traced(a.inverse().value(dtype)), dtype)


@op
def matrix_power(x: ArrayLike, n: int, /) -> Tensor:
    """The product of `n` copies of `x`, or of `-n` of its inverse, by repeated squaring."""
    count = as_int(n, "the exponent")
    dtype = inexact(common_dtype(x)) if count < 0 else common_dtype(x)
    square = traced(as_matrices(x, dtype))
    if not count:
        return broadcast_to(eye(square.shape[-1], dtype=dtype), square.shape)
    factors, square = [], inv(square) if count < 0 else square
    for place, bit in enumerate(reversed(f"{abs(count):b}")):
        square = square @ square if place else square
        factors += [square] * int(bit)
    return rounded(reduce(matmul, factors), dtype)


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


@op
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of a `diagonal`. Integers are summed in 64 bits unless `dtype` says otherwise."""
    return sum(diagonal(x, offset=offset), -1, dtype=dtype)


@op
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors along an axis, which has size 3 in both. Other axes broadcast."""
    a, b = (as_tensor(x, common_dtype(x1, x2)) for x in (x1, x2))
    if (along := as_int(axis, "an axis")) >= 0 and a.ndim != b.ndim:
        raise ValueError(f"the shapes {a.shape} and {b.shape} differ in rank, so the axis must be negative")
    if any(x.shape[as_axis(along, x.ndim)] != 3 for x in (a, b)):
        raise ValueError(f"needs size 3 along axis {axis}, not the shapes {a.shape} and {b.shape}")
    u, v = unstack(a, along), unstack(b, along)
    return stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], along)
