"""StableHLO rules for the elementary and special functions. Only the error and gamma functions
need the CHLO dialect."""

from __future__ import annotations

import math
from functools import partial

from agog.ir import ops
from agog.ir.dtypes import f64
from agog.passes.stablehlo.builder import HloValue, Rules, apply
from agog.passes.stablehlo.elementwise import copysign

_sqrt, _exp, _expm1 = (partial(apply, name) for name in ("sqrt", "exponential", "exponential_minus_one"))
_log, _log1p, _atan2 = (partial(apply, name) for name in ("log", "log_plus_one", "atan2"))

_HUGE = 2.0**28  # From here on, 1 + x * x rounds to x * x in any float dtype.


def _logarithm(base: int, x: HloValue) -> HloValue:
    """Exact at the powers of the base."""
    result = _log(x) / math.log(base)
    whole = apply("round_nearest_even", result)
    return apply("power", base, whole).equals(x).select(whole, result)


def _gamma_kernel(e: HloValue, x: HloValue, y: HloValue, t: HloValue) -> HloValue:
    logarithm = (abs(t) < 0.5).select(_log1p(t), (x * y > 1e-30).select(_log(x * y), _log(x) + _log(y)))
    far = e.equals(0).select(0, e * logarithm) - apply("maximum", e, 1) * t
    result = ((abs(t) < 1 / 32) & (e >= 1)).select(e * ops.log1p_excess(t), far)
    return ((x < 0) | x.equals(math.inf)).select(-math.inf, result)


def _other_leg(x: HloValue) -> HloValue:
    return _sqrt((1 - x) * (1 + x))


def _half_exp(a: HloValue) -> HloValue:
    """exp(a) / 2, which is still finite a little past the point where exp(a) is not."""
    return (a < 64).select(_exp(a) * 0.5, _exp(a - 1) * (math.e / 2))


def _sinh(x: HloValue) -> HloValue:
    a = abs(x)
    t = _expm1(a)
    return copysign((a < 20).select((t + t / (t + 1)) * 0.5, _half_exp(a)), x)


def _cosh(x: HloValue) -> HloValue:
    a = abs(x)
    return _half_exp(a) + _exp(-a) * 0.5


def _asinh(x: HloValue) -> HloValue:
    a = abs(x)
    near = _log1p(a + a * (a / (1 + _sqrt(1 + a * a))))
    return copysign((a < _HUGE).select(near, _log(a) + math.log(2)), x)


def _acosh(x: HloValue) -> HloValue:
    t = x - 1
    return (x < _HUGE).select(_log1p(t + _sqrt(t) * _sqrt(x + 1)), _log(x) + math.log(2))


def _atanh(x: HloValue) -> HloValue:
    a = abs(x)
    return copysign(_log1p((a + a) / (1 - a)) * 0.5, x)


def _hypot(x: HloValue, y: HloValue) -> HloValue:
    a, b = abs(x), abs(y)
    is_less = a < b
    small, large = is_less.select(a, b), is_less.select(b, a)
    ratio = small / large.equals(0).select(1, large)
    finite = large * _sqrt(1 + ratio * ratio)
    return (a.equals(math.inf) | b.equals(math.inf)).select(math.inf, finite)


def _in_float64(name: str, x: HloValue) -> HloValue:
    return apply(name, x.astype(f64)).astype(x.dtype)


def _is_pole(x: HloValue) -> HloValue:
    return (x <= 0) & apply("floor", x).equals(x)


def _digamma(x: HloValue) -> HloValue:
    return x.equals(0).select(copysign(x.like(math.inf), -x), _in_float64("chlo.digamma", x))


def _polygamma(order: HloValue, given: HloValue) -> HloValue:
    """CHLO's series holds only for x >= 0. For a negative x, the terms below zero are mirrored: their sum
    is the series from the one nearest to zero, minus the series from 1 - x."""
    n, x = order.astype(f64), given.astype(f64)
    sign = (n % 2).equals(0).select(n.like(-1), 1)

    def from_zero_up(y: HloValue) -> HloValue:
        return y.equals(0).select(
            sign * math.inf, y.equals(math.inf).select(0, apply("chlo.polygamma", n, y))
        )

    fraction = x - apply("floor", x)
    nearest = (fraction > 0).select(apply("ceil", x) - x, 1)
    mirrored = sign * (from_zero_up(nearest) - from_zero_up(1 - x))
    total = from_zero_up((x < 0).select(fraction, x)) + (x < 0).select(mirrored, 0)
    return ((n >= 1) & (n % 1).equals(0)).select(total, math.nan).astype(given.dtype)


RULES: Rules = {
    ops.exp: _exp,
    ops.exp2: lambda x: apply("power", 2, x),
    ops.expm1: _expm1,
    ops.log: _log,
    ops.log1p: _log1p,
    ops.log2: partial(_logarithm, 2),
    ops.log10: partial(_logarithm, 10),
    ops.sin: partial(apply, "sine"),
    ops.cos: partial(apply, "cosine"),
    ops.tan: partial(apply, "tan"),
    ops.asin: lambda x: _atan2(x, _other_leg(x)),
    ops.acos: lambda x: _atan2(_other_leg(x), x),
    ops.atan: lambda x: _atan2(x, 1),
    ops.atan2: _atan2,
    ops.sinh: _sinh,
    ops.cosh: _cosh,
    ops.tanh: partial(apply, "tanh"),
    ops.gate_tanh: partial(apply, "tanh"),
    ops.asinh: _asinh,
    ops.acosh: _acosh,
    ops.atanh: _atanh,
    ops.gamma_kernel: _gamma_kernel,
    ops.hypot: _hypot,
    ops.erf: partial(apply, "chlo.erf"),
    ops.erfc: partial(apply, "chlo.erfc"),
    ops.lgamma: lambda x: _is_pole(x).select(math.inf, _in_float64("chlo.lgamma", x)),
    ops.digamma: _digamma,
    ops.polygamma: _polygamma,
}
