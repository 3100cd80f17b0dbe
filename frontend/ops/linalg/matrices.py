"""The ops of `ag.linalg` that run as generated kernels: Cholesky, solvers, inverses and simple products.

Matrices are the last two axes. Any others are a batch, and broadcast. The ops that fall back to NumPy are in
factorisations.py.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Literal, TypeAlias

from agog.frontend.dispatch.op import op, view_op
from agog.frontend.ops.creation import eye
from agog.frontend.ops.math.elementwise import where, with_gradient_of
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
from agog.frontend.ops.shapes.joining import in_one_dtype, stack
from agog.frontend.ops.shapes.manipulation import broadcast_to, expand_dims, unstack
from agog.frontend.tensor import ArrayLike, DTypeLike, Out, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import DType
from agog.ir.sizes import Size, example_of

MANY_VECTORS = 4096  # For so many, `cross` selects its components in one kernel, where a stack takes three.

Transposition: TypeAlias = Literal[0, 1, 2, "N", "T", "C"]


def as_matrices(x: ArrayLike, dtype: DType, is_square: bool = True) -> Value:
    """Check that `x` holds matrices, and convert it to `dtype`. float16 and bfloat16 are then upcast."""
    shape = shape_of(x)
    if len(shape) < 2 or (is_square and shape[-1] != shape[-2]):
        raise ValueError(f"needs {'square ' * is_square}matrices, not the shape {shape}")
    return as_value(as_tensor(x, dtype), dtype.wide)


def rounded(x: Tensor, dtype: DType) -> Tensor:
    """Round a result back to `dtype`, if that is float16 or bfloat16 and so was upcast."""
    return as_tensor(x, dtype) if dtype.is_half and x.dtype.is_float else x


def check_flags(**flags: object) -> None:
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise TypeError(f"`{name}` is True or False, not {flag!r}")


@op
def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Tensor:
    """The Cholesky factor of each positive definite matrix: the lower triangular `L` with `L @ L.mT == x`.

    For complex numbers the transpose is conjugated. With `upper`, the result is that transpose of `L`.

    It factors `(x + conj(x.mT)) / 2`, whereas NumPy reads one triangle, and so the gradient is Hermitian. A
    matrix that is not positive definite gives NaN, where NumPy raises, and leaves the rest of its batch
    alone.

    Example:
        >>> ag.linalg.cholesky([[4.0, 2.0], [2.0, 5.0]])
        Tensor([[2., 0.],
                [1., 2.]], dtype=float32)
    """
    check_flags(upper=upper)
    dtype = inexact(common_dtype(x))
    factor = ops.Matrix.of(as_matrices(x, dtype)).cholesky()
    return rounded(traced((factor.H if upper else factor).value(dtype)), dtype)


def solve_with(
    solver: Callable[[ops.Matrix, ops.Matrix], ops.Matrix], x1: ArrayLike, x2: ArrayLike, left: bool = True
) -> Tensor:
    """Check and broadcast the operands of a linear system, and call `solver` on them.

    `solver` gets two batches of matrices with one batch shape. Unless `left`, the system is `X @ x1 == x2`,
    and it gets the transposes.
    """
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
    # With one matrix, fold the batch into the columns of `b`: one factorisation, and no sum in its gradient.
    if math.prod(a.shape[:-2]) == 1:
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
    """The `x` with `x1 @ x == x2`, by LU factorisation with partial pivoting.

    A zero pivot gives infinities or NaN, where NumPy raises. Rounding can hide that a matrix is singular, and
    the result is then huge but finite.

    Args:
        x1: Square matrices of shape `(..., M, M)`.
        x2: One vector of shape `(M,)`, or matrices of shape `(..., M, K)`. For a batch of vectors, pass
            `x2[..., None]`.

    Example:
        >>> ag.linalg.solve([[2.0, 1.0], [0.0, 4.0]], [4.0, 8.0])
        Tensor([1., 2.], dtype=float32)
    """
    return solve_with(ops.Matrix.solve, x1, x2)


def transposition(trans: Transposition) -> tuple[bool, bool]:
    """Whether SciPy's `trans` transposes the matrix, and whether it conjugates it."""
    if isinstance(trans, bool) or trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"`trans` is 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return trans not in (0, "N"), trans in (2, "C")


@op
def solve_triangular(
    A: ArrayLike,
    B: ArrayLike,
    trans: Transposition = 0,
    lower: bool | None = None,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    upper: bool | None = None,
    left: bool = True,
    unitriangular: bool = False,
) -> Tensor:
    """The `X` with `A @ X == B`, for a triangular `A`. A zero on its diagonal gives infinities or NaN.

    It takes SciPy's options, and PyTorch's.

    Args:
        A: Square matrices, of which only one triangle is read: by default the upper one.
        B: One vector, or matrices. It is a vector only if it has exactly one axis.
        trans: 1 or "T" solves with the transpose of `A`, and 2 or "C" with its conjugate transpose.
        lower: Whether the lower triangle is read.
        unit_diagonal: Whether to take the diagonal as ones, without reading it.
        overwrite_b: Ignored.
        check_finite: Ignored.
        upper: The opposite of `lower`. Give at most one of the two.
        left: If False, it solves `X @ A == B`.
        unitriangular: The same as `unit_diagonal`.

    Example:
        >>> ag.linalg.solve_triangular([[2.0, 0.0], [1.0, 2.0]], [2.0, 3.0], lower=True)
        Tensor([1., 1.], dtype=float32)
    """
    if upper is not None and lower is not None:
        raise TypeError("takes exactly one of `upper` and `lower`, or neither for the upper triangle")
    sides = {name: x for name, x in (("upper", upper), ("lower", lower)) if x is not None}
    check_flags(left=left, unitriangular=unitriangular, unit_diagonal=unit_diagonal, **sides)
    is_transposed, is_conjugated = transposition(trans)
    is_lower = (lower is True or upper is False) == (left != is_transposed)

    def solver(a: ops.Matrix, b: ops.Matrix) -> ops.Matrix:
        a = a.H if is_conjugated else a.T if is_transposed else a
        return a.solve_triangular(b, is_lower, unit_diagonal or unitriangular)

    return solve_with(solver, A, B, left)


@op
def inv(x: ArrayLike, /) -> Tensor:
    """The inverse of each square matrix. As in `solve`, a zero pivot gives infinities or NaN, and no error.

    Example:
        >>> ag.linalg.inv([[1.0, 2.0], [0.0, 2.0]])
        Tensor([[ 1. , -1. ],
                [ 0. ,  0.5]], dtype=float32)
    """
    dtype = inexact(common_dtype(x))
    a = ops.Matrix.of(as_matrices(x, dtype))
    return rounded(traced(a.inverse().value(dtype)), dtype)


@op
def matrix_power(x: ArrayLike, n: int, /) -> Tensor:
    """Each square matrix raised to the int `n`, by repeated squaring. A negative `n` inverts it first.

    Example:
        >>> ag.linalg.matrix_power([[1.0, 1.0], [0.0, 1.0]], 3)
        Tensor([[1., 3.],
                [0., 1.]], dtype=float32)
    """
    count = as_int(n, "the exponent")
    dtype = inexact(common_dtype(x)) if count < 0 else common_dtype(x)
    square = traced(as_matrices(x, dtype))
    if not count:
        return broadcast_to(eye(square.shape[-1], dtype=dtype), square.shape)
    factors, square = [], inv(square) if count < 0 else square
    for position, bit in enumerate(reversed(f"{abs(count):b}")):
        square = square @ square if position else square
        factors += [square] * int(bit)
    return rounded(reduce(matmul, factors), dtype)


@op
def multi_dot(arrays: Sequence[ArrayLike], *, out: Out = None) -> Tensor:
    """The product of two or more matrices, in the order that takes the fewest multiplications.

    The first and the last may be vectors.

    Example:
        >>> ag.linalg.multi_dot([ag.ones(2), ag.ones((2, 3)), ag.ones(3)])
        Tensor(6., dtype=float32)
    """
    factors = in_one_dtype(arrays)
    shapes = [x.shape for x in factors]
    if len(shapes) < 2 or any(len(x) != 2 for x in shapes[1:-1]) or any(len(x) not in (1, 2) for x in shapes):
        raise ValueError(f"needs two or more matrices, or vectors at the ends, not the shapes {shapes}")
    sizes = [math.prod(shapes[0][:-1]), *(x[0] for x in shapes[1:]), math.prod(shapes[-1][1:])]
    # For the factors from `start` up to `stop`: the least cost, and where the last multiplication comes.
    best = {(start, start + 1): (0, start) for start in range(len(factors))}
    for length in range(2, len(factors) + 1):
        for start, stop in enumerate(range(length, len(factors) + 1)):
            best[start, stop] = min(
                (best[start, cut][0] + best[cut, stop][0] + sizes[start] * sizes[cut] * sizes[stop], cut)
                for cut in range(start + 1, stop)
            )

    def product(start: int, stop: int) -> Tensor:
        cut = best[start, stop][1]
        return factors[start] if cut == start else product(start, cut) @ product(cut, stop)

    return product(0, len(factors))


@view_op
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Tensor:
    """The diagonal of each matrix. A positive `offset` chooses one above the main diagonal.

    The matrices are the last two axes, as in `np.linalg.diagonal`. `np.diagonal` takes the first two.

    Example:
        >>> ag.linalg.diagonal([[1, 2], [3, 4]])
        Tensor([1, 4], dtype=int64)
    """
    tensor, shift = as_tensor(x), as_int(offset, "the offset")
    if tensor.ndim < 2:
        raise ValueError(f"needs at least two axes, not the shape {tensor.shape}")
    *batch, rows, columns = tensor.shape
    top, left = max(0, -shift), max(0, shift)
    count = max(0, min(rows - top, columns - left))
    if isinstance(rows, Size) or isinstance(columns, Size):  # The step of a slice would pin them.
        places = ops.positions((count,), 0)
        matrices = ops.transposed(as_value(tensor), (len(batch), len(batch) + 1, *range(len(batch))))
        found = ops.gather(matrices, places + top, places + left)
        return traced(ops.transposed(found, (*range(1, len(found.shape)), 0)))
    return tensor.reshape(*batch, rows * columns)[..., top * columns + left :: columns + 1][..., :count]


@op
def outer(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The outer product of two vectors: `result[i, j]` is `x1[i] * x2[j]`.

    Unlike `np.outer`, it does not flatten other shapes.

    Example:
        >>> ag.linalg.outer([1, 2], [10, 20])
        Tensor([[10, 20],
                [20, 40]], dtype=int64)
    """
    a, b = (as_tensor(x, common_dtype(x1, x2)) for x in (x1, x2))
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"needs two vectors, not the shapes {a.shape} and {b.shape}")
    return a[:, None] * b


@op
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of each matrix's `diagonal`, on the last two axes. `dtype` is as in `ag.sum`.

    Example:
        >>> ag.linalg.trace([[1, 2], [3, 4]])
        Tensor(5, dtype=int64)
    """
    return sum(diagonal(x, offset=offset), -1, dtype=dtype)


@op
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors along an axis, which has size 3 in both. Other axes broadcast.

    Example:
        >>> ag.linalg.cross([1, 0, 0], [0, 1, 0])
        Tensor([0, 0, 1], dtype=int64)
    """
    a, b = (as_tensor(x, common_dtype(x1, x2)) for x in (x1, x2))
    if (along := as_int(axis, "an axis")) >= 0 and a.ndim != b.ndim:
        raise ValueError(f"the shapes {a.shape} and {b.shape} differ in rank, so the axis must be negative")
    if any(x.shape[as_axis(along, x.ndim)] != 3 for x in (a, b)):
        raise ValueError(f"needs size 3 along axis {axis}, not the shapes {a.shape} and {b.shape}")
    shape, along = common_shape(a.shape, b.shape), as_axis(along, a.ndim) - a.ndim
    u, v = unstack(a, along), unstack(b, along)
    stacked = stack(_components(u, v), along)
    if along != -1 or example_of(math.prod(shape[:-1])) < MANY_VECTORS:
        return stacked
    spread = ([broadcast_to(expand_dims(x, axis=along), shape) for x in each] for each in (u, v))
    (x, y, z), at = _components(*spread), traced(ops.positions(shape, len(shape) - 1))
    return with_gradient_of(stacked, where(at == 0, x, where(at == 1, y, z)))


def _components(u: Sequence[Tensor], v: Sequence[Tensor]) -> list[Tensor]:
    return [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
