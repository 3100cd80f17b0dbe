"""The normalisations of `ag.nn`."""

from __future__ import annotations

from collections.abc import Sequence

from agog.frontend.dispatch.op import op
from agog.frontend.ops.creation import ones_like
from agog.frontend.ops.dtypes import finfo
from agog.frontend.ops.math.elementwise import sqrt, stop_gradient
from agog.frontend.ops.math.reductions import mean as average
from agog.frontend.ops.promotion import (
    as_int,
    as_shape,
    as_tensor,
    common_dtype,
    floating,
    shape_of,
)
from agog.frontend.ops.shapes.manipulation import broadcast_to
from agog.frontend.tensor import ArrayLike, Tensor
from agog.ir.types import Shape


def _require_eps(eps: float) -> None:
    if not eps >= 0:
        raise ValueError(f"eps must be at least 0, not {eps}")


def _require_channels(shape: Shape, **named: ArrayLike | None) -> list[ArrayLike]:
    """Check that there are channels, and that each operand has one number for each. Returns those given."""
    if len(shape) < 2:
        raise ValueError(f"x needs a shape like (batch, channels, ...), not {shape}")
    given = {name: each for name, each in named.items() if each is not None}
    for name, each in given.items():
        if shape_of(each) != shape[1:2]:
            raise ValueError(f"x of shape {shape} needs a {name} of shape {shape[1:2]}, not {shape_of(each)}")
    return list(given.values())


@op
def batch_norm(
    x: ArrayLike,
    weight: ArrayLike | None,
    bias: ArrayLike | None,
    eps: float = 1e-5,
    *,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, with statistics for each channel.

    It keeps no running statistics: the layer `BatchNorm` does.

    Args:
        x: A tensor of shape `(batch, channels, ...)`.
        weight: One number for each channel, or None.
        bias: One number for each channel, or None.
        eps: What is added to the variance.
        mean: One number for each channel. By default, the mean of `x` over all its other axes.
        variance: The same, and by default the biased variance. Give both this and `mean`, or neither.

    Returns:
        `(y, mean, variance)`: the normalised tensor, and the statistics that were used. Those are at least
        float32, since a variance soon overflows float16. They do not widen a half-precision `y`.

    Example:
        >>> y, mean, variance = ag.nn.batch_norm([[1.0, 10.0], [3.0, 30.0]], None, None)
        >>> mean.tolist(), variance.tolist()
        ([2.0, 20.0], [1.0, 100.0])
        >>> y.numpy().round(3).tolist()
        [[-1.0, -1.0], [1.0, 1.0]]
    """
    shape = shape_of(x)
    if (mean is None) != (variance is None):
        raise ValueError("mean and variance must be given together")
    _require_eps(eps)
    given = _require_channels(shape, weight=weight, bias=bias, mean=mean, variance=variance)
    narrow = floating(common_dtype(*(each for each in (x, weight, bias) if each is not None)))
    dtype = floating(common_dtype(x, *given)).wide

    def by_channel(each: ArrayLike) -> Tensor:
        return as_tensor(each, dtype).reshape((shape[1], *[1] * (len(shape) - 2)))

    t, axes = as_tensor(x, dtype), (0, *range(2, len(shape)))
    center = average(t, axes) if mean is None else as_tensor(mean, dtype)
    deviation = t - by_channel(center)
    spread = average(deviation * deviation, axes) if variance is None else as_tensor(variance, dtype)
    # The variance of an empty batch is NaN, which must not reach the weight's gradient.
    scale = (1 if weight is None else as_tensor(weight, dtype)) / sqrt(
        spread + eps if t.size else ones_like(spread)
    )
    y = deviation * by_channel(scale)
    y = y if bias is None else y + by_channel(bias)
    return as_tensor(y, narrow) if narrow.is_half else y, center, spread


@op
def layer_norm(
    x: ArrayLike, weight: ArrayLike | None = None, bias: ArrayLike | None = None, eps: float = 1e-5
) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, with statistics over the last axes of `x`.

    `weight` and `bias` have the shape of those axes. If both are None, it is the last axis alone. The
    variance is the biased one.

    Example:
        >>> ag.nn.layer_norm([1.0, 3.0]).numpy().round(3)
        array([-1.,  1.], dtype=float32)
    """
    shape, given = shape_of(x), [each for each in (weight, bias) if each is not None]
    last = shape_of(given[0]) if given else shape[-1:]
    if not last or any(each != last for each in (shape[-len(last) :], *map(shape_of, given))):
        found = "".join(f", and {shape_of(each)}" for each in given)
        raise ValueError(
            f"the weight and the bias need the shape of the last axes of x, found {shape}{found}"
        )
    _require_eps(eps)
    dtype, axes = floating(common_dtype(x, *given)), tuple(range(-len(last), 0))
    deviation = as_tensor(x, dtype) - average(as_tensor(x, dtype), axes, keepdims=True)
    y = deviation * (1 / sqrt(average(deviation * deviation, axes, keepdims=True) + eps))
    y = y if weight is None else y * as_tensor(weight, dtype)
    return y if bias is None else y + as_tensor(bias, dtype)


@op
def group_norm(
    x: ArrayLike,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, with statistics for each example and group.

    Args:
        x: A tensor of shape `(batch, channels, ...)`.
        num_groups: Into how many groups the channels are split.
        weight: One number for each channel, or None.
        bias: One number for each channel, or None.
        eps: What is added to the variance, which is the biased one.

    Example:
        >>> ag.nn.group_norm([[1.0, 3.0, 30.0, 10.0]], 2).numpy().round(3)
        array([[-1.,  1.,  1., -1.]], dtype=float32)
    """
    shape = shape_of(x)
    given = _require_channels(shape, weight=weight, bias=bias)
    _require_eps(eps)
    if (groups := as_int(num_groups, "num_groups")) < 1 or shape[1] % groups:
        raise ValueError(f"{num_groups} groups must divide the channels of x, whose shape is {shape}")
    t, axes = as_tensor(x, floating(common_dtype(x, *given))), tuple(range(2, len(shape)))
    if not t.size:
        return t

    def over_group(each: Tensor) -> Tensor:
        parts = each.reshape((shape[0], groups, shape[1] // groups))
        return broadcast_to(average(parts, -1, keepdims=True), parts.shape).reshape(shape[:2])

    def spread(each: Tensor) -> Tensor:
        return each.reshape((*shape[:2], *[1] * len(axes)))

    # The result is the same for any center, so that needs no gradient, which saves a pass over `x`. Each
    # channel has its own statistics at first, because a reshape of `x` would not fuse.
    center = stop_gradient(average(t, axes))
    deviation = t - spread(center)
    residue, square = average(deviation, axes), average(deviation * deviation, axes)
    offset = center - over_group(center)
    offset -= over_group(offset + residue)
    scale = 1 / sqrt(over_group(square + offset * (2 * residue + offset)) + eps)
    scale = scale if weight is None else scale * as_tensor(weight, t.dtype)
    shift = offset * scale if bias is None else offset * scale + as_tensor(bias, t.dtype)
    return deviation * spread(scale) + spread(shift)


@op
def rms_norm(
    x: ArrayLike,
    normalized_shape: int | Sequence[int],
    weight: ArrayLike | None = None,
    eps: float | None = None,
) -> Tensor:
    """`x / sqrt(mean(x ** 2) + eps) * weight`, with the mean over the last axes of `x`.

    Args:
        x: The tensor.
        normalized_shape: The shape of those axes.
        weight: A tensor of that shape, or None.
        eps: By default, the machine epsilon of float64 for that dtype, and of float32 for the others.

    Example:
        >>> ag.nn.rms_norm([1.0, 7.0], 2).numpy().round(3)
        array([0.2, 1.4], dtype=float32)
    """
    shape, last, given = shape_of(x), as_shape(normalized_shape), [] if weight is None else [weight]
    if not last or any(each != last for each in (shape[-len(last) :], *map(shape_of, given))):
        found = "".join(f", and {shape_of(each)}" for each in given)
        raise ValueError(f"the last axes of x and the weight need the shape {last}, found {shape}{found}")
    t = as_tensor(x, floating(common_dtype(x, *given)))
    _require_eps(eps := finfo(t.dtype.wide).eps if eps is None else eps)
    y = t * (1 / sqrt(average(t * t, tuple(range(-len(last), 0)), keepdims=True) + eps))
    return y if weight is None else y * as_tensor(weight, t.dtype)
