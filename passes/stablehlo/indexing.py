"""StableHLO rules for the ops that create, move and select elements."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

from agog.ir import ops
from agog.ir.attributes import Numbers
from agog.ir.dtypes import boolean, i64
from agog.ir.types import Shape, TensorType
from agog.passes.stablehlo import syntax
from agog.passes.stablehlo.builder import (
    HloValue,
    HloValues,
    Rules,
    apply,
    combiner,
    constant,
    emit,
    index,
    positions,
)
from agog.passes.stablehlo.elementwise import is_nan


def _iota(*, shape: Shape, steps: Shape) -> HloValue:
    terms = [(positions(shape, axis), step) for axis, step in enumerate(steps) if step and shape[axis] > 1]
    scaled = [x if step == 1 else x * step for x, step in terms]
    return functools.reduce(operator.add, scaled) if scaled else constant(TensorType(i64, shape), 0)


def _literal(*, type: TensorType, values: Numbers) -> HloValue:
    text = syntax.elements(values.array.reshape(type.shape)[()], type.dtype)
    return emit("constant", [], type, value=f"dense<{text}> : {syntax.tensor(type)}")


def concat(*parts: HloValue, axis: int) -> HloValue:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    filled = [part for part in parts if part.type.size]
    if len(filled) == 1:
        return filled[0]
    return emit("concatenate", filled, TensorType(parts[0].dtype, tuple(shape)), dimension=f"{axis} : i64")


def box(x: HloValue, corner: Sequence[HloValue | int], shape: Shape) -> HloValue:
    """The part of `x` that starts at `corner` and has this shape."""
    if shape == x.shape:
        return x
    known = tuple([at for at in corner if isinstance(at, int)])
    if len(known) < len(corner):
        return emit("dynamic_slice", [x, *map(index, corner)], TensorType(x.dtype, shape), slice_sizes=shape)
    ends, type = tuple(map(operator.add, known, shape)), TensorType(x.dtype, shape)
    return emit("slice", [x], type, start_indices=known, limit_indices=ends, strides=(1,) * len(shape))


def _with_box(x: HloValue, corner: Sequence[HloValue | int], part: HloValue) -> HloValue:
    return emit("dynamic_update_slice", [x, part, *map(index, corner)], x.type)


def line(x: HloValue, axis: int, at: HloValue) -> HloValue:
    """The elements at one index along `axis`, which keeps a size of 1."""
    corner: list[HloValue | int] = [0] * len(x.shape)
    shape = list(x.shape)
    corner[axis], shape[axis] = at, 1
    return box(x, corner, tuple(shape))


def with_line(x: HloValue, axis: int, at: HloValue, new: HloValue) -> HloValue:
    corner: list[HloValue | int] = [0] * len(x.shape)
    corner[axis] = at
    return _with_box(x, corner, new)


def _from_end(at: HloValue, size: int) -> HloValue:
    return (at < 0).select(at + size, at)


def _bounds(
    x: HloValue, starts: HloValues, spans: Sequence[ops.Span]
) -> tuple[list[HloValue | int], Shape, Shape]:
    """The corner and shape of the least box around a slice, and the slice's strides in it."""
    corner: list[HloValue | int] = [0] * len(x.shape)
    shape, strides = list(x.shape), [1] * len(x.shape)
    for start, span in zip(starts, spans, strict=True):
        extent = x.shape[span.axis]
        low, high = span.start_limits(extent)  # With a negative step, the span reaches back by `low`.
        if start.known is None:
            first = _from_end(start, extent).clamp(low, high)
            corner[span.axis] = first - low if low else first
        else:
            corner[span.axis] = span.clamp(start.known, extent) - low
        strides[span.axis] = abs(span.step) if span.size > 1 else 1
        shape[span.axis] = (span.size - 1) * strides[span.axis] + 1
    return corner, tuple(shape), tuple(strides)


def _reversed(x: HloValue, spans: Sequence[ops.Span]) -> HloValue:
    axes = tuple(sorted(span.axis for span in spans if span.step < 0))
    return emit("reverse", [x], x.type, dimensions=axes) if axes else x


def _slice(x: HloValue, *starts: HloValue, spans: Sequence[ops.Span]) -> HloValue:
    corner, shape, strides = _bounds(x, starts, spans)
    part = box(x, corner, shape)
    type = TensorType(x.dtype, tuple([-(-size // step) for size, step in zip(shape, strides, strict=True)]))
    if type != part.type:
        zeros = (0,) * len(shape)
        part = emit("slice", [part], type, start_indices=zeros, limit_indices=shape, strides=strides)
    return _reversed(part, spans)


def _update_slice(x: HloValue, update: HloValue, *starts: HloValue, spans: Sequence[ops.Span]) -> HloValue:
    if not update.type.size:
        return x
    corner, shape, strides = _bounds(x, starts, spans)

    def spaced(part: HloValue) -> HloValue:
        operands, zeros = [part, constant(TensorType(part.dtype, ()), 0)], (0,) * len(shape)
        type, gaps = TensorType(part.dtype, shape), tuple([stride - 1 for stride in strides])
        return emit(
            "pad", operands, type, edge_padding_low=zeros, edge_padding_high=zeros, interior_padding=gaps
        )

    update = _reversed(update, spans)
    if update.shape != shape:
        is_written = spaced(constant(TensorType(boolean, update.shape), True))
        update = is_written.select(spaced(update), box(x, corner, shape))
    return _with_box(x, corner, update)


def _unfold(x: HloValue, *, axis: int, size: int, step: int, dilation: int) -> HloValue:
    span = ops.Span(axis, ops.window_count(x.shape[axis], size, step, dilation), step)
    taps = [_slice(x, index(tap * dilation), spans=[span]) for tap in range(size)]
    return concat(*taps, axis=axis).reshape((*x.shape[:axis], size, span.size, *x.shape[axis + 1 :]))


def _coordinates(x: HloValue, indices: HloValues) -> HloValue:
    """A row of coordinates for each index. A scatter would skip those out of bounds, so they are clamped."""
    columns = [at.clamp(0, size - 1) for at, size in zip(indices, x.shape, strict=False)]
    return concat(*(column.reshape((column.type.size, 1)) for column in columns), axis=1)


def _read(x: HloValue, coordinates: HloValue) -> HloValue:
    length, rank = coordinates.shape
    axes, rest = list(range(rank)), x.shape[rank:]
    numbers = syntax.structure(
        "gather",
        offset_dims=list(range(1, 1 + len(rest))),
        collapsed_slice_dims=axes,
        start_index_map=axes,
        index_vector_dim=1,
    )
    type = TensorType(x.dtype, (length, *rest))
    return emit("gather", [x, coordinates], type, dimension_numbers=numbers, slice_sizes=(1,) * rank + rest)


def _write(
    x: HloValue, coordinates: HloValue, rows: HloValue, combine: Callable[[HloValue, HloValue], HloValue]
) -> HloValue:
    axes = list(range(coordinates.shape[1]))
    numbers = syntax.structure(
        "scatter",
        update_window_dims=list(range(1, len(rows.shape))),
        inserted_window_dims=axes,
        scatter_dims_to_operand_dims=axes,
        index_vector_dim=1,
    )
    body = combiner(x.dtype, combine)
    return emit("scatter", [x, coordinates, rows], x.type, body, scatter_dimension_numbers=numbers)


def gather(x: HloValue, *indices: HloValue) -> HloValue:
    shape = indices[0].shape + x.shape[len(indices) :]
    return (
        _read(x, _coordinates(x, indices)).reshape(shape)
        if x.type.size
        else constant(TensorType(x.dtype, shape), 0)
    )


def _scatter(x: HloValue, update: HloValue, *indices: HloValue, accumulate: bool) -> HloValue:
    if not update.type.size:
        return x
    coordinates, length = _coordinates(x, indices), math.prod(indices[0].shape)
    rows = update.reshape((length, *x.shape[len(indices) :]))
    if accumulate:
        return _write(x, coordinates, rows, operator.or_ if x.dtype is boolean else operator.add)
    if length > 1:  # Writes come in any order, so all those to one place must bring the row of the last.
        zeros = constant(TensorType(i64, x.shape[: len(indices)]), 0)
        last = _write(zeros, coordinates, positions((length,), 0), functools.partial(apply, "maximum"))
        rows = _read(rows, _read(last, coordinates).reshape((length, 1)))
    return _write(x, coordinates, rows, lambda old, new: new)


def _combining_scatter(x: HloValue, update: HloValue, *indices: HloValue, by: ops.Reduction) -> HloValue:
    """As in a reduction, XLA's maximum need not give NaN, so a second scatter writes those."""
    if not update.type.size:
        return x
    coordinates = _coordinates(x, indices)
    rows = update.reshape((math.prod(indices[0].shape), *x.shape[len(indices) :]))
    found = _write(x, coordinates, rows, functools.partial(apply, by.combine.name.removeprefix("ag.")))
    if by.rounds or not x.dtype.is_float:
        return found
    return _write(is_nan(x), coordinates, is_nan(rows), operator.or_).select(math.nan, found)


def _check_index(at: HloValue, *, size: int, wraps: bool, **_: object) -> HloValue:
    """StableHLO cannot raise an error, so an index out of bounds becomes the nearest that is not."""
    return (_from_end(at, size) if wraps else at).clamp(0, max(size - 1, 0))


RULES: Rules = {
    ops.constant: constant,
    ops.iota: _iota,
    ops.literal: _literal,
    ops.reshape: HloValue.reshape,
    ops.transpose: HloValue.transpose,
    ops.broadcast: HloValue.broadcast,
    ops.concat: concat,
    ops.take_slice: _slice,
    ops.update_slice: _update_slice,
    ops.unfold: _unfold,
    ops.gather: gather,
    ops.scatter: _scatter,
    ops.combining_scatter: _combining_scatter,
    ops.check_index: _check_index,
}
