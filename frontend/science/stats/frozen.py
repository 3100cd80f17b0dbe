"""Distributions whose parameters are fixed, such as `ag.stats.norm(0, 2)`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from agog.frontend import tree
from agog.frontend.tensor import ArrayLike, Tensor


class Frozen:
    """A distribution with its parameters. It is a tree of those, so it can be passed to a staged function."""

    def __init__(self, dist: Any, args: Iterable[Any]) -> None:
        self.dist, self.args = dist, tuple(args)

    def __init_subclass__(cls) -> None:
        tree.register(cls, lambda frozen: (frozen.args, frozen.dist), cls)

    def __repr__(self) -> str:
        return f"{self.dist.__name__}({', '.join(map(repr, self.args))})"

    def _call(self, method: str, x: ArrayLike) -> Tensor:
        result: Tensor = self.dist._ops[method](x, *self.args)
        return result


class FrozenContinuous(Frozen):
    """One of a family of continuous distributions of one number."""

    def logpdf(self, x: ArrayLike) -> Tensor:
        """The logarithm of the density at `x`."""
        return self._call("logpdf", x)

    def pdf(self, x: ArrayLike) -> Tensor:
        """The density at `x`."""
        return self._call("pdf", x)

    def cdf(self, x: ArrayLike) -> Tensor:
        """The probability of at most `x`."""
        return self._call("cdf", x)

    def logcdf(self, x: ArrayLike) -> Tensor:
        """The logarithm of `cdf`, which stays accurate where that is 0 or 1."""
        return self._call("logcdf", x)

    def sf(self, x: ArrayLike) -> Tensor:
        """The probability of more than `x`: `1 - cdf`, without the cancellation."""
        return self._call("sf", x)

    def logsf(self, x: ArrayLike) -> Tensor:
        """The logarithm of `sf`, which stays accurate where that is 0 or 1."""
        return self._call("logsf", x)

    def ppf(self, q: ArrayLike) -> Tensor:
        """The inverse of `cdf`. It raises NotImplementedError where that has no closed form."""
        return self._call("ppf", q)

    def isf(self, q: ArrayLike) -> Tensor:
        """The inverse of `sf`. It raises NotImplementedError where that has no closed form."""
        return self._call("isf", q)


class FrozenDiscrete(Frozen):
    """One of a family of distributions of one whole number."""

    def logpmf(self, k: ArrayLike) -> Tensor:
        """The logarithm of the probability of `k`."""
        return self._call("logpmf", k)

    def pmf(self, k: ArrayLike) -> Tensor:
        """The probability of `k`."""
        return self._call("pmf", k)

    def cdf(self, k: ArrayLike) -> Tensor:
        """The probability of at most `k`."""
        return self._call("cdf", k)

    def logcdf(self, k: ArrayLike) -> Tensor:
        """The logarithm of `cdf`, which stays accurate where that is 0 or 1."""
        return self._call("logcdf", k)

    def sf(self, k: ArrayLike) -> Tensor:
        """The probability of more than `k`: `1 - cdf`, without the cancellation."""
        return self._call("sf", k)

    def logsf(self, k: ArrayLike) -> Tensor:
        """The logarithm of `sf`, which stays accurate where that is 0 or 1."""
        return self._call("logsf", k)

    def ppf(self, q: ArrayLike) -> Tensor:
        """The inverse of `cdf`. It raises NotImplementedError where that has no closed form."""
        return self._call("ppf", q)

    def isf(self, q: ArrayLike) -> Tensor:
        """The inverse of `sf`. It raises NotImplementedError where that has no closed form."""
        return self._call("isf", q)


class FrozenContinuousVector(Frozen):
    """One of a family of continuous distributions of a vector."""

    def logpdf(self, x: ArrayLike) -> Tensor:
        """The logarithm of the density at `x`."""
        return self._call("logpdf", x)

    def pdf(self, x: ArrayLike) -> Tensor:
        """The density at `x`."""
        return self._call("pdf", x)


class FrozenDiscreteVector(Frozen):
    """One of a family of distributions of a vector of whole numbers."""

    def logpmf(self, x: ArrayLike) -> Tensor:
        """The logarithm of the probability of `x`."""
        return self._call("logpmf", x)

    def pmf(self, x: ArrayLike) -> Tensor:
        """The probability of `x`."""
        return self._call("pmf", x)
