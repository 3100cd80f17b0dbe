"""The builtins whose meaning is known exactly, such as `getattr`, `len`, `dict.get` and `math.sqrt`."""

from __future__ import annotations

import builtins
import contextvars
import copy
import dataclasses
import functools
import math
import operator
import os
import sys
import types
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from agog.frontend.dispatch.host_numbers import HostNumber, current, is_scalar
from agog.frontend.dispatch.padded import Padded
from agog.frontend.dispatch.stand_ins import is_stand_in
from agog.frontend.staging.captures.footprint import After, Footprint, Modelled
from agog.frontend.staging.captures.kinds import (
    CONTAINERS,
    MISSING,
    NATIVE_FUNCTIONS,
    Kind,
    is_plain,
    is_plain_with_attributes,
    kind_of,
    lookup,
    namespace,
    slots_of,
)
from agog.frontend.staging.captures.libraries import is_users
from agog.frontend.staging.captures.records import Source
from agog.frontend.staging.observing import arrays, assignments, attributes, containers
from agog.frontend.staging.observing.callees import Call
from agog.frontend.staging.observing.escapes import Reader, escape
from agog.frontend.tensor import Tensor
from agog.runtime.native.structs import Accessor, Test

# These do not look into their arguments.
_BLIND = isinstance, issubclass, callable, type, super, functools.partial, weakref.ref, types.SimpleNamespace
# Methods of containers that keep their arguments or compare them as keys, and those that change nothing.
_KEEPING = {"append", "appendleft", "insert", "add", "get", "setdefault", "pop", "__setitem__", "clear"}
_READING = {"keys", "values", "items", "copy", "__iter__", "__reversed__", "get", "index", "count"}
# Functions of numbers alone, beside those of `math` and NumPy's ufuncs.
_NUMERIC = float, int, bool, abs, round, min, max, pow, np.clip, np.round
# Builtins that can read or write anything by its name.
_REFLECTIVE = str.format, str.format_map, getattr, setattr, delattr, vars, dir
# Methods of a mapping that only look something up.
_LOOK_UPS = Mapping.get, weakref.WeakKeyDictionary.get, weakref.WeakValueDictionary.get


def is_among(function: Any, others: Iterable[Any]) -> bool:
    """`in`, by identity: a callable of the user's may define `==`."""
    return any(function is each for each in others)


def may_do_anything(x: Any) -> bool:
    """Whether it is a builtin that can change what it gets, as `operator.iadd` can, or read attributes."""
    if type(x) is types.BuiltinFunctionType and x.__module__ == "_operator":
        return x.__name__.startswith(("i", "set", "del"))
    is_a_containers = type(x) in NATIVE_FUNCTIONS and issubclass(x.__objclass__, CONTAINERS)
    return (
        is_a_containers or type(x) in (operator.attrgetter, operator.methodcaller) or is_among(x, _REFLECTIVE)
    )


def observe(footprint: Footprint, call: Call) -> Modelled:
    """Observe a call that reads or writes only a part of what it is handed. False for any other."""
    function, args = call.function, call.args
    if any(type(x) is HostNumber for x in args) and (after := _on_numbers(footprint, call)):
        return after
    if (
        function is len
        and args
        and (length := _symbolic_length(args[0])) is not None
        and call.replace(args[0], ())
    ):
        return lambda _: length
    if type(function) in NATIVE_FUNCTIONS and args:
        return _native_method(footprint, call)
    if is_among(function, _BLIND):
        if function in (type, isinstance):
            if call.args and type(call.args[0]) is Padded:  # In plain code it would be a Tensor.
                call.replace(call.args[0], call.args[0].padded)
            if function is type and len(args) == 1 and is_stand_in(x := args[0]):
                call.replace(x, x.dtype.type() if x.form.is_scalar else np.empty(0))
            call.unwrap_numbers(current)
        return None
    if function is builtins.__build_class__ or function is object:
        return lambda made: footprint.fresh.setdefault(id(made), made)
    if function is globals:
        footprint.root(call.globals, "")
        return None
    if type(function) is weakref.ref and (source := footprint.known.get(id(function))):
        return footprint.expect(source, Accessor.CALL, operator.call, f"{source.path}()")
    if is_among(function, (dataclasses.replace, copy.copy)) and args and _copy(footprint, args[0]):
        return None
    if call.has_keywords or not args:
        return False
    if function is os.getenv:
        return again(footprint, footprint.root(os.environ, "os.environ"), "get", args)
    source = footprint.known.get(id(args[0]))
    logger = getattr(sys.modules.get("logging"), "Logger", None)  # That module is slow to import.
    if is_among(function, _LOOK_UPS + ((logger.isEnabledFor, logger.getEffectiveLevel) if logger else ())):
        if type(args[0]) is logger:  # `getLogger` finds it, and makes none.
            source = footprint.root(args[0], f"the logger {args[0].name}")
        return again(footprint, source, function.__name__, args[1:]) if source else False
    if function is id:
        _identity(footprint, call)
        return None
    return _builtin(footprint, function, source, args)


def _copy(footprint: Footprint, x: Any) -> bool:
    """A shallow copy of a plain object takes its attributes, and looks into none. False for any other."""
    source, names = footprint.known.get(id(x)), namespace(x)
    if kind_of(x) is not Kind.OBJECT or type(names) is not dict or slots_of(x):
        return False
    if source is not None:
        footprint.read(source, Accessor.ATTRIBUTE, "__dict__", names, f"vars({source.path})")
        containers.read_all(footprint, footprint.known[id(names)])
    return not any(each.__module__ == "collections" for each in type(x).__mro__)


def _identity(footprint: Footprint, call: Call) -> None:
    x = call.args[0]
    footprint.pin(x)
    if (
        id(x) in footprint.stand_ins
        and (source := footprint.source_behind(x))
        and call.replace(x, source.value)
    ):
        source.test = Test.SAME


def again(footprint: Footprint, source: Source, name: str, args: list[Any]) -> After:
    """Guard on the result of a method that only looks something up, by calling it again."""
    key = operator.methodcaller(name, *containers.fixed_key(footprint, tuple(args)))
    return footprint.expect(source, Accessor.CALL, key, f"{source.path}.{name}(...)")


def _builtin(footprint: Footprint, function: Any, source: Source | None, args: list[Any]) -> Modelled:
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
            after(value)
            return after if function is getattr else None
        case [str(name), value] if function is setattr:
            return assignments.store(footprint, x, name, value)
        case [str(name)] if function is delattr:
            return assignments.store(footprint, x, name, MISSING)
        case [] if function is vars:
            return load_attribute(footprint, x, "__dict__")
        case [] if function is len and source is not None and not is_users(lookup(type(x), "__len__")):
            if kind_of(x) is Kind.CONTAINER:
                return containers.length(footprint, source)
            if kind_of(x) in (Kind.NUMPY, Kind.FOREIGN):
                return footprint.expect(source, Accessor.LENGTH, None)
        case [] if function is len and source is None and kind_of(x) is Kind.CONTAINER:
            return None
    return False


def load_attribute(footprint: Footprint, x: Any, name: str) -> After:
    if type(x) in (Tensor, Padded) or is_stand_in(x):
        return None
    if kind_of(x) is Kind.NUMPY:
        source = footprint.known.get(id(x))
        return arrays.load_attribute(footprint, source, name) if source else None
    is_constant = kind_of(x) is Kind.PLAIN and not is_plain_with_attributes(x)
    return None if is_constant else attributes.load(footprint, x, name)


def _native_method(footprint: Footprint, call: Call) -> Modelled:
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
        if name == "sort" and any(map(may_do_anything, args)):
            return False
        if source is None and name in _KEEPING and issubclass(type(x), dict | set):
            escape(footprint, args[:1], Reader.BUILTIN)  # It hashes the key.
        if source is not None:
            after = not call.has_keywords and containers.call_method(footprint, source, name, args)
            if after is not False:
                return after
            if name == "update":  # It only moves values, so it may find stand-ins for numbers.
                containers.read_all(footprint, source)
            containers.read_all(footprint, source, may_change=name not in _READING)
        if name not in _KEEPING:
            escape(footprint, args, Reader.ITEMS if name == "extend" else Reader.BUILTIN)
        if name in ("sort", "index", "count", "remove"):
            escape(footprint, [x], Reader.BUILTIN)
        return None
    if source is None or call.has_keywords:
        return False
    are_plain = all(is_plain(y) or type(y) is type for y in args)
    if kind is Kind.NUMPY and name in arrays.VIEW_METHODS and are_plain:
        return arrays.call_view_method(footprint, source, name, args)
    return type(x) is contextvars.ContextVar and name == "get" and again(footprint, source, name, args)


def _symbolic_length(x: Any) -> HostNumber | None:
    """`len` itself can only give an int, which would pin the size."""
    has_shape = type(x) is Tensor or is_stand_in(x)
    return next((size for size in x.shape[:1] if type(size) is HostNumber), None) if has_shape else None


def _on_numbers(footprint: Footprint, call: Call) -> After:
    """A function such as `math.sqrt` of numbers that change. The host calls it again on each call."""
    function, args = call.function, call.args
    if call.has_keywords or not _is_numeric(function) or not all(map(is_scalar, args)):
        return None
    try:
        with np.errstate(all="ignore"):
            function(*map(current, args))
    except Exception:  # The body may catch it, and it depends on the values.
        return None
    distinct = {id(x): x for x in args if type(x) is HostNumber}.values()
    if not all(call.replace(x, x.value) for x in distinct):
        return None
    expression = "{}(" + ",".join(["{}"] * len(args)) + ")"
    return lambda value: footprint.program.record(value, expression, function, *args)


def _is_numeric(function: Any) -> bool:
    if type(function) is types.BuiltinFunctionType and function.__self__ is math:
        return True
    is_numpys = type(function) is np.ufunc or (type(function) is type and issubclass(function, np.number))
    return is_numpys or is_among(function, _NUMERIC)
