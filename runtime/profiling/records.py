"""`Profile`, the record of what ran. This is only the data: `profiles.py` collects it."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from agog.backend.forks import cached_property
from agog.backend.system.process import now
from agog.ir import Graph
from agog.runtime.profiling.events import Event, _Run

if TYPE_CHECKING:
    from pathlib import Path

    from agog.runtime.profiling.costs import Cause, Cost, ProfiledFunction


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

    # Returns a profile's web page, in an iframe if given True. The front end, which has the viewer, sets it.
    _draw: ClassVar[Callable[[Profile, bool], str]]

    def __init__(self) -> None:
        self._began = now()
        self._runs: list[_Run] = []
        self._events: tuple[int, list[Event]] = 0, []  # a count of runs, and their cached events
        self._graphs: dict[Graph, ProfiledGraph] = {}
        self._noted: list[Cause] = []  # the causes that tracing found
        self._staged: dict[Hashable, weakref.ref[Any]] = {}  # the latest staged function of each `def`

    def __getstate__(self) -> dict[str, Any]:
        """Symbolic sizes cannot be pickled, so each graph gets those of its first call."""
        from agog.ir.sizes import example_of
        from agog.ir.sizes.substitution import map_sizes
        from agog.runtime.profiling.anatomy import _Anatomy

        fixed: dict[int, Any] = {}

        def fix(x: Any) -> Any:
            return fixed[id(x)] if id(x) in fixed else fixed.setdefault(id(x), map_sizes(x, example_of))

        def stored(run: _Run) -> _Run:
            anatomy = None if run.anatomy is None else _Anatomy(*map(fix, run.anatomy))
            return run._replace(graph=fix(run.graph), anatomy=anatomy)

        return {"_began": self._began, "_runs": list(map(stored, self._runs[:])), "_noted": self._noted[:]}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(vars(Profile()) | attributes)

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

    @property
    def functions(self) -> list[ProfiledFunction]:
        """Each compiled form of a staged function that ran, the slowest first."""
        from agog.runtime.profiling import accounting

        return accounting.functions(self._runs[:], self._noted[:])

    @property
    def causes(self) -> list[Cause]:
        """The reasons for slowness that can be mended, each with its line and a cure."""
        from agog.runtime.profiling import accounting, causes

        in_plans = (x for function in accounting.functions(self._runs[:], ()) for x in function.causes)
        return causes.merged_causes([*in_plans, *self._noted[:]])

    def costs(self, by: Literal["line", "module", "kernel"] = "line") -> list[Cost]:
        """The time and memory of each line, module or kernel, the slowest first.

        The times add up to those of the calls. An eager op counts as one kernel.
        """
        from agog.runtime.profiling import accounting

        if by not in (*accounting.KEYS, "kernel"):
            raise ValueError(f"costs are grouped by 'line', 'module' or 'kernel', not by {by!r}")
        kernels = accounting.all_kernels(self._runs[:], self.functions)
        if by == "kernel":
            return accounting.slowest_first(kernels)
        return accounting.totals(kernels, accounting.KEYS[by])

    def summary(self, by: Literal["op", "line", "module", "kernel"] = "op") -> str:
        """A table of times, the slowest first, and then the `causes`.

        Args:
            by: What a row is for. With "op" it is an op or a function, whose kernels are listed under it.
        """
        from agog.runtime.profiling import reports

        if by not in ("op", "line", "module", "kernel"):
            raise ValueError(f"a summary is grouped by 'op', 'line', 'module' or 'kernel', not by {by!r}")
        if by == "op":
            table = reports.table_of_calls(self._runs[:], self.functions)
        else:
            table = reports.table_of_costs(self.costs(by), by)
        return "\n\n".join([table, *map(reports.paragraph, self.causes)])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the events as Chrome trace JSON, which Perfetto opens."""
        from agog.runtime.profiling.reports import chrome_trace

        text = chrome_trace(self.events)
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)

    def view(self, path: str | os.PathLike[str]) -> Path:
        """Write a web page with the time and memory of each line and kernel, and return its path.

        The page opens on the slowest line. A notebook shows it for a cell that ends with the profile.

        Example:
            >>> import tempfile
            >>> with ag.profile() as record:
            ...     y = ag.ones(2) + 1
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     record.view(f"{folder}/profile.html").name
            'profile.html'
        """
        from pathlib import Path

        Path(path).write_bytes(Profile._draw(self, False).encode())
        return Path(path)

    def _repr_html_(self) -> str:
        return Profile._draw(self, True)
