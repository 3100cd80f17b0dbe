"""One line of a profile, and the clock that times it."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Literal


def now() -> float:
    """Seconds on the clock that the native runner reads."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


@dataclass(frozen=True, slots=True)
class Event:
    """An eager op, a call of a staged function, or one kernel of such a call.

    `start` is in seconds since the record began. A call and its kernels share a `node_id`, and all that one
    top-level call ran shares a `step_id`. `name` is the `op_type` with its name scopes.
    """

    op_type: str
    device: str
    start: float
    duration: float
    node_id: int
    step_id: int
    kind: Literal["op", "function", "kernel"]
    name: str
    location: str
    thread: str
    thread_id: int
