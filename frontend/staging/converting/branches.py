"""Runs an `if` or a conditional expression: as Python does, or as a `Fork` if its test is traced."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType, MethodType
from typing import TYPE_CHECKING, Any

from agog.frontend.control import loop_numbers
from agog.frontend.control.bounds import DATA
from agog.frontend.control.loop_numbers import is_python_number
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.padded import Padded
from agog.frontend.errors import TraceError
from agog.frontend.staging.captures.kinds import lookup
from agog.frontend.staging.captures.libraries import is_users
from agog.frontend.staging.converting.instructions import as_tensor, is_run_time
from agog.frontend.staging.converting.paths.places import footprints
from agog.frontend.staging.converting.paths.regions import Site
from agog.frontend.staging.observing import steps
from agog.frontend.staging.observing.observer import call_in_footprints
from agog.frontend.tensor import Tensor
from agog.ir.dtypes import boolean
from agog.runtime.context import context
from agog.runtime.python import stepping

if TYPE_CHECKING:
    from agog.frontend.staging.converting.fork import Fork


def is_converting() -> bool:
    """It is not in `ag.init_scope()`, in a callback, or in a generator that outlives the trace."""
    observer = stepping.current.stepper
    return observer is not None and observer.is_active and context.trace.converter is not None


def truth(x: Any) -> Any:
    """`bool(x)`: a Python bool, or a tensor that stands for one."""
    if type(x) is bool or not is_converting():
        return bool(x)
    if is_users(method := lookup(type(x), "__bool__")):
        given = call_in_footprints(footprints(), MethodType(method, x), (), {})
        if type(given) is not bool and not (is_python_number(given) and given.dtype is boolean):
            raise TypeError(f"__bool__ should return bool, returned {type(given).__name__}")
        return given
    if not is_run_time(x := as_tensor(x)) or type(x) is Padded:
        for footprint in footprints():
            steps.test(footprint, x)
        return bool(x)
    numbers = loop_numbers.of_trace()
    if (bounds := numbers.bounds(x)) and x.dtype is boolean:
        return x
    if x.size != 1:
        raise ValueError(f"bool() needs a tensor of one element, not one of shape {x.shape}")
    with context.scope({"is_muted": True}):
        x = x if (exact := numbers.exact(x)) is None else exact
        x = library.reshape(x, ()) if x.shape or x._marks else x
        return numbers.shown(x if x.dtype is boolean else x != 0, bounds or DATA)


def fork(flag: Tensor, site: Site, frame: FrameType | None) -> Fork:
    """Start the first path of a traced test."""
    from agog.frontend.staging.converting.fork import Fork  # A trace whose tests are all Python's needs none.

    return Fork(flag, site, frame)


class Branches:
    """Runs an `if` statement with this many `arms`, each in a `with` block.

    Attributes:
        is_open: Whether the next arm may run.
    """

    def __init__(self, site: tuple[Any, ...], arms: int) -> None:
        self._site, self._arms, self.is_open = site, arms, True
        self._forks: list[Fork] = []
        self._is_on_first_path = False

    def takes(self, test: Any) -> bool:
        if type(flag := truth(test)) is bool:
            self.is_open = not flag
            return flag
        self._forks.append(fork(flag, Site(*self._site), sys._getframe(1)))
        self._is_on_first_path = True
        return True

    def __enter__(self) -> None:
        self._arms -= 1

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> bool:
        if not self._forks:
            return False
        if self._is_on_first_path:
            self._is_on_first_path = False
            try:
                self._forks[-1].turn(sys._getframe(1), error)
                error = None
            except BaseException as refusal:
                error = refusal
                self._forks.pop()
        if error is not None or not (self.is_open and self._arms):
            self.is_open = False
            self._join(error)
        return True

    def _join(self, error: BaseException | None) -> None:
        """End each second path that is open, from the innermost."""
        while self._forks:
            try:
                self._forks.pop().join(error)
                error = None
            except BaseException as raised:
                error = raised
        if error is not None:
            raise unswallowable(error)


def unswallowable(error: BaseException) -> BaseException:
    """If it is a refusal, the user's code must not be able to catch it and go on."""
    if isinstance(error, TraceError):
        context.trace.swallowed = context.trace.swallowed or error
    return error


def choose(test: Any, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """`first() if test else second()`."""
    if type(flag := truth(test)) is bool:
        return first() if flag else second()
    paths = fork(flag, Site("if"), None)
    try:
        return paths.choose(first, second)
    except TraceError as error:
        raise unswallowable(error) from error.__cause__
