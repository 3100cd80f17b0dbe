"""How agog's own code, which is not observed, tells an open trace what it does with the user's objects."""

from __future__ import annotations

from typing import Any, TypeVar

from agog.runtime.context import context
from agog.runtime.python import stepping

T = TypeVar("T")


def note_read(*trees: Any) -> None:
    """Every node and leaf of these trees is read."""
    if (observer := stepping.current.stepper) is not None:
        observer.read(trees)


def note_kept(*objects: Any) -> None:
    """The graph keeps these, such as a callback, and so is tied to all that they hold."""
    if context.trace is not None:
        context.trace.outermost.python_code += objects


def note_error(name: str, error: type[BaseException]) -> None:
    """The op with this name, which was just traced, may raise an error of this class when it runs."""
    if (observer := stepping.current.stepper) is not None:
        observer.may_raise(name, error)


def note_callback(function: Any) -> None:
    """The graph will call this function when it gets to this point."""
    if (observer := stepping.current.stepper) is not None:
        observer.calls_back(function)


def converted(function: T) -> T:
    """What to call in place of a function of the user's, so that its control flow may be on traced values."""
    trace = context.trace
    return function if trace is None or trace.converter is None else trace.converter.converted(function)


def note_once(what: str) -> None:
    """What comes next must run as often as in plain Python, so a loop around it has to unroll if it can."""
    if context.trace is not None and context.trace.converter is not None:
        context.trace.converter.keep_in_python(what)
