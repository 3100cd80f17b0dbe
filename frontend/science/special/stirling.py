"""The error of Stirling's formula, which the densities and the samplers of counts share."""

from __future__ import annotations

import math
from collections.abc import Sequence

from agog.frontend.ops.promotion import as_tensor
from agog.frontend.tensor import Tensor
from agog.ir.dtypes import f32, f64

HALF_LOG_TAU = math.log(math.tau) / 2

# y stirling_error(y) as a polynomial in 1/y, for y >= 1: see tools/fit_stats.py
_STIRLING = {
    f32: (
        0.083333336,
        -3.4973453e-07,
        -0.0027706882,
        -6.0909733e-05,
        0.0010635331,
        -0.0006456699,
        0.00014221894,
    ),
    f64: (
        0.08333333333333301,
        2.5464767609366803e-13,
        -0.002777777812155881,
        1.8640376562671006e-09,
        0.0007935967355686511,
        9.678246545163063e-07,
        -0.0006068752399377203,
        9.907796113393828e-05,
        0.00022455037063062955,
        0.0028607936837897045,
        -0.011783199613150023,
        0.024691861209907108,
        -0.03513607951404256,
        0.03675319604574694,
        -0.028904190938583593,
        0.01700847603094659,
        -0.007292230757298372,
        0.0021559398579538095,
        -0.0003933679707574982,
        3.339372329568171e-05,
    ),
}


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Horner's rule. The constant term comes first."""
    total = as_tensor(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def stirling_error(y: Tensor) -> Tensor:
    """What `log y!` has beyond Stirling's formula, for `y >= 1`."""
    inverse = 1 / y
    return inverse * polynomial(inverse, _STIRLING[y.dtype])
