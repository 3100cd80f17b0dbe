"""Runs compile jobs on several threads. They overlap because LLVM works without the GIL."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

MOST_THREADS = 8  # The Python in each job holds the GIL, so more would only wait.

# If the process is idle for this long, the caller runs a job that another thread has not finished. That
# thread may be waiting for a lock that the caller holds, as in a signal handler, or be lost in a fork.
PATIENCE_SECONDS = 1.0
IDLE_BELOW = 0.02  # of one core


def side_by_side(jobs: Sequence[Callable[[], object]], threads: int) -> None:
    """Run each job, on at most this many threads. The calling thread is one of them, and runs the first job.

    A job must be safe to run twice: if it fails on another thread, the caller runs it again, and so raises
    the error itself. After an error or Ctrl-C, the other threads finish the jobs that they have, and end.
    """
    waiting, finished = deque(range(1, len(jobs))), set[int]()

    def run(number: int) -> None:
        jobs[number]()
        finished.add(number)

    def take_jobs() -> None:
        while True:
            try:
                number = waiting.popleft()
            except IndexError:
                return
            run(number)

    try:
        others = [_start(take_jobs) for _ in range(min(threads, len(jobs), MOST_THREADS) - 1)]
        if jobs:
            run(0)
        take_jobs()
    finally:
        waiting.clear()
    for wait in others:
        wait()
    for number in range(len(jobs)):
        if number not in finished:
            run(number)


def _start(work: Callable[[], None]) -> Callable[[], None]:
    """Start a thread, if the process can have another. Returns a function that waits for it."""
    done = threading.Event()  # Ctrl-C in a long `join` would make Python forget that the thread is running.

    def run() -> None:
        with contextlib.suppress(BaseException):
            work()
        done.set()

    def wait() -> None:
        used = time.process_time()
        while not done.wait(PATIENCE_SECONDS):
            before, used = used, time.process_time()
            if used - before < IDLE_BELOW * PATIENCE_SECONDS:
                return
        thread.join()

    # It is no daemon, because an exit would destroy LLVM's globals while the thread is using them.
    thread = threading.Thread(target=run, name="agog compiler", daemon=False)
    try:
        thread.start()
    except RuntimeError:
        return lambda: None
    return wait
