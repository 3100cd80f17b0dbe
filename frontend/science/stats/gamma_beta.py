"""The gamma, chi-squared and beta distributions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from agog.frontend.ops.math.elementwise import where
from agog.frontend.ops.math.transcendental import digamma, log, log1p
from agog.frontend.science.special.incomplete_beta import betainc, betaincc, log_betainc, log_betaincc
from agog.frontend.science.special.incomplete_gamma import gammainc, gammaincc, log_gammainc, log_gammaincc
from agog.frontend.science.stats.distribution import Parameters, continuous
from agog.frontend.science.stats.families import ContinuousFamily, in_floats, over, wide
from agog.frontend.science.stats.saddle_point import digamma_step, gamma_remainder, kernel, peak_of
from agog.frontend.tensor import ArrayLike, Tensor
from agog.ir.dtypes import DType, f64


def gamma_tail(a: Tensor, x: Tensor, upper: bool, in_logs: bool) -> Tensor:
    return ((gammainc, gammaincc), (log_gammainc, log_gammaincc))[in_logs][upper](a, x)


def beta_tail(a: Tensor, b: Tensor, x: Tensor, upper: bool, in_logs: bool) -> Tensor:
    return ((betainc, betaincc), (log_betainc, log_betaincc))[in_logs][upper](a, b, x)


class Gamma(ContinuousFamily):
    low, has_shapes, slopes_dtype = 0, True, f64

    def log_density(self, z: Tensor, x: Tensor) -> Tensor:
        (a,) = self.shapes
        distance, peak = self.narrow(x) - self.narrow(self.loc), self.narrow(peak_of(a) * wide(self.scale))
        value = kernel(self.narrow(a - 1), distance, peak, self.offset(x, peak_of(a)))
        return value - gamma_remainder(self.narrow(a))

    def is_regular(self, z: Tensor) -> Tensor:
        return super().is_regular(z) & ((z > 0) | (self.shapes[0] == 1))

    def slopes(self, z: Tensor) -> Sequence[Tensor]:
        a = wide(self.shapes[0])
        return where(z == 0, -1, over(a - 1 - z, z)), log(z) - digamma(a)

    def stretch_slope(self, z: Tensor) -> Tensor:
        return wide(self.shapes[0]) - 1 - z

    def edge_densities(self) -> Sequence[tuple[float, Tensor | float]]:
        return [(0, self.shapes[0] == 1)]

    def inner_tail(self, z: Tensor, upper: bool, in_logs: bool) -> Tensor:
        return gamma_tail(wide(self.shapes[0]), z, upper, in_logs)


@continuous(Gamma)
def gamma(a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Parameters:
    """The gamma distribution with the shape `a` and the rate `1 / scale`. The second parameter is `loc`.

    Example:
        >>> ag.stats.gamma.pdf([-1.0, 0.0, 2.0], 2.0, scale=2.0).numpy().round(3)
        array([0.   , 0.   , 0.184], dtype=float32)
    """
    return a, loc, scale


class ChiSquared(Gamma):
    def __init__(self, dtype: DType, df: Tensor, loc: Tensor, scale: Tensor) -> None:
        super().__init__(dtype, in_floats(df) / 2, loc, 2 * in_floats(scale))


@continuous(ChiSquared)
def chi2(df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Parameters:
    """The distribution of the sum of the squares of `df` standard normal numbers.

    Example:
        >>> round(ag.stats.chi2.sf(3.841, 1).item(), 3)
        0.05
    """
    return df, loc, scale


class Beta(ContinuousFamily):
    low, high, has_shapes, slopes_dtype = 0, 1, True, f64

    def log_density(self, z: Tensor, x: Tensor) -> Tensor:
        """For any `c`, it is `c g(a, c z) g(b, c - c z) / g(a + b, c)`, where `g` is the gamma density."""
        a, b = self.shapes
        total = peak_of(wide(a) + b)
        left, right = peak_of(a) / total, peak_of(b) / total
        distance, scale = self.narrow(x) - self.narrow(self.loc), wide(self.scale)
        first = kernel(self.narrow(a - 1), distance, self.narrow(left * scale), self.offset(x, left))
        distance, offset = self.narrow(scale) - distance, -self.offset(x, -right, edge=1)
        second = kernel(self.narrow(b - 1), distance, self.narrow(right * scale), offset)
        whole, *parts = (gamma_remainder(self.narrow(each)) for each in (a + b, a, b))
        rest = whole - parts[0] - parts[1] + log(self.narrow(total))
        # For the uniform distribution it overshoots and is capped, which gives exactly 0 in one instruction.
        is_uniform = (a == 1) & (b == 1)
        value, cap = first + second + where(is_uniform, 1, rest), where(is_uniform, 0, self.narrow(math.inf))
        return where(value > cap, cap, value)

    def is_regular(self, z: Tensor) -> Tensor:
        a, b = self.shapes
        return super().is_regular(z) & ((z > 0) | (a == 1)) & ((z < 1) | (b == 1))

    def slopes(self, z: Tensor) -> Sequence[Tensor]:
        a, b = map(wide, self.shapes)
        slope = over(a - 1, z) - over(b - 1, 1 - z)
        return slope, log(z) + digamma_step(a, b), log1p(-z) + digamma_step(b, a)

    def stretch_slope(self, z: Tensor) -> Tensor:
        a, b = map(wide, self.shapes)
        return a - 1 - z * over(b - 1, 1 - z)

    def edge_densities(self) -> Sequence[tuple[float, Tensor | float]]:
        a, b = self.shapes
        return (0, where(a == 1, b, 0)), (1, where(b == 1, a, 0))

    def inner_tail(self, z: Tensor, upper: bool, in_logs: bool) -> Tensor:
        a, b = map(wide, self.shapes)
        return beta_tail(a, b, z, upper, in_logs)


@continuous(Beta)
def beta(a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Parameters:
    """The beta distribution, whose density on 0 to 1 is in proportion to `x ** (a - 1) * (1 - x) ** (b - 1)`.

    Example:
        >>> ag.stats.beta.pdf([0.0, 0.5, 2.0], 2, 2)
        Tensor([0. , 1.5, 0. ], dtype=float32)
    """
    return a, b, loc, scale
