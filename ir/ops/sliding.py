"""`unfold`, a view of sliding windows. A convolution is a matmul of it, and a pooling
is a reduction of it."""

from __future__ import annotations

from typing import Any

import numpy as np

from agog.ir import attributes as attr
from agog.ir.errors import require
from agog.ir.graph import Value
from agog.ir.ops.creation import index_constant, zeros_like
from agog.ir.ops.indexing import Span, take_slice, update_slice
from agog.ir.ops.views import View, over_leading_axes, reshaped
from agog.ir.primitive import Kind, each
from agog.ir.types import Shape, TensorType, resized


def window_count(extent: int, size: int, step: int, dilation: int) -> int:
    return (extent - (size - 1) * dilation - 1) // step + 1


def _unfold_type(x: TensorType, *, axis: int, size: int, step: int, dilation: int) -> TensorType:
    require(0 <= axis < len(x.shape) and min(size, step, dilation) > 0, "a window is malformed")
    count = window_count(x.shape[axis], size, step, dilation)
    require(count > 0, "the window is longer than its axis")
    return TensorType(x.dtype, (*x.shape[:axis], size, count, *x.shape[axis + 1 :]))


def _unfold(x: Any, *, axis: int, size: int, step: int, dilation: int) -> Any:
    count = window_count(x.shape[axis], size, step, dilation)
    return np.take(x, np.arange(size)[:, None] * dilation + np.arange(count) * step, axis)


def _unfold_strides(x: TensorType, *, axis: int, size: int, step: int, dilation: int) -> Shape:
    strides = x.layout
    return (*strides[:axis], strides[axis] * dilation, strides[axis] * step, *strides[axis + 1 :])


def _fold(g: Value, r: Value, x: Value, *, axis: int, size: int, step: int, dilation: int) -> Value:
    """The VJP of `unfold`, which adds the windows back together.

    It emits one slice update for each position in a window, or one for each window if there are fewer of
    those.
    """
    count = g.shape[axis + 1]
    along, distance, span = (axis, dilation, Span(axis, count, step))
    if count < size:
        along, distance, span = axis + 1, step, Span(axis, size, dilation)
    total = zeros_like(x)
    for number in range(g.shape[along]):
        part = take_slice(g, index_constant(number), spans=(Span(along, 1),))
        part = reshaped(part, resized(x.shape, axis, span.size))
        start = index_constant(number * distance)
        if any(back * distance % span.step == 0 for back in range(1, number + 1)):  # Updates overlap.
            part = take_slice(total, start, spans=(span,)) + part
        total = update_slice(total, part, start, spans=(span,))
    return total


# The axis becomes two: element `[i, j]` of those is element `i * dilation + j * step`, for `size` values of
# `i` and as many of `j` as fit.
unfold = View(
    "ag.unfold",
    Kind.VIEW,
    _unfold_type,
    _unfold,
    each(_fold),
    is_linear=True,
    batching=over_leading_axes,
    restride=_unfold_strides,
    follow=lambda x, **_: None,
    attributes={"axis": attr.AXIS, "size": attr.INTEGER, "step": attr.INTEGER, "dilation": attr.INTEGER},
)
