"""The elementary functions of a complex number `x + iy`, in real arithmetic, with the special cases of C's
Annex G.

Each formula takes the parts of its operands and gives those of its result. Autodiff runs before they are
written out, so a NaN on the unselected side of a `select` does no harm. The inverse functions follow Kahan,
"Branch Cuts for Complex Elementary Functions" (1987).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from agog.ir import Value, ops
from agog.ir.dtypes import f64
from agog.ir.ops import absolute, copysign, equal, less, maximum, minimum
from agog.ir.primitive import Primitive

Parts: TypeAlias = tuple[Value, Value]
Formula: TypeAlias = Callable[..., Parts]


def _where(condition: Value, a: Value | float, b: Value | float, like: Value | None = None) -> Value:
    if like is not None and not isinstance(b, Value):
        b = ops.constant(type=like.type, value=b)
    return ops.select(condition, a, b)


def _both(a: Value, b: Value) -> Value:
    return ops.bitwise_and(a, b)


def _either(a: Value, b: Value) -> Value:
    return ops.bitwise_or(a, b)


def _is_infinite(x: Value) -> Value:
    return equal(absolute(x), math.inf)


def _is_not_finite(x: Value) -> Value:
    return ops.invert(less(absolute(x), math.inf))


def _greatest(x: Value) -> float:
    return float(np.finfo(x.dtype.dtype).max)


def _epsilon(x: Value) -> float:
    return float(np.finfo(x.dtype.dtype).eps)


def _is_huge(x: Value, y: Value) -> Value:
    """Whether `x + iy` is so large that adding 1 is lost in rounding."""
    return _either(less(1 / _epsilon(x), absolute(x)), less(1 / _epsilon(x), absolute(y)))


def _by_size(x: Value, y: Value, of_scale: Callable[[float], float]) -> Value:
    """`of_scale(s)`, where `s` is a power of 4 that scales `x + iy` away from overflow
    and from the subnormals."""
    size, up = maximum(absolute(x), absolute(y)), _epsilon(x) ** -2
    small = _where(less(size, 16 / _greatest(x) / _epsilon(x)), of_scale(up), of_scale(1.0), like=x)
    return _where(less(_greatest(x) / 4, size), of_scale(0.25), small)


def _multiply(a: Value, b: Value, c: Value, d: Value) -> Parts:
    return a * c - b * d, a * d + b * c


def _divide(a: Value, b: Value, c: Value, d: Value) -> Parts:
    """Smith's method, on scaled operands."""
    above, below = _by_size(a, b, float), _by_size(c, d, float)
    a, b, c, d = a * above, b * above, c * below, d * below
    is_steep = less(absolute(c), absolute(d))  # Then both are first divided by i.
    a, b, c, d = (_where(is_steep, *pair) for pair in ((b, a), (-a, b), (d, c), (-c, d)))
    is_zero = _both(equal(c, 0), equal(d, 0))
    ratio = _where(_either(is_zero, _is_infinite(d)), 0, d / c)
    norm, scale = _where(is_zero, 0, c + d * ratio), below / above
    return (a + b * ratio) / norm * scale, (b - a * ratio) / norm * scale


def _sqrt(x: Value, y: Value) -> Parts:
    scale = _by_size(x, y, float)
    mean = (absolute(x * scale) + ops.hypot(x * scale, y * scale)) * 0.5
    major = ops.sqrt(mean) * _by_size(x, y, lambda scale: scale**-0.5)
    minor = _where(equal(major, 0), 0, absolute(y) / (major * 2))
    minor, is_left = _where(_is_infinite(y), math.inf, minor), less(x, 0)
    major = _where(_is_infinite(y), math.inf, major)
    return _where(is_left, minor, major), copysign(_where(is_left, major, minor), y)


def _overflows(x: Value) -> Value:
    """Whether exp(x) may overflow, though its product with a sine or cosine might not."""
    return less(math.log(_greatest(x)) - 1, x)


def _exp(x: Value, y: Value) -> Parts:
    is_large = _overflows(x)
    first = ops.exp(_where(is_large, x * 0.5, x))
    second, is_lost = _where(is_large, first, 1), _both(_is_infinite(x), _is_not_finite(y))
    real, imag = first * ops.cos(y) * second, first * ops.sin(y) * second
    return _where(is_lost, first, real), _where(equal(y, 0), y, _where(is_lost, first * 0, imag))


def _expm1(x: Value, y: Value) -> Parts:
    (real, imag), half = _exp(x, y), ops.sin(y * 0.5)
    near = ops.expm1(x) * ops.cos(y) - half * half * 2 + 0.0
    return _where(less(absolute(x), 1), near, real - 1), imag


def _log_of_norm(x: Value, y: Value) -> Value:
    """log|x + iy|. Near the unit circle only its absolute error is small, not its relative error."""
    scale = _by_size(x, y, float)
    return ops.log(ops.hypot(x * scale, y * scale)) - _by_size(x, y, math.log)


def _log(x: Value, y: Value) -> Parts:
    high, low = maximum(absolute(x), absolute(y)), minimum(absolute(x), absolute(y))
    near = ops.log1p((high - 1) * (high + 1) + low * low) * 0.5
    return _where(_both(less(0.7, high), less(high, 2)), near, _log_of_norm(x, y)), ops.atan2(y, x)


def _log1p(x: Value, y: Value) -> Parts:
    real, imag = _log(x + 1, y)
    near = ops.log1p(x * (x + 2) + y * y) * 0.5
    return _where(less(maximum(absolute(x), absolute(y)), 0.5), near, real), imag


def _log_to_base(base: float, x: Value, y: Value) -> Parts:
    real, imag = _log(x, y)
    return real / math.log(base), imag / math.log(base)


def _power(*parts: Value) -> Parts:
    """In float64, since the exponential magnifies the error of its argument."""
    x, y, u, v = (ops.convert(part, dtype=f64) for part in parts)
    length, angle = _log(x, y)
    # A real exponent has no imaginary part by which to multiply an infinite logarithm.
    real, imag = _exp(u * length - v * angle, u * angle + _where(equal(v, 0), v, v * length))
    is_one = _both(equal(u, 0), equal(v, 0))
    real, imag = _where(is_one, 1, real), _where(is_one, 0, imag)
    return ops.convert(real, dtype=parts[0].dtype), ops.convert(imag, dtype=parts[0].dtype)


def _hyperbolic(x: Value, for_sinh: Value, for_cosh: Value) -> Parts:
    """sinh(x) and cosh(x), each times a factor."""
    is_large, root = _overflows(absolute(x)), ops.exp(absolute(x) * 0.5)
    sinh = _where(is_large, copysign(root, x) * 0.5, ops.sinh(x))
    cosh, rest = _where(is_large, root * 0.5, ops.cosh(x)), _where(is_large, root, 1)
    return sinh * for_sinh * rest, cosh * for_cosh * rest


def _sinh(x: Value, y: Value) -> Parts:
    real, imag = _hyperbolic(x, ops.cos(y), ops.sin(y))
    is_lost = _both(_either(equal(x, 0), _is_infinite(x)), _is_not_finite(y))
    return _where(is_lost, x, real), _where(equal(y, 0), y, imag)


def _cosh(x: Value, y: Value) -> Parts:
    imag, real = _hyperbolic(x, ops.sin(y), ops.cos(y))
    is_zero = _either(equal(y, 0), _both(equal(x, 0), _is_not_finite(y)))
    zero = copysign(0, x) * copysign(1, y)
    return _where(_both(_is_infinite(x), _is_not_finite(y)), math.inf, real), _where(is_zero, zero, imag)


def _tanh(x: Value, y: Value) -> Parts:
    tangent, sinh = ops.tan(y), ops.sinh(x)
    secant2, is_flat = tangent * tangent + 1, less(1 - math.log(_epsilon(x)) / 2, absolute(x))
    norm = secant2 * (sinh * sinh) + 1
    real = _where(is_flat, copysign(1, x) + tangent * 0, secant2 * ops.sqrt(sinh * sinh + 1) * sinh / norm)
    imag = _where(is_flat, tangent * 4 / secant2 * ops.exp(absolute(x) * -2), tangent / norm)
    real = _where(_is_infinite(x), copysign(1, x), _where(equal(x, 0), x, real))
    return real, _where(_either(_is_infinite(x), equal(y, 0)), copysign(0, y), imag)


def _arcs(x: Value, y: Value) -> tuple[Parts, Parts, Value]:
    """The roots of 1 - z and of 1 + z, and the imaginary part of asin(z)."""
    (a, b), (c, d) = _sqrt(1 - x, -y), _sqrt(1 + x, y)
    height = _where(_is_huge(x, y), _log_of_norm(x, y) + math.log(2), ops.asinh(a * d - b * c))
    return (a, b), (c, d), copysign(height, y)


def _asin(x: Value, y: Value) -> Parts:
    (a, b), (c, d), height = _arcs(x, y)
    angle = ops.atan2(x, _where(_is_huge(x, y), absolute(y), a * c - b * d))
    return _where(equal(x, 0), x, angle), height


def _acos(x: Value, y: Value) -> Parts:
    (a, _), (c, _), height = _arcs(x, y)
    is_huge = _is_huge(x, y)
    angle = ops.atan2(_where(is_huge, absolute(y), a), _where(is_huge, x, c)) * _where(is_huge, 1, 2, like=x)
    return _where(equal(x, 0), math.pi / 2, angle), -height


def _acosh(x: Value, y: Value) -> Parts:
    angle, height = _acos(x, y)
    return absolute(height), copysign(angle, y)


def _atanh(x: Value, y: Value) -> Parts:
    size, is_huge = absolute(x), _is_huge(x, y)
    gap, half_norm = 1 - size, ops.hypot(x * 0.5, y * 0.5)
    real = ops.log1p(size * 4 / (gap * gap + y * y)) * 0.25
    is_at_pole = _both(equal(gap, 0), less(absolute(y), _epsilon(x)))  # where the square of y may vanish
    real = _where(is_at_pole, (math.log(2) - ops.log(absolute(y))) * 0.5, real)
    real = _where(is_huge, size * 0.25 / half_norm / half_norm, real)
    real = _where(_either(equal(x, 0), _is_infinite(half_norm)), 0, real)
    imag = ops.atan2(y * 2, gap * (1 + size) - y * y) * 0.5
    is_upright = _both(is_huge, _both(equal(y, y), equal(half_norm, half_norm)))
    return copysign(real, x), _where(is_upright, copysign(math.pi / 2, y), imag)


def _rotated(odd: Formula, x: Value, y: Value) -> Parts:
    """-i f(iz), for a function that is odd and commutes with conjugation."""
    imag, real = odd(y, x)
    return real, imag


FORMULAS: dict[Primitive, Formula] = {
    ops.multiply: _multiply,
    ops.divide: _divide,
    ops.power: _power,
    ops.sqrt: _sqrt,
    ops.exp: _exp,
    ops.expm1: _expm1,
    ops.log: _log,
    ops.log1p: _log1p,
    ops.log2: functools.partial(_log_to_base, 2),
    ops.log10: functools.partial(_log_to_base, 10),
    ops.sinh: _sinh,
    ops.cosh: _cosh,
    ops.tanh: _tanh,
    ops.sin: functools.partial(_rotated, _sinh),
    ops.cos: lambda x, y: _cosh(-y, x),
    ops.tan: functools.partial(_rotated, _tanh),
    ops.asin: _asin,
    ops.acos: _acos,
    ops.atan: functools.partial(_rotated, _atanh),
    ops.asinh: functools.partial(_rotated, _asin),
    ops.acosh: _acosh,
    ops.atanh: _atanh,
}
