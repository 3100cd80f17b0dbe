"""Rejection sampling on whole tensors, in loops and branches that every target runs.

An element's value is that of its first accepted attempt, and an attempt depends only on its counter. So the
order of the work never shows in the result, and repeating an accepted attempt does no harm.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from agog.frontend.ops.creation import zeros
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.elementwise import maximum, stop_gradient, where
from agog.frontend.ops.promotion import as_tensor, as_value
from agog.frontend.science.sampling.noise import NEXT_ATTEMPT, Noise
from agog.frontend.tensor import Tensor
from agog.frontend.tracing import traced
from agog.ir import ops, sizes
from agog.ir.dtypes import DType
from agog.passes.control_builders import emit_cond, emit_while

Tensors: TypeAlias = Sequence[Tensor]

# From two uint64 of random bits and the parameters, an attempt gives a candidate and whether it is rejected.
Attempt: TypeAlias = Callable[..., tuple[Tensor, Tensor]]

MOST_REPEATED = 128  # elements. For so few, to repeat them all costs less than to pick out the rejected ones.
CHUNKS = 64  # Rejected elements are retried this fraction of the draw at a time.


def repeat(step: Callable[..., Tensors], *state: Tensor) -> Tensors:
    """Emit a loop that replaces the state by `step(*state)`, for as long as its first item is true."""
    results = emit_while(list(map(as_value, state)), lambda x: list(map(as_value, step(*map(traced, x)))))
    return list(map(traced, results))


def if_any(flags: Tensor, compute: Callable[[], Tensors], *otherwise: Tensor) -> Tensors:
    """Emit a branch, which skips work that no element needs."""
    results = emit_cond(
        as_value(reductions.any(flags)),
        lambda: list(map(as_value, compute())),
        lambda: list(map(as_value, otherwise)),
    )
    return list(map(traced, results))


def first_accepted(attempt: Attempt, noise: Noise, dtype: DType, *parameters: Tensor) -> Tensor:
    """For each element, the first candidate that is not rejected. It has this dtype, and no gradient.

    The loop ends only if every element has a chance. So an attempt must accept where a parameter is NaN.
    """

    def again(_: Tensor, counters: Tensor, __: Tensor) -> Tensors:
        value, is_rejected = attempt(*noise.bits(counters), *constants)
        return reductions.any(is_rejected), _advanced(counters, is_rejected), value

    constants, size = list(map(stop_gradient, parameters)), math.prod(noise.shape)
    if sizes.is_size(size) or size > MOST_REPEATED:  # A size that changes gets no guard.
        return _retry_the_rejected(attempt, noise, constants)
    return repeat(again, as_tensor(True), noise.counters(), zeros(noise.shape, dtype))[2]


def _advanced(counters: Tensor, is_rejected: Tensor) -> Tensor:
    return where(is_rejected, counters + NEXT_ATTEMPT, counters)


def _retry_the_rejected(attempt: Attempt, noise: Noise, parameters: Tensors) -> Tensor:
    """Make one attempt for every element, and then work through a stack of the counters of the rejected ones.

    The stack holds a counter for each element, of which those below its height have not been accepted.
    """
    size = math.prod(noise.shape)
    chunk = (ops.Span(0, sizes.minimum(size, size // CHUNKS + 16)),)
    flat = [x.reshape(()) if _is_single(x) else _stretched(x, noise).reshape(size) for x in parameters]

    def retry(_: Tensor, height: Tensor, stack: Tensor, values: Tensor) -> Tensors:
        start = maximum(height - chunk[0].size, 0)
        counters = traced(ops.take_slice(as_value(stack), as_value(start), spans=chunk))
        indices = counters & NEXT_ATTEMPT - 1
        given = [_gather(x, indices) if x.ndim else x for x in flat]
        value, is_rejected = attempt(*noise.bits(counters), *given)
        counters = _gather(_advanced(counters, is_rejected), _true_first(is_rejected))
        height = start + reductions.sum(is_rejected)
        pushed = ops.update_slice(*map(as_value, (stack, counters, start)), spans=chunk)
        written = ops.scatter(*map(as_value, (values, value, indices)), accumulate=False)
        return height > 0, height, traced(pushed), traced(written)

    counters = noise.counters().reshape(size)
    values, is_rejected = attempt(*noise.bits(counters), *flat)
    stack, height = (
        _gather(_advanced(counters, is_rejected), _true_first(is_rejected)),
        reductions.sum(is_rejected),
    )
    return repeat(retry, height > 0, height, stack, values)[3].reshape(noise.shape)


def _is_single(x: Tensor) -> bool:
    return all(size == 1 for size in x.shape)


def _stretched(x: Tensor, noise: Noise) -> Tensor:
    return traced(ops.stretched(as_value(x), noise.shape))


def _gather(x: Tensor, indices: Tensor) -> Tensor:
    return traced(ops.gather(as_value(x), as_value(indices)))


def _true_first(flags: Tensor) -> Tensor:
    return traced(ops.true_first(as_value(flags)))
