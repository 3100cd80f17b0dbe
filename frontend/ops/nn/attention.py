"""Scaled dot-product attention, as two matmuls around a softmax. The whole matrix of scores is stored."""

from __future__ import annotations

import math

from agog.frontend.dispatch.op import op
from agog.frontend.ops.math.elementwise import stop_gradient, where
from agog.frontend.ops.math.reductions import reduce, sum
from agog.frontend.ops.math.transcendental import exp
from agog.frontend.ops.promotion import (
    as_tensor,
    as_value,
    broadcast_value,
    common_dtype,
    common_shape,
    floating,
    own_dtype,
    shape_of,
)
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import boolean


def _masked(scores: Tensor, mask: ArrayLike) -> Tensor:
    dtype = own_dtype(mask)
    if dtype is not boolean and not dtype.is_float:
        raise TypeError(f"the mask must be of bools, or of floats to add to the scores, not {dtype}")
    spread = traced(
        broadcast_value(as_value(mask, dtype if dtype is boolean else scores.dtype), scores.shape)
    )
    return where(spread, scores, -math.inf) if dtype is boolean else scores + spread


def softmax_or_zeros(scores: Tensor) -> Tensor:
    """The softmax of the last axis, except that a row that is all -inf gives zeros, and not NaN."""
    peak = stop_gradient(reduce(ops.reduce_max, as_value(scores), -1, keepdims=True))
    weights = exp(scores - where(peak == -math.inf, 0, peak))
    total = sum(weights, -1, keepdims=True)
    return weights * (1 / where(total == 0, 1, total))


@op
def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    causal: bool = False,
    *,
    scale: ArrayLike | None = None,
) -> Tensor:
    """Scaled dot-product attention: `softmax(q @ k.mT * scale) @ v`.

    Leading axes, such as the batch and the heads, broadcast. A query that may see no key gives zeros.

    Args:
        q: The queries, of shape `(..., queries, features)`.
        k: The keys, of shape `(..., keys, features)`.
        v: The values, of shape `(..., keys, value_features)`.
        mask: Bools that are True where a query may see a key, or floats to add to the scores. It broadcasts
            to `(..., queries, keys)`.
        causal: Whether query `i` sees only the keys up to and including `i`.
        scale: By default `1 / sqrt(features)`.

    Returns:
        A tensor of shape `(..., queries, value_features)`.

    Example:
        >>> q = k = ag.zeros((2, 4))  # All scores are equal, so a query averages the values that it sees.
        >>> ag.nn.attention(q, k, [[2.0], [4.0]], causal=True).tolist()
        [[2.0], [3.0]]
    """
    shapes = [shape_of(x) for x in (q, k, v)]
    if min(map(len, shapes)) < 2 or shapes[0][-1] != shapes[1][-1] or shapes[1][-2] != shapes[2][-2]:
        raise ValueError(
            "needs the shapes (..., queries, features), (..., keys, features) and (..., keys, values), "
            f"not {shapes[0]}, {shapes[1]} and {shapes[2]}"
        )
    if not isinstance(causal, bool):
        raise TypeError(f"`causal` is True or False, not {causal!r}")
    common_shape(*(shape[:-2] for shape in shapes))
    dtype = floating(common_dtype(q, k, v))
    # A score in half precision could overflow before it is scaled, and keeps too few digits for exp.
    scores = as_tensor(q, dtype.wide) @ as_tensor(k, dtype.wide).mT
    scores *= as_tensor(1 / math.sqrt(shapes[0][-1] or 1) if scale is None else scale, dtype.wide)
    if mask is not None:
        scores = _masked(scores, mask)
    if causal:
        scores = where(traced(ops.past_diagonal(as_value(scores), lower=True)) <= 0, scores, -math.inf)
    return as_tensor(softmax_or_zeros(scores) @ as_tensor(v, dtype.wide), dtype)
