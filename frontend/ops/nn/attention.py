"""Scaled dot-product attention, as two matmuls around a softmax.

Many queries are taken a block at a time, in a loop whose body is checkpointed. Then neither the result nor
its gradient holds the whole matrix of scores.

What a mask hides must have no effect, even if it is NaN or infinite. A weight of 0 is not enough for that,
since a matmul multiplies by it. So with a mask, each matmul takes its gradient from a copy of its operands
with such elements zeroed, and the last one is computed again with care if its result is not finite.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from agog.frontend.dispatch.op import located, named_op
from agog.frontend.ops import random
from agog.frontend.ops.creation import zeros
from agog.frontend.ops.math.comparisons import isfinite, isnan
from agog.frontend.ops.math.elementwise import stop_gradient, where, with_gradient_of
from agog.frontend.ops.math.reductions import all, reduce, sum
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
from agog.frontend.ops.selection.indexing import take
from agog.frontend.ops.shapes.joining import concat
from agog.frontend.ops.shapes.manipulation import broadcast_to, moveaxis
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import boolean, u64
from agog.ir.types import Shape
from agog.passes.control_builders import Values, emit_checkpoint, emit_cond, emit_scan

MOST_AT_ONCE, BLOCK = 1024, 128  # More queries than the first are taken in blocks of the second.
# Causal queries are split into this many ranges. Each has a loop of its own, which leaves out the keys that
# none of its queries sees.
CAUSAL_PARTS = 4
LONG = 4096  # So many queries repay the time to compile twice as many parts.


def _finite_part(x: Tensor) -> Tensor:
    """`x` with zeros for what is not finite. The gradient still reaches those elements."""
    return with_gradient_of(x, where(isfinite(x), x, 0))


def visible_keys(
    shape: Shape, mask: ArrayLike | None, causal: bool, first: Tensor | int = 0
) -> Tensor | None:
    """Bools that say which keys each query sees, or None for all. They broadcast to the scores' `shape`.

    `first` is the position of the first query.
    """
    visible = None
    if mask is not None:
        dtype = own_dtype(mask)
        if dtype is not boolean and not dtype.is_float:
            raise TypeError(f"the mask must be of bools, or of floats to add to the scores, not {dtype}")
        broadcast_value(as_value(mask), shape)
        visible = as_tensor(mask) if dtype is boolean else as_tensor(mask) != -math.inf
    if causal:
        is_past = traced(ops.positions(shape[-2:], 1)) <= traced(ops.positions(shape[-2:], 0)) + first
        visible = is_past if visible is None else visible & is_past
    return visible


def attention_weights(
    q: Tensor, k: Tensor, scale: ArrayLike, mask: ArrayLike | None, causal: bool, first: Tensor | int = 0
) -> tuple[Tensor, Tensor | None]:
    """The weight of each key for each query, and the `visible_keys`."""
    products = q @ k.mT
    visible = visible_keys(products.shape, mask, causal, first)
    if visible is None:
        return _softmax_or_zeros(products * as_tensor(scale, q.dtype)), None
    products = with_gradient_of(_finite_part(q) @ _finite_part(k).mT, products)
    if isinstance(scale, Tensor):  # Its gradient is a sum over all the products.
        products = where(visible, products, 0)
    scores = products * as_tensor(scale, q.dtype)
    if mask is not None and own_dtype(mask).is_float:
        scores += as_tensor(mask, q.dtype)
    return _softmax_or_zeros(where(visible, scores, -math.inf)), visible


def weighted_values(weights: Tensor, v: Tensor, visible: Tensor | None) -> Tensor:
    """`weights @ v`, to which a value that is not `visible` adds nothing, whatever it holds."""
    if visible is None:
        return weights @ v
    shares, values = stop_gradient(weights), stop_gradient(v)
    plain = shares @ values

    def careful() -> list[Value]:
        seen = broadcast_to(visible, weights.shape)
        if weights.shape[-2] == 1:  # A step of decoding must not need room for a copy of its cache.
            return [as_value(sum(shares.mT * where(seen.mT, values, 0), -2, keepdims=True))]
        total = shares @ where(isfinite(values), values, 0)
        for infinity in math.inf, -math.inf:  # NaN counts as both, which then add up to NaN.
            counts = as_tensor(seen, v.dtype) @ as_tensor((values == infinity) | isnan(values), v.dtype)
            total += where(counts > 0, infinity, 0)
        return [as_value(total)]

    (result,) = emit_cond(as_value(all(isfinite(plain))), lambda: [as_value(plain)], careful)
    # A value that is visible and not finite still makes the gradient of its weight NaN.
    spoiled = where(visible, where(all(isfinite(values), -1)[..., None, :], zeros((), v.dtype), math.nan), 0)
    like = weights @ _finite_part(v) + sum(weights * spoiled, -1, keepdims=True)
    return with_gradient_of(like, traced(result))


def _softmax_or_zeros(scores: Tensor) -> Tensor:
    """The softmax of the last axis, except that a row that is all -inf gives zeros, and not NaN."""
    peak = stop_gradient(reduce(ops.reduce_max, as_value(scores), -1, keepdims=True))
    weights = exp(scores - where(peak == -math.inf, 0, peak))
    total = sum(weights, -1, keepdims=True)
    return weights * (1 / where(total == 0, 1, total))


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    causal: bool = False,
    *,
    scale: ArrayLike | None = None,
    dropout: float = 0.0,
    key: Tensor | None = None,
) -> Tensor:
    """Scaled dot-product attention: `softmax(q @ k.mT * scale) @ v`.

    Leading axes, such as the batch and the heads, broadcast. A query that may see no key gives zeros. A key
    or a value that a query may not see has no effect on its result or on any gradient, even if it is NaN.
    The memory that it and its gradient take is in proportion to the length of the sequences.

    Args:
        q: The queries, of shape `(..., queries, features)`.
        k: The keys, of shape `(..., keys, features)`.
        v: The values, of shape `(..., keys, value_features)`.
        mask: Bools that are True where a query may see a key, or floats to add to the scores, of which -inf
            hides a key. It broadcasts to `(..., queries, keys)`.
        causal: Whether query `i` sees only the keys up to and including `i`.
        scale: By default `1 / sqrt(features)`.
        dropout: The probability with which each weight is zeroed, as by `ag.nn.dropout`.
        key: A key from `ag.random.key` for the dropout. By default it draws from the global stream.

    Returns:
        A tensor of shape `(..., queries, value_features)`.

    Example:
        >>> q = k = ag.zeros((2, 4))  # All scores are equal, so a query averages the values that it sees.
        >>> ag.nn.attention(q, k, [[2.0], [4.0]], causal=True).tolist()
        [[2.0], [3.0]]
    """
    if dropout == 0:
        return _attention(q, k, v, mask, causal, scale)
    if not 0 <= dropout <= 1:
        raise located(ValueError(f"dropout is a probability from 0 to 1, not {dropout}"), "attention")
    return _attention(q, k, v, mask, causal, scale, dropout, *random.key_source(key))


@named_op("attention")
def _attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None,
    causal: bool,
    scale: ArrayLike | None,
    dropout: ArrayLike | None = None,
    source: ArrayLike | None = None,
    advances: bool = False,
) -> Tensor:
    shapes = [shape_of(x) for x in (q, k, v)]
    if min(map(len, shapes)) < 2 or shapes[0][-1] != shapes[1][-1] or shapes[1][-2] != shapes[2][-2]:
        raise ValueError(
            "needs the shapes (..., queries, features), (..., keys, features) and (..., keys, values), "
            f"not {shapes[0]}, {shapes[1]} and {shapes[2]}"
        )
    if not isinstance(causal, bool):
        raise TypeError(f"`causal` is True or False, not {causal!r}")
    batch = common_shape(*(shape[:-2] for shape in shapes))
    dtype = floating(common_dtype(q, k, v))
    # A score in half precision could overflow before it is scaled, and keeps too few digits for exp.
    queries, keys, values = (as_tensor(x, dtype.wide) for x in (q, k, v))
    factor = 1 / math.sqrt(shapes[0][-1] or 1) if scale is None else scale
    key = None if source is None else random.take_key(source, advances)
    length, every = shapes[0][-2], shapes[1][-2]

    def attend(rows: Tensor, hidden: ArrayLike | None, first: Tensor | int, seen: int) -> Tensor:
        """For the queries from position `first` on, which see only the first `seen` keys."""
        weights, visible = attention_weights(rows, keys[..., :seen, :], factor, hidden, causal, first)
        if dropout is not None and key is not None:
            own = key if isinstance(first, int) else ops.threefry(key, as_value(first, u64))
            weights = broadcast_to(weights, (*batch, *weights.shape[-2:]))
            weights = random._dropout(traced(own), False, weights, dropout)
        return weighted_values(weights, values[..., :seen, :], visible)

    if length <= MOST_AT_ONCE or every <= BLOCK:
        return as_tensor(attend(queries, mask, 0, every), dtype)
    if mask is not None:
        broadcast_value(as_value(mask), (*common_shape(shapes[0][:-2], shapes[1][:-2]), length, every))
    count = CAUSAL_PARTS * (2 if length >= LONG else 1) if causal else 1
    ends = [length * at // count for at in range(count + 1)]
    parts = [
        _in_blocks(attend, queries, mask, start, stop, min(stop, every) if causal else every)
        for start, stop in itertools.pairwise(ends)
    ]
    return as_tensor(concat(parts, -2), dtype)


def _in_blocks(
    attend: Callable[..., Tensor], q: Tensor, mask: ArrayLike | None, start: int, stop: int, seen: int
) -> Tensor:
    """The results for a range of the queries. The last block overlaps the one before it."""
    length = stop - start
    count = -(-length // BLOCK)
    if mask is not None and shape_of(mask):
        mask = as_tensor(mask)[..., :seen]

    def block(x: Tensor, first: Value) -> Tensor:
        if x.ndim < 2 or x.shape[-2] == 1:
            return x
        return traced(ops.take_slice(as_value(x), first, spans=(ops.Span(x.ndim - 2, BLOCK),)))

    def step(_: Values, firsts: Values) -> tuple[Values, Values]:
        rows, hidden = block(q, firsts[0]), None if mask is None else block(as_tensor(mask), firsts[0])
        return [], emit_checkpoint(lambda: [as_value(attend(rows, hidden, traced(firsts[0]), seen))])

    firsts = ops.minimum(ops.positions((count,), 0) * BLOCK + start, stop - BLOCK)
    blocks = moveaxis(traced(emit_scan(step, [], [firsts], count)[1][0]), 0, -3)
    rows = blocks.reshape(*blocks.shape[:-3], count * BLOCK, blocks.shape[-1])
    index = traced(ops.positions((length,), 0))
    return take(rows, where(index < (count - 1) * BLOCK, index, index + (count * BLOCK - length)), -2)
