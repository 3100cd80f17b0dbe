"""The functions that make an array from traced or watched data, or like one."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from agog.frontend.dispatch.stand_ins import Form
from agog.frontend.ndarrays import layouts
from agog.frontend.ndarrays.array import NumpyArray, bounds_of, new_array, sizes_of, strides_of
from agog.frontend.ndarrays.cells import detached
from agog.frontend.ndarrays.functions.sizes import as_length, as_shape, is_run_time_int
from agog.frontend.ndarrays.functions.table import (
    TABLE,
    agog_function,
    as_tensor,
    double,
    implements,
    inexact,
    require_defaults,
)
from agog.frontend.ndarrays.operands import as_operand, as_result, dtype_of, is_tensor, own_dtype, to_tensor
from agog.frontend.ndarrays.writing import as_stored, as_viewable
from agog.frontend.ops.creation import full as full_tensor
from agog.frontend.ops.creation import zeros as zero_tensor
from agog.ir.types import dense_strides


def _form(value: Any, order: Any, like: Any = 0) -> Form:
    """The layout of a new array in this order. "K" and "A" follow the array that it is made `like`."""
    shape, own, order = bounds_of(sizes_of(value)), strides_of(like), layouts.as_order(order)
    if order in ("K", "A", None):
        return Form(layouts.in_order_of(shape, [own], is_elementwise=order != "A"))
    return Form(dense_strides(shape) if order == "C" else dense_strides(shape[::-1])[::-1])


@implements("array")
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    is_list = issubclass(type(object), tuple | list)
    x = as_stored(object, np.dtype(dtype)) if is_list and dtype is not None else as_operand(object)
    value = to_tensor(x, dtype)
    form = _form(value, order := layouts.as_order(order), x)
    is_same = (isinstance(x, np.ndarray) or is_tensor(x)) and not is_list and dtype_of(x) == dtype_of(value)
    if not copy and is_same and (order in ("K", "A", None) or strides_of(x) in (form.strides, ())):
        result = as_viewable(x)
    elif not copy and is_same and strides_of(x) is None:
        result = as_viewable(x).perhaps_a_view(value)
    elif copy is False:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    else:
        result = new_array(value, form)
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@implements("asarray", "asanyarray")
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None, device: Any = None
) -> Any:
    return array(a, dtype, copy=copy, order=order)


@implements("ascontiguousarray")
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements("asfortranarray")
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements("copy")
def copy(a: Any, order: str = "K", subok: bool = False) -> Any:
    return array(a, order=order)


@implements("astype")
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    result = array(x, dtype, copy=copy or None)
    return result[()] if isinstance(x, np.generic) else result


def _as_number(cls: type, x: Any = 0, /) -> Any:
    """`np.float32(x)` and its kin."""
    return result if (result := array(x, cls, copy=None)).ndim else result[()]


for _class in (np.dtype(code).type for code in "?bBhHiIlLqQefdFD"):
    TABLE[_class] = functools.partial(_as_number, _class)


def _blank(value: Any, form: Form) -> NumpyArray:
    """It is a stand-in even if nothing watches it yet, since it is made to be written to."""
    return NumpyArray.around(detached(value), form)


@implements("full")
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    value = full_tensor(as_shape(shape), as_tensor(fill_value, dtype))
    return _blank(value, _form(value, order))


@implements("zeros", "empty", "ndarray")
def zeros(shape: Any, dtype: Any = float, order: str = "C") -> Any:
    value = zero_tensor(as_shape(shape), own_dtype(dtype))
    return _blank(value, _form(value, order))


@implements("ones")
def ones(shape: Any, dtype: Any = None, order: str = "C") -> Any:
    return full(shape, 1, np.dtype(dtype), order)


@implements("full_like")
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Any:
    x = as_operand(a)
    fill = as_tensor(fill_value, dtype_of(x) if dtype is None else dtype)
    value = full_tensor(getattr(x, "shape", ()) if shape is None else as_shape(shape), fill)
    return _blank(value, _form(value, order, x))


def _like(fill_value: int, a: Any, *args: Any, **options: Any) -> Any:
    return full_like(a, fill_value, *args, **options)


implements("zeros_like", "empty_like")(functools.partial(_like, 0))
implements("ones_like")(functools.partial(_like, 1))


@implements("arange")
def arange(*bounds: Any, dtype: Any = None) -> Any:
    start, stop, step = (*([0] * (len(bounds) == 1)), *bounds, 1)[:3]
    if all(type(x) is int or is_run_time_int(x) for x in bounds) and type(step) is int and step:
        count = stop if len(bounds) == 1 else -((start - stop) // step)
        numbers = agog_function("arange")(as_length(count)) * step + to_tensor(start, int)
        return as_result(to_tensor(numbers, dtype))
    return as_result(agog_function("arange")(*bounds, dtype=dtype and own_dtype(dtype)))


def _spaced(name: str, start: Any, stop: Any, num: int = 50, endpoint: bool = True, **options: Any) -> Any:
    dtype, axis, with_step = (options.pop(option, None) for option in ("dtype", "axis", "retstep"))
    ends = [as_operand(start), as_operand(stop)]
    exact = double(ends) if name == "geomspace" else inexact(ends)
    first, last = (to_tensor(x, exact) for x in ends)
    result = agog_function(name)(first, last, num, endpoint=endpoint, **options)
    if name == "linspace" and dtype is not None and np.dtype(dtype).kind in "iu":
        result = agog_function("floor")(result)
    points = as_result(agog_function("moveaxis")(to_tensor(result, dtype), 0, axis or 0))
    if not with_step:
        return points
    return points, as_result((last - first) / (num - endpoint)) if num > endpoint else np.nan


for _name in "linspace", "logspace", "geomspace":
    implements(_name)(functools.partial(_spaced, _name))


@implements("meshgrid")
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    require_defaults("meshgrid", copy=copy, indexing=indexing in ("xy", "ij"))
    axes = [1 - at if indexing == "xy" and at < 2 <= len(xi) else at for at in range(len(xi))]
    lines = [
        as_tensor(x).reshape([-1 if each == axis else 1 for each in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(as_result(lines if sparse else agog_function("broadcast_arrays")(*lines)))
