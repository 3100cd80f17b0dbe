"""The Jacobian of a least-squares fit, and a small ODE with its gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental.ode import odeint

import agog as ag
from benchmarks.harness import Goal, Statement, Workload, normal

RESIDUALS = 8000
TOLERANCE = 1e-6  # Neither library raises it in float32.


def _contenders(ours: Callable[..., Any], theirs: Callable[..., Any], *arrays: Any) -> dict[str, Statement]:
    return {
        "agog": Statement("f(*xs)", {"f": ag.function(ours), "xs": [*map(ag.asarray, arrays)]}),
        "JAX": Statement(
            "f(*xs).block_until_ready()", {"f": jax.jit(theirs), "xs": [*map(jax.device_put, arrays)]}
        ),
    }


def _jacobian() -> dict[str, Statement]:
    def residuals(exp: Any) -> Callable[..., Any]:
        return lambda p, x, y: p[0] * exp(-p[1] * x) + p[2] - y

    data = np.float32([2, 1.5, 0.5]), np.linspace(0, 4, RESIDUALS, dtype=np.float32), normal((RESIDUALS,))
    return _contenders(ag.jacobian(residuals(ag.exp)), jax.jacfwd(residuals(jax.numpy.exp)), *data)


def _lotka_volterra(is_gradient: bool) -> dict[str, Statement]:
    def program(xp: Any, solve: Any, grad: Any) -> Callable[..., Any]:
        def slope(y: Any, t: Any, p: Any) -> Any:
            return xp.stack([y[0] * (p[0] - p[1] * y[1]), y[1] * (p[2] * y[0] - p[3])])

        def loss(p: Any, start: Any, times: Any) -> Any:
            return (solve(slope, start, times, p, rtol=TOLERANCE, atol=TOLERANCE) ** 2).mean()

        return grad(loss) if is_gradient else loss

    data = np.float32([1.1, 0.4, 0.1, 0.4]), np.float32([10, 5]), np.linspace(0, 20, 50, dtype=np.float32)
    return _contenders(program(ag, ag.odeint, ag.grad), program(jax.numpy, odeint, jax.grad), *data)


def workloads() -> Iterator[Workload]:
    yield Workload(f"Jacobian of {RESIDUALS:,} residuals in 3 parameters", _jacobian, [Goal(("JAX",), 1, 3)])
    for name, is_gradient in ("odeint, Lotka-Volterra", False), ("Gradient of odeint, Lotka-Volterra", True):
        yield Workload(name, functools.partial(_lotka_volterra, is_gradient), [Goal(("JAX",), 2, 10)])
