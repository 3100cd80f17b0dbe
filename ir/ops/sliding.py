"""`unfold`, a view of sliding windows. A convolution is a product of it, and a pooling is a reduction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from agog.ir import attributes as attr
from agog.ir.errors import require
from agog.ir.graph import Value
from agog.ir.ops.creation import constant, index_constant
from agog.ir.ops.indexing import Span, take_slice, update_slice
from agog.ir.ops.views import View, over_leading_axes, reshaped
from agog.ir.primitive import Kind, each
from agog.ir.types import Shape, TensorType, resized


class Sliding(NamedTuple):
    """The sliding window along one axis: its size, stride and dilation, and the padding on each side.

    A negative padding drops elements.
    """

    size: int
    step: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        """How many elements the window spans, counting the gaps that dilation leaves."""
        return (self.size - 1) * self.dilation + 1

    def count(self, extent: int) -> int:
        """How many windows fit an axis of this size."""
        return window_count(self.before + extent + self.after, self.size, self.step, self.dilation)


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


def folded(g: Value, extent: int, axis: int, step: int, dilation: int) -> Value:
    """The VJP of `unfold`, which adds the windows back together, into an axis of this extent.

    It emits one slice update for each position in a window, or one for each window if there are fewer of
    those.
    """
    size, count = g.shape[axis : axis + 2]
    shape = *g.shape[:axis], extent, *g.shape[axis + 2 :]
    along, distance, span = (axis, dilation, Span(axis, count, step))
    if count < size:
        along, distance, span = axis + 1, step, Span(axis, size, dilation)
    total = constant(type=TensorType(g.dtype, shape), value=0)
    for number in range(g.shape[along]):
        part = take_slice(g, index_constant(number), spans=(Span(along, 1),))
        part = reshaped(part, resized(shape, axis, span.size))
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
    each(lambda g, r, x, axis, size, step, dilation: folded(g, x.shape[axis], axis, step, dilation)),
    is_linear=True,
    batching=over_leading_axes,
    restride=_unfold_strides,
    follow=lambda x, **_: None,
    attributes={"axis": attr.AXIS, "size": attr.INTEGER, "step": attr.INTEGER, "dilation": attr.INTEGER},
)


def padded(x: Value, widths: Sequence[tuple[int, int]], fill: float) -> Value:
    """Pad each of the last axes with `fill`, by its `(before, after)`. A negative width drops elements."""
    first, shape, kept, sources, targets = len(x.shape) - len(widths), list(x.shape), [], [], []
    for axis, (before, after) in enumerate(widths, first):
        shape[axis] += before + after
        kept.append(Span(axis, x.shape[axis] + min(before, 0) + min(after, 0)))
        sources.append(max(-before, 0))
        targets.append(max(before, 0))
    whole = TensorType(x.dtype, tuple(shape))
    if any(span.size <= 0 for span in kept):
        return constant(type=whole, value=fill)
    if any(width < 0 for pair in widths for width in pair):
        x = take_slice(x, *map(index_constant, sources), spans=tuple(kept))
    if any(width > 0 for pair in widths for width in pair):
        x = update_slice(
            constant(type=whole, value=fill), x, *map(index_constant, targets), spans=tuple(kept)
        )
    return x


def windows_of(x: Value, windows: Sequence[Sliding], fill: float) -> Value:
    """Pad the last axes with `fill`, and unfold each into two: the place in a window, and the window."""
    first = len(x.shape) - len(windows)
    x = padded(x, [(each.before, each.after) for each in windows], fill)
    for number, (size, step, dilation, _, _) in enumerate(windows):
        x = unfold(x, axis=first + 2 * number, size=size, step=step, dilation=dilation)
    return x
