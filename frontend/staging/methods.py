"""`BoundFunction`: what a staged function becomes when it is looked up on an object, as a method is."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

from agog.frontend.dispatch.statics import BoundMethod

if TYPE_CHECKING:
    from agog.frontend.staging.concrete_function import ConcreteFunction
    from agog.frontend.staging.function import Function  # noqa: F401 (the base class names it)


class BoundFunction(BoundMethod["Function[Any, Any]"]):
    """A staged method of one object. Each object has traces of its own.

    Example:
        >>> class Scale:
        ...     factor = 2
        ...     @ag.function
        ...     def apply(self, x):
        ...         return x * self.factor
        >>> Scale().apply(ag.ones(2))
        Tensor([2., 2.], dtype=float32)
    """

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def trace(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """Return the trace for this object and these arguments. See `Function.trace`."""
        concrete = self.__func__.trace(self.__self__, *args, **kwargs)
        concrete._call = functools.partial(concrete._call, self.__self__)
        return concrete

    @property
    def trace_count(self) -> int:
        """How many times the method has been traced, for any object."""
        return self.__func__.trace_count

    @property
    def input_signature(self) -> tuple[Any, ...] | None:
        """The specs of the leading parameters after `self`, if it was given any."""
        return self.__func__.input_signature

    @property
    def python_function(self) -> Callable[..., Any]:
        """The Python method that it traces, bound to the same object."""
        return MethodType(self.__func__.python_function, self.__self__)

    __wrapped__ = python_function
