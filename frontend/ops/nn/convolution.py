"""2D convolution and pooling, on images in PyTorch's layout: (batch, channels, height, width).

Neither has a primitive of its own. Both start from `unfold`, a strided view of the sliding windows. A
convolution is then a matmul with the filters (im2col), and a pooling is a reduction.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from agog.frontend.dispatch.op import op
from agog.frontend.ops.creation import ones
from agog.frontend.ops.math.elementwise import clip, maximum, where
from agog.frontend.ops.promotion import (
    as_floats,
    as_int,
    as_items,
    as_tensor,
    as_value,
    common_dtype,
    inexact,
    shape_of,
)
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.ops import Span
from agog.ir.types import Shape

Pair: TypeAlias = int | Sequence[int]  # for the height and the width

_KERNEL_AXES = 2, 4  # the axes of `_windows` that lie within a window


class _WindowAxis(NamedTuple):
    """The sliding window along one axis: its size, stride and dilation, and the padding on each side."""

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
        return (self.before + extent + self.after - self.span) // self.step + 1

    def rounded_up(self, extent: int) -> _WindowAxis:
        """For `ceil_mode`: pad the end for one last, partial window, unless it would start past the image."""
        spare = -(self.before + extent + self.after - self.span) % self.step
        longer = self._replace(after=self.after + spare)
        return longer if (longer.count(extent) - 1) * self.step < self.before + extent else self


def _pair(given: Any, name: str, least: int) -> Shape:
    numbers = tuple([as_int(x, name) for x in as_items(given)])
    if len(numbers) not in (1, 2) or min(numbers) < least:
        raise ValueError(f"{name} must be one or two integers of at least {least}, not {given!r}")
    return numbers * (2 // len(numbers))


def _window_axes(size: Pair, stride: Pair, padding: Pair | str, dilation: Pair) -> list[_WindowAxis]:
    axes = _pair(size, "the kernel's size", 1), _pair(stride, "stride", 1), _pair(dilation, "dilation", 1)
    bare = [_WindowAxis(size, step, spacing, 0, 0) for size, step, spacing in zip(*axes, strict=True)]
    if not isinstance(padding, str):
        return [
            x._replace(before=n, after=n) for x, n in zip(bare, _pair(padding, "padding", 0), strict=True)
        ]
    if padding == "valid":
        return bare
    if padding != "same":
        raise ValueError(f"padding is a number, a pair, 'valid' or 'same', not {padding!r}")
    if any(x.step != 1 for x in bare):
        raise ValueError(f"padding='same' needs a stride of 1, not {stride}")
    return [x._replace(before=(x.span - 1) // 2, after=x.span // 2) for x in bare]


def _image_shape(x: ArrayLike) -> Shape:
    shape = shape_of(x)
    if len(shape) not in (3, 4):
        raise ValueError(
            f"x needs the shape (batch, channels, height, width), or its last three, not {shape}"
        )
    return shape


def _windows(images: Tensor, sliding: Sequence[_WindowAxis], fill: float) -> Value:
    """Pad the images with `fill`, and return a view of their sliding windows.

    Its shape is (batch, channels, window height, output rows, window width, output columns).
    """
    x = ops.reshaped(as_value(images), (1, 1, *images.shape)[-4:])
    sizes = [each.before + size + each.after for each, size in zip(sliding, x.shape[2:], strict=True)]
    if any(size < each.span for each, size in zip(sliding, sizes, strict=True)):
        raise ValueError(
            f"a window that spans {tuple(each.span for each in sliding)} does not fit images of the shape "
            f"{images.shape}, which measure {tuple(sizes)} with their padding"
        )
    if (padded := x.type._replace(shape=(*x.shape[:2], *sizes))) != x.type:
        starts = [ops.index_constant(each.before) for each in sliding]
        spans = Span(2, x.shape[2]), Span(3, x.shape[3])
        x = ops.update_slice(ops.constant(type=padded, value=fill), x, *starts, spans=spans)
    for axis, each in zip(_KERNEL_AXES, sliding, strict=True):
        x = ops.unfold(x, axis=axis, size=each.size, step=each.step, dilation=each.dilation)
    return x


def _restore_rank(result: Value, shape: Shape) -> Tensor:
    """The result without its batch axis, if the input, of this `shape`, had none."""
    return traced(ops.reshaped(result, result.shape[-len(shape) :]))


def _conv_as_matmul(windows: Value, weight: Value, groups: int) -> Value:
    """A convolution as one matmul for each group: its filters times the windows of the whole batch."""
    batch, _, _, rows, _, columns = windows.shape
    filters, k = weight.shape[0], math.prod(weight.shape[1:])
    leading = (groups,) * (groups > 1)
    windows = ops.reshaped(
        ops.transposed(windows, (1, *_KERNEL_AXES, 0, 3, 5)), (*leading, k, batch * rows * columns)
    )
    product = ops.matmul(ops.reshaped(weight, (*leading, filters // groups, k)), windows)
    if batch == 1:  # A transpose would stop later ops from fusing into the matmul's epilogue.
        return ops.reshaped(product, (1, filters, rows, columns))
    return ops.transposed(ops.reshaped(product, (filters, batch, rows, columns)), (1, 0, 2, 3))


def _depthwise_conv(windows: Value, weight: Value) -> Value:
    """A depthwise convolution, as an elementwise product and a sum.

    Each channel has just one filter, so the copy of the windows that a matmul needs would be read only once.
    """
    channels, _, height, width = weight.shape
    factors = ops.stretched(ops.reshaped(weight, (1, channels, height, 1, width, 1)), windows.shape)
    return ops.reduce_sum(windows * factors, axes=_KERNEL_AXES)


@op
def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """The 2D convolution of images with filters, as in PyTorch: the filters are not flipped.

    `stride`, `padding` and `dilation` are each one int, or a pair for the height and the width.

    Args:
        x: Images of shape `(batch, channels, height, width)`, or one image with no batch axis.
        weight: Filters of shape `(filters, channels // groups, kernel_height, kernel_width)`.
        bias: One number for each filter, or None.
        stride: The distance between windows.
        padding: How many zeros to add on each side; or "valid" for none; or "same" to keep the size, which
            needs a stride of 1.
        dilation: The distance between the elements of a window.
        groups: Into how many groups the channels and the filters are split. A filter sees only its own group.

    Returns:
        A tensor of shape `(batch, filters, rows, columns)`, with no batch axis if `x` has none.

    Example:
        >>> image = ag.asarray([[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]])
        >>> ag.nn.conv2d(image, ag.ones((1, 1, 2, 2)))
        Tensor([[[12., 16.]]], dtype=float32)
    """
    shape, kernel = _image_shape(x), shape_of(weight)
    if (groups := as_int(groups, "groups")) < 1:
        raise ValueError(f"groups must be at least 1, not {groups}")
    if len(kernel) != 4 or kernel[1] * groups != shape[-3] or kernel[0] % groups:
        raise ValueError(
            f"images of the shape {shape} in {groups} groups need a weight of the shape (a multiple of "
            f"{groups}, {shape[-3]} / {groups}, height, width), not {kernel}"
        )
    if bias is not None and shape_of(bias) != kernel[:1]:
        raise ValueError(f"a weight of the shape {kernel} needs a bias of {kernel[:1]}, not {shape_of(bias)}")
    dtype = inexact(common_dtype(*(each for each in (x, weight, bias) if each is not None)))
    precise = dtype if bias is None else dtype.wide  # float16 and bfloat16 are rounded after the bias.
    windows = _windows(as_tensor(x, precise), _window_axes(kernel[2:], stride, padding, dilation), 0)
    filters, is_depthwise = as_value(weight, precise), kernel[:2] == (groups, 1)
    y = _restore_rank(
        _depthwise_conv(windows, filters) if is_depthwise else _conv_as_matmul(windows, filters, groups),
        shape,
    )
    return y if bias is None else as_tensor(y + as_tensor(bias, precise)[:, None, None], dtype)


def _pooling(
    shape: Shape, size: Pair, stride: Pair | None, padding: Pair, dilation: Pair, ceil_mode: bool
) -> list[_WindowAxis]:
    sliding = _window_axes(size, size if stride is None else stride, _pair(padding, "padding", 0), dilation)
    if any(2 * each.before > each.size for each in sliding):
        raise ValueError(f"the padding, {padding}, may be at most half of the kernel's size, {size}")
    if 0 in shape[-2:]:
        raise ValueError(f"images of the shape {shape} have nothing to pool")
    return list(map(_WindowAxis.rounded_up, sliding, shape[-2:])) if ceil_mode else sliding


@op
def max_pool2d(
    x: ArrayLike,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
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
    shape, images = _image_shape(x), as_tensor(x)
    sliding = _pooling(shape, kernel_size, stride, padding, dilation, ceil_mode)
    windows = _windows(images, sliding, ops.reduce_max.identity(images.dtype.part))
    peaks = traced(ops.reduce_max(windows, axes=_KERNEL_AXES))
    if images.dtype.is_float and any(each.after for each in sliding):
        # In a window that is all -inf the padding ties too. Scaling makes up for its share of the gradient.
        inside = ops.reduce_sum(_windows(ones(shape[-2:], images.dtype), sliding, 0), axes=_KERNEL_AXES)
        peaks *= where(peaks == -math.inf, sliding[0].size * sliding[1].size / maximum(traced(inside), 1), 1)
    return _restore_rank(as_value(peaks), shape)


@op
def avg_pool2d(
    x: ArrayLike,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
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
    shape = _image_shape(x)
    sliding = _pooling(shape, kernel_size, stride, padding, 1, ceil_mode)
    totals = _restore_rank(ops.reduce_sum(_windows(as_floats(x), sliding, 0), axes=_KERNEL_AXES), shape)
    if divisor_override is not None:
        if not as_int(divisor_override, "divisor_override"):
            raise ValueError("divisor_override cannot be 0")
        return totals / divisor_override

    def counted(axis: int, along: _WindowAxis) -> Tensor | int:
        """How many elements of each window count, along one of the last two axes."""
        margin = along.before if count_include_pad else 0
        if along.after == margin == along.before:
            return along.size
        first = traced(ops.positions(totals.shape, totals.ndim + axis)) * along.step - along.before
        return clip(first + along.size, None, shape[axis] + margin) - clip(first, -margin, None)

    return totals / (counted(-2, sliding[0]) * counted(-1, sliding[1]))
