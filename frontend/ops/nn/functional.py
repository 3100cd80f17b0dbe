"""The activations of `ag.nn`.

Each is composed of ordinary ops. An op's body is compiled as a whole, so they fuse even when called eagerly.
"""

from __future__ import annotations

import math

from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.op import op
from agog.frontend.ops.math.elementwise import on_floats, stop_gradient, where, with_gradient_of
from agog.frontend.ops.math.reductions import reduce, sum, sum_below_peaks, sum_of_peaks
from agog.frontend.ops.math.transcendental import exp, expm1, log, log1p, logaddexp
from agog.frontend.ops.promotion import (
    as_floats,
    as_shape,
    as_tensor,
    as_value,
    as_wide_floats,
    floating,
    own_dtype,
)
from agog.frontend.ops.selection.indexing import checked_indices
from agog.frontend.ops.shapes.manipulation import expand_dims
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
def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere.

    Example:
        >>> ag.nn.leaky_relu([-2.0, 2.0], 0.25)
        Tensor([-0.5,  2. ], dtype=float32)
    """
    t = as_floats(x)
    return where(t > 0, t, t * as_tensor(negative_slope, t.dtype))


@op
def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Tensor:
    """The exponential linear unit: `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.

    Example:
        >>> ag.nn.elu([-1.0, 1.0]).numpy().round(3)
        array([-0.632,  1.   ], dtype=float32)
    """
    t = as_floats(x)
    return where(t > 0, t, expm1(where(t > 0, 0, t)) * as_tensor(alpha, t.dtype))


def below_peak(x: ArrayLike, axis: Axes) -> Tensor:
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
    return as_tensor(wide_log_softmax(x, axis), floating(own_dtype(x)))


def wide_log_softmax(x: ArrayLike, axis: Axes) -> Tensor:
    shifted = below_peak(x, axis)
    peaks, rest = sum_of_peaks(shifted, axis), sum_below_peaks(shifted, axis)
    # A dominant class has two large gradients that cancel, and a small one. The backward pass adds them in
    # reverse order, so the small term comes first here, and shares no value with the others.
    small = log1p(rest / peaks)
    like = shifted - log(sum_of_peaks(shifted, axis)) - small
    return with_gradient_of(like, shifted - log1p(peaks - 1 + rest))


def is_class(labels: ArrayLike, classes: int, axis: int = -1) -> Tensor:
    """For each label, bools along a new axis that are true at that class."""
    tensor = as_tensor(labels)
    if not tensor.dtype.is_integer:
        raise TypeError(f"the labels must be integers, not {tensor.dtype}")
    numbers = checked_indices(
        tensor, classes, f"label {{}} is out of bounds for {classes} classes", wraps=False
    )
    after = [1] * (tensor.ndim - axis % (tensor.ndim + 1))
    return expand_dims(traced(numbers), axis=axis) == traced(ops.positions((classes, *after), 0))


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
    return as_tensor(is_class(x, *as_shape([num_classes])), as_dtype(float if dtype is None else dtype))
