"""The normal distribution function, the scaled error function, and their inverses."""

from __future__ import annotations

import math

from agog.ir.special import coefficients
from agog.ir.special.jets import Jet, exp, log, polynomial, product_error, select, sqrt, where

_ROOT_TWO = math.sqrt(2)
_VANISHED = 40.0  # From here on, the normal density is 0 in any float.


def _exp_of_square(x: Jet, factor: float) -> Jet:
    """exp(factor x²) for x >= 0 and a power of two. Left alone, the rounding of x² would cost x² ulp."""
    x = select(x > _VANISHED, _VANISHED, x)
    return exp(x * x * factor) * product_error(x, x).muladd(factor, 1.0)


def right_erfcx(x: Jet, unit: float = 1.0) -> Jet:
    """erfcx(x / unit), for x >= 0."""
    knee = coefficients.ERFCX_KNEE * unit
    inverse = unit / (x + knee)
    return inverse * polynomial(
        inverse.muladd(-2 * coefficients.ERFCX_KNEE, 1.0), coefficients.ERFCX[x.on.dtype]
    )


def erfcx(x: Jet) -> Jet:
    right = right_erfcx(abs(x))
    return where(x < 0.0, lambda: [_exp_of_square(-x, 1.0).muladd(2.0, -right)], [right])[0]


def normal_density(x: Jet) -> Jet:
    return _exp_of_square(abs(x), -0.5) * (1 / math.sqrt(2 * math.pi))


def ndtr(x: Jet) -> Jet:
    tail = right_erfcx(abs(x), _ROOT_TWO) * 0.5 * _exp_of_square(abs(x), -0.5)
    return select(x < 0.0, tail, 1.0 - tail)


def log_ndtr(x: Jet) -> Jet:
    """One logarithm serves both sides. On the right, what `1 - tail` loses to rounding is added back."""
    scaled = right_erfcx(abs(x), _ROOT_TWO) * 0.5
    tail = scaled * _exp_of_square(abs(x), -0.5)
    rest = 1.0 - tail
    return log(select(x < 0.0, scaled, rest)) + select(x < 0.0, x * -0.5 * x, (1.0 - rest - tail).fixed)


def _inverse(x: Jet, product: Jet) -> Jet:
    """erfinv(x), given (1 - x) (1 + x), which keeps the digits that x loses near ±1."""
    w, dtype = -log(product), x.on.dtype
    end = coefficients.ERFINV_NEAR_END

    def far() -> list[Jet]:
        root = sqrt(w)
        size = root * polynomial(log(root) - coefficients.ERFINV_FAR_MIDDLE, coefficients.ERFINV_FAR[dtype])
        return [select(product.equals(0.0), math.inf, size) * x.call("sign")]

    return where(w > end, far, [x * polynomial(w - end / 2, coefficients.ERFINV_NEAR[dtype])])[0]


def erfinv(x: Jet) -> Jet:
    return _inverse(x, (1.0 - x) * (1.0 + x))


def erfcinv(y: Jet) -> Jet:
    return _inverse(1.0 - y, y * (2.0 - y))


def ndtri(p: Jet) -> Jet:
    return _inverse(p.muladd(2.0, -1.0), p * 4.0 * (1.0 - p)) * _ROOT_TWO


def inverse_slope(root: Jet, factor: float, scale: float) -> Jet:
    """The derivative of one of these inverses, from its value: scale exp(factor root²)."""
    return exp(root * root * factor) * scale
