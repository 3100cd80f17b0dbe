"""Lowers convolutions and their gradients to products of sliding windows.

Each becomes a *contraction*: a matmul whose first operand is a view of overlapping windows, with several axes
for its rows and several for its depth. The CPU has a kernel that reads those in place, `kernel.contract`.
Elsewhere they are copied into a matrix first (im2col).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agog.ir import kernel, ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.ops import Sliding, Span
from agog.ir.types import Shape, TensorType
from agog.passes.rewriting import rewrite_graph

_SPACE = 3  # the first axis of an image, after those of the batch, the groups and the channels

# The gradient of fewer weights than this would keep too few threads busy, so it is computed for each image
# and then summed.
_FEW_WEIGHTS = 1 << 16
_MANY_GROUPS = 16  # This many groups, of one filter each, keep the threads busy without that split.

_FEW_FEATURES = 4  # This few would leave most of a vector idle. A matmul has a strategy for that case.
_MANY_POINTS = 128  # An image with fewer is too small for a matmul of its own, so its batch shares one.


def lower_convolutions(graph: Graph) -> Graph:
    """Turn each convolution into a contraction of its windows, which the CPU reads in place.

    Before:

        func (%0: tensor<1x1x1x5xf32>, %1: tensor<1x2x1x3xf32>) {
          %2 = ag.convolve %0, %1 {windows = [{size = 3, step = 1, dilation = 1, before = 0, after = 0}],
              extents = [5]} : tensor<1x1x2x3xf32>
          return %2
        }

    After:

        func (%0: tensor<1x1x1x5xf32>, %1: tensor<1x2x1x3xf32>) {
          %2 = ag.unfold %0 {axis = 3, size = 3, step = 1, dilation = 1} : tensor<1x1x1x3x3xf32>
          %3 = ag.transpose %2 {axes = [0, 1, 4, 2, 3]} : tensor<1x1x3x1x3xf32>
          %4 = kernel.contract %3, %1 {batch = 1} : tensor<1x1x2x3xf32>
          return %4
        }
    """
    return _lowered(graph, in_place=True)


def unfold_convolutions(graph: Graph) -> Graph:
    """Turn each convolution into a matmul of a copy of its windows, for a target with no `kernel.contract`.

    Before:

        func (%0: tensor<1x1x1x5xf32>, %1: tensor<1x2x1x3xf32>) {
          %2 = ag.convolve %0, %1 {windows = [{size = 3, step = 1, dilation = 1, before = 0, after = 0}],
              extents = [5]} : tensor<1x1x2x3xf32>
          return %2
        }

    After:

        func (%0: tensor<1x1x1x5xf32>, %1: tensor<1x2x1x3xf32>) {
          %2 = ag.unfold %0 {axis = 3, size = 3, step = 1, dilation = 1} : tensor<1x1x1x3x3xf32>
          %3 = ag.transpose %2 {axes = [0, 1, 4, 2, 3]} : tensor<1x1x3x1x3xf32>
          %4 = ag.transpose %3 {axes = [1, 3, 4, 0, 2]} : tensor<1x1x3x1x3xf32>
          %5 = ag.reshape %4 {shape = [3, 3]} : tensor<3x3xf32>
          %6 = ag.reshape %1 {shape = [2, 3]} : tensor<2x3xf32>
          %7 = ag.matmul %6, %5 : tensor<2x3xf32>
          %8 = ag.reshape %7 {shape = [1, 1, 2, 3]} : tensor<1x1x2x3xf32>
          return %8
        }
    """
    return _lowered(graph, in_place=False)


def _lowered(graph: Graph, in_place: bool) -> Graph:
    if not any(isinstance(op.primitive, ops.Convolution) for op in graph.ops):
        return graph
    return rewrite_graph(graph, _Lowering(in_place).rule)


class _Phases(NamedTuple):
    """Along one axis of a transposed convolution: the phases that meet the same number of weights.

    An element of the padded images lies in a *period* of one stride, and its *phase* is its place in that.
    All elements of one phase meet the same weights, so they are a plain convolution of the maps.
    """

    first: int
    number: int
    start: int  # the first period in which one of them is not padding, counted from the first element's
    window: Sliding  # of that convolution, which gives the periods from `start` on


def _phases(window: Sliding, extent: int) -> Iterator[_Phases]:
    fewest, longer = divmod(window.size, window.step)
    for first, number, taps in (0, longer, fewest + 1), (longer, window.step - longer, fewest):
        start = -((first + number - 1 - window.before) // window.step)
        stop = (window.before + extent - 1 - first) // window.step + 1
        if number and taps and start < stop:
            padding = (taps - 1) * window.dilation - start, stop - window.count(extent)
            yield _Phases(
                first,
                number,
                start - window.before // window.step,
                Sliding(taps, 1, window.dilation, *padding),
            )


def _alternating(first: int, rank: int) -> range:
    return range(first, first + 2 * rank, 2)


def _cut(x: Value, start: int, span: Span) -> Value:
    if span.step == 1 and span.size == x.shape[span.axis]:
        return x
    return ops.take_slice(x, ops.index_constant(start), spans=(span,))


def _is_pointwise(images: Value, windows: Sequence[Sliding]) -> bool:
    """Whether each image is a matrix of its windows already, and a matmul of its own."""
    is_plain = all(each == Sliding(1, 1, each.dilation, 0, 0) for each in windows)
    return is_plain and images.shape[2] > 1 and math.prod(images.shape[_SPACE:]) >= _MANY_POINTS


def _has_runs(windows: Sequence[Sliding]) -> bool:
    """Whether neighbouring windows are close enough for vectors to lie along the image's lines."""
    return windows[-1].step <= 2


def _as_matrices(x: Value) -> Value:
    return ops.reshaped(x, (*x.shape[:_SPACE], math.prod(x.shape[_SPACE:])))


class _Lowering:
    def __init__(self, in_place: bool) -> None:
        self._in_place = in_place
        self._views: dict[tuple[Value, Sequence[Sliding]], Value] = {}

    def rule(self, op: Operation) -> Value | None:
        if not isinstance(op.primitive, ops.Convolution):
            return None
        (a, b), windows = op.operands, op.attrs["windows"]
        if any(0 in x.shape for x in (a, b, op.result)):
            return ops.zeros_like(op.result)
        if op.primitive is ops.convolve:
            return self._convolved(a, b, windows)
        if op.primitive is ops.filter_gradient:
            return self._filter_gradient(a, b, windows)
        if any(each.step > 1 and each.dilation > 1 for each in windows):
            return self._overlap_added(a, b, windows, op.result.type)
        return self._by_phases(a, b, windows, op.attrs["extents"])

    def _windows(self, images: Value, windows: Sequence[Sliding]) -> Value:
        """A convolution and the gradient of its filters share one padded copy of the images."""
        if (images, windows) not in self._views:
            self._views[images, windows] = ops.windows_of(images, windows, 0)
        return self._views[images, windows]

    def _convolved(self, images: Value, filters: Value, windows: Sequence[Sliding]) -> Value:
        rank = len(windows)
        if _is_pointwise(images, windows):
            matrix = ops.stretched(
                ops.reshaped(filters, filters.shape[:_SPACE]), (images.shape[0], *filters.shape[:_SPACE])
            )
            product = ops.matmul(matrix, _as_matrices(images))
            return ops.reshaped(product, (*product.shape[:_SPACE], *images.shape[_SPACE:]))
        order = 0, 1, *_alternating(_SPACE + 1, rank), 2, *_alternating(_SPACE, rank)
        view = ops.transposed(self._windows(images, windows), order)
        return self._contract(view, filters, 1, _has_runs(windows))

    def _filter_gradient(self, images: Value, maps: Value, windows: Sequence[Sliding]) -> Value:
        view, rank = self._windows(images, windows), len(windows)
        taps, places = _alternating(_SPACE, rank), _alternating(_SPACE + 1, rank)
        shape = *maps.shape[1:3], images.shape[2], *(each.size for each in windows)
        is_split = math.prod(shape) < min(_FEW_WEIGHTS, 4 * math.prod(maps.shape[1:]))
        is_split = is_split and not (shape[1] == 1 and shape[0] >= _MANY_GROUPS)
        if self._in_place and is_split and not images.dtype.is_half:
            if _is_pointwise(images, windows) and shape[1] <= _FEW_FEATURES:
                parts = ops.matmul(_as_matrices(maps), ops.matrix_transpose(_as_matrices(images)))
                return ops.reshaped(ops.reduce_sum(parts, axes=(0,)), shape)
            view = ops.transposed(view, (0, 1, 2, *taps, *places))
            parts = self._contract(ops.reshaped(view, (1, *view.shape)), maps, 2, _has_runs(windows))
            return ops.reduce_sum(ops.reshaped(parts, parts.shape[1:]), axes=(0,))
        view = ops.transposed(view, (1, 2, *taps, 0, *places))
        maps = ops.transposed(maps, (1, 2, 0, *range(_SPACE, _SPACE + rank)))
        return ops.reshaped(
            self._contract(ops.reshaped(view, (1, *view.shape)), maps, 1, _has_runs(windows)), shape
        )

    def _by_phases(self, filters: Value, maps: Value, windows: Sequence[Sliding], extents: Shape) -> Value:
        """A transposed convolution that multiplies by no inserted zeros. Each phase is a feature."""
        rank, leading = len(windows), (*maps.shape[:2], filters.shape[2])
        axes, pairs = range(_SPACE, _SPACE + rank), list(zip(windows, extents, strict=True))
        periods = [(each.before % each.step + extent - 1) // each.step + 1 for each, extent in pairs]
        shape = (
            *leading,
            *(n for each, count in zip(windows, periods, strict=True) for n in (count, each.step)),
        )
        whole = ops.constant(type=TensorType(maps.dtype, shape), value=0)
        kinds = [list(_phases(*pair)) for pair in pairs]
        # All share one padded copy of the maps.
        widths = [
            (max([0, *(x.window.before for x in each)]), max([0, *(x.window.after for x in each)]))
            for each in kinds
        ]
        maps = ops.padded(maps, widths, 0)
        for chosen in itertools.product(*kinds):
            plain = [
                x.window._replace(before=x.window.before - before, after=x.window.after - after)
                for x, (before, after) in zip(chosen, widths, strict=True)
            ]
            part = self._convolved(maps, _phase_filters(filters, windows, chosen), tuple(plain))
            part = ops.reshaped(part, (*leading, *(x.number for x in chosen), *part.shape[_SPACE:]))
            part = ops.transposed(part, (0, 1, 2, *(at for axis in axes for at in (axis + rank, axis))))
            if part.shape == shape:
                whole = part
            else:
                starts = [ops.index_constant(at) for x in chosen for at in (x.start, x.first)]
                spans = tuple(map(Span, itertools.count(_SPACE), part.shape[_SPACE:]))
                whole = ops.update_slice(whole, part, *starts, spans=spans)
        lengths = [count * each.step for each, count in zip(windows, periods, strict=True)]
        whole = ops.reshaped(whole, (*leading, *lengths))
        for axis, (each, extent) in zip(axes, pairs, strict=True):
            whole = _cut(whole, each.before % each.step, Span(axis, extent))
        return whole

    def _overlap_added(
        self, filters: Value, maps: Value, windows: Sequence[Sliding], images: TensorType
    ) -> Value:
        """Any transposed convolution: compute each window of the images, and add them up (col2im)."""
        rank, (groups, features, *window) = len(windows), filters.shape
        columns = ops.transposed(ops.reshaped(filters, (groups, features, math.prod(window))), (0, 2, 1))
        parts = self._contract(ops.transposed(maps, (0, 1, *range(_SPACE, _SPACE + rank), 2)), columns, 1)
        parts = ops.reshaped(parts, (*maps.shape[:2], *window, *maps.shape[_SPACE:]))
        order = (at for axis in range(_SPACE, _SPACE + rank) for at in (axis, axis + rank))
        whole = ops.transposed(parts, (0, 1, 2, *order))
        for axis, (each, extent) in enumerate(zip(windows, images.shape[_SPACE:], strict=True), _SPACE):
            whole = ops.folded(whole, each.before + extent + each.after, axis, each.step, each.dilation)
        return ops.padded(whole, [(-each.before, -each.after) for each in windows], 0)

    def _contract(self, a: Value, b: Value, batch: int, has_runs: bool = False) -> Value:
        """`kernel.contract`, or other ops that give the same."""
        result = kernel.contract.infer(a.type, b.type, batch=batch)
        assert isinstance(result, TensorType)
        shared, columns, depth = b.shape[:batch], b.shape[batch], b.shape[batch + 1 :]
        first_depth = len(a.shape) - len(depth)
        has_kernel = self._in_place and not a.dtype.is_half
        if columns == 1 and shared[-1] > 1 and not (has_kernel and has_runs):  # as in a depthwise convolution
            shape = 1, *shared, *[1] * (first_depth - batch - 1), *depth
            wide = [ops.convert(x, dtype=x.dtype.wide) if x.dtype.is_half else x for x in (a, b)]
            terms = wide[0] * ops.stretched(ops.reshaped(wide[1], shape), a.shape)
            total = ops.reduce_sum(terms, axes=tuple(range(first_depth, len(a.shape))))
            return ops.reshaped(ops.convert(total, dtype=a.dtype) if a.dtype.is_half else total, result.shape)
        if has_kernel:
            return kernel.contract(a, b, batch=batch)
        rows = a.shape[0], *a.shape[batch + 1 : first_depth]
        order = *range(1, batch + 1), *range(first_depth, len(a.shape)), 0, *range(batch + 1, first_depth)
        leading = tuple([size for size in shared if size != 1])
        matrix = ops.reshaped(ops.transposed(a, order), (*leading, math.prod(depth), math.prod(rows)))
        product = ops.matmul(ops.reshaped(b, (*leading, columns, math.prod(depth))), matrix)
        if rows[0] == 1:  # A transpose would stop later ops from fusing into the matmul's epilogue.
            return ops.reshaped(product, result.shape)
        order = batch + 1, *range(batch + 1), *range(batch + 2, len(result.shape))
        return ops.transposed(ops.reshaped(product, (*shared, columns, *rows)), order)


def _phase_filters(filters: Value, windows: Sequence[Sliding], chosen: Sequence[_Phases]) -> Value:
    """The weights that some phases meet, reversed. There is a filter for each channel and phase."""
    groups, features, channels = filters.shape[:_SPACE]
    for axis, each, (first, count, _, (taps, *_)) in zip(itertools.count(_SPACE, 2), windows, chosen):
        filters = _cut(filters, first, Span(axis, (taps - 1) * each.step + count))
        filters = ops.unfold(filters, axis=axis, size=count, step=each.step, dilation=1)
        filters = _cut(filters, taps - 1, Span(axis + 1, taps, -1))
    order = 0, 2, *_alternating(_SPACE, len(chosen)), 1, *_alternating(_SPACE + 1, len(chosen))
    columns = channels * math.prod(each.number for each in chosen)
    return ops.reshaped(
        ops.transposed(filters, order), (groups, columns, features, *(x.window.size for x in chosen))
    )
