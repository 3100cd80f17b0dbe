"""Cancellation managers: one call stops all the work that was submitted in a scope."""

from __future__ import annotations

import _thread
from collections.abc import Callable

from agog.runtime.context import context
from agog.runtime.executor.futures import changed
from agog.runtime.executor.nodes import Node
from agog.runtime.scope import Scope


class CancellationManager:
    """Stops the work that was submitted in its `scope`.

    After `cancel`, that work raises `ag.errors.CancelledError`, and so does all that depends on it, and any
    new work in the scope.

    Example:
        >>> manager = ag.CancellationManager()
        >>> with manager.scope():
        ...     (ag.ones(2) + 1).tolist()
        [2.0, 2.0]
        >>> manager.cancel()
        >>> manager.is_cancelled
        True
    """

    __module__ = "agog"

    def __init__(self) -> None:
        self._is_cancelled = False
        self._stops: dict[Node, Callable[[], None]] = {}  # how to stop each unfinished piece of work

    @property
    def is_cancelled(self) -> bool:
        """Whether `cancel` has been called. It cannot be undone."""
        return self._is_cancelled

    def scope(self) -> Scope:
        """A `with` block that puts this thread's work under this manager, as well as any outer ones."""
        return Scope(lambda: context.scope({"managers": (*context.managers, self)}))

    def cancel(self) -> None:
        """Drop the queued work, and stop what is running before its next kernel.

        A call that has begun to update Variables runs to its end, unless it is in a loop. Any thread may call
        this, and so may a signal handler.
        """
        self._is_cancelled = True
        # `changed` is the executors' lock. If this thread holds it, a signal handler has interrupted an
        # executor in mid-update. Another thread then does the cancelling, once the lock is free.
        if changed._is_owned():
            _thread.start_new_thread(self.cancel, ())
            return
        with changed:
            for stop in self._stops.copy().values():
                stop()
            changed.notify_all()
