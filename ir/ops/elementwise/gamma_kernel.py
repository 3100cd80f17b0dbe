"""`ag.gamma_kernel`, the part of a gamma or Poisson log density whose two terms cancel near the peak."""

from __future__ import annotations

from typing import Any

import numpy as np

from agog.ir.ops.elementwise.arithmetic import FLOATS, elementwise, less, maximum, select
from agog.ir.ops.elementwise.transcendental import log


def log1p_excess(t: Any) -> Any:
    """`log1p(t) - t` for `abs(t) < 1/32`, in any type that has arithmetic."""
    total = 0.0
    for n in range(12, 1, -1):
        total = 1 / n - t * total
    return -(t * t * total)


def _gamma_kernel(*operands: Any) -> Any:
    e, x, y, t = (each.astype(np.float64) for each in operands)
    logarithm = np.where(abs(t) < 0.5, np.log1p(t), np.log(x) + np.log(y))
    far = np.where(e == 0, 0, e * logarithm) - np.maximum(e, 1) * t
    result = np.where((abs(t) < 1 / 32) & (e >= 1), e * log1p_excess(t), far)
    return np.where((x < 0) | (x == np.inf), -np.inf, result).astype(operands[0].dtype)


# (e, x, y, t): `e * log(x * y) - max(e, 1) * t`, where `y` is positive and `t` is `x * y - 1` with all its
# digits. The first term is 0 if `e` is. The result is -inf if `x` is negative or infinite.
gamma_kernel = elementwise(
    "gamma_kernel",
    4,
    FLOATS,
    _gamma_kernel,
    lambda g, r, e, x, y, t: g * (log(x) + log(y) - select(less(e, 1), 0, t)),
    lambda g, r, e, x, y, t: g * (e / x),
    lambda g, r, e, x, y, t: g * (e / y),
    lambda g, r, e, x, y, t: -g * maximum(e, 1),
    is_exact=False,
)
