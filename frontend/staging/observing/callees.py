"""`Call`: a call that the body is about to make. `resolve` finds the function that will really get it."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from agog.frontend.control.transformed import Transformed
from agog.frontend.dispatch.host_numbers import HostNumber
from agog.frontend.dispatch.statics import METHODS
from agog.frontend.models.module import Module
from agog.frontend.staging.captures.footprint import Footprint
from agog.frontend.staging.captures.kinds import (
    MISSING,
    NATIVE_FUNCTIONS,
    NATIVE_METHODS,
    lookup,
    owner_of,
)
from agog.frontend.staging.captures.libraries import is_library_class, is_users, package_of
from agog.frontend.staging.observing import attributes
from agog.frontend.staging.observing.escapes import expose
from agog.runtime.callee import Callee


class Call(NamedTuple):
    """A call that is about to be made.

    `args` has the keywords' values after the positional arguments. `replace(old, new)` makes the call with
    `new` in the place of its callee or of an argument, and returns whether it could.
    """

    function: Any
    args: list[Any]
    has_keywords: bool
    replace: Callable[[Any, Any], bool]
    globals: dict[str, Any]

    def unwrap_numbers(self, convert: Callable[[Any], Any]) -> None:
        for x in self.args:
            if type(x) is HostNumber:
                self.replace(x, convert(x))


def resolve(footprint: Footprint, call: Call) -> Call | None:
    """The call past any bound methods and wrappers. None if only observed code will see its arguments."""
    function, args, has_keywords = call[:3]
    while not is_users(function):
        cls = type(function)
        expose(footprint, function)
        if issubclass(cls, METHODS):
            function, args = function.__func__, [function.__self__, *args]
        elif issubclass(cls, NATIVE_METHODS) and (owner := owner_of(function)) is not MISSING:
            return call._replace(function=_unbound(function), args=[owner, *args], has_keywords=has_keywords)
        elif cls is functools.partial:
            args = [*function.args, *args, *function.keywords.values()]
            function, has_keywords = function.func, has_keywords or bool(function.keywords)
        elif cls is Transformed:
            function = function._function
        elif _passes_arguments_on(function):
            function = function.__wrapped__
        elif issubclass(cls, type) and _only_keeps_arguments(function):
            return None
        elif function is Module.__call__:
            if (after := attributes.load(footprint, args[0], "forward")) is not None:
                after(args[0].forward)
            function, args = args[0].forward, args[1:]
        elif issubclass(type(method := lookup(cls, "__call__")), types.FunctionType | Callee):
            if type(method) is not types.FunctionType or is_users(method):
                attributes.read_from_class(footprint, cls, "__call__")
            function, args = method, [function, *args]
        else:
            return call._replace(function=function, args=args, has_keywords=has_keywords)
    return None


def _unbound(method: Any) -> Any:
    """A builtin method as its class has it, past any override."""
    classes = [method.__objclass__] if hasattr(method, "__objclass__") else type(method.__self__).__mro__
    found = (vars(cls).get(method.__name__) for cls in classes)
    return next((each for each in found if type(each) in NATIVE_FUNCTIONS), method)


def _passes_arguments_on(function: Any) -> bool:
    """Whether it is a decorator's wrapper. Of agog's, only those that read no argument count."""
    if issubclass(type(function), Callee):
        return "python_function" in vars(function)
    if type(function) is not types.FunctionType or "__wrapped__" not in vars(function):
        return False
    module = function.__globals__.get("__name__")
    return package_of(module) != "agog" or module == "agog.frontend.gradients.transforms"


def _only_keeps_arguments(cls: type) -> bool:
    """Whether no code but the user's looks at what a class is called with."""
    is_record = dataclasses.is_dataclass(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    start = lookup(cls, "__init__")
    return is_users(start) or (not is_library_class(cls) and (is_record or start is object.__init__))
