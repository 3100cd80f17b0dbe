"""Guards: what a trace assumed about its captures, in a form that Python and the fast path both check."""

from __future__ import annotations

import operator
import reprlib
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from agog.frontend.statics import static_key
from agog.frontend.tensor import Array
from agog.runtime.callee import Route
from agog.runtime.native.structs import Probe

_PROBES: dict[Probe, Callable[[Any, Any], Any]] = {
    Probe.ROOT: lambda _, key: key(),
    Probe.CELL: lambda cell, _: cell.cell_contents,
    Probe.ATTRIBUTE: getattr,
    Probe.ITEM: operator.getitem,
    Probe.TYPE: lambda x, _: type(x),
    Probe.LENGTH: lambda x, _: len(x),
    Probe.CALL: lambda x, key: key(x),
}


def probe(how: Probe, source: Any, key: Any) -> Any:
    return _PROBES[how](source, key)


def loosely(x: Any) -> Callable[[], Any]:
    """A weak reference if `x` takes one, so that a trace does not keep its captures' owners alive."""
    try:
        return weakref.ref(x)
    except TypeError:
        return lambda: x


def show(x: Any) -> str:
    if isinstance(x, Array) or (hasattr(x, "__array_interface__") and x.shape):
        return f"a {x.dtype}{list(x.shape)} {type(x).__name__}"
    return reprlib.repr(x)


@dataclass
class Guard:
    """One look, from the value of the guard numbered `source`. The key of a root is a reference to it.

    The value must be the `same` object as was `expected`, or an `equal` one, or it is only a `step`.
    """

    probe: Probe
    source: int
    key: Any
    path: str
    test: Literal["step", "same", "equal"] = "step"
    expected: Callable[[], Any] = lambda: None
    shown: str = ""

    def holds(self, value: Any) -> bool:
        if self.test == "same":
            return value is self.expected()
        return self.test == "step" or static_key(value) == static_key(self.expected())


class Change(NamedTuple):
    """A capture that is no longer what it was. If it `is_plain`, it may well become that again."""

    path: str
    old: str
    new: str
    is_plain: bool


def check(guards: Sequence[Guard]) -> list[Any] | Change:
    """The value of each guard, or the first change."""
    values: list[Any] = []
    for guard in guards:
        try:
            value = probe(guard.probe, values[guard.source] if values else None, guard.key)
        except Exception:  # Whatever user code raises here, the capture is gone.
            return Change(guard.path, guard.shown, "nothing", False)
        if not guard.holds(value):
            is_call = guard.probe is Probe.CALL
            new = "other contents" if is_call else show(value)
            return Change(guard.path, guard.shown, new, guard.test == "equal" and not is_call)
        values.append(value)
    return values


def add_to_route(guards: Sequence[Guard], values: Sequence[Any], route: Route) -> None:
    """Have the fast path check that each guard finds the very object that it found now."""
    words: list[int] = []
    for guard, value in zip(guards, values, strict=True):
        expected = value if guard.probe is Probe.LENGTH else 0 if guard.test == "step" else id(value)
        words += guard.probe, guard.source, id(value if guard.probe is Probe.ROOT else guard.key), expected
        if guard.test != "step" or guard.probe is Probe.ROOT:
            route.depend_on(value)
    route.guards = words
    route.held.append(guards)
