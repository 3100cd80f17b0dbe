"""The No-U-Turn Sampler, written with loops in place of recursion so that a whole chain compiles.

The sampler and the tuning of its step size are from Hoffman and Gelman (2014), "The No-U-Turn Sampler". The
multinomial draw and the generalised criterion are from Betancourt (2017), "A Conceptual Introduction to
Hamiltonian Monte Carlo". The schedule of the warm-up is the one that Stan uses.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

import agog as ag
from agog import Tensor

MAX_DEPTH = 10  # doublings of a trajectory
DIVERGENCE = 1000  # An error in the energy beyond this means that the integrator has failed.

LogDensity = Callable[[Tensor], Tensor]
T = TypeVar("T")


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


def choose(flag: Tensor, if_true: T, if_false: T) -> T:
    return ag.tree.map(lambda a, b: ag.where(flag, a, b), if_true, if_false)


def point_at(log_density: LogDensity, position: Tensor) -> Point:
    return Point(position, *ag.value_and_grad(log_density)(position))


def only(point: Point, log_weight: float) -> Path:
    """A path that has taken no step."""
    zero, no = ag.zeros_like(point.log_density), ag.asarray(False)
    return Path(point, zero + log_weight, ag.asarray(0), zero, no, no)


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


def add_leaf(tuning: Tuning, waiting: Span, count: Tensor, momentum: Tensor) -> tuple[Span, Tensor]:
    """Add a leaf to a binary tree that has `count`, and say whether a subtree that it completes turns.

    This is adding 1 in binary: row `level` of `waiting` holds a subtree of 2**level leaves if that bit of
    `count` is set, and a carry joins two subtrees.
    """

    def carries(state: tuple[Tensor, Span, Tensor]) -> Tensor:
        level, _, has_turned = state
        return ((count >> level) & 1 == 1) & ~has_turned

    def carry(state: tuple[Tensor, Span, Tensor]) -> tuple[Tensor, Span, Tensor]:
        level, span, _ = state
        return level + 1, *join(tuning, Span(*(rows[level] for rows in waiting)), span)

    level, span, has_turned = ag.while_loop(carries, carry, (0, Span(momentum, momentum, momentum), False))
    return ag.tree.map(lambda rows, row: rows.at[level].set(row), waiting, span), has_turned


def subtree(
    log_density: LogDensity, tuning: Tuning, end: End, depth: Tensor, first_energy: Tensor, key: Tensor
) -> tuple[Path, End, Span]:
    """Take 2**depth steps on from `end`, or fewer if they turn or diverge."""

    def step(state: tuple[Path, End, Span, Tensor]) -> tuple[Path, End, Span, Tensor]:
        path, end, waiting, key = state
        key, choosing = ag.random.split(key)
        point, momentum = end = leapfrog(log_density, tuning, end)
        error = energy(tuning, end) - first_energy
        error = ag.where(ag.isfinite(error), error, ag.inf)
        log_weight = ag.logaddexp(path.log_weight, -error)
        is_chosen = ag.random.bernoulli(ag.exp(-error - log_weight), key=choosing)
        waiting, has_turned = add_leaf(tuning, waiting, path.steps, momentum)
        acceptance = path.acceptance + ag.exp(ag.minimum(-error, 0))
        choice = choose(is_chosen, point, path.choice)
        path = Path(choice, log_weight, path.steps + 1, acceptance, has_turned, error > DIVERGENCE)
        return path, end, waiting, key

    point, momentum = end
    rows = ag.zeros((MAX_DEPTH, momentum.size), dtype=momentum.dtype)
    path, end, waiting, _ = ag.while_loop(
        lambda state: state[0].is_sound & (state[0].steps < 1 << depth),
        step,
        (only(point, -ag.inf), end, Span(rows, rows, rows), key),
    )
    return path, end, Span(*(rows[depth] for rows in waiting))


class Trajectory(NamedTuple):
    path: Path
    earliest: End
    latest: End
    total_momentum: Tensor
    depth: Tensor
    key: Tensor


def transition(log_density: LogDensity, tuning: Tuning, point: Point, key: Tensor) -> tuple[Point, Draw]:
    """Double a trajectory through `point`, forwards or backwards at random, until it turns. Draw from it."""
    key, kicking = ag.random.split(key)
    noise = ag.random.normal(point.position.shape, dtype=point.position.dtype, key=kicking)
    momentum = noise / ag.sqrt(tuning.inverse_mass)
    first_energy = energy(tuning, (point, momentum))

    def double(trajectory: Trajectory) -> Trajectory:
        old, earliest, latest, total_momentum, depth, key = trajectory
        key, steering, stepping, choosing = ag.random.split(key, 4)
        is_forward = ag.random.bernoulli(key=steering)
        far, near = choose(is_forward, (earliest, latest), (latest, earliest))
        directed = tuning._replace(step_size=choose(is_forward, tuning.step_size, -tuning.step_size))
        new, end, span = subtree(log_density, directed, near, depth, first_energy, stepping)
        span, has_turned = join(tuning, Span(far[1], near[1], total_momentum), span)
        # Favouring the new half moves further, and still leaves the distribution unchanged.
        chance = ag.exp(ag.minimum(new.log_weight - old.log_weight, 0))
        path = Path(
            choose(new.is_sound & ag.random.bernoulli(chance, key=choosing), new.choice, old.choice),
            ag.logaddexp(old.log_weight, new.log_weight),
            old.steps + new.steps,
            old.acceptance + new.acceptance,
            new.has_turned | has_turned,
            new.has_diverged,
        )
        return Trajectory(path, *choose(is_forward, (far, end), (end, far)), span.total, depth + 1, key)

    start = Trajectory(only(point, 0), (point, momentum), (point, momentum), momentum, ag.asarray(0), key)
    path = ag.while_loop(lambda now: now.path.is_sound & (now.depth < MAX_DEPTH), double, start).path
    return path.choice, Draw(
        path.choice.position, path.steps, path.acceptance / path.steps, path.has_diverged
    )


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


def sample(
    log_density: LogDensity, position: Tensor, key: Tensor, warmup: int, draws: int, target: float = 0.8
) -> Draw:
    """One chain from the vector `position`: its warm-up and then its draws, stacked.

    A higher `target` for the rate of acceptance gives smaller steps and fewer divergences.
    """
    State = tuple[Point, Averaging, Moments, Tensor]
    zero = ag.zeros((), dtype=position.dtype)
    no_moments = Moments(zero, ag.zeros_like(position), ag.zeros_like(position))

    def step(state: State, given: tuple[Tensor, ...]) -> tuple[State, Draw]:
        point, averaging, moments, inverse_mass = state
        key, is_warmup, is_in_window, ends_window = given
        step_size = ag.exp(ag.where(is_warmup, averaging.current, averaging.average))
        point, draw = transition(log_density, Tuning(step_size, inverse_mass), point, key)
        averaging = choose(is_warmup, averaging.updated(target - draw.acceptance), averaging)
        moments = choose(is_in_window, moments.updated(point.position), moments)
        adapted = ag.cond(
            ends_window,
            lambda: (Averaging.starting(averaging.average), no_moments, moments.variance()),
            lambda: (averaging, moments, inverse_mass),
        )
        return (point, *adapted), draw

    flags = (np.pad(flag, (0, draws)) for flag in (np.ones(warmup, bool), *windows(warmup)))
    start = point_at(log_density, position), Averaging.starting(zero), no_moments, ag.ones_like(position)
    return ag.scan(step, start, (ag.random.split(key, warmup + draws), *flags))[1]
