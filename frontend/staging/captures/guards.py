"""Guards: checks that the captures of a trace are unchanged.

`check` runs them in Python, and `add_to_entry` encodes them for the native fast path.
"""

from __future__ import annotations

import enum
import operator
import reprlib
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from agog.frontend.dispatch.statics import static_key
from agog.frontend.tensor import Array
from agog.ir.dtypes import DType
from agog.runtime.callee import DispatchEntry
from agog.runtime.native.structs import Accessor

_SIMPLE = type(None), float, complex, str, bytes, range, enum.Enum, np.generic, DType

_ACCESSORS: dict[Accessor, Callable[[Any, Any], Any]] = {
    Accessor.CELL: lambda cell, _: cell.cell_contents,
    Accessor.ATTRIBUTE: getattr,
    Accessor.ITEM: operator.getitem,
    Accessor.TYPE: lambda x, _: type(x),
    Accessor.LENGTH: lambda x, _: len(x),
    Accessor.CALL: lambda x, key: key(x),
}


def apply_accessor(accessor: Accessor, source: Any, key: Any) -> Any:
    return _ACCESSORS[accessor](source, key)


def weak_reference(x: Any) -> Callable[[], Any]:
    """A weak reference if `x` takes one, so that a trace does not keep its captures' owners alive."""
    try:
        return weakref.ref(x)
    except TypeError:
        return lambda: x


def show(x: Any) -> str:
    """A few words for a message. A user's own `__repr__` may be slow, so it is not called."""
    cls = type(x)
    if issubclass(cls, Array | np.ndarray):
        return f"a {x.dtype}{list(x.shape)} {cls.__name__}"
    is_simple = issubclass(cls, _SIMPLE) or (issubclass(cls, int) and x.bit_length() < 1024)
    return reprlib.repr(x) if is_simple else f"<{cls.__name__} at {id(x):#x}>"


@dataclass
class Guard:
    """One access, made on the value that the guard at index `source` read, and a test of the result.

    The value must be the `same` object as was `expected`, or an `equal` one. With the test "none", it is only
    read for later guards. The key of a root is a reference to the value, or the index of a static argument.
    """

    accessor: Accessor
    source: int
    key: Any
    path: str
    test: Literal["none", "same", "equal"] = "none"
    expected: Callable[[], Any] = lambda: None
    shown: str = ""

    def holds(self, value: Any) -> bool:
        if self.test == "same":
            return value is self.expected() and value is not None  # A dead reference gives None.
        return self.test == "none" or static_key(value) == static_key(self.expected())


class Change(NamedTuple):
    """A capture that has changed.

    `may_return` says that it could take its old value again, so that the old trace is worth keeping.
    """

    path: str
    old: str
    new: str
    may_return: bool


def check(guards: Sequence[Guard], statics: Sequence[Any]) -> list[Any] | Change:
    """The value that each guard reads, or the first change if a guard fails."""
    values: list[Any] = []
    for guard in guards:
        try:
            if guard.accessor is Accessor.ROOT:
                value = statics[guard.key] if isinstance(guard.key, int) else guard.key()
            else:
                value = apply_accessor(guard.accessor, values[guard.source], guard.key)
        except Exception:  # Whatever user code raises here, the capture is gone.
            return Change(guard.path, guard.shown, "nothing", False)
        if not guard.holds(value):
            if guard.accessor is Accessor.CALL:
                return Change(guard.path, guard.shown, "other contents", False)
            old = guard.expected()  # If it is an array, only the old trace may be keeping it alive.
            is_alive = old is not None and not issubclass(type(old), Array | np.ndarray)
            return Change(guard.path, guard.shown, show(value), guard.test == "equal" or is_alive)
        values.append(value)
    return values


def add_to_entry(guards: Sequence[Guard], values: Sequence[Any], entry: DispatchEntry) -> None:
    """Make the fast path check that each guard reads the identical object that it read just now."""
    words: list[int] = []
    for guard, value in zip(guards, values, strict=True):
        expected = value if guard.accessor is Accessor.LENGTH else 0 if guard.test == "none" else id(value)
        words += (
            guard.accessor,
            guard.source,
            id(value if guard.accessor is Accessor.ROOT else guard.key),
            expected,
        )
        if guard.test != "none" or guard.accessor is Accessor.ROOT:
            entry.depend_on(value)
    entry.guards = words
    entry.held.append(guards)
