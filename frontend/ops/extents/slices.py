"""Turns one item of an index into a start and a length, with NumPy's meaning, when the op runs."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from agog.frontend.dispatch.padded import Extent, Padded, Size, TracedSlice
from agog.frontend.dispatch.weak import MovingSlice, Weak, fits, is_int, pinned
from agog.frontend.ops.extents import sizes
from agog.frontend.ops.extents.lifting import lifted
from agog.frontend.ops.extents.sizes import bound_of, length_of
from agog.frontend.ops.promotion import as_value, require, require_zero
from agog.frontend.ops.selection.indexing import checked_indices, out_of_bounds, sliced
from agog.frontend.tensor import Array
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import i64, u64


class Range(NamedTuple):
    """`size` indices, from `start` and `step` apart."""

    start: Value
    size: Size
    step: int = 1


def _as_int64(x: Any) -> Value:
    """A huge unsigned integer must not turn negative."""
    value = as_value(x)
    return as_value(traced(ops.minimum(value, i64.limits[1])) if value.dtype is u64 else x, i64)


def _bound(x: Any) -> Value:
    if isinstance(x, int):
        return ops.index_constant(int(min(max(x, i64.limits[0]), i64.limits[1])))
    if not is_int(x) and not (isinstance(x, Array) and not x.shape and not x.dtype.is_inexact):
        found = f"{x.dtype} of shape {x.shape}" if isinstance(x, Array) else repr(x)
        raise TypeError(f"slice indices must be integers or None, not {found}")
    return _as_int64(x)


def _wrapped(index: Value, length: Value) -> Value:
    return ops.select(ops.less(index, 0), index + length, index)


def _clamped(x: Any, length: Value, step: int) -> Value:
    """A bound, between 0 and the length. For a negative step it is one more than the index."""
    index = _wrapped(_bound(x), length)
    return ops.minimum(ops.maximum(index if step > 0 else ops.minimum(index, length) + 1, 0), length)


def _limits(item: slice | TracedSlice, size: Size, step: int) -> tuple[int, int | None]:
    """The greatest length that the slice can have, and its usual one if it has any."""
    most = (bound_of(size) + abs(step) - 1) // abs(step)
    if isinstance(item, TracedSlice):
        most = min(most, max(0, (item.reach + step - 1) // step)) if step > 0 else most
        if item.distance is None or item.distance * step < 0:
            return most, None
        usual = len(range(0, item.distance, step))
        return min(most, usual), usual
    assert isinstance(size, Extent)
    # With one bound from each end, a longer axis may give a shorter slice.
    if item.start is None or item.stop is None or (item.start < 0) == (item.stop < 0):
        most = len(range(*item.indices(size.bound)))
    return most, None if size.usual is None else len(range(*item.indices(size.usual)))


def range_of(item: slice | MovingSlice | TracedSlice, size: Size) -> Range:
    """What a slice selects from an axis of this size."""
    if isinstance(item, MovingSlice):
        item = slice(pinned(item.start), pinned(item.start) + item.length, item.step)
    if isinstance(item, slice) and not isinstance(size, Extent):
        begin, many, step = sliced(item, size)
        return Range(ops.index_constant(begin if many else 0), many, step if many > 1 else 1)
    if not (step := 1 if item.step is None else operator.index(item.step)):
        raise ValueError("slice step cannot be zero")
    if item.start is None and item.stop is None and abs(step) == 1:
        return Range(ops.index_constant(0) if step > 0 else length_of(size) - 1, size, step)
    most, usual = _limits(item, size, step)
    if isinstance(item, TracedSlice) and usual and step > 0 and isinstance(size, int) and item.reach <= size:
        return Range(_bound(item.start), usual, step)  # It is never cut short.
    longest, length = max(1, bound_of(size)), length_of(size)
    step = min(max(step, -longest), longest)
    first, last = (item.start, item.stop) if step > 0 else (item.stop, item.start)
    low = ops.index_constant(0) if first is None else _clamped(first, length, step)
    high = length if last is None else _clamped(last, length, step)
    count = high if first is None else ops.maximum(high - low, 0)
    if abs(step) > 1:
        count = ops.floor_divide(count + (abs(step) - 1), abs(step))
    return Range(low if step > 0 else high - 1, sizes.extent(count, most, usual), step)


def checked(item: Any, axis: int, size: Size) -> Any:
    """An int or an array of them, as int64 indices that lie inside the axis. It raises IndexError if not."""
    if not is_int(item) and not (isinstance(item, Array | Padded) and item.dtype.is_integer):
        found = f"a {item.dtype} tensor" if isinstance(item, Array | Padded) else repr(item)
        raise IndexError(
            f"an index is made of ints, slices, None, ..., integer arrays and masks, not {found}"
        )
    if isinstance(size, Extent):
        return lifted(_checked_against, traced(_bound(item)) if is_int(item) else item, axis, length_of(size))
    if isinstance(item, Weak | int):
        if not fits(item, -size, size - 1):
            raise IndexError(out_of_bounds(item, axis, size))
        return traced(_wrapped(as_value(item, i64), length_of(size)))
    return lifted(lambda x: traced(checked_indices(x, size, out_of_bounds("{}", axis, size))), item)


def _checked_against(item: Array, axis: int, length: Value) -> Array:
    given = _as_int64(item)
    index = _wrapped(given, limit := ops.stretched(length, given.shape))
    is_inside = ops.bitwise_and(ops.less_equal(0, index), ops.less(index, limit))
    # The first check quotes the index, but cannot fail for an index of 0. The second covers that.
    message = f"is out of bounds for axis {axis}, whose size is known only at run time"
    require_zero(ops.select(is_inside, 0, given), f"index {{}} {message}", IndexError)
    require(is_inside, f"index 0 {message}", IndexError)
    return traced(index)
