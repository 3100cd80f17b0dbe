"""Ratios of gamma functions and powers, by Stirling's series.

The large terms of the series cancel on paper here, so huge parameters lose no digits.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from agog.ir.special import coefficients
from agog.ir.special.jets import Jet, exp, lgamma, log, log1p, polynomial, select, sqrt, swapped, where
from agog.ir.special.logit import LOG_ODDS

_SHIFT = 8  # The series is good from here up. A smaller argument is first raised by this much.
_OVERFLOWED = 200.0  # From here on, Γ(x) is infinite and Γ(1 - x) is 0, in any float.
_EXACT_FACTORIALS = 16.0  # Up to here the error of Γ is below 1/2, so rounding gives the factorial.

_NEAR_END = 0.37  # the greatest |x - a| / (x + a) that the series for log(x / a) serves


class Stirling(NamedTuple):
    """Γ(a) = raised^a exp(correction - raised) / factor, where raised = a + shift."""

    a: Jet
    shift: Jet
    raised: Jet
    correction: Jet
    factor: Jet


def stirling(a: Jet) -> Stirling:
    is_small = a < _SHIFT
    shift = select(is_small, a.like(_SHIFT), 0.0)
    raised = a + shift
    inverse = 1.0 / raised
    # The factors a + k pair up from the two ends, and each pair exceeds the outermost by a constant.
    outer, square = a * (a + (_SHIFT - 1)), inverse * inverse
    product = math.prod(((outer + k * (_SHIFT - 1 - k)) * square for k in range(1, _SHIFT // 2)), start=outer)
    factor = select(is_small, product * square, 1.0) * sqrt(raised) * (1 / math.sqrt(2 * math.pi))
    return Stirling(a, shift, raised, inverse * polynomial(square, coefficients.STIRLING), factor)


def gamma_exponent(of: Stirling, root: Jet, excess: Jet, less: int = 0) -> tuple[Jet, Jet]:
    """The e with x^(a - less) exp(-x) / Γ(a) = exp(e) factor / raised^less, given √x and x - a.

    It takes the root because x, or x / a, may underflow. The second result is the *spread*,
    2 (excess - a log(x / a)) / excess², which tends to 1 / a at the peak. That is infinite if `a` is small
    or x is far from it.
    """

    def near() -> list[Jet]:
        w = excess / of.a
        inverse = 1.0 / (w + 2.0)
        s = w * inverse
        bend = inverse * (1.0 - s * inverse * polynomial(s * s, LOG_ODDS))  # (w - log(1 + w)) / w²
        exponent = -(excess * w * bend)
        return [exponent - w * (1.0 - w * bend) if less else exponent, bend * 2.0 / of.a]

    log_ratio = log(root / sqrt(of.raised)) * 2.0
    far = (of.a - less).muladd(log_ratio, of.shift - excess)
    is_near = (of.a >= _SHIFT) & (abs(excess.fixed) < excess.fixed.muladd(0.5, of.a.fixed) * (2 * _NEAR_END))
    exponent, spread = where(is_near, near, [far, far.like(math.inf)])
    return exponent - of.correction, spread


def log_rising(b: Jet, a: Jet, x: Jet | None = None) -> Jet:
    """log(x^a Γ(b + a) / Γ(b)), with a small relative error however tiny `a` is. It needs a <= max(b, 8)."""
    is_small = b < _SHIFT
    raised = select(is_small, b + _SHIFT, b)
    ratio = a / raised
    # Horner's rule gives the series at one point and its divided difference between the two.
    first, second = 1.0 / raised, 1.0 / (raised + a)
    series, slope = a.like(coefficients.STIRLING[-1]), a.like(0.0)
    for coefficient in reversed(coefficients.STIRLING[:-1]):
        series, slope = series.muladd(first * first, coefficient), slope.muladd(second * second, series)
    corrections = -ratio * second * (slope * second).muladd(first + second, series)
    logarithm = log(raised + a) if x is None else log(sqrt(raised + a) * sqrt(x)) * 2.0  # x may be subnormal.
    far = (raised - 0.5) * log1p(ratio) - a + corrections + a * logarithm

    def lowered() -> list[Jet]:
        product, excess = b, a  # of the factors b + k, and of the product of all b + a + k over that
        for k in range(1, _SHIFT):
            product, excess = product * (b + k), excess.muladd(b + a + k, a * product)
        return [far - log1p(excess / product)]

    return where(is_small, lowered, [far])[0]


def gamma(x: Jet) -> Jet:
    """Below zero it is π / (sin(πx) Γ(1 - x)). The power is taken in halves, since it overflows first."""
    value, is_negative = x.fixed, x < 0.0
    parts = stirling(select(is_negative, 1.0 - value, value).call("minimum", _OVERFLOWED))
    half = exp((parts.a.muladd(log(parts.raised), -parts.raised) + parts.correction) * 0.5)
    first, whole = half / parts.factor, value.call("round")
    result = first * half
    result = select(value.equals(whole) & (value <= _EXACT_FACTORIALS), result.call("round"), result)

    def reflected() -> list[Jet]:
        sine = ((value - whole) * math.pi).call("sin")
        sine = select((whole * 0.5).equals((whole * 0.5).call("floor")), sine, -sine)
        return [select(value.equals(whole), math.nan, math.pi / sine / first / half)]

    result = where(is_negative, reflected, [result])[0].fixed
    return result * exp(lgamma(x).with_value(0.0)) if x.depth else result


def betaln(a: Jet, b: Jet) -> Jet:
    """log |B(a, b)|. Where the poles of Γ(a) and Γ(a + b) cancel, B(a, b) is ±B(1 - a - b, b)."""
    a, b = swapped(b < a, a, b)
    cancels = a.equals(a.call("floor")) & b.equals(b.call("floor")) & (b > 0.0) & (a + b <= 0.0)
    cancels &= a > -math.inf
    a = select(cancels, 1.0 - a - b, a)
    a, b = swapped(b < a, a, b)
    total, first = a + b, lgamma(a)
    is_plain = (a < 0.0) & (total < _SHIFT)
    (result,) = where(is_plain, lambda: [first + lgamma(b) - lgamma(total)], [first - log_rising(b, a)])
    # Beside a = b = 1 the result is small, and would be left with the rounding errors of larger terms.
    is_reciprocal = a.equals(1.0) | b.equals(1.0)
    (result,) = where(is_reciprocal, lambda: [result.with_value(0.0 - log(abs(a * b).fixed))], [result])
    result = select(first.equals(math.inf) & (b <= math.inf), select(a > 1.0, -first, first), result)
    return select(b.equals(math.inf) & (abs(first) < math.inf), -a * math.inf, result)
