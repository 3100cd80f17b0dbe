"""What converted code calls. On Python's own values, each does what the syntax that it replaces would."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Hashable
from typing import Any

from agog.frontend.control.loop_numbers import is_python_number
from agog.frontend.errors import TraceError
from agog.frontend.staging.converting import raising, sequences
from agog.frontend.staging.converting.branches import Branches, choose, is_converting, truth
from agog.frontend.staging.converting.instructions import is_run_time
from agog.frontend.staging.converting.loops import Finite, Loop
from agog.frontend.staging.converting.paths.places import footprints
from agog.frontend.staging.observing.observer import call_in_footprints
from agog.frontend.staging.observing.unrolling import MOST_UNROLLED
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


def is_among(x: Any, items: Any, plain: Callable[[Any, Any], Any]) -> Any:
    """`x in items`, which `plain` computes."""
    if not is_converting():
        return plain(x, items)
    is_number = is_python_number(x)
    if type(items) is range and is_number and x.dtype.kind in "bi":
        low, high = sorted((items[0], items[-1])) if items else (1, 0)
        return (low <= x) & (x <= high) & ((x - low) % items.step == 0)
    is_listed = type(items) in (tuple, list) and any(map(is_run_time, (x, *items)))
    if not (is_listed or (type(items) in (set, frozenset) and is_number)):
        return plain(x, items)
    found: Any = False
    for item in call_in_footprints(footprints(), tuple, (items,), {}):
        found = found | truth(x is item or x == item)
    return found


def is_same(a: Any, b: Any, plain: Callable[[Any, Any], Any]) -> Any:
    """`a is b`, which `plain` computes."""
    if is_converting() and type(b) is bool and is_python_number(a):
        return a.dtype.kind == "b" and a == b
    if is_converting() and (flag := context.trace.converter.origins.are_same(a, b)) is not None:
        return truth(flag)
    return plain(a, b)


def fold(key: Hashable, name: str, function: Any, plain: Thunk, loop: Any, given: Thunk) -> Any:
    """`sum` or the like of a comprehension. It is the `plain` call, unless that cannot be traced."""
    if not is_converting() or function is not vars(builtins)[name]:
        return plain()
    converter = context.trace.converter
    if key in converter.folded:
        return loop(function, *given())
    try:
        return plain()
    except TraceError:
        converter.folded.add(key)
        raise


def collect(plain: Callable[[Any], Any], loop: Any, items: Any, *targets: Any) -> Any:
    """A list comprehension. A long one runs as a `for` statement, which may be rolled."""
    rows = sequences.rows_of(items) if is_converting() else None
    if rows is not None and rows.is_static and rows.length > MOST_UNROLLED:
        return loop(items, *targets)
    return plain(items.iterator if type(items) is Finite else items)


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
