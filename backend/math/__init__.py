"""Elementary functions of float32 and float64 values, scalar or vector, for every target.

Each is within 4 ulp over the whole range and has C99's special cases. A lane's result depends on neither
the other lanes nor their number. Polynomials are minimax fits, with the constant term first.
"""

from agog.backend.math.algebraic import fmod, hypot
from agog.backend.math.error_function import erf, erfc
from agog.backend.math.exponential import exp, expm1
from agog.backend.math.hyperbolic import acosh, asinh, atanh, cosh, sinh, tanh
from agog.backend.math.inverse_trig import acos, asin, atan, atan2
from agog.backend.math.logarithm import log, log1p, log2, log10
from agog.backend.math.power import exp2, pow
from agog.backend.math.trigonometric import cos, sin, tan

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "fmod",
    "hypot",
    "log",
    "log1p",
    "log2",
    "log10",
    "pow",
    "sin",
    "sinh",
    "tan",
    "tanh",
]
