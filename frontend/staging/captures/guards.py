"""Guards: checks that what a trace read from outside is still as it needs it.

`check` runs them in Python, and `add_to_entry` encodes them for the native fast path.
"""

from __future__ import annotations

import enum
import functools
import operator
import reprlib
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from agog.frontend.dispatch.host_numbers import can_vary, current
from agog.frontend.dispatch.statics import static_key
from agog.frontend.tensor import Array
from agog.ir.dtypes import DType
from agog.runtime.callee import DispatchEntry
from agog.runtime.native.structs import Accessor, Test

_SIMPLE = type(None), float, complex, str, bytes, range, enum.Enum, np.generic, DType

ACCESSORS: dict[Accessor, Callable[[Any, Any], Any]] = {
    Accessor.CELL: lambda cell, _: cell.cell_contents,
    Accessor.ATTRIBUTE: getattr,
    Accessor.ITEM: operator.getitem,
    Accessor.CONTAINS: operator.contains,
    Accessor.LENGTH: lambda x, _: len(x),
    Accessor.CODE: lambda function, _: function.__code__,
    Accessor.CALL: lambda x, key: key(x),
}

NOTHING: Any = object()  # what a guard reads if the access raises


def weak_reference(x: Any) -> Callable[[], Any]:
    """A weak reference if `x` takes one, so that a trace does not keep its captures' owners alive."""
    try:
        return weakref.ref(x)
    except TypeError:
        return lambda: x


class WeakKey(weakref.ref[Any]):
    """The key of an item, if the guard must not keep it alive: a Variable in a table of state, say."""


def show(x: Any) -> str:
    """A few words for a message. A user's own `__repr__` may be slow, so it is not called."""
    cls = type(x)
    if issubclass(cls, Array | np.ndarray):
        return f"a {x.dtype}{list(x.shape)} {cls.__name__}"
    if cls is tuple and len(x) <= 8:
        return f"({', '.join(map(show, x))}{',' * (len(x) == 1)})"
    is_simple = issubclass(cls, _SIMPLE) or (issubclass(cls, int) and x.bit_length() < 1024)
    return "nothing" if x is NOTHING else reprlib.repr(x) if is_simple else f"<{cls.__name__} at {id(x):#x}>"


def is_equal(expected: Any, x: Any) -> bool:
    return type(x) is type(expected) and bool(static_key(x) == static_key(expected))


class Guard(NamedTuple):
    """One access, made on the value that the guard at index `source` read, and a test of the result.

    The key of a root is a reference to the value, and that of an argument is its name. `expected` is a
    reference to the value for SAME, the value for EQUAL, the class for TYPE, and a guard's index for ALIAS.
    """

    accessor: Accessor
    source: int
    key: Any
    test: Test
    expected: Any
    path: str
    shown: str

    def read(self, values: Sequence[Any], arguments: Mapping[str, Any]) -> Any:
        if self.accessor is Accessor.ROOT:
            return NOTHING if (value := self.key()) is None else value
        if self.accessor is Accessor.ARGUMENT:
            return arguments[self.key]
        if (source := values[self.source]) is NOTHING:
            return NOTHING
        try:
            return ACCESSORS[self.accessor](source, self.key() if type(self.key) is WeakKey else self.key)
        except Exception:  # Whatever user code raises here, the value is gone.
            return NOTHING

    def holds(self, value: Any, values: Sequence[Any]) -> bool:
        if value is NOTHING or self.test is Test.FAILS:
            return value is NOTHING and self.test is Test.FAILS
        match self.test:
            case Test.SAME:
                return value is self.expected() and (
                    value is not None or type(self.expected) is not weakref.ref
                )
            case Test.EQUAL:
                return value is self.expected or is_equal(self.expected, current(value))
            case Test.TYPE:
                return type(value) is self.expected
            case Test.ALIAS:
                return value is values[self.expected]
        return True

    @property
    def is_dead(self) -> bool:
        """Whether it can never hold again, because the object that it needs has died."""
        is_by_key = self.accessor is Accessor.ROOT or type(self.key) is WeakKey
        reference = self.key if is_by_key else self.expected
        return isinstance(reference, weakref.ref) and reference() is None


class Change(NamedTuple):
    """Why a trace does not serve a call, for the warning about retraces."""

    path: str
    old: str = ""
    new: str = ""


class StaleError(Exception):
    """Another thread changed a call's Python state between its guards and its plan."""


def check(guards: Sequence[Guard], arguments: Mapping[str, Any]) -> list[Any] | Change:
    """The value that each guard reads, or the first change if a guard fails."""
    values: list[Any] = []
    for guard in guards:
        value = guard.read(values, arguments)
        if not guard.holds(value, values):
            is_hidden = type(guard.key) is functools.partial and value is False
            return Change(guard.path, guard.shown, "other contents" if is_hidden else show(value))
        values.append(value)
    return values


def changed_numbers(guards: Sequence[Guard], arguments: Mapping[str, Any]) -> list[str]:
    """The paths that had a number, a tuple of plain values or an array's elements, and now have others."""
    values: list[Any] = []
    paths = []
    for guard in guards:
        value = guard.read(values, arguments)
        if guard.holds(value, values):
            values.append(value)
            continue
        values.append(NOTHING)
        is_number = guard.test is Test.EQUAL and all(
            can_vary(x) or type(x) is tuple for x in (value, guard.expected)
        )
        is_array = type(guard.key) is functools.partial or (
            guard.test is Test.SAME and type(value) is np.ndarray
        )
        if is_number or is_array:
            paths.append(guard.path)
    return paths


def shifted(guards: Sequence[Guard], by: int) -> list[Guard]:
    """The guards, to be checked after `by` others."""
    return [
        x._replace(source=x.source + by, expected=x.expected + by if x.test is Test.ALIAS else x.expected)
        for x in guards
    ]


def add_to_entry(
    guards: Sequence[Guard], values: Sequence[Any], positions: Mapping[str, int], entry: DispatchEntry
) -> None:
    """Encode guards that have just read these values, and renumber those that the entry has as `passed`.

    A guard whose value cannot change is left out if it has no test, and others read from its address.
    """
    needed = {*entry.passed, *(guard.expected for guard in guards if guard.test is Test.ALIAS)}
    constants: set[int] = set()
    numbers: dict[int, int] = {}
    words: list[int] = []
    for at, (guard, value) in enumerate(zip(guards, values, strict=True)):
        accessor, source, key, test = guard[:4]
        if type(key) is WeakKey:
            entry.depend_on(key := key())
        if _is_constant(guard, values, constants, positions):
            constants.add(at)
            if accessor in (Accessor.ROOT, Accessor.ARGUMENT):
                entry.depend_on(value)
            if test is Test.NONE and at not in needed:
                continue
            accessor, key = Accessor.ROOT, value
        if accessor in (Accessor.ROOT, Accessor.ARGUMENT):
            source, owner = positions[key] if accessor is Accessor.ARGUMENT else 0, 0
        else:
            source, owner = (0, id(values[source])) if source in constants else (numbers[source], 0)
        if test in (Test.SAME, Test.EQUAL):
            entry.depend_on(value)
        expected = (
            numbers[guard.expected]
            if test is Test.ALIAS
            else id(guard.expected if test is Test.TYPE else value)
        )
        compare = functools.partial(is_equal, guard.expected) if test is Test.EQUAL else None
        entry.held.append(compare)
        numbers[at] = len(numbers)
        words += accessor, source, owner, id(key), test, 0 if test is Test.FAILS else expected, id(compare)
    entry.guards, entry.passed = words, [numbers[at] for at in entry.passed]
    entry.held.append(guards)


def _is_constant(
    guard: Guard, values: Sequence[Any], constants: set[int], positions: Mapping[str, int]
) -> bool:
    """Whether it reads a root or a default argument, or the closure or a cell of such a function."""
    if guard.accessor in (Accessor.ROOT, Accessor.ARGUMENT):
        return guard.accessor is Accessor.ROOT or guard.key not in positions
    if guard.source not in constants:
        return False
    owner = values[guard.source]
    if type(owner) is FunctionType:
        return guard.accessor is Accessor.ATTRIBUTE and guard.key == "__closure__"
    return type(owner) is tuple and guard.accessor is Accessor.ITEM and type(owner[guard.key]) is CellType
