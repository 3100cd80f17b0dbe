"""Run metadata: what ran, where, and for how long."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

from agog.ir import Graph
from agog.runtime.context import context, settings
from agog.runtime.nodes import Node, PlanNode, now
from agog.runtime.plan import Plan
from agog.runtime.promises import changed

_step_ids = itertools.count(1)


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
        self._events: list[Event] = []
        self._graphs: dict[Graph, ProfiledGraph] = {}

    @property
    def events(self) -> list[Event]:
        return sorted(self._events, key=lambda event: event.start)

    @property
    def graphs(self) -> list[ProfiledGraph]:
        return list(self._graphs.copy().values())

    def __repr__(self) -> str:
        return f"<Profile of {len(self._events)} events>"

    def summary(self) -> str:
        """A table of the time that each op and function took, with the kernels under each function."""
        from agog.runtime.reports import summary_table

        return summary_table(self.events)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the events as Chrome trace JSON, which Perfetto opens."""
        from agog.runtime.reports import chrome_trace

        text = chrome_trace(self.events)
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)


@dataclass(frozen=True)
class Observer:
    """Puts one node's events into the profiles that were open when it was submitted."""

    profiles: tuple[Profile, ...]
    step_id: int
    name_scope: str

    def saw(self, node: Node, start: float, end: float) -> None:
        is_staged = isinstance(node, PlanNode) and node.plan.is_staged
        self._add(node, "function" if is_staged else "op", node.name, self.name_scope + node.name, start, end)

    def saw_steps(self, node: Node, plan: Plan, times: Sequence[float]) -> None:
        for profile in self.profiles:
            profile._graphs.setdefault(plan.graph, ProfiledGraph(plan.graph))
        for label, (start, end) in zip(plan.labels, itertools.pairwise(times), strict=True):
            op_type = "+".join(dict.fromkeys(name.rpartition("/")[2] for name in label.split("+")))
            self._add(node, "kernel", op_type, label, start, end)

    def _add(
        self,
        node: Node,
        kind: Literal["op", "function", "kernel"],
        op_type: str,
        name: str,
        start: float,
        end: float,
    ) -> None:
        rest = node.id, self.step_id, kind, name, str(node.location), threading.current_thread().name
        for profile in self.profiles:
            profile._events.append(
                Event(op_type, node.device.name, start - profile._began, end - start, *rest)
            )


def _open_profiles() -> tuple[Profile, ...]:
    everything = settings.run_metadata
    return context.profiles if everything is None else (*context.profiles, everything)


def new_observer() -> Observer | None:
    profiles = _open_profiles()
    return Observer(profiles, context.step_id or next(_step_ids), context.name_scope) if profiles else None


def one_step() -> AbstractContextManager[None]:
    """What runs inside belongs to one top-level call."""
    return context.scope({"step_id": context.step_id or next(_step_ids)})


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Record what this thread runs inside. Leaving waits for the work that is queued on its executor."""
    record = Profile()
    with context.scope({"profiles": (*context.profiles, record)}):
        yield record
    context.executor._drain()


_collected = Profile()


def enable_run_metadata() -> None:
    """Begin to record what all threads run. The record grows until `export_run_metadata` takes it."""
    with changed:
        if settings.run_metadata is None and not _collected._events:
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
        record._began = _collected._began
        # Threads and queued nodes may still add to the shared record, so it stays, and is emptied.
        record._events = _collected._events[:]
        del _collected._events[: len(record._events)]
        record._graphs = {graph: _collected._graphs.pop(graph) for graph in list(_collected._graphs)}
    return record
