"""The functions that are a few of NumPy's others, and so get its dtypes from those."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from agog.frontend.control.checks import raise_if
from agog.frontend.ndarrays.functions.table import TABLE, as_tensor, give, implements, require_defaults
from agog.frontend.ndarrays.operands import as_operand, common_dtype, to_tensor
from agog.frontend.ndarrays.writing import as_array
from agog.frontend.ops.promotion import as_axis, as_items


@implements("choose")
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    options, which = list(map(as_operand, choices)), as_tensor(a, np.intp)
    dtype, last = common_dtype(options), len(options) - 1
    if mode == "raise":
        raise_if(((which < 0) | (which > last)).any(), ValueError, "invalid entry in choice array", "choose")
    which = which % len(options) if mode == "wrap" else which.clip(0, last)
    values = [as_array(to_tensor(x, dtype)) for x in options]
    return give(as_tensor(TABLE[np.select]([which == at for at in range(last + 1)], values)), out, "choose")


@implements("piecewise")
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = as_array(x)
    is_one = np.ndim(condlist) <= min(x.ndim, 1) and (x.ndim or not np.ndim(condlist))
    masks = [as_array(mask).astype(bool) for mask in ([condlist] if is_one else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(masks, axis=0))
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
    if x is not None:
        dx = np.diff(x if (x := as_array(x)).ndim == 1 else np.moveaxis(x, axis, -1))
    return np.sum((heights[..., :-1] + heights[..., 1:]) * dx / 2.0, axis=-1)


@implements("unwrap")
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    angles = as_array(p).astype(np.result_type(as_array(p), period))
    require_defaults("unwrap", period=angles.dtype.kind == "f")
    jumps = np.diff(as_array(p), axis=axis)
    turns = np.sign(jumps) * np.ceil(abs(jumps) / period - 0.5)
    turns = turns if discont is None else np.where(abs(jumps) < discont, 0, turns)
    angles[(slice(None),) * as_axis(axis, angles.ndim) + (slice(1, None),)] -= period * turns.cumsum(axis)
    return angles


@implements("union1d")
def union1d(ar1: Any, ar2: Any) -> Any:
    return np.unique(np.concatenate([as_array(ar1), as_array(ar2)], axis=None))


@implements("intersect1d")
def intersect1d(ar1: Any, ar2: Any) -> Any:
    values = np.unique(as_array(ar1))
    return values[np.isin(values, ar2)].astype(np.result_type(values, as_array(ar2)))


@implements("setdiff1d")
def setdiff1d(ar1: Any, ar2: Any) -> Any:
    values = np.unique(as_array(ar1))
    return values[~np.isin(values, ar2)]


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
