"""Finds the values that a function could read, without running it.

A custom gradient rule or a host callback has not run yet when the trace must decide what it depends on. The
search errs on the side of too many: from each object that it meets, it takes every attribute whose name
appears in any code that it meets.
"""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterable
from types import BuiltinMethodType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from agog.frontend.control.transformed import Transformed
from agog.frontend.dispatch.op import Op
from agog.frontend.dispatch.statics import BoundMethod
from agog.frontend.staging.captures.libraries import is_library, is_library_class
from agog.frontend.tensor import Array, Tensor
from agog.runtime.callee import Callee

MAX_ITEMS = 64  # A longer container of nothing but numbers and tensors is data or a log, and is skipped.

_DATA = Tensor, np.ndarray, np.generic, int, float, complex, str, bytes, type(None)
_LEAVES = *_DATA, Array, Op
_IMPLICIT = "__call__", "__getitem__", "forward"  # These run without being named.
# The attributes in which wrappers keep what they call.
_PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    BoundMethod: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    functools.partial: ("func", "args", "keywords"),
    Callee: ("python_function",),
    Transformed: ("__wrapped__",),
    BuiltinMethodType: ("__self__",),
}


class Reach:
    """The `values` that some functions could read, by their ids, and the `names` that their code mentions."""

    def __init__(self, functions: Iterable[Any]) -> None:
        names, values = set(_IMPLICIT), dict[int, Any]()
        self.names, self.values = names, values
        owners: list[tuple[Any, set[str]]] = []  # each object, and the names that were looked up in it
        pending = list(functions)
        while pending:
            x = pending.pop()
            if id(x) not in values:
                values[id(x)] = x
                if issubclass(type(x), _LEAVES):  # `isinstance` could run the code of a proxy.
                    pass
                elif (parts := _parts(x, names)) is not None:
                    pending += parts
                else:
                    owners.append((x, set()))
            for owner, tried in () if pending else owners:
                pending += _attributes(owner, names - tried)
                tried |= names

    def includes(self, holder: Any) -> bool:
        """Whether the functions could get at this object, which may be a cell or a module's globals."""
        functions = (x for x in self.values.values() if type(x) is FunctionType)
        held = (each for x in functions for each in (x.__globals__, *(x.__closure__ or ())))
        return id(holder) in self.values or any(each is holder for each in held)


def values_reached(function: Callable[..., Any]) -> list[Any]:
    """The tensors, arrays and numbers in the closure and globals of a function, and in what those hold."""
    return [x for x in Reach([function]).values.values() if issubclass(type(x), _LEAVES)]


def _parts(x: Any, names: set[str]) -> list[Any] | None:
    """What a function, a wrapper or a container holds. None for an object with attributes of its own."""
    cls = type(x)
    if cls is FunctionType:
        return _function_parts(x, names)
    if issubclass(cls, ModuleType) and is_library(x.__name__):
        return []
    if issubclass(cls, list | tuple | set | dict | collections.deque):
        items = list(x.values() if issubclass(cls, dict) else x)
        is_data = len(items) > MAX_ITEMS and all(issubclass(each, _DATA) for each in set(map(type, items)))
        return [] if is_data else items
    for wrapper, attributes in _PARTS.items():
        if issubclass(cls, wrapper):
            return [getattr(x, name, None) for name in attributes]
    return None


def _function_parts(function: FunctionType, names: set[str]) -> list[Any]:
    parts = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It is still empty.
            parts.append(cell.cell_contents)
    namespace = function.__globals__
    if not is_library(namespace.get("__name__")):
        used = _names_in(function.__code__)
        names.update(used)
        parts += [namespace[name] for name in used if name in namespace]
    return parts


@functools.lru_cache(256)
def _names_in(code: CodeType) -> tuple[str, ...]:
    """The names and the strings, which `getattr` may use, of some code and of the functions inside it."""
    inner = [name for x in code.co_consts if isinstance(x, CodeType) for name in _names_in(x)]
    return *code.co_names, *(x for x in code.co_consts if isinstance(x, str)), *inner


def _attributes(x: Any, names: set[str]) -> list[Any]:
    """The attributes of these names, of an object and of its classes. No property is run."""
    is_class = issubclass(type(x), type)
    classes, own = (x.__mro__, {}) if is_class else (type(x).__mro__, _dictionary(x))
    # The code of agog's layers is not searched, so take all that such an object has.
    found = list(own.values()) if "forward" in names and any(map(_is_layer, classes)) else []
    for space in own, *(vars(each) for each in classes if not is_library_class(each)):
        for name in sorted(names & space.keys()):
            is_slot = type(space[name]) is MemberDescriptorType and not is_class
            found.append(getattr(x, name, None) if is_slot else space[name])
    return found


def _is_layer(cls: type) -> bool:
    return cls.__module__ == "agog.nn" and cls.__name__ != "Module"


def _dictionary(x: object) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(x, "__dict__"))
    except AttributeError:
        return {}
