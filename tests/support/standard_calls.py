"""For each function of the Array API standard, a way to draw a call whose result the standard defines."""

import math
from typing import NamedTuple

import numpy as np

from support.op_table import DTYPES, edge_values

ALL, NUMERIC, REAL, INEXACT = "biufc", "iufc", "iuf", "fc"  # in NumPy's letters for kinds
FLAGS = (False, True)
_DTYPES = [np.dtype(name) for name in (*DTYPES, "complex64", "complex128")]
_FAMILIES = {"b": "b", "i": "iu", "u": "iu", "f": "fc", "c": "fc"}


class Call(NamedTuple):
    """Its arrays and dtypes are NumPy's."""

    args: tuple
    options: dict


def call(*args, **options):
    return Call(args, options)


class Draw:
    """Random parts of a call. `is_tame` keeps floats finite and moderate, as finite differences need."""

    def __init__(self, seed, is_tame=False):
        self.rng, self.is_tame = np.random.default_rng(seed), is_tame

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def number(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def some(self, **choices):
        """Options, each of which may be left out."""
        return {name: self.pick(*each) for name, each in choices.items() if self.number(0, 3)}

    def dtype(self, kinds=ALL):
        kind = self.pick(*kinds, *[kind for kind in kinds if kind in INEXACT] * 4 * self.is_tame)
        if self.is_tame and kind in INEXACT:
            return np.dtype(float if kind == "f" else complex)
        return self.pick(*(dtype for dtype in _DTYPES if dtype.kind == kind))

    def partner(self, dtype, kinds=ALL):
        """A dtype with which the standard promotes this one."""
        other = self.pick(dtype, self.dtype([kind for kind in _FAMILIES[dtype.kind] if kind in kinds]))
        return other if np.result_type(dtype, other).kind in _FAMILIES[dtype.kind] else dtype

    def size(self, least=0):
        return max(least, self.pick(0, 1, 1, 2, 2, 3, 3, 4, 5, 7))

    def shape(self, rank=0, most=3, least=0):
        sizes = [self.size(least) for _ in range(self.number(rank, most))]
        if sizes and not self.number(0, 3):  # More than a vector holds.
            sizes[self.number(0, len(sizes) - 1)] = self.number(16, 40)
        return tuple(sizes)

    def part_of(self, shape):
        """A shape that broadcasts to this one."""
        start = self.pick(0, self.number(0, len(shape)))
        return tuple(self.pick(size, size, 1) for size in shape[start:])

    def axis(self, rank):
        return self.number(-rank, rank - 1)

    def axes(self, rank, least=0):
        chosen = self.rng.permutation(rank)[: self.number(least, rank)]
        return tuple(int(axis) - self.pick(0, rank) for axis in chosen)

    def any_axes(self, rank):
        return (None, self.axes(rank), self.axis(rank) if rank else None)

    def integers(self, low, high, shape, dtype=np.int64):
        return np.asarray(self.rng.integers(low, high, shape, dtype, endpoint=True))

    def plain(self, shape, dtype):
        if dtype.kind in "biu":
            return self.integers(-5 * (dtype.kind == "i"), 1 if dtype.kind == "b" else 5, shape, dtype)
        x, y = self.rng.normal(size=(2, *shape))
        return np.asarray(x + 1j * y if dtype.kind == "c" else x, dtype)

    def array(self, shape, dtype, extremes=True):
        """With special values. Without `extremes`, no finite float is so far out that order matters."""
        x = self.plain(shape, dtype)
        if self.is_tame:
            return x
        for part in (x.real, x.imag) if dtype.kind == "c" else (x,):
            edges = edge_values(part.dtype.name)
            if part.dtype.kind == "f" and not (extremes and dtype.kind == "f"):
                edges = np.array([0.0, -0.0, 1, -1, 0.5, 2, np.inf, -np.inf, np.nan], part.dtype)
            np.copyto(
                part, self.rng.choice(edges, shape), where=self.rng.random(shape) < self.pick(0, 0.1, 0.6)
            )
        return x

    def tensor(self, kinds=ALL, extremes=True, **shape):
        return self.array(self.shape(**shape), self.dtype(kinds), extremes)

    def scalar(self, dtype):
        return self.plain((), self.pick(dtype, np.dtype("int8")) if dtype.kind in INEXACT else dtype).item()

    def pair(self, kinds):
        """Two operands that broadcast. One may be a Python number."""
        shape, dtype = self.shape(), self.dtype(kinds)
        first, second = (
            self.array(self.part_of(shape), each) for each in (dtype, self.partner(dtype, kinds))
        )
        return self.pick(
            (first, second), (first, second), (first, self.scalar(dtype)), (self.scalar(dtype), first)
        )

    def factors(self, kinds, *shapes):
        dtype = self.dtype(kinds)
        return [self.plain(shape, self.partner(dtype, kinds)) for shape in shapes[:1]] + [
            self.plain(shape, dtype) for shape in shapes[1:]
        ]

    def matrices(self, kinds=INEXACT, is_square=False, least=0):
        rows = self.size(least)
        shape = (*self.shape(most=2), rows, rows if is_square else self.size(least))
        return self.plain(shape, self.dtype(kinds))

    def conditioned(self, **how):
        """Matrices whose singular values are about 1, 2, 3 and so on."""
        x = self.matrices(**how)
        u, s, vh = np.linalg.svd(x, full_matrices=False)
        return (u * np.arange(1, s.shape[-1] + 1, dtype=s.dtype)) @ vh

    def definite(self):
        x = self.conditioned(is_square=True)
        return (x := x @ x.mT.conj()) / 2 + x.mT.conj() / 2


CALLS = {}


def calls(names, draw=None):
    def register(draw):
        CALLS.update(dict.fromkeys(names.split(), draw))
        return draw

    return register(draw) if draw else register


def _unary(names, kinds):
    calls(names, lambda d: call(d.tensor(kinds)))


def _binary(names, kinds):
    calls(names, lambda d: call(*d.pair(kinds)))


# Elementwise functions

_unary("abs conj isfinite isinf isnan negative positive real round sign square", NUMERIC)
_unary("acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh", INEXACT)
_unary("exp expm1 log log1p log2 log10 reciprocal sqrt", INEXACT)
_unary("ceil floor trunc", REAL)
_unary("imag", "c")
_unary("signbit", "f")
_unary("logical_not", "b")
_unary("bitwise_invert", "biu")
_unary("unique_all unique_counts unique_inverse unique_values from_dlpack", ALL)
_binary("equal not_equal", ALL)
_binary("add subtract multiply", NUMERIC)
_binary("divide", INEXACT)
_binary("floor_divide remainder greater greater_equal less less_equal maximum minimum", REAL)
_binary("atan2 copysign hypot logaddexp nextafter", "f")
_binary("logical_and logical_or logical_xor", "b")
_binary("bitwise_and bitwise_or bitwise_xor", "biu")


def _not_negative(x):
    is_integer = np.asarray(x).dtype.kind in "iu"
    return np.where(x < 0, ~x, x) if isinstance(x, np.ndarray) and is_integer else abs(x) if is_integer else x


calls("bitwise_left_shift bitwise_right_shift", lambda d: call((x := d.pair("iu"))[0], _not_negative(x[1])))


@calls("pow")
def _(d):
    x, y = d.pair(NUMERIC)
    if np.iscomplexobj(x) or np.iscomplexobj(y):  # The standard leaves their special cases open.
        x, y = (
            d.plain(each.shape, each.dtype) if isinstance(each, np.ndarray) else each or 1 for each in (x, y)
        )
    return call(x, _not_negative(y))


@calls("clip")
def _(d):
    x = d.tensor(REAL)
    low, high = (d.plain(d.part_of(x.shape), x.dtype) for _ in range(2))
    low, high = np.asarray(np.minimum(low, 1)), np.asarray(np.maximum(high, 2))
    return call(x, **d.some(min=(None, low, 1), max=(None, high, 2)))


@calls("where")
def _(d):
    x, y = d.pair(ALL)
    return call(d.plain(d.part_of(np.broadcast(x, y).shape), np.dtype(bool)), x, y)


@calls("isin")
def _(d):
    dtype = d.dtype("iu")
    x, table = d.array(d.shape(), dtype), d.array(d.shape(), d.partner(dtype))
    return call(*d.pick((x, table), (x, table), (x, 1), (1, table)), **d.some(invert=FLAGS))


# Creation and dtypes

calls("zeros ones empty", lambda d: call(d.pick(d.shape(), d.size()), **d.some(dtype=[d.dtype()])))
calls("zeros_like ones_like empty_like", lambda d: call(d.tensor(), **d.some(dtype=[d.dtype()])))
calls("full", lambda d: call(d.shape(), d.scalar(dtype := d.dtype()), **d.some(dtype=[dtype])))
calls("full_like", lambda d: call(x := d.tensor(), d.scalar(x.dtype)))
calls("eye", lambda d: call(d.size(), d.pick(None, d.size()), **d.some(k=range(-4, 5), dtype=[d.dtype()])))
calls("tril triu", lambda d: call(d.tensor(rank=2), **d.some(k=range(-8, 9))))
calls("finfo", lambda d: call(d.pick(d.dtype(INEXACT), d.tensor(INEXACT))))
calls("iinfo", lambda d: call(d.pick(d.dtype("iu"), d.tensor("iu"))))
calls("can_cast", lambda d: call(d.pick(d.dtype(), d.tensor()), d.dtype()))
calls("result_type", lambda d: call(*d.pair(ALL)))
calls("broadcast_shapes", lambda d: call(*map(d.part_of, [d.shape()] * d.number(0, 3))))


@calls("asarray")
def _(d):
    x = d.tensor()
    return d.pick(
        call(x, **d.some(copy=FLAGS)), call(d.plain(x.shape, x.dtype).tolist(), **d.some(dtype=[x.dtype]))
    )


@calls("astype")
def _(d):
    x = d.tensor()
    dtype = d.dtype("c" if x.dtype.kind == "c" else ALL)
    must_fit = x.dtype.kind == "f" and dtype.kind in "iu"
    return call(np.asarray(abs(9 * d.plain(x.shape, x.dtype))) if must_fit else x, dtype)


@calls("isdtype")
def _(d):
    kinds = ["bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating"]
    first, second = (d.pick(*kinds, "numeric", d.dtype()) for _ in range(2))
    return call(d.dtype(), d.pick(first, (first, second)))


@calls("arange")
def _(d):
    unit = d.pick(1, 0.25)
    bounds = d.number(-9, 9) * unit, d.number(-9, 30) * unit, d.pick(1, 2, 7, -1, -3) * unit
    return call(*bounds[: d.number(1, 3)], **d.some(dtype=[d.dtype("if" if unit == 1 else "f")]))


@calls("linspace")
def _(d):
    dtype = d.dtype(INEXACT)
    return call(d.scalar(dtype), d.scalar(dtype), d.size(), **d.some(dtype=[dtype], endpoint=FLAGS))


@calls("meshgrid")
def _(d):
    dtype = d.dtype(NUMERIC)
    return call(
        *(d.array((d.size(),), dtype) for _ in range(d.number(0, 3))), **d.some(indexing=("xy", "ij"))
    )


# Shapes and indices

calls("broadcast_to", lambda d: call(d.array(d.part_of(shape := d.shape()), d.dtype()), shape))
calls("matrix_transpose linalg.matrix_transpose", lambda d: call(d.tensor(rank=2)))
calls("permute_dims", lambda d: call(x := d.tensor(), d.axes(x.ndim, x.ndim)))
calls("flip", lambda d: call(x := d.tensor(), **d.some(axis=d.any_axes(x.ndim))))
calls("unstack", lambda d: call(x := d.tensor(rank=1), **d.some(axis=[d.axis(x.ndim)])))
calls("tile", lambda d: call(d.tensor(most=2), tuple(d.number(0, 3) for _ in range(d.number(0, 3)))))
calls("nonzero", lambda d: call(d.tensor(rank=1)))


@calls("broadcast_arrays")
def _(d):
    return call(*(d.array(d.part_of(shape), d.dtype()) for shape in [d.shape()] * d.number(1, 3)))


@calls("expand_dims")
def _(d):
    x = d.tensor()
    return call(x, axis=d.pick(d.axis(x.ndim + 1), d.axes(x.ndim + 2, 2)[:2]))


@calls("squeeze")
def _(d):
    x = d.tensor()
    axis = d.pick(d.axis(x.ndim + 1), d.axes(x.ndim + 2, 2)[:2])
    return call(np.expand_dims(x, axis), axis)


@calls("moveaxis")
def _(d):
    x = d.tensor(rank=1)
    source = d.axes(x.ndim)
    return call(x, *d.pick((d.axis(x.ndim), d.axis(x.ndim)), (source, d.axes(x.ndim, x.ndim)[: len(source)])))


@calls("reshape")
def _(d):
    x = d.tensor()
    shape = (*d.rng.permutation(x.shape).tolist(), 1)
    return call(x, d.pick(shape, (-1, *shape[2:]) if x.size else shape, (x.size,)), **d.some(copy=[True]))


@calls("roll")
def _(d):
    x = d.tensor()
    axis = d.pick(*d.any_axes(x.ndim)) or None
    shifts = tuple(d.number(-9, 9) for _ in axis) if isinstance(axis, tuple) else d.number(-9, 9)
    return call(x, d.pick(shifts, d.number(-50, 50)), axis=axis)


def _resized(shape, axis, size):
    return tuple(size if at == axis % len(shape) else each for at, each in enumerate(shape))


@calls("concat")
def _(d):
    x = d.tensor(rank=1)
    axis, dtype = d.axis(x.ndim), d.partner(x.dtype)
    others = [d.array(_resized(x.shape, axis, d.size()), dtype) for _ in range(d.number(0, 2))]
    return call([x, *others], axis=d.pick(axis, axis, None))


@calls("stack")
def _(d):
    x = d.tensor()
    others = [d.array(x.shape, dtype) for dtype in [d.partner(x.dtype)] * d.number(0, 2)]
    return call((x, *others), **d.some(axis=[d.axis(x.ndim + 1)]))


@calls("repeat")
def _(d):
    x = d.tensor(rank=1)
    axis = d.pick(None, d.axis(x.ndim))
    counts = d.integers(0, 3, (d.pick(1, x.size if axis is None else x.shape[axis]),), d.dtype("iu"))
    return call(x, d.pick(d.number(0, 3), counts), axis=axis)


@calls("take")
def _(d):
    x = d.tensor(rank=1, least=1)
    size = x.shape[axis := d.axis(x.ndim)]
    return call(x, d.integers(-size, size - 1, (d.size(),), d.dtype("i")), axis=axis)


@calls("take_along_axis")
def _(d):
    x = d.tensor(rank=1, least=1)
    size = x.shape[axis := d.axis(x.ndim)]
    shape = _resized([d.pick(each, each, 1) for each in x.shape], axis, d.size())
    return call(x, d.integers(-size, size - 1, shape, d.dtype("i")), axis=axis)


# Reductions and order


def _reductions(names, kinds, least=0, **options):
    @calls(names)
    def _(d):
        x = d.tensor(kinds, extremes=False, least=least)
        return call(x, **d.some(axis=d.any_axes(x.ndim), keepdims=FLAGS, **options))


_reductions("all any count_nonzero", ALL)
_reductions("max min", REAL, least=1)
_reductions("mean", INEXACT)
_reductions("std var", "f", correction=(0, 1, 0.5))
_reductions("linalg.vector_norm", INEXACT, least=1, ord=(2, 1, 0, 3, 0.5, -1, -2, math.inf, -math.inf))


def _accumulated(d, **shape):
    """An operand, and the option of a wider dtype. Complex products with infinities depend on their order."""
    x = d.tensor(NUMERIC, extremes=False, **shape)
    x = d.plain(x.shape, x.dtype) if x.dtype.kind == "c" else x
    return x, d.some(dtype=[None, np.result_type(x.dtype, d.partner(x.dtype, x.dtype.kind))])


@calls("sum prod")
def _(d):
    x, options = _accumulated(d)
    return call(x, **options, **d.some(axis=d.any_axes(x.ndim), keepdims=FLAGS))


@calls("cumulative_sum cumulative_prod")
def _(d):
    x, options = _accumulated(d, rank=1)
    axis = d.pick(d.axis(x.ndim), None if x.ndim == 1 else 0)
    return call(x, axis=axis, **options, **d.some(include_initial=FLAGS))


@calls("argmax argmin")
def _(d):
    x = d.tensor(REAL, least=1)
    return call(x, **d.some(axis=[d.axis(x.ndim) if x.ndim else None], keepdims=FLAGS))


calls(
    "sort argsort",
    lambda d: call(x := d.tensor(REAL, rank=1), **d.some(axis=[d.axis(x.ndim)], descending=FLAGS)),
)


@calls("searchsorted")
def _(d):
    x = d.tensor(REAL, rank=1, most=1)
    sought, side = d.pick(*[d.array(d.shape(), x.dtype)] * 3, 1), d.some(side=("left", "right"))
    return d.pick(call(np.sort(x), sought, **side), call(x, sought, sorter=np.argsort(x), **side))


@calls("diff")
def _(d):
    x = d.tensor(NUMERIC, rank=1)
    axis = d.axis(x.ndim)
    before, after = ([None, d.array(_resized(x.shape, axis, d.size()), x.dtype)] for _ in range(2))
    return call(x, axis=axis, **d.some(n=(1, 2, 3), prepend=before, append=after))


# Linear algebra

calls("linalg.cholesky", lambda d: call(d.definite(), **d.some(upper=FLAGS)))
calls("linalg.eigh linalg.eigvalsh linalg.eig linalg.eigvals", lambda d: call(d.definite()))
calls("linalg.det linalg.slogdet linalg.inv", lambda d: call(d.conditioned(is_square=True)))
calls("linalg.matrix_power", lambda d: call(d.conditioned(is_square=True), d.number(-3, 5)))
calls("linalg.qr", lambda d: call(d.conditioned(), **d.some(mode=("reduced", "complete"))))
calls("linalg.svd", lambda d: call(d.conditioned(), **d.some(full_matrices=FLAGS)))
calls("linalg.svdvals", lambda d: call(d.conditioned()))
calls("linalg.diagonal", lambda d: call(d.tensor(rank=2), **d.some(offset=range(-4, 5))))
calls("linalg.outer", lambda d: call(*d.factors(NUMERIC, (d.size(),), (d.size(),))))


@calls("linalg.trace")
def _(d):
    x, options = _accumulated(d, rank=2)
    return call(x, **options, **d.some(offset=range(-4, 5)))


@calls("linalg.pinv linalg.matrix_rank")
def _(d):
    x = d.conditioned(least=1)
    cuts = [None, 0.01] if d.is_tame else [None, 0.45, np.full(x.shape[:-2], 0.45, x.real.dtype)]
    return call(x, **d.some(rtol=cuts))


@calls("linalg.matrix_norm")
def _(d):
    orders = "fro", "nuc", 1, 2, math.inf, -1, -2, -math.inf
    return call(d.matrices(least=1), **d.some(ord=orders, keepdims=FLAGS))


@calls("linalg.solve")
def _(d):
    x = d.conditioned(is_square=True)
    shape = d.pick(x.shape[-1:], (*d.part_of(x.shape[:-2]), x.shape[-1], d.size()))
    return call(x, d.plain(shape, d.partner(x.dtype)))


@calls("matmul linalg.matmul")
def _(d):
    batch, depth = d.shape(most=2), d.size()
    left, right = (*d.part_of(batch), d.size(), depth), (*d.part_of(batch), depth, d.size())
    return call(*d.factors(NUMERIC, d.pick(left, left, (depth,)), d.pick(right, right, (depth,))))


def _vectors(d, kinds, size):
    batch, inner = d.shape(most=2), d.shape(most=1)
    shapes = [(*d.part_of(batch), size, *inner) for _ in range(2)]
    return call(*d.factors(kinds, *shapes), axis=-1 - len(inner))


calls("vecdot linalg.vecdot", lambda d: _vectors(d, INEXACT, d.size()))
calls("linalg.cross", lambda d: _vectors(d, NUMERIC, 3))


@calls("tensordot linalg.tensordot")
def _(d):
    shared = d.shape(most=2)
    x, y = d.factors(NUMERIC, (*d.shape(most=1), *shared), (*shared, *d.shape(most=1)))
    pairs = d.rng.permutation(len(shared)).tolist()
    return call(x, y, axes=d.pick(len(shared), ([at - len(shared) for at in pairs], pairs)))


# Fourier transforms

NORMS = "backward", "ortho", "forward"


def _transforms(along_one, along_many, kinds, least=1):
    def signal(d):
        return d.plain(d.shape(rank=1, least=least), d.dtype(kinds))

    @calls(along_one)
    def _(d):
        return call(x := signal(d), **d.some(n=range(1, 12), axis=[d.axis(x.ndim)], norm=NORMS))

    @calls(along_many)
    def _(d):
        axes = d.axes((x := signal(d)).ndim, 1)
        sizes = tuple(d.pick(-1, d.size(1)) for _ in axes)
        return call(x, **d.pick({}, {"axes": axes}, {"axes": axes, "s": sizes}), **d.some(norm=NORMS))


_transforms("fft.fft fft.ifft", "fft.fftn fft.ifftn", "c")
_transforms("fft.rfft fft.ihfft", "fft.rfftn", "f")
_transforms("fft.irfft fft.hfft", "fft.irfftn", "c", least=2)
calls("fft.fftfreq fft.rfftfreq", lambda d: call(d.size(1), **d.some(d=(2, 0.3), dtype=[d.dtype("f")])))


@calls("fft.fftshift fft.ifftshift")
def _(d):
    x = d.tensor(INEXACT, rank=1)
    return call(x, **d.some(axes=(None, d.axis(x.ndim), d.axes(x.ndim, 1))))
