"""Cancellation managers: one call stops all the work that was submitted in a scope."""

from __future__ import annotations

import _thread
from collections.abc import Callable

from agog.runtime.context import context
from agog.runtime.executor.futures import changed
from agog.runtime.executor.nodes import Node
from agog.runtime.scope import Scope


class CancellationManager:
    """After `cancel`, work that was submitted in its `scope` raises `ag.errors.CancelledError`."""

    __module__ = "agog"

    def __init__(self) -> None:
        self._is_cancelled = False
        self._stops: dict[Node, Callable[[], None]] = {}  # for each unfinished node

    @property
    def is_cancelled(self) -> bool:
        """Whether `cancel` has been called. That is for good."""
        return self._is_cancelled

    def scope(self) -> Scope:
        """Put what this thread submits inside under this manager, as well as under any outer one."""
        return Scope(lambda: context.scope({"managers": (*context.managers, self)}))

    def cancel(self) -> None:
        """Drop the queued work, and stop what is running at its next kernel. Any thread may call it,
        and so may a signal handler."""
        self._is_cancelled = True
        if changed._is_owned():  # A handler has interrupted an executor, which must finish what it began.
            _thread.start_new_thread(self.cancel, ())
            return
        with changed:
            for stop in self._stops.copy().values():
                stop()
            changed.notify_all()
