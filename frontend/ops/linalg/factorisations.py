"""The ops of `ag.linalg` that may run in NumPy: SVD, QR, eigenvalues, determinants, least squares.

Their primitives are host fallbacks: unless the CPU has a kernel for the call, the plan calls NumPy, and so
LAPACK, even for tensors on a GPU. A matrix that is not finite gives NaN, and raises nothing.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from agog.frontend.dispatch.op import named_op, op
from agog.frontend.ops.dtypes import finfo
from agog.frontend.ops.linalg.matrices import as_matrices, check_flags, rounded, solve_triangular
from agog.frontend.ops.math.elementwise import maximum, where, with_gradient_of
from agog.frontend.ops.math.products import matmul
from agog.frontend.ops.math.reductions import count_nonzero, sum
from agog.frontend.ops.promotion import (
    as_tensor,
    as_value,
    broadcast_value,
    common_dtype,
    common_shape,
    inexact,
    shape_of,
)
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import DType, c128, f64
from agog.passes.control_builders import Values, emit_cond

_QR_FROM = 16  # rows and columns. For fewer, `lstsq` would save too little to pay for compiling two methods.


class SVDResult(NamedTuple):
    """The result of `svd`."""

    U: Tensor
    S: Tensor
    Vh: Tensor


class QRResult(NamedTuple):
    """The result of `qr`."""

    Q: Tensor
    R: Tensor


class EigResult(NamedTuple):
    """The result of `eig` and of `eigh`."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class SlogdetResult(NamedTuple):
    """The result of `slogdet`."""

    sign: Tensor
    logabsdet: Tensor


class LstsqResult(NamedTuple):
    """The result of `lstsq`."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _results(primitive: ops.HostFallback, x: ArrayLike, is_square: bool, **attrs: bool) -> list[Tensor]:
    dtype = inexact(common_dtype(x))
    results = primitive.emit(as_matrices(x, dtype, is_square), **attrs).results
    return [rounded(traced(each), dtype) for each in results]


@op
def svd(x: ArrayLike, /, *, full_matrices: bool = True) -> SVDResult:
    """The singular value decomposition of each matrix: `x == U @ diag(S) @ Vh`.

    Where singular values repeat, the gradient is NaN if the result uses both those values and their vectors.

    Args:
        x: Matrices of shape `(..., M, N)`.
        full_matrices: Whether `U` and `Vh` are square. If not, their shapes are `(..., M, K)` and
            `(..., K, N)`, where `K = min(M, N)`.

    Returns:
        The named tuple `(U, S, Vh)`, with `S` in descending order.

    Example:
        >>> U, S, Vh = ag.linalg.svd([[0.0, 2.0], [3.0, 0.0]])
        >>> S
        Tensor([3., 2.], dtype=float32)
    """
    check_flags(full_matrices=full_matrices)
    return SVDResult(*_results(ops.svd, x, False, full=full_matrices))


@op
def svdvals(x: ArrayLike, /) -> Tensor:
    """The singular values of each matrix, in descending order. The gradient is finite even if they repeat.

    Example:
        >>> ag.linalg.svdvals([[0.0, 2.0], [3.0, 0.0]])
        Tensor([3., 2.], dtype=float32)
    """
    return _results(ops.svdvals, x, False)[0]


@op
def qr(x: ArrayLike, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """The QR factorisation of each matrix: `x == Q @ R`.

    The gradient needs the first `K = min(M, N)` columns of `x` to be independent.

    Args:
        x: Matrices of shape `(..., M, N)`.
        mode: With "reduced", `Q` has `K` columns. With "complete", it is square.

    Returns:
        The named tuple `(Q, R)`. `Q` has orthonormal columns, and `R` is upper triangular.

    Example:
        >>> Q, R = ag.linalg.qr([[3.0], [4.0]])
        >>> Q.shape, abs(R).tolist()
        ((2, 1), [[5.0]])
    """
    if mode not in ("reduced", "complete"):
        raise ValueError(f"the mode is 'reduced' or 'complete', not {mode!r}")
    return QRResult(*_results(ops.qr, x, False, full=mode == "complete"))


@op
def eigh(x: ArrayLike, /) -> EigResult:
    """The eigenvalues and eigenvectors of each symmetric or Hermitian matrix.

    It factors `(x + conj(x.mT)) / 2`, whereas NumPy reads one triangle. Where eigenvalues repeat, the
    gradient is NaN if the result uses both those values and their vectors.

    Returns:
        The named tuple `(eigenvalues, eigenvectors)`. The values ascend, and the vectors are columns.

    Example:
        >>> ag.linalg.eigh([[2.0, 1.0], [1.0, 2.0]]).eigenvalues
        Tensor([1., 3.], dtype=float32)
    """
    return EigResult(*_results(ops.eigh, x, True))


@op
def eigvalsh(x: ArrayLike, /) -> Tensor:
    """The eigenvalues of `eigh`, without the vectors. The gradient is finite even if they repeat.

    Example:
        >>> ag.linalg.eigvalsh([[2.0, 1.0], [1.0, 2.0]])
        Tensor([1., 3.], dtype=float32)
    """
    return _results(ops.eigvalsh, x, True)[0]


@op
def eig(x: ArrayLike, /) -> EigResult:
    """The eigenvalues and right eigenvectors of each square matrix.

    Both are always complex, even where NumPy's would be real. The gradient needs independent eigenvectors.

    Returns:
        The named tuple `(eigenvalues, eigenvectors)`. The values are in no particular order, and the vectors
        are columns of length 1.

    Example:
        >>> ag.linalg.eig([[2.0, 1.0], [0.0, 3.0]]).eigenvalues
        Tensor([2.+0.j, 3.+0.j], dtype=complex64)
    """
    return EigResult(*_results(ops.eig, x, True))


@op
def eigvals(x: ArrayLike, /) -> Tensor:
    """The eigenvalues of `eig`, in the same order. They are always complex.

    Example:
        >>> ag.linalg.eigvals([[2.0, 1.0], [0.0, 3.0]])
        Tensor([2.+0.j, 3.+0.j], dtype=complex64)
    """
    return _results(ops.eigvals, x, True)[0]


@op
def det(x: ArrayLike, /) -> Tensor:
    """The determinant of each square matrix. Its first two derivatives are right at singular matrices too.

    Example:
        >>> ag.linalg.det([[1.0, 2.0], [3.0, 4.0]])
        Tensor(-2., dtype=float32)
    """
    return _results(ops.det, x, True)[0]


@op
def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its magnitude, for where `det` would overflow.

    Returns:
        The named tuple `(sign, logabsdet)`. For a singular matrix they are 0 and -inf.

    Example:
        >>> sign, logabsdet = ag.linalg.slogdet([[1.0, 2.0], [3.0, 4.0]])
        >>> sign.item(), round(logabsdet.item(), 3)
        (-1.0, 0.693)
    """
    return SlogdetResult(*_results(ops.slogdet, x, True))


def _with_tolerances(x: ArrayLike, dtype: DType, rtol: ArrayLike | None) -> tuple[Value, Value]:
    """The matrices and their relative tolerances, broadcast to one batch shape."""
    a = as_matrices(x, dtype, is_square=False)
    if rtol is None:
        rtol = max(a.shape[-2:]) * finfo(a.dtype).eps
    elif common_dtype(rtol).is_complex:
        raise TypeError("the tolerance must be real")
    batch = common_shape(a.shape[:-2], shape_of(rtol))
    tolerances = broadcast_value(ops.stop_gradient(as_value(rtol, a.dtype.part)), batch)
    return broadcast_value(a, batch + a.shape[-2:]), tolerances


def _rank(values: Tensor, tolerances: Value) -> Tensor:
    return count_nonzero(values > maximum(traced(tolerances), 0)[..., None] * values[..., :1], -1)


def _pseudo_inverse(a: Value, tolerances: Value, is_default: bool) -> Tensor:
    """The pseudo-inverse. `is_default` says whether the tolerances are the default ones.

    The primitive's gradient assumes that the singular values that are cut off are 0. With another tolerance
    they need not be, so the gradient goes through the matrix without them.
    """
    if not is_default and a.type.size:
        u, s, _ = map(traced, ops.svd.emit(a, full=False).results)
        noise = max(a.shape[-2:]) * finfo(a.dtype).eps * s[..., :1]
        is_cut = (s > noise) & (s <= traced(tolerances)[..., None] * s[..., :1])
        cut = where(is_cut[..., None, :], u, 0)
        a = as_value(with_gradient_of(traced(a) - cut @ (cut.conj().mT @ traced(a)), traced(a)))
    return traced(ops.pinv(a, tolerances))


@op
def pinv(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Tensor:
    """The Moore-Penrose pseudo-inverse of each matrix. Its gradient takes the rank to stay the same.

    Args:
        x: Matrices of shape `(..., M, N)`.
        rtol: Singular values up to this fraction of the largest count as 0. It is one number, or one for each
            matrix. The default is `max(M, N) * eps`, where NumPy's is 1e-15.

    Example:
        >>> ag.linalg.pinv([[2.0, 0.0], [0.0, 0.0]]).tolist()
        [[0.5, 0.0], [0.0, 0.0]]
    """
    dtype = inexact(common_dtype(x))
    return rounded(_pseudo_inverse(*_with_tolerances(x, dtype, rtol), rtol is None), dtype)


@op
def matrix_rank(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Tensor:
    """The rank of each matrix: how many of its singular values exceed `rtol` times the largest.

    `rtol` is as in `pinv`.

    Example:
        >>> ag.linalg.matrix_rank([[1.0, 2.0], [2.0, 4.0]])
        Tensor(1, dtype=int64)
    """
    a, tolerances = _with_tolerances(x, inexact(common_dtype(x)), rtol)
    return _rank(traced(ops.svdvals(a)), tolerances)


def _by_qr(a: Tensor, b: Tensor) -> Tensor:
    """The least-squares solution for a matrix of full rank. Like an SVD, it computes in double precision."""
    dtype = a.dtype
    a, b = (as_tensor(x, c128 if dtype.is_complex else f64) for x in (a, b))
    if a.shape[0] < a.shape[1]:
        q, r = qr(a.mT.conj())
        return as_tensor(q @ solve_triangular(r, b, "C"), dtype)
    q, r = qr(a)
    return as_tensor(solve_triangular(r, q.mT.conj() @ b), dtype)


def _least_squares(a: Value, b: Tensor, values: Tensor, tolerances: Value, is_default: bool) -> Tensor:
    """The solution, by QR if the singular `values` show that `a` has full rank, and otherwise by SVD.

    A batch always takes the SVD, or the rounding of each solution would depend on the other matrices.
    """

    def by_svd() -> Values:
        return [as_value(matmul(_pseudo_inverse(a, tolerances, is_default), b))]

    if len(a.shape) > 2 or min(a.shape) < _QR_FROM:
        return traced(*by_svd())
    least = 2 * maximum(traced(tolerances), max(a.shape) * finfo(a.dtype).eps) * values[0]
    return traced(*emit_cond(as_value(values[-1] > least), lambda: [as_value(_by_qr(traced(a), b))], by_svd))


@op
def lstsq(a: ArrayLike, b: ArrayLike, rcond: ArrayLike | None = None) -> LstsqResult:
    """The least-squares solution of `a @ x == b`. If there are several, the one of least norm.

    Unlike NumPy's, it takes batches, and gives the residuals whatever the rank.

    Args:
        a: Matrices of shape `(..., M, N)`.
        b: One vector of shape `(M,)`, or matrices of shape `(..., M, K)`.
        rcond: As `rtol` in `pinv`, but a negative one means `eps`.

    Returns:
        The named tuple `(solution, residuals, rank, singular_values)`. `residuals` has the sum of squared
        errors for each column of `b`, and the last two describe `a`.

    Example:
        >>> fit = ag.linalg.lstsq([[1.0], [1.0]], [1.0, 3.0])
        >>> fit.solution.numpy().round(3)
        array([2.], dtype=float32)
    """
    dtype, shape = inexact(common_dtype(a, b)), shape_of(b)
    matrices, tolerances = _with_tolerances(a, dtype, rcond)
    if rcond is not None:
        tolerances = as_value(where(traced(tolerances) < 0, finfo(matrices.dtype).eps, traced(tolerances)))
    if not shape or shape[-2:][0] != (rows := matrices.shape[-2]):
        raise ValueError(f"the shape {shape_of(a)} needs a right-hand side with as many rows, not {shape}")
    wanted = as_tensor(as_tensor(b, dtype), dtype.wide).reshape(shape if len(shape) > 1 else (rows, 1))
    values = traced(ops.svdvals(matrices))
    x = _least_squares(matrices, wanted, values, tolerances, rcond is None)
    error = ops.Matrix.of(as_value(matmul(traced(matrices), x) - wanted))
    residuals = sum(traced((error * error.conj).re), -2)
    x, residuals, values_out = (
        rounded(each, dtype) for each in (x if len(shape) > 1 else x[..., 0], residuals, values)
    )
    return LstsqResult(x, residuals, _rank(values, tolerances), values_out)


# Staging must not change the results of NumPy code. So these keep NumPy's signs or phases for the vectors,
# and its order for the eigenvalues.


@named_op("eigh")
def eigh_as_numpy(x: ArrayLike, upper: bool) -> EigResult:
    return EigResult(*_results(ops.eigh, x, True, numpy_signs=True, upper=upper))


@named_op("svd")
def svd_as_numpy(x: ArrayLike, full_matrices: bool) -> SVDResult:
    return SVDResult(*_results(ops.svd, x, False, full=full_matrices, numpy_signs=True))


@named_op("eig")
def eig_as_numpy(x: ArrayLike) -> EigResult:
    return EigResult(*_results(ops.eig, x, True, numpy_order=True))


@named_op("eigvals")
def eigvals_as_numpy(x: ArrayLike) -> Tensor:
    return _results(ops.eigvals, x, True, numpy_order=True)[0]
