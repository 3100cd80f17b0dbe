"""A row for every public op: how to call it, what it takes, and what NumPy gives.

Compiling is what takes the time, so each row is tried on a share of the dtypes and layouts, which differs
from row to row. Set AGOG_TEST_EXHAUSTIVE=1 to try every combination.
"""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import mpmath
import numpy as np

import agog as ag

EXHAUSTIVE = os.environ.get("AGOG_TEST_EXHAUSTIVE") == "1"

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]


def _log_softmax(x, axis=-1):
    return x - np.logaddexp.reduce(x, axis, keepdims=True)


def _gelu(x, approximate=False):
    if approximate:
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * np.vectorize(math.erfc, [float])(-x / math.sqrt(2))


def _batch_norm(x, weight, bias, eps=1e-5, *, mean=None, variance=None):
    last = np.moveaxis(x, 1, -1)
    if mean is None:
        rows = last.reshape(-1, x.shape[1])
        mean, variance = rows.mean(0), rows.var(0)
    y = (last - mean) / np.sqrt(variance + eps) * (1 if weight is None else weight)
    return np.moveaxis(y if bias is None else y + bias, -1, 1), mean, variance


def _layer_norm(x, weight=None, bias=None, eps=1e-5):
    axes = tuple(range(-(1 if weight is None else weight.ndim), 0))
    y = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)
    return y if weight is None else y * weight + bias


def _image_windows(x, size, stride, padding, fill=0, dilation=1):
    """Of the shape (batch, channels, rows, columns, height, width)."""
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)], constant_values=fill)
    reach = [(n - 1) * dilation + 1 for n in size]
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, (2, 3))
    return windows[:, :, ::stride, ::stride, ::dilation, ::dilation]


def _conv2d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    windows = _image_windows(x, weight.shape[2:], stride, padding, 0, dilation)
    pairs = zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
    y = np.concatenate([np.einsum("ncyxij,fcij->nfyx", *pair) for pair in pairs], 1)
    return y if bias is None else y + bias[:, None, None]


def _line_windows(x, size, stride, padding, fill=0):
    """Of the shape (batch, channels, windows, size)."""
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, size, 2)[:, :, ::stride]


def _conv_transpose1d(x, weight, stride):
    y = np.zeros((len(x), weight.shape[1], (x.shape[2] - 1) * stride + weight.shape[2]))
    for at in range(x.shape[2]):
        y[..., at * stride :][..., : weight.shape[2]] += np.tensordot(x[..., at], weight, 1)
    return y


def _adaptive_pool1d(by, x, count):
    n = x.shape[-1]
    return np.stack([by(x[..., i * n // count : -(-(i + 1) * n // count)], -1) for i in range(count)], -1)


def _interpolate(x, size, mode):
    n = x.shape[-1]
    places = (np.arange(size) + 0.5) * n / size - 0.5
    return np.apply_along_axis(lambda line: np.interp(places, np.arange(n), line), -1, x)


def _attention(q, k, v, mask=0, causal=False):
    scores = q @ k.mT / math.sqrt(q.shape[-1]) + mask
    return np.exp(_log_softmax(np.where(np.tri(*scores.shape[-2:]) >= causal, scores, -np.inf))) @ v


def _lgamma(x):
    if x <= 0 and x == np.floor(x):
        return math.inf
    return float(mpmath.loggamma(x).real) if math.isfinite(x) else abs(x)


def _digamma(x):
    if x == 0:
        return -math.copysign(math.inf, x)
    return math.nan if math.isnan(x) or (x < 0 and x == np.floor(x)) else float(mpmath.digamma(x))


def _solve_triangular(a, b, *, upper=None, left=True, unitriangular=False, lower=None):
    a = np.triu(a) if upper or lower is False else np.tril(a)
    a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a) if unitriangular else a
    return np.linalg.solve(a, b) if left else b @ np.linalg.inv(a)


def _dominant(x):
    """Matrices that are well conditioned and positive definite."""
    return x + 12 * np.eye(x.shape[-1], dtype=np.float32)


def _window(start, size, axis):
    return (slice(None),) * axis + (np.arange(size) + int(start),)


def _updated(x, index, value, how):
    result = np.array(x)
    how(result, index, value)
    return result


def _argsort(x, axis=-1, descending=False):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def _top_k(x, k, axis=-1):
    order = np.take(_argsort(x, axis, descending=True), np.arange(k), axis)
    return np.take_along_axis(x, order, axis), order


# Two namespaces with the same names, so that one call serves for both the op and its oracle.
# The first is a module, or each trace would look for captures in every op that it holds.
AGOG = ModuleType("ops")
vars(AGOG).update(
    **{name: getattr(module, name) for module in (ag, ag.nn, ag.linalg) for name in module.__all__},
    set_at=lambda x, index, value: x.at[index].set(value),
    add_at=lambda x, index, value: x.at[index].add(value),
)
NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in ag.__all__ if hasattr(np, name)}
    | {
        "identity": np.copy,
        "stop_gradient": np.copy,
        "conj": np.copy,  # NumPy makes int8 of bools.
        "empty": np.zeros,
        "empty_like": np.zeros_like,
        "unstack": lambda x, axis=0: tuple(np.moveaxis(x, axis, 0)),
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "erf": np.vectorize(math.erf, [float]),
        # NumPy leaves the sign of a tie between zeros to the machine.
        "maximum": lambda x, y: np.where(x == y, y, np.maximum(x, y)),
        "minimum": lambda x, y: np.where(x == y, y, np.minimum(x, y)),
        **{
            name: lambda x, name=name: getattr(np, name)(x) if x.dtype.kind == "f" else x
            for name in ("floor", "ceil", "trunc", "round")
        },
        "relu": lambda x: np.where(x <= 0, np.zeros_like(x), x),
        "gelu": _gelu,
        "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
        "silu": lambda x: x * np.exp(-np.logaddexp(0, -x)),
        "softplus": lambda x: np.logaddexp(x, 0),
        "softmax": lambda x, axis=-1: np.exp(_log_softmax(x, axis)),
        "log_softmax": _log_softmax,
        "batch_norm": _batch_norm,
        "layer_norm": _layer_norm,
        "conv2d": _conv2d,
        "max_pool2d": lambda x, *how: _image_windows(x, *how, x.min()).max((4, 5)),
        "avg_pool2d": lambda x, *how: _image_windows(x, *how).mean((4, 5)),
        "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
        "leaky_relu": lambda x: np.where(x > 0, x, x / 100),
        "group_norm": lambda x, groups: _layer_norm(x.reshape(len(x), groups, -1)).reshape(x.shape),
        "rms_norm": lambda x, size, eps: x / np.sqrt((x * x).mean(-1, keepdims=True) + eps),
        "conv1d": lambda x, weight, stride, padding: np.einsum(
            "ncxi,fci->nfx", _line_windows(x, weight.shape[2], stride, padding), weight
        ),
        "conv_transpose1d": _conv_transpose1d,
        "max_pool1d": lambda x, *how: _line_windows(x, *how, x.min()).max(-1),
        "avg_pool1d": lambda x, *how: _line_windows(x, *how).mean(-1),
        "adaptive_max_pool1d": lambda x, count: _adaptive_pool1d(np.max, x, count),
        "adaptive_avg_pool1d": lambda x, count: _adaptive_pool1d(np.mean, x, count),
        "interpolate": _interpolate,
        "cross_entropy": lambda x, labels, ignore_index: (
            -_log_softmax(x)[np.arange(len(x)), labels][labels != ignore_index].mean()
        ),
        "binary_cross_entropy_with_logits": lambda x, y: (np.logaddexp(0, x) - x * y).mean(),
        "attention": _attention,
        "one_hot": lambda x, classes: np.eye(classes, dtype=np.float32)[x],
        "softmax_cross_entropy": lambda x, labels: -(labels * _log_softmax(x)).sum(-1),
        "sparse_softmax_cross_entropy": lambda x, labels: -_log_softmax(x)[np.arange(len(x)), labels],
        "lgamma": np.vectorize(_lgamma, [float]),
        "digamma": np.vectorize(_digamma, [float]),
        **{name: getattr(np.linalg, name) for name in ("diagonal", "outer", "solve")},
        "cholesky": lambda x, upper=False: np.linalg.cholesky((x + x.mT) / 2, upper=upper),
        "solve_triangular": _solve_triangular,
        "logsumexp": lambda x, axis=None, keepdims=False: np.logaddexp.reduce(x, axis, keepdims=keepdims),
        "dynamic_slice": lambda x, start, size, axis=0: x[_window(start, size, axis)],
        "dynamic_update_slice": lambda x, update, start, axis=0: _updated(
            x, _window(start, update.shape[axis], axis), update, np.ndarray.__setitem__
        ),
        "argsort": _argsort,
        "sort": lambda x, axis=-1, **how: np.take_along_axis(x, _argsort(x, axis, **how), axis),
        "top_k": _top_k,
        "set_at": lambda *args: _updated(*args, np.ndarray.__setitem__),
        "add_at": lambda *args: _updated(*args, np.add.at),
    }
)


@dataclass(frozen=True)
class Row:
    """`call(xp, *operands)` uses the op `name` from the namespace `xp`, on operands of one dtype."""

    name: str
    shapes: list[tuple[int, ...]]
    call: Callable | None = None
    kinds: str = "biuf"  # of the dtypes that it takes; it refuses the others
    domain: tuple[float, float] = (-3, 3)
    ulps: int = 0  # for floats
    cancels: bool = False  # so its error is relative to 1, and not to the result
    to_float: bool = False
    is_elementwise: bool = False  # so it takes any shapes, and any values
    has_gradient: bool = True
    is_unordered: bool = False  # A GPU adds in any order, so only exact sums have known bits.

    def __call__(self, xp, *operands):
        result = self.call(xp, *operands) if self.call else getattr(xp, self.name)(*operands)
        return list(result) if isinstance(result, list | tuple) else [result]

    def __str__(self):
        return self.name


def elementwise(names, arity, call=None, **traits):
    return [Row(name, [(2, 3)] * arity, call, is_elementwise=True, **traits) for name in names.split()]


def reductions(names, **traits):
    calls = [
        ((3, 37), {}),
        ((3, 5, 17), {"axis": 1}),
        ((3, 37), {"axis": -1, "keepdims": True}),
        ((2, 3, 4), {"axis": (2, 0)}),
        ((0, 3), {"axis": 1}),
        ((), {}),
    ]
    return [
        Row(name, [shape], lambda xp, x, name=name, how=how: getattr(xp, name)(x, **how), **traits)
        for number, name in enumerate(names.split())
        for shape, how in (calls if EXHAUSTIVE else [calls[number % 3], calls[3 + number % 3]])
        if not (name.startswith("arg") and isinstance(how.get("axis"), tuple))
    ]


FUNCTION = {"to_float": True, "ulps": 4}
COMPOSITE = {"to_float": True, "ulps": 16, "cancels": True}
PRODUCT = {**COMPOSITE, "ulps": 128, "domain": (-2, 2)}
RUNNING = {"ulps": 16, "domain": (0.5, 2)}
FLAT = {"has_gradient": False}
POSITIVE, BELOW_ONE = (0.2, 3), (-0.9, 0.9)
LABELS = np.array([4, 0, 4])

ROWS = [
    *elementwise("identity abs square floor ceil trunc round relu", 1),
    *elementwise("real conj", 1),
    *elementwise("imag", 1, **FLAT),
    *elementwise("angle", 1, to_float=True, **FLAT),
    *elementwise("negative positive sign", 1, kinds="iuf"),
    *elementwise("stop_gradient isnan isinf isfinite signbit logical_not", 1, **FLAT),
    *elementwise("add multiply floor_divide remainder maximum minimum", 2),
    *elementwise("subtract", 2, kinds="iuf"),
    *elementwise("divide copysign", 2, to_float=True),
    *elementwise("reciprocal sqrt", 1, to_float=True, domain=POSITIVE),
    *elementwise("equal not_equal less less_equal greater greater_equal", 2, **FLAT),
    *elementwise("logical_and logical_or logical_xor", 2, **FLAT),
    *elementwise("bitwise_invert", 1, kinds="biu", **FLAT),
    *elementwise("bitwise_and bitwise_or bitwise_xor", 2, kinds="biu", **FLAT),
    *elementwise("bitwise_left_shift bitwise_right_shift", 2, kinds="biu", **FLAT),
    *elementwise("exp expm1 sin cos atan sinh cosh tanh asinh erf", 1, **FUNCTION),
    *elementwise("rsqrt log log1p log2 log10", 1, domain=POSITIVE, **FUNCTION),
    *elementwise("tan asin acos atanh", 1, domain=BELOW_ONE, **FUNCTION),
    *elementwise("acosh", 1, domain=(1.2, 4), **FUNCTION),
    *elementwise("atan2 hypot", 2, **FUNCTION),
    *elementwise("logaddexp", 2, **COMPOSITE),
    *elementwise("gelu sigmoid silu softplus", 1, **COMPOSITE),
    *elementwise("gelu", 1, lambda xp, x: xp.gelu(x, approximate=True), **COMPOSITE),
    *elementwise("where", 3, lambda xp, c, x, y: xp.where(c > 0, x, y)),
    *elementwise("astype", 1, lambda xp, x: xp.astype(x, xp.float64)),
    Row("pow", [(3, 13), (13,)], domain=POSITIVE, ulps=4),
    Row("pow", [(37,)], lambda xp, x: [x**1, x**0, 2**x, x**3], domain=POSITIVE, ulps=4),
    Row("pow", [(37,)], lambda xp, x: [x**0.5, x**-1.0, x**2.5], domain=POSITIVE, **FUNCTION),
    Row("clip", [(3, 13), (13,), (3, 1)]),
    *reductions("sum prod", ulps=64, cancels=True, domain=(0.5, 1.5)),
    *reductions("max min"),
    *reductions("mean var std", **COMPOSITE),
    *reductions("any all count_nonzero argmax argmin", **FLAT),
    Row("var", [(3, 5)], lambda xp, x: xp.var(x, axis=0, correction=1), **COMPOSITE),
    *(
        Row("matmul", shapes, ulps=64, cancels=True)
        for shapes in ([(5, 7), (7, 17)], [(7,), (2, 7, 3)], [(2, 1, 3, 4), (3, 4, 2)], [(3, 0), (0,)])
    ),
    Row("softmax", [(3, 37)], **COMPOSITE),
    Row("log_softmax", [(5, 3)], lambda xp, x: xp.log_softmax(x, 0), **COMPOSITE),
    Row("softmax_cross_entropy", [(3, 5), (3, 5)], domain=(0, 2), **COMPOSITE),
    Row(
        "sparse_softmax_cross_entropy",
        [(3, 5)],
        lambda xp, x: xp.sparse_softmax_cross_entropy(x, LABELS),
        **COMPOSITE,
    ),
    Row("batch_norm", [(4, 3, 2, 5), (3,), (3,)], **COMPOSITE),
    Row("batch_norm", [(7, 3)], lambda xp, x: xp.batch_norm(x, None, None, 0.1), **COMPOSITE),
    Row("layer_norm", [(3, 37)], **COMPOSITE),
    Row("layer_norm", [(2, 3, 5), (3, 5), (3, 5)], **COMPOSITE),
    Row(
        "batch_norm",
        [(2, 3, 5), *[(3,)] * 4],
        lambda xp, x, w, b, m, v: xp.batch_norm(x, w, b, mean=m, variance=v),
        domain=POSITIVE,
        **COMPOSITE,
    ),
    Row("conv2d", [(2, 2, 4, 5), (4, 1, 3, 2), (4,)], lambda xp, *xs: xp.conv2d(*xs, 2, 1, 1, 2), **PRODUCT),
    Row("conv2d", [(1, 2, 4, 4), (2, 1, 2, 2)], lambda xp, *xs: xp.conv2d(*xs, None, 1, 0, 2, 2), **PRODUCT),
    Row("max_pool2d", [(1, 2, 4, 5)], lambda xp, x: xp.max_pool2d(x, (3, 2), 2, 1)),
    Row("avg_pool2d", [(2, 1, 4, 5)], lambda xp, x: xp.avg_pool2d(x, (2, 3), 1, 1), **COMPOSITE),
    Row(
        "attention", [(2, 3, 4), (2, 5, 4), (5, 2)], lambda xp, *xs: xp.attention(*xs, causal=True), **PRODUCT
    ),
    Row("one_hot", [(2, 3)], lambda xp, x: xp.one_hot(x, 19), kinds="iu", domain=(0, 18), **FLAT),
    Row("reshape", [(2, 3, 4)], lambda xp, x: [xp.reshape(x, (-1, 4)), xp.reshape(x, (3, 1, 8))]),
    Row("permute_dims", [(2, 3, 4)], lambda xp, x: [xp.permute_dims(x, (1, -1, 0)), x.T]),
    Row("matrix_transpose", [(2, 3, 4)]),
    Row("moveaxis", [(2, 3, 4)], lambda xp, x: [xp.moveaxis(x, 0, -1), xp.moveaxis(x, (0, 1), (2, 0))]),
    Row("expand_dims", [(2, 3)], lambda xp, x: [xp.expand_dims(x, -1), xp.expand_dims(x, (3, 0))]),
    Row("squeeze", [(1, 3, 1)], lambda xp, x: [xp.squeeze(x), xp.squeeze(x, -1)]),
    Row("broadcast_to", [(3, 1)], lambda xp, x: [xp.broadcast_to(x, (2, 3, 4)), xp.broadcast_to(x, (3, 0))]),
    Row("broadcast_arrays", [(3, 1), (4,), ()]),
    Row("flip", [(2, 3, 4)], lambda xp, x: [xp.flip(x), xp.flip(x, (0, -1))]),
    Row("unstack", [(2, 3)], lambda xp, x: xp.unstack(x, axis=1)),
    Row("split", [(2, 6)], lambda xp, x: [*xp.split(x, 3, -1), *xp.split(x, 1), *xp.split(x, [])]),
    Row("split", [(5, 2)], lambda xp, x: xp.split(x, [3, 1, -1, 9])),
    Row("concat", [(2, 3), (2, 0), (2, 17)], lambda xp, *xs: [xp.concat(xs, -1), xp.concat(xs, None)]),
    Row("stack", [(2, 3), (2, 3)], lambda xp, x, y: xp.stack([x, y, x], axis=-1)),
    Row("tile", [(2, 3)], lambda xp, x: [xp.tile(x, (2, 1, 3)), xp.tile(x, 0)]),
    Row("roll", [(3, 5)], lambda xp, x: [xp.roll(x, 4), xp.roll(x, (1, -7), (0, 1))]),
    Row("tril", [(2, 3, 4)], lambda xp, x: xp.tril(x, k=1)),
    Row("triu", [(4, 3)], lambda xp, x: xp.triu(x, k=-1)),
    Row("take", [(3, 5)], lambda xp, x: [xp.take(x, LABELS, axis=1), xp.take(x, (-1, 7)), xp.take(x, [])]),
    Row("take_along_axis", [(3, 5)], lambda xp, x: xp.take_along_axis(x, LABELS[:, None], axis=1)),
    Row("getitem", [(5, 6)], lambda xp, x: [x[1:4, ::-2], x[LABELS, None, 2:]]),
    Row(
        "at", [(5, 2), (3, 2)], lambda xp, x, v: [xp.set_at(x, i, v) for i in (LABELS, slice(None, None, 2))]
    ),
    Row(
        "at",
        [(2, 5), (3,)],
        lambda xp, x, v: [xp.add_at(x, (..., i), v) for i in (LABELS, slice(1, 4))],
        kinds="iuf",
        is_unordered=True,
    ),
    Row("asarray", [(3,), (3,)], lambda xp, x, y: [xp.asarray(x), xp.asarray([x, y])]),
    Row("full", [(3,)], lambda xp, x: xp.full((2, 3), x)),
    Row("full_like", [(2, 3), ()]),
    *(Row(f"{name}_like", [(2, 3)], **FLAT) for name in ("zeros", "ones", "empty")),
    *(
        Row(name, [()], lambda xp, x, name=name: getattr(xp, name)((2, 3), dtype=x.dtype), **FLAT)
        for name in ("zeros", "ones", "empty")
    ),
    Row("eye", [()], lambda xp, x: xp.eye(3, 19, k=2, dtype=x.dtype), **FLAT),
    Row("arange", [()], lambda xp, x: xp.arange(100, 2, -3).astype(x.dtype), **FLAT),
    Row("linspace", [(2,), ()], lambda xp, x, y: xp.linspace(x, y, 7), **COMPOSITE),
    Row(
        "dynamic_slice",
        [(5, 6)],
        lambda xp, x: [xp.dynamic_slice(x, 1, 3), xp.dynamic_slice(x, np.int32(-4), 2, axis=1)],
    ),
    Row(
        "dynamic_update_slice",
        [(3, 6), (3, 2)],
        lambda xp, x, v: [xp.dynamic_update_slice(x, v, start, 1) for start in (-2, np.uint8(1))],
    ),
    *reductions("logsumexp", **COMPOSITE),
    Row("logsumexp", [(3, 4, 5)], lambda xp, x: xp.logsumexp(x, 1, True), **COMPOSITE),
    Row(
        "cumulative_sum",
        [(3, 5, 19)],
        lambda xp, x: [xp.cumulative_sum(x, axis=a) for a in (0, 1, -1)],
        **RUNNING,
    ),
    Row("cumulative_sum", [(7,)], lambda xp, x: xp.cumulative_sum(x, include_initial=True), **RUNNING),
    Row(
        "cumulative_prod", [(4, 19)], lambda xp, x: [xp.cumulative_prod(x, axis=a) for a in (0, 1)], **RUNNING
    ),
    Row(
        "cumulative_prod",
        [(2, 0)],
        lambda xp, x: xp.cumulative_prod(x, axis=1, include_initial=True),
        **RUNNING,
    ),
    Row("cumsum", [(3, 4)], lambda xp, x: [xp.cumsum(x), xp.cumsum(x, 1), xp.cumsum(x[0, 0])], **RUNNING),
    Row("cumprod", [(3, 4)], lambda xp, x: [xp.cumprod(x), xp.cumprod(x, 0, xp.float64)], **RUNNING),
    *elementwise("lgamma digamma", 1, domain=POSITIVE, cancels=True, **FUNCTION),
    Row("cholesky", [(2, 3, 3)], lambda xp, x: xp.cholesky(_dominant(x)), **COMPOSITE),
    Row("cholesky", [(4, 4)], lambda xp, x: xp.cholesky(_dominant(x), upper=True), **COMPOSITE),
    *(
        Row("solve", shapes, lambda xp, a, b: xp.solve(xp.flip(_dominant(a), -2), b), **COMPOSITE)
        for shapes in ([(2, 4, 4), (4,)], [(3, 3), (2, 3, 5)], [(2, 1, 3, 3), (2, 3, 2)])
    ),
    *(
        Row(
            "solve_triangular",
            shapes,
            lambda xp, a, b, how=how: xp.solve_triangular(_dominant(a), b, **how),
            domain=(-1, 1),
            **COMPOSITE,
        )
        for shapes, how in [
            ([(5, 5), (5,)], {"lower": True}),
            ([(2, 3, 3), (3, 4)], {"upper": True, "unitriangular": True}),
            ([(3, 3), (2, 4, 3)], {"upper": False, "left": False}),
        ]
    ),
    Row("diagonal", [(2, 3, 5)], lambda xp, x: [xp.diagonal(x, offset=k) for k in (0, 3, -1, 5, -9)]),
    Row("outer", [(3,), (17,)]),
    *elementwise(
        "nextafter",
        2,
        lambda xp, *xs: xp.nextafter(*(x if x.dtype.kind == "f" else x.astype(xp.float32) for x in xs)),
    ),
    Row("meshgrid", [(2,), (3,), (4,)]),
    Row("diff", [(3, 5)], lambda xp, x: xp.diff(x, axis=0, n=2)),
    Row("repeat", [(3, 2)], lambda xp, x: xp.repeat(x, 2, axis=1)),
    Row("pad", [(2, 3)], lambda xp, x: xp.pad(x, ((0, 0), (1, 2)), constant_values=1)),
    Row("sort", [(3, 7)]),
    Row("argsort", [(3, 7)], **FLAT),
    Row("top_k", [(3, 7)], lambda xp, x: xp.top_k(x, 2)[0]),
    Row("searchsorted", [(3,), (2, 3)], lambda xp, x, y: xp.searchsorted(xp.sort(x), y), **FLAT),
    Row("isclose", [(2, 3), (3,)], lambda xp, a, b: xp.isclose(a, b, rtol=0.5), **FLAT),
    Row("allclose", [(2, 3), (3,)], lambda xp, a, b: xp.allclose(a, b, atol=4), **FLAT),
    Row("isin", [(2, 3), (4,)], **FLAT),
    Row("vecdot", [(2, 1, 5), (3, 5)], ulps=64, cancels=True),
    Row(
        "tensordot",
        [(2, 3, 4), (4, 5, 2)],
        lambda xp, a, b: xp.tensordot(a, b, ((0, -1), (2, 0))),
        ulps=64,
        cancels=True,
    ),
    Row(
        "einsum",
        [(2, 3, 4), (2, 5, 4)],
        lambda xp, *xs: xp.einsum("bij,bkj->bik", *xs),
        ulps=64,
        cancels=True,
    ),
    *elementwise("elu leaky_relu", 1, **FUNCTION),
    Row("rms_norm", [(2, 5)], lambda xp, x: xp.rms_norm(x, 5, eps=0.1), **COMPOSITE),
    Row(
        "conv_transpose1d",
        [(2, 2, 3), (2, 3, 3)],
        lambda xp, *xs: xp.conv_transpose1d(*xs, stride=2),
        **PRODUCT,
    ),
    Row("interpolate", [(1, 2, 3)], lambda xp, x: xp.interpolate(x, 5, mode="linear"), **COMPOSITE),
    Row("cross_entropy", [(3, 5)], lambda xp, x: xp.cross_entropy(x, LABELS, ignore_index=0), **COMPOSITE),
    Row("binary_cross_entropy_with_logits", [(2, 3), (2, 3)], **COMPOSITE),
]

# These are slow to compile, and the rows for two axes or the tests of the image layers run their code too.
EXHAUSTIVE_ROWS = [
    Row("conv1d", [(2, 2, 5), (3, 2, 3)], lambda xp, *xs: xp.conv1d(*xs, stride=2, padding=1), **PRODUCT),
    Row("max_pool1d", [(1, 2, 5)], lambda xp, x: xp.max_pool1d(x, 3, 2, 1)),
    Row("avg_pool1d", [(1, 2, 5)], lambda xp, x: xp.avg_pool1d(x, 3, 2, 1), **COMPOSITE),
    Row("adaptive_max_pool1d", [(1, 2, 5)], lambda xp, x: xp.adaptive_max_pool1d(x, 3)),
    Row("adaptive_avg_pool1d", [(1, 2, 5)], lambda xp, x: xp.adaptive_avg_pool1d(x, 3), **COMPOSITE),
    Row("group_norm", [(1, 4, 3)], lambda xp, x: xp.group_norm(x, 2), **COMPOSITE),
]
ROWS += EXHAUSTIVE_ROWS if EXHAUSTIVE else []


def sample(rng, shape, dtype, domain):
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in FLOATS:
        return np.asarray(rng.uniform(*domain, shape), dtype)
    low = max(math.ceil(domain[0]), np.iinfo(dtype).min)
    return np.asarray(rng.integers(low, math.floor(domain[1]), shape, dtype, endpoint=True))


def edge_values(dtype):
    """The values at which ops tend to go wrong."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        info = np.finfo(dtype)
        sizes = np.array(
            [0, info.smallest_subnormal, 0.1, 0.5, 1, 1.5, 2.5, 7, 1e10, info.max, np.inf], dtype
        )
        return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])
    info = np.iinfo(dtype)
    numbers = {info.min, info.min + 1, -7, -1, 0, 1, 2, 7, info.bits - 1, info.bits, info.max - 1, info.max}
    return np.array(sorted(n for n in numbers if n >= info.min), dtype)
