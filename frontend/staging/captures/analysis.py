"""Capture analysis: finds the values that a function reads from globals, closures and static arguments.

It follows each access path in the bytecode, such as `self.layers[0].rate`, on the live objects. Any function
of the user's that it finds on the way is analysed in turn.

A value escapes if the code does anything else with it, such as passing it on. Anything may then be read from
it. So the analysis takes every item of a container that escapes, and those attributes of an object that
escapes whose names appear anywhere in the analysed code.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from types import FunctionType, ModuleType
from typing import Any

from agog.frontend import tree
from agog.frontend.dispatch.statics import goes_by_identity, static_key
from agog.frontend.staging.captures.bytecode import ANY_ATTRIBUTE, ESCAPES, UNUSED, Uses, reads_of
from agog.frontend.staging.captures.capture import MAPPINGS, MAX_ITEMS, Capture, Kind, entries_of, kind_of
from agog.frontend.staging.captures.deferred import HostCallback, HostCallbacks
from agog.frontend.staging.captures.guards import apply_accessor, show
from agog.frontend.staging.captures.libraries import Libraries, Watched, package_of
from agog.frontend.staging.signature import Static
from agog.runtime.callee import Callee
from agog.runtime.native.structs import Accessor

MAX_CAPTURES, MAX_DEPTH = 10_000, 200

# Methods of containers that read nothing from them.
_WRITERS = {"append", "appendleft", "extend", "add", "insert", "update", "clear"}
# Special methods that cannot affect a function's result.
_BOOKKEEPING = {"__repr__", "__str__", "__hash__", "__del__", "__setattr__", "__getstate__", "__setstate__"}
_CONSTRUCTORS = {"__init__", "__new__", "__post_init__"}
_METADATA = {"shape", "dtype", "ndim", "size"}
_UNWATCHED_MODULES = {"agog", "numpy", "sys"}
# The attributes in which Python's own wrappers keep what they call.
_PARTS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget",),
}


class CaptureAnalysis:
    """The current `captures` of a function and of its static arguments. Each comes after its parent.

    `names` holds every name that the code may use for an attribute. If a limit stopped the search, `cut_at`
    is the path at which it first did.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        statics: Sequence[Static],
        host_callbacks: Iterable[HostCallback] = (),
    ) -> None:
        self.deferred = HostCallbacks(host_callbacks)
        self.captures: list[Capture] = []
        self.names: set[str] = set()
        self.cut_at: str | None = None
        self._libraries = Libraries(getattr(function, "__module__", None))
        self._queue: deque[tuple[Capture, Uses]] = deque()  # breadth first, so limits cut deep values
        self._queued: set[tuple[Capture, Uses]] = set()
        self._children: dict[tuple[Capture, Accessor, Any], Capture | None] = {}
        self._objects: dict[int, Capture] = {}  # each object's first capture, which owns its children
        self._unmentioned: dict[Capture, set[str]] = {}  # attributes of escaping objects, not yet followed
        self._fields: set[tuple[Accessor, str]] = set()
        self._indexed: set[Capture] = set()

        self._use(
            self._root(function, function.__name__ if inspect.isfunction(function) else "self"), ESCAPES
        )
        parameters = self._parameters(function)
        for number, (name, x, is_whole_argument) in enumerate(statics):
            if kind_of(x) is not Kind.PLAIN and type(x) not in (set, bytearray):  # Those are keyed by value.
                argument = self._add(None, Accessor.ROOT, number, name, x)
                self._use(argument, parameters.get(name, ESCAPES) if is_whole_argument else ESCAPES)
        while self._queue:
            while self._queue:
                with contextlib.suppress(Exception):  # Skip an object that cannot be inspected.
                    self._visit(*self._queue.popleft())
            self._take_mentioned()
        for capture in self.captures:
            capture.is_read |= self._is_read_through_parent(capture)

    # Making captures

    def _add(self, parent: Capture | None, accessor: Accessor, key: Any, path: str, value: Any) -> Capture:
        depth = parent.depth + 1 if parent else 0
        self.captures.append(Capture(parent, accessor, key, path, value, kind_of(value), depth))
        return self.captures[-1]

    def _root(self, x: Any, path: str) -> Capture:
        if id(x) not in self._objects:
            self._objects[id(x)] = self._add(None, Accessor.ROOT, None, path, x)
        return self._objects[id(x)]

    def _child(self, parent: Capture | None, accessor: Accessor, key: Any, path: str = "") -> Capture | None:
        """The capture for one access from `parent`.

        None if the access raises: the function may never make it.
        """
        if parent is None:
            return None
        if (parent, accessor, key) not in self._children:
            self._children[parent, accessor, key] = None
            if len(self.captures) >= MAX_CAPTURES or parent.depth >= MAX_DEPTH:
                self.cut_at = self.cut_at or parent.path
                return None
            with contextlib.suppress(Exception):
                value, again = (
                    apply_accessor(accessor, parent.value, key),
                    apply_accessor(accessor, parent.value, key),
                )
                if (
                    value is again
                    or kind_of(value) is not Kind.PLAIN
                    or static_key(value) == static_key(again)
                ):
                    child = self._add(parent, accessor, key, path or _path(parent.path, accessor, key), value)
                    child.is_fresh = value is not again and accessor is not Accessor.LENGTH
                    self._children[parent, accessor, key] = child
        return self._children[parent, accessor, key]

    def _use(self, capture: Capture | None, uses: Uses) -> None:
        """Note what the code does with a capture, and queue it to be visited."""
        if capture is None or (capture.kind is Kind.PLAIN and not uses.escapes and not uses.accesses):
            return
        capture.is_used = True
        capture.is_read |= uses.is_read
        if uses.is_indexed:
            self._indexed.add(capture)
        if capture.kind is Kind.OBJECT and not capture.is_fresh and not _is_keyed_by_value(capture):
            capture = self._objects.setdefault(id(capture.value), capture)
        if capture.kind is not Kind.PLAIN and (capture, uses) not in self._queued:
            self._queued.add((capture, uses))
            self._queue.append((capture, uses))

    def _follow_access(self, parent: Capture, accessor: Accessor, key: Any, uses: Uses) -> None:
        """Follow an access that the code names explicitly."""
        if child := self._child(parent, accessor, key):
            child.is_named = True
            self._use(child, uses)
            if child.is_fresh and child.kind not in (Kind.PLAIN, Kind.METHOD):
                self._use(parent, ESCAPES)  # to find what it is made from

    # Following values

    def _visit(self, capture: Capture, uses: Uses) -> None:
        x = capture.value
        if self.deferred.accounts_for(x, uses.escapes) and not uses.accesses:
            if capture.kind is Kind.METHOD:
                self._method(capture, UNUSED)
        elif capture.kind is Kind.METHOD:
            self._method(capture, ESCAPES)
        elif capture.kind is Kind.TENSOR:
            self._offer_attributes(capture)  # A Variable has a name, and may be given more.
        elif capture.kind is Kind.NUMPY:
            capture.element_reads = max(capture.element_reads, _element_reads(uses))
        elif not (isinstance(x, ModuleType) and package_of(x.__name__) in _UNWATCHED_MODULES):
            for (accessor, key), further in uses.accesses.items():
                if accessor is Accessor.ATTRIBUTE:
                    self._attribute(capture, key, further)
                elif (
                    accessor is Accessor.LENGTH or not isinstance(x, dict) or key in x
                ):  # A defaultdict would grow.
                    self._follow_access(capture, accessor, key, further)
            for name in uses.optional:
                self._use(
                    self._child(capture, Accessor.CALL, _has(name), f"hasattr({capture.path}, {name!r})"),
                    ESCAPES,
                )
            if uses.escapes and not capture.is_fresh:
                self._visit_escaping(capture)

    def _method(self, method: Capture, uses: Uses) -> None:
        function, instance, holder = method.value.__func__, method.value.__self__, method.parent
        self._use(self._child(method, Accessor.ATTRIBUTE, "__func__", method.path), uses)
        if holder is None or holder.value is not instance or not _stands_for_self(holder, method):
            holder = self._child(
                method, Accessor.ATTRIBUTE, "__self__", method.path.rpartition(".")[0] or "self"
            )
        self._use(holder, self._uses_of_self(function) if uses.escapes else UNUSED)

    def _attribute(self, owner: Capture, name: str, uses: Uses) -> None:
        x = owner.value
        defining = [cls for cls in type(x).__mro__ if name in vars(cls)]
        if name in _own_names(x) or not (defining or isinstance(x, ModuleType)):
            self._follow_access(owner, Accessor.ATTRIBUTE, name, uses)
        elif not isinstance(x, ModuleType):  # To ask a module for anything else might start an import.
            found = vars(defining[0])[name]
            if isinstance(found, property | functools.cached_property):
                # It may be slow or have effects, so look at what it reads and do not run it.
                self._use(self._root(found, f"{owner.path}.{name}"), ESCAPES)
                getter = found.fget if isinstance(found, property) else found.func
                self._use(owner, self._uses_of_self(getter))
            elif not (callable(found) and defining[0].__module__ in self._libraries):
                self._follow_access(owner, Accessor.ATTRIBUTE, name, uses)
            elif owner.kind is Kind.CONTAINER and (name in _WRITERS or self.deferred.has_method(x, name)):
                pass
            elif owner.kind is Kind.CONTAINER or issubclass(type(x), Watched):
                self._use(owner, ESCAPES)

    def _visit_escaping(self, capture: Capture) -> None:
        x = capture.value
        if capture.kind is Kind.CONTAINER:
            self._items(capture)
        elif isinstance(x, FunctionType) and x.__globals__.get("__name__") not in self._libraries:
            self._code(x, capture.path)
        for part in _PARTS.get(type(x), ()):
            self._follow_access(capture, Accessor.ATTRIBUTE, part, ESCAPES)
        if inspect.getattr_static(x, "__wrapped__", None) is not None:
            self._use(self._child(capture, Accessor.ATTRIBUTE, "__wrapped__", capture.path), ESCAPES)
        if not isinstance(x, Callee) and not (isinstance(x, ModuleType) and x.__name__ in self._libraries):
            self._offer_attributes(capture)

    def _items(self, container: Capture) -> None:
        x, outer = container.value, container.parent
        while outer is not None and outer.kind is Kind.CONTAINER:
            if outer.value is x:
                return  # It holds itself.
            outer = outer.parent
        container.entries = entries_of(x)
        if len(x) <= MAX_ITEMS and not isinstance(x, set):
            self._use(self._child(container, Accessor.LENGTH, None), ESCAPES)
            for key in list(x) if isinstance(x, MAPPINGS) else range(len(x)):
                self._use(self._child(container, Accessor.ITEM, key), ESCAPES)

    def _code(self, function: FunctionType, path: str) -> None:
        code, space = function.__code__, function.__globals__
        reads = reads_of(code, self.deferred.counts)
        self.names |= reads.names
        self._fields |= reads.fields
        for name, uses in reads.globals.items():
            self._use(self._child(self._root(space, "globals"), Accessor.ITEM, name, name), uses)
        for name in reads.imports & sys.modules.keys():
            self._use(self._root(sys.modules[name], name), ESCAPES)
        # Cells and defaults are reached through the function. To hold them would keep their contents alive.
        root = self._root(function, path)
        for number, name in enumerate(code.co_freevars):
            cell = self._child(self._child(root, Accessor.ATTRIBUTE, "__closure__"), Accessor.ITEM, number)
            if name != "__class__" and name in reads.locals:  # The former is only there for `super()`.
                self._use(self._child(cell, Accessor.CELL, None, name), reads.locals[name])
        for holder, key, name, default in _defaults(function):
            if kind_of(default) is not Kind.PLAIN:
                defaults = self._child(root, Accessor.ATTRIBUTE, holder)
                self._use(self._child(defaults, Accessor.ITEM, key, name), reads.locals.get(name, UNUSED))

    def _parameters(self, function: Any) -> dict[str, Uses]:
        plain = function.__func__ if inspect.ismethod(function) else function
        return (
            reads_of(plain.__code__, self.deferred.counts).locals if isinstance(plain, FunctionType) else {}
        )

    def _uses_of_self(self, function: Any) -> Uses:
        if isinstance(function, Callee):
            function = getattr(function, "python_function", None)
        if not isinstance(function, FunctionType) or not function.__code__.co_argcount:
            return ESCAPES
        return self._parameters(function).get(function.__code__.co_varnames[0], UNUSED)

    def _is_read_through_parent(self, capture: Capture) -> bool:
        """Whether code may read it with a computed key, or through an alias of its parent."""
        parent = capture.parent
        if parent in self._indexed and capture.accessor is Accessor.ITEM:
            return True
        escapes = parent is not None and (parent in self._unmentioned or parent.entries is not None)
        return escapes and (capture.accessor, capture.key) in self._fields

    # The attributes of objects that escape

    def _classes(self, x: Any) -> list[type]:
        """The user's classes in which an attribute of `x` may be defined."""
        classes = x.__mro__ if isinstance(x, type) else type(x).__mro__
        return [cls for cls in classes if cls.__module__ not in self._libraries]

    def _offer_attributes(self, owner: Capture) -> None:
        """Note the attributes of an object that escapes.

        Each is followed once some code mentions its name.
        """
        x, classes = owner.value, self._classes(owner.value)
        if isinstance(x, type) and not classes:
            return
        self._unmentioned[owner] = {*_own_names(x), *(name for cls in classes for name in vars(cls))}
        # Syntax calls special methods, and the functions on trees read fields, without naming them.
        skipped = _BOOKKEEPING if isinstance(x, type) else _BOOKKEEPING | _CONSTRUCTORS
        implied = {
            name
            for cls in classes
            for name, found in vars(cls).items()
            if name.startswith("__") and name not in skipped and isinstance(found, FunctionType | Callee)
        }
        if dataclasses.is_dataclass(type(x)):
            implied = implied - {"__eq__", "__replace__"} | {field.name for field in dataclasses.fields(x)}
        if tree.node_type(type(x)) is not None:
            implied |= {*_own_names(x), *getattr(type(x), "__slots__", ())}
        if issubclass(type(x), Watched):
            implied |= {*x._watched()}
            attributes = self._child(owner, Accessor.ATTRIBUTE, "__dict__", f"vars({owner.path})")
            # A new attribute may hold parameters, so guard on how many there are.
            self._use(self._child(attributes, Accessor.LENGTH, None), ESCAPES)
        self._take(owner, implied)

    def _take_mentioned(self) -> None:
        for owner, names in self._unmentioned.items():
            with contextlib.suppress(Exception):
                takes_all = ANY_ATTRIBUTE in self.names and not isinstance(owner.value, type | ModuleType)
                self._take(owner, names & self.names.union(_own_names(owner.value) if takes_all else ()))

    def _take(self, owner: Capture, names: set[str]) -> None:
        self._unmentioned[owner] -= names
        for name in sorted(names - {"__dict__", "__weakref__"}):
            self._attribute(owner, name, ESCAPES)
            definitions = [vars(cls)[name] for cls in self._classes(owner.value) if name in vars(cls)]
            for overridden in definitions[1:]:  # what `super()` would find
                self._use(self._root(overridden, f"{owner.path}.{name}"), ESCAPES)


def _path(parent: str, accessor: Accessor, key: Any) -> str:
    if accessor is Accessor.LENGTH:
        return f"len({parent})"
    return f"{parent}.{key}" if accessor is Accessor.ATTRIBUTE else f"{parent}[{show(key)}]"


def _is_keyed_by_value(capture: Capture) -> bool:
    """Whether it is a static argument for which a later call may pass another, equal object."""
    return capture.parent is None and capture.key is not None and not goes_by_identity(capture.value)


def _stands_for_self(holder: Capture, method: Capture) -> bool:
    """Whether the capture that a method was read from should also serve as its `self`.

    Each capture of a container is analysed separately, so a new one for every `self` would never end.
    """
    is_from_class = method.accessor is Accessor.ATTRIBUTE and method.key not in _own_names(holder.value)
    return _is_keyed_by_value(holder) or (holder.kind is Kind.CONTAINER and is_from_class)


def _own_names(x: Any) -> Collection[str]:
    lookup: Any = type(x).__getattribute__  # not `getattr`, which a `__getattr__` would answer
    try:
        names: Collection[str] = lookup(x, "__dict__").keys()
    except AttributeError:
        return ()
    return names


@functools.lru_cache(1024)
def _has(name: str) -> Callable[[Any], bool]:
    return lambda x: name in _own_names(x)


def _defaults(function: FunctionType) -> Iterable[tuple[str, int | str, str, Any]]:
    """For each default: the function's attribute that holds it, its key there, its parameter, and itself."""
    code, positional = function.__code__, function.__defaults__ or ()
    for number, default in enumerate(positional):
        yield "__defaults__", number, code.co_varnames[code.co_argcount - len(positional) + number], default
    for name, default in (function.__kwdefaults__ or {}).items():
        yield "__kwdefaults__", name, name, default


def _element_reads(uses: Uses) -> int:
    return uses.escapes + sum(
        _element_reads(further)
        for (accessor, key), further in uses.accesses.items()
        if accessor is Accessor.ITEM or (accessor is Accessor.ATTRIBUTE and key not in _METADATA)
    )
