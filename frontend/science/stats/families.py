"""What the formulas of the distributions share: location and scale, supports, and invalid parameters.

A family is made from its parameters while an op is traced. A log density states its partial derivatives, or
*slopes*, since those of its formula would cancel for large parameters, and would be NaN wherever a branch
that is not taken overflows. The formulas of slopes and tails only get points inside the support.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from typing import Any, ClassVar

from agog.frontend.ops.dtypes import can_cast
from agog.frontend.ops.math.comparisons import isnan
from agog.frontend.ops.math.elementwise import (
    floor,
    minimum,
    pow,
    where,
    with_gradient_of,
    with_slopes,
)
from agog.frontend.ops.math.transcendental import exp, log, log1p
from agog.frontend.ops.operands import working_dtype
from agog.frontend.ops.promotion import as_tensor, common_shape, own_dtype, shape_of
from agog.frontend.tensor import Array, Tensor
from agog.ir.dtypes import DType, f64, i64

LARGE_LOG = 600  # An exponent is capped at this, so that `0 * exp(...)` is 0 and not NaN.


def _exact(x: Any) -> Tensor:
    """An operand with all its digits. A tensor is not widened, which would slow the whole kernel."""
    return as_tensor(x, None if isinstance(x, Array) or not own_dtype(x).is_float else f64)


def in_floats(x: Tensor) -> Tensor:
    return as_tensor(x, working_dtype(x.dtype))


def wide(x: Any) -> Tensor:
    return as_tensor(x, f64)


def over(x: Tensor, y: Tensor) -> Tensor:
    """`x / y`, but `x` where `y` is 0. In a slope, either `x` is then 0 too or the result goes unused."""
    return x / where(y == 0, 1, y)


def finite_log(x: Tensor) -> Tensor:
    """`log(x)`, but 0 where `x` is 0."""
    return log(where(x == 0, 1, x))


def density_from(logarithm: Tensor) -> Tensor:
    """`exp`, with the gradient 0 at a pole."""
    is_pole = logarithm == math.inf
    return where(is_pole, math.inf, exp(where(is_pole, 0, logarithm)))


def from_smaller(smaller: Tensor, is_wanted: Tensor, log_smaller: Tensor | None) -> Tensor:
    """The smaller tail where `is_wanted`, and elsewhere its complement. With `log_smaller`, the logarithm."""
    if log_smaller is None:
        return where(is_wanted, smaller, 1 - smaller)
    return where(is_wanted, log_smaller, log1p(-smaller))


class Family(abc.ABC):
    """`dtype` is the one to compute in, and `shapes` are the parameters other than location and scale."""

    has_shapes: ClassVar[bool] = False

    def __init__(self, dtype: DType, *shapes: Tensor) -> None:
        self.dtype = dtype
        self.shapes = list(map(in_floats, shapes))

    @classmethod
    def evaluate(cls, method: str, dtype: DType, x: Any, parameters: Sequence[Any]) -> Tensor:
        common_shape(*map(shape_of, (x, *parameters)))
        # With shapes, the exponent of a far tail is a sum of large terms, and float32 keeps too few digits.
        working = f64 if cls.has_shapes and method not in ("logpdf", "logpmf") else dtype.wide
        family, point = cls(working, *map(_exact, parameters)), _exact(x)
        if method in ("ppf", "isf"):
            return family.inverse(family.narrow(point), upper=method == "isf")
        if method.endswith(("cdf", "sf")):
            return family.tail(point, upper=method.endswith("sf"), in_logs=method.startswith("log"))
        result: Tensor = getattr(family, method)(point)
        return result

    def narrow(self, x: Any) -> Tensor:
        return as_tensor(x, self.dtype)

    def nan_if_invalid(self, x: Any) -> Tensor:
        return where(self.is_valid(), self.narrow(x), math.nan)

    def tail_limits(self, is_below: Tensor, upper: bool, in_logs: bool) -> Tensor:
        """What a tail is on either side of the support."""
        none, whole = (-math.inf, 0) if in_logs else (0, 1)
        return where(~is_below if upper else is_below, self.narrow(none), whole)

    def inverse(self, q: Tensor, upper: bool) -> Tensor:
        return where((q >= 0) & (q <= 1), self.quantile(q, upper), math.nan) * self.nan_if_invalid(1)

    def quantile(self, q: Tensor, upper: bool) -> Tensor:
        raise NotImplementedError(
            "ppf and isf have no closed form for this distribution. Solve cdf(x) = q, as with ag.custom_root"
        )

    @abc.abstractmethod
    def is_valid(self) -> Tensor:
        """Whether the parameters are in their domain."""

    @abc.abstractmethod
    def tail(self, x: Tensor, upper: bool, in_logs: bool) -> Tensor:
        """`cdf`, or `sf` if `upper`, or the logarithm of either."""

    @abc.abstractmethod
    def inner_tail(self, z: Tensor, upper: bool, in_logs: bool) -> Tensor:
        """As `tail`, for a standardised point that has probability on both sides."""


class ContinuousFamily(Family):
    """The formulas are for `z = (x - loc) / scale`, which lies from `low` to `high`. Shapes are positive."""

    low: ClassVar[float] = -math.inf
    high: ClassVar[float] = math.inf
    slopes_dtype: ClassVar[DType | None] = None  # if not the family's

    def __init__(self, dtype: DType, *parameters: Tensor) -> None:
        super().__init__(dtype, *parameters[:-2])
        self.loc, self.scale = parameters[-2:]

    @abc.abstractmethod
    def log_density(self, z: Tensor, x: Tensor) -> Tensor:
        """That of any `z`, inside the support or not. `x` has the digits that `z` has lost."""

    @abc.abstractmethod
    def slopes(self, z: Tensor) -> Sequence[Tensor]:
        """The derivatives of `log_density` with respect to `z` and to each shape."""

    def stretch_slope(self, z: Tensor) -> Tensor:
        """`z` times the derivative in `z`. Next to an edge it is finite where that overflows."""
        return z * self.slopes(z)[0]

    def is_regular(self, z: Tensor) -> Tensor:
        """Whether the log density is finite, were nothing rounded."""
        above = z > self.low if math.isinf(self.low) else z >= self.low
        return above & (z < self.high if math.isinf(self.high) else z <= self.high)

    def edge_densities(self) -> Sequence[tuple[float, Tensor | float]]:
        """`(edge, density of z)` for each edge of the support at which that can be positive and finite."""
        return ()

    def is_valid(self) -> Tensor:
        is_valid = ~isnan(self.loc)
        for each in self.scale, *self.shapes:
            is_valid = is_valid & (self.narrow(each) > 0)
        return is_valid

    def standardised(self, x: Tensor, keep: Tensor | None = None, dtype: DType | None = None) -> Tensor:
        """`z`. Where `keep` is false it is 0.5, which is in every support and puts no NaN in a gradient."""
        x, loc, scale = (as_tensor(each, dtype or self.dtype) for each in (x, self.loc, self.scale))
        return (x - loc) / scale if keep is None else where(keep, where(keep, x - loc, 0) / scale, 0.5)

    def offset(self, x: Tensor, z: Tensor, edge: float = 0) -> Tensor:
        """How far `x` is beyond the standardised point `edge + z`, with no rounding of that point."""
        start, step = wide(self.loc) + edge * wide(self.scale), z * wide(self.scale)
        origin = self.narrow(start + step)
        return self.narrow(x) - origin - self.narrow(start - origin + step)

    def logpdf(self, x: Tensor) -> Tensor:
        z = self.standardised(x)
        value = self.log_density(z, x) - self.nan_if_invalid(log(self.narrow(self.scale)))

        is_regular = self.is_regular(z) | isnan(z)
        z = self.standardised(x, is_regular, self.slopes_dtype)
        (slope, *others), scale = self.slopes(z), as_tensor(self.scale, z.dtype)
        slopes = slope / scale, -slope / scale, -(1 + self.stretch_slope(z)) / scale, *others
        slopes = tuple(where(is_regular, each, 0) * self.nan_if_invalid(1) for each in slopes)
        return with_slopes(value, *zip((x, self.loc, self.scale, *self.shapes), slopes, strict=True))

    def pdf(self, x: Tensor) -> Tensor:
        return density_from(self.logpdf(x))

    def tail(self, x: Tensor, upper: bool, in_logs: bool) -> Tensor:
        z = self.standardised(x)
        is_outside = (z <= self.low) | (z >= self.high)
        outer = self.tail_limits(z <= self.low, upper, in_logs)
        for edge, density in self.edge_densities():  # There the gradient is the one from inside.
            is_at = (z == edge) & (outer > -math.inf)
            like = (self.standardised(x, is_at) - edge) * where(is_at, self.narrow(density), 0)
            outer = outer - like if upper else outer + like
        inner = self.inner_tail(self.standardised(x, ~is_outside), upper, in_logs)
        return where(is_outside, outer, inner) * self.nan_if_invalid(1)

    def inverse(self, q: Tensor, upper: bool) -> Tensor:
        return self.narrow(self.loc) + self.narrow(self.scale) * super().inverse(q, upper)


class DiscreteFamily(Family):
    """The formulas are for `k = x - loc`, from 0 to `greatest`. Only `log_mass` may get integers."""

    has_shapes = True

    def __init__(self, dtype: DType, *parameters: Tensor) -> None:
        super().__init__(dtype, *parameters[:-1])
        self.loc = parameters[-1]

    @abc.abstractmethod
    def log_mass(self, k: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def slopes(self, k: Tensor) -> Sequence[Tensor]:
        """The derivatives of `log_mass` with respect to `k`, as if it were real, and to each shape."""

    @abc.abstractmethod
    def factors(self, k: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mass as `base ** exponent * exp(rest)`. The base is 0 at the edge of a parameter's domain."""

    def greatest(self) -> Tensor | float:
        return math.inf

    def count(self, x: Tensor) -> Tensor:
        """Integers stay integers, which need fewer tests."""
        dtype = i64 if can_cast(x.dtype, i64) and can_cast(self.loc.dtype, i64) else f64
        return as_tensor(x, dtype) - as_tensor(self.loc, dtype)

    def is_outside(self, k: Tensor) -> Tensor:
        greatest = self.greatest()
        is_outside = k < 0 if greatest is math.inf else (k < 0) | (k > greatest)
        return is_outside | (floor(k) < k) | (k == math.inf) if k.dtype.is_float else is_outside

    def logpmf(self, x: Tensor) -> Tensor:
        k = self.count(x)
        is_outside = self.is_outside(k)
        value = where(is_outside, -math.inf, self.log_mass(k)) + self.nan_if_invalid(0)

        k = where(is_outside, 0, wide(k))
        base, exponent, _ = self.factors(k)
        is_impossible = is_outside | ((base == 0) & (exponent > 0))
        slope, *others = (where(is_impossible, 0, each) * self.nan_if_invalid(1) for each in self.slopes(k))
        return with_slopes(value, (x, slope), (self.loc, -slope), *zip(self.shapes, others, strict=True))

    def pmf(self, x: Tensor) -> Tensor:
        """Where a parameter makes the mass 0, `logpmf` has no derivative, so it comes from `factors`."""
        mass, is_outside = exp(self.logpmf(x)), self.is_outside(self.count(x))
        base, exponent, rest = self.factors(where(is_outside, 0, wide(self.count(x))))
        vanishes = (base == 0) & (exponent > 0)
        like = pow(where(vanishes, base, 1), floor(exponent)) * exp(minimum(rest, LARGE_LOG))
        return with_gradient_of(where(vanishes & ~is_outside & self.is_valid(), like, mass), mass)

    def tail(self, x: Tensor, upper: bool, in_logs: bool) -> Tensor:
        k = floor(wide(self.count(x)))
        is_outside = (k < 0) | (k >= self.greatest())
        inner = self.inner_tail(where(is_outside, 0, k), upper, in_logs)
        return where(is_outside, self.tail_limits(k < 0, upper, in_logs), inner) * self.nan_if_invalid(1)

    def inverse(self, q: Tensor, upper: bool) -> Tensor:
        return self.narrow(self.loc) + super().inverse(q, upper)
