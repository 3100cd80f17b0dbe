"""Student's t distribution, for any degrees of freedom up to infinity."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from agog.frontend.ops.math.elementwise import abs, minimum, sqrt, where
from agog.frontend.ops.math.transcendental import exp, log, log1p
from agog.frontend.science.special.incomplete_beta import log_betainc
from agog.frontend.science.special.stirling import HALF_LOG_TAU, polynomial, stirling_error
from agog.frontend.science.stats.distribution import Parameters, continuous
from agog.frontend.science.stats.families import ContinuousFamily, from_smaller, wide
from agog.frontend.science.stats.saddle_point import BERNOULLI, SHIFT
from agog.frontend.tensor import ArrayLike, Tensor
from agog.ir.dtypes import f64
from agog.ir.ops import log1p_excess

_HUGE = 2.0**60  # Its square is finite in float32, and 1 is negligible beside it.
_MOST_DF = 1e300  # stands for infinity


def log1p_square(z: Tensor, factor: Any) -> Tensor:
    """`log1p((z * factor) ** 2)`, without overflow."""
    r = abs(z) * factor
    is_huge = r > _HUGE
    logarithm = log1p(where(is_huge, abs(z) * (factor / 1024), r * r))
    return where(is_huge, 2 * logarithm + 20 * math.log(2), logarithm)


def over_quadratic(z: Tensor, df: Tensor) -> Tensor:
    """`z / (df + z**2)`, without overflow."""
    is_huge = abs(z) > _HUGE * sqrt(df)
    tame = where(is_huge, 1, z)
    return tame / where(is_huge, z, df + tame * tame)


def _log_peak(df: Tensor) -> Tensor:
    """The log density at 0. With `h = df / 2`, its two `lgamma` are Stirling's at `h + 1` and `h + 3/2`."""
    h = minimum(df / 2, _HUGE)
    y = h + 1
    errors = stirling_error(y + 0.5) - stirling_error(y)
    return (y * log1p(0.5 / y) - 0.5) + errors + log(y / (h + 0.5) * (h / (h + 0.5))) / 2 - HALF_LOG_TAU


def _log_peak_slope(df: Tensor) -> Tensor:
    """It is half of `digamma(h + 1/2) - digamma(h) - 1 / 2h`: some steps of a recurrence, then a series."""
    square = 1 / (df / 2 + SHIFT) / (df / 2 + SHIFT)
    series = square * polynomial(square, [(1 - 4.0**-n) * each / n for n, each in enumerate(BERNOULLI, 1)])
    steps = (2 / (df + 2 * n) / (df + (2 * n + 1)) / (df + (2 * n + 2)) for n in range(SHIFT))
    return sum(steps, series) / 2


class Student(ContinuousFamily):
    has_shapes, slopes_dtype = True, f64

    def log_density(self, z: Tensor, x: Tensor) -> Tensor:
        df = self.narrow(self.shapes[0])
        decay = where(df == math.inf, 0.5 * z * z, (df + 1) / 2 * log1p_square(z, 1 / sqrt(df)))
        return _log_peak(df) - decay

    def slopes(self, z: Tensor) -> Sequence[Tensor]:
        df = minimum(wide(self.shapes[0]), _MOST_DF)
        share = z * over_quadratic(z, df)
        excess = where(share < 1 / 32, log1p_excess(-share), share - log1p_square(z, 1 / sqrt(df)))
        slope = where(self.shapes[0] == math.inf, -z, -(df + 1) * over_quadratic(z, df))
        return slope, _log_peak_slope(df) + (excess + share / df) / 2

    def inner_tail(self, z: Tensor, upper: bool, in_logs: bool) -> Tensor:
        z, df = -z if upper else z, minimum(wide(self.shapes[0]), _MOST_DF)
        is_central = z * z * (1 + 1 / df) < 1e-3
        log_smaller = _log_smaller_tail(where(is_central, 1, abs(z)), df)
        outer = from_smaller(exp(log_smaller), z < 0, log_smaller if in_logs else None)
        central = _central_cdf(where(is_central, z, 0), df)
        return where(is_central, log(central) if in_logs else central, outer)


def _central_cdf(z: Tensor, df: Tensor) -> Tensor:
    """The integral of the density's binomial series. Through `z**2`, the gradient at 0 would be NaN."""
    term = total = z
    for n in range(1, 6):
        term = term * z * z * -((1 + (2 * n - 1) / df) / (2 * n))
        total = total + term / (2 * n + 1)
    return 0.5 + exp(_log_peak(df)) * total


def _log_smaller_tail(distance: Tensor, df: Tensor) -> Tensor:
    """Before the square of the distance can overflow, the tail has become a power law."""
    is_huge = distance > _HUGE * sqrt(df)
    r = where(is_huge, _HUGE, where(is_huge, 1, distance) / sqrt(df))
    logarithm = log_betainc(df / 2, 0.5, 1 / (1 + r * r), r * r / (1 + r * r))
    beyond = where(is_huge, log(distance) - log(_HUGE * sqrt(df)), 0)
    return logarithm - math.log(2) - df * beyond


@continuous(Student)
def t(df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Parameters:
    """Student's t distribution with `df` degrees of freedom. With `df=ag.inf` it is the normal one.

    Example:
        >>> ag.stats.t.sf(2.0, [1.0, 10.0, ag.inf]).numpy().round(3)
        array([0.148, 0.037, 0.023], dtype=float32)
    """
    return df, loc, scale
