"""What the body reads by handing a value to code that is not observed: C code, or a library's."""

from __future__ import annotations

import enum
import functools
import gc
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from agog.frontend import tree
from agog.frontend.control.transformed import Transformed
from agog.frontend.dispatch.host_numbers import HostNumber
from agog.frontend.dispatch.op import Op
from agog.frontend.dispatch.padded import Padded
from agog.frontend.dispatch.stand_ins import is_stand_in
from agog.frontend.dispatch.statics import METHODS
from agog.frontend.models.wrapper import ModuleWrapper
from agog.frontend.staging.captures.footprint import Footprint
from agog.frontend.staging.captures.kinds import (
    Kind,
    entries_of,
    kind_of,
    namespace,
    owner_of,
    slots_of,
)
from agog.frontend.staging.captures.libraries import Watched, is_library_class, is_users, package_of
from agog.frontend.staging.captures.records import Source
from agog.frontend.staging.concrete_function import ConcreteFunction
from agog.frontend.staging.observing import arrays, containers, modules, unseen
from agog.frontend.tensor import Tensor
from agog.runtime.callee import Callee
from agog.runtime.context import context
from agog.runtime.native.structs import Accessor

# The classes whose objects hold nothing that could escape.
INERT = {int, float, str, bool, type(None), HostNumber, Tensor, Padded}


class Reader(enum.Enum):
    """How far the code that gets a value may look into it."""

    ITEMS = enum.auto()  # A `for` loop or `zip` takes the items of a container, and passes them on.
    BUILTIN = enum.auto()  # `sum` or `==` also looks into those items. It calls methods, which are observed.
    AGOG = enum.auto()  # agog also opens trees, modules and optimisers, and may take an array as an input.
    LIBRARY = enum.auto()  # Any other library may read every attribute, and change whatever it can reach.


def escape(footprint: Footprint, values: Iterable[Any], reader: Reader) -> None:
    waiting, seen = [x for x in values if type(x) not in INERT], {}
    while waiting:
        x = waiting.pop()
        if id(x) not in seen or kind_of(x) is Kind.NUMPY:
            seen[id(x)] = x
            inside = _read(footprint, x, reader)
            if reader is not Reader.ITEMS or kind_of(x) in (Kind.OBJECT, Kind.METHOD):
                waiting += [each for each in inside if type(each) not in INERT]


def _read(footprint: Footprint, x: Any, reader: Reader) -> Iterable[Any]:
    """Note what a reader may take from `x`, and return the values in it that it may go on to read."""
    source, may_change = footprint.known.get(id(x)), reader is Reader.LIBRARY
    match kind_of(x):
        case Kind.CONTAINER:
            if source is not None:
                containers.read_all(footprint, source, may_change)
            has_attributes = reader is Reader.LIBRARY and namespace(x)
            return (*entries_of(x), *(_attributes(footprint, x, source) if has_attributes else ()))
        case Kind.NUMPY if _has_a_shadow(x):
            if reader is not Reader.AGOG:
                footprint.refuse(_IN_A_SHADOW, "Pass it to NumPy's own functions, or do that outside")
        case Kind.NUMPY if source is not None:
            if reader is Reader.AGOG and not arrays.follows_writes(footprint, x):
                footprint.arrays_given[source] += 1
            else:
                arrays.read_all(footprint, source, may_change=reader is not Reader.AGOG)
        case Kind.PLAIN if type(x) is memoryview and reader is not Reader.AGOG:
            arrays.read_buffer(footprint, x)
        case Kind.METHOD:
            return _bound_object(footprint, x, reader)
        case Kind.OBJECT:
            if source is not None and reader in (Reader.BUILTIN, Reader.LIBRARY):
                footprint.compared.add(type(x))  # It may be hashed or compared, by its identity.
            if may_change:
                return [*_attributes(footprint, x, source), *_class_attributes(footprint, type(x))]
            if _is_opened(type(x), reader):
                return _attributes(footprint, x, source)
        case Kind.FOREIGN if source is not None or unseen.is_global_generator(x):
            unseen.use(footprint, source or footprint.root(x, f"the generator of {type(x).__module__}"))
        case Kind.FOREIGN if type(x) in _CURSORS:
            return _CURSORS[type(x)](x)
        case Kind.FOREIGN if _is_a_view(x) or (reader is Reader.LIBRARY and _holds_a_shadowed_array(x)):
            return gc.get_referents(x)
        case Kind.FIXED if issubclass(type(x), Watched):
            is_opened = reader in (Reader.AGOG, Reader.LIBRARY) or hasattr(type(x), "__iter__")
            if is_opened and not footprint.edits_of(x).is_guarded:
                modules.watch(footprint, x)
                return [getattr(x, name) for name in x._watched()]
        case Kind.FIXED:
            expose(footprint, x)
            if _may_be_impure(x):
                unseen.check_call(footprint, x, [x])
            if type(x) is functools.partial:
                return [x.func] if is_users(x.func) else _parts(x)
            if not issubclass(type(x), Op | type | types.ModuleType):  # such as the layer in `ag.vmap(layer)`
                return [namespace(x).get("__wrapped__")]
    return ()


_IN_A_SHADOW = "hands an array whose elements are traced to code that agog cannot follow"


def _has_a_shadow(x: Any) -> bool:
    shadows = context.trace and context.trace.outermost.own_shadows
    return bool(shadows and shadows.is_stale(x))


def _holds_a_shadowed_array(x: Any) -> bool:
    shadows = context.trace and context.trace.outermost.own_shadows
    return bool(shadows) and any(map(_has_a_shadow, arrays_in([x])))


def arrays_in(values: Iterable[Any], opens_objects: bool = True) -> Iterator[np.ndarray[Any, Any]]:
    """The arrays that a library's code could find in these. The user's own code is observed when it runs."""
    waiting, seen = list(values), {}
    while waiting:
        if type(x := waiting.pop()) in INERT or id(x) in seen:
            continue
        seen[id(x)] = x
        if issubclass(type(x), np.ndarray):
            yield x
        elif type(x) in _CURSORS:
            waiting += _CURSORS[type(x)](x)
        elif kind_of(x) is Kind.OBJECT and not opens_objects:
            continue
        elif type(x) is functools.partial or not (kind_of(x) in _CLOSED or type(x) in _OBSERVED):
            waiting += gc.get_referents(x)


# These read arrays that the garbage collector does not show.
_CURSORS: dict[type, Callable[[Any], Iterable[Any]]] = {
    np.flatiter: lambda x: [x.base],
    np.nditer: lambda x: x.operands,
    memoryview: lambda x: [x.obj],
}
_CLOSED = Kind.FIXED, Kind.PLAIN, Kind.TENSOR
_OBSERVED = types.GeneratorType, types.FrameType


def _is_opened(cls: type, reader: Reader) -> bool:
    """Whether the reader gets at an object's attributes through code that is not observed."""
    if any(each.__module__ == "collections" for each in cls.__mro__):
        return True
    if reader is Reader.AGOG:
        return tree.node_type(cls) is not None
    bases = filter(is_library_class, cls.__mro__[:-1])  # such as SimpleNamespace
    return reader is Reader.BUILTIN and any("__eq__" in vars(each) for each in bases)


def _class_attributes(footprint: Footprint, cls: type) -> Iterator[Any]:
    """The data that the user's classes give their objects."""
    for each in cls.__mro__:
        if not is_library_class(each) and (source := footprint.source_of(each)) is not None:
            for name, value in list(vars(each).items()):
                is_data = not name.startswith(("__", "_abc_")) and not hasattr(type(value), "__get__")
                if is_data and name not in footprint.edits_of(each).keys:
                    yield footprint.read(source, Accessor.ATTRIBUTE, name).value


def _may_be_impure(x: Any) -> bool:
    """Whether it is a library's function, which the reader could call."""
    return type(x) in (types.FunctionType, types.BuiltinFunctionType) and not is_users(x)


def _is_a_view(x: Any) -> bool:
    """Whether it is a builtin iterator or view, such as `d.values()`, which leads to a container."""
    is_builtin = package_of(type(x).__module__) in ("builtins", "itertools", "_collections")
    return is_builtin and hasattr(type(x), "__iter__") and type(x) is not types.GeneratorType


def _bound_object(footprint: Footprint, method: Any, reader: Reader) -> list[Any]:
    """A method may be called. If its code is not observed, that reads its object, and may change it."""
    owner = owner_of(method)
    function = getattr(method, "__func__", None)
    if is_users(getattr(function, "python_function", function)):
        return []
    if issubclass(type(owner), Watched):
        if reader in (Reader.AGOG, Reader.LIBRARY):
            return [owner]
        escape(footprint, [owner], Reader.AGOG)
    elif kind_of(owner) is Kind.CONTAINER and (source := footprint.known.get(id(owner))):
        containers.read_all(footprint, source, may_change=True)
    elif reader is Reader.LIBRARY:
        return [owner]
    else:
        escape(footprint, [owner], Reader.LIBRARY)
    return []


def _attributes(footprint: Footprint, x: Any, source: Source | None) -> list[Any]:
    names = namespace(x)
    if source is not None:
        if type(names) is dict:
            footprint.read(source, Accessor.ATTRIBUTE, "__dict__", names, f"vars({source.path})")
        for name in slots_of(x):
            if name not in footprint.edits_of(x).keys:
                footprint.read(source, Accessor.ATTRIBUTE, name)
    return [names, *(getattr(x, name) for name in slots_of(x))]


def _parts(function: Any) -> list[Any]:
    """What a wrapper holds, and may pass to the user's code."""
    if type(function) is functools.partial:
        return [function.func, *function.args, *function.keywords.values()]
    if issubclass(type(function), Op):
        return []
    if issubclass(type(function), Callee | Transformed) or type(function) is types.FunctionType:
        cells = [] if is_users(function) else getattr(function, "__closure__", None) or ()
        held = (gc.get_referents(cell) for cell in cells)
        return [vars(function).get("__wrapped__"), *(x for each in held for x in each)]
    if issubclass(type(function), METHODS):
        return [function.__func__, function.__self__]
    if type(function) is ConcreteFunction:
        return [function._call]
    return [function.__self__] if kind_of(function) is Kind.METHOD else []


def expose(footprint: Footprint, function: Any) -> None:
    """What a wrapper from outside holds is outside too, as the model is in `ag.grad(model.loss)`."""
    if (source := footprint.known.get(id(function))) is None:
        return
    if type(function) is functools.partial and function.keywords:  # Unlike its other parts, they can change.
        keywords = footprint.read(source, Accessor.ATTRIBUTE, "keywords").value
        containers.read_all(footprint, footprint.known[id(keywords)])
    waiting = _parts(function)
    while waiting:
        x = waiting.pop()
        if kind_of(x) is Kind.METHOD or type(x) is tuple:
            waiting += x if type(x) is tuple else _parts(x)
        elif kind_of(x) is not Kind.PLAIN:
            if id(x) not in footprint.known:
                waiting += _parts(x)
            footprint.root(x, "self" if kind_of(x) is Kind.OBJECT else source.path)
            footprint.pin(x)


def owner_of_attribute(footprint: Footprint, x: Any, name: str) -> Any:
    """The object whose attribute `x.name` is. A staged module lends it most of them from its module."""
    while issubclass(type(x), ModuleWrapper) and x._forwards(name):
        expose(footprint, x)
        x = x.python_function
    return x


def reachable(footprint: Footprint | None, start: Iterable[Any]) -> Iterator[Any]:
    """The objects that these hold, at any depth. It does not look inside those that are outside or fixed."""
    waiting, seen = list(start), {}
    while waiting:
        x = waiting.pop()
        if id(x) in seen or type(x) in (int, float, str):
            continue
        seen[id(x)] = x
        yield x
        if footprint is not None and id(x) in footprint.known:
            continue
        if is_stand_in(x):
            waiting += x.parts()
        elif type(x) is types.FunctionType:
            waiting += x.__closure__, x.__defaults__, x.__kwdefaults__
        elif issubclass(type(x), type) and footprint is not None and id(x) in footprint.fresh:
            waiting += vars(x).values()
        elif kind_of(x) not in (Kind.FIXED, Kind.PLAIN) or issubclass(
            type(x), functools.partial | Watched | Callee | Transformed | Padded
        ):
            waiting += gc.get_referents(x)
