"""The functions that are written in terms of NumPy's other functions, which choose the dtypes."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from agog.frontend.ndarrays import views
from agog.frontend.ndarrays.functions.table import (
    TABLE,
    as_tensor,
    give,
    implements,
    raise_where,
    require_defaults,
)
from agog.frontend.ndarrays.operands import as_operand, common_dtype, dtype_of, holds_tracked, to_tensor
from agog.frontend.ndarrays.writing import as_array, as_viewable
from agog.frontend.ops.promotion import as_axis, as_items
from agog.frontend.staging.captures.notes import converted


@implements("choose")
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    require_defaults("choose", mode=mode in ("raise", "wrap", "clip"))
    options, which = list(map(as_operand, choices)), as_tensor(a, np.intp)
    dtype, last = common_dtype(options), len(options) - 1
    if mode == "raise":
        raise_where(((which < 0) | (which > last)).any(), ValueError, "invalid entry in choice array")
    which = which % len(options) if mode == "wrap" else which.clip(0, last)
    values = [as_array(to_tensor(x, dtype)) for x in options]
    return give(
        as_tensor(TABLE[np.select]([which == at for at in range(last + 1)], values), dtype), out, "choose"
    )


@implements("piecewise")
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = as_array(x)
    flags = as_array(condlist).astype(bool)
    masks = [flags] if flags.ndim <= min(x.ndim, 1) else list(flags)
    if len(funclist) == len(masks) + 1:
        masks.append(~np.stack(masks).any(axis=0))
    result = np.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        result[mask] = piece(x[mask], *args, **kw) if callable(piece) else piece
    return result


@implements("resize")
def resize(a: Any, new_shape: Any) -> Any:
    flat, shape = as_array(a).reshape(-1), as_items(new_shape)
    return (
        flat[np.arange(math.prod(shape)).reshape(shape) % flat.size]
        if flat.size
        else np.zeros(shape, flat.dtype)
    )


@implements("ix_")
def ix_(*args: Any) -> Any:
    lines = [np.flatnonzero(x) if x.dtype == bool else x for x in map(as_array, args)]
    if any(x.ndim != 1 for x in lines):
        raise ValueError("Cross index must be 1 dimensional")
    return tuple([x[(None,) * at + (...,) + (None,) * (len(lines) - 1 - at)] for at, x in enumerate(lines)])


@implements("trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    heights = np.moveaxis(as_array(y), axis, -1)
    sums = heights[..., :-1] + heights[..., 1:]
    if x is None:  # An array of steps broadcasts against `y` as it was given.
        return np.sum(np.moveaxis(sums, -1, axis) * dx / 2.0, axis=axis)
    steps = np.diff(x if (x := as_array(x)).ndim == 1 else np.moveaxis(x, axis, -1))
    return np.sum(sums * steps / 2.0, axis=-1)


@implements("unwrap")
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    angles = as_array(p).astype(np.result_type(as_array(p), period))
    require_defaults("unwrap", period=angles.dtype.kind == "f")
    jumps = np.diff(as_array(p), axis=axis)
    turns = np.sign(jumps) * np.ceil(abs(jumps) / period - 0.5)
    turns = turns if discont is None else np.where(abs(jumps) < discont, 0, turns)
    angles[(slice(None),) * as_axis(axis, angles.ndim) + (slice(1, None),)] -= period * turns.cumsum(axis)
    return angles


def _distinct(result: Any, x: Any, /) -> Any:
    """`result` is the class of NumPy's named tuple."""
    wanted = {f"return_{name}": field in result._fields for name, field in _UNIQUE_FIELDS.items()}
    return result(*TABLE[np.unique](as_array(x), equal_nan=False, **wanted))


_UNIQUE_FIELDS = {"index": "indices", "inverse": "inverse_indices", "counts": "counts"}
for _function in np.unique_counts, np.unique_inverse, np.unique_all:
    TABLE[_function] = functools.partial(_distinct, type(_function([0])))


@implements("unique_values")
def unique_values(x: Any, /) -> Any:
    return np.unique(as_array(x), equal_nan=False)


@implements("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    positions = np.arange((x := as_viewable(x)).size).reshape(x.shape)
    windows = np.lib.stride_tricks.sliding_window_view(positions, window_shape, axis)
    return x.through(views.Reshaped((-1,)), None).through(views.Index((windows.copy(),)), None, False)


@implements("ndenumerate")
def ndenumerate(arr: Any) -> Any:
    x = as_viewable(arr)
    return ((at, x[at]) for at in np.ndindex(x.shape))


@implements("fromiter")
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if len(items) < count or not holds_tracked(items):
        return np.fromiter(items if len(items) >= count else (), dtype, count)
    return TABLE[np.array](items, dtype)


@implements("vectorize.__call__")
def vectorized(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    require_defaults("vectorize", signature=self.signature is None, excluded=not self.excluded)
    arrays = np.broadcast_arrays(*map(as_array, (*args, *kwargs.values())))
    function, count = converted(self.pyfunc), len(args)
    rows = zip(*(x.reshape(-1) for x in arrays), strict=True)
    results = [function(*row[:count], **dict(zip(kwargs, row[count:], strict=True))) for row in rows]
    require_defaults("vectorize", function=bool(results) and not isinstance(results[0], tuple))
    dtype = self.otypes[0] if self.otypes else dtype_of(as_operand(results[0]))
    return TABLE[np.array](results, dtype).reshape(arrays[0].shape)


def _joined_by_index(self: Any, key: Any) -> Any:
    """`np.r_[...]` and `np.c_[...]`."""
    parts = key if type(key) is tuple else (key,)
    require_defaults("r_", directive=not any(type(x) is str for x in parts))
    operands = [as_operand(np.r_[x] if type(x) is slice else x) for x in parts]
    arrays = [np.atleast_1d(as_array(to_tensor(x, common_dtype(operands)))) for x in operands]
    if self.ndmin > 1:
        arrays = [x[:, None] if x.ndim == 1 else x for x in arrays]
    return np.concatenate(arrays, self.axis)


TABLE[type(np.r_).__getitem__] = _joined_by_index


@implements("union1d")
def union1d(ar1: Any, ar2: Any) -> Any:
    return np.unique(np.concatenate([as_array(ar1), as_array(ar2)], axis=None))


def _distinct_among(ar1: Any, ar2: Any, invert: bool) -> Any:
    values = np.sort(as_array(ar1), axis=None)
    is_first = (values != np.roll(values, 1)) | (np.arange(len(values)) == 0)
    return values[is_first & np.isin(values, ar2, invert=invert)]


@implements("intersect1d")
def intersect1d(ar1: Any, ar2: Any) -> Any:
    return _distinct_among(ar1, ar2, False).astype(np.result_type(as_array(ar1), as_array(ar2)))


@implements("setdiff1d")
def setdiff1d(ar1: Any, ar2: Any) -> Any:
    return _distinct_among(ar1, ar2, True)


# Polynomials, with the highest power first


def _termwise(ufunc: np.ufunc, a1: Any, a2: Any) -> Any:
    both = [np.atleast_1d(as_array(x)) for x in (a1, a2)]
    return ufunc(*(np.pad(x, (max(map(len, both)) - len(x), 0)) for x in both))


implements("polyadd")(functools.partial(_termwise, np.add))
implements("polysub")(functools.partial(_termwise, np.subtract))


@implements("polyder")
def polyder(p: Any, m: int = 1) -> Any:
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    p = as_array(p)
    for _ in range(m):
        p = p[:-1] * np.arange(1, len(p))[::-1]
    return p


@implements("polyfit")
def polyfit(x: Any, y: Any, deg: int) -> Any:
    powers = np.vander(as_array(x).astype(np.result_type(as_array(x), float)), deg + 1)
    lengths = np.linalg.norm(powers, axis=0)  # Columns of one length are better conditioned.
    scaled = np.linalg.lstsq(powers / lengths, as_array(y), len(powers) * np.finfo(float).eps)[0]
    return scaled / (lengths if scaled.ndim == 1 else lengths[:, None])
