"""The functions whose arguments or dtypes differ from those of agog's own."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from agog.frontend.ndarrays.functions import ufuncs
from agog.frontend.ndarrays.functions.table import (
    TABLE,
    agog_function,
    as_tensor,
    give,
    implements,
    inexact,
    require_defaults,
)
from agog.frontend.ndarrays.operands import (
    as_operand,
    as_result,
    common_dtype,
    dtype_of,
    leaves,
    to_tensor,
    to_weak,
)
from agog.frontend.ndarrays.writing import as_array, as_viewable, require_cast
from agog.frontend.ops.promotion import as_axis

_ABSENT: Any = object()


@implements("where")
def where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return as_result(agog_function("nonzero")(as_tensor(condition)))
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    dtype = common_dtype(operands := list(map(as_operand, choices)))
    result = agog_function("where")(as_tensor(condition, bool), *(to_tensor(x, dtype) for x in operands))
    return as_result(result, [condition, *operands], is_elementwise=True, keeps_rank_0=True)


@implements("select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    dtype = common_dtype(choices := list(map(as_operand, (*choicelist, default))))
    *values, otherwise = (to_tensor(x, dtype) for x in choices)
    return as_result(
        agog_function("select")(list(map(as_tensor, condlist)), values, otherwise), keeps_rank_0=True
    )


@implements("clip")
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    limits = {np.maximum: min if a_min is None else a_min, np.minimum: max if a_max is None else a_max}
    operands = [as_operand(x) for x in (a, *limits.values()) if x is not None]
    dtype = common_dtype([np.zeros((), dtype_of(operands[0])), *operands[1:]])
    result = to_tensor(operands[0], dtype)
    for ufunc, limit in limits.items():
        if type(limit) is int and dtype.kind in "iu":  # A limit may lie outside the dtype's range.
            limit = sorted((np.iinfo(dtype).min, limit, np.iinfo(dtype).max))[1]
        result = result if limit is None else agog_function(ufunc.__name__)(result, as_tensor(limit, dtype))
    return give(result, out, "clip", operands, is_elementwise=True)


@implements("round", "around")
def round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    x = as_tensor(a, np.float16 if dtype_of(as_operand(a)).kind == "b" else None)
    return give(agog_function("round")(x, decimals=decimals), out, "round", [a], is_elementwise=True)


@implements("fix")
def fix(x: Any, out: Any = None) -> Any:
    return ufuncs.call(np.trunc, x, out=out)


def _sorted(
    name: str, a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    require_defaults(name, order=order is None)
    x = as_tensor(a)
    return as_result(
        agog_function(name)(x.reshape(-1) if axis is None else x, axis=-1 if axis is None else axis), [a]
    )


def _triangle(name: str, m: Any, k: int = 0) -> Any:
    x = as_tensor(m)
    return as_result(
        agog_function(name)(agog_function("broadcast_to")(x, x.shape * 2) if x.ndim == 1 else x, k=k), [m]
    )


for _name in "sort", "argsort":
    implements(_name)(functools.partial(_sorted, _name))
for _name in "tril", "triu":
    implements(_name)(functools.partial(_triangle, _name))


def _joined(
    name: str, arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if not (operands := list(map(as_operand, arrays))):
        raise ValueError(f"need at least one array to {name}")
    dtype = dtype_of(out) if out is not None else dtype or np.result_type(*map(dtype_of, operands))
    for x in operands:
        require_cast(dtype_of(x), dtype, casting)
    return give(agog_function(name)([to_tensor(x, dtype) for x in operands], axis=axis), out, name, operands)


for _name in "concatenate", "stack":
    implements(_name)(functools.partial(_joined, _name))


@implements("nan_to_num")
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result = agog_function("nan_to_num")(as_tensor(x), nan=nan, posinf=posinf, neginf=neginf)
    out = None if copy or not isinstance(x, np.ndarray) else x
    return give(result, out, "nan_to_num", [x], is_elementwise=True)


@implements("angle")
def angle(z: Any, deg: bool = False) -> Any:
    radians = np.arctan2((x := as_array(z)).imag, x.real)
    return radians * (180 / np.pi) if deg else radians


@implements("gradient")
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x = as_tensor(f, dtype := inexact([as_operand(f)]))
    steps = [to_weak(as_operand(each), np.finfo(dtype).dtype) for each in varargs]
    return as_result(agog_function("gradient")(x, *steps, axis=axis, edge_order=edge_order), [f])


def _quantile(
    name: str, a: Any, q: Any, axis: Any = None, out: Any = None, *args: Any, **options: Any
) -> Any:
    options |= zip(("overwrite_input", "method", "keepdims"), args, strict=False)
    operands = [as_operand(a), as_operand(q)]
    selects = options.get("method") in ("lower", "higher", "nearest")
    x = to_tensor(
        operands[0], inexact(operands[:1] if selects else [inexact(operands[:1]).type(), operands[1]])
    )
    result = agog_function(name)(x, to_tensor(operands[1], float), axis, **options)
    return give(to_tensor(result, dtype_of(operands[0] if selects else x)), out, name, operands[:1])


for _name in "quantile", "percentile", "nanquantile", "nanpercentile":
    implements(_name)(functools.partial(_quantile, _name))


@implements("diff")
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = _ABSENT, append: Any = _ABSENT) -> Any:
    edges = {
        name: as_operand(x) for name, x in (("prepend", prepend), ("append", append)) if x is not _ABSENT
    }
    dtype = np.result_type(*map(dtype_of, (a := as_operand(a), *edges.values())))
    ends = {name: to_tensor(x, dtype) for name, x in edges.items()}
    return as_result(agog_function("diff")(to_tensor(a, dtype), axis=axis, n=n, **ends), [a]) if n else a


@implements("take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    require_defaults("take", mode=mode in ("raise", "wrap", "clip"))
    x, chosen = as_tensor(a), as_tensor(indices, np.intp)
    size = x.size if axis is None else x.shape[as_axis(axis, x.ndim)]
    if mode != "raise":
        chosen = chosen % size if mode == "wrap" else agog_function("clip")(chosen, 0, size - 1)
    return give(agog_function("take")(x, chosen, axis=axis), out, "take")


@implements("compress")
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    return take(a, np.nonzero(condition)[0], axis, out)


@implements("extract")
def extract(condition: Any, arr: Any) -> Any:
    return compress(np.ravel(condition), arr)


@implements("insert")
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    return as_result(
        agog_function("insert")(x := as_tensor(arr), obj, as_tensor(values, dtype_of(x)), axis), [arr]
    )


@implements("block")
def block(arrays: Any) -> Any:
    dtype = np.result_type(*(dtype_of(as_operand(x)) for x in leaves(arrays)))

    def cast(x: Any) -> Any:
        return list(map(cast, x)) if type(x) is list else x if type(x) is tuple else as_tensor(x, dtype)

    return as_result(agog_function("block")(cast(arrays)), leaves(arrays), keeps_rank_0=True)


@implements("bincount")
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    weights = None if weights is None else as_tensor(weights, float)
    return as_result(agog_function("bincount")(as_tensor(x), weights=weights, minlength=minlength))


@implements("histogram")
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    x, weights = as_tensor(a, inexact([as_operand(a)])), None if weights is None else as_tensor(weights)
    bins = as_tensor(bins) if np.ndim(bins) else bins
    counts, edges = agog_function("histogram")(x, bins, range, density=bool(density), weights=weights)
    return as_result(to_tensor(counts, float) if density else counts), as_result(edges)


@implements("apply_along_axis")
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    x = np.moveaxis(as_viewable(arr), axis := as_axis(axis, np.ndim(arr)), -1)
    rows = TABLE[np.array]([func1d(x[at], *args, **kwargs) for at in np.ndindex(x.shape[:-1])])
    whole, own = rows.reshape(x.shape[:-1] + rows.shape[1:]), range(rows.ndim - 1)
    return np.moveaxis(whole, [x.ndim - 1 + at for at in own], [axis + at for at in own])


@implements("lexsort")
def lexsort(keys: Any, axis: int = -1) -> Any:
    first, *rest = map(as_array, keys)
    order = np.argsort(first, axis, kind="stable")
    for key in rest:
        within = np.argsort(np.take_along_axis(key, order, axis), axis, kind="stable")
        order = np.take_along_axis(order, within, axis)
    return order
