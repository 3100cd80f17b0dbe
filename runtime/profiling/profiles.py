"""Collects profiles: of one thread with `profile`, or of all threads with `enable_run_metadata`.

While one is open, each call takes the slow path and runs as an executor's node, which reports its times to a
`Recorder`.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agog.backend.system.process import now
from agog.ir.graph import Location
from agog.runtime.arrays import to_stored
from agog.runtime.context import context, settings
from agog.runtime.executor.executor import busy
from agog.runtime.executor.futures import changed
from agog.runtime.executor.nodes import Node, PlanNode
from agog.runtime.locations import user_location
from agog.runtime.profiling.events import Event, _Run
from agog.runtime.profiling.records import Profile
from agog.runtime.storage import Storage

if TYPE_CHECKING:
    from agog.runtime.profiling.costs import Cause

_step_ids = itertools.count(1)
_NO_SCOPE = contextlib.nullcontext()


@dataclass(frozen=True)
class Recorder:
    """The `Observer` that puts a node's run into the profiles that were open when the node was submitted."""

    profiles: tuple[Profile, ...]
    step_id: int
    name_scope: str
    module: str

    def step(self, node: Node) -> AbstractContextManager[None]:
        """Give the node's step id to the ops that its host calls run."""
        return context.scope({"step_id": self.step_id}) if node.calls_host else _NO_SCOPE

    def saw(
        self, node: Node, start: float, end: float, times: Sequence[float] = (), table: Storage | None = None
    ) -> None:
        plan = node.plan if isinstance(node, PlanNode) and node.plan.is_staged else None
        has_steps = len(times) > 1  # A view has none, and writes nothing.
        written = [*node.specs, *(x._spec for x in node.variables())] if has_steps else []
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
            module=node.location.module or self.module,
            bytes=sum(spec.type.nbytes for spec in written),
        )
        run = _Run(call)
        if plan:
            twin, anatomy = plan.for_profile
            counters = () if table is None else to_stored(table).tolist()
            run = _Run(call, plan.graph, (twin or plan).labels, times, anatomy, counters)
        for profile in self.profiles:
            profile._runs.append(run._replace(site=node.location))


def open_profiles() -> tuple[Profile, ...]:
    everything = settings.run_metadata
    return context.profiles if everything is None else (*context.profiles, everything)


def new_observer() -> Recorder | None:
    if not (profiles := open_profiles()):
        return None
    return Recorder(profiles, context.step_id or next(_step_ids), context.name_scope, context.module)


def note_cause(cause: Cause) -> None:
    for each in open_profiles():
        each._noted.append(cause)


def note_retrace(name: str, problem: str, cure: str, profiles: Sequence[Profile] | None = None) -> None:
    """Tell these profiles, or all that are open, that the user's current line has caused a retrace."""
    for each in open_profiles() if profiles is None else profiles:
        from agog.runtime.profiling.costs import Cause

        each._noted.append(Cause("retrace", name, Location(*user_location()), problem, cure))


def note_first_trace(function: object, name: str, definition: Hashable) -> None:
    """Note a function's first trace. It is a retrace if the same code was staged before, and thrown away."""
    for each in open_profiles():
        earlier, each._staged[definition] = each._staged.get(definition), weakref.ref(function)
        if earlier is not None and earlier() is None:
            cure = "Call ag.function once, outside the loop, and keep what it returns"
            note_retrace(name, "It was staged anew, and so was traced and compiled again", cure, [each])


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
    settings.profiles.add(record)
    try:
        with context.scope({"profiles": (*context.profiles, record)}):
            yield record
    finally:
        settings.profiles.discard(record)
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
        settings.profiles.add(_collected)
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
        settings.profiles.discard(_collected)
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
        record._runs, record._noted = _collected._runs[:], _collected._noted[:]
        del _collected._runs[: len(record._runs)], _collected._noted[: len(record._noted)]
    return record
