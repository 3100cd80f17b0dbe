"""The No-U-Turn Sampler, written with plain loops in place of recursion so that a whole chain compiles.

The sampler and the tuning of its step size are from Hoffman and Gelman (2014), "The No-U-Turn Sampler". The
multinomial draw and the generalised criterion are from Betancourt (2017), "A Conceptual Introduction to
Hamiltonian Monte Carlo". The schedule of the warm-up is the one that Stan uses.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import agog as ag
from agog import Tensor

MAX_DEPTH = 10  # doublings of a trajectory
DIVERGENCE = 1000  # An error in the energy beyond this means that the integrator has failed.

LogDensity = Callable[[Tensor], Tensor]


class Point(NamedTuple):
    position: Tensor
    log_density: Tensor
    gradient: Tensor


class Tuning(NamedTuple):
    step_size: Tensor
    inverse_mass: Tensor  # its diagonal


class Span(NamedTuple):
    """The momenta of consecutive points: all that the U-turn criterion needs to know of them."""

    first: Tensor
    last: Tensor
    total: Tensor


class Path(NamedTuple):
    """Consecutive points, of which `choice` was drawn in proportion to exp(-energy)."""

    choice: Point
    log_weight: Tensor
    steps: Tensor
    acceptance: Tensor  # summed over the steps
    has_turned: Tensor
    has_diverged: Tensor

    @property
    def is_sound(self) -> Tensor:
        return ~(self.has_turned | self.has_diverged)


class Draw(NamedTuple):
    position: Tensor
    steps: Tensor  # Each evaluates one gradient.
    acceptance: Tensor
    has_diverged: Tensor


End = tuple[Point, Tensor]  # with the momentum there


def point_at(log_density: LogDensity, position: Tensor) -> Point:
    return Point(position, *ag.value_and_grad(log_density)(position))


def leapfrog(log_density: LogDensity, tuning: Tuning, end: End) -> End:
    (point, momentum), (step_size, inverse_mass) = end, tuning
    momentum = momentum + step_size / 2 * point.gradient
    point = point_at(log_density, point.position + step_size * inverse_mass * momentum)
    return point, momentum + step_size / 2 * point.gradient


def energy(tuning: Tuning, end: End) -> Tensor:
    point, momentum = end
    return ag.sum(tuning.inverse_mass * momentum**2) / 2 - point.log_density


def join(tuning: Tuning, a: Span, b: Span) -> tuple[Span, Tensor]:
    """`a` and then `b`, and whether that makes a U-turn."""

    def turns(span: Span) -> Tensor:
        heading = tuning.inverse_mass * span.total
        return (ag.sum(span.first * heading) <= 0) | (ag.sum(span.last * heading) <= 0)

    whole = Span(a.first, b.last, a.total + b.total)
    # Each half with one point of the other catches an orbit that has come full circle at the seam.
    seams = Span(a.first, b.first, a.total + b.first), Span(a.last, b.last, a.last + b.total)
    return whole, turns(whole) | turns(seams[0]) | turns(seams[1])


def subtree(
    log_density: LogDensity, tuning: Tuning, end: End, depth: int, first_energy: Tensor, key: Tensor
) -> tuple[Path, End, Span]:
    """Take 2**depth steps on from `end`, or fewer if they turn or diverge.

    The leaves of the tree are counted in binary: row `level` of `waiting` holds a subtree of 2**level leaves
    if that bit of `steps` is set, and a carry joins two subtrees.
    """
    choice, momentum = end
    waiting = Span(*(ag.zeros((MAX_DEPTH, momentum.size), dtype=momentum.dtype) for _ in range(3)))
    span, log_weight, acceptance = Span(momentum, momentum, momentum), -ag.inf, 0.0
    steps, has_turned, has_diverged = 0, False, False
    while steps < 1 << depth and not (has_turned or has_diverged):
        key, choosing = ag.random.split(key)
        point, momentum = end = leapfrog(log_density, tuning, end)
        error = energy(tuning, end) - first_energy
        error = ag.where(ag.isfinite(error), error, ag.inf)
        log_weight = ag.logaddexp(log_weight, -error)
        if ag.random.bernoulli(ag.exp(-error - log_weight), key=choosing):
            choice = point
        level, span = 0, Span(momentum, momentum, momentum)
        while steps >> level & 1 and not has_turned:
            span, has_turned = join(tuning, Span(*(rows[level] for rows in waiting)), span)
            level += 1
        for rows, row in zip(waiting, span, strict=True):
            rows[level] = row
        steps, has_diverged = steps + 1, error > DIVERGENCE
        acceptance += ag.exp(ag.minimum(-error, 0))
    return Path(choice, log_weight, steps, acceptance, has_turned, has_diverged), end, span


def transition(log_density: LogDensity, tuning: Tuning, point: Point, key: Tensor) -> tuple[Point, Draw]:
    """Double a trajectory through `point`, forwards or backwards at random, until it turns. Draw from it."""
    key, kicking = ag.random.split(key)
    noise = ag.random.normal(point.position.shape, dtype=point.position.dtype, key=kicking)
    total_momentum = noise / ag.sqrt(tuning.inverse_mass)
    far = near = point, total_momentum
    first_energy, log_weight, steps, acceptance = energy(tuning, near), 0.0, 0, 0.0
    for depth in range(MAX_DEPTH):
        key, steering, stepping, choosing = ag.random.split(key, 4)
        if ag.random.bernoulli(key=steering):
            far, near, tuning = near, far, tuning._replace(step_size=-tuning.step_size)
        old = Span(far[1], near[1], total_momentum)
        new, near, span = subtree(log_density, tuning, near, depth, first_energy, stepping)
        (_, _, total_momentum), has_turned = join(tuning, old, span)
        steps, acceptance = steps + new.steps, acceptance + new.acceptance
        # Favouring the new half moves further, and still leaves the distribution unchanged.
        chance = ag.exp(ag.minimum(new.log_weight - log_weight, 0))
        if new.is_sound and ag.random.bernoulli(chance, key=choosing):
            point = new.choice
        if has_turned or not new.is_sound:
            break
        log_weight = ag.logaddexp(log_weight, new.log_weight)
    return point, Draw(point.position, steps, acceptance / steps, new.has_diverged)


class Averaging(NamedTuple):
    """Nesterov's dual averaging, which steers the log of the step size to a target rate of acceptance."""

    current: Tensor
    average: Tensor
    anchor: Tensor
    shortfall: Tensor
    count: Tensor

    @staticmethod
    def starting(log_step: Tensor) -> "Averaging":
        zero = ag.zeros_like(log_step)
        return Averaging(log_step, log_step, log_step + float(np.log(10)), zero, zero)

    def updated(self, shortfall: Tensor) -> "Averaging":
        count = self.count + 1
        shortfall = self.shortfall + (shortfall - self.shortfall) / (count + 10)
        current = self.anchor - ag.sqrt(count) / 0.05 * shortfall
        average = self.average + count**-0.75 * (current - self.average)
        return Averaging(current, average, self.anchor, shortfall, count)


class Moments(NamedTuple):
    """Welford's running mean and sum of squared deviations."""

    count: Tensor
    mean: Tensor
    squares: Tensor

    def updated(self, x: Tensor) -> "Moments":
        mean = self.mean + (x - self.mean) / (self.count + 1)
        return Moments(self.count + 1, mean, self.squares + (x - self.mean) * (x - mean))

    def variance(self) -> Tensor:
        """Shrunk towards a small value, as if by five more draws."""
        return (self.squares / (self.count - 1) * self.count + 5e-3) / (self.count + 5)


def windows(warmup: int) -> tuple[np.ndarray, np.ndarray]:
    """For each step of the warm-up, whether it is in a window, and whether it ends one.

    The windows double in length, and each ends with a new mass matrix. The steps before them find the bulk of
    the distribution, and those after them fit the step size to the last mass matrix.
    """
    start, size, stop = (75, 25, warmup - 50) if warmup >= 150 else (warmup // 7, warmup, warmup * 9 // 10)
    is_inside, is_last = np.zeros((2, warmup), bool)
    while stop - start >= 10:
        end = start + size if start + 3 * size <= stop else stop
        is_inside[start:end] = is_last[end - 1] = True
        start, size = end, 2 * size
    return is_inside, is_last


@ag.function
def sample(
    log_density: LogDensity, position: Tensor, key: Tensor, warmup: int, draws: int, target: float = 0.8
) -> Draw:
    """One chain from the vector `position`: its warm-up and then its draws, stacked.

    A higher `target` for the rate of acceptance gives smaller steps and fewer divergences.
    """
    zero, count = ag.zeros((), dtype=position.dtype), warmup + draws
    moments = no_moments = Moments(zero, ag.zeros_like(position), ag.zeros_like(position))
    point = point_at(log_density, position)
    averaging, inverse_mass = Averaging.starting(zero), ag.ones_like(position)
    is_in_window, ends_window = (ag.asarray(np.pad(flags, (0, draws))) for flags in windows(warmup))
    record = Draw(*(ag.zeros((count, *x.shape), x.dtype) for x in (position, ag.asarray(0), zero, zero > 0)))
    for i, own_key in enumerate(ag.random.split(key, count)):
        step_size = ag.exp(averaging.current if i < warmup else averaging.average)
        point, draw = transition(log_density, Tuning(step_size, inverse_mass), point, own_key)
        for rows, row in zip(record, draw, strict=True):
            rows[i] = row
        if i < warmup:
            averaging = averaging.updated(target - draw.acceptance)
        if is_in_window[i]:
            moments = moments.updated(point.position)
        if ends_window[i]:
            averaging, inverse_mass = Averaging.starting(averaging.average), moments.variance()
            moments = no_moments
    return record
