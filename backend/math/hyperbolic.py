"""The hyperbolic functions and their inverses."""

from __future__ import annotations

import math

from agog.backend.builder import Value
from agog.backend.math.exponential import LN2, scaled_exp
from agog.backend.math.floats import BIAS, at_most, nearest, odd_series, power_of_two
from agog.backend.math.logarithm import log1p
from agog.ir.dtypes import f32, f64

# (sinh(x) - x) / x³ as a polynomial in x², for |x| <= 1
_SINH = {
    f32: (0.16666716, 0.008330271, 0.00020373163),
    f64: (
        0.16666666666666669,
        0.008333333333332912,
        0.00019841269841593394,
        2.7557319106768e-06,
        2.5052130995869176e-08,
        1.605665947500621e-10,
        7.776588177130152e-13,
    ),
}

# (tanh(r) - r) / r³ as a polynomial in r², for |r| <= ln(2) / 4
_TANH = {
    f32: (-0.33331266, 0.13110301),
    f64: (
        -0.33333333333332477,
        0.13333333332779074,
        -0.0539682527738472,
        0.021869370103381375,
        -0.008857288266926862,
        0.003444584488025688,
    ),
}

# From here on x² ± 1 rounds to x² in either dtype, and x² is still far from overflow.
_LARGE = 2.0**28


def sinh(x: Value) -> Value:
    a = abs(x)
    half = scaled_exp(a, -1)
    return (a < 1.0).select(odd_series(a, a * a, _SINH[x.dtype]), half - 0.25 / half).copysign(x)


def cosh(x: Value) -> Value:
    half = scaled_exp(abs(x), -1)
    return half + 0.25 / half


def tanh(x: Value) -> Value:
    """The addition formula for |x| = n ln(2) / 2 + r. The first term's tanh is (2^n - 1) / (2^n + 1)."""
    a = at_most(abs(x), 20.0)
    n, biased = nearest(a, 2 / LN2, BIAS[x.dtype])
    r = n.muladd(-LN2 / 2, a)  # One term of ln 2 is enough: tanh flattens faster than the error grows.
    t = odd_series(r, r * r, _TANH[x.dtype])
    power = power_of_two(biased)
    below, above = power - 1.0, power + 1.0
    return (above.muladd(t, below) / below.muladd(t, above)).copysign(x)


def asinh(x: Value) -> Value:
    """log(a + √(a² + 1)) for a = |x|, with the 1 taken out of the sum so that nothing cancels."""
    a = abs(x)
    square = a * a
    return _log1p_or_log_twice(a + square / ((square + 1.0).sqrt() + 1.0), a).copysign(x)


def acosh(x: Value) -> Value:
    """log(x + √(x² - 1)), in terms of x - 1 so that nothing cancels."""
    t = x - 1.0
    return (x < 1.0).select(math.nan, _log1p_or_log_twice(t + t.muladd(t, t + t).sqrt(), x))


def atanh(x: Value) -> Value:
    a = abs(x)
    return (log1p((a + a) / (1.0 - a)) * 0.5).copysign(x)


def _log1p_or_log_twice(excess: Value, x: Value) -> Value:
    """log(1 + excess), or for a large x its limit log(2x), because `excess` may have overflowed."""
    large = x > _LARGE
    return log1p(large.select(x - 1.0, excess)) + large.select(x.constant(LN2), 0.0)
