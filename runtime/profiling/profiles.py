"""Run metadata: what ran, where, and for how long."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from agog.ir import Graph
from agog.runtime.context import context, settings
from agog.runtime.executor.executor import busy
from agog.runtime.executor.futures import changed
from agog.runtime.executor.nodes import Node, PlanNode, now

_step_ids = itertools.count(1)
_NO_SCOPE = contextlib.nullcontext()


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


class _Run(NamedTuple):
    """All that is known of one node, so that an export cannot part a call from its kernels. Its times are
    the clock's own."""

    call: Event
    graph: Graph | None = None
    labels: Sequence[str] = ()
    times: Sequence[float] = ()

    def events(self, origin: float) -> Iterator[Event]:
        yield replace(self.call, start=self.call.start - origin)
        for label, (start, end) in zip(self.labels, itertools.pairwise(self.times), strict=True):
            op_type = "+".join(dict.fromkeys(name.rpartition("/")[2] for name in label.split("+")))
            yield replace(
                self.call,
                op_type=op_type,
                start=start - origin,
                duration=end - start,
                kind="kernel",
                name=label,
            )


class ProfiledGraph:
    """A staged function's graph, as it was `traced` and once it was `optimized`."""

    def __init__(self, traced: Graph) -> None:
        self.name, self.traced = traced.name, traced

    @functools.cached_property
    def optimized(self) -> Graph:
        from agog.passes.manager import PIPELINE, run_passes

        return run_passes(self.traced, PIPELINE["optimized"], check=False)

    def __repr__(self) -> str:
        return f"<ProfiledGraph {self.name}>"

    def __str__(self) -> str:
        return f"// traced\n{self.traced}// optimized\n{self.optimized}"


class Profile:
    """A record of `events`, in the order in which they began, and of the staged `graphs` that ran."""

    def __init__(self) -> None:
        self._began = now()
        self._runs: list[_Run] = []
        self._events: tuple[int, list[Event]] = 0, []  # those of so many runs
        self._graphs: dict[Graph, ProfiledGraph] = {}

    @property
    def events(self) -> list[Event]:
        if self._events[0] != len(runs := self._runs[:]):
            origin = min(self._began, *(run.call.start for run in runs))  # It may have begun during a call.
            events = (event for run in runs for event in run.events(origin))
            self._events = len(runs), sorted(events, key=lambda event: event.start)
        return self._events[1][:]

    @property
    def graphs(self) -> list[ProfiledGraph]:
        ran = dict.fromkeys(run.graph for run in self._runs[:] if run.graph is not None)
        return [self._graphs.setdefault(graph, ProfiledGraph(graph)) for graph in ran]

    def __repr__(self) -> str:
        return f"<Profile of {len(self.events)} events>"

    def summary(self) -> str:
        """A table of the time that each op and function took, with the kernels under each function."""
        from agog.runtime.profiling.reports import summary_table

        return summary_table(self.events)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the events as Chrome trace JSON, which Perfetto opens."""
        from agog.runtime.profiling.reports import chrome_trace

        text = chrome_trace(self.events)
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)


@dataclass(frozen=True)
class Observer:
    """Puts one node's run into the profiles that were open when it was submitted."""

    profiles: tuple[Profile, ...]
    step_id: int
    name_scope: str

    def step(self, node: Node) -> AbstractContextManager[None]:
        """The ops that its host calls run belong to its step."""
        return context.scope({"step_id": self.step_id}) if node.calls_host else _NO_SCOPE

    def saw(self, node: Node, start: float, end: float, times: Sequence[float] = ()) -> None:
        """The `times` are those before, between and after the steps of its plan."""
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


def new_observer() -> Observer | None:
    profiles = _open_profiles()
    return Observer(profiles, context.step_id or next(_step_ids), context.name_scope) if profiles else None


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
            executor._wait_for([x.outcome for x in nodes if x.observer and record in x.observer.profiles])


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
