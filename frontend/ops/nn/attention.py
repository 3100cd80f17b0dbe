"""Scaled dot-product attention."""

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
    """A softmax that makes zeros of a row that is all minus infinity."""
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
    """`softmax(q @ k.mT * scale) @ v`, where the last two axes are positions and features.

    The scale is `1 / sqrt(features)` by default. The mask broadcasts to (..., queries, keys): it is True
    where a query may see a key, or else floats to add to the scores. With `causal`, query `i` sees only the
    keys up to `i`. A query that sees no key gives zeros.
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
