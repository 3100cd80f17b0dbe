"""`Executor`: a queue of nodes, and a thread that starts them in order while there are any.

The lock `futures.changed` guards all executors. A node is queued, then started, then ended. An error ends
every queued node with it, and is kept until it is cleared. A cancellation ends only the node and those that
depend on it.
"""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Callable, Sequence

from agog.runtime.devices.device import await_gpus
from agog.runtime.errors import CancelledError
from agog.runtime.executor import overlap
from agog.runtime.executor.futures import Failure, Outcome, changed
from agog.runtime.executor.nodes import Node, Results
from agog.runtime.locations import user_location
from agog.runtime.native import loader

MAX_PENDING = 16_384
IDLE_SECONDS = 1.0  # after which the thread ends

busy: set[Executor] = set()  # those with unfinished nodes
# The latest errors. They outlive their executors, so that one which nothing raised can be shown at exit.
uncleared: collections.deque[Failure] = collections.deque(maxlen=64)


class Executor:
    """A queue that runs ops in order. Threads use it through `ag.executor_scope`.

    Args:
        asynchronous: Whether calls return at once, and their work runs on the executor's own thread.
        max_pending: How many calls may be unfinished before a new one waits for room. None means 16,384.

    Raises:
        ValueError: If `max_pending` is not None or an int of at least 1.

    Example:
        >>> executor = ag.Executor(max_pending=8)
        >>> with ag.executor_scope(executor):
        ...     y = ag.ones(2) + 1
        >>> executor.wait()
        >>> executor
        <Executor, async, 0 pending>
    """

    __module__ = "agog"

    _forks = 0  # No node may start while a thread is forking.
    _is_enqueuing = False  # Only a signal handler or a finalizer can find it true, with the lock held.

    def __init__(self, asynchronous: bool = True, max_pending: int | None = None) -> None:
        if max_pending is not None and (type(max_pending) is not int or max_pending < 1):
            raise ValueError(f"max_pending must be None or an int of at least 1, not {max_pending!r}")
        self._asynchronous, self._max_pending = bool(asynchronous), max_pending or MAX_PENDING
        self._queued: collections.OrderedDict[int, Node] = collections.OrderedDict()  # by id
        self._started: dict[int, Node] = {}
        self._failure: Failure | None = None  # refuses new work until it is cleared
        self._cancelled: Failure | None = None  # for the next wait to report
        self._thread: threading.Thread | None = None
        self._is_shut_down = False

    @property
    def asynchronous(self) -> bool:
        """Whether `ag.executor_scope` turns async mode on."""
        return self._asynchronous

    def __repr__(self) -> str:
        state = "shut down" if self._is_shut_down else f"{self._pending} pending"
        return f"<Executor, {'async' if self._asynchronous else 'sync'}, {state}>"

    def wait(self) -> None:
        """Wait for all that was submitted so far.

        If any of it failed, this raises that error, and does so on every call until `clear_error`.

        Raises:
            CancelledError: Once, if any of it was cancelled.
        """
        with changed:
            failures, self._cancelled = self._drain(), None
        if failures:
            raise failures[0].raised()
        await_gpus()

    def clear_error(self) -> None:
        """Accept work again after an error. The results of the work that failed still raise it when read."""
        with changed:
            if self._failure is not None and self._failure in uncleared:
                uncleared.remove(self._failure)
            self._failure = self._cancelled = None

    def shutdown(self) -> None:
        """Finish what is queued, and refuse all new work. Raises an error that nothing has raised yet."""
        with changed:
            self._close()
            thread = self._thread  # It signs off as soon as the queue is empty, before it has ended.
            self._drain()
            failure = self._failure
        if thread is not None and thread.is_alive():
            thread.join()
        if failure is not None and not failure.is_seen:
            raise failure.raised()

    def _close(self) -> None:
        with changed:
            self._is_shut_down = True
            changed.notify_all()

    # Waiting

    @property
    def _pending(self) -> int:
        return len(self._queued) + len(self._started)

    def _unfinished(self) -> list[Node]:
        return [*self._started.values(), *self._queued.values()]

    def _wait_until(self, condition: Callable[[], object], needed: Sequence[Outcome]) -> None:
        """Block until the condition holds, which it must by the time that the `needed` work is done.

        This raises if that work is waiting for the calling thread. Ctrl-C cancels all of the executor's work.
        """
        try:
            with changed:
                if condition():
                    return
                _refuse_reentry()
                if not _held_up_here().isdisjoint(needed):
                    raise RuntimeError(
                        f"a host callback cannot wait for work that comes after it (at {user_location()}). "
                        "Pass the tensors and Variables that it reads as its arguments"
                    )
                try:
                    overlap.waiting.add(threading.get_ident())
                    overlap.share_cores()
                    changed.wait_for(condition)
                finally:
                    overlap.waiting.discard(threading.get_ident())
                    overlap.share_cores()
        except KeyboardInterrupt:
            self._abandon(" by Ctrl-C")
            raise

    def _wait_for(self, outcomes: Sequence[Outcome]) -> None:
        left = list(reversed(outcomes))

        def are_done() -> bool:
            while left and left[-1].is_done:
                left.pop()
            return not left

        self._wait_until(are_done, outcomes)

    def _drain(self) -> list[Failure]:
        """Wait for all that was submitted so far. Returns what went wrong, with any error first."""
        with changed:
            unfinished = self._unfinished()
            # These count even if another thread clears the error before this one wakes, or gets a Ctrl-C.
            wanted = [node.outcome for node in unfinished if not node.is_abandoned]
            self._wait_for([node.outcome for node in unfinished])
            failures = self._failure, self._cancelled, *(outcome.failure for outcome in wanted)
        return sorted(filter(None, failures), key=lambda failure: not _is_error(failure))

    def _take_unseen_error(self) -> BaseException | None:
        """Wait, and clear the error. Returns it if nothing has raised it yet."""
        with changed:
            try:
                failures = self._drain()
            finally:
                self.clear_error()
        await_gpus()
        return next((failure.raised() for failure in failures if not failure.is_seen), None)

    # Submitting

    def _admit(self, node: Node) -> None:
        """Raise if the node may not be submitted."""
        if self._is_shut_down:
            raise RuntimeError(f"{node.name}: the executor has been shut down (at {node.location})")
        if any(manager.is_cancelled for manager in node.managers):
            raise node.cancellation()

    def _run(self, node: Node) -> Results | None:
        """Sync mode: run a node whose inputs are ready, on this thread."""
        stop = functools.partial(setattr, node.control, "must_stop", True)
        try:
            with changed:
                self._admit(node)
                node.number()
                for manager in node.managers:
                    manager._stops[node] = stop
            return node.run()
        finally:
            _leave_managers(node)

    def _submit(self, node: Node) -> Results | None:
        """Async mode: the node's results, which may be pending. None is as for `Node.run`."""

        def is_decided() -> bool:
            is_refused = self._is_shut_down or self._failure or any(x.is_cancelled for x in node.managers)
            return bool(is_refused) or self._pending < self._max_pending

        with changed:
            _refuse_reentry()
            if not is_decided():
                oldest = next(iter((self._started or self._queued).values()))
                self._wait_until(is_decided, [oldest.outcome])
            self._admit(node)
            obstacles = node.obstacles()
            if failure := self._failure or next((x.failure for x in obstacles if x.is_done), None):
                raise failure.raised()
            node.number()
            if (node.is_cheap or Failure.is_exiting) and not self._pending and not obstacles:
                return self._run_inline(node)
            variables = node.variables()
            try:
                return (
                    self._enqueue(node) if loader.take_holds(*variables) and node.take_snapshots() else None
                )
            finally:
                loader.end_holds(*variables)

    def _run_inline(self, node: Node) -> Results | None:
        """Run a cheap node on the calling thread, in async mode.

        An error is deferred as a queued node's would be, or a program would depend on what counts as cheap.
        """
        try:
            return node.run()
        except Exception as error:
            results = node.make_futures(self._wait_for)
            self._fail(node, node.failure(error))
            return results

    def _enqueue(self, node: Node) -> Results:
        results = node.make_futures(self._wait_for)
        try:
            Executor._is_enqueuing = True
            self._queued[node.id] = node
            busy.add(self)
            overlap.begin()
            for manager in node.managers:
                manager._stops[node] = functools.partial(self._cancel, node)
            node.claim(node.variables())
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._work, name="agog executor", daemon=True)
                self._thread.start()
            changed.notify_all()
        except BaseException:  # Ctrl-C must not leave a Variable waiting for a node that never runs.
            self._end(node, Failure(node.cancellation()))
            raise
        finally:
            Executor._is_enqueuing = False
        return results

    # Running

    def _work(self) -> None:
        while node := self._next():
            finish = functools.partial(self._finish, node)
            try:
                node.start(finish)
            except BaseException as error:
                finish(error)
            del node, finish  # They would hold the plan while this thread idles.

    def _next(self) -> Node | None:
        """Wait until the first node can start. None tells the thread to end."""
        with changed:
            while self._thread is threading.current_thread():  # Ctrl-C during `start` may have left two.
                node = next(iter(self._queued.values()), None)
                if node is None:
                    changed.wait_for(lambda: self._queued or self._is_shut_down, IDLE_SECONDS)
                    if not self._queued and self._thread is threading.current_thread():
                        self._thread = None
                    continue
                obstacles = node.obstacles()
                if node.outcome.is_done:  # Ctrl-C came while it was being cancelled.
                    self._end(node, ())
                elif poison := next((x.failure for x in obstacles if x.is_done), None):
                    self._fail(node, poison)
                elif obstacles or self._forks:
                    changed.wait()
                else:
                    self._started[node.id] = self._queued.pop(node.id)
                    return node
            return None

    def _finish(self, node: Node, ending: Results | BaseException) -> None:
        failure = node.failure(ending) if isinstance(ending, BaseException) else None
        with changed:
            if failure is None:
                self._end(node, ending)  # type: ignore[arg-type]
            elif node.is_abandoned:
                self._end(node, failure)
            else:
                self._fail(node, self._grouped(failure))

    def _fail(self, node: Node, failure: Failure) -> None:
        """End a node that failed. An error ends all the queued nodes too, and a cancellation does not."""
        if not _is_error(failure):
            if self._cancelled is None or self._cancelled.is_seen:
                self._cancelled = failure
        elif self._failure is None:
            self._failure = failure
            uncleared.append(failure)
            for queued in list(self._queued.values()):
                self._end(queued, failure)
        self._end(node, failure)

    def _end(self, node: Node, ending: Results | Failure) -> None:
        if not node.outcome.is_done:
            node.end(ending)
        self._queued.pop(node.id, None)
        self._started.pop(node.id, None)
        _leave_managers(node)
        if not self._pending:
            busy.discard(self)
            if not busy:
                overlap.end()
        changed.notify_all()

    # Stopping

    def _cancel(self, node: Node) -> None:
        if node.id in self._queued:
            self._fail(node, self._grouped(Failure(node.cancellation())))
        else:
            node.control.must_stop = True

    def _grouped(self, failure: Failure) -> Failure:
        """Join a cancellation to an earlier unreported one, so that a wait raises only one of them."""
        if not _is_error(failure) and (first := self._cancelled) and not first.is_seen:
            failure.part_of = first.part_of or first
        return failure

    def _abandon(self, cause: str) -> None:
        """Cancel all of its work, and leave nothing for a wait to report."""
        with changed:
            for node in self._unfinished():
                node.control.must_stop = node.is_abandoned = True
                if node.id in self._queued:
                    self._end(node, Failure(node.cancellation(cause)))


def _refuse_reentry() -> None:
    if Executor._is_enqueuing:
        raise RuntimeError(
            "a signal handler or finalizer that interrupts an async call cannot submit or wait for work (at "
            f"{user_location()}). Have it set a flag, or cancel a CancellationManager"
        )


def _of_this_thread() -> Executor | None:
    """The executor whose work this thread runs, if it is such a thread."""
    return next((each for each in busy if each._thread is threading.current_thread()), None)


def nodes_of_this_thread() -> tuple[list[Node], list[Node]]:
    """The started and the queued nodes of that executor."""
    with changed:
        own = _of_this_thread()
        return (list(own._started.values()), list(own._queued.values())) if own else ([], [])


def _held_up_here() -> set[Outcome]:
    """The work that is blocked until this thread returns from the host call that it is in, if any.

    Waiting for any of it would be a deadlock.
    """
    if (own := _of_this_thread()) is None:
        return set()
    held, stuck = {node.outcome for node in own._started.values() if node.calls_host}, {own}
    queued = [(node, each) for each in busy for node in each._queued.values()]
    for node, executor in sorted(queued, key=lambda pair: pair[0].id):
        if executor in stuck or not held.isdisjoint(node.obstacles()):
            stuck.add(executor)
            held.add(node.outcome)
    return held


def _is_error(failure: Failure | None) -> bool:
    return failure is not None and not isinstance(failure.error, CancelledError)


def _leave_managers(node: Node) -> None:
    for manager in node.managers:
        manager._stops.pop(node, None)
