"""Calls on sizes that have not been seen before."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import agog as ag
from agog import nn
from benchmarks.harness import Contender, Goal, Workload, normal

AGAIN = "The same length again"


class NewSizes:
    """Times `work` on the arguments that `make` gives for each of a round's sizes. No size comes twice.

    With `is_repeat`, each size is timed on a second call, with a plan that was compiled for it alone.
    """

    def __init__(
        self,
        work: Callable[..., Any],
        make: Callable[[int], Any],
        sizes: Sequence[int],
        count: int,
        is_repeat: bool = False,
    ) -> None:
        self._work, self._make, self._is_repeat = work, make, is_repeat
        order = np.random.default_rng(0).permutation(sizes).tolist()
        self._rounds = iter([order[at : at + count] for at in range(0, len(order), count)])
        self._first = next(self._rounds)

    def result(self) -> Any:
        first, *_ = [self._work(*self._make(size)) for size in self._first]
        return first

    def seconds(self) -> float:
        work, calls = self._work, list(map(self._make, next(self._rounds)))
        if not self._is_repeat:
            return _time(work, calls)
        timed = []
        for arguments in calls:
            (alone := _own_plan(work))(*arguments)
            timed.append(_time(alone, [arguments]))
        return sum(timed) / len(timed)


def _own_plan(staged: Any) -> Any:
    """The same function with no traces, so that its next call is compiled for its own sizes."""
    return ag.function(staged.python_function)


def _time(work: Callable[..., Any], calls: Sequence[Any]) -> float:
    began = time.perf_counter()
    for arguments in calls:
        work(*arguments)
    return (time.perf_counter() - began) / len(calls)


EAGER: dict[str, tuple[Callable[[Any], Callable[..., Any]], Callable[[int], Sequence[Any]]]] = {
    "`a + b`": (lambda _: lambda a, b: a + b, lambda n: (normal((n,)), normal((n,)))),
    "`x[mask]`": (lambda _: lambda x, mask: x[mask], lambda n: (x := normal((n,)), x > 0)),
    "`concat`": (lambda xp: lambda a, b: xp.concat([a, b]), lambda n: (normal((n,)), normal((n // 2,)))),
    "`a @ b`": (lambda _: lambda a, b: a @ b, lambda n: (normal((n, 8)), normal((8, 4)))),
}


def _eager(name: str) -> dict[str, Contender]:
    (work, make), sizes = EAGER[name], range(100, 2100)
    return {
        "agog": NewSizes(work(ag), lambda n: list(map(ag.asarray, make(n))), sizes, 100),
        "NumPy": NewSizes(work(np), make, sizes, 100),
    }


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places, self.norm = nn.Embedding(100, 64), nn.Embedding(256, 64), nn.LayerNorm(64)
        self.attention, self.head = nn.MultiHeadAttention(64, 4, batch_first=True), nn.Linear(64, 100)
        self.up, self.down = nn.Linear(64, 256), nn.Linear(256, 64)

    def forward(self, tokens: Any) -> Any:
        x = self.norm(self.words(tokens) + self.places(ag.arange(tokens.shape[1])))
        x = x + self.attention(x, x, x, is_causal=True, need_weights=False)[0]
        return self.head(x + self.down(nn.gelu(self.up(x))))


def _transformer() -> tuple[Any, Callable[[int], Any]]:
    ag.random.seed(0)
    model = Transformer()
    optimizer = ag.optim.Adam(model.parameters())

    def step(tokens: Any) -> Any:
        with ag.GradientTape() as tape:
            loss = nn.sparse_softmax_cross_entropy(model(tokens[:, :-1]), tokens[:, 1:]).mean()
        optimizer.step(tape.gradient(loss, model.parameters()))
        return loss

    return step, lambda n: (ag.arange(4 * n).reshape(4, n) % 100,)


def _rnn() -> tuple[Any, Callable[[int], Any]]:
    def loss(weights: Any, xs: Any) -> Any:
        h = ag.zeros((4, 32))
        for x in xs:
            h = ag.tanh(ag.concat([h, x], axis=1) @ weights)
        return h.sum()

    weights = ag.asarray(normal((48, 32)) / 8)
    return ag.grad(loss), lambda n: (weights, ag.asarray(normal((n, 4, 16))))


def _staged(build: Callable[[], tuple[Any, Callable[[int], Any]]]) -> dict[str, Contender]:
    contenders: dict[str, Contender] = {}
    for name in "agog", AGAIN:
        work, make = build()
        contenders[name] = NewSizes(ag.function(work), make, range(40, 200), 4, name == AGAIN)
    return contenders


def workloads() -> Iterator[Workload]:
    for name in EAGER:
        eager = functools.partial(_eager, name)
        yield Workload(f"{name}, each call on a new size up to 2,100", eager, [Goal(("NumPy",), 0.5, 2)], 15)
    for name, build in ("A transformer's training step", _transformer), ("An RNN's gradient", _rnn):
        staged = functools.partial(_staged, build)
        yield Workload(f"{name}, on a new length", staged, [Goal((AGAIN,), 0.5, 0.95)], 15)
