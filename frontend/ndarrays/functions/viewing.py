"""The functions that give views."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np

from agog.frontend.ndarrays import layouts, views
from agog.frontend.ndarrays.array import new_array
from agog.frontend.ndarrays.functions.table import (
    TABLE,
    agog_function,
    implements,
    numpy_function,
    require_defaults,
)
from agog.frontend.ndarrays.operands import as_result
from agog.frontend.ndarrays.writing import as_viewable
from agog.frontend.ops.promotion import as_axes, as_axis, as_items, common_shape


@implements("transpose")
def transpose(a: Any, axes: Any = None) -> Any:
    return as_viewable(a).permuted(axes)


@implements("swapaxes")
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    x = as_viewable(a)
    first, second = (as_axis(axis, x.ndim) for axis in (axis1, axis2))
    return x.permuted([{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


@implements("matrix_transpose", "linalg.matrix_transpose")
def matrix_transpose(x: Any) -> Any:
    if (x := as_viewable(x)).ndim < 2:
        raise ValueError("matrix transpose with ndim < 2 is undefined")
    return swapaxes(x, -1, -2)


def _is_fortran(x: Any, order: Any, name: str) -> bool:
    order = layouts.as_order(order)
    require_defaults(name, order=order in ("C", "F", None) or layouts.follows_c_order(x.form.strides))
    return bool(order == "F")


@implements("reshape")
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    x, shape = as_viewable(a), as_items(shape.tolist() if type(shape) is np.ndarray else shape)
    return (
        x.permuted().reshaped(shape[::-1], copy).T
        if _is_fortran(x, order, "reshape")
        else x.reshaped(shape, copy)
    )


@implements("ravel")
def ravel(a: Any, order: str = "C") -> Any:
    """Unlike a reshape, it copies unless the array is contiguous."""
    x = as_viewable(a)
    if layouts.as_order(order) == "K" and x.form.strides is not None and all(x.form.strides):
        x, order = x.permuted(layouts.slowest_first(x.form.strides)), "C"
    x = x.permuted() if _is_fortran(x, order, "ravel") else x
    if x.form.strides is None or not layouts.is_static(x.sizes):
        return x.perhaps_a_view(x.read().reshape(-1))
    return x.reshaped(-1, copy=not layouts.is_contiguous(x.sizes, x.form.strides))


@implements("squeeze")
def squeeze(a: Any, axis: Any = None) -> Any:
    x = as_viewable(a)
    ones = [at for at, size in enumerate(x.sizes) if isinstance(size, int) and size == 1]
    if axis is None and not layouts.is_static(x.sizes):
        agog_function("squeeze")(x.read())  # This raises, since a length that varies might be 1.
    if not set(axes := ones if axis is None else as_axes(axis, x.ndim)) <= set(ones):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return x[(*(0 if at in axes else slice(None) for at in range(x.ndim)), ...)] if axes else x


@implements("expand_dims")
def expand_dims(a: Any, axis: Any) -> Any:
    x = as_viewable(a)
    axes = as_axes(axis, rank := x.ndim + len(as_items(axis)))
    return x[tuple([None if at in axes else slice(None) for at in range(rank)])]


@implements("flip")
def flip(m: Any, axis: Any = None) -> Any:
    axes = as_axes(axis, (x := as_viewable(m)).ndim)
    return x[tuple([slice(None, None, -1 if at in axes else None) for at in range(x.ndim)])]


implements("flipud")(functools.partial(flip, axis=0))
implements("fliplr")(functools.partial(flip, axis=1))


@implements("rot90")
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = as_axes(axes, (x := as_viewable(m)).ndim)
    for _ in range(k % 4):
        x = swapaxes(flip(x, second), first, second)
    return x


def _at_least(keys: dict[int, tuple[Any, ...]], *arrays: Any) -> Any:
    found = [x[keys[x.ndim]] if x.ndim in keys else x for x in map(as_viewable, arrays)]
    return found[0] if len(found) == 1 else tuple(found)


implements("atleast_1d")(functools.partial(_at_least, {0: (None,)}))
implements("atleast_2d")(functools.partial(_at_least, {0: (None, None), 1: (None,)}))
implements("atleast_3d")(functools.partial(_at_least, {0: (None,) * 3, 1: (None, ..., None), 2: (..., None)}))


def _part(name: str, val: Any) -> Any:
    x = as_viewable(val)
    if x.form.is_scalar:
        return as_result(getattr(x.read(), name))
    if x.dtype.kind == "c":
        return x.through(views.Part(name), x.form.strides and tuple([2 * each for each in x.form.strides]))
    return x if name == "real" else broadcast_to(new_array(x.read().imag), x.shape)


for _name in "real", "imag":
    implements(_name)(functools.partial(_part, _name))


@implements("broadcast_to")
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    x, shape = as_viewable(array), as_items(shape)
    strides = x.form.strides
    return x.through(
        views.Broadcast(shape), (strides and (0,) * (len(shape) - x.ndim) + strides) or None, False
    )


@implements("broadcast_arrays")
def broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    arrays = list(map(as_viewable, args))
    shape = common_shape(*(x.shape for x in arrays))
    return tuple([x if x.shape == shape and shape else broadcast_to(x, shape) for x in arrays])


@implements("diagonal")
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    if (x := as_viewable(a)).ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    pair = as_axes((axis1, axis2), x.ndim)
    x = x.permuted([*(axis for axis in range(x.ndim) if axis not in pair), *pair])
    strides = x.form.strides
    return x.through(views.Diagonal(offset), strides and (*strides[:-2], sum(strides[-2:])), False)


@implements("linalg.diagonal")
def diagonal_of_the_last(x: Any, /, *, offset: int = 0) -> Any:
    return diagonal(x, offset, -2, -1)


@implements("diag")
def diag(v: Any, k: int = 0) -> Any:
    return (
        diagonal(x, k) if (x := as_viewable(v)).ndim == 2 else as_result(agog_function("diag")(x.read(), k))
    )


def _by_methods(function: Any, *args: Any, **kwargs: Any) -> Any:
    first = args[0] if args else kwargs.pop(next(iter(inspect.signature(function).parameters)))
    return function._implementation(as_viewable(first), *args[1:], **kwargs)


# NumPy writes these with an array's own attributes and slices, and with the functions above.
_BY_METHODS = """
    array_split diag_indices_from dsplit hsplit moveaxis ndim rollaxis shape size split tril_indices_from
    triu_indices_from unstack vsplit
"""
for _function in map(numpy_function, _BY_METHODS.split()):
    TABLE[_function] = functools.partial(_by_methods, _function)
