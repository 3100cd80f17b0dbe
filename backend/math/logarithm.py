"""Logarithms: log x = e ln 2 + log m, where x = m 2^e and m is near 1."""

from __future__ import annotations

import math

from agog.backend.builder import Value
from agog.backend.math.exponential import LN2
from agog.backend.math.floats import BIAS, decompose, polynomial
from agog.ir.dtypes import f32, f64

# (2 atanh(s) - 2s) / s³ as a polynomial in s², for |s| <= (√2 - 1) / (√2 + 1)
_SERIES = {
    f32: (0.66666776, 0.39977568, 0.2987146),
    f64: (
        0.6666666666666735,
        0.3999999999940932,
        0.28571428743698385,
        0.2222219842740829,
        0.18183572452064214,
        0.15313829318994218,
        0.1479829060539537,
    ),
}

# log10(2) as a sum. The first term is short enough that its product with any exponent is exact.
_LOG10_2_PARTS = {f32: (0.301025390625, 4.605039e-06), f64: (0.3010299956640665, -8.532344317057107e-14)}


def _excess_ratio(s: Value, f: Value) -> Value:
    """(log(1 + f) - f) / s, where s = f / (2 + f). The logarithm is 2 atanh(s), and 2s = f - sf."""
    square = s * s
    return square.muladd(polynomial(square, _SERIES[s.dtype]), -f)


def _log_reduced(m: Value) -> Value:
    """log m. Since f is exact, the rounding of s reaches only the smaller terms."""
    f = m - 1.0
    s = f / (m + 1.0)
    return s.muladd(_excess_ratio(s, f), f)


def with_log_limits(x: Value, logarithm: Value) -> Value:
    """`logarithm` where x is positive and finite; elsewhere what any logarithm of x is."""
    not_positive = (x == 0.0).select(x.constant(-math.inf), math.nan)
    return (x > 0.0).select((x < math.inf).select(logarithm, x), not_positive)


def log(x: Value) -> Value:
    m, e = decompose(x)
    return with_log_limits(x, e.muladd(LN2, _log_reduced(m)))


def log2(x: Value) -> Value:
    m, e = decompose(x)
    return with_log_limits(x, _log_reduced(m).muladd(1 / LN2, e))


def log10(x: Value) -> Value:
    """Only the last addition rounds at the size of the result, so powers of ten come out exact."""
    m, e = decompose(x)
    high, low = _LOG10_2_PARTS[x.dtype]
    return with_log_limits(x, e.muladd(high, _log_reduced(m).muladd(math.log10(math.e), e * low)))


def log1p(x: Value) -> Value:
    rounded = x + 1.0
    lost = x - (rounded - 1.0)
    m, e = decompose(rounded, normal=True)
    result = e.muladd(LN2, _log_reduced(m) + lost / rounded)
    return (x == 0.0).select(x, with_log_limits(rounded, result))


def gamma_kernel(power: Value, x: Value, y: Value, t: Value) -> Value:
    """power log xy - max(power, 1) t, where t is xy - 1. Near 1, t takes the place of the rounded product."""
    power, x, y, t = power.unify(x, y, t)
    m, e = decompose(x * y, normal=True)
    f = (e == 0.0).select(t, m - 1.0)
    s = f / (f + 2.0)
    excess, weight = s.muladd(_excess_ratio(s, f), e.muladd(LN2, f - t)), power.maximum(1.0)
    result = x.k.local(x.dtype, power.muladd(excess, (power - weight) * t), x.lanes)
    is_extreme = abs(e) > BIAS[x.dtype] - 2.0  # as it is for 0, NaN and a negative product too
    with x.k.when(is_extreme.any(), likely=False):
        far = (power == 0.0).select(0.0, power * (log(x) + log(y))) - weight * t
        result.value = is_extreme.select(((x < 0.0) | (x == math.inf)).select(-math.inf, far), result.value)
    final: Value = result.value
    return final
