"""exp and expm1, and their steps for other functions to use: e^x = 2^n e^r, where r = x - n ln 2."""

from __future__ import annotations

import math

from agog.backend.builder import Value
from agog.backend.math.floats import BIAS, FRACTION_BITS, clamp, nearest, polynomial, power_of_two
from agog.ir.dtypes import f32, f64

LN2 = math.log(2)

# ln 2 as a sum. The first term is short enough that its product with any exponent is exact.
LN2_PARTS = {f32: (0.693145751953125, 1.4286068e-06), f64: (0.6931471805601177, -1.7239444525614835e-13)}

# Beyond these, e^x is far out of range while each half of 2^n is still a normal number.
EXP_LIMIT = {f32: 150.0, f64: 1200.0}

# (e^r - 1 - r) / r² for |r| <= ln(2) / 2
EXP_SERIES = {
    f32: (0.49999997, 0.16666543, 0.041667208, 0.008366585, 0.0013882014),
    f64: (
        0.5000000000000006,
        0.16666666666666588,
        0.041666666666576126,
        0.008333333333389798,
        0.001388888893179061,
        0.0001984126971877801,
        2.4801504983318028e-05,
        2.7557407417294233e-06,
        2.762615985190402e-07,
        2.505393123550771e-08,
    ),
}


def count_doublings(x: Value, extra: int = 0) -> tuple[Value, Value]:
    """The whole number n nearest to x / ln 2, and n + extra in the form that `scale` takes."""
    n, biased = nearest(x, 1 / LN2, 2 * BIAS[x.dtype] + extra)
    if x.has_ldexp:
        return n, n + extra if extra else n
    return n, biased


def scale(x: Value, doublings: Value) -> Value:
    """x 2^n, where overflow and gradual underflow come from one last rounding."""
    if doublings.dtype.is_float:
        return x.ldexp(doublings)
    half = doublings >> 1
    return x * power_of_two(half) * power_of_two(doublings - half)


def exp_reduced(r: Value) -> Value:
    """e^r for |r| <= ln(2) / 2."""
    return polynomial(r, (1.0, 1.0, *EXP_SERIES[r.dtype]))


def _remainder(x: Value, n: Value) -> Value:
    high, low = LN2_PARTS[x.dtype]
    return n.muladd(-low, n.muladd(-high, x))


def scaled_exp(x: Value, extra: int) -> Value:
    """e^x 2^extra, which may be finite where e^x is not."""
    x = clamp(x, -EXP_LIMIT[x.dtype], EXP_LIMIT[x.dtype])
    n, doublings = count_doublings(x, extra)
    return scale(exp_reduced(_remainder(x, n)), doublings)


def exp(x: Value) -> Value:
    return scaled_exp(x, 0)


def expm1(x: Value) -> Value:
    """2^n (e^r - 1) + (2^n - 1), computed at half size because 2^n overflows before the result does."""
    bias = BIAS[x.dtype]
    bounded = clamp(x, -64.0, (bias + 1.25) * LN2)
    n, biased = nearest(bounded, 1 / LN2, bias - 1)
    r = _remainder(bounded, n)
    reduced = (r * r).muladd(polynomial(r, EXP_SERIES[x.dtype]), r)
    half = power_of_two(biased)
    result = half.muladd(reduced, half - 0.5) * 2.0
    # Halving would cost a subnormal its last bit, and the sum would cost -0 its sign.
    return (abs(x) < 2.0 ** -(FRACTION_BITS[x.dtype] + 2)).select(x, result)
