"""Activations and losses. Each is written with ordinary ops, and runs as one fused kernel even eagerly."""

from __future__ import annotations

import math

from agog.frontend.conversion import as_dtype
from agog.frontend.op import op
from agog.frontend.ops.elementwise import on_floats, stop_gradient, where
from agog.frontend.ops.functions import exp, log, logaddexp, tanh
from agog.frontend.ops.indexing import checked
from agog.frontend.ops.promotion import as_floats, as_shape, as_tensor, as_value, shape_of
from agog.frontend.ops.reductions import reduce, sum
from agog.frontend.tensor import ArrayLike, Axes, DTypeLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops


@op
def relu(x: ArrayLike) -> Tensor:
    """`x` where it is positive, else 0. Its gradient at 0 is 0."""
    tensor = as_tensor(x)
    return where(tensor <= 0, False, tensor)


@op
def gelu(x: ArrayLike, approximate: bool = False) -> Tensor:
    """`x` times the normal distribution function of `x`; with `approximate`, by the usual tanh formula."""
    if not isinstance(approximate, bool):
        raise TypeError(f"`approximate` is True or False, not {approximate!r}")
    t = as_floats(x)
    if approximate:
        near = where(abs(t) < 100, t, 0)  # Further out tanh is flat, and the cube's gradient could overflow.
        return 0.5 * t * (1 + tanh(math.sqrt(2 / math.pi) * (t + 0.044715 * (near * near * near))))
    return 0.5 * t * on_floats(ops.erfc, t * -math.sqrt(0.5))


@op
def sigmoid(x: ArrayLike) -> Tensor:
    """`1 / (1 + exp(-x))`, with no overflow in it or in its gradient."""
    t = as_floats(x)
    small = exp(where(t < 0, t, -t))
    return where(t < 0, small, 1) / (1 + small)


@op
def silu(x: ArrayLike) -> Tensor:
    """`x * sigmoid(x)`."""
    return as_floats(x) * sigmoid(x)


@op
def softplus(x: ArrayLike) -> Tensor:
    """`log(1 + exp(x))`, without overflow."""
    return logaddexp(x, 0)


def _shifted(x: ArrayLike, axis: Axes) -> Tensor:
    """`x` less its maximum, which changes neither a softmax nor its gradient, and keeps exp finite."""
    t = as_floats(x)
    return t - stop_gradient(reduce(ops.reduce_max, as_value(t), axis, keepdims=True))


@op
def softmax(x: ArrayLike, axis: Axes = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along the axis."""
    weights = exp(_shifted(x, axis))
    return weights / sum(weights, axis, keepdims=True)


@op
def log_softmax(x: ArrayLike, axis: Axes = -1) -> Tensor:
    """The logarithm of `softmax`, accurate where that would underflow."""
    shifted = _shifted(x, axis)
    return shifted - log(sum(exp(shifted), axis, keepdims=True))


@op
def softmax_cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Tensor:
    """One loss for each row of `logits`, where `labels` has a row of probabilities."""
    if shape_of(logits) != shape_of(labels):
        raise ValueError(
            f"the logits have the shape {shape_of(logits)} and the labels {shape_of(labels)}; for class "
            "numbers use sparse_softmax_cross_entropy"
        )
    logs = log_softmax(logits)
    weights = as_tensor(labels, logs.dtype)
    return -sum(weights * where((weights == 0) & (logs == -math.inf), 0, logs), -1)


def _is_class(labels: ArrayLike, classes: int) -> Tensor:
    """For each label a row of bools, true at that class."""
    tensor = as_tensor(labels)
    if not tensor.dtype.is_integer:
        raise TypeError(f"the labels must be integers, not {tensor.dtype}")
    numbers = checked(tensor, classes, f"label {{}} is out of bounds for {classes} classes", wraps=False)
    return traced(numbers)[..., None] == traced(ops.positions((classes,), 0))


@op
def one_hot(x: ArrayLike, num_classes: int, dtype: DTypeLike | None = None) -> Tensor:
    """For each label a row of zeros, with a one at that class. A label out of range is an IndexError."""
    return as_tensor(_is_class(x, *as_shape([num_classes])), as_dtype(float if dtype is None else dtype))


@op
def sparse_softmax_cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Tensor:
    """One loss for each row of `logits`, where `labels` has a class number, or else IndexError."""
    shape = shape_of(logits)
    if not shape or shape[:-1] != shape_of(labels):
        raise ValueError(f"logits of shape {shape} need labels of shape {shape[:-1]}, not {shape_of(labels)}")
    shifted = _shifted(logits, -1)
    return log(sum(exp(shifted), -1)) - sum(where(_is_class(labels, shape[-1]), shifted, 0), -1)
