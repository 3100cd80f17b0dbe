"""The sampler of examples/no_u_turn.py for JAX, which needs its branches and loops as functions.

The parts with no control flow are `shared`: they come from a copy of that module, whose `ag` is replaced.
"""

from __future__ import annotations

import runpy
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from benchmarks.jax_names import JAX as xp
from examples import no_u_turn

shared = SimpleNamespace(**runpy.run_path(no_u_turn.__file__))
shared.join.__globals__["ag"] = xp


def choose(flag: Any, if_true: Any, if_false: Any) -> Any:
    return xp.tree.map(lambda a, b: xp.where(flag, a, b), if_true, if_false)


def only(point: Any, log_weight: float) -> Any:
    zero, no = xp.zeros_like(point.log_density), xp.asarray(False)
    return shared.Path(point, zero + log_weight, xp.asarray(0), zero, no, no)


def add_leaf(tuning: Any, waiting: Any, count: Any, momentum: Any) -> Any:

    def carries(state: Any) -> Any:
        level, _, has_turned = state
        return ((count >> level) & 1 == 1) & ~has_turned

    def carry(state: Any) -> Any:
        level, span, _ = state
        return level + 1, *shared.join(tuning, shared.Span(*(rows[level] for rows in waiting)), span)

    level, span, has_turned = xp.while_loop(
        carries, carry, (0, shared.Span(momentum, momentum, momentum), False)
    )
    return xp.tree.map(lambda rows, row: rows.at[level].set(row), waiting, span), has_turned


def subtree(log_density: Any, tuning: Any, end: Any, depth: Any, first_energy: Any, key: Any) -> Any:

    def step(state: Any) -> Any:
        path, end, waiting, key = state
        key, choosing = xp.random.split(key)
        point, momentum = end = shared.leapfrog(log_density, tuning, end)
        error = shared.energy(tuning, end) - first_energy
        error = xp.where(xp.isfinite(error), error, xp.inf)
        log_weight = xp.logaddexp(path.log_weight, -error)
        is_chosen = xp.random.bernoulli(xp.exp(-error - log_weight), key=choosing)
        waiting, has_turned = add_leaf(tuning, waiting, path.steps, momentum)
        acceptance = path.acceptance + xp.exp(xp.minimum(-error, 0))
        choice = choose(is_chosen, point, path.choice)
        path = shared.Path(
            choice, log_weight, path.steps + 1, acceptance, has_turned, error > shared.DIVERGENCE
        )
        return path, end, waiting, key

    point, momentum = end
    rows = xp.zeros((shared.MAX_DEPTH, momentum.size), dtype=momentum.dtype)
    path, end, waiting, _ = xp.while_loop(
        lambda state: state[0].is_sound & (state[0].steps < 1 << depth),
        step,
        (only(point, -xp.inf), end, shared.Span(rows, rows, rows), key),
    )
    return path, end, shared.Span(*(rows[depth] for rows in waiting))


class Trajectory(NamedTuple):
    path: Any
    earliest: Any
    latest: Any
    total_momentum: Any
    depth: Any
    key: Any


def transition(log_density: Any, tuning: Any, point: Any, key: Any) -> Any:
    key, kicking = xp.random.split(key)
    noise = xp.random.normal(point.position.shape, dtype=point.position.dtype, key=kicking)
    momentum = noise / xp.sqrt(tuning.inverse_mass)
    first_energy = shared.energy(tuning, (point, momentum))

    def double(trajectory: Trajectory) -> Trajectory:
        old, earliest, latest, total_momentum, depth, key = trajectory
        key, steering, stepping, choosing = xp.random.split(key, 4)
        is_forward = xp.random.bernoulli(key=steering)
        far, near = choose(is_forward, (earliest, latest), (latest, earliest))
        directed = tuning._replace(step_size=choose(is_forward, tuning.step_size, -tuning.step_size))
        new, end, span = subtree(log_density, directed, near, depth, first_energy, stepping)
        span, has_turned = shared.join(tuning, shared.Span(far[1], near[1], total_momentum), span)
        chance = xp.exp(xp.minimum(new.log_weight - old.log_weight, 0))
        path = shared.Path(
            choose(new.is_sound & xp.random.bernoulli(chance, key=choosing), new.choice, old.choice),
            xp.logaddexp(old.log_weight, new.log_weight),
            old.steps + new.steps,
            old.acceptance + new.acceptance,
            new.has_turned | has_turned,
            new.has_diverged,
        )
        return Trajectory(path, *choose(is_forward, (far, end), (end, far)), span.total, depth + 1, key)

    start = Trajectory(only(point, 0), (point, momentum), (point, momentum), momentum, xp.asarray(0), key)
    path = xp.while_loop(lambda now: now.path.is_sound & (now.depth < shared.MAX_DEPTH), double, start).path
    return path.choice, shared.Draw(
        path.choice.position, path.steps, path.acceptance / path.steps, path.has_diverged
    )


def sample(log_density: Any, position: Any, key: Any, warmup: int, draws: int, target: float = 0.8) -> Any:
    zero = xp.zeros((), dtype=position.dtype)
    no_moments = shared.Moments(zero, xp.zeros_like(position), xp.zeros_like(position))

    def step(state: Any, given: Any) -> Any:
        point, averaging, moments, inverse_mass = state
        key, is_warmup, is_in_window, ends_window = given
        step_size = xp.exp(xp.where(is_warmup, averaging.current, averaging.average))
        point, draw = transition(log_density, shared.Tuning(step_size, inverse_mass), point, key)
        averaging = choose(is_warmup, averaging.updated(target - draw.acceptance), averaging)
        moments = choose(is_in_window, moments.updated(point.position), moments)
        adapted = xp.cond(
            ends_window,
            lambda: (shared.Averaging.starting(averaging.average), no_moments, moments.variance()),
            lambda: (averaging, moments, inverse_mass),
        )
        return (point, *adapted), draw

    flags = (np.pad(flag, (0, draws)) for flag in (np.ones(warmup, bool), *shared.windows(warmup)))
    start = (
        shared.point_at(log_density, position),
        shared.Averaging.starting(zero),
        no_moments,
        xp.ones_like(position),
    )
    return xp.scan(step, start, (xp.random.split(key, warmup + draws), *flags))[1]
