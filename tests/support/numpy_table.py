"""Calls of NumPy's names outside the standard, as text that runs with `xp` as NumPy and as agog.

A line has the calls of one function, with "|" between them. The letters before its colon are the kinds of
dtype to try beside float64: f for float32, i for int64, b for bool and c for complex128. With a "~" it has no
gradient to compare.
"""

import functools
import re
from typing import NamedTuple

import numpy as np

_random = np.random.default_rng(0)


def _numbers(*shape):
    return _random.uniform(-4, 4, shape)


# These take each dtype of a row in turn, and are differentiated.
OPERANDS = {
    "s": np.array(1.7),
    "v": _numbers(5),
    "w": _numbers(5),
    "u": _numbers(3),
    "m": _numbers(3, 5),
    "k": _numbers(5, 3),
    "t": _numbers(2, 3, 4),
    "e": np.zeros(0),
    "p": np.array([1.3, 2.6, 1.9, 3.2, 2.1]),  # positive
    "r": np.array([-3.1, -1.2, 0.4, 2.3, 3.6]),  # rising
    "long": _numbers(40),
    "huge": _numbers(2, 2100),
    "n": np.array([[1.5, np.nan, -2.1, 0.3], [np.nan] * 4, [2.2, 0.7, np.nan, np.nan]]),
    "o": np.array([[1.5, np.nan, -2.1, 0.3], [2.2, 0.7, np.nan, 3.1]]),
}
FIXED = {
    "i": np.array([3, 0, 3, 1, 0]),
    "j": np.array(2),
    "q": np.array([0, 0.1, 0.5, 0.625, 1]),
    "z": np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1e300, -5e-324, 27, -7.5]),
}

TABLE = """
fi: fabs(v) | fabs(z)
fic: rint(v)
fi: cbrt(v) | cbrt(z)
fic: exp2(v) | exp2(z)
fi: deg2rad(v)
fi: rad2deg(v)
fic: sinc(v) | sinc(v / 40) | sinc(v * 0)
fi~: isposinf(z) | isposinf(v)
fi~: isneginf(z)
fic: nan_to_num(v) | nan_to_num(z) | nan_to_num(z, nan=1, posinf=2, neginf=3)
f: nan_to_num(o, True, s)
fib: fmax(v, m) | fmax(z, z[:, None])
f: fmin(o, s) | fmin(z, z[:, None])
fi: fmod(m, p) | fmod(z, z[:, None]) | fmod(m * 3, -p)
fic: float_power(p, v)
fi: heaviside(v, s) | heaviside(z, 0.5)
fi: logaddexp2(v, m) | logaddexp2(z, z[:, None])
fi: divmod(m, p)
fic: select([i > 2, i > 0], [m, w], s) | select([i > 0], [v], 7)
fic~: array_equal(v, v) | array_equal(v, u) | array_equal(z, z) | array_equal(z, z, True)
fic: round(v * 100, -1) | round(v, 2) | around(v, decimals=1)
fibc: dot(m, v) | dot(v, w) | dot(m, k) | dot(s, m) | dot(k, t) | dot(e, e) | dot(u, t)
fibc: vdot(m, k)
fibc: inner(m, m) | inner(v, w) | inner(s, m) | inner(t, t)
fibc: outer(m, u) | outer(s, e)
fibc: kron(m, k) | kron(u, t) | kron(s, v)
fic: cross(k, u) | cross(m, k, 0, 1, 0) | cross(m, m[::-1], axis=0) | cross(u[:2], k) | cross(u[:2], v[:2])
fic: linalg.multi_dot([m, k, m, v]) | linalg.multi_dot([u, m, k]) | linalg.multi_dot([v, w])
fibc: diagonal(t, 1, 2, 1) | diagonal(m, -1) | diagonal(m, 9)
fibc: trace(t) | trace(m, 1) | trace(t, 0, -1, 1)
fibc: diag(u, -1) | diag(m, 1) | diag(u, 2) | diag(e)
fi: diagflat(m, 1)
~: tri(3, 4, 1) | tri(2, dtype=int)
~: tril_indices(3, -1, 4) | tril_indices(0) | tril_indices(4, 7, 2)
~: triu_indices(4, 1) | triu_indices(4, -1, 2) | triu_indices(2, 5)
~: diag_indices(3, 3)
fibc: ravel(t, "F") | ravel(m) | ravel(s)
i: swapaxes(t, 0, -1) | transpose(t, (1, 0, 2))
i: rollaxis(t, 2, 1) | rollaxis(t, 0, 3) | rollaxis(t, 0, -1)
i: fliplr(t)
i: flipud(t)
i: rot90(m) | rot90(t, 2) | rot90(t, -1, (2, 1)) | rot90(m, 4)
i: atleast_1d(s, v)
i: atleast_2d(v) | atleast_2d(s, t)
i: atleast_3d(s, v, m, t)
i: array_split(v, 3) | array_split(m, [1, 9], 1) | array_split(u, 5)
i: hsplit(m, [2]) | hsplit(v, 5)
i: vsplit(m, 3)
i: dsplit(t, 2)
i: array([v, w], ndmin=3) | array(m)
i: copy(m)
i: ascontiguousarray(m.T) | ascontiguousarray(s)
fibc: hstack([v, s, u]) | hstack((m, m)) | hstack(m)
i: hstack([v], dtype=np.complex128) | concatenate([m, k.T])
fi: vstack([v, m]) | vstack([s, s])
fi: dstack([v, w]) | dstack([m, m])
fi: column_stack([v, k]) | column_stack([s, s])
fi: block([[m, u[:, None]], [v, s]]) | block([v, s]) | block(m) | block([[[v]], [[w]]])
fi: append(m, v) | append(m, v[None], 0) | append(e, s)
fibc: insert(v, i, w) | insert(m, 1, u, 1) | insert(m, j, s) | insert(v, -1, u) | insert(k, [1], u, 0)
i: insert(m, slice(0, 4, 2), 7, 1) | insert(v, (5, -5), s) | insert(v, [], s) | insert(e, 0, u)
i: insert(m, [1], u[:, None], 1) | insert(t, 1, t[:, :, 0], 2) | insert(v, slice(1, 3), s)
fibc: delete(m, j, 1) | delete(m, -1) | delete(v, [0, 0, -1]) | delete(v, slice(None, None, -2))
i: delete(v, []) | delete(u, [True, False, True]) | delete(v, slice(1, 3)) | delete(k, (1, 2), 0)
fic: nansum(n, 1) | nansum(m, keepdims=True) | nansum(e)
fi: nanprod(n, 1) | nanprod(m, (0, 1))
fi: nancumsum(n, 1) | nancumsum(m)
fi: nancumprod(n, 1) | nancumprod(u)
fi: nanmax(n, 1) | nanmax(m, 0, None, True) | nanmax(z)
fi: nanmin(n, 1) | nanmin(m)
fi~: nanargmax(o, 1) | nanargmax(m, keepdims=True)
fi~: nanargmin(n, 0) | nanargmin(m)
fic: nanmean(n, 1) | nanmean(m, keepdims=True) | nanmean(e)
fic: nanvar(n, 1) | nanvar(n, 0, ddof=1) | nanvar(m, correction=1) | var(m, 1, ddof=1)
fic: nanstd(n, 1) | nanstd(m, 0, None, None, 1, True) | std(m, ddof=2)
fi: median(m, 1) | median(t, (0, 2), keepdims=True) | median(o, 0) | median(e) | median(huge, 1) | median(s)
fi~: median(huge * (huge > 0)) | nanmedian(huge * np.nan) | median(z[:4]) | median(huge // 1)
fi: nanmedian(n, 1) | nanmedian(m) | nanmedian(xp.where(huge > 1, np.nan, huge), -1)
fi: quantile(m, q, 1) | quantile(t, 0.3, (2, 0), keepdims=True) | quantile(o, q, 0) | quantile(huge, q)
fi: nanquantile(n, q, 1) | nanquantile(m, [[0.2], [0.9]])
fi: percentile(m, [25, 100], 0) | percentile(v, 30, method="nearest")
fi: nanpercentile(n, 40, 1, keepdims=True)
fic: average(m, 1, p) | average(m) | average(m, 0, returned=True) | average(k, 0, p, True, keepdims=True)
f: average(t, (2, 0), t[:, 0].T ** 2) | average(m, weights=m * m)
fi: ptp(m, 1) | ptp(t, keepdims=True)
fic: cov(m) | cov(v) | cov(v, w, bias=True) | cov(k, v, False, ddof=2) | cov(k[:1], rowvar=False, bias=True)
f: cov(m, fweights=i, aweights=p) | cov(m, v, aweights=p, ddof=0) | cov(m, fweights=i)
fic: corrcoef(m) | corrcoef(v, w) | corrcoef(k, rowvar=False) | corrcoef(v)
fi: histogram(long, 7) | histogram(v, 3, (-2, 3), weights=p) | histogram(m, r, density=True) | histogram(e)
fi~: histogram(s, 2) | histogram(z, [-8, 0, 0, 27]) | histogram(z, 4, (-8, 27), True) | histogram(v, [0.5, 2])
fi: histogram_bin_edges(m, 4) | histogram_bin_edges(m, np.int64(3), (0, 1))
f: bincount(i, v, 6) | bincount(i, minlength=4) | bincount(i[:0], None, 2) | bincount([1, 1, 4])
fi~: digitize(m, r) | digitize(r, r, True) | digitize(r, r[::-1]) | digitize(z, [27, 0, 0], True)
~: digitize(v, e)
fi: interp(m, r, w) | interp(m * 2, r, w, s, 7) | interp(m, v, w, period=2.9) | interp(v, r[:1], u[:1])
f~: interp(r, r, w) | interp(z, r, w) | interp(m, r, z[:5]) | interp(r, r, z[:5]) | interp(z, [0], [2])
fic: gradient(m) | gradient(v, 0.5, edge_order=2) | gradient(t, 2, axis=-1) | gradient(u[:2])
fi: gradient(m, s, r, edge_order=2) | gradient(k, r, axis=0)
fic: trapezoid(m) | trapezoid(k, r, axis=0) | trapezoid(m, m * m) | trapezoid(t, dx=s, axis=1) | trapezoid(e)
fic: ediff1d(m) | ediff1d(v, u, s) | ediff1d(e)
fibc: convolve(v, u) | convolve(u[:2], v, "same") | convolve(v, u, "valid") | convolve(s, v)
fic: convolve(long, long[:20]) | convolve(long[:18], long, "same") | convolve(long, long[9:], "valid")
~: convolve(long, z) | convolve(long, xp.concatenate([z[:3], long[:20]]))
fic: correlate(v, u) | correlate(u[:2], v, "same") | correlate(v, u[:2], "same") | correlate(u, v, "full")
i: correlate(v[:4], long[:6], "same") | correlate(v[:4], w[:4], "same") | correlate(u, v[:4])
fic: polyval(u, m) | polyval(e, v) | polyval([1, 2], s) | polyval(m, v)
~: indices((2, 3)) | indices((2, 3), np.int8, True) | indices(())
~: mgrid[0:2, 1:7:2] | mgrid[0:1:4j, :2] | ogrid[:3, 0.5:2] | ogrid[-1:1:3j]
~: ix_(i, [True, False, True]) | ix_([], i)
fi: logspace(s, u, 4) | logspace(0, 2, 3, False, p, axis=-1) | logspace(0, 3, 4, dtype=int)
fi: geomspace(p, 9, 4, axis=1) | geomspace(-s, -8, 3, False) | geomspace(s, 4j, 3) | geomspace(1, 2, 1)
fic: vander(u) | vander(v, 2, True) | vander(u, 0)
~: unravel_index(i, (2, 3)) | unravel_index(j, (2, 1, 2), "F")
~: ravel_multi_index((i, j), (4, 3)) | ravel_multi_index([i, -i], (2, 3), ("clip", "wrap"), "F")
fi: partition(v, (0, 1, 2, 3)) | partition(m, tuple(range(15)), None)
f~: argpartition(v, (0, 1, 2, 3))
fc: fft.fft2(t) | fft.ifft2(m, (2, 6), (1, 0), "ortho") | fft.irfft2(m)
f: fft.rfft2(t, axes=(0, 1))
fibc: add.reduce(m) | multiply.reduce(t, (0, 2), keepdims=True) | add.reduce(e, initial=3) | add.reduce(s)
fib: maximum.reduce(m, None) | minimum.reduce(m, 1, initial=0) | fmax.reduce(m, 1) | logical_xor.reduce(m)
fi: logaddexp.reduce(m) | hypot.reduce(v) | subtract.reduce(m, 1) | logical_and.reduce(t, (0, 1))
~: bitwise_or.reduce(i) | bitwise_and.reduce(i[:0]) | add.reduce(i, dtype=np.int8) | fmin.reduce(n, 1)
fibc: add.accumulate(m, 1) | multiply.accumulate(m) | logical_or.accumulate(v)
fi: maximum.accumulate(long) | minimum.accumulate(t, 1) | subtract.accumulate(v) | logaddexp.accumulate(e)
fic: multiply.outer(m, u) | subtract.outer(v, 2) | equal.outer(u, u)
fi: apply_along_axis(xp.sort, 0, m) | apply_along_axis(lambda a, b, c=0: xp.outer(a, b) + c, 1, t, u, c=2)
fi: vectorize(lambda a, b: (a * b, a + 1))(m, v) | vectorize(xp.dot, signature="(n),(n)->()")(m, v)
f: vectorize(lambda a, b: a * len(b), excluded={"b"})(v, b="two") | vectorize(abs, [np.float32])(i)
"""
TABLE += "i: " + " | ".join(
    f"quantile(long[:8], q, method={name!r})"
    for name in """lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation
    interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased""".split()  # noqa: SIM905
)

# The lengths of these results depend on data.
VARYING = """
fic: unique(xp.round(m), True, True, True) | unique(z, return_counts=True) | unique(e)
i: unique(t // 3, True, True, True, 2) | unique(n, equal_nan=False) | unique(k // 3, axis=0)
i~: argwhere(m > 0) | argwhere(s) | flatnonzero(m > 0)
i: delete(v, i) | delete(m, v > 0, 1)
"""

KINDS = {"f": "float32", "i": "int64", "b": "bool", "c": "complex128"}


class Call(NamedTuple):
    text: str
    dtypes: tuple[str, ...] = ()
    has_gradient: bool = True

    @property
    def names(self):
        words = set(re.findall(r"(?<![\w.\"])[a-z]+\b(?![=\"])", self.text))
        return [name for name in OPERANDS | FIXED if name in words]

    def function(self, xp):
        return _compiled(f"lambda {', '.join(self.names)}: {self.text}", xp)

    def arrays(self, dtype="float64"):
        """Operands that hold NaN stay floats."""
        found = []
        for name in self.names:
            x = (OPERANDS | FIXED)[name]
            if name in OPERANDS and (dtype in ("float32", "complex128") or not np.isnan(x).any()):
                x = x > 0 if dtype == "bool" else x * (1 - 0.5j * x) if dtype == "complex128" else x
                x = np.asarray(x).astype(dtype)
            found.append(x)
        return found


@functools.cache
def _compiled(text, xp):
    return eval(text, {"xp": xp, "np": np})


def rows_of(table):
    rows = []
    for line in table.strip().splitlines():
        kinds, _, calls = line.partition(": ")
        dtypes = tuple(KINDS[kind] for kind in kinds.strip("~"))
        rows.append([Call(f"xp.{text}", dtypes, "~" not in kinds) for text in calls.split(" | ")])
    return rows


ROWS, VARYING_ROWS = rows_of(TABLE), rows_of(VARYING)
# These have tests of their own.
OTHERS = {"fill_diagonal", "issubdtype", "ndim", "promote_types", "shape", "size"}
NAMES = OTHERS | {re.match(r"[\w.]+", x.text)[0].split(".")[-1] for row in ROWS + VARYING_ROWS for x in row}
