"""One line of a profile."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Event:
    """An eager op, a call of a staged function, or one kernel of such a call.

    Attributes:
        op_type: The name of the op or function. A kernel has those of the ops fused into it, joined by "+".
        device: The name of the device that it ran on.
        start: When it began, in seconds since the record began.
        duration: How long it ran, in seconds.
        node_id: Shared by a call and its kernels.
        step_id: Shared by all that one top-level call ran.
        kind: "op", "function" or "kernel".
        name: The `op_type`, with its name scopes.
        location: The line of the program that made the call.
        thread: The name of the thread that ran it.
        thread_id: That thread's native id.

    Example:
        >>> x = ag.ones(2)
        >>> with ag.profile() as record:
        ...     y = x + x
        >>> event = record.events[0]
        >>> event.op_type, event.kind, event.device
        ('add', 'op', 'cpu:0')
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
