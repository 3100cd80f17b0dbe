"""Lets queued kernels and Python code run side by side, while any executor has work.

It does two things between `begin` and `end`. Hold `futures.changed` to call any of these functions.

- It shortens the GIL's switch interval. An executor's thread needs the GIL after each long kernel, and a
  thread that is busy in Python gives it up only after that interval, by default 5 ms.
- It parks one worker of the thread pool, to leave a core to Python. A kernel that is spread over every core
  ends only when its slowest part does.
"""

from __future__ import annotations

import sys

from agog.backend.system.cores import core_count
from agog.runtime.native import loader

SWITCH_MICROSECONDS = 100

waiting: set[int] = set()  # the threads that are blocked on queued work, and so need no core

_is_on = False
_usual_interval: int | None = None  # while it is shortened
_CORES = core_count()


def _interval() -> int:
    return round(sys.getswitchinterval() * 1e6)


def _set_interval(microseconds: int) -> None:
    sys.setswitchinterval((microseconds + 0.5) / 1e6)  # Python rounds down.


def begin() -> None:
    global _is_on, _usual_interval
    if not _is_on and (interval := _interval()) > SWITCH_MICROSECONDS:
        _usual_interval = interval
        _set_interval(SWITCH_MICROSECONDS)
    _is_on = True
    share_cores()


def end() -> None:
    """Restore the switch interval, unless the program has set one of its own meanwhile."""
    global _is_on, _usual_interval
    if _usual_interval is not None and _interval() == SWITCH_MICROSECONDS:
        _set_interval(_usual_interval)
    _is_on, _usual_interval = False, None
    share_cores()


def share_cores() -> None:
    """Park a worker if the pool has every core, and no thread is merely waiting for queued work."""
    workers = loader.state.workers
    workers.parked = _is_on and not waiting and workers.wanted + 1 >= _CORES
