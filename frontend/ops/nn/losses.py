"""The losses of `ag.nn`."""

from __future__ import annotations

import math

from agog.frontend.dispatch.op import op
from agog.frontend.ops.creation import ones_like
from agog.frontend.ops.math.elementwise import where, with_gradient_of
from agog.frontend.ops.math.reductions import sum
from agog.frontend.ops.math.transcendental import exp, log1p
from agog.frontend.ops.nn.functional import below_peak, is_class, wide_log_softmax
from agog.frontend.ops.promotion import (
    as_int,
    as_tensor,
    as_value,
    as_wide_floats,
    broadcast_value,
    floating,
    own_dtype,
    shape_of,
)
from agog.frontend.ops.shapes.manipulation import expand_dims
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir.dtypes import i64


def _smoothed(probabilities: Tensor, share: float, axis: int) -> Tensor:
    if not 0 <= share <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {share}")
    if not share:
        return probabilities
    return probabilities * (1 - share) + as_tensor(share, probabilities.dtype) / probabilities.shape[axis]


def _with_probabilities(logits: ArrayLike, shares: Tensor, axis: int) -> Tensor:
    logs = wide_log_softmax(logits, axis)
    return -sum(shares * where((shares == 0) & (logs == -math.inf), 0, logs), axis)


def _with_labels(
    logits: ArrayLike,
    labels: ArrayLike,
    axis: int,
    ignored: int | None,
    smoothing: float,
    factors: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The loss for each label, and its weight in a mean. `factors` are those of the classes."""
    if ignored is not None and own_dtype(labels).is_integer:
        is_kept = as_tensor(labels, i64) != as_int(ignored, "ignore_index")
        scores, classes = where(expand_dims(is_kept, axis=axis), logits, 0), where(is_kept, labels, 0)
        losses, counts = _with_labels(scores, classes, axis, None, smoothing, factors)
        return where(is_kept, losses, 0), where(is_kept, counts, 0)
    shifted, is_label = below_peak(logits, axis), is_class(labels, shape_of(logits)[axis], axis)
    if smoothing or factors is not None:
        chosen = as_tensor(is_label, shifted.dtype)
        weights = 1 if factors is None else factors
        losses = _with_probabilities(logits, _smoothed(chosen, smoothing, axis) * weights, axis)
        return losses, sum(chosen * weights, axis)
    own = sum(where(is_label, shifted, 0), axis)
    # The loss is log(sum(exp(shifted))) - own. If the label has the greatest logit, `own` is 0, and the loss
    # and its gradient may be far below 1. To keep their digits, it is then log1p(others / exp(own)), where
    # `others` leaves out the label's term.
    leads, others = own == 0, sum(where(is_label & (shifted == 0), 0, exp(shifted)), axis)
    factor = with_gradient_of(exp(where(leads, -own, 0)), ones_like(own))
    return log1p(where(leads, others * factor, others - 1)) - where(leads, 0, own), ones_like(own)


def _reduced(losses: Tensor, reduction: str, count: ArrayLike) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    return losses if reduction == "none" else sum(losses) if reduction == "sum" else sum(losses) / count


@op
def softmax_cross_entropy(logits: ArrayLike, labels: ArrayLike, *, label_smoothing: float = 0.0) -> Tensor:
    """The cross-entropy of `softmax(logits)` with target probabilities, along the last axis.

    Args:
        logits: Unnormalised scores, of shape `(..., classes)`.
        labels: Probabilities, of the same shape. A class of probability 0 adds nothing, even if its logit is
            -inf.
        label_smoothing: The share of each row's probability that is spread evenly over all the classes.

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
    shares = _smoothed(as_tensor(labels, floating(own_dtype(logits)).wide), label_smoothing, -1)
    return as_tensor(_with_probabilities(logits, shares, -1), floating(own_dtype(logits)))


@op
def sparse_softmax_cross_entropy(
    logits: ArrayLike, labels: ArrayLike, *, ignore_index: int | None = None, label_smoothing: float = 0.0
) -> Tensor:
    """The cross-entropy of `softmax(logits)` with integer labels, along the last axis.

    Args:
        logits: Unnormalised scores, of shape `(..., classes)`.
        labels: The number of the right class for each row, of shape `(...)`.
        ignore_index: A label whose rows have a loss of 0 and no gradient, whatever their logits.
        label_smoothing: The share of each row's probability that is spread evenly over all the classes.

    Returns:
        One loss for each row. They are not averaged.

    Raises:
        IndexError: If a label is negative, or not below the number of classes, and is not `ignore_index`.

    Example:
        >>> ag.nn.sparse_softmax_cross_entropy([[0.0, 0.0]], [1]).numpy().round(3)
        array([0.693], dtype=float32)
    """
    shape = shape_of(logits)
    if not shape or shape[:-1] != shape_of(labels):
        raise ValueError(f"logits of shape {shape} need labels of shape {shape[:-1]}, not {shape_of(labels)}")
    losses, _ = _with_labels(logits, labels, -1, ignore_index, label_smoothing)
    return as_tensor(losses, floating(own_dtype(logits)))


@op
def cross_entropy(
    logits: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy as PyTorch has it: the classes are on axis 1, and the losses are averaged.

    Args:
        logits: Unnormalised scores, of shape `(batch, classes, ...)` or `(classes,)`.
        target: Integer labels, of that shape without the classes; or probabilities, of the same shape.
        weight: One factor for each class, or None.
        ignore_index: A label that adds nothing to the loss, and does not count towards a mean.
        reduction: "mean", "sum", or "none" for each loss. With labels, a mean is weighted by `weight`.
        label_smoothing: The share of the probability that is spread evenly over all the classes.

    Raises:
        IndexError: If a label is negative, or not below the number of classes, and is not `ignore_index`.

    Example:
        >>> ag.nn.cross_entropy([[0.0, 0.0], [9.0, 0.0]], [1, -100], reduction="none").numpy().round(3)
        array([0.693, 0.   ], dtype=float32)
    """
    shape, given = shape_of(logits), as_tensor(target)
    axis = int(len(shape) > 1)
    needed = shape if given.dtype.is_float else shape[:axis] + shape[axis + 1 :]
    if not shape or given.shape != needed:
        raise ValueError(
            f"logits of shape (batch, classes, ...) need labels of shape (batch, ...), or probabilities of "
            f"their own shape, but found {shape} and {given.dtype} of {given.shape}"
        )
    if weight is not None and shape_of(weight) != (shape[axis],):
        raise ValueError(f"{shape[axis]} classes need as many weights, not the shape {shape_of(weight)}")
    dtype, factors = floating(own_dtype(logits)), None
    if weight is not None:
        factors = as_tensor(weight, dtype.wide).reshape((shape[axis], *[1] * (len(shape) - axis - 1)))
    if given.dtype.is_float:
        shares = _smoothed(as_tensor(given, dtype.wide), label_smoothing, axis)
        losses = _with_probabilities(logits, shares if factors is None else shares * factors, axis)
        return as_tensor(_reduced(losses, reduction, losses.size), dtype)
    losses, counts = _with_labels(logits, given, axis, ignore_index, label_smoothing, factors)
    return as_tensor(_reduced(losses, reduction, sum(counts)), dtype)


@op
def binary_cross_entropy_with_logits(
    logits: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    reduction: str = "mean",
    pos_weight: ArrayLike | None = None,
) -> Tensor:
    """The cross-entropy of `sigmoid(logits)` with target probabilities, without overflow.

    Args:
        logits: Log-odds, of any shape.
        target: Probabilities or bools, of the same shape.
        weight: Factors for the losses, which broadcast to that shape, or None.
        reduction: "mean", "sum", or "none" for each loss.
        pos_weight: The same, for only the term of the positive class.

    Example:
        >>> ag.nn.binary_cross_entropy_with_logits([200.0, -200.0], [1.0, 1.0])
        Tensor(100., dtype=float32)
    """
    if shape_of(logits) != shape_of(target):
        raise ValueError(f"the logits have the shape {shape_of(logits)} and the target {shape_of(target)}")
    x = as_wide_floats(logits)

    def factor(given: ArrayLike) -> Tensor:
        return traced(broadcast_value(as_value(given, x.dtype), x.shape))

    y = as_tensor(target, x.dtype)
    positive, negative = y if pos_weight is None else y * factor(pos_weight), 1 - y
    is_low = x < 0
    distance, wrong = where(is_low, -x, x), where(is_low, positive, negative)
    losses = wrong * where((wrong == 0) & (distance == math.inf), 0, distance)
    losses += (positive + negative) * log1p(exp(-distance))
    losses = losses if weight is None else losses * factor(weight)
    return as_tensor(_reduced(losses, reduction, losses.size), floating(own_dtype(logits)))
