"""What converted code calls. On Python's own values, each does what the syntax that it replaces would."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from agog.frontend.staging.converting import raising, sequences
from agog.frontend.staging.converting.branches import Branches, choose, is_converting, truth
from agog.frontend.staging.converting.instructions import is_run_time
from agog.frontend.staging.converting.loops import Finite, Loop
from agog.frontend.staging.converting.paths.places import footprints
from agog.frontend.staging.observing.observer import call_in_footprints
from agog.runtime.context import context

__all__ = ["Branches", "Loop", "choose", "truth"]

Thunk = Callable[[], Any]


def negation(x: Any) -> Any:
    flag = truth(x)
    return not flag if type(flag) is bool else flag ^ True


def both(x: Any, second: Thunk) -> Any:
    """`x and second()`."""
    flag = truth(x)
    return choose(flag, second, lambda: False if x is flag else x)


def either(x: Any, second: Thunk) -> Any:
    flag = truth(x)
    return choose(flag, lambda: True if x is flag else x, second)


def chain(left: Any, compare: Callable[[Any, Any], Any], right: Any, *links: Any) -> Any:
    """`a < b < c`. Each further link is a comparison, and a thunk for its right operand."""
    result = compare(left, right)
    return both(result, lambda: chain(right, links[0], links[1](), *links[2:])) if links else result


def is_among(x: Any, items: Sequence[Any]) -> Any:
    """`x in (a, b)`."""
    if not is_converting():
        return x in items
    if not any(map(is_run_time, (x, *items))):
        return call_in_footprints(footprints(), operator.contains, (items, x), {})
    found: Any = False
    for item in items:
        found = found | truth(x is item or x == item)
    return found


def sequence(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """A call of `range`, `zip` or the like, in the head of a `for`."""
    if not is_converting():
        return function(*args, **keywords)
    if (found := sequences.of_call(function, args, keywords)) is not None:
        return found
    given = [x.iterator if type(x) is Finite else x for x in args]
    result = call_in_footprints(footprints(), function, given, keywords)
    is_builtin = any(function is each for each in (zip, enumerate, reversed))
    return (
        Finite(result)
        if is_builtin and all(map(Finite.is_known, args[: 1 if function is enumerate else None]))
        else result
    )


def exception(cls: Any, make: Any) -> Any:
    return raising.exception(cls, make) if is_converting() and context.trace.converter.regions else make()
