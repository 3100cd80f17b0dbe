"""Traces a staged function once, and records the conditions under which that trace may be reused."""

from __future__ import annotations

import contextlib
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from agog.frontend import tree
from agog.frontend.conversion import from_numpy
from agog.frontend.dispatch.program import Program, as_tuple
from agog.frontend.dispatch.statics import goes_by_identity
from agog.frontend.errors import TraceError
from agog.frontend.staging.captures.analysis import CaptureAnalysis
from agog.frontend.staging.captures.assumptions import frozen_numbers, guards_for
from agog.frontend.staging.captures.guards import weak_reference
from agog.frontend.staging.signature import BoundCall
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import Trace, symbol_of
from agog.frontend.variable import Variable
from agog.ir import Graph
from agog.ir.errors import IRError
from agog.passes.analysis.effects import final_values
from agog.passes.optimize.inline import inline_calls
from agog.runtime.context import context
from agog.runtime.locations import user_frame

# The functions that were already warned about a frozen number. By id, since a callable may be unhashable.
_warned: weakref.WeakValueDictionary[int, Callable[..., Any]] = weakref.WeakValueDictionary()


class CachedTrace:
    """The program for one key. It may be reused while its `guards` hold, for calls that pass `applies_to`."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        call: BoundCall,
        sizes_vary: bool,
        passes: Sequence[Any],
    ) -> None:
        before = CaptureAnalysis(function, call.statics)
        with Trace(name) as trace:
            args, kwargs = call.traced(trace)
            passed = tree.leaves((args, kwargs))
            items, structure = tree.flatten(function(*args, **kwargs))
            _warn_of_lost_writes(name, tree.leaves((args, kwargs)), [*passed, *items])
            items = [from_numpy(x) if isinstance(x, np.ndarray) else x for x in items]
            trace.graph.outputs = [trace.value_of(x) for x in items if isinstance(x, Array)]
        rebuild = _rebuilder(structure, items)
        self.graph = trace.graph
        self.program = Program(
            _rewritten(trace.graph, passes) if passes else trace.graph,
            trace.captures(),
            rebuild,
            is_staged=True,
            request=trace.request,
            sizes_vary=sizes_vary,
        )
        after, self.host_callbacks = (
            CaptureAnalysis(function, call.statics, trace.host_callbacks),
            trace.host_callbacks,
        )
        if after.cut_at is not None:
            _warn(f"{name} captures too much to watch: a change beyond {after.cut_at[:100]} may go unseen.")
        for leaf in call.leaves:
            if isinstance(leaf, Variable) and not after.names.isdisjoint(vars(leaf)):
                trace.resolve(leaf)  # The body may have read `v.name`, so tie the trace to this Variable.
        self.guards, self.concretized = guards_for(trace, before, after), trace.concretized
        _warn_of_frozen_numbers(function, name, frozen_numbers(before, after))
        self.created_variables = bool(trace.created)
        self.first: Program | None = None  # runs on the first call only, if that trace made Variables
        # The key has the ids of these, so the trace must be dropped when one of them dies.
        self.keyed_by = [weak_reference(x) for _, x, _ in call.statics if goes_by_identity(x)]
        self.watches: list[weakref.ref[Any]] = []
        self._nodes = call.nodes
        captured = [x for x in self.program.captures if isinstance(x, Array) and x._marks]
        self.also_passed = tuple(trace.passed_and_captured.values())
        self._variable_indices = [(x, call.index_of(x)) for x in (*captured, *self.also_passed)]
        self._capture_metadata = list(map(_metadata, self.program.captures))
        self._outer = [
            symbol for x in self.program.captures if isinstance(x, Array) and (symbol := symbol_of(x))
        ]

    def applies_to(self, call: BoundCall) -> bool:
        """Whether the conditions that are not guards still hold.

        The captures must have the same shapes, dtypes and `trainable` flags. Captured Variables must alias
        the same arguments as before. Any outer trace whose tensors were captured must still be open.
        """
        if list(map(_metadata, self.program.captures)) != self._capture_metadata:
            return False
        if not all(context.trace is not None and context.trace.can_see(symbol) for symbol in self._outer):
            return False
        return all(call.index_of(variable) == index for variable, index in self._variable_indices)


def _rewritten(graph: Graph, passes: Sequence[Any]) -> Graph:
    """Run the user's passes.

    They run once, on the traced graph, so gradients and callers see their result.
    """
    from agog.passes.manager import BEFORE_TRANSFORMS, run_passes
    from agog.passes.validate_input import validate_input

    result = run_passes(graph, [*BEFORE_TRANSFORMS, *passes], check=True)
    validate_input(result)
    for side, old, new in ("inputs", graph.inputs, result.inputs), ("outputs", graph.outputs, result.outputs):
        if [x.type for x in old] != [x.type for x in new]:
            raise IRError(f"the passes of {graph.name} must keep the types of its {side}")
    if not final_values(inline_calls(result)).keys() <= final_values(inline_calls(graph)).keys():
        raise IRError(f"the passes of {graph.name} made it write an input that is not a Variable it wrote")
    return result


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=user_frame()[1])


def _warn_of_lost_writes(name: str, in_arguments: Sequence[Any], passed_or_returned: Sequence[Any]) -> None:
    known = set(map(id, passed_or_returned))
    if any(isinstance(x, Tensor) and id(x) not in known for x in in_arguments):
        _warn(
            f"{name} stores a tensor in a list, dict or dataclass that it was passed. It has only a copy, so "
            "the caller will not see that. Return the tensor, or keep it in an ag.Variable."
        )


def _warn_of_frozen_numbers(function: Callable[..., Any], name: str, paths: Sequence[str]) -> None:
    if paths and id(function) not in _warned:
        _warn(
            f"{name} changes and reads the captured {', '.join(paths[:3])}, but its Python code runs only "
            "when it is traced, so later calls reuse the value of this one. Keep it in an ag.Variable."
        )
        with contextlib.suppress(TypeError):  # It takes no weak references.
            _warned[id(function)] = function


def _metadata(capture: Any) -> tuple[Any, ...]:
    """What a graph depends on that can change in place, by `a.shape = ...` or `v.trainable = ...`."""
    return capture.shape, capture.dtype, getattr(capture, "trainable", None)


def lazy_state_error(name: str) -> TraceError:
    return TraceError(
        f"{name} would make a new ag.Variable on each call. Make it outside the function, or only once, "
        "as in `if self.w is None: self.w = ag.Variable(...)`. An argument that is a tree, such as a "
        "dataclass, is copied and so cannot keep it"
    )


def _rebuilder(structure: tree.Structure, items: Sequence[Any]) -> Callable[..., Any] | None:
    """The function from a program's outputs to a result like the one that was traced."""
    constants = {at: x for at, x in enumerate(items) if not isinstance(x, Array)}
    if not constants and structure is None:
        return None
    if not constants and structure == tree.TreeDef(tuple, None, (None,) * len(items)):
        return as_tuple
    if not items and structure is not None and structure.type is type(None):
        return _nothing

    def rebuild(*results: Tensor) -> Any:
        leaves: list[Any] = list(results)
        for at, constant in constants.items():
            leaves.insert(at, constant)
        return tree.unflatten(structure, iter(leaves))

    return rebuild


def _nothing() -> None:
    return None
