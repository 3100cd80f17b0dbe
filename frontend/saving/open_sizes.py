"""Traces a function whose specs have None, for the sizes that `coverage.py` asks for."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from agog.frontend import tree
from agog.frontend.dispatch.host_numbers import pinned, with_numbers
from agog.frontend.errors import TraceError
from agog.frontend.saving.coverage import Domain, Groups, Outcome, Point
from agog.frontend.saving.portability import portable, refusal
from agog.frontend.sizes.floats import SavedSymbols
from agog.frontend.sizes.staged import CallSizes
from agog.frontend.staging.run import Run
from agog.frontend.staging.signature import TensorSpec
from agog.ir import Graph, TensorType, parse
from agog.ir.sizes import Size, Symbols
from agog.ir.sizes.substitution import Substitution
from agog.ir.sizes.symbols import LEAST
from agog.ir.text.printer import to_text
from agog.passes.validate_input import validate_input
from agog.runtime.locations import user_location


class Traced(NamedTuple):
    """One run of the function, its portable graph, and the tree of its results as JSON."""

    run: Run
    graph: Graph
    results: Any


# Traces the function for these arguments. The second parameter makes the symbols for a call's leaves.
Trace = Callable[[dict[str, Any], Callable[[Sequence[Any]], CallSizes] | None], tuple[Run, Any]]


class _Guards(dict[int, Size]):
    """Notes the user's line at which each size was last guarded."""

    def __init__(self) -> None:
        self.locations: dict[int, object] = {}

    def __setitem__(self, number: int, size: Size) -> None:
        super().__setitem__(number, size)
        self.locations[number] = user_location()


class _GroupSizes(CallSizes):
    """The sizes of one trace, in which the axes of a group share a symbol.

    `sizes` has that symbol for each group, or an int for a size of 0 or 1. `open_axes` maps the id of a spec
    to the group of each of its None axes.
    """

    def __init__(self, leaves: Sequence[Any], open_axes: dict[int, dict[int, int]], point: Point) -> None:
        self.symbols = SavedSymbols()
        self.symbols.guarded = self.guards = _Guards()
        self.sizes = [self.symbols.new(x) if x >= LEAST else x for x in point]
        self.guards.locations.clear()
        self.types, self.places = [], {}
        for number, x in enumerate(leaves):
            shape = list(x.shape)
            for axis, group in open_axes.get(id(x), {}).items():
                shape[axis], self.places[group] = self.sizes[group], (number, axis)
            self.types.append(TensorType(x.dtype, tuple(shape)))

    def causes(self) -> list[tuple[str, object]]:
        return [("", self.guards.locations.get(x.number) if type(x) is Size else None) for x in self.sizes]

    def settled(self, graph: Graph) -> Graph:
        """The graph with an int for each symbol that was pinned, and with no sizes but those it needs."""
        symbols = Symbols()
        values = {
            x.number: x.example if x.low == x.high else symbols.new(x.example) for x in self.symbols.inputs
        }
        renamed = Substitution(self.symbols, values)
        renamed.passes_guards()  # which copies them
        result: Graph = renamed.apply(graph)
        return result


def has_open_sizes(x: Any) -> bool:
    return isinstance(x, TensorSpec) and None in x.shape


class OpenTracer:
    """The `coverage.Tracer` for a function and its `examples`, by parameter. Its graphs are `Traced`s."""

    def __init__(self, name: str, examples: dict[str, Any], trace: Trace) -> None:
        self._name, self._examples, self._trace = name, examples, trace
        leaves = (pair for key, x in examples.items() for pair in tree.with_paths(x, key))
        specs = [(path, x) for path, x in leaves if has_open_sizes(x)]
        found = [(path, axis) for path, x in specs for axis, size in enumerate(x.shape) if size is None]
        self.axes = [axis for _, axis in found]
        self.labels = [f"{path}.shape[{axis}]" for path, axis in found]
        self._results: list[Any] = []

    def refusal(self, problem: str, location: object = None) -> TraceError:
        cure = "Give a number in place of None, or leave the work on that size to agog's ops"
        return refusal(self._name, problem, location or user_location(), cure)

    def _filled(self, groups: Groups, point: Point) -> tuple[dict[str, Any], dict[int, dict[int, int]]]:
        """The examples with the sizes of a point, and for each new spec, by id, the groups of its axes."""
        group_of = {number: at for at, group in enumerate(groups) for number in group}
        numbers, open_axes = itertools.count(), {}

        def fill(x: Any) -> Any:
            if not has_open_sizes(x):
                return x
            axes = {axis: group_of[next(numbers)] for axis, size in enumerate(x.shape) if size is None}
            spec = TensorSpec([point[axes[at]] if at in axes else n for at, n in enumerate(x.shape)], x.dtype)
            open_axes[id(spec)] = axes
            return spec

        return {key: tree.map(fill, x) for key, x in self._examples.items()}, open_axes

    def _fixed(self, groups: Groups, point: Point) -> tuple[Run, Any] | Exception:
        """The trace with no symbols, or the function's own error."""
        try:
            return self._trace(self._filled(groups, point)[0], None)
        except TraceError:
            raise
        except Exception as error:
            return error

    def error_for(self, groups: Groups, point: Point) -> Exception | None:
        return found if isinstance(found := self._fixed(groups, point), Exception) else None

    def trace(self, groups: Groups, point: Point) -> Outcome:
        (examples, open_axes), made = self._filled(groups, point), list[_GroupSizes]()

        def sizes_for(leaves: Sequence[Any]) -> CallSizes:
            made.append(_GroupSizes(leaves, open_axes, point))
            return made[-1]

        try:
            run, results = self._trace(examples, sizes_for)
            outcome = self._symbolic(run, results, made[-1])
        except Exception as error:  # If the function is at fault, a trace for these very sizes raises too.
            if isinstance(fixed := self._fixed(groups, point), Exception):
                return Outcome(Domain(made[-1].sizes if made else point), error=fixed)
            causes = [(f"cannot be traced for any size ({error})", None)] * len(point)
            traced = Traced(fixed[0], portable(fixed[0].trace.graph), fixed[1])
            outcome = Outcome(Domain(point), traced, causes=causes)
        self._results = self._results or [outcome.graph.results]
        if outcome.graph.results != self._results[0]:
            problem = "has a result that is no tensor, and that depends on a size which is None"
            raise refusal(self._name, problem, user_location(), "Return ag.asarray(x.shape[0]) for a size")
        return outcome

    def _symbolic(self, run: Run, results: Any, sizes: _GroupSizes) -> Outcome:
        for source in run.footprint.sources:  # A file cannot look a weight up by a size.
            with_numbers(source.moving_key, pinned)
        graph = portable(run.trace.graph)
        if sizes.symbols.has_failed or not sizes.suit(graph):
            raise ValueError("it catches an op's error, or an op keeps a size")
        graph = sizes.settled(graph)
        if not sizes.are_pinned:  # The guards that count are those of the graph as it will be loaded.
            validate_input(graph := parse(to_text(graph, locations=True)))
        places = (sizes.places[at] for at in range(len(sizes.sizes)))
        domain = Domain([graph.inputs[number].shape[axis] for number, axis in places])
        return Outcome(domain, Traced(run, graph, results), causes=sizes.causes())
