"""What the incomplete gamma and beta functions share.

Each computes the smaller of a distribution's two tails, by one of three methods, and gets the other from it.
A `side` is 1 for the lower tail and -1 for the upper one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from agog.ir.special import coefficients
from agog.ir.special.jets import Jet, Mask, converged_sum, exp, expm1, log, log1p, polynomial, select, sqrt
from agog.ir.special.normal import right_erfcx

# A power series serves where the shape parameter and the scaled point are below the first of these. A
# continued fraction serves there too, if it is for the lower tail and the shape is above the second.
SERIES_END, FRACTION_START = 3.0, 0.25


class Tail(NamedTuple):
    """The probability `exp(exponent) * factor` on that `side`, which is not near 1."""

    exponent: Jet
    factor: Jet
    side: Jet

    def probability(self, side: Jet) -> Jet:
        own = exp(self.exponent) * self.factor
        return select(self.side.equals(side), own, 1.0 - own)

    def log_probability(self, side: Jet) -> Jet:
        other = log1p(-exp(self.exponent) * self.factor)
        return select(self.side.equals(side), self.exponent + log(self.factor), other)


def side_of(is_lower: Mask, like: Jet) -> Jet:
    return select(is_lower, like.like(1.0), -1.0)


def by_series(mask: Mask, a: Jet, log_leading: Jet, ratio: Callable[[Jet], Jet]) -> Tail:
    """For a lower tail of `leading * (1 + a Σ ratio(1) ... ratio(n) / (a + n))`.

    If `a` is tiny that is near 1, but its logarithm keeps the digits of the upper tail.
    """

    def step(n: Jet, product: Jet) -> tuple[Jet, Jet]:
        product *= ratio(n)
        return product / (a + n), product

    log_lower = log_leading + log1p(a * converged_sum(mask, a.like(0.0), step, a.like(1.0)))
    is_lower = log_lower < -math.log(2)
    return Tail(
        select(is_lower, log_lower, 0.0), select(is_lower, 1.0, -expm1(log_lower)), side_of(is_lower, a)
    )


def continued_fraction(mask: Mask, first: Jet, parts: Callable[[Jet], tuple[Jet, Jet]]) -> Jet:
    """`first + p(1) / (q(1) + p(2) / (q(2) + ...))` for `p(n), q(n) = parts(n)`, by Steed's method."""

    def step(n: Jet, ratio: Jet, carried: Jet) -> tuple[Jet, Jet, Jet]:
        numerator, denominator = parts(n)
        ratio = 1.0 / numerator.muladd(ratio, denominator)
        term = numerator * ratio * carried
        return term, ratio, -ratio * term

    return converged_sum(mask, first, step, first.like(0.0), first.like(1.0))


def is_central(least: Jet, excess: Jet, spread: Jet) -> Mask:
    """Whether `by_expansion` is accurate, given the least shape parameter. If not, a fraction is short."""
    return (least >= 30.0) & (excess.fixed * spread.fixed * excess.fixed < least.fixed * 0.45)


def by_expansion(excess: Jet, spread: Jet, scale: Jet, lean: Jet | None = None) -> Tail:
    """Temme's uniform asymptotic expansion, for large shapes and a point near the peak.

    For a beta distribution, `scale` is 1 / a + 1 / b and `lean` is (b - a) / (a + b). A gamma distribution is
    the limit of an infinite b, and gives no `lean`. In z = excess √spread, the density is the normal one
    times a power series in z √scale, whose terms are integrated by parts, from the highest down.
    """
    z, root = excess * sqrt(spread), sqrt(scale)
    eta, balance = z * root, None if lean is None else (1.0 - lean * lean) * 0.25
    series = weight = next_weight = z.like(0.0)
    for power, row in reversed(list(enumerate(coefficients.UNIFORM))):
        term = z.like(row[0]) if balance is None else polynomial(balance, row)
        term = term * lean if lean is not None and power % 2 else term
        series = series.muladd(eta, weight)
        weight, next_weight = next_weight.muladd(scale * (power + 1.0), term), weight
    side = side_of(z < 0.0, z)
    correction = side * series * root / weight * (1 / math.sqrt(2 * math.pi))
    return Tail(z * z * -0.5, right_erfcx(abs(z), math.sqrt(2)) * 0.5 - correction, side)


def at_edge(is_empty: Mask, x: Jet, density: Jet, takes_log: bool) -> Jet:
    """The result where one tail is empty, and so the other is 1. The `density` gives its slope in `x`."""
    if not takes_log:
        return select(is_empty, x.like(0.0), 1.0)
    return select(
        is_empty, -math.inf, x.expand(x.like(0.0), lambda power: -density.fixed if power == 1 else 0.0)
    )
