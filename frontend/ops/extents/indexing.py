"""Rules for indexing, where the tensor, a slice, an index array or a mask has a run-time length.

An index of ints and slices becomes a window. One with arrays or masks becomes a gather or a masked scatter,
with coordinates along every axis that it touches. Either reaches the elements where they lie, so a write is
in place and costs what it selects.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from agog.frontend.dispatch.padded import Extent, Padded, Size, TracedSlice
from agog.frontend.dispatch.weak import MovingSlice
from agog.frontend.ops.extents import shapes, sizes
from agog.frontend.ops.extents.sizes import bound_of, bounds_of, extents_in, length_of, masked, sizes_of
from agog.frontend.ops.extents.slices import Range, checked, range_of
from agog.frontend.ops.promotion import as_axes, as_axis, as_tensor, kind_order, own_dtype, require_zero
from agog.frontend.ops.selection.indexing import refuse_mask
from agog.frontend.tensor import Array
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import boolean


def _is_mask(item: Any) -> bool:
    return isinstance(item, Array | Padded) and item.dtype is boolean


def _spelt_out(index: Any, rank: int) -> list[Any]:
    """The items of an index, with bools as masks, and with a slice for each axis that it leaves out."""
    items = [as_tensor(x) if isinstance(x, bool) else x for x in (index if type(index) is tuple else [index])]
    ellipses = [at for at, item in enumerate(items) if item is Ellipsis]
    used = sum(x.ndim if _is_mask(x) else x is not None for x in items) - len(ellipses)
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    if used > rank:
        raise IndexError(f"too many indices: {used} for a tensor of rank {rank}")
    at = ellipses[0] if ellipses else len(items)
    return [*items[:at], *[slice(None)] * (rank - used), *items[at:]]


def _require_fit(mask: Sequence[Size], covered: Sequence[Size], axis: int) -> None:
    message = f"a mask does not fit the shape at axis {axis}: their sizes differ by {{}}"
    for own, size in zip(mask, covered, strict=True):
        if isinstance(own, Extent) or isinstance(size, Extent):
            excess = ops.select(ops.equal(length_of(own), 0), 0, length_of(own) - length_of(size))
            require_zero(excess, message, IndexError)
        elif own not in (0, size):
            raise IndexError(message.format(own - size))


class _Selection:
    """An index, resolved against some sizes. `sizes` are those of what it selects."""

    def __init__(self, whole: Sequence[Size], index: Any) -> None:
        self._whole = whole
        self._ranges: dict[int, Range] = {}  # by axis; one for an int too
        arrays: list[tuple[int | None, Any]] = []  # each with its axis, which a mask of rank 0 lacks
        kept: list[int | None] = []  # the axis of each slice, and None for each new axis
        advanced: list[tuple[int, int]] = []  # each advanced index's position in the index, and among those
        axis = 0
        for position, item in enumerate(_spelt_out(index, len(whole))):
            if item is None:
                kept.append(None)
            elif isinstance(item, slice | MovingSlice | TracedSlice):
                self._ranges[axis] = range_of(item, whole[axis])
                kept.append(axis)
                axis += 1
            elif _is_mask(item):
                advanced.append((position, len(kept)))
                _require_fit(sizes_of(item), whole[axis : axis + item.ndim], axis)
                found = shapes.true_coordinates(item)
                arrays += enumerate(found, axis) if item.ndim else [(None, found[0])]
                axis += item.ndim
            elif item is not Ellipsis:
                advanced.append((position, len(kept)))
                if sizes_of(indices := checked(item, axis, whole[axis])):
                    arrays.append((axis, indices))
                else:
                    self._ranges[axis] = Range(sizes.operand(indices), 1)
                axis += 1
        matched, block = sizes.broadcast([x for _, x in arrays], IndexError) if arrays else ([], [])
        self._arrays = {at: x for (at, _), x in zip(arrays, matched, strict=True) if at is not None}
        self._is_basic = not arrays
        # As in NumPy, the gathered axes stay where the arrays were only if nothing separates those.
        first = advanced[0][1] if advanced and advanced[-1][0] - advanced[0][0] == len(advanced) - 1 else 0
        self._after_block = len(kept) - first
        self._origins = [*kept[:first], *[None] * len(block), *kept[first:]]  # for each axis of the result
        own = [1 if at is None else self._ranges[at].size for at in kept]
        self.sizes: list[Size] = [*own[:first], *block, *own[first:]]

    def _window(self) -> tuple[list[Value], tuple[ops.Span, ...]]:
        """The starts and lengths of the window for a basic index, and its spans."""
        ranges = self._ranges.values()
        spans = tuple([ops.Span(axis, bound_of(x.size), x.step) for axis, x in self._ranges.items()])
        return [*(x.start for x in ranges), *(length_of(x.size) for x in ranges)], spans

    @property
    def _is_fixed(self) -> bool:
        """Whether it is an ordinary slice after all, since no length can vary."""
        return not extents_in([*self._whole, *self.sizes]) and 0 not in (*self._whole, *self.sizes)

    def _cuts(self) -> tuple[list[Value], tuple[ops.Span, ...]]:
        cut = {axis: x for axis, x in self._ranges.items() if not self._is_whole(axis)}
        spans = tuple([ops.Span(at, bound_of(x.size), x.step) for at, x in cut.items()])
        return [x.start for x in cut.values()], spans

    def _is_whole(self, axis: int) -> bool:
        chosen, size = self._ranges[axis], self._whole[axis]
        return not isinstance(size, Extent) and sizes.is_same(chosen.size, size) and chosen.step == 1

    def _coordinates(self) -> list[Value]:
        """The indices for a gather or a scatter. They leave out the last axes, if those are taken whole."""
        rank, count = len(self.sizes), len(self._whole)
        while count > 1 and self._origins[rank - 1] == count - 1 and self._is_whole(count - 1):
            rank, count = rank - 1, count - 1
        shape, found = bounds_of(self.sizes[:rank]), []
        for axis in range(count):
            if axis in self._arrays:
                indices, after = sizes.operand(self._arrays[axis]), self._after_block + rank - len(self.sizes)
                found.append(ops.stretched(ops.reshaped(indices, indices.shape + (1,) * after), shape))
                continue
            start, _, step = self._ranges[axis]
            steps = tuple([step * (origin == axis) for origin in self._origins[:rank]])
            found.append(ops.stretched(start, shape) + ops.iota(shape=shape, steps=steps))
        return [masked(found[0], extents_in(self.sizes)), *found[1:]]

    def read(self, x: Value) -> Value:
        if not self._is_basic:
            return ops.gather(x, *self._coordinates())
        if self._is_fixed:
            starts, spans = self._cuts()
            return ops.reshaped(
                ops.take_slice(x, *starts, spans=spans) if spans else x, bounds_of(self.sizes)
            )
        place, spans = self._window()
        return ops.reshaped(ops.window(x, *place, spans=spans), bounds_of(self.sizes))

    def write(self, x: Value, update: Value, accumulate: bool) -> Value:
        if self._is_basic:
            place, spans = self._window()
            update = ops.reshaped(update, tuple([span.size for span in spans]))
            if self._is_fixed and not accumulate:
                starts, spans = self._cuts()
                return ops.update_slice(x, update, *starts, spans=spans)
            return ops.update_window(x, update, *place, spans=spans, accumulate=accumulate)
        extents = extents_in(self.sizes)
        place = [*self._coordinates(), *map(length_of, extents.values())]
        return ops.masked_scatter(x, update, *place, axes=tuple(extents), accumulate=accumulate)


def _indexable(x: Any, index: Any) -> tuple[Value, _Selection]:
    """The value of `x`, in the shape in which to index it, and the index resolved against that shape.

    For one mask of the whole tensor, both are flattened. A scalar gets an axis, which a gather needs, and the
    index then drops it.
    """
    items, own = index if type(index) is tuple else (index,), sizes_of(x)
    is_one_mask = len(items) == 1 < len(own) and _is_mask(items[0])
    if is_one_mask and not extents_in([*own, *sizes_of(items[0])]) and sizes_of(items[0]) == own:
        shape = (math.prod(bounds_of(own)),)
        flat, flags = (ops.reshaped(sizes.operand(each), shape) for each in (x, items[0]))
        return flat, _Selection(shape, traced(flags))
    if own:
        return sizes.operand(x), _Selection(sizes_of(x), index)
    at = next((at for at, item in enumerate(items) if isinstance(item, bool) or _is_mask(item)), 0)
    return ops.reshape(sizes.operand(x), shape=(1,)), _Selection((1,), (*items[:at], 0, *items[at:]))


def getitem(x: Any, index: Any) -> Any:
    value, selection = _indexable(x, index)
    return sizes.result(selection.read(value), selection.sizes)


def updated(x: Any, index: Any, value: Any, accumulate: bool) -> Any:
    old, selection = _indexable(x, index)
    given = own_dtype(sizes.padded_of(value))
    if accumulate and (old.dtype is boolean or kind_order(given) > kind_order(old.dtype)):
        raise TypeError(f"cannot add {given} to {old.dtype}: cast with ag.astype")
    new = selection.write(old, sizes.broadcast_to(value, selection.sizes, old.dtype), accumulate)
    return sizes.result(ops.reshaped(new, bounds_of(sizes_of(x))), sizes_of(x))


def take(x: Any, indices: Any, /, axis: int | None = None) -> Any:
    refuse_mask(as_tensor(sizes.padded_of(indices)))
    if axis is None:
        return getitem(shapes.flattened(x), indices)
    return getitem(x, (*[slice(None)] * as_axis(axis, len(sizes_of(x))), indices))


def take_along_axis(x: Any, indices: Any, /, axis: int = -1) -> Any:
    own = sizes_of(x)
    along = as_axis(axis, len(own))
    refuse_mask(as_tensor(sizes.padded_of(indices)))
    if len(sizes_of(indices)) != len(own):
        raise ValueError(f"the tensor and the indices must have the same rank, which is {len(own)}")

    def positions(at: int) -> Any:
        line = [size if each == at else 1 for each, size in enumerate(own)]
        return sizes.result(ops.positions(bounds_of(line), at), line)

    return getitem(x, tuple([indices if at == along else positions(at) for at in range(len(own))]))


def flip(x: Padded, /, axis: Any = None) -> Any:
    axes = as_axes(axis, x.ndim)
    return getitem(x, tuple([slice(None, None, -1 if each in axes else 1) for each in range(x.ndim)]))
