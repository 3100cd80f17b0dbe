"""Linear algebra that LAPACK computes, on the host. A matrix that is not finite gives NaN."""

from __future__ import annotations

from typing import Literal, NamedTuple

from agog.frontend.dispatch.op import op
from agog.frontend.ops.dtypes import finfo
from agog.frontend.ops.linalg.matrices import as_matrices, check_flags, rounded
from agog.frontend.ops.math.elementwise import maximum, where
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
from agog.ir.dtypes import DType


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class LstsqResult(NamedTuple):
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
    """`(U, S, Vh)` with `x == U @ diag(S) @ Vh` and `S` descending. With `full_matrices`, `U` and `Vh`
    are square."""
    check_flags(full_matrices=full_matrices)
    return SVDResult(*_results(ops.svd, x, False, full=full_matrices))


@op
def svdvals(x: ArrayLike, /) -> Tensor:
    """The singular values, descending."""
    return _results(ops.svdvals, x, False)[0]


@op
def qr(x: ArrayLike, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """`(Q, R)` with `x == Q @ R`, orthonormal columns in `Q`, and `R` upper triangular. A "complete" `Q`
    is square."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"the mode is 'reduced' or 'complete', not {mode!r}")
    return QRResult(*_results(ops.qr, x, False, full=mode == "complete"))


@op
def eigh(x: ArrayLike, /) -> EigResult:
    """The ascending eigenvalues of the Hermitian part of `x`, and its eigenvectors as columns."""
    return EigResult(*_results(ops.eigh, x, True))


@op
def eigvalsh(x: ArrayLike, /) -> Tensor:
    """The ascending eigenvalues of the Hermitian part of `x`."""
    return _results(ops.eigvalsh, x, True)[0]


@op
def eig(x: ArrayLike, /) -> EigResult:
    """The eigenvalues in no particular order, and eigenvectors of length 1 as columns. Both are complex."""
    return EigResult(*_results(ops.eig, x, True))


@op
def eigvals(x: ArrayLike, /) -> Tensor:
    """The complex eigenvalues, in the order of `eig`."""
    return eig(x).eigenvalues  # Its gradient needs the vectors, and in the same order.


@op
def det(x: ArrayLike, /) -> Tensor:
    """The determinant."""
    return _results(ops.det, x, True)[0]


@op
def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its magnitude: 0 and -inf for a singular matrix."""
    return SlogdetResult(*_results(ops.slogdet, x, True))


def _with_tolerances(x: ArrayLike, dtype: DType, rtol: ArrayLike | None) -> tuple[Value, Value]:
    """The matrices, and one tolerance for each."""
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


@op
def pinv(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Tensor:
    """The pseudo-inverse. A singular value up to `rtol` times the largest counts as zero; the default is
    `max(M, N) * eps`."""
    dtype = inexact(common_dtype(x))
    return rounded(traced(ops.pinv(*_with_tolerances(x, dtype, rtol))), dtype)


@op
def matrix_rank(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Tensor:
    """How many singular values exceed `rtol` times the largest. The default is `max(M, N) * eps`."""
    a, tolerances = _with_tolerances(x, inexact(common_dtype(x)), rtol)
    return _rank(traced(ops.svdvals(a)), tolerances)


@op
def lstsq(a: ArrayLike, b: ArrayLike, rcond: ArrayLike | None = None) -> LstsqResult:
    """The least `x` that minimises `|a @ x - b|`, each column's sum of squared residuals, and the rank and
    singular values of `a`. `rcond` is the `rtol` of `pinv`, but a negative one means `eps`. `b` is a vector
    only if it has one axis."""
    dtype, shape = inexact(common_dtype(a, b)), shape_of(b)
    matrices, tolerances = _with_tolerances(a, dtype, rcond)
    if rcond is not None:
        tolerances = as_value(where(traced(tolerances) < 0, finfo(matrices.dtype).eps, traced(tolerances)))
    if not shape or shape[-2:][0] != (rows := matrices.shape[-2]):
        raise ValueError(f"the shape {shape_of(a)} needs a right-hand side with as many rows, not {shape}")
    wanted = as_tensor(as_tensor(b, dtype), dtype.wide).reshape(shape if len(shape) > 1 else (rows, 1))
    x, values = matmul(traced(ops.pinv(matrices, tolerances)), wanted), traced(ops.svdvals(matrices))
    error = ops.Matrix.of(as_value(matmul(traced(matrices), x) - wanted))
    residuals = sum(traced((error * error.conj).re), -2)
    x, residuals, values_out = (
        rounded(each, dtype) for each in (x if len(shape) > 1 else x[..., 0], residuals, values)
    )
    return LstsqResult(x, residuals, _rank(values, tolerances), values_out)
