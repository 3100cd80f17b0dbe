"""`ag.gamma_draw`, which gives a draw from the gamma distribution its derivative in the shape parameter.

The draw moves so that its quantile stays the same (Figurnov et al., 2018). The rule reads the op's own
result, so it can be differentiated again, to any order.
"""

from __future__ import annotations

import numpy as np

from agog.ir.attributes import Numbers
from agog.ir.dtypes import f64
from agog.ir.errors import require
from agog.ir.graph import Value
from agog.ir.ops.creation import literal
from agog.ir.ops.elementwise.arithmetic import less, minimum, select, sqrt
from agog.ir.ops.elementwise.gamma import digamma
from agog.ir.ops.elementwise.transcendental import exp, expm1, log, log1p
from agog.ir.ops.reductions import reduce_sum
from agog.ir.ops.views import spread, stop_gradient, stretched
from agog.ir.primitive import Kind, Primitive, each
from agog.ir.types import TensorType

_NODES = 24
_DECAY = 32.0  # The integral stops where the density has fallen by e to this power.
_NEARLY_NORMAL = 1e9  # Past this shape, the limit for large shapes is more accurate than the integral.


def _tail_length(a: Value, x: Value) -> Value:
    """How far log(t) must move from log(x), away from the mean, for its density to have decayed."""
    above = (sqrt((x - a) * (x - a) + x * (2 * _DECAY)) - (x - a)) / x
    linear = (a - x) * 2 - _DECAY
    below = (sqrt(linear * linear + a * (8 * _DECAY)) - linear) / (a * 2)
    return select(less(a, x), log1p((a * above + _DECAY) / x), -below)


def _slope_by_quadrature(a: Value, x: Value, log_x: Value) -> Value:
    """d log(x) / da, for a >= 1.

    It is the integral of (log(t) - digamma(a)) p(t) / (x p(x)) from x to infinity, where p is the density.
    The integral over all t is 0, so it may as well run from x to 0. This takes the smaller tail, by
    Gauss-Legendre quadrature in log(t).
    """
    shape = (*x.shape, _NODES)
    nodes, weights = (
        stretched(literal(type=TensorType(f64, (_NODES,)), values=Numbers(f64, column.tobytes())), shape)
        for column in np.polynomial.legendre.leggauss(_NODES)
    )
    half = stop_gradient(_tail_length(a, x) * 0.5)
    last = (len(x.shape),)
    step, a, x, score = (spread(each, shape, last) for each in (half, a, x, log_x - digamma(a)))
    step *= nodes + 1
    return half * reduce_sum(weights * (score + step) * exp(a * step - x * expm1(step)), axes=last)


def _log_slope(a: Value, log_x: Value) -> Value:
    """d log(x) / da. A recurrence takes it from the shape a + 1, whose density is smoother."""
    is_large = less(_NEARLY_NORMAL, a)
    limit = 2 / select(is_large, exp(log_x) + a, 1)
    a, log_x = select(is_large, 1, a), select(is_large, 0, log_x)
    x = exp(log_x)
    slope = (digamma(a + 1) - log_x + x * _slope_by_quadrature(a + 1, x, log_x)) / a
    # A draw that has underflowed to 0 must get the derivative 0, and not 0 times infinity.
    return select(is_large, limit, minimum(slope, 1e300))


def _derivative(g: Value, r: Value, x: Value, a: Value, boost: Value) -> Value:
    return g * r * _log_slope(a, log(r) + boost)


def _gamma_draw_type(x: TensorType, a: TensorType, boost: TensorType) -> TensorType:
    require(x == a == boost and x.dtype is f64, "needs three float64 operands of one shape")
    return x


# (x, a, boost): gives x, where x * exp(boost) is a draw from the gamma distribution of shape a. Its
# derivative in a keeps that draw at its quantile.
gamma_draw = Primitive(
    "ag.gamma_draw", Kind.ELEMENTWISE, _gamma_draw_type, lambda x, a, boost: x, each(None, _derivative, None)
)
