"""Elementary functions. A target's results may differ from NumPy's in the last bits, so none is folded.

`_function` defines one on real floats. `_holomorphic` defines one that takes complex numbers too, and that
needs a formula in `agog.passes.complexes.formulas`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agog.ir.graph import Value
from agog.ir.ops.effects import stand_in
from agog.ir.ops.elementwise.arithmetic import (
    COMPLEX,
    FLOATS,
    NUMBERS,
    absolute,
    bitwise_and,
    elementwise,
    equal,
    less,
    select,
    sqrt,
)
from agog.ir.primitive import Primitive

_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _function(name: str, reference: Callable[..., Any], *rules: Callable[..., Value]) -> Primitive:
    return elementwise(name, len(rules), FLOATS, reference, *rules, is_exact=False)


def _holomorphic(name: str, reference: Callable[..., Any], rule: Callable[..., Value]) -> Primitive:
    return elementwise(name, 1, FLOATS + COMPLEX, reference, rule, is_exact=False)


def _each_element(function: Callable[[float], float]) -> Callable[[Any], Any]:
    return lambda x: np.vectorize(function, [np.float64])(x).astype(x.dtype)


def _over(x: Value, norm: Value) -> Value:
    """`x / norm`, and 0 at the origin."""
    return x / select(equal(norm, 0), 1, norm)


def _over_squares(x: Value, y: Value) -> Value:
    """`x / (x**2 + y**2)`, without overflow."""
    norm = hypot(x, y)
    return _over(_over(x, norm), norm)


def _tanh_derivative(g: Value, r: Value, x: Value) -> Value:
    """`1 / cosh(x)**2`, since `1 - r**2` would be 0 once `r` rounds to 1.

    Higher derivatives come from a slower form that cannot overflow. With `abs` they would be wrong at 0.
    """
    small, large = exp(select(less(x, 0), x, -x) * 2), cosh(x)
    return g * stand_in(small * 4 / ((small + 1) * (small + 1)), 1 / (large * large))


exp = _holomorphic("exp", np.exp, lambda g, r, x: g * r)
exp2 = _function("exp2", np.exp2, lambda g, r, x: g * r * math.log(2))
expm1 = _holomorphic("expm1", np.expm1, lambda g, r, x: g * exp(x))
log = _holomorphic("log", np.log, lambda g, r, x: g / x)
log1p = _holomorphic("log1p", np.log1p, lambda g, r, x: g / (x + 1))
log2 = _holomorphic("log2", np.log2, lambda g, r, x: g / x / math.log(2))
log10 = _holomorphic("log10", np.log10, lambda g, r, x: g / x / math.log(10))
sin = _holomorphic("sin", np.sin, lambda g, r, x: g * cos(x))
cos: Primitive = _holomorphic("cos", np.cos, lambda g, r, x: -g * sin(x))
tan = _holomorphic("tan", np.tan, lambda g, r, x: g * (1 + r * r))
asin = _holomorphic("asin", np.arcsin, lambda g, r, x: g / sqrt((1 - x) * (1 + x)))
acos = _holomorphic("acos", np.arccos, lambda g, r, x: -g / sqrt((1 - x) * (1 + x)))
atan = _holomorphic("atan", np.arctan, lambda g, r, x: g / (1 + x * x))
sinh = _holomorphic("sinh", np.sinh, lambda g, r, x: g * cosh(x))
cosh: Primitive = _holomorphic("cosh", np.cosh, lambda g, r, x: g * sinh(x))
tanh = _holomorphic("tanh", np.tanh, _tanh_derivative)
asinh = _holomorphic("asinh", np.arcsinh, lambda g, r, x: g / hypot(x, 1))
acosh = _holomorphic("acosh", np.arccosh, lambda g, r, x: g / (sqrt(x - 1) * sqrt(x + 1)))
atanh = _holomorphic("atanh", np.arctanh, lambda g, r, x: g / ((1 - x) * (1 + x)))
erf = _function("erf", _each_element(math.erf), lambda g, r, x: g * _ERF_SLOPE * exp(-(x * x)))
erfc = _function("erfc", _each_element(math.erfc), lambda g, r, x: g * -_ERF_SLOPE * exp(-(x * x)))
hypot: Primitive = _function(
    "hypot", np.hypot, lambda g, r, x, y: g * _over(x, r), lambda g, r, x, y: g * _over(y, r)
)
atan2 = _function(
    "atan2",
    np.arctan2,
    lambda g, r, y, x: g * _over_squares(x, y),
    lambda g, r, y, x: -g * _over_squares(y, x),
)

# The value of `ag.tanh`, for the gates of a recurrent layer. Its derivative reads only the result, so a
# backward pass neither keeps the operand nor takes an exponential. It is 0 where the result rounds to ±1.
gate_tanh = _function("gate_tanh", np.tanh, lambda g, r, x: g * ((1 - r) * (1 + r)))


def _power(x: Any, y: Any) -> Any:
    if x.dtype.kind != "i":
        return np.power(x, y)
    # A negative exponent truncates, which leaves something only of the bases 1 and -1.
    return np.where((y < 0) & (x != 1) & (x != -1), 0, np.power(x, np.where(y < 0, y & 1, y)))


def _power_base(g: Value, r: Value, x: Value, y: Value) -> Value:
    is_tiny = less(absolute(x), float(np.finfo(x.dtype.wide.dtype).smallest_normal))
    both_zero = bitwise_and(is_tiny, equal(y, 0))  # where the plain rule would give 0 * inf
    return g * (y * power(x, select(both_zero, 1, y - 1)))


def _power_exponent(g: Value, r: Value, x: Value, y: Value) -> Value:
    return g * (r * log(select(equal(x, 0), 1, x)))


power = elementwise("pow", 2, NUMBERS + COMPLEX, _power, _power_base, _power_exponent, is_exact=False)
