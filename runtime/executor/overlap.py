"""Lets queued kernels and Python code run side by side, while executors have work.

An executor's thread needs the GIL after each long kernel, and a thread that is busy in Python gives it up
only after the switch interval, by default 5 ms. And a kernel that is spread over every core ends only when
the part that shares a core with Python does. Call these with `promises.changed` held.
"""

from __future__ import annotations

import sys

from agog.runtime.devices.cores import core_count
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
    """The interval goes back, unless the program has set one of its own meanwhile."""
    global _is_on, _usual_interval
    if _usual_interval is not None and _interval() == SWITCH_MICROSECONDS:
        _set_interval(_usual_interval)
    _is_on, _usual_interval = False, None
    share_cores()


def share_cores() -> None:
    workers = loader.state.workers
    workers.parked = _is_on and not waiting and workers.wanted + 1 >= _CORES
