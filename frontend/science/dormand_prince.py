"""Emits the loops of Dormand and Prince's adaptive Runge-Kutta method, of order 5 with dense output.

A state is a list of real tensors. The clock is a float64 that counts the time since the start, in the
direction of travel, so it neither stalls in float32 nor far from zero.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from agog.ir import TensorType, Value, ops
from agog.ir.dtypes import DType, f32, f64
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

    They come from Butcher's order conditions, of which there is one for each rooted tree. The cubic Hermite
    interpolant meets those of up to 3 nodes. It misses that of a tree of 4 nodes by `(θ (1 - θ))²` over the
    tree's density, which fixes the weights up to a multiple of `ERROR`. That multiple is chosen by least
    squares, for the trees of 5 nodes at θ = 1/2.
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
GOLDEN = (math.sqrt(5) - 1) / 2
FIRST_STEP = 1e-6  # It is small so as not to pass over anything, and steps can grow tenfold each time.
SAFETY, LEAST_FACTOR, MOST_FACTOR = 0.9, 0.2, 10.0
# A tangent may be this much less accurate than the state, so that it seldom shortens steps needlessly.
TANGENT_SLACK = 10.0


class Limits(NamedTuple):
    """The options of `odeint`, as float64 scalars."""

    rtol: Value
    atol: Value
    mxstep: Value
    hmax: Value


class Sensitivity(NamedTuple):
    """A tangent of the state, which is integrated beside it only so that the steps suit derivatives too.

    `field` gives the slopes of the state and the tangent together, and `start` is the first tangent.

    `gauge` scales the absolute tolerance of higher derivatives. Its value is 1, and under a JVP its tangent
    is about as large as the JVP's direction. So the steps do not depend on how long that direction is.
    """

    field: Field
    start: Values
    gauge: Value


class Monitor(Protocol):
    """Sees each accepted step, and keeps flags that the solver's loop carries for it."""

    def first(self) -> Values:
        """The flags before any step."""

    def next(self, flags: Values, start: Values, change: Values) -> Values:
        """The flags after a step. `start` has the state and the clock, to which the step adds `change`."""


class Step(NamedTuple):
    """The change of the state in a step, the slope at its end, and the last term of the interpolant."""

    rise: Values
    slope: Values
    bulge: Values


def as_dtype(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else ops.convert(x, dtype=dtype)


def broadcast(scalar: Value, like: Value) -> Value:
    """The scalar, with the dtype and the shape of `like`."""
    return ops.stretched(as_dtype(scalar, like.dtype), like.shape)


def detached(values: Values) -> Values:
    return [ops.stop_gradient(x) if x.dtype.is_inexact else x for x in values]


def irregular(type: TensorType, seed: int) -> Value:
    """Numbers between 1 and 2 that no symmetry of an equation is likely to cancel."""
    counts = ops.convert(ops.reshaped(ops.positions((type.size,), 0), type.shape), dtype=f64)
    turns = counts * (counts * GOLDEN + math.sqrt(2)) + seed * math.sqrt(3)
    return ops.convert(turns - ops.floor(turns) + 1.0, dtype=type.dtype)


def checksum(x: Value, seed: int) -> Value:
    """The sum of the elements, with irregular weights."""
    x *= irregular(x.type, seed)
    return ops.reduce_sum(x, axes=tuple(range(len(x.shape)))) if x.shape else x


def _groups(values: Values, size: int) -> list[Values]:
    return [values[at : at + size] for at in range(0, len(values), size)]


def _sum(first: Values, second: Values) -> list[Value]:
    return [x + y for x, y in zip(first, second, strict=True)]


def largest(x: Value) -> Value:
    return ops.reduce_max(x, axes=tuple(range(len(x.shape)))) if x.shape else x


def _step(field: Field, clock: Value, size: Value, state: Values, slope: Values) -> tuple[Step, Values]:
    """One step, and the estimate of its error."""
    slopes, sizes = [slope], [broadcast(size, x) for x in state]

    def change(weights: Sequence[float], start: Values | None = None) -> Values:
        def total(at: int) -> Value:
            *early, last = (k[at] * (sizes[at] * w) for k, w in zip(slopes, weights, strict=True) if w)
            # The newest slope is added last, since the processor is waiting for it.
            first = [functools.reduce(operator.add, early)] if early else []
            return functools.reduce(operator.add, [*first, *([start[at]] if start else []), last])

        return list(map(total, range(len(state))))

    for weights, node in zip(STAGES[:-1], NODES, strict=False):
        slopes.append(field(change(weights, state), clock + size * node))
    rise = change(STAGES[-1])
    slopes.append(field(_sum(state, rise), clock + size))
    return Step(rise, slopes[-1], change(BULGE)), change(ERROR)


def _error_ratio(
    before: Values, after: Values, errors: Values, limits: Limits, sensitivity: Sensitivity | None
) -> Value:
    """The largest error over its tolerance, or NaN if the state is not finite.

    The state is judged element by element. A tangent, which follows it in these lists, is judged against
    its largest element.
    """
    ratios = [ops.constant(type=TensorType(f32, ()), value=0.0)]
    for at, (old, new, error) in enumerate(zip(before, after, errors, strict=True)):
        if not old.type.size:
            continue
        info = np.finfo(old.dtype.dtype)
        rtol, atol = ops.maximum(limits.rtol, 4 * float(info.eps)), ops.maximum(limits.atol, float(info.tiny))
        size = ops.maximum(ops.absolute(old), ops.absolute(new))
        if sensitivity is None or at < len(sensitivity.start):
            found = ops.absolute(error) / (broadcast(atol, size) + broadcast(rtol, size) * size) + size * 0.0
        else:
            floor = broadcast(ops.maximum(atol, rtol) * sensitivity.gauge, new)
            higher = largest(ops.tangent_error(error, new, floor, broadcast(rtol, new)))
            first = largest(ops.absolute(error)) / (
                broadcast(atol, higher) + broadcast(rtol, higher) * largest(size)
            )
            found = ops.maximum(first, higher) / TANGENT_SLACK
        ratios.append(ops.convert(largest(found), dtype=f32))
    return ops.stop_gradient(functools.reduce(ops.maximum, ratios))


def _accepted_step(
    field: Field,
    clock: Value,
    end: Value,
    wish: Value,
    left: Value,
    now: Sequence[Values],
    limits: Limits,
    sensitivity: Sensitivity | None,
) -> tuple[Values, Step]:
    """Try steps from the state and slope `now`, until one is accurate enough or no attempt is `left`.

    `wish` is the size to try first. Returns `(is_accepted, size, next wish, attempts left)`, and the step.
    """

    def attempt(carried: Values) -> Values:
        _, _, _, wish, left = carried[:5]  # The first three are: try again, is accepted, last size.
        size, left = ops.minimum(ops.minimum(wish, limits.hmax), end - clock), left - 1.0
        step, errors = _step(field, clock, size, *now)
        ratio = _error_ratio(now[0], _sum(now[0], step.rise), errors, limits, sensitivity)
        is_possible = ops.bitwise_and(ops.less(clock, clock + size), ops.less_equal(0.0, left))
        is_accurate = ops.less_equal(ratio, 1.0)
        # The error goes as the fifth power of the size. A fourth root does as well, in far less time.
        factor = ops.minimum(SAFETY / ops.sqrt(ops.sqrt(ratio)), MOST_FACTOR)
        factor = ops.select(ops.less(LEAST_FACTOR, factor), factor, LEAST_FACTOR)  # also for NaN
        flags = (ops.bitwise_and(is_possible, x) for x in (ops.invert(is_accurate), is_accurate))
        return *flags, size, size * broadcast(factor, size), left, *step.rise, *step.slope, *step.bulge

    true = ops.constant(type=ops.FLAG, value=True)
    last = emit_while([true, true, wish, wish, left, *map(ops.zeros_like, [*now[0]] * 3)], attempt)
    return last[1:5], Step(*_groups(last[5:], len(now[0])))


def _interpolated(state: Values, slope: Values, step: Step, size: Value, fraction: Value) -> Values:
    """The dense output: the state after this fraction of a step."""
    found = []
    for old, first, rise, last, bulge in zip(state, slope, *step, strict=True):
        h, ahead = broadcast(size, old), broadcast(fraction, old)
        behind = 1.0 - ahead
        bend = (h * first - rise) * behind + (rise - h * last) * ahead + bulge * (ahead * behind)
        found.append(old + (rise + bend * behind) * ahead)
    return found


def _filled(
    rows: Values, first: Value, times: Value, reached: Value, state_at: Callable[[Value], Values]
) -> Values:
    """Write the rows from `first` on whose times have been `reached`. Returns the next row, and the rows."""

    def is_due(carried: Values) -> Value:
        time = ops.stop_gradient(row(times, carried[0]))
        return ops.bitwise_and(ops.less(carried[0], times.shape[0]), ops.less_equal(time, reached))

    def fill(carried: Values) -> Values:
        at, *rows = carried
        return at + 1, *(with_row(x, at, y) for x, y in zip(rows, state_at(row(times, at)), strict=True))

    return repeat_while(is_due, fill, [first, *rows])


def integrate(
    field: Field,
    start: Values,
    times: Value,
    limits: Limits,
    monitor: Monitor,
    sensitivity: Sensitivity | None = None,
) -> tuple[Values, Values]:
    """The state at each of the `times` of the clock, or NaN from where it fails; and the monitor's flags.

    Pass a `sensitivity` if the result is to be differentiated. The steps then keep its tangent accurate too,
    and each accepted step is computed a second time, so that no derivative passes through a rejected one.
    """
    count, own = times.shape[0], len(start)
    end = ops.stop_gradient(row(times, ops.index_constant(count - 1)))
    zero, flags = ops.zeros_like(end), monitor.first()
    # The loop carries five scalars and the flags. Then come lists as long as the state: the result's rows,
    # the state, its slope, what rounding has dropped from it, and any tangent with its slope.
    head = 5 + len(flags)

    def advance(carried: Values) -> Values:
        _, filled, clock, wish, left = carried[:5]
        flags, (rows, state, slope, dropped, *tangent) = carried[5:head], _groups(carried[head:], own)
        trial, now = field, [state, slope]
        if sensitivity is not None:
            trial, now = sensitivity.field, [[*x, *y] for x, y in zip(now, tangent, strict=True)]
        (is_taken, size, wish, left), step = _accepted_step(
            trial, clock, end, wish, left, now, limits, sensitivity
        )
        following = []
        if sensitivity is not None:
            following = [*_sum(tangent[0], step.rise[own:]), *step.slope[own:]]
            step, _ = _step(field, clock, size, state, slope)
        flags = monitor.next(flags, detached([*state, clock]), detached([*step.rise, size]))
        # A failure multiplies the remaining rows by NaN, so that their derivatives are NaN as well.
        factor = ops.select(is_taken, 1.0, zero + math.nan)
        reached = ops.select(ops.less(size * factor, end - clock), clock + size, end)

        def state_at(time: Value) -> Values:
            found = _interpolated(state, slope, step, size, (time - clock) / size)
            return [x * broadcast(factor, x) for x in found]

        at, *rows = _filled(rows, filled, times, reached, state_at)
        # Kahan's summation, or in float32 a slow element would stand still while a fast one sets the steps.
        rise = _sum(step.rise, dropped)
        new = _sum(state, rise)
        dropped = detached([x - (after - before) for x, after, before in zip(rise, new, state, strict=True)])
        left = ops.select(ops.less(filled, at), limits.mxstep, left)
        return (
            ops.less(at, count),
            at,
            reached,
            wish,
            left,
            *flags,
            *rows,
            *new,
            *step.slope,
            *dropped,
            *following,
        )

    slope, rows = field(start, zero), [ops.stretched(x, (count, *x.shape)) for x in start]
    tangent = []
    if sensitivity is not None:
        tangent = [*sensitivity.start, *sensitivity.field([*start, *sensitivity.start], zero)[own:]]
        # If all the times are equal there is no step, but they still have derivatives.
        drifts = (_by_rows(times, x) * ops.stretched(k, x.shape) for x, k in zip(rows, slope, strict=True))
        rows = _sum(rows, list(drifts))
    moves, wish = ops.less(0.0, end), ops.minimum(end, 1.0) * FIRST_STEP
    first = moves, ops.select(moves, ops.index_constant(1), count), zero, wish, limits.mxstep, *flags
    last = emit_while([*first, *rows, *start, *slope, *map(ops.zeros_like, start), *tangent], advance)
    return last[head : head + own], last[5:head]


def _by_rows(x: Value, like: Value) -> Value:
    """Broadcast a vector along the first axis of `like`."""
    return ops.spread(ops.convert(x, dtype=like.dtype), like.shape, tuple(range(1, len(like.shape))))
