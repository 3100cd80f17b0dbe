"""Traces a staged function once, and records how a later call can use that trace."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from agog.frontend.conversion import from_numpy
from agog.frontend.debugging.callbacks import as_input, fire
from agog.frontend.dispatch.host_numbers import HostProgram, can_vary, current, pinned, same
from agog.frontend.dispatch.program import Leaf, Program, as_tuple
from agog.frontend.dispatch.statics import teach_fast_path
from agog.frontend.dispatch.weak import Weak
from agog.frontend.staging.arguments import TracedArguments
from agog.frontend.staging.captures import guards, libraries
from agog.frontend.staging.captures.callbacks import may_read
from agog.frontend.staging.captures.escapes import expose, reachable
from agog.frontend.staging.captures.footprint import Footprint, Source
from agog.frontend.staging.captures.guards import Change, show
from agog.frontend.staging.captures.kinds import Kind, is_plain, kind_of
from agog.frontend.staging.captures.observer import observing
from agog.frontend.staging.captures.prologue import Prologue, leaf_type, settle
from agog.frontend.staging.captures.reach import Reach
from agog.frontend.staging.captures.replay import Replay, is_traced
from agog.frontend.staging.signature import BoundCall
from agog.frontend.staging.user_passes import rewritten
from agog.frontend.tensor import Array
from agog.frontend.tracing import Trace
from agog.runtime.callee import DispatchEntry
from agog.runtime.context import context
from agog.runtime.native.structs import Test


class Run:
    """One run of a function's body under a trace. Its stores are undone by the time that it is constructed.

    Attributes:
        written: The arguments that the body must get uncopied. If there are any, the trace is of no use.
        is_repeatable: Whether the state that the body left would pass the guards, so that it might do the same.
    """

    def __init__(
        self, function: Callable[..., Any], name: str, call: BoundCall, changing: Collection[str]
    ) -> None:
        self.trace = trace = Trace(name)
        self.footprint = Footprint(name, HostProgram(trace), changing)
        self._function, self._call = function, call
        self.written: set[str] = set()
        self.is_repeatable = False

    def run(self) -> None:
        trace, footprint, function = self.trace, self.footprint, self._function
        libraries.claim(getattr(function, "__module__", None))
        footprint.root(function, getattr(function, "__name__", "self"))
        expose(footprint, function)
        try:
            with trace:
                arguments = TracedArguments(self._call, trace, footprint)
                with observing(footprint):
                    result = _call(function, *arguments.args, **arguments.kwargs)
                if footprint.refusal is not None and not trace.created:
                    raise footprint.refusal
                self.replay = Replay(footprint, result, runs_once=bool(trace.created))
                trace.graph.outputs = list(map(trace.value_of, self.replay.outputs))
            held = list(reachable(footprint, [*trace.python_code, *self.replay.constants.values()]))
            self.written, self.sources = arguments.written(set(map(id, held))), arguments.sources
            for x in held:
                footprint.pin(x)
            if trace.created and not footprint.program.lines:
                self.is_repeatable = type(guards.check(footprint.guards(())[0], self._call.values)) is list
        finally:
            footprint.program.trace = None if not hasattr(self, "replay") else trace
            footprint.undo()

    def keep_lazy_state(self) -> None:
        """Make those stores again that keep new Variables, or note that they are made. Counters stay as they were."""
        for store in self.footprint.stores:
            parts = list(reachable(self.footprint, store.arguments[-1:]))
            is_log = store.function is list.append and not any(isinstance(x, Array) for x in parts)
            if not (
                is_log
                or any(map(is_traced, parts))
                or any(can_vary(current(x)) for x in store.arguments[-1:])
            ):
                store.function(store.target, *store.arguments)

    def owners(self) -> set[str]:
        """The arguments that the trace is tied to: by their identity, by their Variables, or by their numbers."""
        program, tied = self.footprint.program, set()
        varying: set[Source] = set()
        for x in self.footprint.sources:
            root = x
            while root.parent is not None and type(root.parent.value) is not type(_call):
                root = root.parent
            if x.test is Test.SAME and (root is x or issubclass(type(x.value), Array | libraries.Watched)):
                tied.add(root)
            if x.is_number and x.name not in program.pinned:
                varying.add(root)
        return {
            name
            for name, x in self.sources.items()
            if (
                x not in varying and x.test is Test.TYPE
                if is_plain(x.value)
                else x in tied and _is_object(x.value)
            )
        }


def _is_object(x: Any) -> bool:
    from agog.frontend import tree

    return kind_of(x) in (Kind.OBJECT, Kind.CONTAINER) and tree.node_type(type(x)) is None


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


class CachedTrace:
    """The program for one key, and the code around it. `find` says whether it serves a call."""

    def __init__(self, run: Run, call: BoundCall, sizes_vary: bool, passes: Sequence[Any]) -> None:
        trace, footprint, replay = run.trace, run.footprint, run.replay
        self.graph, self.runs_once = trace.graph, bool(trace.created) or not footprint.is_reusable
        self.program = Program(
            rewritten(trace.graph, passes) if passes else trace.graph,
            (),
            as_tuple,
            is_staged=True,
            request=trace.request,
            sizes_vary=sizes_vary,
            views=trace.views_among(replay.outputs),
        )
        if footprint.sees_hidden_variables:
            for x in call.leaves:
                footprint.pin(x) if isinstance(x, Array) and x._marks else None
        settle(footprint, trace, replay.needed)
        self.updated_numbers, self._shown = footprint.updated_numbers, replay.shown
        self.scope, reach = trace.scope, Reach(trace.python_code)
        # A rule reads its state after the call's stores, and guards read it before them.
        self._rules_see_stores = any(may_read(reach, store) for store in footprint.stores)
        del reach
        _pin_survivors(footprint)
        self.owners = run.owners()
        self.objects = {name for name, x in run.sources.items() if _is_object(x.value)} - self.owners
        self.prologue = prologue = Prologue(footprint, trace.captures(), replay.needed)
        self.guards, self._rebuild = prologue.guards, replay.function(prologue.names)
        self._store_early = replay.early_function(prologue.names)
        footprint.program.trace = None

        first = prologue.values(prologue.__dict__.pop("first"))
        assert first is not None
        self.first = first
        self._types = list(map(leaf_type, self._further(first)))
        variables = [x for x in prologue.constants if isinstance(x, Array) and x._marks]
        self._variable_indices = [(x, call.index_of(x)) for x in variables]
        read, again = (guards.check(self.guards, call.values) for _ in range(2))
        is_sound = (
            type(read) is list and type(again) is list and prologue.reads_what_the_body_did(read, again)
        )
        self.runs_once |= not is_sound
        self.watches: list[Any] = []  # the objects whose ids are in its key, or weak references that drop it
        self._nodes = call.nodes
        self._numpy_paths = call.numpy_paths if footprint.updates_in_place else None

    def _further(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        return *values[: self.prologue.leaf_count], *self.prologue.constants

    def captures(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """What the graph takes after the call's own leaves, given the values that the prologue returned."""
        further = self._further(values)
        return tuple([further[at] for at in self.prologue.inputs])

    def find(self, call: BoundCall) -> tuple[list[Any], tuple[Any, ...]] | Change:
        """What the guards read and what the prologue returns for a call, or else why the trace does not serve."""
        while self.scope.late_guards:
            if self._rules_see_stores:
                return Change("what a gradient rule reads", "", "")
            self.guards = [*self.guards, *guards.shifted(self.scope.late_guards.pop(), len(self.guards))]
        read = guards.check(self.guards, call.values)
        if isinstance(read, Change):
            return read
        passed = [read[at] for at in self.prologue.passed]
        if (values := self.prologue.values(passed)) is None:
            paths = [self.guards[at].path for at in self.prologue.passed if can_vary(read[at])]
            return Change(" or ".join(paths[:3]) or "an object", "", "")
        for at, (x, old) in enumerate(zip(self._further(values), self._types, strict=True)):
            if leaf_type(x) != old:
                guard = next((self.guards[each] for each in self.prologue.passed if read[each] is x), None)
                return Change(guard.path, guard.shown, show(x)) if guard else Change("a Variable", "", "")
        if any(call.index_of(variable) != index for variable, index in self._variable_indices):
            return Change("a Variable that is also an argument", "", "")
        if self._numpy_paths is not None and not call.numpy_paths <= self._numpy_paths:
            return Change("an argument", "a tensor", "a NumPy array")  # The body may write to it.
        return read, values

    def is_stale(self, call: BoundCall, read: list[Any]) -> bool:
        """Whether the trace stores a number, and one that the guards read is no longer as they `read` it."""
        if not self.updated_numbers:
            return False
        now = guards.check(self.guards, call.values)
        if isinstance(now, Change):
            return True
        return any(can_vary(read[at]) and not same(read[at], now[at]) for at in self.prologue.passed)

    def run(
        self, call: BoundCall, values: tuple[Any, ...], remember: Callable[[DispatchEntry], None] | None
    ) -> Any:
        leaves = [*call.leaves, *map(_as_leaf, self.captures(values))]
        if self._store_early is not None:  # The fast path could still decline the call after this.
            self._store_early(values)
            remember = None
        if listeners := context.listeners:
            with context.scope({"is_muted": True}):
                inputs, outputs = tuple(map(as_input, call.leaves)), self.program(leaves)
                shown = fire(listeners, self.graph.name, inputs, call.attrs(), outputs[: self._shown])
                outputs = *shown, *outputs[self._shown :]
        else:
            outputs = self.program(leaves, remember)
        if self._rebuild is None:
            return outputs[0]
        return self._rebuild(*outputs) if self.prologue.function is None else self._rebuild(values, *outputs)

    def complete(
        self, entry: DispatchEntry, call: BoundCall, read: list[Any], values: tuple[Any, ...]
    ) -> None:
        """Make the program's entry for the fast path into one for the staged function."""
        prologue, given = self.prologue, call.leaf_count - len(call.defaults)
        own = [number + prologue.leaf_count * (number >= given) for number in call.numbers]
        further = [given + at + len(call.defaults) * (at >= prologue.leaf_count) for at in prologue.inputs]
        entry.inputs, entry.rebuild = [*own, *further], self._rebuild
        entry.passed, entry.prologue = prologue.passed, prologue.function
        entry.passed_now, entry.captures = (
            values[: prologue.leaf_count],
            (*call.defaults, *prologue.constants),
        )
        entry.held.append(call.nodes)
        for static in call.statics:
            entry.depend_on(static)
        for x in (*entry.passed_now, *entry.captures):
            if isinstance(x, np.ndarray | np.generic):
                teach_fast_path(type(x))  # No argument may have registered the type.
        guards.add_to_entry(self.guards, read, call.positions, entry)


def _as_leaf(x: Any) -> Leaf:
    return x if isinstance(x, Array) else Weak(x) if type(x) in (int, float) else from_numpy(x)


def _pin_survivors(footprint: Footprint) -> None:
    """A number that something still holds may be read after the trace, when no line can be added for it."""
    footprint.stores.clear()
    for held in (
        footprint.stand_ins,
        footprint.fresh,
        footprint.edits,
        footprint.array_writes,
        footprint.callbacks,
    ):
        held.clear()
    if footprint.program.survivors():
        gc.collect()
    for x in footprint.program.survivors():
        pinned(x)
