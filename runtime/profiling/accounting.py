"""Divides the measured times among kernels, lines and modules, so that they add up to those of the calls."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from agog.ir.graph import Location
from agog.passes.memory.calling_convention import Boundary
from agog.passes.scalar.probes import COUNTERS
from agog.runtime.profiling.anatomy import _Block, _Part, _Source
from agog.runtime.profiling.causes import cause_of, merged_causes
from agog.runtime.profiling.costs import Cause, Cost, ProfiledFunction
from agog.runtime.profiling.events import _Run

T = TypeVar("T")

KEYS: dict[str, Callable[[Location], Hashable]] = {"line": lambda x: x[:2], "module": lambda x: x.module}


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> Iterable[list[T]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups.values()


def slowest_first(costs: Iterable[Cost]) -> list[Cost]:
    return sorted(costs, key=lambda cost: -cost.seconds)


def total(costs: Iterable[Cost]) -> Cost:
    """The sum of different ops. It has the slowest one's line, and the innermost module around them all."""
    names, locations, runs, seconds, backward, sizes, *_ = zip(*slowest_first(costs), strict=True)
    levels = zip(*(x.module.split(".") for x in locations), strict=False)
    module = ".".join(level[0] for level in itertools.takewhile(lambda x: len(set(x)) == 1, levels))
    name, location = "+".join(dict.fromkeys(filter(None, names))), locations[0]._replace(module=module)
    return Cost(name, location, max(runs), sum(seconds), sum(backward), sum(sizes))


def _repeated(costs: Sequence[Cost]) -> Cost:
    """The sum of runs of one kernel, which may have had several sizes. Its memory is that of the largest."""
    if len(costs) == 1:
        return costs[0]
    parts = _grouped((part for cost in costs for part in cost.parts), lambda part: part.location)
    return slowest_first(costs)[0]._replace(
        runs=sum(cost.runs for cost in costs),
        seconds=sum(cost.seconds for cost in costs),
        backward_seconds=sum(cost.backward_seconds for cost in costs),
        bytes=max(cost.bytes for cost in costs),
        parts=slowest_first(map(_repeated, parts)),
    )


def totals(kernels: Iterable[Cost], key: Callable[[Location], Hashable]) -> list[Cost]:
    """The sums of the kernels' parts whose locations have the same key."""
    parts = (part for kernel in kernels for part in kernel.parts)
    return slowest_first(map(total, _grouped(parts, lambda part: key(part.location))))


def _cost(location: Location, runs: int, seconds: float, size: int, is_backward: bool) -> Cost:
    return Cost(location.name, location, runs, seconds, seconds * (is_backward or location.is_backward), size)


def _whole(location: Location, runs: int, seconds: float, size: int) -> Cost:
    """A kernel that has one part."""
    cost = _cost(location, runs, seconds, size, False)
    return cost._replace(parts=[cost])


def eager_ops(runs: Iterable[_Run]) -> Iterator[tuple[str, Cost]]:
    """The device and the cost of each op on each line."""
    calls = (run for run in runs if run.anatomy is None)
    for group in _grouped(calls, lambda run: (run.location, run.call.device)):
        seconds, size = sum(run.call.duration for run in group), max(run.call.bytes for run in group)
        yield group[0].call.device, _whole(group[0].location, len(group), seconds, size)


def overhead(function: ProfiledFunction) -> Cost:
    """The time of its calls that no kernel took, as in allocating. It counts as that of the calling line."""
    seconds = max(0.0, function.seconds - sum(kernel.seconds for kernel in function.kernels))
    return _whole(function.location._replace(name=f"call of {function.name}"), function.calls, seconds, 0)


def _counterparts(forms: Iterable[Iterable[Cost]]) -> Iterable[list[Cost]]:
    """Match the kernels of several compiled forms of a function, by name, line and order."""
    groups = collections.defaultdict(list)
    for kernels in forms:
        seen = collections.Counter[Hashable]()
        for kernel in sorted(kernels, key=lambda cost: cost.number or 0):
            key = kernel.name, min(part.location for part in kernel.parts)
            seen[key] += 1
            groups[key, seen[key]].append(kernel)
    return groups.values()


def steps(forms: Sequence[ProfiledFunction]) -> Iterator[tuple[Cost, list[Cost]]]:
    """Each top-level kernel of a function, with the kernels that it runs if it is a loop or branch.

    A function may have been compiled for many sizes. A kernel is listed once for all of those `forms`.
    """
    inside: dict[int, list[Cost]] = collections.defaultdict(list)  # by the id of the loop's cost
    for form in forms:
        numbered = {kernel.number: kernel for kernel in form.kernels}
        for kernel in form.kernels:
            if kernel.loop is not None:
                inside[id(numbered[kernel.loop])].append(kernel)
    for group in _counterparts([x for x in form.kernels if x.loop is None] for form in forms):
        inner = _counterparts(inside[id(kernel)] for kernel in group)
        yield _repeated(group), slowest_first(map(_repeated, inner))


def all_kernels(runs: Iterable[_Run], staged: Iterable[ProfiledFunction]) -> list[Cost]:
    """The eager ops among the runs, and the kernels and the overhead of the staged functions."""
    kernels = [cost for _, cost in eager_ops(runs)]
    for forms in _grouped(staged, lambda function: (function.name, function.device)):
        kernels += [kernel for outer, inner in steps(forms) for kernel in (outer, *inner)]
        kernels += map(_repeated, _grouped(map(overhead, forms), lambda cost: cost.location))
    return kernels


def functions(runs: Iterable[_Run], noted: Sequence[Cause]) -> list[ProfiledFunction]:
    """The compiled forms that ran, the slowest first. `noted` are the causes that tracing found."""
    staged = (run for run in runs if run.anatomy is not None)
    groups = _grouped(staged, lambda run: (id(run.anatomy.boundary), run.call.name, run.call.module))  # type: ignore[union-attr]
    return sorted((_Account(group).function(noted) for group in groups), key=lambda x: -x.seconds)


def _bytes_written(run: _Run) -> int:
    sources = run.anatomy.sources if run.anatomy else ()
    return sum(part.bytes for source in sources for part in source.parts)


class _Account:
    """Adds up the runs of one plan, or of all the plans of one template. Sizes are those of the largest."""

    def __init__(self, runs: Sequence[_Run]) -> None:
        self._runs, self._call = runs, runs[0].location
        self._counters = list(map(sum, zip(*(run.counters for run in runs), strict=True)))
        self._kernels, self._causes = list[Cost](), list[Cause]()
        self._seconds = sum(run.call.duration for run in runs)

    def function(self, noted: Sequence[Cause]) -> ProfiledFunction:
        runs = self._runs
        largest = max({id(run.anatomy): run for run in runs}.values(), key=_bytes_written)
        call, graph, anatomy = largest.call, largest.graph, largest.anatomy
        assert graph is not None and anatomy is not None
        self._name = graph.name
        for source in anatomy.sources:
            seconds = sum(run.times[source.stop] - run.times[source.start] for run in runs)
            if source.block is None:
                self._add(source, self._split(source.parts, len(runs), seconds))
            else:
                self._add_loop(source, source.block, seconds)
        kernels, own = slowest_first(self._kernels), (x for x in noted if x.function == graph.name)
        return ProfiledFunction(
            *(call.name, call.device, self._call, graph, Boundary(*anatomy.boundary), len(runs)),
            *(self._seconds, kernels, totals(kernels, KEYS["line"]), merged_causes([*self._causes, *own])),
        )

    def _part(self, part: _Part, runs: int, seconds: float) -> Cost:
        location = part.location.within(self._call)
        return _cost(location, runs, seconds, part.bytes, self._call.is_backward)

    def _split(self, parts: Sequence[_Part], runs: int, seconds: float) -> list[Cost]:
        work = sum(part.work for part in parts)
        costs = [self._part(x, runs, seconds * (x.work / work if work else 1 / len(parts))) for x in parts]
        for part, cost in zip(parts, costs, strict=True):
            if cause := cause_of(part.problem, self._name, cost, self._seconds):
                self._causes.append(cause)
        return costs

    def _add(self, source: _Source, costs: list[Cost], loop: int | None = None) -> None:
        parts = slowest_first(map(total, _grouped(costs, lambda cost: cost.location)))
        kernel = total(parts)._replace(name=source.name, location=parts[0].location, runs=costs[0].runs)
        self._kernels.append(kernel._replace(parts=parts, number=source.number, loop=loop))

    def _add_loop(self, source: _Source, root: _Block, seconds: float) -> None:
        """Add a loop or branch, and the kernels in it.

        If threads shared the loop, the probes' times add up to more than its `seconds`, so they are scaled.
        """
        probes = _Probes(self._counters)
        probes.visit(root)
        measured = sum(x for _, _, x in (*probes.parts, *probes.steps))
        scale = seconds / measured if measured else 0
        own = [self._part(source.parts[0], len(self._runs), 0 if measured else seconds)]
        self._add(source, own + [self._part(part, runs, x * scale) for part, runs, x in probes.parts])
        for group in _grouped(probes.steps, lambda step: step[0].number):  # A loop may have two versions.
            inner, runs, times = zip(*group, strict=True)
            self._add(inner[0], self._split(inner[0].parts, sum(runs), sum(times) * scale), source.number)


class _Probes:
    """Reads the counters of one loop or branch.

    The time of a timed block, less that of the timed blocks in it, is divided among the rest of the code in
    it. Each op's share is its estimated work times the number of its runs.

    Attributes:
        parts: The runs and nanoseconds of each op that is compiled into the loop's own kernel.
        steps: Those of each other kernel that the loop runs.
    """

    def __init__(self, counters: Sequence[int]) -> None:
        self._counters = counters
        self.parts: list[tuple[_Part, int, float]] = []
        self.steps: list[tuple[_Source, int, float]] = []

    def visit(self, block: _Block) -> tuple[float, list[tuple[_Part, int, float]]]:
        """Return the nanoseconds measured in a block, and the runs and work of its ops that were not timed.

        Those ops get their time from the nearest timed block around them.
        """
        runs, timed_runs, nanoseconds = self._counters[block.counter : block.counter + COUNTERS]
        if not runs:
            return 0, []
        if block.source is not None:
            self.steps.append((block.source, runs, nanoseconds))
            return nanoseconds, []
        inside, untimed = 0.0, [(part, runs, part.work * runs) for part in block.parts]
        for measured, rest in map(self.visit, block.blocks):
            inside, untimed = inside + measured, untimed + rest
        if not timed_runs:
            return inside, untimed
        share, work = timed_runs / runs, sum(x for _, _, x in untimed)
        own = max(0.0, nanoseconds - share * inside)
        self.parts += [(part, count, own * x / work) for part, count, x in untimed]
        return own + inside, [(part, count, x * (1 - share)) for part, count, x in untimed if share < 1]
