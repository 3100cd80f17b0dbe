"""Hooks that deal with queued work when the process forks or exits. Importing this module registers them."""

from __future__ import annotations

import atexit
import sys

from agog.backend.system.process import at_fork
from agog.runtime.executor import overlap
from agog.runtime.executor.executor import Executor, busy, uncleared
from agog.runtime.executor.futures import Failure, changed
from agog.runtime.executor.nodes import Node

PATIENCE_SECONDS = 5.0  # At exit, how long to go on waiting while no node finishes.


def _running() -> list[Node]:
    return [node for executor in busy for node in executor._started.values()]


def _before_fork() -> None:
    """Wait for any update in place, so that the child finds no Variable half written.

    A plan with a host call or a loop never updates in place, so this waits for none that could be endless.
    """
    changed.acquire()
    Executor._forks += 1
    changed.wait_for(lambda: not any(node.may_update_in_place for node in _running()))


def _in_parent() -> None:
    Executor._forks -= 1
    changed.notify_all()
    changed.release()


def _in_child() -> None:
    """Cancel the unfinished work, since the threads that would have done it stayed with the parent."""
    changed.gates.clear()
    overlap.waiting.clear()
    uncleared.clear()  # The parent reports them.
    Executor._forks = 1
    for executor in list(busy):
        for node in executor._unfinished():
            cause = ": the process forked first. Call ag.async_wait() before a fork"
            executor._end(node, Failure(node.cancellation(cause)))
    _in_parent()


def _at_exit() -> None:
    """Run queued work as far as its last host call, since nothing else of it could be observed any more.

    Then cancel the rest, and print the errors that nothing has raised.
    """
    with changed:
        seen = [node.outcome for each in busy for node in each._unfinished() if node.calls_host]
        while not all(outcome.is_done for outcome in seen) and changed.wait(PATIENCE_SECONDS):
            pass
        Failure.is_exiting = True
        for executor in list(busy):
            executor._abandon(" at exit")
        changed.wait_for(lambda: all(node.calls_host for node in _running()), PATIENCE_SECONDS)
    for failure in dict.fromkeys(uncleared):
        if not failure.is_seen:
            print(f"agog: nothing waited for this async error: {failure.error!r}", file=sys.stderr)


at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
atexit.register(_at_exit)
