"""Run metadata: what ran, where, and for how long."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from agog.runtime.context import context, settings
from agog.runtime.executor.executor import busy
from agog.runtime.executor.futures import changed
from agog.runtime.executor.nodes import Node, PlanNode
from agog.runtime.profiling.events import Event, now
from agog.runtime.profiling.records import Profile, _Run

_step_ids = itertools.count(1)
_NO_SCOPE = contextlib.nullcontext()


@dataclass(frozen=True)
class Recorder:
    """Puts one node's run into the profiles that were open when it was submitted."""

    profiles: tuple[Profile, ...]
    step_id: int
    name_scope: str

    def step(self, node: Node) -> AbstractContextManager[None]:
        """The ops that its host calls run belong to its step."""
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
    """What runs inside belongs to one top-level call."""
    if context.step_id is None and (context.profiles or settings.run_metadata):
        return context.scope({"step_id": next(_step_ids)})
    return _NO_SCOPE


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Record what this thread runs inside. Leaving waits for any of that work that is still queued."""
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
    """Begin to record what all threads run. The record grows until `export_run_metadata` takes it."""
    with changed:
        if settings.run_metadata is None and not _collected._runs:
            _collected._began = now()
        settings.run_metadata = _collected
        settings.publish()


def disable_run_metadata() -> None:
    """Stop recording. What was recorded stays, for `export_run_metadata`."""
    with changed:
        settings.run_metadata = None
        settings.publish()


def export_run_metadata() -> Profile:
    """The record so far, once this thread's queued work is done. A new one begins."""
    context.executor._drain()
    with changed:
        record = Profile()
        record._began, _collected._began = _collected._began, record._began
        # Threads and queued nodes may still add to the shared record, so it stays, and is emptied.
        record._runs = _collected._runs[:]
        del _collected._runs[: len(record._runs)]
    return record
