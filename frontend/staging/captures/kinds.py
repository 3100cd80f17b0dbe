"""Sorts values by what makes one the same as before, and looks into objects without running their code."""

from __future__ import annotations

import collections
import enum
import functools
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from agog.frontend import tree
from agog.frontend.dispatch.host_numbers import HostNumber
from agog.frontend.dispatch.stand_ins import StandIn
from agog.frontend.dispatch.statics import METHODS
from agog.frontend.staging.captures.libraries import Watched, is_library_class, package_of
from agog.frontend.tensor import Array, Tensor

MISSING: Any = object()

MAPPINGS = dict, types.MappingProxyType
CONTAINERS = *MAPPINGS, list, tuple, collections.deque, set, frozenset, bytearray
NATIVE_METHODS = types.BuiltinMethodType, types.MethodWrapperType
NATIVE_FUNCTIONS = types.MethodDescriptorType, types.WrapperDescriptorType

_PLAIN = (
    type(None),
    type(...),
    int,
    float,
    complex,
    str,
    bytes,
    range,
    slice,
    enum.Enum,
    np.generic,
    HostNumber,
)
_FIXED = (
    *(
        type,
        types.ModuleType,
        types.FunctionType,
        types.CodeType,
        functools.partial,
        np.ufunc,
        Array,
        Watched,
    ),
    *(property, functools.cached_property, staticmethod, *NATIVE_FUNCTIONS, types.MemberDescriptorType),
)
# Packages whose classes keep all their state in attributes.
_TRANSPARENT = {"abc", "typing", "types", "collections", "argparse", "contextlib"}


class Kind(enum.Enum):
    """What a trace needs of a value that it read."""

    PLAIN = enum.auto()  # the same type and bits
    FIXED = enum.auto()  # the same object: a function, a class, a module, a Variable or one of agog's
    METHOD = enum.auto()  # the same function, and an object that serves
    TENSOR = enum.auto()  # the same shape and dtype
    # The rest need the same class, and the same in whatever the body read from them.
    NUMPY = enum.auto()
    CONTAINER = enum.auto()
    OBJECT = enum.auto()
    FOREIGN = enum.auto()  # an object of another library, which may have state that is in no attribute


def kind_of(x: object) -> Kind:
    cls: type = type(x)  # `isinstance` would ask a proxy for its `__class__`, and so run its code.
    if cls is types.BuiltinFunctionType and owner_of(x) is MISSING:
        return Kind.FIXED
    return _kind_of_class(cls)


@functools.lru_cache(256)
def _kind_of_class(cls: type) -> Kind:
    if issubclass(cls, np.void):  # A row of a structured array is a view of it.
        return Kind.FOREIGN
    for kind, classes in (
        (Kind.PLAIN, _PLAIN),
        (Kind.TENSOR, (Tensor, StandIn)),
        (Kind.METHOD, (*METHODS, *NATIVE_METHODS)),
        (Kind.NUMPY, np.ndarray),
        (Kind.CONTAINER, CONTAINERS),
        (Kind.FIXED, _FIXED),
    ):
        if issubclass(cls, classes):
            return kind
    if cls is object or package_of(cls.__module__) == "agog" or lookup(cls, "cache_info") is not MISSING:
        return Kind.FIXED
    if not any(is_library_class(x) and not _is_transparent(x) for x in cls.__mro__[:-1]):
        return Kind.OBJECT
    is_value = (
        is_library_class(cls) and cls.__hash__ is not None and lookup(cls, "__eq__") is not object.__eq__
    )
    is_array = lookup(cls, "__array__") is not MISSING
    return Kind.PLAIN if is_value and not is_array and cls.__module__ != "weakref" else Kind.FOREIGN


def _is_transparent(cls: type) -> bool:
    return package_of(cls.__module__) in _TRANSPARENT or cls.__qualname__ == "_local"


def is_plain(x: Any) -> bool:
    """Whether nothing in `x` can change: it is a plain value, or a tuple or frozenset of them."""
    if type(x) in (tuple, frozenset):
        return all(map(is_plain, x))
    return kind_of(x) is Kind.PLAIN


def is_plain_with_attributes(x: Any) -> bool:
    """Whether it is a plain value whose attributes may change, as those of an enum's member may."""
    return kind_of(x) is Kind.PLAIN and not is_library_class(type(x)) and namespace(x) is not _NO_NAMES


def owner_of(method: Any) -> Any:
    """The object that a method is bound to. MISSING for a builtin function."""
    owner = method.__self__
    is_function = owner is None or issubclass(type(owner), types.ModuleType | type)
    return MISSING if is_function and type(method) is types.BuiltinFunctionType else owner


def label_of(x: Any) -> str:
    """What messages call an object that has no path."""
    return x.__name__ if type(x) is types.FunctionType else "self"


def lookup(cls: type, name: str) -> Any:
    """The attribute of a class or of its bases as it is stored there, or MISSING."""
    for each in cls.__mro__:
        if (found := vars(each).get(name, MISSING)) is not MISSING:
            return found
    return MISSING


def namespace(x: Any) -> Mapping[str, Any]:
    """The `__dict__` of `x`, or else an empty mapping."""
    for cls in type(x).__mro__:
        if type(get := vars(cls).get("__getattribute__")) is types.WrapperDescriptorType:
            break
    if lookup(type(x), "__dict__") is MISSING and cls.__qualname__ != "_local":
        return _NO_NAMES
    names: Mapping[str, Any] = get(x, "__dict__")  # type: ignore[misc]
    return names


_NO_NAMES: Mapping[str, Any] = types.MappingProxyType({})


def holder_of(x: Any) -> Any:
    """The key for edits to the attributes of `x`: its `__dict__`, if any, which `vars(x)` edits too."""
    return names if type(names := namespace(x)) is dict else x


def slots_of(x: object) -> list[str]:
    """The names in the `__slots__` of an object that have a value."""
    members = (found for cls in type(x).__mro__ if "__slots__" in vars(cls) for found in vars(cls).values())
    names = (found.__name__ for found in members if type(found) is types.MemberDescriptorType)
    return [name for name in names if hasattr(x, name)]


def base_of(container: object) -> Any:
    """The builtin class that holds the items of a container. Its methods run none of a subclass's code."""
    return next(cls for cls in (collections.OrderedDict, *CONTAINERS) if issubclass(type(container), cls))


def entries_of(container: Any) -> tuple[Any, ...]:
    """The items of a container; of a mapping, the keys and then the values."""
    base = base_of(container)
    items = tuple(base.__iter__(container))
    return (*items, *base.values(container)) if issubclass(base, MAPPINGS) else items


def children_of(node: Any) -> tuple[Any, ...]:
    """The children of a node of a tree."""
    kind = tree.node_type(type(node))
    assert kind is not None
    return tuple(kind.split(node)[0])


def put_back(names: dict[str, Any], name: str, old: Any) -> None:
    """Give a name its old value, or remove it if that is MISSING."""
    if old is MISSING:
        del names[name]
    else:
        names[name] = old
