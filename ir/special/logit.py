"""The logarithm of the odds."""

from __future__ import annotations

from agog.ir.dtypes import f32, f64
from agog.ir.special.jets import Jet, defined_if, log, polynomial, select

# (log((1 + s) / (1 - s)) - 2s) / s³ as a series in s²
LOG_ODDS = [2 / (2 * k + 3) for k in range(17)]
_TERMS = {f32: 3, f64: 8}  # enough for |s| up to _NEAR_END
_NEAR_END = 0.15


def logit(p: Jet) -> Jet:
    """Near 1/2 the odds would round away the digits of the result, which s = 2p - 1 keeps."""
    s = p.muladd(2.0, -1.0)
    square = s * s
    near = s * square.muladd(polynomial(square, LOG_ODDS[: _TERMS[p.on.dtype]]), 2.0)
    return select(square < _NEAR_END**2, near, log(p / (1.0 - p)))


def logit_slope(p: Jet) -> Jet:
    return defined_if((p >= 0.0) & (p <= 1.0), 1.0 / (p * (1.0 - p)))
