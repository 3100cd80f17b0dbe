"""How arrays of NumPy's own lie in one another's memory."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from agog.frontend.dispatch.stand_ins import form_of, is_stand_in
from agog.frontend.ndarrays import views
from agog.frontend.ndarrays.array import NumpyArray
from agog.frontend.ndarrays.cells import refusal
from agog.frontend.ndarrays.views import Index, Reshaped, Step, Transposed
from agog.frontend.tensor import Tensor


def root_of(x: Any) -> Any:
    """The array of which all others on this memory are views."""
    while issubclass(type(x.base), np.ndarray):
        x = x.base
    return x


def whole_of(x: Any) -> Any:
    """The array that a shadow of `x` should have the shape of. It covers all the memory."""
    root = root_of(x)
    is_whole = (
        x.dtype == root.dtype and x.size == root.size and (x.flags.c_contiguous or x.flags.f_contiguous)
    )
    return x if is_whole else root


def _start(x: Any) -> int:
    address: int = x.__array_interface__["data"][0]
    return address


def is_same_memory(a: Any, b: Any) -> bool:
    """Whether two arrays are the same elements in the same order."""
    if a is b or is_stand_in(a) or is_stand_in(b):
        return a is b or (type(a) is type(b) and a.cell is b.cell and views.is_same_place(a.steps, b.steps))
    return (a.shape, a.strides, a.dtype) == (b.shape, b.strides, b.dtype) and _start(a) == _start(b)


def are_apart(written: int, *arrays: Any) -> bool:
    """Whether none of the first `written` arrays shares an element with any other."""
    if len({id(x) for x in arrays if type(x) is np.ndarray and type(x.base) in _OWNERS}) == len(arrays):
        return True
    pairs = ((a, b) for at, a in enumerate(arrays[:written]) for b in arrays[at + 1 :])
    return not any(itertools.starmap(_overlap, pairs))


def overlaps_itself(x: Any) -> bool:
    """Whether several of its elements may be one place in memory, as after `as_strided`."""
    reach = 0
    for stride, size in sorted(zip(map(abs, form_of(x).strides or ()), x.shape, strict=False)):
        if size > 1 and stride <= reach:
            return bool(x.size)
        reach += stride * (size - 1)
    return False


_OWNERS = type(None), Tensor  # the bases of arrays that have their memory to themselves


def _overlap(a: Any, b: Any) -> bool:
    if is_stand_in(a) or is_stand_in(b):
        return type(a) is type(b) and a.cell is b.cell
    return isinstance(b, np.ndarray) and bool(np.shares_memory(a, b))


def view_in(whole: NumpyArray, array: Any, x: Any) -> NumpyArray:
    """The stand-in for a view `x` of an array, given that of the array."""
    steps = _steps_to(array, x)
    return NumpyArray(whole.cell, steps, views.read_through(whole.cell.read(), steps), form_of(x))


def _steps_to(array: Any, x: Any) -> tuple[Step, ...]:
    if x.dtype != array.dtype or (order := _memory_order(array)) is None:
        raise refusal(
            "this array views the memory of a traced or watched one in another way", "Take the view later"
        )
    if not x.size:
        return Reshaped((-1,)), Index((slice(0),)), Reshaped(x.shape)
    first, strides = (_start(x) - _start(array)) // x.itemsize, form_of(x).strides or ()
    if (steps := _as_slices(array, order, first, x.shape, strides)) is not None:
        return steps
    line: tuple[Step, ...] = Transposed(order), Reshaped((-1,))
    if x.flags.c_contiguous:
        return *line, Index((slice(first, first + x.size),)), Reshaped(x.shape)
    offsets = np.indices(x.shape, sparse=True)
    return *line, Index((first + sum(map(np.multiply, offsets, strides)),))


def _memory_order(array: Any) -> tuple[int, ...] | None:
    """Its axes in the order of memory, if it has no gaps."""
    order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return order if array.transpose(order).flags.c_contiguous else None


def _as_slices(array: Any, order: Any, first: int, shape: Any, strides: Any) -> tuple[Step, ...] | None:
    """The steps to a view as a basic index and a transpose, or None if its axes are not the array's own."""
    own = form_of(array).strides or ()
    corner = dict(zip(order, map(int, np.unravel_index(first, array.transpose(order).shape)), strict=True))
    key: list[Any] = [corner[axis] for axis in range(array.ndim)]
    along = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        axis = next((axis for axis in order if own[axis] and stride and not stride % own[axis]), None)
        if (
            axis is None
            or axis in along
            or not 0 <= corner[axis] + (size - 1) * (step := stride // own[axis]) < array.shape[axis]
        ):
            return None
        stop = corner[axis] + size * step
        key[axis] = slice(corner[axis], None if stop < 0 else stop, step)
        along.append(axis)
    return Index((*key, ...)), Transposed(tuple(map(sorted(along).index, along))), Reshaped(shape)
