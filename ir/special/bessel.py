"""The modified Bessel functions of the first kind, of orders 0 and 1."""

from __future__ import annotations

import math

from agog.ir.special import coefficients
from agog.ir.special.jets import Jet, exp, polynomial, select, sqrt, where


def bessel_i(x: Jet, *, order: int, is_scaled: bool) -> Jet:
    """A polynomial in x² near 0, and beyond that one in 1/x, times exp(x) / √x."""
    dtype, end = x.on.dtype, coefficients.BESSEL_NEAR_END
    size = (x * x.call("sign")).with_value(abs(x))  # As for `ag.abs`, its derivative at 0 is 0.
    near = polynomial(x * x, coefficients.BESSEL_NEAR[order][dtype])
    near = near * x if order else near

    def far() -> list[Jet]:
        inverse = 1.0 / size
        series = polynomial(inverse.muladd(2 * end, -1.0), coefficients.BESSEL_FAR[order][dtype])
        result = series * sqrt(inverse)
        if not is_scaled:
            half = exp(size * 0.5)  # exp(x) overflows before the result does.
            result = result * half * half
        result = select(size.equals(math.inf), 0.0 if is_scaled else size, result)
        return [result * x.call("sign") if order else result]

    return where(size > end, far, [near * exp(-size) if is_scaled else near])[0]
