"""Emits the loops of Dormand and Prince's adaptive Runge-Kutta method, of order 5 with dense output.

A state is a list of real tensors. The clock is a float64 that counts the time since the start, in the
direction of travel, so it neither stalls in float32 nor far from zero.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from agog.ir import TensorType, Value, ops
from agog.ir.dtypes import f32
from agog.passes.control_builders import Values, emit_while, repeat_while, row, with_row

# Gives the slope of a state at a time of the clock.
Field: TypeAlias = Callable[[Values, Value], Values]

# The method's Butcher tableau: the weights of the earlier slopes in each stage. The last stage is the new
# state, so its slope is the first one of the next step.
STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
NODES = 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1
ERROR = 71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40


def _bulge_weights() -> list[float]:
    """The weights of the slopes in `b`, where `b (θ (1 - θ))²` raises the cubic through a step to order 4.

    The cubic is exact for the trees of up to 3 nodes, and falls short by just that shape over the density
    of each tree of 4. That leaves a multiple of `ERROR` free, which goes to the trees of 5 at the middle.
    """
    a, c = np.array([(*x, *[0] * (7 - len(x))) for x in ((), *STAGES)]), np.array((0, *NODES))
    low, fourth = [c**0, c, c**2, a @ c], [c**3, c * (a @ c), a @ c**2, a @ a @ c]
    densities = np.array([4, 8, 12, 24])
    weights = np.linalg.lstsq(np.array(low + fourth), np.r_[[0] * 4, 1 / densities], rcond=1e-10)[0]
    fifth = np.array([*(c * x for x in fourth), *(a @ x for x in fourth), (a @ c) ** 2])
    cubic = a[-1] / 2 + (np.eye(7)[0] - np.eye(7)[-1]) / 8
    missing = 2**-5 / np.r_[5 * densities / 4, 5 * densities, 20] - fifth @ (cubic + weights / 16)
    free = fifth @ ERROR / 16
    weights += np.array(ERROR) * (free @ missing) / (free @ free)
    return [x if stage else 0 for x, stage in zip(weights.tolist(), ERROR, strict=True)]


BULGE = _bulge_weights()
FIRST_STEP = 1e-6  # It grows tenfold with each step, and a small start overlooks nothing.
SAFETY, LEAST_FACTOR, MOST_FACTOR = 0.9, 0.2, 10.0
PROBE_SLACK = 10.0  # So the probe seldom shortens the steps of a solution that moves as fast as it does.


class Limits(NamedTuple):
    """The options of `odeint`, as float64 scalars."""

    rtol: Value
    atol: Value
    mxstep: Value
    hmax: Value


class Probe(NamedTuple):
    """A tangent of the state. `field` gives the slopes of the state and the tangent together."""

    field: Field
    start: Values


class Step(NamedTuple):
    """The state and its slope at the end of a step, and the last term of the interpolant."""

    state: Values
    slope: Values
    bulge: Values


def spread(scalar: Value, like: Value) -> Value:
    return ops.stretched(
        scalar if scalar.dtype is like.dtype else ops.convert(scalar, dtype=like.dtype), like.shape
    )


def constants(values: Values) -> Values:
    return [ops.stop_gradient(x) if x.dtype.is_inexact else x for x in values]


def _groups(values: Values, size: int) -> list[Values]:
    return [values[at : at + size] for at in range(0, len(values), size)]


def _largest(x: Value) -> Value:
    return ops.reduce_max(x, axes=tuple(range(len(x.shape)))) if x.shape else x


def _step(field: Field, clock: Value, size: Value, state: Values, slope: Values) -> tuple[Step, Values]:
    """One step, and the estimate of its error."""
    slopes, sizes = [slope], [spread(size, x) for x in state]

    def change(weights: Sequence[float], start: Values | None = None) -> Values:
        def total(at: int) -> Value:
            *early, last = (k[at] * (sizes[at] * w) for k, w in zip(slopes, weights, strict=True) if w)
            # The newest slope is added last, since the processor is waiting for it.
            first = [functools.reduce(operator.add, early)] if early else []
            return functools.reduce(operator.add, [*first, *([start[at]] if start else []), last])

        return list(map(total, range(len(state))))

    for weights, node in zip(STAGES, NODES, strict=True):
        stage = change(weights, state)
        slopes.append(field(stage, clock + size * node))
    return Step(stage, slopes[-1], change(BULGE)), change(ERROR)


def _error_ratio(before: Values, after: Values, errors: Values, limits: Limits, own: int) -> Value:
    """The largest error over its tolerance, or NaN if the state is not finite. Past `own` is the probe."""
    ratios = [ops.constant(type=TensorType(f32, ()), value=0.0)]
    for at, (old, new, error) in enumerate(zip(before, after, errors, strict=True)):
        if not old.type.size:
            continue
        size, error = ops.maximum(ops.absolute(old), ops.absolute(new)), ops.absolute(error)
        if at >= own:
            size, error = _largest(size), _largest(error) / PROBE_SLACK
        info = np.finfo(old.dtype.dtype)
        rtol, atol = ops.maximum(limits.rtol, 4 * float(info.eps)), ops.maximum(limits.atol, float(info.tiny))
        ratio = error / (spread(atol, size) + spread(rtol, size) * size)
        ratios.append(ops.convert(_largest(ratio + size * 0.0) if at < own else ratio, dtype=f32))
    return functools.reduce(ops.maximum, ratios)


def _accepted_step(
    field: Field,
    clock: Value,
    end: Value,
    wish: Value,
    left: Value,
    now: Sequence[Values],
    limits: Limits,
    own: int,
) -> tuple[Values, Step]:
    """Try steps from the state and slope `now`, until one is accurate enough or no attempt is `left`.

    Returns whether one was, its size, the size to try next and the attempts left; and the step.
    """

    def attempt(carried: Values) -> Values:
        size, left = ops.minimum(ops.minimum(carried[3], limits.hmax), end - clock), carried[4] - 1.0
        step, errors = _step(field, clock, size, *now)
        ratio = _error_ratio(now[0], step.state, errors, limits, own)
        is_possible = ops.bitwise_and(ops.less(clock, clock + size), ops.less_equal(0.0, left))
        is_accurate = ops.less_equal(ratio, 1.0)
        factor = ops.minimum(ops.exp(ops.log(ratio) * -0.2) * SAFETY, MOST_FACTOR)
        factor = ops.select(ops.less(LEAST_FACTOR, factor), factor, LEAST_FACTOR)  # also for NaN
        flags = (ops.bitwise_and(is_possible, x) for x in (ops.invert(is_accurate), is_accurate))
        return *flags, size, size * spread(factor, size), left, *step.state, *step.slope, *step.bulge

    true = ops.constant(type=ops.FLAG, value=True)
    last = emit_while([true, true, wish, wish, left, *map(ops.zeros_like, [*now[0]] * 3)], attempt)
    return last[1:5], Step(*_groups(last[5:], len(now[0])))


def _interpolated(state: Values, slope: Values, step: Step, size: Value, fraction: Value) -> Values:
    found = []
    for old, first, new, last, bulge in zip(state, slope, *step, strict=True):
        h, ahead = spread(size, old), spread(fraction, old)
        behind, rise = 1.0 - ahead, new - old
        bend = (h * first - rise) * behind + (rise - h * last) * ahead + bulge * (ahead * behind)
        found.append(old + (rise + bend * behind) * ahead)
    return found


def integrate(
    field: Field, start: Values, times: Value, limits: Limits, probe: Probe | None = None
) -> Values:
    """The state at each of the `times` of the clock, or NaN from where it fails.

    With a `probe`, the result is for its derivatives. The steps are then chosen for the accuracy of that
    tangent too, and each accepted one is taken again, so that no derivative meets a rejected step.
    """
    count, own = times.shape[0], len(start)
    (marks,) = constants([times])
    end = row(marks, ops.index_constant(count - 1))
    zero, slope = ops.zeros_like(end), field(start, ops.zeros_like(end))
    tangents = [*probe.start, *probe.field(constants([*start, *probe.start]), zero)[own:]] if probe else []

    def advance(carried: Values) -> Values:
        _, filled, clock, wish, left = carried[:5]
        rows, state, slope, *tangents = _groups(carried[5:], own)
        now = (
            [state, slope]
            if probe is None
            else [constants([*x, *y]) for x, y in zip((state, slope), tangents, strict=True)]
        )
        trial = probe.field if probe else field
        (is_taken, size, wish, left), step = _accepted_step(trial, clock, end, wish, left, now, limits, own)
        if probe is not None:
            tangents, (step, _) = (
                [step.state[own:], step.slope[own:]],
                _step(field, clock, size, state, slope),
            )
        reached = ops.select(ops.less(size, end - clock), clock + size, end)

        def is_pending(at: Value) -> Value:
            return ops.bitwise_and(is_taken, ops.less(at, count))

        def fill(carried: Values) -> Values:
            at, *rows = carried
            values = _interpolated(state, slope, step, size, (row(times, at) - clock) / size)
            return at + 1, *(with_row(x, at, y) for x, y in zip(rows, values, strict=True))

        at, *rows = repeat_while(
            lambda x: ops.bitwise_and(is_pending(x[0]), ops.less_equal(row(marks, x[0]), reached)),
            fill,
            [filled, *rows],
        )
        left = ops.select(ops.less(filled, at), limits.mxstep, left)
        return (
            is_pending(at),
            at,
            reached,
            wish,
            left,
            *rows,
            *step.state,
            *step.slope,
            *(x for each in tangents for x in each),
        )

    def by_rows(x: Value, like: Value) -> Value:
        return ops.spread(x, like.shape, tuple(range(1, len(like.shape))))

    rows = [ops.stretched(x, (count, *x.shape)) for x in start]
    if probe is not None:  # If all the times are equal there is no step, but they still have derivatives.
        rows = [
            x + by_rows(ops.convert(times, dtype=x.dtype), x) * ops.stretched(k, x.shape)
            for x, k in zip(rows, slope, strict=True)
        ]
    moves = ops.less(0.0, end)
    first = [
        moves,
        ops.select(moves, ops.index_constant(1), count),
        zero,
        ops.minimum(end, 1.0) * FIRST_STEP,
        limits.mxstep,
    ]
    last = emit_while([*first, *rows, *start, *slope, *tangents], advance)
    rows, state, slope, *_ = _groups(last[5:], own)
    is_filled = ops.less(ops.positions((count,), 0), ops.stretched(last[1], (count,)))
    # A product, so that the derivatives of a failed solution are NaN too.
    failure = ops.select(ops.less(last[1], count), math.nan, zero)
    lost = [(y + k) * spread(failure, y) for y, k in zip(state, slope, strict=True)]
    return [
        ops.select(by_rows(is_filled, x), x, ops.stretched(y, x.shape))
        for x, y in zip(rows, lost, strict=True)
    ]
