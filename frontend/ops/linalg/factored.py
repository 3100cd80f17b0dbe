"""SciPy's pairs of ops that factor a matrix once, and then solve systems with its factors.

They take SciPy's `overwrite_` and `check_finite` options and ignore them: a tensor is never overwritten, and
what is not finite gives NaN.
"""

from __future__ import annotations

from typing import Any

from agog.frontend.dispatch.op import located, named_op, op
from agog.frontend.ops.linalg.matrices import Transposition, as_matrices, rounded, solve_with, transposition
from agog.frontend.ops.math.elementwise import where
from agog.frontend.ops.promotion import as_value, common_dtype, common_shape, inexact, shape_of
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import boolean, i32, i64
from agog.ir.ops import Matrix
from agog.passes.control_builders import Values, emit_for


def _pair(name: str, given: Any, source: str) -> tuple[Any, Any]:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise located(TypeError(f"the first argument is the pair that {source} returns"), name)
    return given[0], given[1]


def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Tensor, bool]:
    """The Cholesky factor of each positive definite matrix, as the pair `(c, lower)` that `cho_solve` takes.

    It reads only the upper triangle of `a`, or with `lower` the lower one. `c` has the factor in that
    triangle, and zeros in the other. A matrix that is not positive definite gives NaN.

    Example:
        >>> c, lower = ag.linalg.cho_factor([[4.0, 2.0], [2.0, 5.0]])
        >>> c.tolist(), lower
        ([[2.0, 1.0], [0.0, 2.0]], False)
    """
    return _cho_factor(a, bool(lower)), bool(lower)


@named_op("cho_factor")
def _cho_factor(a: ArrayLike, lower: bool) -> Tensor:
    dtype = inexact(common_dtype(a))
    given = Matrix.of(as_matrices(a, dtype))
    factor = (given.triangle(lower) + given.triangle(lower, strict=True).H).cholesky()
    return rounded(traced((factor if lower else factor.H).value(dtype)), dtype)


def cho_solve(
    c_and_lower: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """The `x` with `a @ x == b`, given the Cholesky factor of `a`.

    Args:
        c_and_lower: The factors, and whether they are in the lower triangle. The other is not read.
        b: One vector, or matrices, as in `solve`.
        overwrite_b: Ignored.
        check_finite: Ignored.

    Example:
        >>> ag.linalg.cho_solve(ag.linalg.cho_factor([[4.0, 2.0], [2.0, 5.0]]), [6.0, 7.0])
        Tensor([1., 1.], dtype=float32)
    """
    c, lower = _pair("cho_solve", c_and_lower, "cho_factor")
    return _cho_solve(c, lower, b)


@named_op("cho_solve")
def _cho_solve(c: ArrayLike, lower: ArrayLike, b: ArrayLike) -> Tensor:
    """`lower` is an operand, since `vmap` and loops make a tensor of it."""
    if common_dtype(lower).is_inexact:
        raise TypeError("the first argument is the pair that cho_factor returns, whose second item is a bool")
    given = traced(as_matrices(c, dtype := inexact(common_dtype(c, b))))
    factor = where(traced(as_value(lower, boolean))[..., None, None], given, given.mT.conj())

    def solver(factor: Matrix, b: Matrix) -> Matrix:
        return factor.H.solve_triangular(factor.solve_triangular(b, lower=True), lower=False)

    return solve_with(solver, rounded(factor, dtype), b)


def _reordered(x: Matrix, order: Value) -> Matrix:
    return x.map(lambda part: ops.gather(part, *ops.row_indices(order)))


@op
def lu_factor(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Tensor, Tensor]:
    """The LU factorisation of each matrix with partial pivoting, as the pair that `lu_solve` takes.

    A singular matrix has factors too, with a zero on the diagonal, but they have no gradient.

    Returns:
        `(lu, piv)`. `lu` has the shape of `a`. It holds `U` in its upper triangle, and below that `L`, whose
        diagonal is all ones. Step `i` exchanged row `i` with row `piv[i]`, an int32 that counts from 0.

    Example:
        >>> lu, piv = ag.linalg.lu_factor([[1.0, 3.0], [2.0, 4.0]])
        >>> lu.tolist(), piv.tolist()
        ([[2.0, 4.0], [0.5, 1.0]], [1, 1])
    """
    dtype = inexact(common_dtype(a))
    given = Matrix.of(as_matrices(a, dtype, is_square=False))
    rows, columns = given.shape[-2:]
    size = rows if rows < columns else columns
    whole = Matrix.of((ops.complex_lu if dtype.is_complex else ops.lu)(given.columns(0, size).value(dtype)))
    factors = whole.columns(0, size)
    if rows < columns:
        rest = _reordered(given.columns(size, columns), ops.row_numbers(whole, size))
        factors = factors.beside(factors.solve_triangular(rest, lower=True, unit_diagonal=True))
    pivots = traced(ops.convert(ops.row_numbers(whole, size + 1), dtype=i32))
    return rounded(traced(factors.value(dtype)), dtype), pivots[..., :size]


def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: Transposition = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """The `x` with `a @ x == b`, given `lu_factor(a)`. A singular `a` gives infinities or NaN.

    Args:
        lu_and_piv: The factors and the pivots of square matrices.
        b: One vector, or matrices, as in `solve`.
        trans: 1 solves with the transpose of `a`, and 2 with its conjugate transpose.
        overwrite_b: Ignored.
        check_finite: Ignored.

    Raises:
        IndexError: If a pivot is not the number of a row.

    Example:
        >>> ag.linalg.lu_solve(ag.linalg.lu_factor([[1.0, 3.0], [2.0, 4.0]]), [4.0, 6.0])
        Tensor([1., 1.], dtype=float32)
    """
    lu, piv = _pair("lu_solve", lu_and_piv, "lu_factor")
    return _lu_solve(lu, piv, b, trans)


@named_op("lu_solve")
def _lu_solve(lu: ArrayLike, piv: ArrayLike, b: ArrayLike, trans: Transposition) -> Tensor:
    is_transposed, is_conjugated = transposition(trans)
    shape, pivots = shape_of(lu), as_value(piv)
    if not pivots.dtype.is_integer:
        raise TypeError(f"the pivots must be integers, not {pivots.dtype}")
    if pivots.shape[-1:] != shape[-1:] or common_shape(pivots.shape, shape[:-1]) != shape[:-1]:
        raise ValueError(f"factors of the shape {shape} need pivots like {shape[:-1]}, not {pivots.shape}")

    def solver(factors: Matrix, b: Matrix) -> Matrix:
        size = factors.shape[-1]
        checked = ops.check_index(
            as_value(piv, i64), size=size, wraps=False, message="a pivot is out of range"
        )
        order = _order(checked, is_undone=is_transposed)
        order = ops.stretched(order, b.shape[:-1]) if len(b.shape) > 2 else ops.reshaped(order, (size,))
        if not is_transposed:
            half = factors.solve_triangular(_reordered(b, order), lower=True, unit_diagonal=True)
            return factors.solve_triangular(half, lower=False)
        factors = factors.H if is_conjugated else factors.T
        half = factors.solve_triangular(b, lower=True)
        return _reordered(factors.solve_triangular(half, lower=False, unit_diagonal=True), order)

    return solve_with(solver, lu, b)


def _order(pivots: Value, is_undone: bool) -> Value:
    """For each row, where it comes from when the exchanges are made, or when they are undone."""
    axis, size = len(pivots.shape) - 1, pivots.shape[-1]
    rows = ops.positions(pivots.shape, axis)

    def exchange(step: Value, state: Values) -> Values:
        (at,), chosen = state, ops.take_slice(pivots, step, spans=(ops.Span(axis, 1),))
        one, other = ops.stretched(step, at.shape), ops.stretched(chosen, at.shape)
        return [ops.select(ops.equal(at, one), other, ops.select(ops.equal(at, other), one, at))]

    bounds = ops.index_constant(0), ops.index_constant(size)
    return emit_for(*bounds, exchange, [rows], reverse=not is_undone)[0] if size else rows
