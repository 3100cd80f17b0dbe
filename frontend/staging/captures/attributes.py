"""What the body reads from, and writes to, attributes, globals and closure variables.

Where an access runs the user's code, as a property does, that code is observed like any other, and the access
itself needs no guard. Otherwise its guard makes the same access again.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from agog.frontend.staging.captures import containers
from agog.frontend.staging.captures.footprint import After, Footprint, Source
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
from agog.frontend.tensor import Array
from agog.runtime.native.structs import Accessor

# Attributes of a function that are not followed: `enter_function` guards what matters.
_FUNCTION_PARTS = "__code__", "__closure__", "__globals__"


def enter_function(footprint: Footprint, function: FunctionType, first_argument: Any) -> None:
    """A function of the user's starts. Guard on its code and its defaults, and note its closure's cells."""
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
            if id(cell) not in footprint.known:
                footprint.assume(closure, Accessor.ITEM, number, function.__code__.co_freevars[number], cell)


def load_global(footprint: Footprint, space: dict[str, Any], name: str) -> After:
    source = footprint.root(space, "")
    if name not in space:  # It is a builtin, until a global takes its name.
        containers.contains(footprint, source, name)
        return None
    return containers.load(footprint, source, name)


def store_global(footprint: Footprint, space: dict[str, Any], name: str, value: Any) -> After:
    return containers.store(footprint, footprint.root(space, ""), name, value)


def load_cell(footprint: Footprint, cell: CellType) -> After:
    source = footprint.known.get(id(cell))
    if source is None or id(cell) in footprint.edits:
        return None
    return footprint.expect(source, Accessor.CELL, None)


def store_cell(footprint: Footprint, cell: CellType, value: Any) -> After:
    source = footprint.known.get(id(cell))
    return source and _storing(footprint, source, cell, "cell_contents", value, _setters(None), source.path)


def read_from_class(footprint: Footprint, cls: type, name: str) -> None:
    if not is_library_class(cls) and (source := footprint.source_of(cls)) is not None:
        footprint.read(source, Accessor.ATTRIBUTE, name)


def _holder(x: Any) -> Any:
    """What the edits to the attributes of `x` are filed under, so that `vars(x)` shares them."""
    return names if type(names := namespace(x)) is dict else x


def _is_settled(footprint: Footprint, x: Any, name: str) -> bool:
    """Whether the body has stored the attribute, or it is guarded already."""
    if _has_edit(footprint, _holder(x), name):
        return True
    is_class = issubclass(type(x), type)
    if name in namespace(x) or not any(
        _has_edit(footprint, each, name) for each in (x if is_class else type(x)).__mro__
    ):
        return False
    if not is_class and (source := footprint.known.get(id(x))):  # It gets what the body stored in its class.
        _require_absent(footprint, source, name)
    return True


def _has_edit(footprint: Footprint, holder: Any, name: str) -> bool:
    edits = footprint.edits.get(id(holder))
    return edits is not None and (
        name in edits.keys or (type(holder) is dict and edits.is_guarded and name in holder)
    )


def _runs_users_code(descriptor: Any, role: str, method: str) -> bool:
    if issubclass(type(descriptor), property):
        return is_users(getattr(descriptor, role))
    return is_users(lookup(type(descriptor), method))


def load(footprint: Footprint, x: Any, name: str) -> After:
    """`x.name`, for anything but a NumPy array."""
    cls = type(x)
    if cls is super:
        return load_inherited(footprint, x.__thisclass__, x.__self__, name)
    if issubclass(cls, ModuleType):
        return _load_from_module(footprint, x, name)
    if name == "__class__" or _is_settled(footprint, x, name) or is_users(lookup(cls, "__getattribute__")):
        return None
    source = footprint.source_of(x)
    if issubclass(cls, type):
        return (
            None
            if source is None or is_library_class(x)
            else footprint.expect(source, Accessor.ATTRIBUTE, name)
        )
    inherited, is_own = lookup(cls, name), name in namespace(x)
    if source is None:
        return None if is_own else _load_from_class(footprint, cls, name)
    if is_own and not issubclass(type(inherited), property):
        return footprint.expect(source, Accessor.ATTRIBUTE, name)
    if _runs_users_code(inherited, "fget", "__get__"):
        return read_from_class(footprint, cls, name) if issubclass(type(inherited), property) else None
    if issubclass(type(inherited), functools.cached_property):
        _require_absent(footprint, source, name)
        return lambda value: _storing(footprint, source, x, name, value, _DIRECTLY, was_absent=True)(value)
    if (
        inherited is MISSING
        and kind_of(x) is Kind.CONTAINER
        and lookup(cls, "__getattr__") is lookup(cls, "__getitem__")
    ):
        return containers.load(footprint, source, name)
    if inherited is MISSING and is_users(lookup(cls, "__getattr__")):
        return _require_absent(footprint, source, name)
    if issubclass(cls, Watched) and issubclass(type(inherited), property):
        return watch(footprint, x)
    is_of_library = type(inherited) in NATIVE_FUNCTIONS or (
        type(inherited) is FunctionType and not is_users(inherited)
    )
    if is_of_library or issubclass(cls, Array) or (cls is FunctionType and name in _FUNCTION_PARTS):
        return None
    return footprint.expect(source, Accessor.ATTRIBUTE, name)


def load_directly(footprint: Footprint, source: Source, name: str) -> After:
    """`object.__getattribute__(x, name)`, from a class that overrides that method."""
    x = source.value
    if _is_settled(footprint, x, name) or _runs_users_code(lookup(type(x), name), "fget", "__get__"):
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
    return source and footprint.expect(source, Accessor.ATTRIBUTE, name)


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


def _require_absent(footprint: Footprint, source: Source, name: str) -> None:
    if type(names := namespace(source.value)) is dict:
        footprint.read(source, Accessor.ATTRIBUTE, "__dict__", names, f"vars({source.path})")
        containers.contains(footprint, footprint.known[id(names)], name)


# Stores

Setters = tuple[Callable[..., Any], Callable[..., Any]]  # how to set an attribute, and how to delete it

_DIRECTLY: Setters = object.__setattr__, object.__delattr__


def _setters(cls: type | None) -> Setters:
    return (setattr, delattr) if cls is None else (cls.__setattr__, cls.__delattr__)


def store(footprint: Footprint, x: Any, name: str, value: Any, by: type | None = None) -> After:
    """`x.name = value`, or `del x.name` if the value is MISSING. `by` is the class whose method is called."""
    cls, source = type(x), footprint.source_of(x)
    if issubclass(cls, ModuleType):
        return store_global(footprint, vars(x), name, value)
    special, role, method = (
        ("__delattr__", "fdel", "__delete__") if value is MISSING else ("__setattr__", "fset", "__set__")
    )
    inherited = lookup(cls, name)
    if source is None or is_users(lookup(by or cls, special)) or _runs_users_code(inherited, role, method):
        return None
    if issubclass(cls, Watched) and issubclass(type(inherited), property):
        return watch(footprint, x)
    if kind_of(x) is Kind.CONTAINER and lookup(cls, special) is lookup(cls, special.replace("attr", "item")):
        return containers.store(footprint, source, name, value)
    if value is MISSING and not _is_settled(footprint, x, name):
        footprint.read(source, Accessor.ATTRIBUTE, name)
    return _storing(footprint, source, x, name, value, _setters(by))


def _storing(
    footprint: Footprint,
    source: Source,
    x: Any,
    name: str,
    value: Any,
    setters: Setters,
    path: str = "",
    was_absent: bool = False,
) -> Callable[[Any], Any]:
    holder, (setter, deleter) = _holder(x), setters
    if type(holder) is dict and (edits := footprint.edits_of(holder)).original is None:
        edits.original = (
            *(keys := [key for key in holder if key != name or not was_absent]),
            *map(holder.get, keys),
        )
    old = MISSING if was_absent else _stored_value(x, name)

    def after(result: Any) -> Any:
        footprint.edits_of(holder).keys.add(name)
        undo: Callable[[], object]
        if type(holder) is dict and (name in holder or value is MISSING):  # The class need not hear of this.
            undo = functools.partial(
                *((holder.pop, name) if old is MISSING else (operator.setitem, holder, name, old))
            )
        else:
            undo = functools.partial(*((deleter, x, name) if old is MISSING else (setter, x, name, old)))
        function, arguments = (deleter, (name,)) if value is MISSING else (setter, (name, value))
        footprint.store(function, x, arguments, undo, path or f"{source.path}.{name}")
        return result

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


# agog's own objects


def watch(footprint: Footprint, x: Watched) -> None:
    """agog's code gets a module or an optimiser. Guard on the attributes that it may read, and note changes."""
    source = footprint.known.get(id(x))
    if source is None or (edits := footprint.edits_of(x)).is_guarded:
        return
    edits.is_guarded, before = True, _watched_values(x)
    footprint.sees_hidden_variables |= x._hides_variables
    own = footprint.edits_of(vars(x))
    names = footprint.read(source, Accessor.ATTRIBUTE, "__dict__", path=f"vars({source.path})")
    added = sum(
        name in own.keys and name not in (own.original or ())[: len(own.original or ()) // 2]
        for name in vars(x)
    )
    # A new attribute may hold parameters, so guard on how many there are.
    footprint.read(names, Accessor.LENGTH, None, len(vars(x)) - added)
    for name in before:
        if name not in own.keys:
            footprint.read(source, Accessor.ATTRIBUTE, name)
            own.keys.add(name)
    known = dict(vars(x))

    def find_changes() -> None:
        seen = {each.arguments[0] for each in footprint.stores if each.target is x}
        for name, value in _watched_values(x).items():
            old = known.get(name, MISSING)
            if name in vars(x) and value is not old and name not in seen:
                undo = (vars(x).pop, name) if old is MISSING else (operator.setitem, vars(x), name, old)
                footprint.store(
                    object.__setattr__, x, (name, value), functools.partial(*undo), f"{source.path}.{name}"
                )

    footprint.at_end.append(find_changes)


def _watched_values(x: Watched) -> dict[str, Any]:
    return {name: getattr(x, name) for name in x._watched()}
