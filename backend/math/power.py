"""pow, by squaring for a small whole exponent, and otherwise as the exponential of y log x.

The exponential multiplies the relative error of its argument by that argument, so both run at about twice
the precision of the result: in float64 for float32, and in pairs for float64. The error before the last
rounding is well under half an ulp, so a power that a float can hold comes out exact.
"""

from __future__ import annotations

import functools
import math

from agog.backend.builder import Value
from agog.backend.math.double_float import Pair
from agog.backend.math.exponential import EXP_LIMIT, LN2, LN2_PARTS, count_doublings, scale
from agog.backend.math.floats import BIAS, FRACTION_BITS, clamp, decompose, nearest, polynomial, power_of_two
from agog.backend.math.logarithm import with_log_limits
from agog.ir.dtypes import f32, f64, i32

# For float32: 2 atanh(s) / (s ln 2) as a polynomial in s², for |s| <= (√2 - 1) / (√2 + 1)
_LOG2 = (2.8853900817901947, 0.9617966732059554, 0.5770836109593239, 0.411671149941319, 0.34075937859673006)

# For float32: (2^r - 1) / r for |r| <= 1/2
_EXP2 = (
    0.6931472028521325,
    0.24022647913440912,
    0.05550332476335942,
    0.009618437390967424,
    0.0013398872469127213,
    0.0001535335010822997,
)

# For float64: (2 atanh(s) - 2s - 2s³/3) / s⁵ as a polynomial in s², for the same s
_LOG = (
    0.40000000000002267,
    0.28571428570093604,
    0.22222222521088195,
    0.18181784257677816,
    0.15386762677439428,
    0.13256686853876828,
    0.13197598013986878,
)
_TWO_THIRDS_PARTS = (2 / 3, 2.0**-53 / 3)
_LN2_PAIR = (LN2, LN2_PARTS[f64][0] - LN2 + LN2_PARTS[f64][1])

# For float64: (e^r - 1 - r - r²/2) / r³ for |r| <= ln(2) / 2
_EXP = (
    0.1666666666666668,
    0.04166666666666641,
    0.008333333333318427,
    0.0013888888889034088,
    0.00019841269893610764,
    2.480158702449384e-05,
    2.755723716976612e-06,
    2.75575265560795e-07,
    2.511135007270194e-08,
    2.0838520199764865e-09,
)

# An exponent so large that it takes every base but ±1 out of range.
_HUGE = 2.0**64
_SQUARINGS = 3  # for exponents up to 15


def pow(x: Value, y: Value) -> Value:
    """Each lane's own exponent chooses its method, so its neighbours never change its bits."""
    k, is_small = x.k, _is_whole(abs(y)) & (abs(y) < 2.0 ** (_SQUARINGS + 1))
    result = k.local(x.dtype, 0, max(x.lanes, y.lanes))
    with k.when(is_small.any()):
        result.value = _by_squaring(x, is_small.select(y, 0.0))
    with k.when((~is_small).any()):
        result.value = is_small.select(result.value, _by_logarithm(x, y))
    found: Value = result.value
    return found


def _by_squaring(x: Value, y: Value) -> Value:
    k, wide = x.k, x.unify(y)[0].astype(f64)
    high, low = k.local(f64, wide, wide.lanes), k.local(f64, 0, wide.lanes)
    with k.when((y < 0.0).any()):
        inverse = 1.0 / wide
        high.value = (y < 0.0).select(inverse, wide)
        low.value = (y < 0.0).select(inverse.fma(-wide, 1.0) * inverse, 0.0)
    bits = [abs(y).astype(i32) >> at & 1 != 0 for at in range(_SQUARINGS, -1, -1)]
    if x.dtype is f32:
        factors = [bit.select(high.value, 1.0) for bit in bits]
        return functools.reduce(lambda power, factor: power * power * factor, factors).astype(f32)
    pairs = [Pair(bit.select(high.value, 1.0), bit.select(low.value, 0.0)) for bit in bits]
    total = functools.reduce(lambda power, factor: power * power * factor, pairs)
    return (abs(total.low) < abs(total.high)).select(total.high + total.low, total.high)


def _by_logarithm(x: Value, y: Value) -> Value:
    """A scalar base stays one as far as its logarithm, which LLVM then takes out of the loop."""
    y = clamp(y, -_HUGE, _HUGE)
    magnitude = (_pow_f32 if x.dtype is f32 else _pow_f64)(abs(x), y)
    whole = _is_whole(abs(y))
    odd = whole & ~_is_whole(abs(y) * 0.5)
    result = odd.select(magnitude.copysign(x), magnitude)
    result = (~whole & (x < 0.0) & (x > -math.inf)).select(math.nan, result)
    return (x == 1.0).select(1.0, result)


def _is_whole(a: Value) -> Value:
    shifter = 2.0 ** FRACTION_BITS[a.dtype]
    return (a >= shifter) | (a + shifter - shifter == a)


def _pow_f32(x: Value, y: Value) -> Value:
    m, e = decompose(x)
    m, e = m.astype(f64), with_log_limits(x, e).astype(f64)
    s = (m - 1.0) / (m + 1.0)
    return _exp2_f32(clamp(s.muladd(polynomial(s * s, _LOG2), e) * y.astype(f64), -200.0, 200.0))


def exp2(x: Value) -> Value:
    if x.dtype is f32:
        return _exp2_f32(clamp(x, -200.0, 200.0).astype(f64))
    limit = EXP_LIMIT[f64]
    return _exp_pair(Pair(*map(x.constant, _LN2_PAIR)) * clamp(x, -limit, limit))


def _exp2_f32(exponent: Value) -> Value:
    """Of a float64 between -200 and 200."""
    n, biased = nearest(exponent, 1, BIAS[f64])
    return (polynomial(exponent - n, (1.0, *_EXP2)) * power_of_two(biased)).astype(f32)


def _pow_f64(x: Value, y: Value) -> Value:
    logarithm = log_pair(x)
    exponent = Pair(with_log_limits(x, logarithm.high), logarithm.low) * y
    limit = EXP_LIMIT[f64]
    low = (abs(exponent.high) < limit).select(exponent.low, 0.0)
    return _exp_pair(Pair(clamp(exponent.high, -limit, limit), low))


def log_pair(x: Value) -> Pair:
    """e ln 2 + 2 atanh(s) as in `log`, to about 64 bits."""
    m, e = decompose(x)
    f = m - 1.0
    divisor = Pair.sum(f.constant(2.0), f)
    quotient = f / divisor.high
    s = Pair(quotient, quotient.muladd(-divisor.low, quotient.fma(-divisor.high, f)) / divisor.high)
    square = s * s
    series = Pair(*map(x.constant, _TWO_THIRDS_PARTS)) + square.high * polynomial(square.high, _LOG)
    log_m = Pair(s.high * 2.0, s.low * 2.0) + s * square * series
    high, low = LN2_PARTS[f64]
    total = Pair(e * high, e * low) + log_m
    return Pair.sum(total.high, total.low)


def _exp_pair(x: Pair) -> Value:
    n, doublings = count_doublings(x.high)
    high, low = LN2_PARTS[f64]
    # The first difference is exact. Should it be the smaller term, r is too small for its error to matter.
    r = Pair.sum(n.muladd(-high, x.high), n.muladd(-low, x.low))
    linear = Pair.sum(n.constant(1.0), r.high)
    square = r.high * r.high
    rest = (square * r.high).muladd(polynomial(r.high, _EXP), r.low.muladd(linear.high, linear.low))
    return scale(linear.high + square.muladd(0.5, rest), doublings)
