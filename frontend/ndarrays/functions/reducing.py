"""The reductions whose options, such as `where` and `initial`, are NumPy's alone."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from agog.frontend.ndarrays.functions import ufuncs
from agog.frontend.ndarrays.functions.table import (
    agog_function,
    as_tensor,
    give,
    implements,
    inexact,
    require_defaults,
)
from agog.frontend.ndarrays.operands import as_operand, as_result, dtype_of, to_tensor
from agog.frontend.ops.promotion import as_items


def _total(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, *rest: Any, **options: Any) -> Any:
    return ufuncs.reduce(ufunc, a, axis, dtype, *rest, **options)


def _extreme(ufunc: np.ufunc, a: Any, axis: Any = None, *rest: Any, **options: Any) -> Any:
    return ufuncs.reduce(ufunc, a, axis, None, *rest, **options)


def _cumulative(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    flat = a if axis is not None else as_result(as_tensor(a).reshape(-1))
    return ufuncs.accumulate(ufunc, flat, axis or 0, dtype, out)


implements("sum")(functools.partial(_total, np.add))
implements("prod")(functools.partial(_total, np.multiply))
implements("max", "amax")(functools.partial(_extreme, np.maximum))
implements("min", "amin")(functools.partial(_extreme, np.minimum))
implements("all")(functools.partial(_extreme, np.logical_and))
implements("any")(functools.partial(_extreme, np.logical_or))
implements("cumsum")(functools.partial(_cumulative, np.add))
implements("cumprod")(functools.partial(_cumulative, np.multiply))


def _mean_where(x: Any, mask: Any, axis: Any, keepdims: bool, correction: float = 0) -> Any:
    count = to_tensor(mask.sum(axis=axis, keepdims=keepdims), dtype_of(x.real))
    total = agog_function("where")(mask, x, 0).sum(axis=axis, keepdims=keepdims)
    return total / (count - correction).clip(0, None)


def _moment_where(name: str, x: Any, mask: Any, axis: Any, keepdims: bool, correction: float = 0) -> Any:
    if name == "mean":
        return _mean_where(x, mask, axis, keepdims)
    deviations = agog_function("where")(mask, x - _mean_where(x, mask, axis, True), 0)
    variance = _mean_where((deviations * deviations.conj()).real, mask, axis, keepdims, correction)
    return variance if name == "var" else agog_function("sqrt")(variance)


def _moment(name: str, a: Any, dtype: Any, out: Any, where: Any, axis: Any, **options: Any) -> Any:
    require_defaults(name, dtype=dtype is None or np.dtype(dtype).kind in "fc")
    x = as_tensor(a := as_operand(a), dtype or inexact([a]))
    if where is True:
        result = agog_function(name)(x, axis=axis, **options)
    else:
        mask = agog_function("broadcast_to")(as_tensor(where, bool), x.shape)
        result = _moment_where(name, x, mask, axis, **options)
    return give(to_tensor(result, dtype), out, name, [a])


@implements("mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    return _moment("mean", a, dtype, out, where, axis, keepdims=keepdims)


def _spread(
    name: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: float = 0,
) -> Any:
    return _moment(name, a, dtype, out, where, axis, correction=ddof or correction, keepdims=keepdims)


for _name in "std", "var":
    implements(_name)(functools.partial(_spread, _name))


@implements("apply_over_axes")
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    for axis in as_items(axes):
        reduced = func(a, axis)
        a = reduced if reduced.ndim == a.ndim else np.expand_dims(reduced, axis)
    return a


@implements("average")
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, **options: Any) -> Any:
    operands = [as_operand(x) for x in (a, weights) if x is not None]
    dtype = inexact(operands) if dtype_of(operands[0]).kind in "fc" else inexact([*operands, np.float64(0)])
    x, *rest = (to_tensor(each, dtype) for each in operands)
    return as_result(agog_function("average")(x, axis, *rest, returned=returned, **options), operands)
