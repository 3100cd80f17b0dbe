"""Elementary functions of float32 and float64 values, scalar or vector, for every target.

Each is within 4 ulp over the whole range and has C99's special cases. A lane's result depends on neither
the other lanes nor their number. Polynomials are minimax fits, with the constant term first.
"""

from agog.backend.math.exponential import exp, expm1
from agog.backend.math.hyperbolic import acosh, asinh, atanh, cosh, sinh, tanh
from agog.backend.math.logarithm import log, log1p, log2, log10

__all__ = ["acosh", "asinh", "atanh", "cosh", "exp", "expm1", "log", "log1p", "log2", "log10", "sinh", "tanh"]
