"""Collects profiles: of one thread with `profile`, or of all threads with `enable_run_metadata`.

While one is open, each call takes the slow path and runs as an executor's node, which reports its times to a
`Recorder`.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from agog.backend.system.process import now
from agog.runtime.context import context, settings
from agog.runtime.executor.executor import busy
from agog.runtime.executor.futures import changed
from agog.runtime.executor.nodes import Node, PlanNode
from agog.runtime.profiling.events import Event
from agog.runtime.profiling.records import Profile, _Run

_step_ids = itertools.count(1)
_NO_SCOPE = contextlib.nullcontext()


@dataclass(frozen=True)
class Recorder:
    """The `Observer` that puts a node's run into the profiles that were open when the node was submitted."""

    profiles: tuple[Profile, ...]
    step_id: int
    name_scope: str

    def step(self, node: Node) -> AbstractContextManager[None]:
        """Give the node's step id to the ops that its host calls run."""
        return context.scope({"step_id": self.step_id}) if node.calls_host else _NO_SCOPE

    def saw(self, node: Node, start: float, end: float, times: Sequence[float] = ()) -> None:
        plan = node.plan if isinstance(node, PlanNode) and node.plan.is_staged else None
        thread = threading.current_thread()
        call = Event(
            op_type=node.name,
            device=node.device.name,
            start=start,
            duration=end - start,
            node_id=node.id,
            step_id=self.step_id,
            kind="function" if plan else "op",
            name=self.name_scope + node.name,
            location=str(node.location),
            thread=thread.name,
            thread_id=thread.native_id or 0,
        )
        run = _Run(call, plan.graph, plan.labels, times) if plan else _Run(call)
        for profile in self.profiles:
            profile._runs.append(run)


def _open_profiles() -> tuple[Profile, ...]:
    everything = settings.run_metadata
    return context.profiles if everything is None else (*context.profiles, everything)


def new_observer() -> Recorder | None:
    profiles = _open_profiles()
    return Recorder(profiles, context.step_id or next(_step_ids), context.name_scope) if profiles else None


def one_step() -> AbstractContextManager[None]:
    """A scope in which all calls share one step id, because they serve one top-level call."""
    if context.step_id is None and (context.profiles or settings.run_metadata):
        return context.scope({"step_id": next(_step_ids)})
    return _NO_SCOPE


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Record each op, staged call and kernel that this thread runs inside a `with` block.

    The block gets the record, a `Profile`. Leaving waits for any of that work that is still queued.

    Example:
        >>> x = ag.ones(2)
        >>> with ag.profile() as record:
        ...     y = x * x + x
        >>> [event.op_type for event in record.events]
        ['multiply', 'add']
    """
    record = Profile()
    with context.scope({"profiles": (*context.profiles, record)}):
        yield record
    with changed:
        for executor in list(busy):
            nodes = executor._unfinished()
            executor._wait_for(
                [
                    x.outcome
                    for x in nodes
                    if isinstance(x.observer, Recorder) and record in x.observer.profiles
                ]
            )


_collected = Profile()


def enable_run_metadata() -> None:
    """Begin to record what all threads run. The record grows until `export_run_metadata` takes it.

    Example:
        >>> x = ag.ones(2)
        >>> ag.enable_run_metadata()
        >>> y = x + x
        >>> ag.disable_run_metadata()
        >>> [event.op_type for event in ag.export_run_metadata().events]
        ['add']
    """
    with changed:
        if settings.run_metadata is None and not _collected._runs:
            _collected._began = now()
        settings.run_metadata = _collected
        settings.publish()


def disable_run_metadata() -> None:
    """Stop recording. What was recorded stays, for `export_run_metadata`.

    Example:
        >>> ag.enable_run_metadata()
        >>> ag.disable_run_metadata()
        >>> x = ag.ones(2) + 1
        >>> ag.export_run_metadata().events
        []
    """
    with changed:
        settings.run_metadata = None
        settings.publish()


def export_run_metadata() -> Profile:
    """Take what was recorded since `enable_run_metadata`, or since the last export, as a `Profile`.

    It first waits for this thread's queued work. If recording is on, it goes on into a new record.

    Example:
        >>> x = ag.ones(2)
        >>> ag.enable_run_metadata()
        >>> y = x + x
        >>> len(ag.export_run_metadata().events), len(ag.export_run_metadata().events)
        (1, 0)
        >>> ag.disable_run_metadata()
    """
    context.executor._drain()
    with changed:
        record = Profile()
        record._began, _collected._began = _collected._began, record._began
        # Threads and queued nodes may still add to the shared record, so it stays, and is emptied.
        record._runs = _collected._runs[:]
        del _collected._runs[: len(record._runs)]
    return record
