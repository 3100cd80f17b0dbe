"""What the body stores in attributes, globals and closure variables, and which of those need no guard."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CellType, ModuleType
from typing import Any, TypeAlias

from agog.frontend.staging.captures.footprint import After, Footprint
from agog.frontend.staging.captures.kinds import (
    MISSING,
    Kind,
    holder_of,
    kind_of,
    lookup,
    namespace,
    put_back,
)
from agog.frontend.staging.captures.libraries import Watched, is_users
from agog.frontend.staging.captures.records import Source
from agog.frontend.staging.observing import containers
from agog.frontend.staging.observing.escapes import Reader, escape, owner_of_attribute
from agog.runtime.native.structs import Accessor

# How to set an attribute, and how to delete it.
_Setters: TypeAlias = tuple[Callable[..., Any], Callable[..., Any]]


def needs_no_guard(footprint: Footprint, x: Any, name: str) -> bool:
    """Whether the body has stored the attribute, or it is guarded already."""
    if _has_edit(footprint, holder_of(x), name):
        return True
    is_class = issubclass(type(x), type)
    if name in namespace(x) or not any(
        _has_edit(footprint, each, name) for each in (x if is_class else type(x)).__mro__
    ):
        return False
    if not is_class and (source := footprint.known.get(id(x))):  # It gets what the body stored in its class.
        require_absent(footprint, source, name)
    return True


def _has_edit(footprint: Footprint, holder: Any, name: str) -> bool:
    edits = footprint.edits.get(id(holder))
    return edits is not None and (
        name in edits.keys or (type(holder) is dict and edits.is_guarded and name in holder)
    )


def runs_users_code(descriptor: Any, role: str, method: str) -> bool:
    if issubclass(type(descriptor), property):
        return is_users(getattr(descriptor, role))
    return is_users(lookup(type(descriptor), method))


def require_absent(footprint: Footprint, source: Source, name: str) -> None:
    if type(names := namespace(source.value)) is dict:
        footprint.read(source, Accessor.ATTRIBUTE, "__dict__", names, f"vars({source.path})")
        containers.contains(footprint, footprint.known[id(names)], name)


def store_global(footprint: Footprint, space: dict[str, Any], name: str, value: Any) -> After:
    return containers.store(footprint, footprint.root(space, ""), name, value)


def store_cell(footprint: Footprint, cell: CellType, value: Any) -> After:
    source = footprint.known.get(id(cell))
    return (
        _storing(footprint, cell, "cell_contents", value, (setattr, delattr), source.path) if source else None
    )


def store(footprint: Footprint, x: Any, name: str, value: Any, by: type | None = None) -> After:
    """`x.name = value`, or `del x.name` if the value is MISSING. `by` is the class whose method is called."""
    x = owner_of_attribute(footprint, x, name)
    cls, source = type(x), footprint.source_of(x)
    if issubclass(cls, ModuleType):
        return store_global(footprint, vars(x), name, value)
    special, role, method = (
        ("__delattr__", "fdel", "__delete__") if value is MISSING else ("__setattr__", "fset", "__set__")
    )
    inherited = lookup(cls, name)
    if source is None or is_users(lookup(by or cls, special)) or runs_users_code(inherited, role, method):
        return None
    if issubclass(cls, Watched) and issubclass(type(inherited), property):
        escape(footprint, [x], Reader.AGOG)
        return None
    if kind_of(x) is Kind.CONTAINER and lookup(cls, special) is lookup(cls, special.replace("attr", "item")):
        return containers.store(footprint, source, name, value)
    if value is MISSING and not needs_no_guard(footprint, x, name):
        footprint.read(source, Accessor.ATTRIBUTE, name)
    setters = (setattr, delattr) if by is None else (by.__setattr__, by.__delattr__)
    return _storing(footprint, x, name, value, setters, f"{source.path}.{name}")


def cache(footprint: Footprint, source: Source, name: str) -> After:
    """A `cached_property` is about to compute its value, and to store it."""
    x = source.value
    require_absent(footprint, source, name)
    _keep_original(footprint, x)

    def after(value: Any) -> None:
        footprint.edits_of(vars(x)).keys.add(name)
        undo = functools.partial(put_back, vars(x), name, MISSING)
        footprint.store(object.__setattr__, x, (name, value), undo, f"{source.path}.{name}")

    return after


def _keep_original(footprint: Footprint, x: Any) -> None:
    if type(holder := holder_of(x)) is dict:
        containers.edited(footprint, holder)


def _storing(footprint: Footprint, x: Any, name: str, value: Any, setters: _Setters, path: str) -> After:
    holder, old, (setter, deleter) = holder_of(x), _stored_value(x, name), setters
    _keep_original(footprint, x)

    def after(_: object) -> None:
        footprint.edits_of(holder).keys.add(name)
        if type(holder) is dict and (name in holder or value is MISSING):  # The class need not hear of this.
            undo = functools.partial(put_back, holder, name, old)
        else:
            undo = (
                functools.partial(deleter, x, name)
                if old is MISSING
                else functools.partial(setter, x, name, old)
            )
        function, arguments = (deleter, (name,)) if value is MISSING else (setter, (name, value))
        footprint.store(function, x, arguments, undo, path)

    return after


def _stored_value(x: Any, name: str) -> Any:
    """The value that a store is about to replace, or MISSING. An object does not own what its class has."""
    cls = type(x)
    is_managed = lookup(type(lookup(cls, name)), "__set__") is not MISSING
    if name in namespace(x) or not (is_managed or lookup(cls, "__getattr__") is not MISSING):
        return namespace(x).get(name, MISSING)
    try:
        return getattr(x, name)
    except Exception:
        return MISSING
