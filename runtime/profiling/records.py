"""`Profile`, the record of what ran. This is only the data: `profiles.py` collects it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from agog.backend.forks import cached_property
from agog.backend.system.process import now
from agog.ir import Graph
from agog.runtime.profiling.events import Event


class _Run(NamedTuple):
    """One call, with the labels and times of its steps. Its times are the clock's own, and not relative.

    It is recorded in one piece, so that an export cannot part a call from its kernels.
    """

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
    """The graph of a staged function that ran under a profile. `str()` shows both of its forms.

    Attributes:
        name: The function's name.
        traced: The graph as it was traced.
    """

    def __init__(self, traced: Graph) -> None:
        self.name, self.traced = traced.name, traced

    @cached_property
    def optimized(self) -> Graph:
        """The graph after the optimisation passes."""
        from agog.passes.manager import PIPELINE, run_passes

        return run_passes(self.traced, PIPELINE["optimized"], check=False)

    def __repr__(self) -> str:
        return f"<ProfiledGraph {self.name}>"

    def __str__(self) -> str:
        return f"// traced\n{self.traced}// optimized\n{self.optimized}"


class Profile:
    """A record of what ran. `ag.profile` and `ag.export_run_metadata` give one.

    Example:
        >>> x = ag.ones(2)
        >>> with ag.profile() as record:
        ...     y = x + x
        >>> record
        <Profile of 1 events>
    """

    def __init__(self) -> None:
        self._began = now()
        self._runs: list[_Run] = []
        self._events: tuple[int, list[Event]] = 0, []  # those of so many runs
        self._graphs: dict[Graph, ProfiledGraph] = {}

    @property
    def events(self) -> list[Event]:
        """The events, in the order in which they began."""
        if self._events[0] != len(runs := self._runs[:]):
            origin = min(self._began, *(run.call.start for run in runs))  # It may have begun during a call.
            events = (event for run in runs for event in run.events(origin))
            self._events = len(runs), sorted(events, key=lambda event: event.start)
        return self._events[1][:]

    @property
    def graphs(self) -> list[ProfiledGraph]:
        """The graph of each staged function that ran, once each."""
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
