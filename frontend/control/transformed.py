"""`Transformed`: what a transform returns for a callable with state, as in `ag.checkpoint(Block())`.

`copy.deepcopy` returns a function as it is, so a copy of one would share the module. This object is copied,
and pickled, as a new call of the transform.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypeVar, cast

from agog.runtime.callee import Callee

T = TypeVar("T", bound=Callable[..., Any])


class Transformed:
    """Stands for `function`, which `recipe()` returned."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Any, recipe: functools.partial[Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__, self._function, self._recipe = recipe.args[0], function, recipe

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.call, (self._recipe,)

    def __repr__(self) -> str:
        return f"{self._recipe.func.__name__}({self.__wrapped__!r})"


def copyable(transform: T) -> T:
    """Make a transform return a `Transformed`, unless it is given a plain or staged function, or an op."""

    @functools.wraps(transform)
    def apply(f: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        function, inner = transform(f, *args, **kwargs), f
        while isinstance(inner, Callee) and hasattr(inner, "__wrapped__"):
            inner = inner.__wrapped__
        if isinstance(inner, FunctionType):
            return function
        return Transformed(function, functools.partial(apply, f, *args, **kwargs))

    return cast(T, apply)
