"""Finds what a function reads from outside its arguments, and writes a guard for each such value."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Literal

import numpy as np

from agog.frontend import tree
from agog.frontend.errors import TraceError
from agog.frontend.staging.bytecode import WHOLE, Uses, reads_of
from agog.frontend.staging.guards import Guard, loosely, probe, show
from agog.frontend.statics import static_key
from agog.frontend.tensor import Array
from agog.frontend.tracing import Trace, symbol_of
from agog.runtime.native.structs import Probe

MAX_DEPTH = 40
LONG = 64  # A container of more plain values than this gets one guard for all of them.

_PLAIN = type(None), int, float, complex, str, bytes, range, slice, frozenset, enum.Enum, np.generic
_ADDERS = {"append", "appendleft", "extend", "add", "insert", "update", "clear"}  # they read nothing
_LIBRARIES = {"agog", "numpy", *sys.stdlib_module_names} - {"__main__"}
_MISSING = object()


def _is_library(module: str | None) -> bool:
    """Whether a module is agog, NumPy or Python's own, and not a user's file of the same name."""
    name = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(name), "__file__", None) or sys.base_prefix
    return name in ("agog", "numpy") or (name in _LIBRARIES and file.startswith(sys.base_prefix))


def _has_state(x: Any) -> bool:
    """Whether an object's attributes are the user's business."""
    owner = x.__name__ if isinstance(x, ModuleType) else (x if isinstance(x, type) else type(x)).__module__
    return not _is_library(owner) or type(x).__name__ in (SimpleNamespace.__name__, "Namespace")


class Survey:
    """The guards for a function and the static objects that it is passed, as things stand now.

    With the `trace` that has just been made, and the survey from `before` it, it leaves out what the
    function changes itself, such as a count of its traces.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        statics: Sequence[tuple[str, Any, bool]],
        trace: Trace | None = None,
        before: Survey | None = None,
    ) -> None:
        self._trace, self._before = trace, before
        self._kept: list[object] = []
        self._lent = [lent.array for lent in trace.lent.values()] if trace else []
        self._names: set[str] = {"__call__", "__getitem__", "__getattr__", "__iter__"}
        known = -1
        while known != len(self._names):  # Code that is found may name more attributes to look at.
            known, self._asked = len(self._names), False
            self.guards: list[Guard] = []
            self.found: dict[str, Any] = {}
            self._visited: set[tuple[int, int]] = set()
            self._open: set[int] = set()
            self._survey(function, statics)
            if not self._asked:
                break

    def _survey(self, function: Any, statics: Sequence[tuple[str, Any, bool]]) -> None:
        self._callable(function, getattr(function, "__name__", "the function"))
        is_plain = isinstance(function, FunctionType | MethodType) and not hasattr(function, "__wrapped__")
        parameters = reads_of(function.__code__).locals if is_plain and hasattr(function, "__code__") else {}
        for name, x, is_whole_argument in statics:
            if not isinstance(x, _PLAIN):
                self._root(x, name, parameters.get(name, WHOLE) if is_whole_argument else WHOLE)
        for tensor, value in self._trace.peeked if self._trace else ():
            unchanged = functools.partial(_has_memory_of, value)
            self._test(self._anchor(loosely(tensor), "a captured tensor"), unchanged, tensor)

    # Making guards

    def _add(self, guard: Guard) -> int:
        self.guards.append(guard)
        return len(self.guards) - 1

    def _anchor(self, reference: Callable[[], Any], path: str) -> int:
        return self._add(Guard(Probe.ROOT, 0, reference, path))

    def _expect(self, at: int, value: Any, test: Literal["same", "equal"]) -> None:
        guard = self.guards[at]
        if guard.probe is not Probe.ROOT:
            expected = loosely(value) if test == "same" else lambda: value
            guard.test, guard.expected, guard.shown = test, expected, show(value)

    def _test(self, at: int, predicate: Callable[[Any], bool], value: Any) -> None:
        self._add(Guard(Probe.CALL, at, predicate, self.guards[at].path, "equal", lambda: True, show(value)))

    def _root(self, x: Any, path: str, uses: Uses) -> None:
        self._visit(self._anchor(loosely(x), path), x, uses)

    def _step(self, at: int, source: Any, how: Probe, key: Any, path: str, uses: Uses) -> None:
        try:
            value = probe(how, source, key)
            if isinstance(value, (*_PLAIN, MethodType)) or value is probe(how, source, key):
                self.found[path] = value
            else:  # It is made afresh each time, so it says nothing about the source.
                return
        except Exception:  # The function may never take this step.
            return
        if not self._is_own_doing(path, value):
            self._visit(self._add(Guard(how, at, key, path)), value, uses)

    def _is_own_doing(self, path: str, value: Any) -> bool:
        if self._before is None or self._trace is None:
            return False
        old = self._before.found.get(path, _MISSING)
        if isinstance(value, Array) and (symbol := symbol_of(value)) and symbol.scope is self._trace.scope:
            if isinstance(old, Array) and any(old is source for source in self._trace.sources):
                raise TraceError(
                    f"{self._trace.scope.name} reads {path} and rebinds it to a traced value, so later calls "
                    "would not see the update. Keep it in an ag.Variable, or pass it in and return it"
                )
            return True
        return (
            isinstance(old, int | float)
            and isinstance(value, int | float)
            and static_key(old) != static_key(value)
        )

    # Following values

    def _visit(self, at: int, x: Any, uses: Uses) -> None:
        path = self.guards[at].path
        if isinstance(x, _PLAIN):
            self._expect(at, x, "equal")
        elif isinstance(x, MethodType):
            self._method(at, x, path)
        elif isinstance(x, list | tuple | dict | set) or type(x).__name__ == "deque":
            if id(x) not in self._open and len(self._open) < MAX_DEPTH:
                self._open.add(id(x))
                self._container(at, x, path, uses)
                self._open.remove(id(x))
        else:
            self._expect(at, x, "same")
            if (id(x), id(uses)) not in self._visited and not isinstance(x, Array):
                self._visited.add((id(x), id(uses)))
                self._object(at, x, path, uses)

    def _method(self, at: int, method: MethodType, path: str) -> None:
        self._step(at, method, Probe.ATTRIBUTE, "__func__", f"{path}.__func__", WHOLE)
        owner = path.rpartition(".")[0] or "self"
        self._step(at, method, Probe.ATTRIBUTE, "__self__", owner, _uses_of_self(method.__func__))

    def _container(self, at: int, x: Any, path: str, uses: Uses) -> None:
        self._expect(self._add(Guard(Probe.TYPE, at, None, f"the type of {path}")), type(x), "same")
        attributes = {key for how, key in uses.steps if how is Probe.ATTRIBUTE}
        if not uses.whole and attributes <= _ADDERS:
            for (how, key), further in uses.steps.items():
                if how is Probe.ITEM and (not isinstance(x, dict) or key in x):
                    self._step(at, x, how, key, f"{path}[{key!r}]", further)
            return
        items = list(x.values() if isinstance(x, dict) else x)
        self.found[f"the length of {path}"] = len(x)
        if self._is_own_doing(f"the length of {path}", len(x)) and not any(
            map(_is_state, tree.leaves(items))
        ):
            return
        if isinstance(x, set) or (len(x) > LONG and all(isinstance(item, _PLAIN) for item in items)):
            self._test(at, functools.partial(_has_items, list(x), items), x)
            return
        self._expect(self._add(Guard(Probe.LENGTH, at, None, f"the length of {path}")), len(x), "equal")
        for key in list(x) if isinstance(x, dict) else range(len(x)):
            self._step(at, x, Probe.ITEM, key, f"{path}[{key!r}]", WHOLE)
        if _has_state(x):
            self._attributes(at, x, path, self._mentioned(x))

    def _object(self, at: int, x: Any, path: str, uses: Uses) -> None:
        if isinstance(x, np.ndarray):
            # An array that ops took directly is read on each call. One that only NumPy saw is a constant.
            if self._trace and not any(np.may_share_memory(x, lent) for lent in self._lent):
                self._test(at, functools.partial(_has_contents, x.shape, x.dtype, x.tobytes()), x)
            return
        if callable(x) and uses.whole:
            self._callable(x, path, at)
        if isinstance(x, ModuleType) and _is_library(x.__name__):
            return
        for (how, key), further in uses.steps.items():
            if how is Probe.ITEM:
                self._step(at, x, how, key, f"{path}[{key!r}]", further)
            elif _has_state(x) or isinstance(x, FunctionType):
                self._attribute(at, x, key, path, further)
            elif isinstance(x, Mapping):
                self._test(at, functools.partial(operator.eq, dict(x)), x)
        if uses.whole and _has_state(x):
            self._attributes(at, x, path, self._mentioned(x))

    def _mentioned(self, x: Any) -> Iterable[str]:
        """The attributes of an object that the code might read, having been handed all of it."""
        self._asked = True
        if tree.node_type(type(x)) is not None and not isinstance(x, tuple):
            fields = [each.name for each in dataclasses.fields(x)] if dataclasses.is_dataclass(x) else []
            return dict.fromkeys([*fields, *getattr(x, "__dict__", ()), *self._names.intersection(dir(x))])
        if not self._names.isdisjoint(("vars", "__dict__")):
            return [*getattr(x, "__dict__", ()), *self._names.intersection(dir(x))]
        return sorted(self._names.intersection(dir(x)))

    def _attributes(self, at: int, x: Any, path: str, names: Iterable[str]) -> None:
        for name in names:
            self._attribute(at, x, name, path, WHOLE)
            for base in type(x).__mro__[1:]:  # what `super()` would find
                if isinstance(inherited := vars(base).get(name), FunctionType):
                    self._callable(inherited, name)

    def _attribute(self, at: int, x: Any, name: str, path: str, uses: Uses) -> None:
        found = inspect.getattr_static(x, name, None)
        getter = getattr(found, "fget", None) or (
            found.func if isinstance(found, functools.cached_property) else None
        )
        if (
            isinstance(x, type)
            or not (getter or hasattr(found, "python_function"))
            or name in getattr(x, "__dict__", ())
        ):
            self._step(at, x, Probe.ATTRIBUTE, name, f"{path}.{name}", uses)
            return
        # A property or a staged method: do not run it, but look at what it reads.
        code = getter or found.python_function
        self._callable(code, f"{path}.{name}")
        self._visit(at, x, _uses_of_self(code))
        if getter and (uses.steps or uses.whole):
            for (how, key), _ in _uses_of_self(code).steps.items():
                if how is Probe.ATTRIBUTE and key != name and (id(x), id(key)) not in self._visited:
                    self._visited.add((id(x), id(key)))
                    self._attribute(at, x, key, path, WHOLE)

    def _callable(self, function: Any, path: str, at: int | None = None) -> None:
        if (id(function), 0) in self._visited:
            return
        self._visited.add((id(function), 0))
        if isinstance(function, functools.partial):
            at = self._anchor(loosely(function), path) if at is None else at
            for part in "func", "args", "keywords":
                self._step(at, function, Probe.ATTRIBUTE, part, f"{path}.{part}", WHOLE)
        elif isinstance(function, MethodType):
            self._callable(function.__func__, path)
            self._root(function.__self__, "self", _uses_of_self(function.__func__))
        elif isinstance(function, FunctionType) and not _is_library(function.__globals__.get("__name__")):
            self._code(function, path)
        elif isinstance(function, type):
            with contextlib.suppress(AttributeError):
                self._callable(function.__init__, path)  # type: ignore[misc]
        elif inspect.getattr_static(function, "__wrapped__", None) is not None:
            self._kept.append(function.__wrapped__)  # It may be made afresh, and its id must not come again.
            self._callable(self._kept[-1], path)
        elif at is None and _has_state(function):
            self._root(function, "self", WHOLE)

    def _code(self, function: FunctionType, path: str) -> None:
        reads = reads_of(function.__code__)
        self._names |= reads.names | (reads.globals.keys() & {"vars"})
        space = function.__globals__
        if names := [name for name in reads.globals if name in space]:
            at = self._anchor(lambda: space, "globals")
            prefix = "" if len(self.guards) == 1 else f"{space.get('__name__')}."
            for name in names:
                self._step(at, space, Probe.ITEM, name, prefix + name, reads.globals[name])
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            shown = name if name not in self.found else f"{name} in {path}"
            self._step(
                self._anchor(loosely(cell), shown),
                cell,
                Probe.CELL,
                None,
                shown,
                reads.locals.get(name, WHOLE),
            )
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            if not isinstance(default, _PLAIN):
                self._root(default, f"a default of {path}", WHOLE)


def _uses_of_self(function: Any) -> Uses:
    code = getattr(function, "__code__", None)
    if code is None or not code.co_argcount or hasattr(function, "__wrapped__"):
        return WHOLE
    return reads_of(code).locals.get(code.co_varnames[0]) or _UNUSED


_UNUSED = Uses()


def _is_state(x: Any) -> bool:
    return (
        not isinstance(x, _PLAIN)
        and not (isinstance(x, Array) and symbol_of(x))
        and not type(x).__module__.startswith("agog.")
    )


def _has_memory_of(old: Array, x: Array) -> bool:
    return x._address == old._address and x._spec is old._spec


def _has_items(keys: list[Any], items: list[Any], x: Any) -> bool:
    now = x.values() if isinstance(x, dict) else x
    return len(x) == len(items) and all(map(operator.is_, now, items)) and list(x) == keys


def _has_contents(shape: Any, dtype: Any, contents: bytes, x: Any) -> bool:
    return bool(x.shape == shape and x.dtype == dtype and x.tobytes() == contents)
