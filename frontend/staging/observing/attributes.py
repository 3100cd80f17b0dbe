"""What the body reads from attributes, globals and closure variables.

Where an access runs the user's code, as a property does, that code is observed like any other, and the access
itself needs no guard. Otherwise its guard makes the same access again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from agog.frontend.staging.captures.footprint import After, Footprint
from agog.frontend.staging.captures.kinds import (
    MISSING,
    NATIVE_FUNCTIONS,
    Kind,
    is_plain,
    kind_of,
    lookup,
    namespace,
)
from agog.frontend.staging.captures.libraries import Watched, is_library_class, is_users, package_of
from agog.frontend.staging.captures.records import Source
from agog.frontend.staging.observing import assignments, containers
from agog.frontend.staging.observing.assignments import needs_no_guard, require_absent, runs_users_code
from agog.frontend.staging.observing.escapes import Reader, escape, owner_of_attribute
from agog.frontend.tensor import Array
from agog.runtime.native.structs import Accessor, Test

# Attributes of a function that are not followed: `enter_function` guards what matters.
_FUNCTION_PARTS = "__code__", "__closure__", "__globals__"
ORIGINAL = "<original>"  # the attribute in which a converted function has the one that it stands for


def enter_function(footprint: Footprint, function: FunctionType, first_argument: Any) -> None:
    """A function of the user's starts. Guard on its code and its defaults, and note its closure's cells."""
    function = vars(function).get(ORIGINAL, function)
    if id(function) in footprint.fresh:
        return
    if id(function) not in footprint.known:  # Syntax called it, as a special method, or a library did.
        for cls in type(first_argument).__mro__:
            if vars(cls).get(function.__name__) is function:
                read_from_class(footprint, cls, function.__name__)
    source = footprint.root(function, function.__name__)
    if (edits := footprint.edits_of(function)).is_guarded:
        return
    edits.is_guarded = True
    footprint.read(source, Accessor.CODE, None, path=f"the code of {function.__name__}")
    for name in "__defaults__", "__kwdefaults__":
        if (defaults := getattr(function, name)) is not None:
            found = footprint.read(source, Accessor.ATTRIBUTE, name)
            if not is_plain(defaults):
                containers.read_all(footprint, footprint.known.get(id(defaults), found))
    if function.__closure__ is not None:
        closure = footprint.assume(
            source, Accessor.ATTRIBUTE, "__closure__", source.path, function.__closure__
        )
        for number, cell in enumerate(function.__closure__):
            first = footprint.known.get(id(cell))
            if first is None or _may_stop_sharing(source, first):  # A second source guards on the sharing.
                footprint.assume(closure, Accessor.ITEM, number, function.__code__.co_freevars[number], cell)


def _may_stop_sharing(function: Source, cell: Source) -> bool:
    """Whether a later call could have a new function in place of either of the two that share this cell."""
    other = cell.parent and cell.parent.parent
    return function.test is Test.TYPE or (other is not None and other.test is Test.TYPE)


def load_global(footprint: Footprint, space: dict[str, Any], name: str) -> After:
    source = footprint.root(space, "")
    if name not in space:  # It is a builtin, until a global takes its name.
        containers.contains(footprint, source, name)
        return None
    return containers.load(footprint, source, name)


def load_cell(footprint: Footprint, cell: CellType) -> After:
    if (source := footprint.known.get(id(cell))) is None:
        return None
    footprint.note_late_read(source, Accessor.CELL)
    is_stored = id(cell) in footprint.edits and footprint.edits[id(cell)].keys
    return None if is_stored else footprint.expect(source, Accessor.CELL, None)


def read_from_class(footprint: Footprint, cls: type, name: str) -> None:
    if not is_library_class(cls) and (source := footprint.source_of(cls)) is not None:
        footprint.read(source, Accessor.ATTRIBUTE, name)


def load(footprint: Footprint, x: Any, name: str) -> After:
    """`x.name`, for anything but a NumPy array."""
    cls = type(x := owner_of_attribute(footprint, x, name))
    if cls is super:
        return load_inherited(footprint, x.__thisclass__, x.__self__, name)
    if issubclass(cls, ModuleType):
        return _load_from_module(footprint, x, name)
    if (source := footprint.source_of(x)) is not None:
        footprint.note_late_read(source, Accessor.ATTRIBUTE, name)
    if name == "__class__" or needs_no_guard(footprint, x, name) or is_users(lookup(cls, "__getattribute__")):
        return None
    if issubclass(cls, type):
        return (
            footprint.expect(source, Accessor.ATTRIBUTE, name) if source and not is_library_class(x) else None
        )
    if source is None:
        return None if name in namespace(x) else _load_from_class(footprint, cls, name)
    if name in namespace(x) and not issubclass(type(lookup(cls, name)), property):
        return footprint.expect(source, Accessor.ATTRIBUTE, name)
    return _load_through_class(footprint, source, name)


def _load_through_class(footprint: Footprint, source: Source, name: str) -> After:
    """An outside object has no such attribute of its own, so its class decides what the access does."""
    x, cls = source.value, type(source.value)
    inherited, fallback = lookup(cls, name), lookup(cls, "__getattr__")
    is_property = issubclass(type(inherited), property)
    if issubclass(type(inherited), functools.cached_property):
        return assignments.cache(footprint, source, name)
    if inherited is MISSING and kind_of(x) is Kind.CONTAINER and fallback is lookup(cls, "__getitem__"):
        return containers.load(footprint, source, name)
    if runs_users_code(inherited, "fget", "__get__"):
        if is_property:
            read_from_class(footprint, cls, name)
    elif inherited is MISSING and is_users(fallback):
        require_absent(footprint, source, name)
    elif is_property and issubclass(cls, Watched):
        escape(footprint, [x], Reader.AGOG)
    elif issubclass(cls, Array) and inherited is not MISSING:
        pass
    elif not (_is_a_librarys_method(inherited) or name in _FUNCTION_PARTS):
        return footprint.expect(source, Accessor.ATTRIBUTE, name)
    return None


def _is_a_librarys_method(x: Any) -> bool:
    return type(x) in NATIVE_FUNCTIONS or (type(x) is FunctionType and not is_users(x))


def load_directly(footprint: Footprint, source: Source, name: str) -> After:
    """`object.__getattribute__(x, name)`, from a class that overrides that method."""
    x = source.value
    if needs_no_guard(footprint, x, name) or runs_users_code(lookup(type(x), name), "fget", "__get__"):
        return None
    return footprint.expect(source, Accessor.CALL, _direct_getter(name), f"{source.path}.{name}")


@functools.lru_cache(256)
def _direct_getter(name: str) -> Callable[[Any], Any]:
    return lambda x: object.__getattribute__(x, name)


def _load_from_module(footprint: Footprint, module: ModuleType, name: str) -> After:
    if package_of(module.__name__) in ("agog", "numpy"):
        return None
    if name in (space := vars(module)):
        return load_global(footprint, space, name)
    source = footprint.source_of(module)
    return footprint.expect(source, Accessor.ATTRIBUTE, name) if source else None


def _load_from_class(footprint: Footprint, cls: type, name: str) -> After:
    """An object that the body made takes an attribute from its class, which is outside."""
    inherited, source = lookup(cls, name), None if is_library_class(cls) else footprint.source_of(cls)
    if source is None or type(inherited) is MemberDescriptorType or name == "__dict__":
        return None
    if inherited is not MISSING and lookup(type(inherited), "__get__") is MISSING:
        return footprint.expect(source, Accessor.ATTRIBUTE, name)
    footprint.read(source, Accessor.ATTRIBUTE, name)
    return None


def load_inherited(footprint: Footprint, after: type, x: Any, name: str) -> After:
    """`super().name`, in a method of the class `after`."""
    classes = x.__mro__ if issubclass(type(x), type) and after in x.__mro__ else type(x).__mro__
    if after in classes:
        found = (cls for cls in classes[classes.index(after) + 1 :] if name in vars(cls))
        read_from_class(footprint, next(found, object), name)
    return None
