"""The activations, normalisations and losses of `ag.nn`.

Each is composed of ordinary ops. An op's body is compiled as a whole, so they fuse even when called eagerly.
"""

from __future__ import annotations

import math

from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.op import op
from agog.frontend.ops.creation import ones_like
from agog.frontend.ops.math.elementwise import on_floats, sqrt, stop_gradient, where, with_gradient_of
from agog.frontend.ops.math.reductions import mean as average
from agog.frontend.ops.math.reductions import reduce, sum, sum_below_peaks, sum_of_peaks
from agog.frontend.ops.math.transcendental import exp, log, log1p, logaddexp
from agog.frontend.ops.promotion import (
    as_floats,
    as_shape,
    as_tensor,
    as_value,
    as_wide_floats,
    common_dtype,
    floating,
    own_dtype,
    shape_of,
)
from agog.frontend.ops.selection.indexing import checked_indices
from agog.frontend.tensor import ArrayLike, Axes, DTypeLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops

_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)


@op
def relu(x: ArrayLike) -> Tensor:
    """`x` where it is positive, and 0 elsewhere. NaN stays NaN.

    Its gradient at 0 is 0, whereas that of `maximum(x, 0)` is 1/2.

    Example:
        >>> ag.nn.relu([-1.0, 2.0])
        Tensor([0., 2.], dtype=float32)
    """
    tensor = as_tensor(x)
    return where(tensor <= 0, False, tensor)


@op
def gelu(x: ArrayLike, approximate: bool = False) -> Tensor:
    """The Gaussian error linear unit: `x` times the standard normal distribution function of `x`.

    `approximate=True` uses the tanh formula, which PyTorch calls `approximate="tanh"`.

    Example:
        >>> ag.nn.gelu([-1.0, 1.0]).numpy().round(3)
        array([-0.159,  0.841], dtype=float32)
    """
    if not isinstance(approximate, bool):
        raise TypeError(f"`approximate` is True or False, not {approximate!r}")
    t = as_floats(x)
    if approximate:
        # (1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel for a negative u.
        linear, cubic = _GELU_SLOPE, _GELU_SLOPE * 0.044715
        near = where(abs(t) < 100, t, 0)  # Further out it is flat, and the cube's gradient could overflow.
        safe = t * sigmoid(t * (linear + cubic * (near * near)))
        return with_gradient_of(safe, t / (1 + exp(t * (-linear - cubic * (t * t)))))
    return 0.5 * t * on_floats(ops.erfc, t * -math.sqrt(0.5))


@op
def sigmoid(x: ArrayLike) -> Tensor:
    """`1 / (1 + exp(-x))`, with no overflow in it or in its gradient.

    Example:
        >>> ag.nn.sigmoid([-1000.0, 0.0, 1000.0])
        Tensor([0. , 0.5, 1. ], dtype=float32)
    """
    t = as_floats(x)
    small = exp(where(t < 0, t, -t))
    return where(t < 0, small, 1) / (1 + small)


@op
def silu(x: ArrayLike) -> Tensor:
    """`x * sigmoid(x)`, also called swish.

    Example:
        >>> ag.nn.silu([-1.0, 1.0]).numpy().round(3)
        array([-0.269,  0.731], dtype=float32)
    """
    return as_floats(x) * sigmoid(x)


@op
def softplus(x: ArrayLike) -> Tensor:
    """`log(1 + exp(x))`, without overflow.

    Example:
        >>> ag.nn.softplus([0.0, 1.0]).numpy().round(3)
        array([0.693, 1.313], dtype=float32)
    """
    return logaddexp(x, 0)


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
    if len(shape) < 2:
        raise ValueError(f"x needs a shape like (batch, channels, ...), not {shape}")
    if (mean is None) != (variance is None):
        raise ValueError("mean and variance must be given together")
    if not eps >= 0:
        raise ValueError(f"eps must be at least 0, not {eps}")
    named = {"weight": weight, "bias": bias, "mean": mean, "variance": variance}
    given = {name: each for name, each in named.items() if each is not None}
    for name, each in given.items():
        if shape_of(each) != shape[1:2]:
            raise ValueError(f"x of shape {shape} needs a {name} of shape {shape[1:2]}, not {shape_of(each)}")
    narrow = floating(common_dtype(*(each for each in (x, weight, bias) if each is not None)))
    dtype = floating(common_dtype(x, *given.values())).wide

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
    if not eps >= 0:
        raise ValueError(f"eps must be at least 0, not {eps}")
    dtype, axes = floating(common_dtype(x, *given)), tuple(range(-len(last), 0))
    deviation = as_tensor(x, dtype) - average(as_tensor(x, dtype), axes, keepdims=True)
    y = deviation * (1 / sqrt(average(deviation * deviation, axes, keepdims=True) + eps))
    y = y if weight is None else y * as_tensor(weight, dtype)
    return y if bias is None else y + as_tensor(bias, dtype)


def _shifted(x: ArrayLike, axis: Axes) -> Tensor:
    """`x` minus its maximum, in at least float32. That keeps `exp` finite, and does not change a softmax."""
    t = as_wide_floats(x)
    return t - stop_gradient(reduce(ops.reduce_max, as_value(t), axis, keepdims=True))


@op
def softmax(x: ArrayLike, axis: Axes = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along an axis or a tuple of axes, without overflow.

    A row that is all -inf gives NaN.

    Example:
        >>> ag.nn.softmax([1000.0, 1000.0, -ag.inf])
        Tensor([0.5, 0.5, 0. ], dtype=float32)
    """
    t = as_floats(x)
    peak = stop_gradient(reduce(ops.reduce_max, as_value(t), axis, keepdims=True))
    weights = exp(t - peak)
    total = sum(weights, axis, keepdims=True)
    y = weights * (1 / total)
    # The derivative of a dominant class would cancel to nothing, so it is taken as minus the sum of the
    # others. That changes no other derivative, since the sum of `y` is constant.
    of_dominant = where(total < 2, sum(y, axis, keepdims=True), 0)
    return with_gradient_of(y - where(t == peak, of_dominant, 0), y)


@op
def log_softmax(x: ArrayLike, axis: Axes = -1) -> Tensor:
    """The logarithm of `softmax`, accurate where that would underflow.

    Example:
        >>> ag.nn.log_softmax([0.0, -200.0])
        Tensor([   0., -200.], dtype=float32)
    """
    return as_tensor(_log_softmax(x, axis), floating(own_dtype(x)))


def _log_softmax(x: ArrayLike, axis: Axes) -> Tensor:
    shifted = _shifted(x, axis)
    peaks, rest = sum_of_peaks(shifted, axis), sum_below_peaks(shifted, axis)
    # A dominant class has two large gradients that cancel, and a small one. The backward pass adds them in
    # reverse order, so the small term comes first here, and shares no value with the others.
    small = log1p(rest / peaks)
    like = shifted - log(sum_of_peaks(shifted, axis)) - small
    return with_gradient_of(like, shifted - log1p(peaks - 1 + rest))


@op
def softmax_cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Tensor:
    """The cross-entropy of `softmax(logits)` with target probabilities, along the last axis.

    Args:
        logits: Unnormalised scores, of shape `(..., classes)`.
        labels: Probabilities, of the same shape. A class of probability 0 adds nothing, even if its logit is
            -inf.

    Returns:
        One loss for each row, of shape `(...)`. They are not averaged.

    Example:
        >>> ag.nn.softmax_cross_entropy([[0.0, 0.0]], [[1.0, 0.0]]).numpy().round(3)
        array([0.693], dtype=float32)
    """
    if shape_of(logits) != shape_of(labels):
        raise ValueError(
            f"the logits have the shape {shape_of(logits)} and the labels {shape_of(labels)}; for class "
            "numbers use sparse_softmax_cross_entropy"
        )
    logs, dtype = _log_softmax(logits, -1), floating(own_dtype(logits))
    weights = as_tensor(labels, logs.dtype)
    return as_tensor(-sum(weights * where((weights == 0) & (logs == -math.inf), 0, logs), -1), dtype)


def _is_class(labels: ArrayLike, classes: int) -> Tensor:
    """For each label a row of bools, true at that class."""
    tensor = as_tensor(labels)
    if not tensor.dtype.is_integer:
        raise TypeError(f"the labels must be integers, not {tensor.dtype}")
    numbers = checked_indices(
        tensor, classes, f"label {{}} is out of bounds for {classes} classes", wraps=False
    )
    return traced(numbers)[..., None] == traced(ops.positions((classes,), 0))


@op
def one_hot(x: ArrayLike, num_classes: int, dtype: DTypeLike | None = None) -> Tensor:
    """For each integer label in `x`, a row of `num_classes` zeros with a one at that label.

    By default the dtype is the default float.

    Raises:
        IndexError: If a label is negative, or not below `num_classes`.

    Example:
        >>> ag.nn.one_hot([2, 0], 3)
        Tensor([[0., 0., 1.],
                [1., 0., 0.]], dtype=float32)
    """
    return as_tensor(_is_class(x, *as_shape([num_classes])), as_dtype(float if dtype is None else dtype))


@op
def sparse_softmax_cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Tensor:
    """The cross-entropy of `softmax(logits)` with integer labels, along the last axis.

    Args:
        logits: Unnormalised scores, of shape `(..., classes)`.
        labels: The number of the right class for each row, of shape `(...)`.

    Returns:
        One loss for each row. They are not averaged.

    Raises:
        IndexError: If a label is negative, or not below the number of classes.

    Example:
        >>> ag.nn.sparse_softmax_cross_entropy([[0.0, 0.0]], [1]).numpy().round(3)
        array([0.693], dtype=float32)
    """
    shape = shape_of(logits)
    if not shape or shape[:-1] != shape_of(labels):
        raise ValueError(f"logits of shape {shape} need labels of shape {shape[:-1]}, not {shape_of(labels)}")
    shifted, is_label = _shifted(logits, -1), _is_class(labels, shape[-1])
    own = sum(where(is_label, shifted, 0), -1)
    # The loss is log(sum(exp(shifted))) - own. If the label leads, it and its gradient may be far below 1. So
    # it is then log1p(others / exp(own)), without the label's term, and with an `own` of 0.
    leads, others = own == 0, sum(where(is_label & (shifted == 0), 0, exp(shifted)), -1)
    factor = with_gradient_of(exp(where(leads, -own, 0)), ones_like(own))
    loss = log1p(where(leads, others * factor, others - 1)) - where(leads, 0, own)
    return as_tensor(loss, floating(own_dtype(logits)))
