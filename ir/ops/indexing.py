"""Ops that read or replace part of a tensor: slices, `concat`, `gather` and `scatter`.

None can go out of bounds, because starts and indices are clamped. To raise IndexError, the frontend first
passes them through `check_index`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from agog.ir import attributes as attr
from agog.ir.dtypes import i64
from agog.ir.errors import require
from agog.ir.graph import PRIMITIVES, Operation, Value
from agog.ir.ops.creation import constant, index_constant, iota, positions, zeros_like
from agog.ir.ops.elementwise.arithmetic import equal, less, maximum, minimum, select
from agog.ir.ops.views import View, over_leading_axes, reshaped, spread, with_batch_axis
from agog.ir.primitive import Kind, Primitive
from agog.ir.types import Shape, TensorType, dense_strides


class Span(NamedTuple):
    """`size` elements along `axis`, `step` apart. Where they start is an operand."""

    axis: int
    size: int
    step: int = 1

    def start_limits(self, extent: int) -> tuple[int, int]:
        """The least and greatest start that keep the span inside an axis of this extent."""
        if self.size == 0:
            return 0, 0
        reach = (self.size - 1) * self.step
        return max(0, -reach), extent - 1 - max(0, reach)

    def clamp(self, start: int, extent: int) -> int:
        """Where the span really starts. A negative start counts from the end."""
        low, high = self.start_limits(extent)
        return min(max(start + extent if start < 0 else start, low), high)


SPAN = attr.record_of(Span, attr.INTEGER, attr.INTEGER, attr.INTEGER)
SPANS = attr.list_of(SPAN)


def _slice_type(x: TensorType, *starts: TensorType, spans: tuple[Span, ...]) -> TensorType:
    require(starts == (TensorType(i64, ()),) * len(spans), "needs one int64 start for each span")
    require(len({span.axis for span in spans}) == len(spans), "an axis is repeated")
    shape = list(x.shape)
    for span in spans:
        require(0 <= span.axis < len(shape) and span.size >= 0 and span.step, "a span is malformed")
        low, high = span.start_limits(shape[span.axis])
        require(low <= high, "a span is longer than its axis")
        shape[span.axis] = span.size
    return TensorType(x.dtype, tuple(shape))


def _slice_index(x: Any, starts: Sequence[Any], spans: tuple[Span, ...]) -> Any:
    index = [np.arange(size) for size in x.shape]
    for start, span in zip(starts, spans, strict=True):
        index[span.axis] = span.clamp(int(start), x.shape[span.axis]) + span.step * np.arange(span.size)
    return np.ix_(*index)


def _slice_strides(x: TensorType, *, spans: tuple[Span, ...]) -> Shape:
    steps = {span.axis: span.step for span in spans}
    return tuple([stride * steps.get(axis, 1) for axis, stride in enumerate(x.layout)])


def _shifted(spans: tuple[Span, ...]) -> tuple[Span, ...]:
    return tuple([span._replace(axis=span.axis + 1) for span in spans])


def _slice_coordinates(
    whole: Shape, part: Shape, starts: Sequence[Value], spans: tuple[Span, ...]
) -> list[Value]:
    """The indices that turn a slice with batched starts into a gather or a scatter.

    `whole` is the shape of the sliced tensor without the batch axis, and `part` that of the slice with it.
    """
    block = part[: 2 + max(span.axis for span in spans)]
    indices = [positions(block, axis) for axis in range(len(block))]
    for start, span in zip(starts, spans, strict=True):
        low, high = span.start_limits(extent := whole[span.axis])
        first = minimum(maximum(select(less(start, 0), start + extent, start), low), high)
        first = spread(first, block, tuple(range(len(start.shape), len(block))))
        indices[span.axis + 1] = first + indices[span.axis + 1] * span.step
    return indices


def _batched_slice(op: Operation, size: int, x: Value, *starts: Value) -> Value:
    whole, spans = op.operands[0].shape, op.attrs["spans"]
    if not any(start.shape for start in starts):
        return take_slice(x, *starts, spans=_shifted(spans))
    indices = _slice_coordinates(whole, (size, *op.result.shape), starts, spans)
    return gather(x, *indices[x.shape == whole :])


# (x, *starts): the slice that has each span, from its start. A negative start counts from the end.
take_slice: View = View(
    "ag.slice",
    Kind.VIEW,
    _slice_type,
    lambda x, *starts, spans: x[_slice_index(x, starts, spans)],
    lambda op, _, g: update_slice(zeros_like(op.operands[0]), g, *op.operands[1:], **op.attrs),
    is_linear=True,
    batching=_batched_slice,
    restride=_slice_strides,
    follow=lambda x, spans: None,
    attributes={"spans": SPANS},
    reads_part=True,
)


def _update_slice_type(x: TensorType, update: TensorType, *starts: TensorType, spans: Any) -> TensorType:
    require(update == _slice_type(x, *starts, spans=spans), "the update must have the slice's type")
    return x


def _update_slice(x: Any, update: Any, *starts: Any, spans: tuple[Span, ...]) -> Any:
    result = x.copy()
    result[_slice_index(x, starts, spans)] = update
    return result


def _update_slice_derivative(op: Operation, index: int, g: Value) -> Value:
    _, update, *starts = op.operands
    if index == 0:
        return update_slice(g, zeros_like(update), *starts, **op.attrs)
    return take_slice(g, *starts, **op.attrs)


def _batched_update(op: Operation, size: int, x: Value, update: Value, *starts: Value) -> Value:
    x, update = with_batch_axis(x, op.operands[0], size), with_batch_axis(update, op.operands[1], size)
    if not any(start.shape for start in starts):
        return update_slice(x, update, *starts, spans=_shifted(op.attrs["spans"]))
    indices = _slice_coordinates(op.result.shape, update.shape, starts, op.attrs["spans"])
    return scatter(x, update, *indices, accumulate=False)


# (x, update, *starts): x, with that slice replaced by the update.
update_slice: Primitive = Primitive(
    "ag.update_slice",
    Kind.OTHER,
    _update_slice_type,
    _update_slice,
    _update_slice_derivative,
    is_linear=True,
    batching=_batched_update,
    attributes={"spans": SPANS},
    updates_part=True,
)


def _concat_type(*parts: TensorType, axis: int) -> TensorType:
    require(parts and all(0 <= axis < len(part.shape) for part in parts), "the axis is out of range")
    rests = {(part.dtype, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}
    require(len(rests) == 1, "the parts may differ only along the axis")
    ((dtype, before, after),) = rests
    return TensorType(dtype, (*before, sum(part.shape[axis] for part in parts), *after))


@functools.lru_cache(1)  # The derivative asks once for each part, and there may be thousands.
def _starts(op: Operation) -> list[int]:
    return list(itertools.accumulate((part.shape[op.attrs["axis"]] for part in op.operands), initial=0))


def _concat_derivative(op: Operation, index: int, g: Value) -> Value:
    axis, start = op.attrs["axis"], _starts(op)[index]
    return take_slice(g, index_constant(start), spans=(Span(axis, op.operands[index].shape[axis]),))


# Its operands, end to end along an axis.
concat = Primitive(
    "ag.concat",
    Kind.OTHER,
    _concat_type,
    lambda *parts, axis: np.concatenate(parts, axis),
    _concat_derivative,
    is_linear=True,
    batching=over_leading_axes,
    attributes={"axis": attr.AXIS},
)


def _gather_type(x: TensorType, *indices: TensorType) -> TensorType:
    require(0 < len(indices) <= len(x.shape), "needs at least one index, and at most one for each axis")
    require(set(indices) == {TensorType(i64, indices[0].shape)}, "needs int64 indices of one shape")
    return TensorType(x.dtype, indices[0].shape + x.shape[len(indices) :])


def _clamped(x: Any, indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(np.clip(index, 0, size - 1) for index, size in zip(indices, x.shape, strict=False))


def _gather(x: Any, *indices: Any) -> Any:
    return (
        x[_clamped(x, indices)] if x.size else np.zeros(indices[0].shape + x.shape[len(indices) :], x.dtype)
    )


def _batched_indices(op: Operation, size: int, indices: Sequence[Value]) -> list[Value]:
    """An index for the batch's axis, and then the others."""
    original = op.operands[-1]
    return [positions((size, *original.shape), 0), *(with_batch_axis(x, original, size) for x in indices)]


def _batched_gather(op: Operation, size: int, x: Value, *indices: Value) -> Value:
    return gather(x, *_batched_indices(op, size, indices)[x.type == op.operands[0].type :])


# x[indices], with one array of indices for each of the leading axes.
gather: Primitive = Primitive(
    "ag.gather",
    Kind.OTHER,
    _gather_type,
    _gather,
    lambda op, _, g: scatter(zeros_like(op.operands[0]), g, *op.operands[1:], accumulate=True),
    is_linear=True,
    batching=_batched_gather,
    reads_part=True,
    fuses_with_user=True,
)


def _scatter_type(x: TensorType, update: TensorType, *indices: TensorType, accumulate: bool) -> TensorType:
    require(update == _gather_type(x, *indices), "the update must have the type of x[indices]")
    return x


def _scatter(x: Any, update: Any, *indices: Any, accumulate: bool) -> Any:
    result = x.copy()
    if x.size and accumulate:
        np.add.at(result, _clamped(x, indices), update)
    elif x.size:
        result[_clamped(x, indices)] = update
    return result


def _are_last_writes(sizes: Shape, indices: Sequence[Value]) -> Value:
    """For each index of a scatter, whether no later one is the same.

    A few indices are compared in pairs. For many, each scatters its own position, and sees if it stayed.
    """
    shape, count = indices[0].shape, indices[0].type.size
    if 0 < count * count < math.prod(sizes) // 4:
        clamped = (minimum(maximum(x, 0), size - 1) for x, size in zip(indices, sizes, strict=True))
        terms = [x * step for x, step in zip(clamped, dense_strides(sizes), strict=True)]
        place, pairs = reshaped(sum(terms[1:], terms[0]), (count,)), (count, count)
        is_same = equal(spread(place, pairs, (0,)), spread(place, pairs, (1,)))
        reduce_max = PRIMITIVES["ag.reduce_max"]  # Its module imports this one.
        last = reshaped(reduce_max(select(is_same, positions(pairs, 1), 0), axes=(1,)), shape)
        return equal(last, iota(shape=shape, steps=dense_strides(shape)))
    numbers = iota(shape=shape, steps=dense_strides(shape))
    places = constant(type=TensorType(i64, sizes), value=0)
    return equal(gather(scatter(places, numbers, *indices, accumulate=False), *indices), numbers)


def _scatter_derivative(op: Operation, index: int, g: Value) -> Value:
    x, update, *indices = op.operands
    if op.attrs["accumulate"]:
        return gather(g, *indices) if index else g
    if index == 0:
        return scatter(g, zeros_like(update), *indices, accumulate=False)
    # Of several writes to one place only the last counts.
    shape = indices[0].shape
    if math.prod(shape) == 1:
        return gather(g, *indices)
    won = _are_last_writes(x.shape[: len(indices)], indices)
    whole_axes = tuple(range(len(shape), len(update.shape)))
    return select(spread(won, update.shape, whole_axes), gather(g, *indices), 0)


def _batched_scatter(op: Operation, size: int, x: Value, update: Value, *indices: Value) -> Value:
    x, update = with_batch_axis(x, op.operands[0], size), with_batch_axis(update, op.operands[1], size)
    return scatter(x, update, *_batched_indices(op, size, indices), **op.attrs)


# x with x[indices] set to the update, or increased by it, one element at a time in row-major order.
scatter: Primitive = Primitive(
    "ag.scatter",
    Kind.OTHER,
    _scatter_type,
    _scatter,
    _scatter_derivative,
    is_linear=True,
    batching=_batched_scatter,
    attributes={"accumulate": attr.BOOLEAN},
    updates_part=True,
)
