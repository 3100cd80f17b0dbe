"""Long loops over small arrays: an ODE solver and its gradient, and a sampler.

agog's loops and transforms follow JAX's conventions, so both run the same solver, through a namespace `xp`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import agog as ag
from benchmarks import nuts_in_jax
from benchmarks.harness import Contender, Goal, Statement, Workload
from benchmarks.jax_names import JAX
from examples import no_u_turn
from examples.diagnostics import monte_carlo_error

STEPS, DT = 10_000, 0.002
RATES, START = np.array([1.1, 0.4, 0.4, 0.1]), np.array([10.0, 5.0])
WARMUP, DRAWS = 500, 2000

Model = tuple[Callable[[Any], Any], Any]  # the slope, and the first state


def _scalars(xp: Any, rates: Any, start: Any) -> Model:
    a, b, c, d = rates
    return lambda y: (a * y[0] - b * y[0] * y[1], d * y[0] * y[1] - c * y[1]), tuple(start)


def _vector(xp: Any, rates: Any, start: Any) -> Model:
    def slope(y: Any) -> Any:
        (prey, predators), (a, b, c, d) = y, rates
        return xp.stack([a * prey - b * prey * predators, d * prey * predators - c * predators])

    return slope, start


def _matrix(xp: Any, rates: Any, start: Any) -> Model:
    a, b, c, d = rates
    growth, interaction = xp.stack([a, -c]), xp.stack([0 * a, -b, d, 0 * a]).reshape(2, 2)
    return lambda y: y * (growth + interaction @ y), start


def _solver(xp: Any, model: Callable[..., Model], is_saved: bool) -> Callable[[Any, Any], Any]:
    """It gives the last state, or all of them."""

    def solve(rates: Any, start: Any) -> Any:
        slope, first = model(xp, rates, start)

        def moved(y: Any, k: Any, dt: float) -> Any:
            return xp.tree.map(lambda y, k: y + dt * k, y, k)

        def step(y: Any, _: None) -> tuple[Any, Any]:
            k1 = slope(y)
            k2 = slope(moved(y, k1, DT / 2))
            k3 = slope(moved(y, k2, DT / 2))
            k4 = slope(moved(y, k3, DT))
            y = moved(y, xp.tree.map(lambda a, b, c, d: a + 2 * b + 2 * c + d, k1, k2, k3, k4), DT / 6)
            return y, y if is_saved else None

        return xp.scan(step, first, length=STEPS)[is_saved]

    return solve


class InFloat64(Statement):
    """JAX has float64 only while this runs."""

    def result(self) -> Any:
        with jax.enable_x64():
            return super().result()

    def seconds(self) -> float:
        with jax.enable_x64():
            return super().seconds()


def _runge_kutta(model: Callable[..., Model], is_saved: bool, is_gradient: bool) -> dict[str, Contender]:
    def names(xp: Any) -> dict[str, Any]:
        solve = _solver(xp, model, is_saved)

        def loss(rates: Any, start: Any) -> Any:
            return sum(xp.sum(y**2) for y in xp.tree.leaves(solve(rates, start)))

        f = xp.function(xp.grad(loss) if is_gradient else solve)
        return {"f": f, "rates": xp.asarray(RATES), "start": xp.asarray(START), "wait": jax.block_until_ready}

    with jax.enable_x64():
        theirs = InFloat64("wait(f(rates, start))", names(JAX))
    return {"agog": Statement("f(rates, start)", names(ag)), "JAX": theirs}


def _chain(xp: Any, rows: int, columns: int) -> Callable[[], Any]:
    """One chain of the sampler in examples/, with its warm-up."""
    rng = np.random.default_rng(0)
    features = rng.standard_normal((rows, columns), np.float32)
    outcomes = rng.logistic(size=rows) < features @ rng.standard_normal(columns) / columns**0.5
    sample: Any = no_u_turn.sample if xp is ag else nuts_in_jax.sample

    @xp.function
    def run(x: Any, y: Any, key: Any) -> Any:
        def log_density(weights: Any) -> Any:
            logits = x @ weights
            return xp.sum(y * logits - xp.logaddexp(0.0, logits)) - xp.sum(weights**2) / 2

        return sample(log_density, xp.zeros(columns), key, WARMUP, DRAWS)

    return functools.partial(run, xp.asarray(features), xp.asarray(outcomes, xp.float32), xp.random.key(0))


def _nuts(rows: int, columns: int) -> dict[str, Contender]:
    """The random streams differ, so each time is divided by that chain's own count of gradients."""
    runs = {"agog": _chain(ag, rows, columns), "JAX": _chain(JAX, rows, columns)}
    return {
        name: Statement(
            "asarray(f().position)", {"f": f, "asarray": np.asarray}, repeats=int(f().steps.sum())
        )
        for name, f in runs.items()
    }


def _require_same_posterior(ours: np.ndarray, theirs: np.ndarray) -> None:
    for a, b in zip(ours[WARMUP:].T, theirs[WARMUP:].T, strict=True):
        error = np.hypot(monte_carlo_error(a[None]), monte_carlo_error(b[None]))
        np.testing.assert_allclose(a.mean(), b.mean(), 0, 4.5 * error)
        np.testing.assert_allclose(a.std(), b.std(), 0.15)


def workloads() -> Iterator[Workload]:
    for is_gradient, goal in (False, Goal(("JAX",), 1.2, 1.7)), (True, Goal(("JAX",), 10, 60)):
        for model, state in (_scalars, "two scalars"), (_vector, "a vector"), (_matrix, "a matrix"):
            for is_saved in True, False:
                kept = "every state" if is_saved else "the last state"
                name = f"{'Gradient of ' * is_gradient}RK4, 10,000 float64 steps, with {state}: {kept}"
                yield Workload(name, functools.partial(_runge_kutta, model, is_saved, is_gradient), [goal])
    for rows, columns in (200, 5), (2000, 25):
        name = f"NUTS on logistic regression, {rows}x{columns}: one gradient"
        prepare = functools.partial(_nuts, rows, columns)
        yield Workload(name, prepare, [Goal(("JAX",), 1.5, 4)], compare=_require_same_posterior)
