"""What the elementary functions share: the bit layout of floats, polynomials, and rounding by addition."""

from __future__ import annotations

from collections.abc import Sequence

from agog.backend.builder import Value
from agog.ir.dtypes import f32, f64

FRACTION_BITS = {f32: 23, f64: 52}
BIAS = {f32: 127, f64: 1023}


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule. The constant term comes first."""
    total = x.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.muladd(x, coefficient)
    return total


def odd_series(x: Value, square: Value, coefficients: Sequence[float]) -> Value:
    """x + x³ P(x²). Adding x last hides the rounding of the smaller terms."""
    return (x * square).muladd(polynomial(square, coefficients), x)


def at_most(x: Value, limit: float) -> Value:
    """The lesser of the two, in the order that keeps a NaN."""
    return x.constant(limit).minimum(x)


def clamp(x: Value, low: float, high: float) -> Value:
    """`x` within the limits. A NaN stays."""
    return x.constant(low).maximum(at_most(x, high))


def nearest(x: Value, factor: float, offset: int = 0) -> tuple[Value, Value]:
    """The whole number n nearest to `x * factor`, and an integer whose low bits are those of n + offset.

    Adding a large number pushes the fraction out of the significand. Unlike `rint` and `astype`, that
    is one instruction on every machine and is defined for any input.
    """
    shifter = 1.5 * 2.0 ** FRACTION_BITS[x.dtype] + offset
    shifted = x + shifter if factor == 1 else x.muladd(factor, shifter)
    return shifted - shifter, shifted.as_bits("uint")


def power_of_two(biased: Value) -> Value:
    """The float whose exponent field is the low bits of `biased`."""
    dtype = f32 if biased.dtype.bits == 32 else f64
    return (biased << FRACTION_BITS[dtype]).bitcast(dtype)


def decompose(x: Value, *, normal: bool = False) -> tuple[Value, Value]:
    """Floats m and e with x = m 2^e and √½ <= m < √2, for a positive finite x.

    `normal` promises that x is not subnormal.
    """
    fraction, bias = FRACTION_BITS[x.dtype], BIAS[x.dtype]
    shifter = x.constant(2.0**fraction)
    excess = x.constant(2.0**fraction + bias)
    if not normal:
        subnormal = x < 2.0 ** (1 - bias)
        x = subnormal.select(x * shifter, x)
        excess = subnormal.select(2.0**fraction + bias + fraction, excess)
    root_half = int(0.5**0.5 * 2 ** (fraction + 1)) + ((bias - 2) << fraction)
    bits = x.as_bits("uint") + ((bias << fraction) - root_half)  # Carries into the exponent from √2 up.
    significand = (bits & ((1 << fraction) - 1)) + root_half
    exponent = (bits >> fraction) | shifter.as_bits("uint")
    return significand.bitcast(x.dtype), exponent.bitcast(x.dtype) - excess
