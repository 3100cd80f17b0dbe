"""What a call reads and writes.

The user's own functions are observed when they run. A few builtins, such as `getattr`, `len` and `dict.get`,
mean the same as some instruction. Any other callee may read all that it is handed.
"""

from __future__ import annotations

import builtins
import contextvars
import functools
import math
import operator
import os
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from agog.frontend.control.transformed import Transformed
from agog.frontend.dispatch.host_numbers import HostNumber, current, is_scalar, pinned
from agog.frontend.dispatch.statics import METHODS
from agog.frontend.staging.captures.footprint import After, Footprint, Source
from agog.frontend.staging.captures.kinds import (
    MISSING,
    NATIVE_FUNCTIONS,
    NATIVE_METHODS,
    Kind,
    is_plain,
    kind_of,
    lookup,
    owner_of,
)
from agog.frontend.staging.captures.libraries import is_users, package_of
from agog.frontend.staging.observing import arrays, assignments, attributes, containers, unseen
from agog.frontend.staging.observing.escapes import Reader, escape, expose
from agog.frontend.tensor import Tensor
from agog.runtime.callee import Callee
from agog.runtime.context import context
from agog.runtime.native.structs import Accessor

# Builtins that do not look into their arguments, and those that only pass on the items of theirs.
_BLIND = {
    isinstance,
    issubclass,
    callable,
    type,
    super,
    slice,
    functools.partial,
    weakref.ref,
    types.SimpleNamespace,
}
_SHALLOW = {zip, enumerate, reversed, iter, list, tuple, set, frozenset}
_LOOPING = map, filter, sum, sorted, min, max, any, all, dict
# Methods of containers that keep their arguments or compare them as keys, and those that change nothing.
_KEEPING = {"append", "appendleft", "insert", "add", "get", "setdefault", "pop", "__setitem__", "clear"}
_READING = {"keys", "values", "items", "copy", "__iter__", "__reversed__", "get", "index", "count"}
# Functions of numbers alone, beside those of `math` and NumPy's ufuncs.
_NUMERIC = {float, int, bool, abs, round, min, max, pow, np.clip, np.round}

_PYTHON = {"builtins", "itertools", "_functools", "_operator", "math", "_collections", "collections", "_abc"}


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


def _resolve(footprint: Footprint, call: Call) -> Call:
    """The call in terms of the function that will get it, past bound methods and wrappers."""
    function, args, has_keywords = call[:3]
    while not is_users(function):
        cls = type(function)
        expose(footprint, function)
        if issubclass(cls, METHODS):
            function, args = function.__func__, [function.__self__, *args]
        elif issubclass(cls, NATIVE_METHODS) and (owner := owner_of(function)) is not MISSING:
            holder = getattr(function, "__objclass__", None) or _defining(owner, function.__name__)
            function, args = vars(holder).get(function.__name__, function), [owner, *args]
            break
        elif cls is functools.partial:
            args, has_keywords = (
                [*function.args, *args, *function.keywords.values()],
                has_keywords or bool(function.keywords),
            )
            function = function.func
        elif cls is Transformed:
            function = function._function
        elif _passes_arguments_on(function):
            function = function.__wrapped__
        elif issubclass(cls, type) and is_users(start := lookup(function, "__init__")):
            function = start
        elif type(method := lookup(cls, "__call__")) is types.FunctionType or issubclass(
            type(method), Callee
        ):
            if is_users(method) or issubclass(type(method), Callee):
                attributes.read_from_class(footprint, cls, "__call__")
            function, args = method, [function, *args]
        elif cls is types.FunctionType and function.__qualname__ == "Module.__call__" and _is_agogs(function):
            if (after := attributes.load(footprint, args[0], "forward")) is not None:
                after(args[0].forward)
            function, args = args[0].forward, args[1:]
        else:
            break
    return call._replace(function=function, args=args, has_keywords=has_keywords)


def _defining(owner: Any, name: str) -> Any:
    """The builtin class whose method this is, past any override."""
    return next((x for x in type(owner).__mro__ if type(vars(x).get(name)) in NATIVE_FUNCTIONS), type(owner))


def _is_agogs(function: types.FunctionType) -> bool:
    return package_of(function.__globals__.get("__name__")) == "agog"


def _passes_arguments_on(function: Any) -> bool:
    """Whether it is a decorator's wrapper. Those of agog's that read their arguments do not count."""
    if issubclass(type(function), Callee):
        return "python_function" in vars(function)
    if type(function) is not types.FunctionType or "__wrapped__" not in vars(function):
        return False
    return not _is_agogs(function) or function.__globals__["__name__"].endswith("gradients.transforms")


def observe(footprint: Footprint, call: Call) -> tuple[After, Reader | None]:
    """Note what a call does. Also returns how the callee may read what the user's code gives back to it."""
    if is_users(call.function):
        return None, None
    call = _resolve(footprint, call)
    function, args = call.function, call.args
    if is_users(function):
        return None, None
    is_method = type(function) in NATIVE_FUNCTIONS or "." in getattr(function, "__qualname__", "")
    if unseen.is_output(function) or (is_method and args and unseen.is_output(args[0])):
        _unwrap(call, current)
        return None, None
    if (after := _as_an_instruction(footprint, call)) is not False:
        return after, None  # type: ignore[return-value]
    package = (
        unseen.home_of(function)
        if kind_of(function) is not Kind.FOREIGN
        else package_of(type(function).__module__)
    )
    if package == "agog" and getattr(function, "__name__", "") == "callback":
        args = args[1:]  # Its function runs on each call, and not now.
    if package == "agog" or issubclass(type(function), Callee):
        footprint.sees_hidden_variables |= any(map(_may_hold_variables, args[:1]))
        escape(footprint, [function, *(as_numpy(footprint, x, call.replace) for x in args)], Reader.AGOG)
        return None, Reader.AGOG
    unseen.check_call(footprint, function, args)
    if (
        package in _PYTHON
        and type(function) not in (operator.attrgetter, types.FunctionType)
        and not _formats(function)
    ):
        reader = Reader.ITEMS if kind_of(function) is Kind.FIXED and function in _SHALLOW else Reader.BUILTIN
        if reader is Reader.ITEMS or package == "itertools" or any(function is each for each in _LOOPING):
            for x in args:
                unseen.check_loop(footprint, x)
        is_writer = package == "_operator" and function.__name__.startswith(("i", "set", "del"))
        escape(footprint, [function, *args], Reader.LIBRARY if is_writer else reader)
        return None, reader
    _unwrap(call, pinned)
    escape(footprint, [function, *args], Reader.LIBRARY)
    if lookup(type(function), "cache_info") is not MISSING:
        return _cached(footprint, call), Reader.LIBRARY
    may_draw = package not in ("numpy", "copy", "dataclasses", *_PYTHON)
    return unseen.watch_generators(footprint, function) if may_draw else None, Reader.LIBRARY


def _may_hold_variables(x: Any) -> bool:
    return package_of(type(x).__module__) == "agog" and type(x).__name__ == "GradientTape"


def _formats(function: Any) -> bool:
    """`"{0.rate}".format(config)` reads attributes."""
    return function is str.format or function is str.format_map


def _unwrap(call: Call, convert: Callable[[Any], Any]) -> None:
    for x in call.args:
        if type(x) is HostNumber:
            call.replace(x, convert(x))


def as_numpy(footprint: Footprint, x: Any, replace: Callable[[Any, Any], bool]) -> Any:
    """Hand agog a NumPy view of another library's array, so that it is an input as NumPy's are."""
    source = footprint.known.get(id(x))
    if source is None or kind_of(x) is not Kind.FOREIGN or lookup(type(x), "__dlpack__") is MISSING:
        return x
    view = footprint.read(source, Accessor.CALL, np.asarray).value
    return view if view is not MISSING and replace(x, view) else x


def _cached(footprint: Footprint, call: Call) -> After:
    """A function with an `lru_cache` runs eagerly, or the cache would keep a traced tensor."""

    def eagerly(*args: Any, **kwargs: Any) -> Any:
        with context.scope({"trace": None, "tapes": ()}):
            return call.function(*args, **kwargs)

    def after(result: Any) -> Any:
        if not is_plain(result):
            footprint.root(result, f"{call.function.__name__}(...)")
            footprint.pin(result)
        return result

    call.replace(call.function, eagerly)
    return after


def _as_an_instruction(footprint: Footprint, call: Call) -> After | bool:
    """Observe a call that reads or writes only a part of what it is handed. False for any other."""
    function, args = call.function, call.args
    if any(type(x) is HostNumber for x in args) and (after := _on_numbers(footprint, call)):
        return after
    if type(function) in NATIVE_FUNCTIONS and args:
        return _native_method(footprint, call)
    if kind_of(function) is Kind.FIXED and function in _BLIND:
        if function in (type, isinstance):
            _unwrap(call, current)
        return None
    if function is builtins.__build_class__:
        return lambda cls: footprint.fresh.setdefault(id(cls), cls)
    if function is globals:
        footprint.root(call.globals, "")
        return None
    if type(function) is weakref.ref and (source := footprint.known.get(id(function))):
        return footprint.expect(source, Accessor.CALL, operator.call, f"{source.path}()")
    if call.has_keywords or not args:
        return False
    if function is os.getenv:
        return _again(footprint, footprint.root(os.environ, "os.environ"), "get", args)
    source = footprint.known.get(id(args[0]))
    if function is Mapping.get and source is not None:
        return _again(footprint, source, "get", args[1:])
    return _builtin(footprint, function, source, args)


def _again(footprint: Footprint, source: Source, name: str, args: list[Any]) -> After:
    """A method that only looks something up, so that a guard can call it again."""
    key = operator.methodcaller(name, *containers.fixed_key(footprint, tuple(args)))
    return footprint.expect(source, Accessor.CALL, key, f"{source.path}.{name}(...)")


def _builtin(footprint: Footprint, function: Any, source: Source | None, args: list[Any]) -> After | bool:
    x = args[0]
    match args[1:]:
        case [str(name), *default] if function is getattr or function is hasattr:
            after = load_attribute(footprint, x, name)
            if after is None or (function is getattr and not default):
                return after
            try:
                value = getattr(x, name)
            except AttributeError:
                return None
            shown = after(value)
            return (
                (lambda result: shown if result is value else after(result)) if function is getattr else None
            )
        case [str(name), value] if function is setattr:
            return assignments.store(footprint, x, name, value)
        case [str(name)] if function is delattr:
            return assignments.store(footprint, x, name, MISSING)
        case [] if function is vars:
            return load_attribute(footprint, x, "__dict__")
        case [] if function is id:
            footprint.pin(x)
            return None
        case [] if function is len and source is not None and not is_users(lookup(type(x), "__len__")):
            if kind_of(x) is Kind.CONTAINER:
                return containers.length(footprint, source)
            return kind_of(x) is Kind.NUMPY and footprint.expect(source, Accessor.LENGTH, None)
        case [] if function is len and source is None and kind_of(x) is Kind.CONTAINER:
            return None
    return False


def load_attribute(footprint: Footprint, x: Any, name: str) -> After:
    if type(x) is Tensor:
        return None
    if kind_of(x) is Kind.NUMPY:
        source = footprint.known.get(id(x))
        return arrays.load_attribute(footprint, source, name) if source else None
    return None if kind_of(x) is Kind.PLAIN else attributes.load(footprint, x, name)


def _native_method(footprint: Footprint, call: Call) -> After | bool:
    function, (x, *args) = call.function, call.args
    name, source, kind = function.__name__, footprint.known.get(id(x)), kind_of(x)
    match name, args:
        case "__setattr__", [str(attribute), value]:
            return assignments.store(footprint, x, attribute, value, function.__objclass__)
        case "__delattr__", [str(attribute)]:
            return assignments.store(footprint, x, attribute, MISSING, function.__objclass__)
        case "__getattribute__", [str(attribute)] if source is not None and attribute != "__class__":
            return attributes.load_directly(footprint, source, attribute)
        case "__init__", [] if source is None:
            return None
    if kind is Kind.CONTAINER:
        if source is not None:
            if (
                not call.has_keywords
                and (after := containers.call_method(footprint, source, name, args)) is not False
            ):
                return after
            containers.read_all(footprint, source, may_change=name not in _READING)
        if name not in _KEEPING:
            escape(footprint, args, Reader.ITEMS if name == "extend" else Reader.BUILTIN)
        if name in ("sort", "index", "count", "remove"):
            escape(footprint, [x], Reader.BUILTIN)
        return None
    if source is None or call.has_keywords:
        return False
    if (
        kind is Kind.NUMPY
        and name in arrays.VIEW_METHODS
        and all(is_plain(y) or type(y) is type for y in args)
    ):
        return arrays.call_view_method(footprint, source, name, args)
    return type(x) is contextvars.ContextVar and name == "get" and _again(footprint, source, name, args)


def _on_numbers(footprint: Footprint, call: Call) -> After:
    """A function such as `math.sqrt` of numbers that change. The host calls it again on each call."""
    function, args = call.function, call.args
    if call.has_keywords or kind_of(function) is Kind.OBJECT or not all(map(is_scalar, args)):
        return None
    is_numpy = type(function) is np.ufunc or (type(function) is type and issubclass(function, np.number))
    if not (
        is_numpy
        or any(function is each for each in _NUMERIC)
        or vars(math).get(getattr(function, "__name__", "")) is function
    ):
        return None
    numbers = [x for x in args if type(x) is HostNumber]
    try:
        with np.errstate(all="ignore"):
            function(*map(current, args))
    except Exception:  # The body may catch it, and it depends on the values.
        return None
    distinct = {id(x): x for x in numbers}.values()
    if not all(call.replace(x, x.value) for x in distinct):
        return None
    expression = "{}(" + ",".join(["{}"] * len(args)) + ")"
    return lambda value: footprint.program.record(value, expression, function, *args)
