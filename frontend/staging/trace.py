"""`CachedTrace`: a staged function's program for one key, with the Python that runs before and after it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from agog.frontend.debugging.callbacks import as_input, fire
from agog.frontend.dispatch.host_numbers import can_vary, same
from agog.frontend.dispatch.lending import leaf_for
from agog.frontend.dispatch.program import Leaf, Program, as_tuple
from agog.frontend.dispatch.statics import teach_fast_path
from agog.frontend.dispatch.weak import Weak
from agog.frontend.staging.captures import guards
from agog.frontend.staging.captures.callbacks import watching
from agog.frontend.staging.captures.footprint import Footprint
from agog.frontend.staging.captures.guards import Change, StaleError, show
from agog.frontend.staging.captures.prologue import Prologue, leaf_type
from agog.frontend.staging.run import Run
from agog.frontend.staging.signature import BoundCall
from agog.frontend.staging.user_passes import Passes, rewritten
from agog.frontend.tensor import Array
from agog.frontend.variable import Variable
from agog.ir.sizes.substitution import map_sizes
from agog.runtime.callee import DispatchEntry
from agog.runtime.context import context
from agog.runtime.profiling.profiles import note_cause


class Match(NamedTuple):
    """A trace that serves a call, what its guards `read`, and the `values` that its prologue returned.

    `read` is None if the trace is for this call alone.
    """

    trace: CachedTrace
    call: BoundCall
    read: list[Any] | None
    values: tuple[Any, ...]

    @property
    def captures(self) -> tuple[Any, ...]:
        """What the graph takes after the call's own leaves."""
        further = self.trace.prologue.leaves(self.values)
        return tuple([further[at] for at in self.trace.prologue.inputs])

    def is_stale(self) -> bool:
        """Whether the trace stores numbers, and another thread has since changed one that was read."""
        if self.read is None or not self.trace.stores_numbers:
            return False
        now, old = guards.check(self.trace.guards, self.call.values), self.read
        passed = self.trace.prologue.passed
        return isinstance(now, Change) or any(
            can_vary(old[at]) and not same(old[at], now[at]) for at in passed
        )


def first_match(run: Run, call: BoundCall, sizes_vary: bool, passes: Passes) -> Match:
    """Make the trace for a finished run. It serves its own call, and others if `read` is not None."""
    trace, footprint = run.trace, run.footprint
    captures = trace.captures()
    prologue = Prologue(footprint, captures, set(map(id, call.leaves)), run.replay.needed)
    footprint.program.trace = None
    values = prologue.values(prologue.passed_to_the_body(footprint))
    assert values is not None
    graph = rewritten(trace.graph, passes) if passes else trace.graph
    views = trace.views_among(run.replay.outputs)
    make: Callable[..., Program] = Program
    if run.sizes is not None and run.sizes.are_pinned:
        graph = trace.graph = map_sizes(graph, int)
    elif run.sizes is not None:
        make = run.sizes.program
    graph.input_names = trace.graph.input_names = [*run.leaf_paths, *_names_of(captures, footprint)]
    program = make(
        graph,
        (),
        as_tuple,
        is_staged=True,
        request=trace.request,
        sizes_vary=sizes_vary,
        views=views,
        in_place=run.replay.in_place,
    )
    cached = CachedTrace(run, call, program, prologue, values)
    if not (footprint.why_once or trace.created or run.written):
        match = cached.match(call)
        if isinstance(match, Match) and prologue.finds_the_bodys_values(footprint, call.values):
            return match
    return Match(cached, call, None, values)


def _names_of(captures: Sequence[Any], footprint: Footprint) -> Iterator[str]:
    """The path by which the body reached each. What only agog reads has none, but may be a named Variable."""
    paths = {x.name: x.path for x in footprint.sources if x.is_number}
    numbers = {id(x): name for name, x in footprint.program.inputs.items()}
    for x in captures:
        if id(x) in numbers:  # It is computed from Python's numbers.
            used = footprint.program.origins([numbers[id(x)]])
            yield ", ".join(path for name, path in paths.items() if name in used)
        elif source := footprint.known.get(id(x)):
            yield source.path
        else:
            yield str(x.name or "") if isinstance(x, Variable) else ""


class CachedTrace:
    """A program, its guards, its prologue and the replay of its stores.

    Attributes:
        graph: The graph as it was traced.
        watches: The objects whose ids are in its key, or weak references to them that drop the trace.
    """

    def __init__(
        self, run: Run, call: BoundCall, program: Program, prologue: Prologue, values: tuple[Any, ...]
    ) -> None:
        self.graph, self.scope, self.program = run.trace.graph, run.trace.scope, program
        self.prologue, self.guards = prologue, prologue.guards
        self.stores_numbers = bool(run.footprint.updated_numbers)
        self.watches: list[Any] = []
        self._replay = run.replay.function(prologue.names)
        self._store_early, self._shown = run.replay.early_function(prologue.names), run.replay.shown
        self._late_reads, self._unrolled = run.late_reads, run.unrolled_loops()
        self._locks = [source.value for _, source in sorted(run.footprint.locks.items())]
        self._nodes, self._rules_see_stores = call.nodes, run.rules_see_stores
        self._leaf_types = list(map(leaf_type, prologue.leaves(values)))
        variables = [x for x in prologue.constants if isinstance(x, Array) and x._marks]
        self._variable_indices = [(x, call.index_of(x)) for x in variables]

    def match(self, call: BoundCall) -> Match | Change:
        """How the trace serves a call with its key, or else why it does not."""
        if not self.program.serves(call.leaves):
            return Change("a size")
        while self.scope.late_guards:
            if self._rules_see_stores:  # A rule reads after the call's stores, and a guard before them.
                return Change("what a gradient rule reads")
            self.guards = [*self.guards, *guards.shifted(self.scope.late_guards.pop(), len(self.guards))]
        read = guards.check(self.guards, call.values)
        if isinstance(read, Change):
            return read
        passed = [(self.guards[at], read[at]) for at in self.prologue.passed]
        values = self.prologue.values([x for _, x in passed])
        if values is None:
            return Change(" or ".join([guard.path for guard, x in passed if can_vary(x)][:3]) or "an object")
        for leaf, old in zip(self.prologue.leaves(values), self._leaf_types, strict=True):
            if leaf_type(leaf) != old:
                changes = (Change(guard.path, guard.shown, show(x)) for guard, x in passed if x is leaf)
                return next(changes, Change("a Variable"))
        if any(call.index_of(variable) != index for variable, index in self._variable_indices):
            return Change("a Variable that is also an argument")
        return Match(self, call, read, values)

    def run(self, match: Match, remember: Callable[[DispatchEntry], None]) -> Any:
        for cause in self._unrolled:
            note_cause(cause)
        if not self._locks:
            return self._run(match, remember)
        with contextlib.ExitStack() as held:
            for lock in self._locks:
                held.enter_context(lock)
            again = match if match.read is None else self.match(match.call)
            if isinstance(again, Change):
                raise StaleError
            return self._run(again, None)

    def _run(self, match: Match, remember: Callable[[DispatchEntry], None] | None) -> Any:
        call, values = match.call, match.values
        leaves = [*call.leaves, *map(_as_leaf, match.captures)]
        if self._store_early is not None:
            self._store_early(values)
            remember = None  # The fast path could still decline a call after those stores.
        if self._late_reads:
            with watching(self.graph.name, self._late_reads):
                outputs = self._outputs(call, leaves, None)
        else:
            outputs = self._outputs(call, leaves, remember)
        if self._replay is None:
            return outputs[0]
        return self._replay(*outputs) if self.prologue.function is None else self._replay(values, *outputs)

    def _outputs(
        self, call: BoundCall, leaves: list[Any], remember: Callable[[DispatchEntry], None] | None
    ) -> Any:
        if not (listeners := context.listeners):
            return self.program(leaves, remember)
        with context.scope({"is_muted": True}):
            inputs, outputs = tuple(map(as_input, call.leaves)), self.program(leaves)
            shown = fire(listeners, self.graph.name, inputs, call.attrs(), outputs[: self._shown])
            return *shown, *outputs[self._shown :]

    def complete(self, entry: DispatchEntry, match: Match) -> bool:
        """Add the guards, prologue and replay to the program's fast-path entry. False if it cannot be used.

        The fast path's leaves are those of the call as written, the prologue's, the defaults', and the
        constants.
        """
        (_, call, read, values), prologue = match, self.prologue
        if read is None or len(read) != len(self.guards) or self.scope.late_guards:
            return False
        given, count = call.leaf_count - len(call.defaults), prologue.leaf_count
        entry.inputs = [
            *(number + count * (number >= given) for number in call.numbers),
            *(given + at + len(call.defaults) * (at >= count) for at in prologue.inputs),
        ]
        entry.passed, entry.passed_now = prologue.passed, values[:count]
        entry.prologue, entry.rebuild = prologue.function, self._replay
        entry.captures = *call.defaults, *prologue.constants
        entry.held.append(call.nodes)
        for static in call.statics:
            entry.depend_on(static)
        for x in (*entry.passed_now, *entry.captures):
            if isinstance(x, np.ndarray | np.generic):
                teach_fast_path(type(x))  # No argument may have registered the type.
        guards.add_to_entry(self.guards, read, call.positions, entry)
        return True


def _as_leaf(x: Any) -> Leaf:
    return x if isinstance(x, Array) else Weak(x) if type(x) in (int, float) else leaf_for(x)
