"""A U-Net's training step, and a lone convolution with its two gradients, beside PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import agog as ag
from benchmarks.harness import PAUSE, Goal, Statement, Workload, normal, shape_text

CLASSES = 4


def unet(nn: Any, concat: Any, widths: tuple[int, ...], is_transposed: bool) -> Any:
    """The same model in either library: GroupNorm and transposed convolutions, or BatchNorm and Upsample."""

    def block(inputs: int, outputs: int) -> Any:
        layers = []
        for width in inputs, outputs:
            norm = nn.GroupNorm(8, outputs) if is_transposed else nn.BatchNorm2d(outputs)
            layers += nn.Conv2d(width, outputs, 3, padding=1), norm, nn.ReLU()
        return nn.Sequential(*layers)

    class Level(nn.Module):
        def __init__(self, inputs: int, width: int, *deeper: int) -> None:
            super().__init__()
            self.down, self.inner = block(inputs, width), None
            if deeper:
                up = nn.ConvTranspose2d(deeper[0], width, 2, 2) if is_transposed else nn.Upsample(None, 2)
                self.inner = nn.Sequential(nn.MaxPool2d(2), Level(width, *deeper), up)
                self.up = block(width + (width if is_transposed else deeper[0]), width)

        def forward(self, x: Any) -> Any:
            x = self.down(x)
            return x if self.inner is None else self.up(concat([x, self.inner(x)]))

    return nn.Sequential(Level(3, *widths), nn.Conv2d(widths[0], CLASSES, 1))


def training_step(
    batch: int, side: int, widths: tuple[int, ...], is_transposed: bool
) -> dict[str, Statement]:
    theirs = unet(torch.nn, functools.partial(torch.cat, dim=1), widths, is_transposed)
    ours = unet(ag.nn, lambda parts: ag.concat(parts, axis=1), widths, is_transposed)
    ours.load_state_dict({name: x.numpy().copy() for name, x in theirs.state_dict().items()})
    x, labels = (
        normal((batch, 3, side, side)),
        np.random.default_rng(0).integers(0, CLASSES, (batch, side, side)),
    )
    our_adam, their_adam = ag.optim.Adam(ours.parameters(), 1e-3), torch.optim.Adam(theirs.parameters(), 1e-3)

    @ag.function
    def in_agog(x: ag.Tensor, labels: ag.Tensor) -> ag.Tensor:
        with ag.GradientTape() as tape:
            loss = ag.nn.cross_entropy(ours(x), labels)
        our_adam.step(tape.gradient(loss, ours.parameters()))
        return loss

    def in_torch(x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        their_adam.zero_grad()
        loss = torch.nn.functional.cross_entropy(theirs(x), labels)
        loss.backward()
        their_adam.step()
        return loss.detach()

    sides = {"agog": (in_agog, ag.asarray), "PyTorch": (in_torch, torch.tensor)}
    return {
        name: Statement("f(x, y)", {"f": f, "x": convert(x), "y": convert(labels)}, pause=PAUSE)
        for name, (f, convert) in sides.items()
    }


def _convolution(shape: tuple[int, ...], filters: int) -> dict[str, Statement]:
    arrays = normal(shape), normal((filters, shape[1], 3, 3)) / (3 * shape[1])

    @ag.function
    def in_agog(x: ag.Tensor, weight: ag.Tensor) -> ag.Tensor:
        y, pullback = ag.vjp(functools.partial(ag.nn.conv2d, padding=1), x, weight)
        return pullback(y)

    def in_torch(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        y = torch.nn.functional.conv2d(x, weight, padding=1)
        return torch.autograd.grad(y, (x, weight), y)

    ours, theirs = [*map(ag.asarray, arrays)], [torch.tensor(x, requires_grad=True) for x in arrays]
    return {
        "agog": Statement("f(*xs)[0]", {"f": in_agog, "xs": ours}, pause=PAUSE),
        "PyTorch": Statement("f(*xs)[0]", {"f": in_torch, "xs": theirs}, pause=PAUSE),
    }


def workloads() -> Iterator[Workload]:
    for kind, is_transposed in ("GroupNorm", True), ("BatchNorm", False):
        make = functools.partial(training_step, 8, 64, (16, 32, 64), is_transposed)
        yield Workload(f"U-Net with {kind}: a training step on 8x3x64x64", make, [Goal(("PyTorch",), 1.2, 3)])
    for shape, filters in ((32, 3, 32, 32), 16), ((8, 64, 28, 28), 64):
        title = f"conv2d of {shape_text(shape)} by {filters} filters, and its gradients"
        yield Workload(title, functools.partial(_convolution, shape, filters), [Goal(("PyTorch",), 0.9, 1.5)])
