"""The regularised incomplete beta functions: the tails of the beta distribution.

Both algorithms first mirror the distribution so that x <= 1/2. That is exact, and then x has all its
digits, where y = 1 - x may not.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from agog.ir.special import tails
from agog.ir.special.jets import (
    Jet,
    Mask,
    defined_if,
    exp,
    power_at_zero,
    product_error,
    select,
    sqrt,
    swapped,
    where,
)
from agog.ir.special.stirling import gamma_exponent, log_rising, stirling
from agog.ir.special.tails import Tail

_SLOW_FRACTION = 0.1  # Below this x, the upper tail's fraction can take longer than the series.


class _Weight(NamedTuple):
    """(x y)^-less x^a y^b / B(a, b) = exp(exponent) factor. The `spread` is for `tails.by_expansion`."""

    exponent: Jet
    factor: Jet
    spread: Jet


def _is_defined(a: Jet, b: Jet, x: Jet) -> Mask:
    has_limit = ((a > 0.0) | (b > 0.0)) & ((a < math.inf) | (b < math.inf))
    return (a >= 0.0) & (b >= 0.0) & (x >= 0.0) & (x <= 1.0) & has_limit


def _is_proper(a: Jet, b: Jet) -> Mask:
    """Otherwise all the mass is at one end."""
    return (a > 0.0) & (b > 0.0) & (a < math.inf) & (b < math.inf)


def _excess(a: Jet, b: Jet, x: Jet) -> Jet:
    """(a + b) x - a, with what the sum and the product lose to rounding, since the two terms cancel."""
    total = a + b
    least, most = swapped(b < a, a.fixed, b.fixed)
    lost = (most - total.fixed + least).muladd(x.fixed, product_error(total, x))
    return total * x - a + lost


def _weight(a: Jet, b: Jet, x: Jet, y: Jet, excess: Jet, less: int = 0) -> _Weight:
    """It is the product of two gamma densities over a third. If x is 0, it leaves out the power of x."""
    left, right, both = stirling(a), stirling(b), stirling(a + b)
    x_root, y_root = (sqrt(z) * sqrt(both.raised) for z in (select(x.equals(0.0), 1.0, x), y))
    first, first_spread = gamma_exponent(left, x_root, x.muladd(both.shift, excess), less)
    second, second_spread = gamma_exponent(right, y_root, y.muladd(both.shift, -excess), less)
    smaller, larger = swapped(b < a, left.factor, right.factor)
    factor = smaller * (larger / both.factor)
    if less:
        least, most = swapped(b < a, left.raised, right.raised)
        factor = factor / least * (both.raised / most) * both.raised
    return _Weight(first + second + both.correction, factor, first_spread + second_spread)


def _fraction(mask: Mask, a: Jet, b: Jet, x: Jet, y: Jet, shortfall: Jet) -> Jet:
    """The weight over the lower tail, for `shortfall = a - (a + b) x >= 0`.

    It is the even part of the usual fraction, in the form of DiDonato and Morris, where nothing cancels.
    """

    def parts(n: Jet) -> tuple[Jet, Jet]:
        before, after = 1.0 / (a + n.muladd(2.0, -1.0)), 1.0 / (a + n.muladd(2.0, 1.0))
        shared = (b - n) * x * before * n
        numerator = (a + (n - 1.0)) * before * ((a + b + (n - 1.0)) * x) * shared
        return numerator, ((a + n) * after).muladd(n.muladd(y + 1.0, shortfall + 1.0), n + shared)

    return tails.continued_fraction(mask, a / (a + 1.0) * (shortfall + 1.0), parts)


def _smaller_tail(a: Jet, b: Jet, x: Jet, y: Jet, is_inside: Mask) -> Tail:
    excess = _excess(a, b, x)
    weight, is_lower = _weight(a, b, x, y, excess), excess < 0.0
    is_central = tails.is_central(select(b < a, b, a), excess, weight.spread)
    is_series = is_inside & (a < tails.SERIES_END) & (b * x < tails.SERIES_END)
    is_series &= (a < tails.FRACTION_START) | (~is_lower & (x < _SLOW_FRACTION))

    def by_expansion() -> Tail:
        return tails.by_expansion(excess, weight.spread, 1.0 / a + 1.0 / b, (b - a) / (a + b))

    def by_series() -> Tail:
        log_leading = log_rising(b, a, x) - log_rising(a.like(1.0), a)
        return tails.by_series(is_series, a, log_leading, lambda n: (n - b) * x / n)

    operands = *swapped(is_lower, b, a), *swapped(is_lower, y, x), abs(excess)
    fraction = _fraction(is_inside & ~is_central & ~is_series, *operands)
    tail = [weight.exponent, weight.factor / fraction, tails.side_of(is_lower, a)]
    return Tail(*where(is_series, by_series, where(is_central, by_expansion, tail)))


def incomplete_beta(a: Jet, b: Jet, x: Jet, side: Jet, *, takes_log: bool) -> Jet:
    is_defined, is_mirrored = _is_defined(a, b, x), x > 0.5
    (a, b), (x, y) = swapped(is_mirrored, a, b), swapped(is_mirrored, x, 1.0 - x)
    side, is_inside = select(is_mirrored, -side, side), _is_proper(a, b) & (x > 0.0)
    tail = _smaller_tail(a, b, x, y, is_inside)
    is_empty = tails.side_of(x.equals(0.0) | (b < a), a).equals(side)
    density = select(_is_proper(a, b), b * power_at_zero(x.fixed, a - 1.0), 0.0)
    edge = tails.at_edge(is_empty, x, density, takes_log)
    result = select(is_inside, tail.log_probability(side) if takes_log else tail.probability(side), edge)
    return defined_if(is_defined, result)


def beta_density(a: Jet, b: Jet, x: Jet, side: Jet) -> Jet:
    """The derivative of that tail in `x`."""
    is_defined, is_mirrored = _is_defined(a, b, x), x > 0.5
    (a, b), (x, y) = swapped(is_mirrored, a, b), swapped(is_mirrored, x, 1.0 - x)
    weight = _weight(a, b, x, y, _excess(a, b, x), less=1)
    density = exp(weight.exponent) * weight.factor
    density = select(x.equals(0.0), density * power_at_zero(x, a - 1.0), density)
    return defined_if(is_defined, select(_is_proper(a, b), density, 0.0) * side)
