"""The objects in `ag.stats`. Each method binds its arguments, and calls one op."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeAlias, cast

from agog.frontend.dispatch.op import Op, on_extents
from agog.frontend.ops.promotion import as_tensor, common_dtype, floating
from agog.frontend.science.stats.families import ContinuousFamily, DiscreteFamily
from agog.frontend.science.stats.frozen import (
    FrozenContinuous,
    FrozenContinuousVector,
    FrozenDiscrete,
    FrozenDiscreteVector,
)
from agog.frontend.tensor import ArrayLike, Tensor
from agog.ir.dtypes import DType

P = ParamSpec("P")

Parameters: TypeAlias = tuple[Any, ...]


# The body of every method's op. It gets the method's name, the result's dtype, the point and the parameters.
Formulas: TypeAlias = Callable[[str, DType, Any, Parameters], Tensor]


def _method_op(name: str, formulas: Formulas, method: str, count: int) -> Op:
    def body(
        x: ArrayLike,
        first: ArrayLike | None = None,
        second: ArrayLike | None = None,
        third: ArrayLike | None = None,
        fourth: ArrayLike | None = None,
    ) -> Tensor:
        parameters = (first, second, third, fourth)[:count]
        dtype = floating(common_dtype(x, *(each for each in parameters if each is not None)))
        return as_tensor(formulas(method, dtype, x, parameters), dtype)

    return Op(body, f"{name}.{method}")


class Distribution(Generic[P]):
    """A family of distributions. `bind` has its parameters as a signature, and returns them in order."""

    __name__: str
    _is_elementwise = False

    def __init__(self, formulas: Formulas, bind: Callable[P, Parameters]) -> None:
        functools.update_wrapper(cast(Any, self), bind)
        self._bind = bind
        self._ops = {
            method: _method_op(bind.__name__, formulas, method, bind.__code__.co_argcount)
            for method in dir(type(self))
            if not method.startswith("_")
        }
        for op in self._ops.values() if self._is_elementwise else ():
            on_extents("elementwise")(op)

    def _call(self, method: str, x: ArrayLike, args: Any, kwargs: Any) -> Tensor:
        result: Tensor = self._ops[method](x, *self._bind(*args, **kwargs))
        return result

    def __repr__(self) -> str:
        return f"<agog distribution {self.__name__}>"

    def __reduce__(self) -> str:
        return self.__name__


class Continuous(Distribution[P]):
    """A family of continuous distributions of one number. Calling it gives a frozen one."""

    _is_elementwise = True

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> FrozenContinuous:
        return FrozenContinuous(self, self._bind(*args, **kwargs))

    def logpdf(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The logarithm of the density at `x`."""
        return self._call("logpdf", x, args, kwargs)

    def pdf(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The density at `x`."""
        return self._call("pdf", x, args, kwargs)

    def cdf(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The probability of at most `x`."""
        return self._call("cdf", x, args, kwargs)

    def logcdf(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The logarithm of `cdf`, which stays accurate where that is 0 or 1."""
        return self._call("logcdf", x, args, kwargs)

    def sf(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The probability of more than `x`: `1 - cdf`, without the cancellation."""
        return self._call("sf", x, args, kwargs)

    def logsf(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The logarithm of `sf`, which stays accurate where that is 0 or 1."""
        return self._call("logsf", x, args, kwargs)

    def ppf(self, q: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The inverse of `cdf`. It raises NotImplementedError where that has no closed form."""
        return self._call("ppf", q, args, kwargs)

    def isf(self, q: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The inverse of `sf`. It raises NotImplementedError where that has no closed form."""
        return self._call("isf", q, args, kwargs)


class Discrete(Distribution[P]):
    """A family of distributions of one whole number. Calling it gives a frozen one."""

    _is_elementwise = True

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> FrozenDiscrete:
        return FrozenDiscrete(self, self._bind(*args, **kwargs))

    def logpmf(self, k: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The logarithm of the probability of `k`."""
        return self._call("logpmf", k, args, kwargs)

    def pmf(self, k: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The probability of `k`."""
        return self._call("pmf", k, args, kwargs)

    def cdf(self, k: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The probability of at most `k`."""
        return self._call("cdf", k, args, kwargs)

    def logcdf(self, k: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The logarithm of `cdf`, which stays accurate where that is 0 or 1."""
        return self._call("logcdf", k, args, kwargs)

    def sf(self, k: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The probability of more than `k`: `1 - cdf`, without the cancellation."""
        return self._call("sf", k, args, kwargs)

    def logsf(self, k: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The logarithm of `sf`, which stays accurate where that is 0 or 1."""
        return self._call("logsf", k, args, kwargs)

    def ppf(self, q: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The inverse of `cdf`. It raises NotImplementedError where that has no closed form."""
        return self._call("ppf", q, args, kwargs)

    def isf(self, q: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The inverse of `sf`. It raises NotImplementedError where that has no closed form."""
        return self._call("isf", q, args, kwargs)


class ContinuousVector(Distribution[P]):
    """A family of continuous distributions of a vector. Calling it gives a frozen one."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> FrozenContinuousVector:
        return FrozenContinuousVector(self, self._bind(*args, **kwargs))

    def logpdf(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The logarithm of the density at `x`."""
        return self._call("logpdf", x, args, kwargs)

    def pdf(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The density at `x`."""
        return self._call("pdf", x, args, kwargs)


class DiscreteVector(Distribution[P]):
    """A family of distributions of a vector of whole numbers. Calling it gives a frozen one."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> FrozenDiscreteVector:
        return FrozenDiscreteVector(self, self._bind(*args, **kwargs))

    def logpmf(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The logarithm of the probability of `x`."""
        return self._call("logpmf", x, args, kwargs)

    def pmf(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The probability of `x`."""
        return self._call("pmf", x, args, kwargs)


def continuous(family: type[ContinuousFamily]) -> Callable[[Callable[P, Parameters]], Continuous[P]]:
    return lambda bind: Continuous(family.evaluate, bind)


def discrete(family: type[DiscreteFamily]) -> Callable[[Callable[P, Parameters]], Discrete[P]]:
    return lambda bind: Discrete(family.evaluate, bind)


def continuous_vector(formulas: Formulas) -> Callable[[Callable[P, Parameters]], ContinuousVector[P]]:
    return lambda bind: ContinuousVector(formulas, bind)


def discrete_vector(formulas: Formulas) -> Callable[[Callable[P, Parameters]], DiscreteVector[P]]:
    return lambda bind: DiscreteVector(formulas, bind)
