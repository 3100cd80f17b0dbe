"""The continuous distributions whose quantiles have a closed form."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence

from agog.frontend.ops.math.elementwise import abs, sign, where
from agog.frontend.ops.math.transcendental import atan, exp, expm1, log, log1p, tan, tanh
from agog.frontend.science.special.logarithms import expit, log_expit, logit
from agog.frontend.science.special.normal import log_ndtr, ndtr, ndtri
from agog.frontend.science.special.stirling import HALF_LOG_TAU
from agog.frontend.science.stats.distribution import Parameters, continuous
from agog.frontend.science.stats.families import ContinuousFamily, from_smaller
from agog.frontend.science.stats.student import log1p_square, over_quadratic
from agog.frontend.tensor import ArrayLike, Tensor
from agog.ir.dtypes import f64


class Symmetric(ContinuousFamily):
    """A family whose upper tail is the lower one, mirrored."""

    @abc.abstractmethod
    def lower_tail(self, z: Tensor, in_logs: bool) -> Tensor: ...

    @abc.abstractmethod
    def lower_quantile(self, q: Tensor) -> Tensor: ...

    def inner_tail(self, z: Tensor, upper: bool, in_logs: bool) -> Tensor:
        return self.lower_tail(-z if upper else z, in_logs)

    def quantile(self, q: Tensor, upper: bool) -> Tensor:
        return -self.lower_quantile(q) if upper else self.lower_quantile(q)


class Normal(Symmetric):
    def log_density(self, z: Tensor, x: Tensor) -> Tensor:
        return -0.5 * z * z - HALF_LOG_TAU

    def slopes(self, z: Tensor) -> Sequence[Tensor]:
        return [-z]

    def lower_tail(self, z: Tensor, in_logs: bool) -> Tensor:
        return log_ndtr(z) if in_logs else ndtr(z)

    def lower_quantile(self, q: Tensor) -> Tensor:
        return ndtri(q)


@continuous(Normal)
def norm(loc: ArrayLike = 0, scale: ArrayLike = 1) -> Parameters:
    """The normal distribution with the mean `loc` and the standard deviation `scale`.

    Example:
        >>> ag.stats.norm.logpdf([0.0, 2.0], scale=2.0).numpy().round(3)
        array([-1.612, -2.112], dtype=float32)
        >>> round(ag.stats.norm(100, 15).ppf(0.975).item(), 1)
        129.4
    """
    return loc, scale


class LogNormal(ContinuousFamily):
    low, has_shapes, slopes_dtype = 0, True, f64

    def log_density(self, z: Tensor, x: Tensor) -> Tensor:
        s, logarithm = self.narrow(self.shapes[0]), log(z)
        score = logarithm * (1 / s)
        return where(z <= 0, -math.inf, -0.5 * score * score - logarithm - (log(s) + HALF_LOG_TAU))

    def is_regular(self, z: Tensor) -> Tensor:
        return (z > 0) & (z < math.inf)

    def slopes(self, z: Tensor) -> Sequence[Tensor]:
        (s,) = self.shapes
        score = log(z) / s
        return self.stretch_slope(z) / z, (score * score - 1) / s

    def stretch_slope(self, z: Tensor) -> Tensor:
        return -log(z) / self.shapes[0] / self.shapes[0] - 1

    def inner_tail(self, z: Tensor, upper: bool, in_logs: bool) -> Tensor:
        score = log(z) / (-self.shapes[0] if upper else self.shapes[0])
        return log_ndtr(score) if in_logs else ndtr(score)

    def quantile(self, q: Tensor, upper: bool) -> Tensor:
        is_edge = q == int(upper)
        score = ndtri(where(is_edge, 0.5, q))
        return where(is_edge, 0, exp(self.shapes[0] * (-score if upper else score)))


@continuous(LogNormal)
def lognorm(s: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Parameters:
    """The distribution of `loc + exp(y)`, for a normal `y` with the mean `log(scale)` and the deviation `s`.

    Example:
        >>> ag.stats.lognorm.cdf([0.0, 3.0], 0.5, scale=3.0)
        Tensor([0. , 0.5], dtype=float32)
    """
    return s, loc, scale


class Cauchy(Symmetric):
    def log_density(self, z: Tensor, x: Tensor) -> Tensor:
        return -math.log(math.pi) - log1p_square(z, 1)

    def slopes(self, z: Tensor) -> Sequence[Tensor]:
        return [-2 * over_quadratic(z, self.narrow(1))]

    def lower_tail(self, z: Tensor, in_logs: bool) -> Tensor:
        distance = where(z < 0, -z, z)
        is_far = distance > 1
        angle = atan(where(is_far, 1, distance) / where(is_far, distance, 1)) / math.pi
        smaller = where(is_far, angle, 0.5 - angle)
        return from_smaller(smaller, z < 0, log(smaller) if in_logs else None)

    def lower_quantile(self, q: Tensor) -> Tensor:
        """The tangent gets the distance to the nearest of 0, 1/2 and 1, which is exact."""
        is_far = abs(q - 0.5) > 0.25
        tangent = tan(math.pi * where(is_far, where(q < 0.5, q, 1 - q), q - 0.5))
        return where(is_far, sign(q - 0.5), tangent) / where(is_far, tangent, 1)


@continuous(Cauchy)
def cauchy(loc: ArrayLike = 0, scale: ArrayLike = 1) -> Parameters:
    """The Cauchy distribution, whose quartiles are `loc - scale` and `loc + scale`.

    Example:
        >>> ag.stats.cauchy.cdf([-2.0, 0.0, 2.0], scale=2.0)
        Tensor([0.25, 0.5 , 0.75], dtype=float32)
    """
    return loc, scale


class Laplace(Symmetric):
    def log_density(self, z: Tensor, x: Tensor) -> Tensor:
        return -math.log(2) - abs(z)

    def slopes(self, z: Tensor) -> Sequence[Tensor]:
        return [-sign(z)]

    def lower_tail(self, z: Tensor, in_logs: bool) -> Tensor:
        return from_smaller(exp(where(z < 0, z, -z)) / 2, z < 0, z - math.log(2) if in_logs else None)

    def lower_quantile(self, q: Tensor) -> Tensor:
        logarithm = log(2 * where(q < 0.5, q, 1 - q))
        return where(q < 0.5, logarithm, 0 - logarithm)


@continuous(Laplace)
def laplace(loc: ArrayLike = 0, scale: ArrayLike = 1) -> Parameters:
    """The Laplace distribution, with the density `exp(-abs(x - loc) / scale) / (2 * scale)`.

    Example:
        >>> ag.stats.laplace.logpdf([0.0, -3.0], scale=0.5)
        Tensor([ 0., -6.], dtype=float32)
    """
    return loc, scale


class Logistic(Symmetric):
    def log_density(self, z: Tensor, x: Tensor) -> Tensor:
        # The logarithm is never the larger term where it is small, and so needs no `log1p`.
        return -abs(z) - 2 * log(1 + exp(-abs(z)))

    def slopes(self, z: Tensor) -> Sequence[Tensor]:
        return [-tanh(z / 2)]

    def lower_tail(self, z: Tensor, in_logs: bool) -> Tensor:
        return log_expit(z) if in_logs else expit(z)

    def lower_quantile(self, q: Tensor) -> Tensor:
        return logit(q)


@continuous(Logistic)
def logistic(loc: ArrayLike = 0, scale: ArrayLike = 1) -> Parameters:
    """The logistic distribution, whose `cdf` is the sigmoid of `(x - loc) / scale`.

    Example:
        >>> ag.stats.logistic.logcdf([-200.0, 0.0]).numpy().round(3)
        array([-200.   ,   -0.693], dtype=float32)
    """
    return loc, scale


class Uniform(ContinuousFamily):
    low, high = 0, 1

    def log_density(self, z: Tensor, x: Tensor) -> Tensor:
        return where((z < 0) | (z > 1), -math.inf, 0 * z)

    def slopes(self, z: Tensor) -> Sequence[Tensor]:
        return [0 * z]

    def edge_densities(self) -> Sequence[tuple[float, Tensor | float]]:
        return (0, 1), (1, 1)

    def inner_tail(self, z: Tensor, upper: bool, in_logs: bool) -> Tensor:
        if in_logs:
            return log1p(-z) if upper else log(z)
        return 1 - z if upper else z

    def quantile(self, q: Tensor, upper: bool) -> Tensor:
        return 1 - q if upper else q


@continuous(Uniform)
def uniform(loc: ArrayLike = 0, scale: ArrayLike = 1) -> Parameters:
    """The uniform distribution from `loc` to `loc + scale`, both included.

    Example:
        >>> ag.stats.uniform.cdf([0.0, 2.0, 9.0], 1.0, 4.0)
        Tensor([0.  , 0.25, 1.  ], dtype=float32)
    """
    return loc, scale


class Exponential(ContinuousFamily):
    low = 0

    def log_density(self, z: Tensor, x: Tensor) -> Tensor:
        return where(z < 0, -math.inf, -z)

    def slopes(self, z: Tensor) -> Sequence[Tensor]:
        return [0 * z - 1]

    def edge_densities(self) -> Sequence[tuple[float, Tensor | float]]:
        return [(0, 1)]

    def inner_tail(self, z: Tensor, upper: bool, in_logs: bool) -> Tensor:
        if upper:
            return -z if in_logs else exp(-z)
        if in_logs:
            return where(z < 1, log(-expm1(-z)), log1p(-exp(-where(z < 1, 1, z))))
        return -expm1(-z)

    def quantile(self, q: Tensor, upper: bool) -> Tensor:
        return -log(q) if upper else -log1p(-q)


@continuous(Exponential)
def expon(loc: ArrayLike = 0, scale: ArrayLike = 1) -> Parameters:
    """The exponential distribution that starts at `loc`, with the rate `1 / scale`.

    Example:
        >>> ag.stats.expon.logsf([1.0, 1000.0], scale=2.0)
        Tensor([  -0.5, -500. ], dtype=float32)
    """
    return loc, scale
