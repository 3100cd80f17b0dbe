"""A lock with a condition variable, which Ctrl-C cannot leave in a wrong state.

`threading.Condition` takes and drops its lock in Python code, where a KeyboardInterrupt may come between any
two calls. The lock then stays held for good, or a waiter is never woken.
"""

from __future__ import annotations

import _thread
import math
import time
from collections.abc import Callable

from agog.runtime.python.version import RLock

SIGNAL_SECONDS = 0.1  # between looks for Ctrl-C


def _pass(gate: _thread.LockType, deadline: float) -> bool:
    """A function of its own: in Python 3.14, Ctrl-C at a loop's jump can skip a `finally` around it."""
    while (left := deadline - time.monotonic()) > 0:
        if gate.acquire(timeout=min(left, SIGNAL_SECONDS)):
            return True
    return False


class Monitor(RLock):  # type: ignore[misc]
    """A re-entrant lock. Hold it to call any of these methods."""

    def __init__(self) -> None:
        self.gates: set[_thread.LockType] = set()  # a closed one for each thread that waits

    def wait(self, timeout: float | None = None) -> bool:
        """Let go of the lock until `notify_all`. False if the time ran out first.

        It returns to Python now and then, to run the handlers of signals. One that comes just before the
        thread blocks, or is delivered to another thread, does not interrupt `acquire`.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        gate, saved = _thread.allocate_lock(), list[object]()
        gate.acquire()
        try:
            self.gates.add(gate)
            saved.extend(map(RLock._release_save, [self]))  # One call both lets go and notes that it did.
            return _pass(gate, deadline)
        finally:
            if saved:
                self._acquire_restore(saved[0])
            self.gates.discard(gate)

    def wait_for(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        while not condition():
            left = None if deadline is None else deadline - time.monotonic()
            if left is not None and left <= 0:
                return
            self.wait(left)

    def notify_all(self) -> None:
        if self.gates:
            gates = list(self.gates)
            list(map(_thread.LockType.release, filter(_thread.LockType.locked, gates)))  # all, or none
