"""The regularised incomplete gamma functions: the tails of the gamma distribution."""

from __future__ import annotations

import math

from agog.ir.special import tails
from agog.ir.special.jets import Jet, Mask, defined_if, exp, log, power_at_zero, select, sqrt, where
from agog.ir.special.stirling import gamma_exponent, log_rising, stirling
from agog.ir.special.tails import Tail


def _is_defined(a: Jet, x: Jet) -> Mask:
    return (a >= 0.0) & (x >= 0.0) & ((a > 0.0) | (x > 0.0)) & ((a < math.inf) | (x < math.inf))


def _smaller_tail(a: Jet, x: Jet, is_inside: Mask) -> Tail:
    parts, excess, is_lower = stirling(a), x - a, x < a
    exponent, spread = gamma_exponent(parts, sqrt(x), excess)
    is_central = tails.is_central(a, excess, spread)
    is_series = is_inside & (x < tails.SERIES_END) & ((a < tails.FRACTION_START) | ~is_lower)

    # The lower tail's fraction is a - x + x / (a - x + 1 + 2x / ...), and the upper one's is Legendre's:
    # x - a + 1 + (a - 1) / (x - a + 3 + 2 (a - 2) / ...).
    is_upper = select(is_lower, 0.0, a.like(1.0))
    first, top = abs(excess) + is_upper, select(is_lower, x, a)
    fraction = tails.continued_fraction(
        is_inside & ~is_central & ~is_series,
        first,
        lambda n: (n * n.muladd(-is_upper, top), n.muladd(is_upper + 1.0, first)),
    )
    tail = [exponent, parts.factor / fraction, tails.side_of(is_lower, a)]
    tail = where(is_central, lambda: tails.by_expansion(excess, spread, 1.0 / a), tail)

    def by_series() -> Tail:
        return tails.by_series(is_series, a, a * log(x) - log_rising(a.like(1.0), a), lambda n: -x / n)

    return Tail(*where(is_series, by_series, tail))


def incomplete_gamma(a: Jet, x: Jet, side: Jet, *, takes_log: bool) -> Jet:
    is_inside = (a >= 0.0) & (a < math.inf) & (x > 0.0) & (x < math.inf)
    tail = _smaller_tail(a, x, is_inside)
    is_empty = tails.side_of(x < a, a).equals(side)
    edge = tails.at_edge(is_empty, x, select(x > 0.0, 0.0, power_at_zero(x.fixed, a - 1.0)), takes_log)
    result = select(is_inside, tail.log_probability(side) if takes_log else tail.probability(side), edge)
    return defined_if(_is_defined(a, x), result)


def gamma_density(a: Jet, x: Jet, side: Jet) -> Jet:
    """The derivative of that tail in `x`."""
    parts, is_zero = stirling(a), x.equals(0.0)
    exponent, _ = gamma_exponent(parts, sqrt(select(is_zero, 1.0, x)), x - a, less=1)
    density = exp(exponent) * (parts.factor / parts.raised)
    density = select(is_zero, density * power_at_zero(x, a - 1.0), density)
    return defined_if(_is_defined(a, x), select((a < math.inf) & (x < math.inf), density, 0.0) * side)
