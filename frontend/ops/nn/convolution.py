"""Convolutions and transposed convolutions, on images in PyTorch's layout: (batch, channels, ...)."""

from __future__ import annotations

import math

from agog.frontend.dispatch.op import op
from agog.frontend.ops.nn.windows import (
    AXIS_NAMES,
    Sizes,
    image_shape,
    per_axis,
    require_fit,
    sliding_windows,
)
from agog.frontend.ops.promotion import as_int, as_tensor, as_value, common_dtype, inexact, shape_of
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.types import Shape


def _as_groups(groups: int) -> int:
    if (groups := as_int(groups, "groups")) < 1:
        raise ValueError(f"groups must be at least 1, not {groups}")
    return groups


def _grouped(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None, groups: int) -> tuple[Value, Value]:
    """`x` and `weight` as the primitives take them: in one dtype, with an axis for the groups."""
    shape, kernel = shape_of(x), shape_of(weight)
    dtype = inexact(common_dtype(*(each for each in (x, weight, bias) if each is not None)))
    precise = dtype if bias is None else dtype.wide  # float16 and bfloat16 are rounded after the bias.
    channels, *extents = shape[1 - len(kernel) :]
    batch = math.prod(shape[: 1 - len(kernel)])
    return (
        ops.reshaped(as_value(x, precise), (batch, groups, channels // groups, *extents)),
        ops.reshaped(as_value(weight, precise), (groups, kernel[0] // groups, *kernel[1:])),
    )


def _with_bias(result: Value, x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None) -> Tensor:
    """The result of a primitive, with its groups joined, a batch axis only if `x` has one, and the bias."""
    batch, groups, features, *extents = result.shape
    y = traced(ops.reshaped(result, (batch, groups * features, *extents)[-len(shape_of(x)) :]))
    if bias is None:
        return y
    if shape_of(bias) != (needed := (groups * features,)):
        raise ValueError(
            f"a weight of the shape {shape_of(weight)} needs a bias of {needed}, not {shape_of(bias)}"
        )
    shift = as_tensor(bias, y.dtype).reshape((*needed, *[1] * len(extents)))
    return as_tensor(y + shift, inexact(common_dtype(x, weight, bias)))


def _convolved(
    rank: int,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    shape, kernel, groups = image_shape(x, rank), shape_of(weight), _as_groups(groups)
    if len(kernel) != rank + 2 or kernel[1] * groups != shape[-rank - 1] or kernel[0] % groups:
        raise ValueError(
            f"images of the shape {shape} in {groups} groups need a weight of the shape (a multiple of "
            f"{groups}, {shape[-rank - 1]} / {groups}, {AXIS_NAMES[rank]}), not {kernel}"
        )
    windows = sliding_windows(rank, kernel[2:], stride, padding, dilation)
    require_fit(windows, shape)
    maps = ops.convolve(*_grouped(x, weight, bias, groups), windows=windows, extents=shape[-rank:])
    return _with_bias(maps, x, weight, bias)


def transposed_extents(shape: Shape, windows: tuple[ops.Sliding, ...]) -> Shape:
    """The least size of images in which so many windows fit along each of the last axes of `shape`."""
    counts = zip(shape[-len(windows) :], windows, strict=True)
    return tuple([(count - 1) * x.step + x.span - x.before - x.after for count, x in counts])


def _transposed(
    rank: int,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Tensor:
    shape, kernel, groups = image_shape(x, rank), shape_of(weight), _as_groups(groups)
    if len(kernel) != rank + 2 or kernel[0] != shape[-rank - 1] or kernel[0] % groups:
        raise ValueError(
            f"images of the shape {shape} need a weight of the shape ({shape[-rank - 1]}, filters / groups, "
            f"{AXIS_NAMES[rank]}), and groups that divide their channels, not {kernel} and {groups}"
        )
    windows = sliding_windows(rank, kernel[2:], stride, per_axis(padding, rank, "padding", 0), dilation)
    extras = list(zip(windows, per_axis(output_padding, rank, "output_padding", 0), strict=True))
    if any(extra >= max(each.step, each.dilation) for each, extra in extras):
        raise ValueError(f"output_padding must be below the stride or the dilation, not {output_padding}")
    windows = tuple([each._replace(after=each.after - extra) for each, extra in extras])
    extents = transposed_extents(shape, windows)
    if any(size < 1 for size in (*shape[-rank:], *extents)):
        raise ValueError(f"images of the shape {shape} leave no result with a padding of {padding}")
    maps, filters = _grouped(x, weight, bias, groups)
    return _with_bias(
        ops.convolve_transposed(filters, maps, windows=windows, extents=extents), x, weight, bias
    )


@op
def conv1d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` along one axis: `x` is `(batch, channels, length)`, and `weight` has three axes too.

    Example:
        >>> ag.nn.conv1d([[1.0, 2.0, 4.0]], [[[-1.0, 1.0]]])
        Tensor([[1., 2.]], dtype=float32)
    """
    return _convolved(1, x, weight, bias, stride, padding, dilation, groups)


@op
def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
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
    return _convolved(2, x, weight, bias, stride, padding, dilation, groups)


@op
def conv3d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` along three axes: `x` is `(batch, channels, depth, height, width)`.

    Example:
        >>> ag.nn.conv3d(ag.ones((2, 1, 4, 4, 4)), ag.ones((5, 1, 3, 3, 3))).shape
        (2, 5, 2, 2, 2)
    """
    return _convolved(3, x, weight, bias, stride, padding, dilation, groups)


@op
def conv_transpose1d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """`conv_transpose2d` along one axis: `x` is `(batch, channels, length)`.

    Example:
        >>> ag.nn.conv_transpose1d([[1.0, 2.0]], [[[1.0, 10.0]]], stride=2)
        Tensor([[ 1., 10.,  2., 20.]], dtype=float32)
    """
    return _transposed(1, x, weight, bias, stride, padding, output_padding, groups, dilation)


@op
def conv_transpose2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transposed convolution, which is the gradient of `conv2d` for its images.

    Each element of `x` adds a multiple of its filters to a window of the result. Along each axis that has
    `(n - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1` elements. Sizes are
    each one int, or a pair for the height and the width.

    Args:
        x: Images of shape `(batch, channels, height, width)`, or one image with no batch axis.
        weight: Filters of shape `(channels, filters // groups, kernel_height, kernel_width)`.
        bias: One number for each filter, or None.
        stride: The distance between windows of the result.
        padding: How much to drop from each side of the result.
        output_padding: How much to add to its end. It is below the stride or the dilation.
        groups: Into how many groups the channels and the filters are split.
        dilation: The distance between the elements of a window.

    Example:
        >>> ag.nn.conv_transpose2d(ag.ones((8, 4, 4)), ag.ones((8, 3, 2, 2)), stride=2).shape
        (3, 8, 8)
    """
    return _transposed(2, x, weight, bias, stride, padding, output_padding, groups, dilation)


@op
def conv_transpose3d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """`conv_transpose2d` along three axes: `x` is `(batch, channels, depth, height, width)`.

    Example:
        >>> ag.nn.conv_transpose3d(ag.ones((8, 4, 4, 4)), ag.ones((8, 3, 2, 2, 2)), stride=2).shape
        (3, 8, 8, 8)
    """
    return _transposed(3, x, weight, bias, stride, padding, output_padding, groups, dilation)
