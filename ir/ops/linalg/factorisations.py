"""SVD, eigendecompositions, QR and determinants, which are host fallbacks, and their derivatives.

The last two axes hold the matrices. A rule builds terms only for the results that have gradients. The terms
for vectors divide by the gaps between the values, and `_Spectrum` decides what happens where values repeat.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from agog.ir import attributes as attr
from agog.ir import lapack
from agog.ir.errors import require
from agog.ir.graph import Operation, Value
from agog.ir.ops.creation import positions, zeros_like
from agog.ir.ops.effects import stand_in
from agog.ir.ops.elementwise.arithmetic import (
    absolute,
    bitwise_and,
    convert,
    equal,
    invert,
    less_equal,
    select,
)
from agog.ir.ops.host_fallback import HostFallback
from agog.ir.ops.linalg.matrices import Matrix, is_diagonal
from agog.ir.ops.reductions import is_extreme, reduce_max, reduce_min
from agog.ir.ops.rows.cumulative import products_of_others
from agog.ir.ops.views import reshaped, stretched
from agog.ir.primitive import Kind, each
from agog.ir.types import Shape, TensorType

_NOISE = 8  # A difference of up to this many epsilons may be nothing but rounding.

# With it, vectors have the signs or phases that NumPy gives them, which only NumPy can compute.
_SIGNS = {"numpy_signs": attr.optional(attr.BOOLEAN)}
# With it, eigenvalues come in NumPy's order, which for a large matrix differs between `eig` and `eigvals`.
_ORDER = {"numpy_order": attr.optional(attr.BOOLEAN)}


def _lapack_op(
    name: str, infer: Callable[..., list[TensorType]], compute: Callable[..., Any], **fields: Any
) -> HostFallback:
    return HostFallback(f"ag.{name}", Kind.OTHER, infer, lapack.nan_on_failure(compute, infer), **fields)


def _sizes(x: TensorType, is_square: bool = False) -> tuple[Shape, int, int]:
    """The batch, the rows and the columns."""
    require(x.dtype.kind in "fc" and not x.dtype.is_half, "needs floats of 32 bits or more")
    require(len(x.shape) >= 2, "needs matrices")
    require(not is_square or x.shape[-1] == x.shape[-2], "needs square matrices")
    return x.shape[:-2], x.shape[-2], x.shape[-1]


def _sum(*terms: Matrix | None) -> Matrix | None:
    given = list(filter(None, terms))
    return functools.reduce(operator.add, given) if given else None


def _size(x: Matrix) -> Matrix:
    """The magnitude of each element, to within a factor of 1.5."""
    return Matrix(absolute(x.re) if x.im is None else absolute(x.re) + absolute(x.im))


def _at_most(x: Matrix, bound: Matrix) -> Value:
    return less_equal((x - bound).re, 0)


class _Spectrum:
    """Eigenvalues or singular values, as a row, with the gradients that they and their vectors have.

    Where two values are equal, their vectors are any basis of a plane, and the term for turning that basis is
    0 / 0. It is 0 if the result does not use those two at all, or uses only vectors and not their basis. For
    `V f(L) Vᴴ` it is the slope of f, which the gradients do not tell, so there it is NaN.
    """

    def __init__(self, values: Matrix, of_values: Value | None, *of_vectors: Matrix | None) -> None:
        self._values = values
        self._noise = _NOISE * float(np.finfo(values.re.dtype.dtype).eps)
        sizes = _sum(*(_size(g).column_sums() for g in of_vectors if g))
        assert sizes is not None
        self._of_vectors = sizes
        self._of_either = None if of_values is None else sizes + _size(Matrix.row(of_values))

    def over_gaps(self, x: Matrix) -> Matrix:
        """`x[i, j] / (values[j] - values[i])`, and zero on the diagonal."""
        return self.over_pairs(x.with_diagonal(0), (self._values - self._values.T).with_diagonal(1))

    def over_pairs(self, x: Matrix, divisors: Matrix) -> Matrix:
        """`x / divisors`, where the element `[i, j]` of each belongs to the values `i` and `j`."""
        sizes, gaps = _size(self._values), _size(divisors)
        is_noise = _at_most(_size(x), (self._of_vectors + self._of_vectors.T) * self._noise)
        if self._of_either is None:
            largest = Matrix.row(reduce_max(sizes.re, axes=(len(sizes.shape) - 1,)))
            is_tie, limit = _at_most(gaps, largest * (2 * self._noise)), zeros_like(x.re)
        else:  # Only a gap that is all rounding gives NaN, and not one between two small values.
            is_tie = _at_most(gaps, (sizes + sizes.T) * self._noise)
            limit = select(equal((self._of_either + self._of_either.T).re, 0), zeros_like(x.re), math.nan)
        return _replaced(
            x / divisors, bitwise_and(bitwise_and(is_tie, is_noise), invert(is_diagonal(x.re))), limit
        )

    def over_values(self, x: Matrix) -> Matrix:
        """Each column of `x` over its value, or zeros if the result uses neither that nor its vectors."""
        is_unused = equal((self._of_either or self._of_vectors).re, 0)
        return _replaced(x / self._values, stretched(is_unused, x.shape), zeros_like(x.re))


def _replaced(x: Matrix, where: Value, new: Value) -> Matrix:
    """`x` with some elements replaced. It stays linear to a derivative, as forward mode needs of a rule."""
    return x.map(lambda part: stand_in(part, select(where, new, part)))


def _keeping_phases(
    g: Matrix, vectors: Matrix, row: int | None = None, by_phase: Matrix | None = None
) -> Matrix:
    """Add to `g` the gradient through the normalisation of each complex vector's phase.

    The forward op rotates each vector so that its largest element is real, or as LAPACK does, the one in this
    `row`. After this correction the gradient has no component `by_phase`, so the rules below may treat the
    phase as arbitrary.
    """
    if vectors.im is None:
        return g
    by_phase = by_phase or (vectors.conj * g).imag.column_sums()
    axes = (len(vectors.shape) - 2,)
    if row is None:
        sizes = select(equal(vectors.im, 0), absolute(vectors.re), 0)
        is_pivot = is_extreme(sizes, reduce_max(sizes, axes=axes), axes)
    else:  # A tiny element does not fix the phase, and to divide by it would only magnify rounding errors.
        is_large = less_equal(float(np.finfo(vectors.re.dtype.dtype).eps) ** (1 / 3), absolute(vectors.re))
        is_pivot = bitwise_and(equal(positions(vectors.shape, axes[0]), row), is_large)
    pivots = Matrix(select(is_pivot, vectors.re, 0))
    squares = (pivots * pivots).column_sums().map(lambda x: select(equal(x, 0), 1, x))
    return g - (pivots * (by_phase / squares)).times_i


def _given(gradient: Value | None) -> Matrix | None:
    return None if gradient is None else Matrix.of(gradient)


def _leading(whole: Matrix, given: Matrix | None, count: int) -> tuple[Matrix, Matrix | None]:
    """The first `count` columns of a unitary matrix, and their gradient.

    The other columns matter only as a basis of the orthogonal complement, so their gradient is folded in.
    """
    if (size := whole.shape[-1]) == count:
        return whole, given
    first, rest = whole.columns(0, count), whole.columns(count, size)
    return first, given and given.columns(0, count) - rest @ (given.columns(count, size).H @ first)


# Singular values


def _svdvals_type(x: TensorType) -> list[TensorType]:
    batch, rows, columns = _sizes(x)
    return [TensorType(x.dtype.part, (*batch, min(rows, columns)))]


def _svd_type(x: TensorType, *, full: bool, numpy_signs: bool = False) -> list[TensorType]:
    batch, rows, columns = _sizes(x)
    left, right = (rows, columns) if full else (min(rows, columns),) * 2
    u, vh = (TensorType(x.dtype, (*batch, *shape)) for shape in ((rows, left), (right, columns)))
    return [u, *_svdvals_type(x), vh]


def _svd_pullback(op: Operation, of_u: Value | None, of_s: Value | None, of_vh: Value | None) -> Value:
    dtype, s = op.operands[0].dtype, Matrix.row(op.results[1])
    count, (rows, columns) = s.shape[-1], op.operands[0].shape[-2:]
    u, gu = _leading(Matrix.of(op.results[0]), _given(of_u), count)
    v, gv = _leading(Matrix.of(op.results[2]).H, Matrix.of(of_vh).H if of_vh else None, count)
    if not (gu or gv):
        assert of_s is not None
        return ((u * Matrix.row(of_s)) @ v.H).value(dtype)
    if dtype.is_complex:
        by_phase = _sum(gu and (u.conj * gu).imag.column_sums(), gv and (v.conj * gv).imag.column_sums())
        row = 0 if op.attrs.get("numpy_signs") else None
        if row is None or rows < columns:
            gu = _keeping_phases(gu or u.map(zeros_like), u, row, by_phase)
        else:
            gv = _keeping_phases(gv or v.map(zeros_like), v, row, by_phase)
    a, b = gu and u.H @ gu, gv and v.H @ gv
    together, against = _sum(a, b), _sum(a, b and -b)
    assert together and against
    # The diagonal changes the relative phase of a left and a right vector, which real vectors do not have.
    spectrum = _Spectrum(s, of_s, gu, gv)
    turning = spectrum.over_pairs(against - against.H, (s + s.T).with_diagonal(1))
    if dtype.is_complex:
        turning = turning.with_diagonal(spectrum.over_values((against - against.H).diagonal()) * 0.5)
    left = u @ ((spectrum.over_gaps(together - together.H) + turning) * 0.5)
    if of_s:
        left += u * Matrix.row(of_s)
    if gu and a and rows > count:
        left += spectrum.over_values(gu - u @ a)
    result = left @ v.H
    if gv and b and columns > count:
        result += u @ spectrum.over_values(gv - v @ b).H
    return result.value(dtype)


# (u, s, vh) with x = u diag(s) vh, and s descending. If `full`, u and vh are square.
svd: HostFallback = _lapack_op(
    "svd", _svd_type, lapack.svd, pullback=_svd_pullback, attributes={"full": attr.BOOLEAN, **_SIGNS}
)

# The singular values, descending.
svdvals = _lapack_op(
    "svdvals",
    _svdvals_type,
    np.linalg.svdvals,
    derivative=each(lambda g, r, x: _svd_pullback(svd.emit(x, full=False), None, g, None)),
)


def _pinv_type(x: TensorType, rtol: TensorType) -> list[TensorType]:
    batch, rows, columns = _sizes(x)
    require(rtol == TensorType(x.dtype.part, batch), "needs a tolerance for each matrix")
    return [TensorType(x.dtype, (*batch, columns, rows))]


def _pinv_derivative(gradient: Value, result: Value, x: Value, rtol: Value) -> Value:
    g, p, a = map(Matrix.of, (gradient, result, x))
    if is_wide := a.shape[-2] < a.shape[-1]:  # so that each square product is the smaller one
        g, p, a = g.H, p.H, a.H
    projection, outward = p @ a, g.H @ (p @ p.H)
    inward = p @ g.H - p @ g.H @ projection
    found = outward - a @ (p @ outward) + p.H @ (inward - g @ p.H)
    return (found.H if is_wide else found).value(x.dtype)


# (x, rtol): the pseudo-inverse, in which a singular value up to rtol times the largest counts as zero.
pinv = _lapack_op("pinv", _pinv_type, lapack.pinv, derivative=each(_pinv_derivative, None))


# Eigenvalues


def _eigvalsh_type(x: TensorType) -> list[TensorType]:
    batch, size, _ = _sizes(x, is_square=True)
    return [TensorType(x.dtype.part, (*batch, size))]


def _eigh_pullback(op: Operation, of_values: Value | None, of_vectors: Value | None) -> Value:
    values, v = Matrix.row(op.results[0]), Matrix.of(op.results[1])
    left = v * Matrix.row(of_values) if of_values else None
    if of_vectors:
        row = v.shape[-1] - 1 if op.attrs.get("upper") else 0
        g = _keeping_phases(Matrix.of(of_vectors), v, row if op.attrs.get("numpy_signs") else None)
        turning = v.H @ g
        left = _sum(left, v @ _Spectrum(values, of_values, g).over_gaps((turning - turning.H) * 0.5))
    assert left is not None
    found = left @ v.H
    return ((found + found.H) * 0.5).value(op.operands[0].dtype)


# (values, vectors) of the Hermitian part of a matrix. The values ascend. `upper` is NumPy's `UPLO`.
eigh: HostFallback = _lapack_op(
    "eigh",
    lambda x, *, numpy_signs=False, upper=False: [*_eigvalsh_type(x), x],
    lapack.eigh,
    pullback=_eigh_pullback,
    attributes={**_SIGNS, "upper": attr.optional(attr.BOOLEAN)},
)

# The eigenvalues of the Hermitian part of a matrix, ascending.
eigvalsh = _lapack_op(
    "eigvalsh",
    _eigvalsh_type,
    lapack.eigvalsh,
    derivative=each(lambda g, r, x: _eigh_pullback(eigh.emit(x), g, None)),
)


def _eig_type(x: TensorType, *, numpy_order: bool = False) -> list[TensorType]:
    batch, size, _ = _sizes(x, is_square=True)
    return [TensorType(x.dtype.complex, (*batch, size)), TensorType(x.dtype.complex, x.shape)]


def _eig_pullback(op: Operation, of_values: Value | None, of_vectors: Value | None) -> Value:
    values, v = Matrix.row(op.results[0]), Matrix.of(op.results[1])
    right = Matrix.row(of_values).T * v.H if of_values else None
    if of_vectors:
        g = _keeping_phases(Matrix.of(of_vectors), v)
        g -= v * (v.conj * g).real.column_sums()  # Their length stays 1.
        right = _sum(right, _Spectrum(values.conj, of_values, g).over_gaps(v.H @ g) @ v.H)
    assert right is not None
    return v.H.solve(right).value(op.operands[0].dtype)


# (values, vectors), both complex, in no particular order. Each vector has length 1.
eig = _lapack_op("eig", _eig_type, lapack.eig, pullback=_eig_pullback, attributes=_ORDER)


def _eigvals_derivative(g: Value, result: Value, x: Value, **_: bool) -> Value:
    """`eig` may round differently, and so find the values in another order. Each of its values takes the
    gradient of the nearest one in the result, or of the one in its own place if none is nearer."""
    again = eig.emit(x)
    gaps = _size(Matrix.row(result).T - Matrix.row(again.results[0]))
    axes = (len(x.shape) - 2,)
    is_nearest = is_extreme(gaps.re, reduce_min(gaps.re, axes=axes), axes)
    nearest = Matrix(convert(is_nearest, dtype=gaps.re.dtype))
    in_place = stretched(equal(nearest.diagonal().re, 1), x.shape)
    chosen = select(in_place, is_diagonal(gaps.re), is_nearest)
    gradients = Matrix.row(g).T.map(lambda part: select(chosen, stretched(part, x.shape), 0))
    mean = gradients.column_sums() / Matrix(convert(chosen, dtype=gaps.re.dtype)).column_sums()
    return _eig_pullback(again, reshaped(mean.value(g.dtype), g.shape), None)


# The values of `eig`, without the vectors.
eigvals = _lapack_op(
    "eigvals",
    lambda x, *, numpy_order=False: _eig_type(x)[:1],
    lapack.eigvals,
    attributes=_ORDER,
    derivative=each(_eigvals_derivative),
)


# QR


def _qr_type(x: TensorType, *, full: bool) -> list[TensorType]:
    batch, rows, columns = _sizes(x)
    inner = rows if full else min(rows, columns)
    return [TensorType(x.dtype, (*batch, rows, inner)), TensorType(x.dtype, (*batch, inner, columns))]


def _qr_pullback(op: Operation, of_q: Value | None, of_r: Value | None) -> Value:
    """The columns of a wide matrix past its first square are only multiplied by Qᴴ."""
    (x,), count = op.operands, min(op.operands[0].shape[-2:])
    q, gq = _leading(Matrix.of(op.results[0]), _given(of_q), count)
    r, gr = Matrix.of(op.results[1]).rows(0, count), Matrix.of(of_r).rows(0, count) if of_r else None
    rest = None
    if (width := x.shape[-1]) > count:
        beyond = Matrix.of(x).columns(count, width)
        rest = q @ gr.columns(count, width) if gr else beyond.map(zeros_like)
        gq = _sum(gq, gr and beyond @ gr.columns(count, width).H)
        r, gr = r.columns(0, count), gr and gr.columns(0, count)
    middle = _sum(gr and gr @ r.H, gq and -(q.H @ gq))
    assert middle is not None
    above = middle.triangle(lower=False, strict=True)
    left = _sum(gq, q @ (above + above.H).with_diagonal(middle.real))
    assert left is not None
    found = r.solve_triangular(left.H, lower=False).H
    return (found.beside(rest) if rest else found).value(x.dtype)


# (q, r) with x = q r. If `full`, q is square.
qr = _lapack_op("qr", _qr_type, lapack.qr, pullback=_qr_pullback, attributes={"full": attr.BOOLEAN})


# Determinants


def _det_type(x: TensorType) -> list[TensorType]:
    return [TensorType(x.dtype, _sizes(x, is_square=True)[0])]


def _adjugate_derivative(g: Value, result: Value, x: Value) -> Value:
    """It divides by nothing, so it holds at a singular matrix too."""
    left, values, right = svd.emit(x, full=False).results
    u, vh = Matrix.of(left), Matrix.of(right)
    rows = Matrix(stretched(Matrix.row(values).re, x.shape)).with_diagonal(1)
    but_two = Matrix(products_of_others(rows.re, len(x.shape) - 1)).with_diagonal(0)
    turned = vh @ Matrix.of(g) @ u
    middle = (-(but_two * turned)).with_diagonal(turned.diagonal() @ but_two)
    sign = Matrix.single(det((u @ vh).value(x.dtype)))
    return (u @ (middle * sign.conj) @ vh).value(x.dtype)


def _slogdet_pullback(op: Operation, of_sign: Value | None, of_log: Value | None) -> Value | None:
    (x,), (sign, _) = op.operands, op.results
    scale = Matrix.single(of_log) if of_log else None
    if of_sign and x.dtype.is_complex:
        scale = _sum(scale, (Matrix.single(of_sign) * Matrix.single(sign).conj).imag.times_i)
    return (Matrix.of(x).H.inverse() * scale).value(x.dtype) if scale else None


# The determinant times the inverse, which exists even where the inverse does not.
adjugate = _lapack_op(
    "adjugate", lambda x: _det_type(x) and [x], lapack.adjugate, derivative=each(_adjugate_derivative)
)

# The determinant.
det: HostFallback = _lapack_op(
    "det",
    _det_type,
    np.linalg.det,
    derivative=each(lambda g, r, x: (Matrix.of(adjugate(x)).H * Matrix.single(g)).value(x.dtype)),
)

# (sign, log): the determinant over its magnitude or else 0, and the logarithm of that magnitude.
slogdet = _lapack_op(
    "slogdet",
    lambda x: [*_det_type(x), TensorType(x.dtype.part, x.shape[:-2])],
    np.linalg.slogdet,
    pullback=_slogdet_pullback,
)
