"""Finds the graphs that together serve every size of a function whose specs have None.

First it finds which of the None sizes must be equal: each such *group* gets one symbol. A *point* has a size
for each group. The graph for a point serves a `Domain` around it. The search then changes one size of that
point at a time, and traces again wherever no graph serves the result.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from agog.frontend.errors import TraceError
from agog.ir.sizes import Size
from agog.ir.sizes.substitution import needed_for

MAX_GRAPHS = 256
MAX_PINS = 8  # values of one size that each need a graph of their own
MAX_FAILURES = 3  # traces that raise beyond one guard, before the other sizes there are taken to raise too
MAX_SPLITS = 31  # ways to split one group that are tried
HUGE = (1 << 31) - 1  # A guard beyond this is against overflow, and the search does not cross it.

# The sizes of the first trace are `start + step * number`, for each group's number.
_STARTS = (11, 2), (96, 32), (2, 1), (224, 224), (60, 60)
_DENSE = 4096  # Every size up to this is looked at, and larger ones near powers of two and near guards.

_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "multiply": np.multiply,
    "divide": np.floor_divide,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "less": lambda a, b: np.less(a, b).astype(np.int64),
    "select": np.where,
}

Point = tuple[int, ...]
Groups = list[list[int]]  # The None sizes are numbered in order, and a group lists some of those numbers.


class Domain:
    """The points that a trace serves. `sizes` has an int or a symbol for each group."""

    def __init__(self, sizes: Sequence[Any]) -> None:
        self.sizes = sizes
        symbols = next((x.symbols for x in sizes if type(x) is Size), None)
        guarded = [] if symbols is None else symbols.guarded.values()
        self.guards = [x for x in guarded if x.low > -HUGE or x.high < HUGE]
        self._needed = needed_for(self.guards)

    def landmarks(self) -> Iterator[int]:
        """The numbers that its guards mention."""
        for size in self._needed:
            numbers = (x for x in (size.low, size.high, *size.operands) if type(x) is int)
            yield from (abs(x) for x in numbers if abs(x) < HUGE - 1)

    def holds(self, points: Any) -> Any:
        """For each point, which is a column of `points`, whether it is in the domain."""
        return ~self.failed_tests(points).any(0)

    def failed_tests(self, points: Any) -> Any:
        """A row of flags for each of its tests, with a column for each point."""
        found, tests = dict[int, Any](), []
        for size, row in zip(self.sizes, points, strict=True):
            tests += [row == 0, row == 1] if type(size) is Size else [row != size]
            found |= {size.number: row} if type(size) is Size else {}
        with np.errstate(all="ignore"):
            for size in (x for x in self._needed if x.operands):
                operands = (found[x.number] if type(x) is Size else x for x in size.operands)
                found[size.number] = _ON_ARRAYS[size.name](*operands)
        for size in self.guards:
            tests += [found[size.number] < size.low] if size.low > -HUGE else []
            tests += [found[size.number] > size.high] if size.high < HUGE else []
        return np.array(tests)


class Outcome(NamedTuple):
    """A trace for a point: its `graph`, or else its `error`.

    `causes` has, for each group, why the trace serves only some of its sizes: a problem and a location.
    """

    domain: Domain
    graph: Any = None
    error: Exception | None = None
    causes: Sequence[tuple[str, object]] = ()


class Tracer(Protocol):
    """`axes` has the axis of each None size, and `labels` the Python that reads it."""

    axes: list[int]
    labels: list[str]

    def error_for(self, groups: Groups, point: Point) -> Exception | None:
        """What the function raises for these very sizes, if anything."""

    def trace(self, groups: Groups, point: Point) -> Outcome:
        """Trace it with a symbol for each size above 1."""

    def refusal(self, problem: str, location: object = None) -> TraceError:
        """The error for a function that cannot be saved with None sizes."""


def cover(tracer: Tracer) -> list[Any]:
    """The graphs, the most general first."""
    groups, point = _first_groups(tracer)
    while (finer := _split(tracer, groups, point)) is not None:
        groups, point = finer
    return _Search(tracer, groups).run(point)


def _first_groups(tracer: Tracer) -> tuple[Groups, Point]:
    """Some groups and a point for which the function does not raise."""
    numbers, errors = range(len(tracer.axes)), []
    by_axis = [[at for at in numbers if tracer.axes[at] == axis] for axis in sorted(set(tracer.axes))]
    choices = [[[at] for at in numbers], by_axis, [list(numbers)]]
    for start, step in _STARTS:
        for groups in (x for at, x in enumerate(choices) if x not in choices[:at]):
            point = tuple([start + step * at for at in range(len(groups))])
            if (error := tracer.error_for(groups, point)) is None:
                return groups, point
            errors.append(error)
    tried = ", ".join(str(start) for start, _ in _STARTS)
    problem = f"raises for each size that was tried, such as {tried}: {type(errors[0]).__name__}: {errors[0]}"
    raise tracer.refusal(problem) from errors[0]


def _split(tracer: Tracer, groups: Groups, point: Point) -> tuple[Groups, Point] | None:
    """The groups with one of them split in two, and a point at which its parts differ; or None."""
    for at, group in enumerate(groups):
        parts = (x for count in range(1, len(group)) for x in itertools.combinations(group[1:], count))
        firsts = [tuple(group[1:])] if len(group) > 1 else []
        for part in dict.fromkeys([*firsts, *itertools.islice(parts, MAX_SPLITS)]):
            finer = [*groups[:at], [x for x in group if x not in part], *groups[at + 1 :], list(part)]
            size = point[at]
            other = next(x for x in itertools.count(2 * size, size) if x not in point)
            for moved in (*point, other), (*point[:at], other, *point[at + 1 :], size):
                if tracer.error_for(finer, moved) is None:
                    return finer, moved
    return None


class _Search:
    """Starts from one point, and traces around each point that works until it finds no new domain."""

    def __init__(self, tracer: Tracer, groups: Groups) -> None:
        self._tracer, self._groups = tracer, groups
        self._found: list[tuple[Point, Outcome]] = []
        self._tried: dict[Point, Outcome] = {}
        self._pins: list[set[int]] = [set() for _ in groups]

    def run(self, first: Point) -> list[Any]:
        if (error := self._trace(first).error) is not None:
            raise error
        for point, outcome in self._found:  # It grows meanwhile.
            for at in range(len(point)):
                self._vary(point, at, outcome.domain)
        for at in range(len(first)):
            if not any(type(outcome.domain.sizes[at]) is Size for _, outcome in self._found):
                problem = f"works only for a few values of {self._label(at)}, such as {first[at]}"
                raise self._tracer.refusal(problem, self._found[0][1].causes[at][1])
        return [outcome.graph for _, outcome in self._found]

    def _label(self, at: int) -> str:
        return self._tracer.labels[self._groups[at][0]]

    def _vary(self, point: Point, at: int, domain: Domain) -> None:
        """Trace the points that differ from this one in one size, and that no graph serves."""
        marks = [*domain.landmarks(), *(1 << power for power in range(12, 31))]
        values = np.unique([*range(_DENSE), *(max(x + step, 0) for x in marks for step in (-1, 0, 1))])
        points = np.array([values if each == at else np.full_like(values, x) for each, x in enumerate(point)])
        failed = domain.failed_tests(points)
        is_served = np.any([other.domain.holds(points) for _, other in self._found], axis=0)
        # A point that fails few tests is the likeliest to work, as 8 is if a size must be a multiple of 8.
        order = np.lexsort([abs(values - point[at]), failed.sum(0)])
        for row in failed:
            is_open, failures = row & ~is_served, 0
            while failures < MAX_FAILURES and (indices := order[is_open[order]]).size:
                # After a trace that raised, skip ahead, since its neighbours are likely to raise too.
                chosen = indices[min(len(indices) // 2, 9 * failures**3)]
                outcome = self._trace(tuple(points[:, chosen].tolist()))
                is_inside = outcome.domain.holds(points)
                is_open &= ~is_inside
                is_open[chosen] = False
                if outcome.error is None:
                    is_served |= is_inside
                else:
                    failures += 1
        # A trace that raises because two sizes differ leaves no guard that says which would be equal.
        for other in (x for each, x in enumerate(point) if each != at and x > 1):
            for size in other - 1, other, other + 1, 2 * other, other // 2:
                near = np.array([*point[:at], size, *point[at + 1 :]])[:, None]
                if not any(each.domain.holds(near)[0] for _, each in self._found):
                    self._trace(tuple(near[:, 0].tolist()))

    def _trace(self, point: Point) -> Outcome:
        if point not in self._tried:
            self._tried[point] = outcome = self._tracer.trace(self._groups, point)
            if outcome.error is None:
                self._found.append((point, outcome))
                self._check_limits(outcome)
        return self._tried[point]

    def _check_limits(self, outcome: Outcome) -> None:
        for at, size in enumerate(outcome.domain.sizes):
            if type(size) is not Size and size > 1:
                self._pins[at].add(size)
                if len(self._pins[at]) > MAX_PINS:
                    problem, location = outcome.causes[at]
                    problem = problem or f"needs {self._label(at)} as a Python number"
                    raise self._tracer.refusal(f"{problem}, so each size needs a trace of its own", location)
        if len(self._found) > MAX_GRAPHS:
            places = collections.Counter(x for _, each in self._found for _, x in each.causes if x)
            problem = f"needs more than {MAX_GRAPHS} traces to serve all its sizes"
            raise self._tracer.refusal(problem, next(iter(places.most_common(1)), [None])[0])
