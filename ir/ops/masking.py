"""Formulas for the ops in `extents.py`, as selects and gathers that cost the whole bound.

A start or a length is a scalar, or under `vmap` a vector with one for each index of the first axis.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from agog.ir.graph import Value
from agog.ir.ops.creation import constant, constant_value, index_constant, positions, zeros_like
from agog.ir.ops.elementwise.arithmetic import (
    bitwise_and,
    equal,
    floor_divide,
    less,
    less_equal,
    maximum,
    minimum,
    select,
)
from agog.ir.ops.indexing import Span, concat, gather, scatter, take_slice, update_slice
from agog.ir.ops.views import broadcast, reshaped, spread
from agog.ir.types import Shape, resized


def _over(x: Value, shape: Shape) -> Value:
    """`x`, which has the first axes of `shape`, repeated along the others."""
    return spread(x, shape, tuple(range(len(x.shape), len(shape))))


def _within(shape: Shape, axes: Sequence[int], lengths: Sequence[Value]) -> list[Value]:
    """For each axis that its length may not fill, which elements are within that length."""
    pairs = zip(axes, lengths, strict=True)
    return [less(positions(shape, at), _over(n, shape)) for at, n in pairs if constant_value(n) != shape[at]]


def _choose(conditions: Sequence[Value], x: Value, other: Value | float) -> Value:
    return select(functools.reduce(bitwise_and, conditions), x, other) if conditions else x


def _take(x: Value, indices: Mapping[int, Value], block: Shape) -> Value:
    """Gather along some of the first axes of `x`. The indices have the shape `block`."""
    every = [indices.get(axis) or positions(block, axis) for axis in range(len(block))]
    view = x.made_by(broadcast)
    if view and 0 not in indices and view.operands[0].shape == (1, *x.shape[1:]):
        # The batch shares `x`. Its gradient must not first be built for each member.
        return gather(reshaped(view.operands[0], x.shape[1:]), *every[1:])
    return gather(x, *every)


def mask(x: Value, *lengths: Value, axes: Shape, fill: float) -> Value:
    return _choose(_within(x.shape, axes, lengths), x, fill)


def _is_slice(span: Span, start: Value, length: Value, size: int) -> bool:
    """Whether the whole span lies inside an axis of this size."""
    (low, high), known = span.start_limits(size), constant_value(start)
    is_inside = constant_value(length) == span.size if known is None else low <= known <= high
    return not start.shape and low <= high and is_inside


def window(x: Value, starts: Sequence[Value], lengths: Sequence[Value], spans: tuple[Span, ...]) -> Value:
    moving, cut = dict[Span, Value](), dict[Span, Value]()
    for span, start, length in zip(spans, starts, lengths, strict=True):
        (cut if _is_slice(span, start, length, x.shape[span.axis]) else moving)[span] = start
    if cut:
        x = take_slice(x, *cut.values(), spans=tuple(cut))
    if moving:
        sizes = {span.axis: span.size for span in moving}
        block = tuple([sizes.get(axis, x.shape[axis]) for axis in range(max(sizes) + 1)])
        indices = {s.axis: _over(at, block) + positions(block, s.axis) * s.step for s, at in moving.items()}
        x = _take(x, indices, block)
    return mask(x, *lengths, axes=tuple([span.axis for span in spans]), fill=0)


def update_window(
    x: Value,
    update: Value,
    starts: Sequence[Value],
    lengths: Sequence[Value],
    spans: tuple[Span, ...],
    accumulate: bool,
) -> Value:
    """Cut out the part of `x` that the window can reach, and there select between old and new elements."""
    if not x.type.size or not update.type.size:
        return x
    cut: dict[Span, Value] = {}
    places = []  # each span in that part, with its offset and its length
    for span, start, length in zip(spans, starts, lengths, strict=True):
        reach, size = (span.size - 1) * abs(span.step) + 1, x.shape[span.axis]
        if _is_slice(span, start, length, size):
            cut[span], span, start = start, span._replace(step=1), index_constant(0)
        elif reach < size and not start.shape:
            first = minimum(maximum(start if span.step > 0 else start - (reach - 1), 0), size - reach)
            cut[Span(span.axis, reach)], start = first, start - first
        places.append((span, start, length))
    old = take_slice(x, *cut.values(), spans=tuple(cut)) if cut else x
    block = old.shape[: max((span.axis + 1 for span in spans), default=0)]
    conditions, indices = [], {}
    for span, offset, length in places:
        index = positions(block, span.axis)
        if constant_value(offset) != 0 or span.step != 1 or span.size != block[span.axis]:
            distance = index - _over(offset, block)
            index = indices[span.axis] = distance if span.step == 1 else floor_divide(distance, span.step)
            conditions += [less_equal(0, index), *[equal(index * span.step, distance)] * (abs(span.step) > 1)]
        if constant_value(length) != span.size or span.axis in indices:
            conditions.append(less(index, _over(length, block)))
    new = _take(update, indices, block) if indices else update
    new = _choose([_over(each, old.shape) for each in conditions], old + new if accumulate else new, old)
    return update_slice(x, new, *cut.values(), spans=tuple(cut)) if cut else new


def stretch(x: Value, old: Value, new: Value, *, axis: int, size: int) -> Value:
    shape = resized(x.shape, axis, size)
    if not x.type.size:
        return constant(type=x.type._replace(shape=shape), value=0)
    zero = index_constant(0)
    first = take_slice(x, zero, spans=(Span(axis, 1),))
    kept = window(x, [zero], [index_constant(size)], (Span(axis, size),))
    chosen = select(equal(_over(old, shape), _over(new, shape)), kept, broadcast(first, shape=shape))
    return mask(chosen, new, axes=(axis,), fill=0)


def scatter_within(
    x: Value, update: Value, indices: Sequence[Value], lengths: Sequence[Value], axes: Shape, accumulate: bool
) -> Value:
    if accumulate:  # Adding -0.0 changes no number.
        nothing = -0.0 if x.dtype.is_inexact else 0
        return scatter(x, mask(update, *lengths, axes=axes, fill=nothing), *indices, accumulate=True)
    if not x.type.size:
        return x
    # The writes that do not count go to one more row, which is then dropped.
    rows, zero = x.shape[0], index_constant(0)
    longer = concat(x, zeros_like(take_slice(x, zero, spans=(Span(0, 1),))), axis=0)
    first = mask(minimum(indices[0], rows - 1), *lengths, axes=axes, fill=rows)
    written = scatter(longer, update, first, *indices[1:], accumulate=False)
    return take_slice(written, zero, spans=(Span(0, rows),))
