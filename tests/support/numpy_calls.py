"""Calls of NumPy's functions and methods as source text, and operands for them.

`a` and `b` are 3 by 4, `v` and `w` have 4 elements, `t` is 2 by 3 by 4 and `m` is positive definite. Those
have the dtype under test. `i` has indices, `k` is a mask for `a`, and `n` is `a` with some NaN.
"""

import re

import numpy as np

from agog.frontend.ndarrays.functions import ufuncs

_SHAPES = {"a": (3, 4), "b": (3, 4), "v": (4,), "w": (4,), "t": (2, 3, 4), "m": (3, 3), "n": (3, 4)}


def operand(name, dtype):
    if name in "ik":
        return np.array([2, 0, 2]) if name == "i" else np.arange(12).reshape(3, 4) % 3 != 1
    rng, kind, shape = np.random.default_rng(ord(name)), np.dtype(dtype).kind, _SHAPES[name]
    x = rng.uniform(0.1, 0.9, shape) + (1j * rng.uniform(0.1, 0.9, shape) if kind == "c" else 0)
    x = x > 0.4 if kind == "b" else x * 7 + 1 if kind in "iu" else x
    if name == "m":
        x = x + x.T.conj() + np.diag([3, 4, 6]) * (7 if kind in "iu" else 1)
    if name == "n" and kind in "fc":
        x[0, 1] = x[2, 3] = np.nan
    return x.astype(dtype)


def function_of(source):
    """A function that gives the call's result, and the names of its operands."""
    names = sorted(set(re.findall(r"(?<![\w.'])[abvwtmnik](?![\w='])", source)))
    return eval(f"lambda {', '.join(names)}: ({source},)", {"np": np, "__name__": "calls"}), names


def _calls(text):
    """A line that ends in a comma goes on."""
    return [call.strip() for call in re.split(r"[;\n]", re.sub(r",\n\s*", ", ", text)) if call.strip()]


def _each(names, *patterns):
    return [pattern.replace("@@", name) for name in names.split() for pattern in patterns]


_UNARY = " ".join(x for x in ufuncs.NAMES if getattr(np, x).nin == 1 and x != "arccosh")
_BINARY = " ".join(x for x in ufuncs.NAMES if getattr(np, x).nin == 2 and not getattr(np, x).signature)

CALLS = [
    *_each(_UNARY, "np.@@(a)"),
    *_each(_BINARY, "np.@@(a, v)"),
    *_each("+ - * / // % ** < == & <<", "a @@ 2, 3 @@ v, v[0] @@ w[1]"),
    *_each("+ * / ** >=", "a @@ 0.3, a @@ np.float32(2), True @@ a, a @@ [1, 2, 3, 4], v[0] @@ 2.5"),
    *_each("iadd isub imul itruediv ifloordiv imod ipow iand ior ixor ilshift irshift", "a.__@@__(v)"),
    *_each("add multiply maximum minimum logical_or", "np.@@.reduce(a), np.@@.accumulate(a, 1)"),
    *_each("subtract bitwise_xor logaddexp hypot fmax", "np.@@.reduce(a, 1), np.@@.accumulate(v)"),
    *_each("add subtract multiply maximum minimum", "np.@@.at(a, i, v)", "np.@@.outer(v, a)"),
    *_each("sum prod mean std var max min any all", "a.@@(), np.@@(a=t, axis=(0, 2), keepdims=True)"),
    *_each("sum prod mean std var max min", "np.@@(a, 0, out=v)", "np.@@(v[0]), np.@@([v, w], -1)"),
    *_each("sum prod mean std var any all", "np.@@(a, axis=1, where=k)"),
    *_each("sum prod mean std var cumsum cumprod", "np.@@(a, 1, dtype=np.complex128)"),
    *_each("sum prod amax amin", "np.@@(a, 1, initial=2, where=k)"),
    *_each("argmax argmin cumsum cumprod argsort", "a.@@(), np.@@(a, 0), np.@@(a=t, axis=None)"),
    *_each("nanmax nanmin nansum nanprod nanmean nanstd nanvar", "np.@@(n), np.@@(n, 1, keepdims=True)"),
    *_each("nanargmax nanargmin nancumsum nancumprod nanmedian", "np.@@(n), np.@@(a=n, axis=1)"),
    *_each("ptp median average", "np.@@(a), np.@@(a=a, axis=0, keepdims=True)"),
    *_each("quantile percentile", "np.@@(a, 0.3), np.@@(a, q=[0.1, 0.7], axis=1, method='lower')"),
    *_each("nanquantile nanpercentile quantile", "np.@@(n, [0.1, 0.7], 1), np.@@(a, np.array([0.3]))"),
    *_each("cumulative_sum cumulative_prod", "np.@@(v), np.@@(a, axis=1, include_initial=True)"),
    *_each("hstack vstack dstack column_stack stack concatenate", "np.@@([a, b]), np.@@((v, [1, 2, 3, 4]))"),
    *_each("hstack vstack stack concatenate", "np.@@([v, w], dtype=np.complex128), np.@@(t)"),
    *_each("atleast_1d atleast_2d atleast_3d", "np.@@(v[0]), np.@@(v, a)"),
    *_each("flip flipud fliplr rot90 transpose matrix_transpose linalg.matrix_transpose", "np.@@(t)"),
    *_each(
        "real imag angle iscomplex isreal sinc fix isposinf isneginf ravel squeeze", "np.@@(a), np.@@(v[0])"
    ),
    *_each("shape ndim size iscomplexobj isrealobj isscalar iterable", "np.@@(a), np.@@(v[0])"),
    *_each("array asarray asanyarray ascontiguousarray asfortranarray copy", "np.@@(a.T), np.@@([v[0], 1])"),
    *_each("zeros_like ones_like", "np.@@(a), np.@@(v[0], dtype=int), np.@@(a, shape=2)"),
    *_each("tril triu diagflat diag", "np.@@(a), np.@@(v, k=-1)"),
    *_each("linspace logspace geomspace", "np.@@(v[0], 3, 5), np.@@(v, w, num=3, endpoint=False, axis=1)"),
    *_each(
        "dot inner outer kron vdot convolve correlate polyval append", "np.@@(v, w), np.@@(v, [1, 2, 3, 4])"
    ),
    *_each("polyadd polysub", "np.@@(v, w[:2])"),
    *_each("cholesky det inv pinv slogdet svdvals eigvalsh matrix_rank matrix_norm cond", "np.linalg.@@(m)"),
    *_each("norm vector_norm trace diagonal", "np.linalg.@@(a)"),
    *_each("fft ifft rfft irfft hfft ihfft", "np.fft.@@(a), np.fft.@@(a=a, n=4, axis=0, norm='ortho')"),
    *_each("fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn fftshift ifftshift", "np.fft.@@(a)"),
    *_each("float16 float32 float64 complex64 complex128 bool_ longlong ulonglong", "np.@@(v[0]), np.@@(v)"),
    *_each("int8 int16 int32 int64 uint8 uint16 uint32 uint64", "np.@@(v[0] * 9)"),
    *_each("diag_indices_from tril_indices_from triu_indices_from", "m[np.@@(m)]"),
    *_calls("""
    np.arccosh(a + 1); -a, +a, abs(a); ~a; divmod(a, v); a @ v, v @ w, t @ b.T; m.__imatmul__(m)
    np.matmul(a, b.T, out=m); np.vecdot(a, v), np.vecdot(a, b, axis=0); np.matvec(a, v), np.vecmat(v, a.T)
    np.add(a, v, out=b); np.multiply(a, 2, b); np.add(a, v, out=(b,), where=k); np.add(a, v, dtype=np.float32)
    np.add(a, 0.5, out=b, casting='unsafe'); np.divmod(v, w, out=(a[0], None)); np.add(v, w, out=a)
    np.add(a, 300); a < 300, a == -1; a ** -1; i ** -i; a ** 0.5, a ** 3; (a - a) // (b - b)
    np.negative(a[::-1], out=a)
    np.add.reduce(a, axis=None, keepdims=True); np.add.reduce(a, 0, None, v); np.add.at(a, (i, i), 1)
    np.sum(a, axis=()); np.max(a[:0]); np.sum(a[:0], 0); np.sum(a, axis=2)
    np.std(a, ddof=1), a.var(0, ddof=1), np.nanstd(n, 1, ddof=1), np.var(a, correction=1)
    np.cumsum(a, 1, out=b); np.argmax(a, 1, keepdims=True); np.argmin(a, 1, i); np.median(a, 0, v)
    np.average(a, 1, v), np.average(a, weights=b, returned=True); np.nansum(n, 0, out=v)
    np.where(k, a, v), np.where(k, a, 0), np.where(a, 1.5, 2), np.where(k[0, 0], v[0], 1)
    np.select([k, ~k], [a, b]), np.select([k], [1], default=v[0]); np.choose(i, m), i.choose([m, 1, 2])
    np.piecewise(a, [k], [lambda x: x * x, 3]), np.piecewise(a, [k, k[::-1, ::-1]], [np.negative, 2])
    np.clip(a, 0.3, 0.6), a.clip(v), np.clip(a, None, 3), a.clip(max=v), np.clip(v[0], 0, 1)
    a.clip(2, 3, out=b)
    np.round(a), np.around(a * 9, decimals=1), a.round(-1), np.round(v[0], 2); np.round(a, 1, b)
    np.nan_to_num(n), np.nan_to_num(n, nan=2.1); np.nan_to_num(n, copy=False); np.angle(a, deg=True)
    np.isclose(a, v), np.isclose(a, b, 0.5), np.isclose(n, n, equal_nan=True), np.isclose(v[0], 1, atol=0.5)
    np.allclose(a, a), np.allclose(a, b); np.array_equal(a, a), np.array_equal(a, v)
    np.array_equiv(v, [v, v])
    np.sort(a), np.sort(a, 0, kind='stable'), np.sort(a, axis=None); a.sort(); np.lexsort((v, k[0]))
    np.partition(a, 1)[:, 1], np.argpartition(v, kth=2)[2], v.argpartition(2)[2]; v.partition(1),
    v[::2].fill(0), v[3:].fill(0)
    np.searchsorted(np.sort(v), w), np.sort(v).searchsorted(v=w[0], side='right'); np.digitize(a, np.sort(v))
    np.searchsorted(v, w, sorter=np.argsort(v)); np.isin(a, a[0]),
    np.isin(v, test_elements=[1, 2], invert=True)
    np.take(a, i), a.take(i, 1), np.take(a, 1), np.take(v, [5, -1], mode='wrap'), v.take([7], mode='clip')
    np.take_along_axis(a, np.argsort(b), 1), np.take_along_axis(arr=v, indices=i, axis=0); np.take(a, i, 0, b)
    np.put(a, i[:2], v); a.put([1, 5], 2); np.putmask(a, k, v); np.put_along_axis(a, i[:, None], 2, 1)
    np.place(a, k, v); np.copyto(a, v); np.copyto(a, 0.5); np.copyto(dst=a, src=b, where=k); a.fill(v[0])
    np.fill_diagonal(a, v[:3]); np.fill_diagonal(m, 0)
    a[1], a[1, 2], a[..., 1], a[::-2, None], a[i], a[i, i], a[:, [0, 1]], t[i[1], :, i], v[0][...], a[()]
    a[3]; a[0, 0, 0]; a[v]; a.__setitem__(k, 2); a.__setitem__(1, [v[0], 1, 2.5, 3]); a.__setitem__(0, m)
    a.T, t.mT, a.real, a.imag, a.conj(), a.conjugate(), a.view(), a.copy(), a.flatten('F'), a.ravel()
    a.shape, a.ndim, a.size, a.itemsize, a.nbytes, a.T.strides, len(a), a.T.flags.f_contiguous, a.flags['C']
    a.flat[5], a.T.flat[1:7:2], list(v.flat), np.sum(a.flat); a.T.flat.__setitem__(slice(0, 5), 1)
    a.astype(np.float32), v[0].astype(int), np.astype(a, bool); a.astype(np.int8, casting='safe')
    a.reshape(2, 6), a.reshape((-1,)), np.reshape(a, (4, 3), order='F'), a.T.reshape(12); a.reshape(5)
    t.transpose(1, 0, 2), t.transpose(), np.transpose(t, axes=(0, 2, 1)), t.swapaxes(0, -1),
    np.swapaxes(a, 0, 1)
    np.moveaxis(t, 0, -1), np.rollaxis(t, 2), np.rot90(t, 3, (1, 2)), np.flip(t, (0, 2)), a[:1].squeeze(0)
    np.expand_dims(a, (0, 2)), np.broadcast_to(v, (2, 4)), np.broadcast_arrays(a, v, 1); np.ravel(a.T, 'K')
    np.split(a, 2, axis=1), np.array_split(v, 3), np.hsplit(a, [1]), np.vsplit(a, 3), np.dsplit(t, 2),
    np.unstack(a)
    np.split(ary=v, indices_or_sections=2), np.moveaxis(a=t, source=0, destination=1), np.size(a, 1)
    t.diagonal(1, 1, 2), np.diagonal(a), np.trace(a), t.trace(0, 1, 2), np.trace(a, offset=1, dtype=complex)
    np.repeat(a, 2), a.repeat([1, 0, 2], axis=0), np.repeat(v, repeats=2), np.tile(a, 2),
    np.tile(A=v, reps=(2, 1))
    np.roll(a, 1), np.roll(a, shift=(1, -1), axis=(0, 1)), np.resize(v, (2, 3)), np.delete(a, 1, 0),
    np.delete(v, [0, 2])
    np.pad(a, 1), np.pad(v, (1, 2), constant_values=2.1), np.pad(a, 2, 'edge'), np.pad(v, 2, mode='reflect'),
    np.pad(v, 1, 'wrap')
    np.insert(v, 1, 5), np.insert(a, 1, v, axis=0), np.append(a, b, axis=0), np.append(v, 1.5),
    np.append(v, 1)
    np.block([[m, a], [m, b]]), np.block([v, 1]); np.concatenate([a, b], None), np.stack([a, b], axis=-1)
    np.concatenate([v[:2], w[:2]], out=a[0]); np.concatenate([a, v]); np.r_[v, 1, w], np.c_[v, w]
    np.diff(a), np.diff(a, 2, axis=0), np.diff(v, prepend=0, append=w), np.ediff1d(a),
    np.ediff1d(v, w, to_begin=w[0])
    np.gradient(v), np.gradient(a, 0.1), np.gradient(a, 0.1, axis=1, edge_order=2),
    np.gradient(v, [0, 0.1, 0.3, 0.7])
    np.trapezoid(a, dx=v, axis=0); a.ravel('f'), a.copy('c').strides, np.array(a, order='f').strides
    a.copy('x'); np.linalg.matrix_power(v, 1)
    np.trapezoid(a), np.trapezoid(a, v), np.trapezoid(y=a, dx=0.1, axis=0); np.unwrap(a * 9)
    np.interp(a, np.sort(v), w), np.interp(0.5, [0, 1, 2, 3], w), np.interp(v, [0.3, 0.6], [0.1, 2], left=0.1)
    np.cov(a), np.cov(v, w), np.cov(a, rowvar=False, ddof=0), np.cov(v); np.corrcoef(a), np.corrcoef(v, y=w)
    np.histogram(a, 3, (0, 9)), np.histogram(a, bins=[0, 0.3, 2, 9], weights=b),
    np.histogram(a, 3, density=True)
    np.int64(np.count_nonzero(a)), np.count_nonzero(a=a, axis=0, keepdims=True)
    np.histogram_bin_edges(a, 3); np.unravel_index(i, (2, 2)), np.ravel_multi_index((i, i), (3, 4)),
    a[np.ix_(i, i)]
    np.dot(a, v), a.dot(b.T), np.dot(t, b.T), np.dot(2, a), np.dot(a=v[0], b=0.1); np.dot(a, b.T, m)
    np.dot(a, b)
    np.tensordot(t, a), np.tensordot(a, b, axes=(0, 0)), np.tensordot(v, w, 1), np.cross(m, v[:3]),
    np.kron(a, m)
    np.convolve(v, w[:2], 'same'), np.correlate(v, w, mode='full'), np.polyval([1, 0.1], a), np.polyval(v, 2),
    np.vander(v, 3)
    np.polyder(v), np.polyder(v, 2); np.polyfit(v, w, 1), np.polyfit([0, 1, 2], a, 2)
    np.einsum('ij,kj', a, b), np.einsum('ii', m), np.einsum('ii->i', m),
    np.einsum('...j,j->...', t, v, optimize=True)
    np.einsum('ij->j', a, dtype=complex), np.einsum(a, [0, 1], v, [1], [0]), np.einsum(t, [..., 1], v, [1])
    np.einsum('ij->j', a, out=v)
    np.apply_along_axis(np.sum, 0, a), np.apply_along_axis(lambda x: x[:2] * 2, 1, t),
    np.apply_over_axes(np.sum, t, [0, 2])
    np.array([[v[0], 1], w[:2]]), np.array(v, ndmin=2), np.array([v[0], 2], dtype=complex),
    np.asarray(a, np.float32)
    np.full(2, v[0]), np.full((2, 4), v, complex), np.full_like(a, v[0]), np.full_like(a, 2.5),
    np.empty_like(a).shape
    np.meshgrid(v, w[:2]), np.meshgrid(v, i, indexing='ij', sparse=True)
    np.linspace(0, v[0], 4, retstep=True)
    np.result_type(a, 1.0) == float, np.can_cast(a, np.float32); np.common_type(a) is np.float64
    np.finfo(v[0]).bits; np.iinfo(v[0]).bits
    np.linalg.solve(m, a), np.linalg.solve(a=m, b=v[:3]); np.linalg.lstsq(a.T, v)[::2],
    np.linalg.lstsq(m, a, rcond=None)
    np.linalg.eigh(m).eigenvalues, np.linalg.eigh(m, 'U')[1]; np.sort(abs(np.linalg.eig(m)[0]))
    np.sort(abs(np.linalg.eigvals(m))); abs(np.linalg.qr(a.T).Q), abs(np.linalg.qr(a, 'r'))
    np.linalg.svd(a, False).U, np.linalg.svd(a, compute_uv=False); np.linalg.pinv(a, rcond=1e-3),
    np.linalg.matrix_rank(m, 1e-3)
    np.linalg.norm(a, 1), np.linalg.norm(a, axis=1, keepdims=True), np.linalg.norm(v, ord=np.inf),
    np.linalg.norm(a, 2)
    np.linalg.matrix_power(m, 2), np.linalg.multi_dot([m, a, v]), np.linalg.matmul(m, a),
    np.linalg.outer(v, w)
    np.linalg.matrix_power(m, -1); np.linalg.cross(m, m[0]), np.linalg.tensordot(a, b), np.linalg.vecdot(a, b)
    np.linalg.eigvalsh(a[:, :3]), np.linalg.eigvalsh(a[:, :3], 'U'); np.linalg.inv(m * 0); np.linalg.inv(a)
    np.linalg.cholesky(m + np.triu(a[:, :3], 1)), np.linalg.cholesky(m, upper=True); np.linalg.cholesky(m * 0)
    np.linalg.solve(m * 0, a); np.linalg.cond(m, 1), np.linalg.cond(m * 0, 1); a == None, v[0] != None
    np.lib.stride_tricks.sliding_window_view(a, 2, 1); [x for _, x in np.ndenumerate(a)]; np.r_[a, b],
    np.r_[:2, v]
    np.fromiter((x * 2 for x in v), complex), np.fromiter(v, complex, 2)
    np.vectorize(lambda x, y: x * y)(a, v)
    np.linalg.tensorinv(m, 1), np.linalg.tensorsolve(m, v[:3])
    """),
]

CALLS = [x for x in CALLS if hasattr(np, "matvec") or "matvec" not in x]  # NumPy 2.1 lacks it.

# The sizes of their results depend on the elements, or they give Python's numbers.
COMPILED = _calls("""
    np.nonzero(k), k.nonzero(), np.where(k), np.flatnonzero(k), np.argwhere(k), a[k]
    np.linalg.lstsq(a.T, v), np.linalg.lstsq(a.T * 0, v)
    np.compress(k[0], a, 1), v.compress(k[0]), np.extract(k, a)
    np.unique(i), np.unique(i, return_counts=True), np.sort(np.unique_values(i)), np.unique_counts(i)
    np.unique_inverse(i), np.unique_all(i), np.union1d(i, [1]), np.intersect1d(i, [2, 3]),
    np.setdiff1d(i, [2])
    np.bincount(i, minlength=3), np.bincount(i, v[:3], minlength=5); v[0].item(), a.item(5), a.item(1, 2),
    v.tolist()
    np.zeros(len(a[k])), np.ones(a[k].shape), np.empty(a[k].size).size, np.ndarray(a[k].shape).size,
    np.arange(a[k].size)
""")
