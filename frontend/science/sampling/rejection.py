"""Rejection sampling on whole tensors, in loops and branches that every target runs.

An element's value is that of its first accepted attempt, and an attempt depends only on its counter. So the
order of the work never shows in the result, and repeating an accepted attempt does no harm.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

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

MOST_REPEATED = 64  # Up to this many elements, repeating them all costs less than picking out the rejected.
CHUNKS = 64  # A larger draw retries about 1 / CHUNKS of its elements at a time.


class Attempt(NamedTuple):
    """A candidate, which is rejected if it fails two tests: a cheap one (a squeeze), and the exact one."""

    candidate: Tensor
    fails_squeeze: Tensor
    fails_exactly: Tensor

    @property
    def is_rejected(self) -> Tensor:
        return self.fails_squeeze & self.fails_exactly


Method: TypeAlias = Callable[..., Attempt]  # It takes two uint64 of random bits, and then the parameters.


def repeat(step: Callable[..., Tensors], *state: Tensor) -> Tensors:
    """Emit a loop that replaces the state by `step(*state)`, for as long as its first item is true."""
    results = emit_while(list(map(as_value, state)), lambda x: list(map(as_value, step(*map(traced, x)))))
    return list(map(traced, results))


def if_any(flags: Tensor, compute: Callable[[], Tensors], otherwise: Callable[[], Tensors]) -> Tensors:
    """Emit a branch, which skips work that no element needs."""
    flag = as_value(reductions.any(flags))
    results = emit_cond(flag, lambda: [*map(as_value, compute())], lambda: [*map(as_value, otherwise())])
    return list(map(traced, results))


def first_accepted(method: Method, noise: Noise, dtype: DType, *parameters: Tensor) -> Tensor:
    """For each element, the first candidate that is not rejected. It has this dtype, and no gradient.

    The loop ends only if every element has a chance. So a method must accept where a parameter is NaN.
    """

    def attempt(counters: Tensor) -> Attempt:
        return method(*noise.bits(counters), *constants)

    def again(_: Tensor, counters: Tensor, __: Tensor) -> Tensors:
        candidate, is_left, _ = attempt(counters)
        (is_rejected,) = if_any(is_left, lambda: [attempt(counters).is_rejected], lambda: [is_left])
        return reductions.any(is_rejected), _advanced(counters, is_rejected), candidate

    constants, size = list(map(stop_gradient, parameters)), math.prod(noise.shape)
    if sizes.is_size(size) or size > MOST_REPEATED:  # A size that changes gets no guard.
        return _squeeze_and_retry(method, noise, constants)
    return repeat(again, as_tensor(True), noise.counters(), zeros(noise.shape, dtype))[2]


def _advanced(counters: Tensor, is_rejected: Tensor) -> Tensor:
    return where(is_rejected, counters + NEXT_ATTEMPT, counters)


def _squeeze_and_retry(method: Method, noise: Noise, parameters: Tensors) -> Tensor:
    """Try the squeeze on every element, and then work through a stack of those that are left.

    The stack holds counters, whose low bits are the element's index. Each pass pops a chunk of them, makes
    the exact test, and pushes back the rejected ones, advanced to their next attempt.
    """

    def retry(_: Tensor, height: Tensor, stack: Tensor, values: Tensor) -> Tensors:
        start = maximum(height - chunk[0].size, 0)
        top = traced(ops.take_slice(as_value(stack), as_value(start), spans=chunk))
        indices = top & NEXT_ATTEMPT - 1
        attempt = method(*noise.bits(top + first), *(_gather(x, indices) if x.ndim else x for x in flat))
        is_rejected = attempt.is_rejected
        top = _gather(_advanced(top, is_rejected), _true_first(is_rejected))
        height = start + reductions.sum(is_rejected)
        pushed = ops.update_slice(*map(as_value, (stack, top, start)), spans=chunk)
        written = ops.scatter(*map(as_value, (values, attempt.candidate, indices)), accumulate=False)
        return height > 0, height, traced(pushed), traced(written)

    size, first = math.prod(noise.shape), noise.next_variate()
    chunk = (ops.Span(0, sizes.minimum(size, size // CHUNKS + 16)),)
    flat = [_flattened(x, noise) for x in parameters]
    values, is_left, _ = method(*noise.bits(traced(ops.positions((size,), 0)) + first), *flat)
    height = reductions.sum(is_left)
    return repeat(retry, height > 0, height, _true_first(is_left), values)[3].reshape(noise.shape)


def _flattened(parameter: Tensor, noise: Noise) -> Tensor:
    """One number if all elements share it, and otherwise a vector with one for each."""
    if all(size == 1 for size in parameter.shape):
        return parameter.reshape(())
    return traced(ops.stretched(as_value(parameter), noise.shape)).reshape(math.prod(noise.shape))


def _gather(x: Tensor, indices: Tensor) -> Tensor:
    return traced(ops.gather(as_value(x), as_value(indices)))


def _true_first(flags: Tensor) -> Tensor:
    return traced(ops.true_first(as_value(flags)))
