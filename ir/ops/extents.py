"""Ops on padded tensors, of which only the first elements along some axes count.

How many count is an int64 operand, the *length*. It must be between 0 and the size of its axis, which is only
a bound. The `narrow` pass turns these ops into loops over the real lengths. `expand-extents` turns the rest
into selects and gathers on the whole bound, by the formulas in `masking.py`, which also serve `vmap`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from agog.ir import attributes as attr
from agog.ir.dtypes import i64
from agog.ir.errors import require
from agog.ir.graph import Operation, Value
from agog.ir.ops import masking
from agog.ir.ops.creation import constant, index_constant, iota, positions, zeros_like
from agog.ir.ops.elementwise.arithmetic import NUMBERS, equal, minimum, select
from agog.ir.ops.indexing import SPANS, Span, gather, scatter
from agog.ir.ops.reductions import reduce_sum
from agog.ir.ops.views import spread, stretched, with_batch_axis
from agog.ir.primitive import Kind, Primitive
from agog.ir.types import Shape, TensorType, dense_strides, resized

T = TypeVar("T")


class ExtentOp(Primitive, kw_only=True):
    """An op with run-time lengths. `formula(*operands, **attrs)` emits it as ops that have none."""

    formula: Callable[..., Value]


def starts_and_lengths(place: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    """Split the last operands of a window or of its update."""
    return place[: len(place) // 2], place[len(place) // 2 :]


def indices_and_lengths(place: Sequence[T], axes: Shape) -> tuple[Sequence[T], Sequence[T]]:
    """Split the last operands of a masked scatter."""
    return place[: len(place) - len(axes)], place[len(place) - len(axes) :]


def _require_axes(shape: Shape, axes: Sequence[int], numbers: Sequence[TensorType], each: int) -> None:
    require(list(axes) == [axis for axis in range(len(shape)) if axis in axes], "needs sorted axes")
    is_counted = list(numbers) == [TensorType(i64, ())] * (each * len(axes))
    require(is_counted, f"needs {each} int64 scalars for each axis")


def _first(axes: Sequence[int], lengths: Sequence[Any], rank: int) -> tuple[slice, ...]:
    known = dict(zip(axes, lengths, strict=True))
    return tuple([slice(max(0, int(known[axis])) if axis in known else None) for axis in range(rank)])


def _mask_type(x: TensorType, *lengths: TensorType, axes: Shape, fill: float) -> TensorType:
    _require_axes(x.shape, axes, lengths, 1)
    constant.infer(type=x, value=fill)
    return x


def _mask(x: Any, *lengths: Any, axes: Shape, fill: float) -> Any:
    result, kept = np.full_like(x, fill), _first(axes, lengths, x.ndim)
    result[kept] = x[kept]
    return result


def _batched_mask(op: Operation, size: int, x: Value, *lengths: Value) -> Value:
    emit = mask.formula if any(length.shape for length in lengths) else mask
    axes = tuple([axis + 1 for axis in op.attrs["axes"]])
    return emit(with_batch_axis(x, op.operands[0], size), *lengths, axes=axes, fill=op.attrs["fill"])


# (x, *lengths): x, with `fill` in place of whatever lies past the length along any of the `axes`.
mask: ExtentOp = ExtentOp(
    "ag.mask",
    Kind.OTHER,
    _mask_type,
    _mask,
    lambda op, _, g: mask(g, *op.operands[1:], axes=op.attrs["axes"], fill=0),
    batching=_batched_mask,
    attributes={"axes": attr.AXES, "fill": attr.ELEMENT},
    formula=masking.mask,
)


def _window_type(x: TensorType, *place: TensorType, spans: tuple[Span, ...]) -> TensorType:
    _require_axes(x.shape, [span.axis for span in spans], place, 2)
    require(all(span.size >= 0 and span.step for span in spans), "a span is malformed")
    sizes = {span.axis: span.size for span in spans}
    return TensorType(x.dtype, tuple([sizes.get(axis, size) for axis, size in enumerate(x.shape)]))


def _window_index(x: Any, place: Sequence[Any], spans: tuple[Span, ...]) -> tuple[Any, Any]:
    """NumPy's index for the elements that count: in `x`, and in the window."""
    index = [np.arange(size) for size in x.shape]
    for span, start, length in zip(spans, *starts_and_lengths(place), strict=True):
        chosen = start + span.step * np.arange(min(length, span.size))
        index[span.axis] = chosen[(chosen >= 0) & (chosen < x.shape[span.axis])]
    return np.ix_(*index), tuple([slice(len(each)) for each in index])


def _window(x: Any, *place: Any, spans: tuple[Span, ...]) -> Any:
    sizes = {span.axis: span.size for span in spans}
    result = np.zeros([sizes.get(axis, size) for axis, size in enumerate(x.shape)], x.dtype)
    source, target = _window_index(x, place, spans)
    result[target] = x[source]
    return result


def _shifted(op: Operation) -> dict[str, Any]:
    return op.attrs | {"spans": tuple([span._replace(axis=span.axis + 1) for span in op.attrs["spans"]])}


def _batched_window(op: Operation, size: int, x: Value, *place: Value) -> Value:
    emit = window.formula if any(number.shape for number in place) else window
    return emit(with_batch_axis(x, op.operands[0], size), *place, **_shifted(op))


# (x, *starts, *lengths): a slice, padded with zeros to the size of each span. The slice must lie inside x.
window: ExtentOp = ExtentOp(
    "ag.window",
    Kind.OTHER,
    _window_type,
    _window,
    lambda op, _, g: update_window(
        zeros_like(op.operands[0]), g, *op.operands[1:], **op.attrs, accumulate=False
    ),
    is_linear=True,
    batching=_batched_window,
    attributes={"spans": SPANS},
    reads_part=True,
    formula=lambda x, *place, spans: masking.window(x, *starts_and_lengths(place), spans),
)


def _update_window_type(
    x: TensorType, update: TensorType, *place: TensorType, spans: tuple[Span, ...], accumulate: bool
) -> TensorType:
    require(update == _window_type(x, *place, spans=spans), "the update must have the window's type")
    require(not accumulate or x.dtype.kind in NUMBERS + "c", "can accumulate only numbers")
    return x


def _update_window(x: Any, update: Any, *place: Any, spans: tuple[Span, ...], accumulate: bool) -> Any:
    result, (target, source) = x.copy(), _window_index(x, place, spans)
    result[target] = x[target] + update[source] if accumulate else update[source]
    return result


def _update_window_derivative(op: Operation, index: int, g: Value) -> Value:
    _, update, *place = op.operands
    if index:
        return window(g, *place, spans=op.attrs["spans"])
    return g if op.attrs["accumulate"] else update_window(g, zeros_like(update), *place, **op.attrs)


def _batched_update_window(op: Operation, size: int, x: Value, update: Value, *place: Value) -> Value:
    emit = update_window.formula if any(number.shape for number in place) else update_window
    x, update = with_batch_axis(x, op.operands[0], size), with_batch_axis(update, op.operands[1], size)
    return emit(x, update, *place, **_shifted(op))


# (x, update, *starts, *lengths): x, with that slice set to the start of the update, or increased by it.
update_window: ExtentOp = ExtentOp(
    "ag.update_window",
    Kind.OTHER,
    _update_window_type,
    _update_window,
    _update_window_derivative,
    is_linear=True,
    batching=_batched_update_window,
    attributes={"spans": SPANS, "accumulate": attr.BOOLEAN},
    updates_part=True,
    formula=lambda x, update, *place, spans, accumulate: masking.update_window(
        x, update, *starts_and_lengths(place), spans, accumulate
    ),
)


def _stretch_type(x: TensorType, *lengths: TensorType, axis: int, size: int) -> TensorType:
    _require_axes(x.shape, [axis], lengths, 2)
    require(size >= 0, "the size is negative")
    return TensorType(x.dtype, resized(x.shape, axis, size))


def _stretch(x: Any, old: Any, new: Any, *, axis: int, size: int) -> Any:
    if not x.size:
        return np.zeros(resized(x.shape, axis, size), x.dtype)
    return _mask(np.take(x, np.arange(size) * (old == new), axis, mode="clip"), new, axes=(axis,), fill=0)


def _stretch_derivative(op: Operation, _: int, g: Value) -> Value:
    (x, old, new), axis = op.operands, op.attrs["axis"]
    total = spread(reduce_sum(mask(g, new, axes=(axis,), fill=0), axes=(axis,)), x.shape, (axis,))
    kept = window(g, index_constant(0), minimum(old, new), spans=(Span(axis, x.shape[axis]),))
    return mask(select(stretched(equal(old, new), x.shape), kept, total), old, axes=(axis,), fill=0)


def _batched_stretch(op: Operation, batch: int, x: Value, *lengths: Value) -> Value:
    emit = stretch.formula if any(length.shape for length in lengths) else stretch
    x = with_batch_axis(x, op.operands[0], batch)
    return emit(x, *lengths, axis=op.attrs["axis"] + 1, size=op.attrs["size"])


# (x, old, new): broadcasts an axis from the old length, which must be 1 or the new one. The result is padded
# with zeros to `size`.
stretch: ExtentOp = ExtentOp(
    "ag.stretch",
    Kind.OTHER,
    _stretch_type,
    _stretch,
    _stretch_derivative,
    is_linear=True,
    batching=_batched_stretch,
    attributes={"axis": attr.AXIS, "size": attr.INTEGER},
    formula=masking.stretch,
)


def _masked_scatter_type(
    x: TensorType, update: TensorType, *place: TensorType, axes: Shape, accumulate: bool
) -> TensorType:
    indices, lengths = indices_and_lengths(place, axes)
    scatter.infer(x, update, *indices, accumulate=accumulate)
    _require_axes(indices[0].shape, axes, lengths, 1)
    require(not accumulate or x.dtype.kind in NUMBERS + "c", "can accumulate only numbers")
    return x


def _masked_scatter(x: Any, update: Any, *place: Any, axes: Shape, accumulate: bool) -> Any:
    indices, lengths = indices_and_lengths(place, axes)
    kept = _first(axes, lengths, indices[0].ndim)
    assert scatter.reference is not None
    return scatter.reference(x, update[kept], *(each[kept] for each in indices), accumulate=accumulate)


def _masked_scatter_derivative(op: Operation, index: int, g: Value) -> Value:
    (x, update, *place), axes = op.operands, op.attrs["axes"]
    indices, lengths = indices_and_lengths(place, axes)
    if index == 0:
        return g if op.attrs["accumulate"] else masked_scatter(g, zeros_like(update), *place, **op.attrs)
    read, shape = gather(g, *indices), indices[0].shape
    if not op.attrs["accumulate"]:  # Of several writes to one place only the last counts.
        numbers = iota(shape=shape, steps=dense_strides(shape))
        places = constant(type=TensorType(i64, x.shape[: len(indices)]), value=0)
        won = equal(gather(masked_scatter(places, numbers, *place, **op.attrs), *indices), numbers)
        read = select(spread(won, read.shape, tuple(range(len(shape), len(read.shape)))), read, 0)
    return mask(read, *lengths, axes=axes, fill=0)


def _batched_masked_scatter(op: Operation, size: int, *operands: Value) -> Value:
    tensors, lengths = indices_and_lengths(operands, op.attrs["axes"])
    x, update, *indices = (with_batch_axis(*pair, size) for pair in zip(tensors, op.operands, strict=False))
    emit = masked_scatter.formula if any(length.shape for length in lengths) else masked_scatter
    attrs = op.attrs | {"axes": tuple([axis + 1 for axis in op.attrs["axes"]])}
    return emit(x, update, positions(indices[0].shape, 0), *indices, *lengths, **attrs)


# (x, update, *indices, *lengths): `ag.scatter`, of only the indices within the lengths along their `axes`.
masked_scatter: ExtentOp = ExtentOp(
    "ag.masked_scatter",
    Kind.OTHER,
    _masked_scatter_type,
    _masked_scatter,
    _masked_scatter_derivative,
    is_linear=True,
    batching=_batched_masked_scatter,
    attributes={"axes": attr.AXES, "accumulate": attr.BOOLEAN},
    updates_part=True,
    formula=lambda x, update, *place, axes, accumulate: masking.scatter_within(
        x, update, *indices_and_lengths(place, axes), axes, accumulate
    ),
)
