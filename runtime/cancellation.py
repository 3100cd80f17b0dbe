"""Cancellation managers: one call stops all the work that was submitted in a scope."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager

from agog.runtime.context import context
from agog.runtime.nodes import Node
from agog.runtime.promises import changed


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

    def scope(self) -> AbstractContextManager[None]:
        """Put what this thread submits inside under this manager, as well as under any outer one."""
        return context.scope(lambda: {"managers": (*context.managers, self)})

    def cancel(self) -> None:
        """Drop the queued work, and stop what is running at its next kernel. Any thread may call it."""
        with changed:
            self._is_cancelled = True
            for stop in self._stops.copy().values():
                stop()
            changed.notify_all()
