"""`vmap`, `jacobian` and `hessian` of small functions, called eagerly."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch

import agog as ag
from benchmarks.harness import Goal, Workload, normal
from benchmarks.kernels import Contenders, calls

# Each transform's name in agog and in `torch.func`, and the shape of its argument.
TRANSFORMS = {"vmap": ("vmap", (32, 10)), "jacobian": ("jacrev", (10,)), "hessian": ("hessian", (10,))}


def _transformed(name: str) -> Contenders:
    def function(xp: Any, x: Any) -> Any:
        y = xp.tanh(x[1:] * x[:-1]) + xp.exp(-(x[1:] ** 2))
        return y.sum() if name == "hessian" else y

    theirs, shape = TRANSFORMS[name]
    ours = getattr(ag, name)(functools.partial(function, ag))
    return calls(
        [normal(shape)], agog=ours, PyTorch=getattr(torch.func, theirs)(functools.partial(function, torch))
    )


def workloads() -> Iterator[Workload]:
    for name in TRANSFORMS:
        yield Workload(
            f"Eager `{name}` of 7 ops", functools.partial(_transformed, name), [Goal(("PyTorch",), 0.5, 1)]
        )
