"""Poisson, binomial and negative binomial draws.

They share two methods, since a Poisson count is the limit of a binomial one with a small probability. A small
mean has its distribution function inverted. A large one takes transformed rejection (Hörmann, 1993).
"""

from __future__ import annotations

import math
from collections.abc import Callable

from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.op import named_op
from agog.frontend.ops.creation import ShapeLike, zeros
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.elementwise import abs, floor, minimum, sqrt, stop_gradient, where
from agog.frontend.ops.math.transcendental import exp, log1p
from agog.frontend.ops.promotion import as_tensor, own_dtype, require
from agog.frontend.ops.random import draw_shape, key_source
from agog.frontend.science.sampling.gammas import draw_gammas
from agog.frontend.science.sampling.noise import Noise, open_uniform, threshold
from agog.frontend.science.sampling.parameters import real
from agog.frontend.science.sampling.rejection import Attempt, Tensors, first_accepted, if_any, repeat
from agog.frontend.science.special.stirling import stirling_error
from agog.frontend.tensor import ArrayLike, DTypeLike, Tensor
from agog.ir.dtypes import f64, i32, i64

LARGE_MEAN = 10  # The rejection method's hat is valid from here on.
CENTRAL = 0.43  # The squeeze holds for uniform numbers that are this close to the middle.
GREATEST_MEAN = 9.2e18  # Draws are still below 2**63.
_TERMS = 8  # of the distribution function, in one pass over the draw


def _invert(noise: Noise, first: Tensor, ratio: Callable[[Tensor], Tensor]) -> Tensor:
    """Counts by inversion. `first` is the probability of 0, and `ratio(k)` that of k + 1 over that of k."""

    def subtract_terms(_: Tensor, k: Tensor, term: Tensor, rest: Tensor, count: Tensor) -> Tensors:
        for _step in range(_TERMS):
            rest = rest - term
            count = count + (rest > 0)
            term, k = term * ratio(k), k + 1
        return reductions.any(rest > 0), k, term, rest, count

    # For the loop to end, the terms must add up to more than the uniform number in spite of rounding.
    start = as_tensor(True), zeros((), f64), first, noise.uniform() * (1 - 2.0**-43), zeros(noise.shape, i32)
    return repeat(subtract_terms, *start)[-1].astype(i64)


def _log_poisson(distance: Tensor, mean: Tensor) -> Tensor:
    """The logarithm of sqrt(2 π mean) times the Poisson probability of `mean + distance`.

    Its terms have the size of the distance, where those of the usual formula are too large to subtract.
    """
    shifted = distance + 1
    z = mean + shifted
    return where(z < 0.5, -math.inf, shifted - (z - 0.5) * log1p(shifted * (1 / mean)) - stirling_error(z))


def propose(u: Tensor, mean: Tensor, p: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The candidate for a `u` from -1/2 to 1/2, as an offset from `floor(mean)`, and the chance to accept it.

    `p` is None for a Poisson count. A binomial probability is proportional to the product of two Poisson
    probabilities: that of the successes and that of the failures.
    """
    variance = mean if p is None else mean * (1 - p)
    deviation, fraction = sqrt(variance), mean - floor(mean)
    b = 1.15 + 2.53 * deviation
    a = 0.0248 * b - 0.0873 + (0 if p is None else 0.01 * p)
    steepness = 1 / (0.5 - abs(u))
    offset = floor((2 * a * steepness + b) * u + (fraction + 0.5))
    log_mass = _log_poisson(offset - fraction, mean)
    if p is not None:
        log_mass = log_mass + _log_poisson(fraction - offset, variance / p)
    hat = (2.83 + 5.1 / b) * deviation
    return offset, exp(log_mass) * (a * steepness * steepness + b) * (1 / hat)


def squeeze(mean: Tensor, p: Tensor | None = None) -> Tensor:
    """A lower bound on the chance that `propose` gives, for a `u` within `CENTRAL` of 0."""
    return 0.92 - 4.2 / (1.15 + 2.53 * sqrt(mean if p is None else mean * (1 - p)))


def _attempt(first: Tensor, second: Tensor, mean: Tensor, p: Tensor | None = None) -> Attempt:
    u, (v, bound) = open_uniform(first, f64) - 0.5, threshold(first, second, f64)
    offset, chance = propose(u, mean, p)
    return Attempt(
        offset, ((abs(u) > CENTRAL) | (bound > squeeze(mean, p))) & (mean >= LARGE_MEAN), chance < v
    )


def _draw_counts(noise: Noise, mean: Tensor, by_inversion: Callable[[Tensor], Tensor], *p: Tensor) -> Tensor:
    """Draw each count by the method that suits its mean. `by_inversion` is told which means are small."""

    def large() -> Tensors:
        offset = first_accepted(_attempt, noise, f64, mean, *p)
        return [mean.astype(i64) + offset.astype(i64)]  # Floats past 2**53 would skip integers.

    is_small = mean < LARGE_MEAN
    (counts,) = if_any(~is_small, large, lambda: [zeros(noise.shape, i64)])
    return if_any(is_small, lambda: [where(is_small, by_inversion(is_small), counts)], lambda: [counts])[0]


def _draw_poisson(noise: Noise, rate: Tensor) -> Tensor:
    def by_inversion(is_small: Tensor) -> Tensor:
        small = where(is_small, rate, 0)
        return _invert(noise, exp(-small), lambda k: small * (1 / (k + 1)))

    return _draw_counts(noise, rate, by_inversion)


def _checked(x: Tensor, is_valid: Tensor, problem: str) -> Tensor:
    """`x`, with a check. A GPU runs on after a check has failed, so there an invalid element becomes 1."""
    require(is_valid, problem)
    return where(is_valid, x, 1)


def _real(parameter: ArrayLike) -> Tensor:
    return stop_gradient(real(parameter))


def _as_counts(counts: Tensor, dtype: DTypeLike | None) -> Tensor:
    chosen = i64 if dtype is None else as_dtype(dtype)
    if not (chosen.is_integer or chosen.is_float):
        raise TypeError(f"needs an integer or a real float dtype, not {chosen}")
    if chosen.is_integer and chosen.bits < 64:
        require(counts <= chosen.limits[1], f"a draw does not fit {chosen}")
    return as_tensor(counts, chosen)


def poisson(
    rate: ArrayLike,
    shape: ShapeLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    key: Tensor | None = None,
) -> Tensor:
    """Random counts from the Poisson distribution.

    Args:
        rate: The mean, from 0 to 9.2e18.
        shape: The shape of the result, to which `rate` broadcasts. By default, its own.
        dtype: An integer or a real float dtype, by default int64.
        key: A key from `key` or `split`. By default it draws from the global stream.

    Raises:
        ValueError: If a rate is outside its range or NaN, or a draw does not fit `dtype`.

    Example:
        >>> ag.random.poisson([0.5, 5.0, 5e12], key=ag.random.key(0))
        Tensor([            0,             4, 4999998753296], dtype=int64)
    """
    return _poisson(*key_source(key), rate, shape, dtype)


@named_op("poisson")
def _poisson(
    source: ArrayLike, advances: bool, rate: ArrayLike, shape: ShapeLike | None, dtype: DTypeLike | None
) -> Tensor:
    mean, problem = _real(rate), f"`rate` must be from 0 to {GREATEST_MEAN}"
    mean = _checked(mean, (mean >= 0) & (mean <= GREATEST_MEAN), problem)
    return _as_counts(_draw_poisson(Noise(source, advances, draw_shape(shape, rate)), mean), dtype)


def binomial(
    n: ArrayLike,
    p: ArrayLike,
    shape: ShapeLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    key: Tensor | None = None,
) -> Tensor:
    """Random counts of the successes in `n` trials, each of which succeeds with probability `p`.

    `n` may hold floats, if they are whole numbers. The other arguments are those of `poisson`.

    Raises:
        ValueError: If `n` is negative or not whole, `p` is not from 0 to 1, or a draw does not fit `dtype`.

    Example:
        >>> ag.random.binomial(100, [0.0, 0.1, 0.9], key=ag.random.key(0))
        Tensor([ 0, 10, 93], dtype=int64)
    """
    return _binomial(*key_source(key), n, p, shape, dtype)


@named_op("binomial")
def _binomial(
    source: ArrayLike,
    advances: bool,
    n: ArrayLike,
    p: ArrayLike,
    shape: ShapeLike | None,
    dtype: DTypeLike | None,
) -> Tensor:
    def by_inversion(is_small: Tensor) -> Tensor:
        few, odds = where(is_small, trials, 0).astype(f64), rarer / (1 - rarer)
        return _invert(noise, exp(few * log1p(-rarer)), lambda k: (few - k) * odds * (1 / (k + 1)))

    given, chance = as_tensor(n, i64) if own_dtype(n).is_integer else _real(n), _real(p)
    trials, problem = given.astype(i64), "`n` must be a whole number that is not negative"
    trials = _checked(trials, (trials >= 0) & (trials == given), problem)
    chance = _checked(chance, (chance >= 0) & (chance <= 1), "`p` must be from 0 to 1")
    noise, rarer = Noise(source, advances, draw_shape(shape, n, p)), minimum(chance, 1 - chance)
    counts = _draw_counts(noise, trials * rarer, by_inversion, rarer)
    return _as_counts(where(chance > 0.5, trials - counts, counts), dtype)


def negative_binomial(
    n: ArrayLike,
    p: ArrayLike,
    shape: ShapeLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    key: Tensor | None = None,
) -> Tensor:
    """Random counts of the failures before the `n`th success, where a trial succeeds with probability `p`.

    As in NumPy and SciPy, `n` need not be whole, and the mean is `n * (1 - p) / p`. The other arguments are
    those of `poisson`.

    Raises:
        ValueError: If `n` is not positive and finite, `p` is not above 0 and at most 1, or a draw does not
            fit `dtype`.

    Example:
        >>> ag.random.negative_binomial(2.5, 0.2, 4, key=ag.random.key(0))
        Tensor([25,  7, 24, 18], dtype=int64)
    """
    return _negative_binomial(*key_source(key), n, p, shape, dtype)


@named_op("negative_binomial")
def _negative_binomial(
    source: ArrayLike,
    advances: bool,
    n: ArrayLike,
    p: ArrayLike,
    shape: ShapeLike | None,
    dtype: DTypeLike | None,
) -> Tensor:
    successes, chance, noise = _real(n), _real(p), Noise(source, advances, draw_shape(shape, n, p))
    successes = _checked(
        successes, (successes > 0) & (successes < math.inf), "`n` must be positive and finite"
    )
    chance = _checked(chance, (chance > 0) & (chance <= 1), "`p` must be above 0 and at most 1")
    drawn = draw_gammas(noise, successes, f64)
    rate = drawn.base * drawn.factor * ((1 - chance) / chance)
    rate = _checked(
        rate, rate <= GREATEST_MEAN, "a draw does not fit int64: `n` is too large, or `p` too small"
    )
    return _as_counts(_draw_poisson(noise, rate), dtype)
