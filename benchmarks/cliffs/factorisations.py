"""Factorisations of small matrices: in a loop, alone, and in a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch

import agog as ag
from benchmarks.harness import PAUSE, Goal, Statement, Workload, normal

STEPS = 1000


def _log_likelihood(xp: Any, scan: Callable[..., Any], motion: Any, sensor: Any, observations: Any) -> Any:
    """Of a Kalman filter. `xp` is `ag` or `jax.numpy`."""
    measured, states = sensor.shape

    def step(state: tuple[Any, Any], observed: Any) -> tuple[tuple[Any, Any], Any]:
        mean, covariance = motion @ state[0], motion @ state[1] @ motion.T + 0.01 * xp.eye(states)
        residual, spread = observed - sensor @ mean, sensor @ covariance @ sensor.T + 0.1 * xp.eye(measured)
        gain = xp.linalg.solve(spread, sensor @ covariance).T
        surprise = residual @ xp.linalg.solve(spread, residual) + xp.linalg.slogdet(spread)[1]
        return (mean + gain @ residual, covariance - gain @ sensor @ covariance), -0.5 * surprise

    return scan(step, (xp.zeros(states), xp.eye(states)), observations)[1].sum()


def _kalman() -> dict[str, Statement]:
    motion = (0.9 * np.eye(4) + 0.1 * np.eye(4, k=2)).astype(np.float32)
    arrays = motion, np.eye(2, 4, dtype=np.float32), normal((STEPS, 2))
    in_agog = ag.function(functools.partial(_log_likelihood, ag, ag.scan))
    in_jax = jax.jit(functools.partial(_log_likelihood, jax.numpy, jax.lax.scan))
    return {
        "agog": Statement("f(*xs)", {"f": in_agog, "xs": list(map(ag.asarray, arrays))}, repeats=STEPS),
        "JAX": Statement(
            "f(*xs).block_until_ready()", {"f": in_jax, "xs": jax.device_put(arrays)}, repeats=STEPS
        ),
    }


def _eager(name: str, shape: tuple[int, ...]) -> dict[str, Statement]:
    x = normal(shape)
    x = x + x.mT
    libraries = {"agog": (ag, ag.asarray), "NumPy": (np, np.array), "PyTorch": (torch, torch.tensor)}
    return {
        library: Statement(
            "f(x)", {"f": getattr(module.linalg, name), "x": convert(x)}, pause=PAUSE * (x.size > 10_000)
        )
        for library, (module, convert) in libraries.items()
    }


def workloads() -> Iterator[Workload]:
    yield Workload("Each step of a Kalman filter of 4 states", _kalman, [Goal(("JAX",), 5, 30)], max_rounds=5)
    for title, name, shape, peer in (
        ("`slogdet` of 8x8", "slogdet", (8, 8), "NumPy"),
        ("`eigvalsh` of 5,000 3x3", "eigvalsh", (5000, 3, 3), "PyTorch"),
    ):
        yield Workload(title, functools.partial(_eager, name, shape), [Goal((peer,), 2, 10)], max_rounds=5)
