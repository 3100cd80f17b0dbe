"""The functions whose arguments or dtypes differ from those of agog's own."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from agog.frontend.ndarrays.functions import ufuncs
from agog.frontend.ndarrays.functions.table import (
    TABLE,
    agog_function,
    implements,
    inexact,
    numpy_function,
    require_defaults,
)
from agog.frontend.ndarrays.operands import (
    as_operand,
    as_result,
    common_dtype,
    dtype_of,
    exact_number,
    holds_tracked,
    is_tracked,
    leaves,
    to_tensor,
    weak_dtype_of,
)
from agog.frontend.ndarrays.writing import as_viewable, store
from agog.frontend.ops.promotion import as_axis

_ABSENT: Any = object()


def _tensor(x: Any, dtype: Any = None) -> Any:
    return to_tensor(as_operand(x), dtype)


def _give(result: Any, out: Any, name: str, *operands: Any) -> Any:
    return as_result(result, operands) if out is None else store(out, result, name)


@implements("where")
def where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return as_result(agog_function("nonzero")(_tensor(condition)))
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    dtype = common_dtype(operands := list(map(as_operand, choices)))
    result = agog_function("where")(_tensor(condition, bool), *(to_tensor(x, dtype) for x in operands))
    return as_result(result, [condition, *operands], is_elementwise=True, keeps_rank_0=True)


@implements("select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    dtype = common_dtype(choices := list(map(as_operand, (*choicelist, default))))
    *values, otherwise = (to_tensor(x, dtype) for x in choices)
    return as_result(
        agog_function("select")(list(map(_tensor, condlist)), values, otherwise), keeps_rank_0=True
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
        if type(limit) is int and dtype.kind in "iu":  # One past the dtype's range holds nothing back.
            limit = sorted((np.iinfo(dtype).min, limit, np.iinfo(dtype).max))[1]
        result = result if limit is None else agog_function(ufunc.__name__)(result, _tensor(limit, dtype))
    return as_result(result, operands, is_elementwise=True) if out is None else store(out, result, "clip")


@implements("round", "around")
def round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    return _give(agog_function("round")(_tensor(a), decimals=decimals), out, "round", a)


@implements("fix")
def fix(x: Any, out: Any = None) -> Any:
    return ufuncs.call(np.trunc, x, out=out)


def _sorted(
    name: str, a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    require_defaults(name, order=order is None)
    x = _tensor(a)
    return as_result(
        agog_function(name)(x.reshape(-1) if axis is None else x, axis=-1 if axis is None else axis), [a]
    )


def _triangle(name: str, m: Any, k: int = 0) -> Any:
    x = _tensor(m)
    return as_result(
        agog_function(name)(agog_function("broadcast_to")(x, x.shape * 2) if x.ndim == 1 else x, k=k), [m]
    )


def _of_hermitian(name: str, a: Any, UPLO: str = "L") -> Any:
    x = _tensor(a, inexact([as_operand(a)]))
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return as_result(agog_function(name)(x if UPLO.upper() == "L" else x.mT.conj()))


for _entry, _names in (
    (_sorted, "sort argsort"),
    (_triangle, "tril triu"),
    (_of_hermitian, "linalg.eigh linalg.eigvalsh"),
):
    for _name in _names.split():
        implements(_name)(functools.partial(_entry, _name))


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
    x, chosen = _tensor(a), _tensor(indices, np.intp)
    size = x.size if axis is None else x.shape[as_axis(axis, x.ndim)]
    if mode != "raise":
        chosen = chosen % size if mode == "wrap" else agog_function("clip")(chosen, 0, size - 1)
    return _give(agog_function("take")(x, chosen, axis=axis), out, "take")


@implements("compress")
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    return take(a, np.nonzero(condition)[0], axis, out)


@implements("extract")
def extract(condition: Any, arr: Any) -> Any:
    return compress(np.ravel(condition), arr)


@implements("insert")
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    return as_result(
        agog_function("insert")(x := _tensor(arr), obj, _tensor(values, dtype_of(x)), axis), [arr]
    )


@implements("block")
def block(arrays: Any) -> Any:
    dtype = np.result_type(*(dtype_of(as_operand(x)) for x in leaves(arrays)))

    def cast(x: Any) -> Any:
        return list(map(cast, x)) if type(x) is list else x if type(x) is tuple else _tensor(x, dtype)

    return as_result(agog_function("block")(cast(arrays)), leaves(arrays), keeps_rank_0=True)


@implements("einsum")
def einsum(subscripts: Any, *arrays: Any, out: Any = None, dtype: Any = None, optimize: Any = False) -> Any:
    require_defaults("einsum", subscripts=isinstance(subscripts, str))
    dtype = dtype or np.result_type(*map(dtype_of, operands := list(map(as_operand, arrays))))
    result = to_tensor(agog_function("einsum")(subscripts, *(to_tensor(x, dtype) for x in operands)), dtype)
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    sums_nothing = (
        set(given) <= set(wanted)
        if arrow
        else len(set(given.replace(".", ""))) == len(given.replace(".", ""))
    )
    if len(operands) == 1 and sums_nothing and result.ndim and out is None:
        return as_viewable(operands[0]).perhaps_a_view(result)
    return _give(result, out, "einsum", *operands)


@implements("bincount")
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    weights = None if weights is None else _tensor(weights, float)
    return as_result(agog_function("bincount")(_tensor(x), weights=weights, minlength=minlength))


@implements("histogram")
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    x, weights = _tensor(a, inexact([as_operand(a)])), None if weights is None else _tensor(weights)
    bins = _tensor(bins) if np.ndim(bins) else bins
    counts, edges = agog_function("histogram")(x, bins, range, density=bool(density), weights=weights)
    return as_result(to_tensor(counts, float) if density else counts), as_result(edges)


@implements("apply_along_axis")
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    x = np.moveaxis(as_viewable(arr), axis := as_axis(axis, np.ndim(arr)), -1)
    rows = TABLE[np.array]([func1d(x[at], *args, **kwargs) for at in np.ndindex(x.shape[:-1])])
    whole, own = rows.reshape(x.shape[:-1] + rows.shape[1:]), range(rows.ndim - 1)
    return np.moveaxis(whole, [x.ndim - 1 + at for at in own], [axis + at for at in own])


@implements("allclose")
def allclose(*args: Any, **options: Any) -> Any:
    return _as_bool(agog_function("all")(_tensor(TABLE[np.isclose](*args, **options))))


@implements("array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = (_tensor(x) for x in (a1, a2))
    if a.shape != b.shape:
        return False
    same = _tensor(ufuncs.call(np.equal, a1, a2))
    return _as_bool(agog_function("all")(same | ((a != a) & (b != b)) if equal_nan else same))


def _as_bool(x: Any) -> Any:
    from agog.frontend.staging.converting.branches import truth

    return truth(x) if holds_tracked(x) else bool(x)


@implements("iscomplex")
def iscomplex(x: Any) -> Any:
    return as_result(_tensor(x).imag != 0, [x], is_elementwise=True)


@implements("isreal")
def isreal(x: Any) -> Any:
    return as_result(_tensor(x).imag == 0, [x], is_elementwise=True)


def _example(x: Any) -> Any:
    """Something of the same kind, for a function that looks only at dtypes."""
    if issubclass(type(x), list | tuple) and holds_tracked(x):
        x = as_operand(x)
    if not is_tracked(x):
        return x
    kind = weak_dtype_of(x)
    is_number = isinstance(x, np.generic) or exact_number(x) is not None
    return kind() if isinstance(kind, type) else np.zeros((), kind)[() if is_number else ...]


def _on_examples(function: Any, *args: Any, **kwargs: Any) -> Any:
    return function(*map(_example, args), **kwargs)


for _name in "result_type can_cast common_type iscomplexobj isrealobj isscalar finfo iinfo".split():  # noqa: SIM905
    TABLE[numpy_function(_name)] = functools.partial(_on_examples, numpy_function(_name))


@implements("iterable")
def iterable(y: Any) -> bool:
    return issubclass(type(y), list | tuple) or bool(y.ndim)
