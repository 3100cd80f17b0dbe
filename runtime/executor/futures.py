"""Tensors whose values are still being computed, and how to wait for them.

A *pending* tensor holds a `Future` in place of memory. Nothing is pushed to it when the work ends: it takes
on its value when it is next used, in `resolve`. So its copies on tapes and in queues need not be tracked. A
tensor whose work failed is *poisoned*: reading it raises that error.
"""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from agog.runtime.errors import CancelledError
from agog.runtime.executor.monitor import Monitor
from agog.runtime.native import loader
from agog.runtime.storage import Spec, Storage

# One lock guards every node, executor and cancellation manager, and whoever changes one notifies all. Work
# thus has one order across executors, so no two can wait for each other.
changed = Monitor()

Waiter: TypeAlias = Callable[[Sequence["Outcome"]], None]  # returns once they are all done


class Failure:
    """An error that may be raised many times, in many threads.

    It `is_seen` once it has been raised. Failures that are `part_of` the same one are all seen together.
    """

    is_exiting = False  # whether the process is exiting, and has dropped the queued work

    def __init__(self, error: BaseException) -> None:
        # A traceback leads to tensors, and a cycle through a tensor is never collected. So this one has
        # none, and only copies are raised.
        self.error, self._is_seen = _copy_of(error), False
        self.part_of: Failure | None = None

    @property
    def is_seen(self) -> bool:
        return (self.part_of or self)._is_seen

    def raised(self) -> BaseException:
        """Mark it as seen, and return a fresh exception to raise."""
        (self.part_of or self)._is_seen = True
        if self.is_exiting and isinstance(self.error, CancelledError) and threading.current_thread().daemon:
            return SystemExit()  # It ends the thread with no traceback.
        return _copy_of(self.error)


def _copy_of(error: BaseException) -> BaseException:
    cls = type(error)
    for make in (lambda: copy.copy(error), lambda: cls.__new__(cls)):
        with contextlib.suppress(Exception):  # Its __init__ may want other arguments than its `args`.
            twin: BaseException = make()  # type: ignore[no-untyped-call]
            twin.args = error.args
            vars(twin).update(
                {name: copy.copy(x) if name == "__notes__" else x for name, x in vars(error).items()}
            )
            return twin
    return error.with_traceback(None)


class Outcome:
    """Whether a node has ended, and its failure if it has one. `wait_for` blocks until it has ended."""

    __slots__ = ("failure", "is_done", "wait_for")

    def __init__(self, wait_for: Waiter) -> None:
        self.is_done, self.wait_for = False, wait_for
        self.failure: Failure | None = None


DONE = Outcome(lambda outcomes: None)  # for a future that computes its own value, when that is first read
DONE.is_done = True


class Future:
    """One result of a node, or the new value of a Variable that the node writes.

    A result's `value` is None until the node succeeds, and stays None if it fails. A Variable's is there from
    the start, as a private copy that the node writes, so a failure does not poison the Variable.
    """

    __slots__ = ("outcome", "value")

    def __init__(self, outcome: Outcome, value: Storage | None = None) -> None:
        self.outcome, self.value = outcome, value

    def tensor(self, spec: Spec) -> Any:
        """A pending tensor that stands for it."""
        return loader.borrow(spec.pending(), self, 0)


def is_pending(x: Storage) -> bool:
    return x._spec._resolved is not None


def _latest(x: Storage) -> tuple[Any, Future | None]:
    """A snapshot of `x` after all finished work on it; and its future, if unfinished or failed."""
    snapshot = value = loader.alias(x)
    future: Future | None = None
    while is_pending(value):
        future = loader.owner_of(value)
        assert future is not None
        if not future.outcome.is_done or future.value is None:
            break
        value, future = loader.alias(future.value), None
    if value is not snapshot:
        loader.replace(x, snapshot, value)
    return value, future


def resolve(x: Storage) -> Outcome | None:
    """Give `x` its value if that is ready, and return None. Else return the unfinished or failed outcome."""
    future = _latest(x)[1] if is_pending(x) else None
    return None if future is None else future.outcome


def resolved_value(x: Storage) -> Any:
    """A snapshot of `x`, once the work that was submitted on it so far is done. Raises if it is poisoned."""
    value, future = _latest(x)
    if future is None:
        return value
    while future is not None:
        outcome = future.outcome
        if not outcome.is_done:
            outcome.wait_for([outcome])
        elif future.value is None:
            assert outcome.failure is not None
            raise outcome.failure.raised()
        value, future = _latest(value)
    resolve(x)
    return value
