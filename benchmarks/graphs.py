"""Programs of any length. Each takes roughly the number of ops, and returns a call that has not run yet."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import agog as ag

Call = Callable[[], Any]


def _tensor(*shape: int) -> ag.Tensor:
    return ag.asarray(np.full(shape, 0.01, np.float32))


def _staged(function: Callable[..., Any], *arguments: Any) -> Call:
    return functools.partial(ag.function(function, convert=False), *arguments)


def _recurrence(ops: int, weights: ag.Tensor, state: ag.Tensor) -> ag.Tensor:
    for _ in range(ops // 3):
        state = ag.tanh(state @ weights + state)
    return state


def _gradient(ops: int) -> Callable[..., Any]:
    return ag.grad(lambda *xs: _recurrence(ops, *xs).sum())


def chain(ops: int) -> Call:
    return _staged(lambda x: functools.reduce(lambda y, _: y * x + x, range(ops // 2), x), _tensor(64))


def wide(ops: int) -> Call:
    return _staged(lambda xs: ag.concat([x * x for x in xs]), [_tensor(8) for _ in range(ops // 2)])


def variables(ops: int) -> Call:
    weights = [ag.Variable(_tensor(8)) for _ in range(ops // 3)]
    return _staged(lambda x: [each.assign_sub(x * each) for each in weights] and x, _tensor(8))


def updates(ops: int) -> Call:
    def shift(x: ag.Tensor) -> ag.Tensor:
        for row in range(ops // 4):
            x = x.at[row + 1].set(x[row] / 2)
        return x

    return _staged(shift, _tensor(ops, 4))


def gradient(ops: int) -> Call:
    return _staged(_gradient(ops // 3), _tensor(8, 8), _tensor(4, 8))


def long_loop(ops: int) -> Call:
    def loop(weights: ag.Tensor, state: ag.Tensor) -> Any:
        return ag.scan(lambda state, _: (_recurrence(ops, weights, state), None), state, length=3)[0]

    return _staged(loop, _tensor(4, 4), _tensor(4))


def branches(ops: int) -> Call:
    def decide(x: ag.Tensor) -> ag.Tensor:
        for _ in range(ops // 10):
            x = ag.cond(x[0] > 1, lambda x: x / 4, lambda x: x + x, x)
        return x

    return _staged(decide, _tensor(4))


def eager_tape(ops: int) -> Call:
    return functools.partial(_gradient(ops), _tensor(8, 8), _tensor(4, 8))


GRAPHS = {
    "an elementwise chain": chain,
    "a concat of many inputs": wide,
    "many Variables written": variables,
    "slices and updates": updates,
    "the gradient of an unrolled RNN": gradient,
    "a long loop body": long_loop,
    "many branches": branches,
    "an eager tape": eager_tape,
}
