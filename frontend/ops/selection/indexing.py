"""NumPy's indexing, basic and advanced: `x[index]`, `x.at[index]`, `x[index] = value`, and `take`.

`_Selection` lowers an index to a slice, a reshape and a gather, or for a write to a scatter and an update of
the slice. If a mask makes a shape depend on data, it raises `NeedsCountError`; `_with_counts` then counts the
mask's true elements in Python, and calls the op again. If a trace cannot know them, or a slice has a traced
bound, the rules in `ops/extents/indexing.py` take over.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from agog.frontend.conversion import element_types, holds_arrays
from agog.frontend.dispatch.counting import CountingOp, NeedsCountError, counting_op
from agog.frontend.dispatch.op import named_op, op, views_if
from agog.frontend.dispatch.padded import Padded
from agog.frontend.dispatch.weak import MovingSlice, fits, is_int, pinned
from agog.frontend.ops.promotion import (
    as_axis,
    as_tensor,
    as_value,
    broadcast_value,
    common_shape,
    kind_order,
    own_dtype,
    shape_of,
)
from agog.frontend.ops.selection.masks import as_padded, find_true, indices_and_count, is_unknown
from agog.frontend.tensor import Array, ArrayLike, Index, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import boolean, i64, u64
from agog.ir.ops import Span
from agog.ir.sizes import is_size
from agog.ir.types import Shape
from agog.runtime.context import context


def checked_indices(indices: Array, size: int, message: str, *, wraps: bool = True) -> Value:
    """Emit a bounds check, and return the indices as int64 in [0, size).

    With `wraps`, a negative index counts from the end. One that is out of bounds raises IndexError when the
    op runs, with the index in place of the `{}` in `message`.
    """
    value = as_value(indices)
    if value.dtype is u64:  # A huge one must not turn into a negative one.
        value = ops.minimum(value, i64.limits[1])
    named = f"{context.trace.scope.name}: {message}"
    return ops.check_index(as_value(traced(value), i64), size=size, wraps=wraps, message=named)


def out_of_bounds(index: object, axis: int, size: int) -> str:
    """The message for a bad index. A symbolic size is left as `{size}`, for the check to fill in."""
    return f"index {index} is out of bounds for axis {axis} with size {'{size}' if is_size(size) else size}"


class _CountedMask:
    """Replaces a mask in an index, once its true elements are counted.

    It holds the static part. The next item of the index is a vector that starts with their flat indices.
    """

    def __init__(self, shape: Shape, count: int) -> None:
        self.shape, self.count = shape, count


# The fast path keys such an object by its address, so equal ones must be the same object.
_counted_mask = functools.lru_cache(1024)(_CountedMask)


def _is_mask(item: Any) -> bool:
    """Whether an item of an index, as the user gave it, is an array or a list of bools."""
    if isinstance(item, list | tuple):
        types = element_types(item)
        if holds_arrays(types) or np.ndarray in types:
            return all(isinstance(x, bool) or _is_mask(x) for x in item)
        return bool(types) and types <= {bool, np.bool_}
    return isinstance(item, Array | np.ndarray | np.generic) and boolean == item.dtype


def _with_counts(access: Callable[..., Any], x: Any, index: Any, *rest: Any) -> Any:
    """Call an indexing op again, with each mask replaced by its count and its true elements' indices."""
    items, given = [], index if isinstance(index, tuple) else (index,)
    if any(_is_mask(item) and is_unknown(item) for item in given):
        return access(x, tuple([as_padded(item) if _is_mask(item) else item for item in given]), *rest)
    for item in given:
        if _is_mask(item):
            flat_indices, count, shape = find_true(item)
            items += [_counted_mask(shape, count), flat_indices]
        else:
            items.append(item)
    return access(x, tuple(items), *rest)


counting_index = functools.partial(counting_op, _with_counts)


class _Mask(NamedTuple):
    """A mask in an index, with the flat indices of the elements that it selects.

    A mask that has not been counted selects every element, and `flags` tells which of them are true.
    """

    shape: Shape
    flat_indices: Value
    flags: Value | None = None


def _items(index: Any) -> Iterator[Any]:
    """The items of an index, with bools and masks as `_Mask`."""
    given = iter(index if type(index) is tuple else [index])
    for item in given:
        if isinstance(item, _CountedMask):
            yield _Mask(item.shape, as_value(next(given)[: item.count]))
        elif isinstance(item, bool):
            yield _Mask((), ops.positions((int(item),), 0))
        elif isinstance(item, Array) and item.dtype is boolean:
            flags = as_value(item) if item.size else None
            yield _Mask(item.shape, ops.positions((item.size,), 0), flags)
        else:
            yield item


def sliced(item: slice, size: int) -> tuple[int, int, int]:
    """The start, the length and the step of a slice of an axis. `slice.indices` would pin a symbolic size."""
    step = slice(None, None, item.step).indices(0)[2]
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def place(end: Any, default: int) -> int:
        if end is None:
            return default
        if not is_size(end):
            slice(end).indices(0)  # for Python's own error
            end = operator.index(end)
        found: int = max(end + size, low) if end < 0 else min(end, high)
        return found

    start, stop = place(item.start, low if step > 0 else high), place(item.stop, high if step > 0 else low)
    distance = stop - start if step > 0 else start - stop
    return start, max(0, (distance + abs(step) - 1) // abs(step)), step


class _Selection:
    """An index, resolved against a shape into three steps. A read runs them forwards, and a write backwards.

    - Ints and slices cut out a subview. A reshape then drops the axes of ints, adds those of None, and merges
      the axes that each mask covers into one. The result is called the view.
    - The axes of the view that arrays and masks index move to the front, and are gathered.
    - A transpose puts the gathered axes where NumPy puts them.

    A write through a mask may need no count: it selects every element, and keeps the old ones where the mask
    is false.
    """

    def __init__(self, shape: Shape, index: Any) -> None:
        items = list(_items(index))
        ellipses = sum(item is Ellipsis for item in items)
        used = sum(len(x.shape) if isinstance(x, _Mask) else x is not None for x in items) - ellipses
        if ellipses > 1:
            raise IndexError("an index can have only one ellipsis")
        if used > len(shape):
            raise IndexError(f"too many indices: {used} for a tensor of shape {shape}")
        self._uncounted: dict[int, Value] = {}  # the flags, by axis of the view
        self._spans: list[Span] = []
        self._starts: list[Value] = []
        self._arrays: dict[int, Value] = {}  # by axis of the view
        view: list[int] = []
        advanced: list[tuple[int, int]] = []  # each advanced index's position in `items`, and in the view
        axis = 0
        for position, item in enumerate(items if ellipses else [*items, ...]):
            if item is None:
                view.append(1)
            elif item is Ellipsis:
                view += shape[axis : (axis := axis + len(shape) - used)]
            elif isinstance(item, _Mask):
                advanced.append((position, len(view)))
                view.append(self._mask(item, shape, axis, len(view)))
                axis += len(item.shape)
            else:
                if not isinstance(item, slice | MovingSlice):
                    advanced.append((position, len(view)))
                view += self._take(item, axis, shape[axis], len(view))
                axis += 1
        self._view = tuple(view)
        self._order = [*self._arrays, *(each for each in range(len(view)) if each not in self._arrays)]
        others = [x for at, x in self._arrays.items() if at not in self._uncounted]
        if len(self._uncounted) > 1 or (
            self._uncounted and any(x.shape[-1:] > (1,) or not x.type.size for x in others)
        ):
            raise NeedsCountError  # Which elements of the other arrays pair with the mask's depends on data.
        try:
            block = common_shape(*(x.shape for x in self._arrays.values()))
        except ValueError as error:
            raise IndexError(f"among the index arrays, {error}") from None
        self._indices = [ops.stretched(x, block) for x in self._arrays.values()]
        # As in NumPy, the gathered axes stay where the arrays were only if nothing separates those.
        together = advanced and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
        gathered = block + tuple([view[each] for each in self._order[len(self._arrays) :]])
        rest, at = list(range(len(block), len(gathered))), advanced[0][1] if together else 0
        self._placement = [*rest[:at], *range(len(block)), *rest[at:]]
        self.shape = tuple([gathered[each] for each in self._placement])
        # The axis of the result whose size is the mask's count. It is negative, since a written value
        # broadcasts from the last axis.
        self._counted_axis = at + len(block) - 1 - len(self.shape)

    def _mask(self, mask: _Mask, shape: Shape, axis: int, view_axis: int) -> int:
        """Record a mask that covers axes from `axis` on, and return the size of those axes when merged."""
        covered = shape[axis : axis + len(mask.shape)]
        if any(own not in (0, size) for own, size in zip(mask.shape, covered, strict=True)):
            raise IndexError(f"a mask of shape {mask.shape} does not fit the shape {shape} at axis {axis}")
        self._arrays[view_axis] = mask.flat_indices
        if mask.flags is not None:
            self._uncounted[view_axis] = mask.flags
        return math.prod(covered)

    def _take(self, item: Any, axis: int, size: int, view_axis: int) -> list[int]:
        """Record how an int, a slice or an array indexes an axis. Return the sizes it adds to the view."""
        if isinstance(item, MovingSlice):
            start, length, step = item
            if (
                (step is None or (is_int(step) and step == 1))
                and length >= 0
                and fits(start, 0, size - length)
            ):
                return [self._cut(start, Span(axis, length))]
            item = slice(pinned(start), pinned(start) + length, step)
        if isinstance(item, slice):
            first, count, step = sliced(item, size)
            if count == size and (step == 1 or size <= 1):
                return [size]
            return [self._cut(first if count else 0, Span(axis, count, step if count > 1 else 1))]
        if is_int(item):
            if not fits(item, -size, size - 1):
                raise IndexError(out_of_bounds(item, axis, size))
            self._cut(item, Span(axis, 1))
            return []
        if not isinstance(item, Array) or not item.dtype.is_integer:
            found = f"a {item.dtype} tensor" if isinstance(item, Array) else repr(item)
            raise IndexError(
                f"an index is made of ints, slices, None, ..., integer arrays and masks, not {found}"
            )
        indices = checked_indices(item, size, out_of_bounds("{}", axis, size))
        # A scalar tensor is lowered as an int is, so that a read is a view and a write can be in place.
        if size and not item.shape:
            self._cut(traced(indices), Span(axis, 1))
            return []
        self._arrays[view_axis] = indices
        return [size]

    def _cut(self, start: Any, span: Span) -> int:
        self._spans.append(span)
        self._starts.append(as_value(start, i64))
        return span.size

    def _subview(self, x: Value) -> Value:
        return ops.take_slice(x, *self._starts, spans=tuple(self._spans)) if self._spans else x

    def _in_front(self, subview: Value) -> Value:
        return ops.transposed(ops.reshaped(subview, self._view), self._order)

    def read(self, x: Value) -> Value:
        if self._uncounted:
            raise NeedsCountError
        part = self._in_front(self._subview(x))
        return ops.transposed(ops.gather(part, *self._indices), self._placement) if self._indices else part

    def write(self, x: Value, value: Any, accumulate: bool) -> Value:
        update = as_value(value, x.dtype)
        extra = len(update.shape) - len(self.shape)
        if extra > 0 and set(update.shape[:extra]) == {1}:
            update = ops.reshaped(update, update.shape[extra:])
        if self._uncounted and ((1,) * len(self.shape) + update.shape)[self._counted_axis] != 1:
            raise NeedsCountError
        update, subview = broadcast_value(update, self.shape), self._subview(x)
        if accumulate and (x.dtype is boolean or kind_order(own_dtype(value)) > kind_order(x.dtype)):
            raise TypeError(f"cannot add {own_dtype(value)} to {x.dtype}: cast with ag.astype")
        old = self._in_front(subview)
        update = ops.transposed(update, ops.inverse(self._placement))
        if len(self._indices) > len(self._uncounted):
            update = ops.scatter(old, update, *self._indices, accumulate=accumulate)
        elif accumulate:
            update = old + update
        for view_axis, flags in self._uncounted.items():
            line = tuple([flags.type.size if each == view_axis else 1 for each in self._order])
            update = ops.select(ops.stretched(ops.reshaped(flags, line), old.shape), update, old)
        update = ops.transposed(update, ops.inverse(self._order))
        update = ops.reshaped(update, subview.shape)
        if not self._spans and len(self._indices) > len(self._uncounted):
            return update  # It is a scatter into all of `x`.
        return ops.update_slice(x, update, *self._starts, spans=tuple(self._spans))


def _is_basic(x: ArrayLike, index: Index) -> bool:
    """Whether the index has no masks and no arrays. An integer tensor of rank 0 counts as an int."""
    return not any(
        isinstance(item, bool | _CountedMask | Padded)
        or (isinstance(item, Array) and (item.shape or item.dtype is boolean))
        for item in (index if type(index) is tuple else [index])
    )


@views_if(_is_basic)
@counting_index()
def getitem(x: ArrayLike, index: Index) -> Tensor:
    """`x[index]`."""
    value = as_value(x)
    return traced(_Selection(value.shape, index).read(value))


@named_op("getitem")
def _selected(x: ArrayLike, mask: ArrayLike, flat_indices: ArrayLike, count: int) -> Tensor:
    return getitem(x, cast(Index, (_CountedMask(shape_of(mask), count), flat_indices)))


def _missed_index(x: Any, index: Any) -> Any:
    """The slow path of `x[index]`. An eager `x[mask]` always comes here, so it skips the dispatcher."""
    if type(index) is not Tensor or index._spec.dtype is not boolean or context.trace or context.callbacks:
        return CountingOp._miss_as_operator(cast(CountingOp, getitem), x, index)
    flat_indices, count = indices_and_count(index)
    return _selected(x, index, flat_indices, int(count))


vars(getitem)["_miss_as_operator"] = _missed_index


@counting_index("at")
def updated(x: ArrayLike, index: Index, value: ArrayLike, accumulate: bool) -> Tensor:
    """`x.at[index].set(value)`, or with `accumulate` `x.at[index].add(value)`."""
    old = as_value(x)
    return traced(_Selection(old.shape, index).write(old, value, accumulate))


@counting_index("setitem", donated=0)
def updated_in_place(x: ArrayLike, index: Index, value: ArrayLike) -> Tensor:
    """The new value of `x` after `x[index] = value`. The buffer of `x` is donated."""
    return updated(x, index, value, False)


def refuse_mask(indices: Tensor) -> None:
    if indices.dtype is boolean:
        raise IndexError("the indices must be integers, not bools: to select by a mask, write x[mask]")


@op
def take(x: ArrayLike, indices: ArrayLike, /, axis: int | None = None) -> Tensor:
    """The slices of `x` at `indices` along an axis, or with no axis the elements of the flattened `x`.

    The axes of `indices` replace that axis. A negative index counts from the end. The gradients of an index
    that repeats add up.

    Raises:
        IndexError: If an index is out of bounds, or is not an integer. NumPy's other modes are not supported.

    Example:
        >>> ag.take([10, 20, 30], [2, 0, -1])
        Tensor([30, 10, 30], dtype=int64)
    """
    tensor = as_tensor(x).reshape(-1) if axis is None else as_tensor(x)
    chosen = as_tensor(indices, i64 if 0 in shape_of(indices) else None)  # An empty list holds floats.
    refuse_mask(chosen)
    return tensor[*[slice(None)] * (0 if axis is None else as_axis(axis, tensor.ndim)), chosen]


@op
def take_along_axis(x: ArrayLike, indices: ArrayLike, /, axis: int = -1) -> Tensor:
    """Elements of `x`, chosen along an axis by a separate index for each position on the other axes.

    For a matrix and `axis=1`, `result[i, j]` is `x[i, indices[i, j]]`. `indices` has the rank of `x`, and
    their other axes broadcast.

    Raises:
        IndexError: If an index is out of bounds, or is not an integer.

    Example:
        >>> ag.take_along_axis([[10, 20], [30, 40]], [[1], [0]], axis=1)
        Tensor([[20],
                [30]], dtype=int64)
    """
    tensor, chosen = as_tensor(x), as_tensor(indices)
    along = as_axis(axis, tensor.ndim)
    refuse_mask(chosen)
    if chosen.ndim != tensor.ndim:
        raise ValueError(f"the shapes {tensor.shape} and {chosen.shape} must have the same rank")
    lines = (
        tuple([size if each == at else 1 for each in range(tensor.ndim)])
        for at, size in enumerate(tensor.shape)
    )
    return tensor[
        tuple([chosen if at == along else traced(ops.positions(line, at)) for at, line in enumerate(lines)])
    ]
