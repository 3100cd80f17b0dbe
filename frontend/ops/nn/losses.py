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
from agog.frontend.ops.shapes.manipulation import moveaxis
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir.dtypes import i64


def _smoothed(probabilities: Tensor, share: float) -> Tensor:
    if not 0 <= share <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {share}")
    if not share:
        return probabilities
    return probabilities * (1 - share) + as_tensor(share, probabilities.dtype) / probabilities.shape[-1]


def _without_ignored(logits: ArrayLike, labels: ArrayLike, ignored: int) -> tuple[Tensor, Tensor, Tensor]:
    """Which rows count; and the logits and the labels, with zeros in the other rows."""
    given = as_tensor(labels)
    if not given.dtype.is_integer:
        raise TypeError(f"the labels must be integers, not {given.dtype}")
    is_kept = as_tensor(given, i64) != as_int(ignored, "ignore_index")
    return is_kept, where(is_kept[..., None], logits, 0), where(is_kept, given, 0)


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
    logs, dtype = wide_log_softmax(logits, -1), floating(own_dtype(logits))
    weights = _smoothed(as_tensor(labels, logs.dtype), label_smoothing)
    return as_tensor(-sum(weights * where((weights == 0) & (logs == -math.inf), 0, logs), -1), dtype)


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
    if ignore_index is not None:
        is_kept, scores, classes = _without_ignored(logits, labels, ignore_index)
        return where(
            is_kept, sparse_softmax_cross_entropy(scores, classes, label_smoothing=label_smoothing), 0
        )
    if label_smoothing:
        return softmax_cross_entropy(logits, is_class(labels, shape[-1]), label_smoothing=label_smoothing)
    shifted, is_label = below_peak(logits, -1), is_class(labels, shape[-1])
    own = sum(where(is_label, shifted, 0), -1)
    # The loss is log(sum(exp(shifted))) - own. If the label leads, it and its gradient may be far below 1. So
    # it is then log1p(others / exp(own)), without the label's term, and with an `own` of 0.
    leads, others = own == 0, sum(where(is_label & (shifted == 0), 0, exp(shifted)), -1)
    factor = with_gradient_of(exp(where(leads, -own, 0)), ones_like(own))
    loss = log1p(where(leads, others * factor, others - 1)) - where(leads, 0, own)
    return as_tensor(loss, floating(own_dtype(logits)))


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
        >>> ag.nn.cross_entropy([[0.0, 0.0], [9.0, 0.0]], [1, -100]).numpy().round(3)
        np.float32(0.693)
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
    scores, dtype = moveaxis(as_wide_floats(logits), axis, -1), floating(own_dtype(logits))
    factors = as_tensor(1 if weight is None else weight, scores.dtype)
    if given.dtype.is_float:
        shares = _smoothed(as_tensor(moveaxis(given, axis, -1), scores.dtype), label_smoothing)
        losses = softmax_cross_entropy(scores, shares * factors)
        return as_tensor(_reduced(losses, reduction, losses.size), dtype)
    is_kept, scores, labels = _without_ignored(scores, given, ignore_index)
    if weight is None:
        losses, own = sparse_softmax_cross_entropy(scores, labels, label_smoothing=label_smoothing), factors
    else:
        shares = as_tensor(is_class(labels, shape[axis]), scores.dtype)
        losses = softmax_cross_entropy(scores, _smoothed(shares, label_smoothing) * factors)
        own = sum(shares * factors, -1)
    return as_tensor(_reduced(where(is_kept, losses, 0), reduction, sum(where(is_kept, own, 0))), dtype)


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
        >>> ag.nn.binary_cross_entropy_with_logits([0.0, -200.0], [1.0, 1.0], reduction="none").numpy().round(3)
        array([  0.693, 200.   ], dtype=float32)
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
