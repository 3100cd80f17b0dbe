"""One trace of a staged function, and what it holds for."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from agog.frontend import tree
from agog.frontend.conversion import from_numpy
from agog.frontend.errors import TraceError
from agog.frontend.program import Program, as_tuple
from agog.frontend.staging.captures import Survey
from agog.frontend.staging.guards import loosely
from agog.frontend.staging.signature import BoundCall
from agog.frontend.statics import goes_by_identity
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import Trace, symbol_of
from agog.runtime.context import context


class Traced:
    """The program for one key. It holds while its `guards` do, and for calls that it `suits`."""

    def __init__(self, function: Callable[..., Any], name: str, call: BoundCall) -> None:
        before = Survey(function, call.statics)
        with Trace(name) as trace:
            args, kwargs = call.traced(trace)
            items, structure = tree.flatten(function(*args, **kwargs))
            items = [from_numpy(x) if isinstance(x, np.ndarray) else x for x in items]
            trace.graph.outputs = [trace.value_of(x) for x in items if isinstance(x, Array)]
        self.program = Program(trace.graph, trace.captures(), _rebuilder(structure, items), is_staged=True)
        self.guards = Survey(function, call.statics, trace, before).guards
        self.features = call.features()
        self.created_variables = bool(trace.created)
        self.first: Program | None = None  # for the first call only, if that one sets up state
        # The key has the ids of these, so the trace must go when one does.
        self.keyed_by = [loosely(x) for _, x, _ in call.statics if goes_by_identity(x)]
        self.watches: list[weakref.ref[Any]] = []
        self._structures = call.structures
        captured = [x for x in self.program.captures if isinstance(x, Array) and x._marks]
        self.also_passed = tuple(trace.passed_and_captured.values())
        self._places = [(x, call.place_of(x)) for x in (*captured, *self.also_passed)]
        self._outer = [
            symbol for x in self.program.captures if isinstance(x, Array) and (symbol := symbol_of(x))
        ]

    def suits(self, call: BoundCall) -> bool:
        """Whether the same captured Variables are also arguments, and any outer trace is still open."""
        if not all(context.trace is not None and context.trace.can_see(symbol) for symbol in self._outer):
            return False
        return all(call.place_of(variable) == place for variable, place in self._places)


def lazy_state_error(name: str) -> TraceError:
    return TraceError(
        f"{name} would make a new ag.Variable on each call. Make it outside the function, or only once, "
        "as in `if self.w is None: self.w = ag.Variable(...)`"
    )


def _rebuilder(structure: tree.Structure, items: Sequence[Any]) -> Callable[..., Any] | None:
    """The function from a program's outputs to a result like the one that was traced."""
    constants = {at: x for at, x in enumerate(items) if not isinstance(x, Array)}
    if not constants and structure is None:
        return None
    if not constants and structure == tree.Node(tuple, None, (None,) * len(items)):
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
