"""hypot and fmod, which need no approximation, only care with range and rounding."""

from __future__ import annotations

import math

from agog.backend.builder import Value
from agog.backend.math.floats import BIAS, FRACTION_BITS, decompose, nearest


def hypot(x: Value, y: Value) -> Value:
    a, b = map(abs, x.unify(y))
    larger, smaller = a.maximum(b), b.minimum(a)  # In these orders a NaN reaches one of the two.
    # Bring extreme magnitudes to where their squares are normal numbers.
    edge, step = 2.0 ** (BIAS[x.dtype] * 4 // 10), 2.0 ** (BIAS[x.dtype] * 7 // 10)
    factor = (larger > edge).select(1 / step, (larger < 1 / edge).select(a.constant(step), 1.0))
    larger, smaller = larger * factor, smaller * factor
    result = larger.muladd(larger, smaller * smaller).sqrt() / factor
    return ((a == math.inf) | (b == math.inf)).select(math.inf, result)


def fmod(x: Value, y: Value) -> Value:
    """The exact remainder, with the sign of x: long division, nearly a significand of bits at a time."""
    k, (a, b) = x.k, map(abs, x.unify(y))
    remainder = k.local(a.dtype, ((a < math.inf) & (b > 0.0)).select(a, math.nan), a.lanes)
    unit = decompose(b)[0] * 2.0 ** (3 - FRACTION_BITS[a.dtype])
    with k.repeat() as loop:
        r = remainder.value
        unfinished = r >= b
        loop.leave_if(~unfinished.any())
        # b times a power of two, large enough for the quotient to be in the range of `nearest`.
        divisor = (_binade(r) * unit).maximum(b)
        quotient, _ = nearest(r / divisor, 1)
        rest = quotient.fma(-divisor, r)
        remainder.value = unfinished.select((rest < 0.0).select(rest + divisor, rest), r)
    result: Value = remainder.value
    return result.copysign(x)


def _binade(x: Value) -> Value:
    """The largest power of two that is at most x; zero for a subnormal."""
    return (x.as_bits() & x.constant(math.inf).as_bits()).bitcast(x.dtype)
