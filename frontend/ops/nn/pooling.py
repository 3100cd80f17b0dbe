"""Poolings: reductions of the sliding windows of images in PyTorch's layout, (batch, channels, ...)."""

from __future__ import annotations

import functools
import math
import operator

from agog.frontend.dispatch.op import op
from agog.frontend.ops.creation import ones
from agog.frontend.ops.math.elementwise import clip, maximum, where
from agog.frontend.ops.nn.windows import Sizes, image_shape, per_axis, require_fit, sliding_windows
from agog.frontend.ops.promotion import as_floats, as_int, as_tensor, as_value
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.ops import Sliding
from agog.ir.types import Shape


def _rounded_up(window: Sliding, extent: int) -> Sliding:
    """For `ceil_mode`: pad the end for one last, partial window, unless it would start past the image."""
    spare = -(window.before + extent + window.after - window.span) % window.step
    longer = window._replace(after=window.after + spare)
    return longer if (longer.count(extent) - 1) * window.step < window.before + extent else window


def _pooling(
    rank: int,
    shape: Shape,
    size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> tuple[Sliding, ...]:
    widths = per_axis(padding, rank, "padding", 0)
    windows = sliding_windows(rank, size, size if stride is None else stride, widths, dilation)
    if any(2 * each.before > each.size for each in windows):
        raise ValueError(f"the padding, {padding}, may be at most half of the kernel's size, {size}")
    if 0 in shape[-rank:]:
        raise ValueError(f"images of the shape {shape} have nothing to pool")
    windows = tuple(map(_rounded_up, windows, shape[-rank:])) if ceil_mode else windows
    require_fit(windows, shape)
    return windows


def pooled(by: ops.Reduction, images: Tensor, windows: tuple[Sliding, ...]) -> Tensor:
    """Reduce each window of the last axes. The padding has no effect."""
    view = ops.windows_of(as_value(images), windows, by.identity(images.dtype.part))
    return traced(by(view, axes=tuple(range(images.ndim - len(windows), len(view.shape), 2))))


def _max_pool(
    rank: int,
    x: ArrayLike,
    size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Tensor:
    shape, images = image_shape(x, rank), as_tensor(x)
    windows = _pooling(rank, shape, size, stride, padding, dilation, ceil_mode)
    peaks = pooled(ops.reduce_max, images, windows)
    if images.dtype.is_float and any(each.after for each in windows):
        # In a window that is all -inf the padding ties too. Scaling makes up for its share of the gradient.
        inside = pooled(ops.reduce_sum, ones(shape[-rank:], images.dtype), windows)
        peaks *= where(peaks == -math.inf, math.prod(each.size for each in windows) / maximum(inside, 1), 1)
    return peaks


def _avg_pool(
    rank: int,
    x: ArrayLike,
    size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    shape = image_shape(x, rank)
    windows = _pooling(rank, shape, size, stride, padding, 1, ceil_mode)
    totals = pooled(ops.reduce_sum, as_floats(x), windows)
    if divisor is not None:
        if not as_int(divisor, "divisor_override"):
            raise ValueError("divisor_override cannot be 0")
        return totals / divisor

    def counted(axis: int, along: Sliding) -> Tensor | int:
        """How many elements of each window count, along one of the last axes."""
        margin = along.before if counts_padding else 0
        if along.after == margin == along.before:
            return along.size
        first = traced(ops.positions(totals.shape, totals.ndim + axis)) * along.step - along.before
        return clip(first + along.size, None, shape[axis] + margin) - clip(first, -margin, None)

    return totals / functools.reduce(operator.mul, map(counted, range(-rank, 0), windows))


@op
def max_pool1d(
    x: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """`max_pool2d` along one axis: `x` is `(batch, channels, length)`.

    Example:
        >>> ag.nn.max_pool1d([[1.0, 3.0, 4.0, 2.0]], 2)
        Tensor([[3., 4.]], dtype=float32)
    """
    return _max_pool(1, x, kernel_size, stride, padding, dilation, ceil_mode)


@op
def max_pool2d(
    x: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The greatest element of each window of an image.

    Elements that tie share the gradient equally, whereas PyTorch gives it all to one. Sizes are each one int,
    or a pair for the height and the width.

    Args:
        x: Images of shape `(batch, channels, height, width)`, or one image with no batch axis.
        kernel_size: The size of a window.
        stride: The distance between windows. By default it is their size, so that they do not overlap.
        padding: How much to add on each side, up to half of `kernel_size`. It is never chosen.
        dilation: The distance between the elements of a window.
        ceil_mode: Whether to keep a last window that runs over the edge.

    Example:
        >>> ag.nn.max_pool2d([[[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0]]], 2)
        Tensor([[[6., 8.]]], dtype=float32)
    """
    return _max_pool(2, x, kernel_size, stride, padding, dilation, ceil_mode)


@op
def max_pool3d(
    x: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """`max_pool2d` along three axes: `x` is `(batch, channels, depth, height, width)`.

    Example:
        >>> ag.nn.max_pool3d(ag.ones((1, 4, 4, 6)), 2).shape
        (1, 2, 2, 3)
    """
    return _max_pool(3, x, kernel_size, stride, padding, dilation, ceil_mode)


@op
def avg_pool1d(
    x: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`avg_pool2d` along one axis: `x` is `(batch, channels, length)`.

    Example:
        >>> ag.nn.avg_pool1d([[1.0, 3.0, 4.0, 2.0]], 2)
        Tensor([[2., 3.]], dtype=float32)
    """
    return _avg_pool(1, x, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


@op
def avg_pool2d(
    x: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of an image.

    Sizes are each one int, or a pair for the height and the width.

    Args:
        x: Images of shape `(batch, channels, height, width)`, or one image with no batch axis.
        kernel_size: The size of a window.
        stride: The distance between windows. By default it is their size, so that they do not overlap.
        padding: How many zeros to add on each side, up to half of `kernel_size`.
        ceil_mode: Whether to keep a last window that runs over the edge.
        count_include_pad: Whether the zeros of the padding count towards the divisor.
        divisor_override: What to divide each window's sum by, in place of its number of elements.

    Example:
        >>> ag.nn.avg_pool2d([[[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0]]], 2)
        Tensor([[[3.5, 5.5]]], dtype=float32)
    """
    return _avg_pool(2, x, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


@op
def avg_pool3d(
    x: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`avg_pool2d` along three axes: `x` is `(batch, channels, depth, height, width)`.

    Example:
        >>> ag.nn.avg_pool3d(ag.ones((1, 4, 4, 6)), 2).shape
        (1, 2, 2, 3)
    """
    return _avg_pool(3, x, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
