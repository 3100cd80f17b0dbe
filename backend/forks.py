"""Keeps a fork from copying a lock that another thread holds. The child would wait for it for ever.

It is in this layer because LLVM's locks are the lowest that need it.
"""

from __future__ import annotations

import importlib._bootstrap
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from agog.backend.system.process import at_fork

L = TypeVar("L", bound=Any)

IMPORT_SECONDS = 5.0  # after which a fork goes ahead, since the import may be waiting for the forking thread

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """`functools.cached_property` without the lock that it has in Python 3.11, one for all objects.

        Two threads may both compute the value. Both get the one that was stored first.
        """

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance: object, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


def free_at_fork(lock: L) -> L:
    """Have each fork wait for this re-entrant lock. Locks are taken in the reverse order of these calls."""
    at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


class ThreadLocks:
    """A re-entrant lock for each thread. No thread waits for another's, but a fork waits for them all."""

    def __init__(self) -> None:
        self._own, self._held = threading.local(), list[Any]()
        self._locks: weakref.WeakSet[Any] = weakref.WeakSet()
        self._adding = threading.RLock()
        at_fork(before=self._acquire, after_in_parent=self._release, after_in_child=self._release)

    @property
    def mine(self) -> Any:
        if not hasattr(self._own, "lock"):
            with self._adding:
                self._locks.add(lock := threading.RLock())
            self._own.lock = lock
        return self._own.lock

    def _acquire(self) -> None:
        self._hold(self._adding)  # It is released last, so two forks never share `_held`.
        for lock in list(self._locks):
            self._hold(lock)

    def _hold(self, lock: Any) -> None:
        lock.acquire()
        self._held.append(lock)

    def _release(self) -> None:
        held, self._held = self._held, []
        for lock in reversed(held):
            lock.release()


def _is_importing_elsewhere() -> bool:
    """Whether another thread is importing one of agog's modules, and so holds that module's lock."""
    locks = vars(importlib._bootstrap)["_module_locks"].copy()
    found = [reference() for name, reference in locks.items() if name.startswith("agog.")]
    return any(lock is not None and lock.owner not in (None, threading.get_ident()) for lock in found)


def _await_imports() -> None:
    """Much of the compiler is imported on first use. This is agog's last hook before a fork."""
    deadline = time.monotonic() + IMPORT_SECONDS
    while _is_importing_elsewhere() and time.monotonic() < deadline:
        time.sleep(0.001)


at_fork(before=_await_imports)
