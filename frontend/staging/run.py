"""Runs the body of a staged function once, under a trace, and undoes its stores."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from agog.frontend import tree
from agog.frontend.dispatch.host_numbers import HostNumber, HostProgram, can_vary, current, pinned
from agog.frontend.dispatch.library import library
from agog.frontend.staging.arguments import TracedArguments
from agog.frontend.staging.captures import guards, libraries
from agog.frontend.staging.captures.callbacks import may_read, reads_to_watch
from agog.frontend.staging.captures.footprint import LOCK_OUTSIDE, Footprint
from agog.frontend.staging.captures.kinds import Kind, is_plain, kind_of
from agog.frontend.staging.captures.prologue import add_final_guards
from agog.frontend.staging.captures.reach import Reach
from agog.frontend.staging.captures.records import Source
from agog.frontend.staging.captures.replay import Replay, is_traced
from agog.frontend.staging.converting.converter import Converter
from agog.frontend.staging.observing import unrolling
from agog.frontend.staging.observing.escapes import reachable
from agog.frontend.staging.observing.observer import call_observed
from agog.frontend.staging.signature import BoundCall
from agog.frontend.tensor import Array
from agog.frontend.tracing import Trace, lazy_state_error
from agog.runtime.locations import noting_callers
from agog.runtime.native.structs import Accessor, Test
from agog.runtime.profiling.costs import Cause

if TYPE_CHECKING:
    from agog.frontend.sizes.staged import CallSizes


def run_body(
    function: Callable[..., Any],
    name: str,
    call: BoundCall,
    changing: Collection[str],
    converter: Converter,
    sizes: Callable[[], CallSizes] | None = None,
) -> Run:
    """Trace a call, passing at run time the numbers whose paths are `changing`.

    `sizes` makes symbols for the sizes of its arguments.
    """
    while True:
        run = Run(name, call, changing, converter, sizes and sizes())
        try:
            run.start(function)
        except Exception:  # The error may come from code that needs real numbers or arrays.
            if not converter.retreats():
                if not (run.footprint.has_changing_arrays or any(x.is_number for x in run.footprint.sources)):
                    raise
                changing = ()
        else:
            if kept := run.kept_numbers:
                changing = set(changing) - kept if kept <= set(changing) else ()
            elif not converter.asks_for_another_run(bool(run.trace.created)):
                break
        run.footprint.rewind()
    # It left no sign of having made its Variables, so only a second run shows whether it keeps them.
    if run.would_repeat and not run.written:
        (again := Run(name, call, changing, converter)).start(function)
        if again.trace.created:
            raise lazy_state_error(name)
    return run


class Run:
    """One run of a body: its `trace`, its `footprint`, and the `replay` of its stores and its result.

    Attributes:
        written: The arguments that the body must get uncopied. If there are any, the trace is of no use.
        leaf_paths: The code that reaches each of the call's leaves, such as "params['w']".
        kept_numbers: The paths of the numbers whose stand-ins a callback or a rule holds. It needs real ones.
        late_reads: The reads that a callback before them could make wrong.
        would_repeat: Whether it made Variables, and its guards still hold, so a next run might make more.
        rules_see_stores: Whether a gradient rule in the graph could read what the body stores.
    """

    def __init__(
        self,
        name: str,
        call: BoundCall,
        changing: Collection[str],
        converter: Converter,
        sizes: CallSizes | None = None,
    ) -> None:
        self.trace, self._call, self._converter, self.sizes = Trace(name), call, converter, sizes
        self.footprint = Footprint(name, HostProgram(self.trace), changing)
        if sizes is not None:
            self.trace.symbols, self.trace.show_size = sizes.symbols, self.footprint.program.of_size

    def start(self, function: Callable[..., Any]) -> None:
        trace, footprint = self.trace, self.footprint
        try:
            with trace:
                arguments = TracedArguments(self._call, trace, footprint, self.sizes)
                with self._converter.converting(trace), noting_callers(sys._getframe()):
                    if self._converter.written_arrays:
                        library.ndarrays().shadows.of_trace()
                    result = call_observed(footprint, function, arguments.args, arguments.kwargs)
                    written = trace.own_shadows.finish(footprint) if trace.own_shadows else []
                if footprint.locks and footprint.callbacks:
                    footprint.refuse(
                        "has a callback, and takes a lock that its whole call would hold", LOCK_OUTSIDE
                    )
                if footprint.refusal is not None and not trace.created:
                    raise footprint.refusal
                self.replay = Replay(footprint, result, written, self._converter.choices, bool(trace.created))
                trace.graph.outputs = list(map(trace.value_of, self.replay.outputs))
            # What the graph's Python code holds, and what every call shares, must be the same objects.
            held = list(reachable(footprint, [*trace.python_code, *self.replay.constants.values()]))
            variables = [x for x in self._call.leaves if isinstance(x, Array) and x._marks]
            for x in (*held, *variables) if footprint.sees_hidden_variables else held:
                footprint.pin(x)
            kept = footprint.program.origins(x.name for x in held if type(x) is HostNumber)
            self.kept_numbers = {x.path for x in footprint.sources if x.is_number and x.name in kept}
            self.late_reads = reads_to_watch(footprint)
            self.written, self._arguments = arguments.written(set(map(id, held))), arguments.sources
            self.leaf_paths = arguments.paths
            reach = Reach(trace.python_code)
            self.rules_see_stores = any(may_read(reach, store) for store in footprint.stores)
            if trace.own_shadows and trace.python_code:
                trace.own_shadows.check_python_code(footprint, reach, held, written)
            self.would_repeat = bool(trace.created) and not footprint.program.lines and self._guards_hold()
        finally:
            footprint.undo()
            trace.own_shadows, trace.show_size = None, int
            if self.sizes is not None:
                self.sizes.symbols.cache.clear()

    def serves_other_sizes(self) -> bool:
        """Whether its symbols are in the graph alone, and not also in something that Python keeps."""
        sizes, trace = self.sizes, self.trace
        if sizes is None or sizes.symbols.has_failed or trace.created or self.footprint.why_once:
            return False
        return sizes.suit(trace.graph) and not trace.python_code

    def unrolled_loops(self) -> list[Cause]:
        converter = self._converter
        return list(unrolling.causes(self.trace, converter.why_unrolled, converter.is_enabled))

    def _guards_hold(self) -> bool:
        return isinstance(guards.check(self.footprint.guards(())[0], self._call.values), list)

    def keep_lazy_state(self) -> None:
        """Redo only the stores that keep new Variables, or that set a flag such as `self.is_built`."""
        for store in self.footprint.stores:
            parts = list(reachable(self.footprint, store.arguments[-1:]))
            is_count = any(can_vary(current(x)) for x in store.arguments[-1:])
            is_log = store.function is list.append and not any(isinstance(x, Array) for x in parts)
            if not (is_count or is_log or any(map(is_traced, parts))):
                store.function(store.target, *store.arguments)

    def finish(self) -> None:
        """Complete the footprint, and let go of the body's values.

        A number that something still holds is pinned, since it may be used after the prologue is written.
        """
        footprint = self.footprint
        add_final_guards(footprint, self.trace)
        footprint.release()
        if footprint.program.survivors():
            gc.collect()
        for x in footprint.program.survivors():
            pinned(x)

    def classify_arguments(self) -> tuple[set[str], set[str]]:
        """The names of the arguments to find by path from now on, and of those to keep in the key.

        The first are objects that any other with the same contents could replace. The second are objects that
        hold Variables or whose identity mattered, and numbers that were pinned.
        """
        tied, varying = set[Source](), set[Source]()
        for x in self.footprint.sources:
            root = x
            while root.parent is not None and root.accessor is not Accessor.CELL:
                root = root.parent
            if x.test is Test.SAME and (root is x or issubclass(type(x.value), Array | libraries.Watched)):
                tied.add(root)
            if x.is_number and x.name not in self.footprint.program.pinned:
                varying.add(root)
        shared, fixed = set[str](), set[str]()
        for name, x in self._arguments.items():
            if is_plain(x.value) and x.test is Test.TYPE and x not in varying:
                fixed.add(name)
            elif kind_of(x.value) in (Kind.OBJECT, Kind.CONTAINER) and tree.node_type(type(x.value)) is None:
                (fixed if x in tied else shared).add(name)
        return shared, fixed
