"""A training step of an LSTM with a linear head, beside PyTorch's, which is oneDNN's fused kernel."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import torch

import agog as ag
from benchmarks.harness import PAUSE, Goal, Statement, Workload, normal

BATCH, RATE = 32, 0.01


def _steps(steps: int, features: int, hidden: int) -> dict[str, Statement]:
    """Both start from the same weights, and give the loss."""
    torch.manual_seed(0)
    theirs = torch.nn.Sequential(torch.nn.LSTM(features, hidden), torch.nn.Linear(hidden, 1))
    ours = ag.nn.Sequential(ag.nn.LSTM(features, hidden), ag.nn.Linear(hidden, 1))
    ours.load_state_dict({name: x.numpy() for name, x in theirs.state_dict().items()})
    optimizer, peer = ag.optim.SGD(ours.parameters(), RATE), torch.optim.SGD(theirs.parameters(), RATE)
    data = normal((steps, BATCH, features)), normal((steps, BATCH, 1))

    def loss_of(model, x, y):
        return ((model[1](model[0](x)[0]) - y) ** 2).mean()

    @ag.function
    def in_agog(x: ag.Tensor, y: ag.Tensor) -> ag.Tensor:
        loss, gradients = ag.value_and_grad(loss_of)(ours, x, y)
        optimizer.step(gradients)
        return loss

    def in_torch(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        peer.zero_grad()
        (loss := loss_of(theirs, x, y)).backward()
        peer.step()
        return loss

    return {
        "agog": Statement("f(*data)", {"f": in_agog, "data": [*map(ag.asarray, data)]}, pause=PAUSE),
        "PyTorch": Statement("f(*data)", {"f": in_torch, "data": [*map(torch.tensor, data)]}, pause=PAUSE),
    }


def workloads() -> Iterator[Workload]:
    for steps, features, hidden in (50, 32, 64), (100, 64, 128), (50, 128, 256):
        name = f"An LSTM's training step: {steps} steps of {BATCH}, {features} features, {hidden} hidden"
        yield Workload(name, functools.partial(_steps, steps, features, hidden), [Goal(("PyTorch",), 1.2, 3)])
