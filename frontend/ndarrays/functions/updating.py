"""The functions that write to an argument."""

from __future__ import annotations

from typing import Any

import numpy as np

from agog.frontend.ndarrays.functions.table import agog_function, as_tensor, implements, require_defaults
from agog.frontend.ndarrays.operands import as_operand, common_dtype, to_tensor
from agog.frontend.ndarrays.writing import as_target, require_cast, set_item, store
from agog.frontend.ops.promotion import as_axis


@implements("copyto")
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, source = as_target(dst, "copyto"), as_operand(src)
    given = common_dtype([source] if isinstance(source, np.ndarray | np.generic) else [source, target])
    require_cast(given, target.dtype, casting)
    store(target, to_tensor(source, target.dtype), "copyto", where)


def _repeated(values: Any, dtype: Any, count: int) -> Any:
    """Flattened, and then cut or repeated to this length."""
    flat = as_tensor(values, dtype).reshape(-1)
    return flat[np.arange(count) % flat.size]


@implements("put")
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    require_defaults("put", mode=mode == "raise")
    target, indices = as_target(a, "put"), as_tensor(ind).reshape(-1)
    flat = target.read().reshape(-1).at[indices].set(_repeated(v, target.dtype, indices.size))
    store(target, flat.reshape(target.shape), "put")


@implements("putmask")
def putmask(a: Any, mask: Any, values: Any) -> None:
    target = as_target(a, "putmask")
    flags = as_tensor(mask, bool).reshape(target.shape)
    store(target, _repeated(values, target.dtype, target.size).reshape(target.shape), "putmask", flags)


@implements("place")
def place(arr: Any, mask: Any, vals: Any) -> None:
    target, flags = as_target(arr, "place"), as_tensor(mask, bool).reshape(-1)
    values = as_tensor(vals, target.dtype).reshape(-1)
    chosen = values[(flags.cumsum() - 1) % values.size]
    store(target, chosen.reshape(target.shape), "place", flags.reshape(target.shape))


@implements("put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    require_defaults("put_along_axis", axis=axis is not None)
    key: list[Any] = list(np.indices((target := as_target(arr, "put_along_axis")).shape, sparse=True))
    key[as_axis(axis, target.ndim)] = indices
    set_item(target, tuple(key), values)


@implements("fill_diagonal")
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    require_defaults("fill_diagonal", wrap=not wrap)
    target = as_target(a, "fill_diagonal")
    if target.ndim < 2 or (target.ndim > 2 and len(set(target.shape)) > 1):
        raise ValueError("fill_diagonal needs a matrix, or an array whose axes are of equal length")
    positions = agog_function("arange")(count := min(target.shape))
    target.assign((positions,) * target.ndim, _repeated(val, target.dtype, count))
