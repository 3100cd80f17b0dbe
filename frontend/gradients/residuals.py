"""The values that a custom gradient rule reads from its closure: its residuals.

A rule is Python, and runs long after its forward pass. `Snapshots` makes it see each Variable and tensor as
that pass left it. `ForwardPass` finds out whether the residuals can be differentiated, as a second derivative
needs. Both work as the thread's `interposer`, to which the slow path shows each call and each read.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from agog.frontend.debugging.callbacks import snapshot
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import symbol_of
from agog.ir import Graph, Operation, ops
from agog.ir.primitive import Kind
from agog.runtime.context import context
from agog.runtime.executor.futures import resolved_value
from agog.runtime.locations import user_location
from agog.runtime.native import loader

_STEP_FUNCTIONS = ops.floor, ops.ceil, ops.trunc, ops.rint, ops.sign, ops.floor_divide

# The Variables that rules write, by `_id`. They carry state through a backward pass, so need no snapshots.
_written_by_rules: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


class Interposer:
    """Sees the programs that this thread calls, and the tensors that it reads. It may replace the tensors."""

    _outer: Interposer | None = None

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        self._outer = context.interposer
        with context.scope({"interposer": self}):
            yield

    def call(self, graph: Graph, leaves: list[Any], written: Sequence[int]) -> list[Any]:
        """The leaves to call a program with. It writes those at the positions `written`."""
        return leaves if self._outer is None else self._outer.call(graph, leaves, written)

    def read(self, x: Array) -> Array:
        """The tensor whose elements Python gets when it reads `x`."""
        return x if self._outer is None else self._outer.read(x)


class ForwardPass(Interposer):
    """Finds the steps of a custom gradient's function that derivatives do not pass through.

    `stops` says that it read a float tensor in Python, or used `stop_gradient`. `is_smooth` says that it did
    neither, and did not compare or round one.
    """

    def __init__(self) -> None:
        self.stops, self.is_smooth = False, True

    def call(self, graph: Graph, leaves: list[Any], written: Sequence[int]) -> list[Any]:
        for op in ops.all_ops(graph):
            self.stops |= op.primitive is ops.stop_gradient
            self.is_smooth &= _is_smooth(op)
        return super().call(graph, leaves, written)

    def read(self, x: Array) -> Array:
        if x.dtype.is_inexact:
            self.stops, self.is_smooth = True, False
        return super().read(x)


def _is_smooth(op: Operation) -> bool:
    primitive = op.primitive
    if primitive.kind is Kind.CONTROL or not (op.results and any(x.dtype.is_inexact for x in op.operands)):
        return True
    has_slope = primitive.has_gradient and not primitive.aliases_variable and primitive not in _STEP_FUNCTIONS
    return has_slope and any(x.dtype.is_inexact for x in op.results)


class WriteAfterReadError(ValueError):
    """A rule wrote a Variable whose snapshot it had already read."""

    def __init__(self, variable: Array) -> None:
        super().__init__(
            "a custom gradient rule reads a Variable and then writes it, but the Variable may have changed "
            f"since the forward pass (at {user_location()}). Use assign_add, or read it outside the rule"
        )
        self.variable = variable


def note_written(variable: Array) -> None:
    """From now on, rules read this Variable's current value."""
    _written_by_rules[variable._id] = variable


def _key(x: Array) -> int:
    return x._id if x._marks else -id(x)  # In a trace, another object may stand for the same Variable.


class Snapshots:
    """The tensors and Variables among the values that a rule can reach, each with its present value."""

    def __init__(self, reached: Sequence[Any]) -> None:
        arrays = [x for x in reached if issubclass(type(x), Array) and _is_available(x)]
        self._kept = {_key(x): (x, snapshot(x)) for x in arrays}
        self._results: set[int] = set()

    def use_output(self, result: Tensor, output: Tensor) -> None:
        """Let the rule read a result of the function as this output, whose derivative is the rule itself."""
        if _key(result) in self._kept:
            self._kept[_key(result)] = result, snapshot(output)
            self._results.add(_key(result))

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """In the `with` block, ops and reads get the snapshots in place of the current values."""
        is_recorded = context.tapes or context.trace is not None
        changed, unchanged = {}, []
        for key, (x, kept) in self._kept.items():
            if key in _written_by_rules:
                continue
            if _may_differ(x, kept) or (is_recorded and key in self._results):
                changed[key] = kept
            elif x._marks:
                unchanged.append((x, kept))
        with _Substitution(changed).installed() if changed else contextlib.nullcontext():
            yield
        for x, kept in unchanged:
            if _may_differ(x, kept):
                note_written(x)


def _is_available(x: Array) -> bool:
    """Whether an op could use `x` here."""
    symbol, trace = symbol_of(x), context.trace
    if symbol is not None:
        return trace is not None and trace.can_see(symbol)
    return trace is None or bool(x._marks) or not trace.is_closed


def _may_differ(x: Array, kept: Tensor) -> bool:
    symbol, trace = symbol_of(kept), context.trace
    if trace is not None:
        return symbol is None or symbol.scope is not trace.scope or trace.value_of(x) is not symbol.value
    if x._spec is not kept._spec and kept._spec.resolved is not kept._spec:  # It may only have been computed.
        x, kept = resolved_value(x), resolved_value(kept)
    # The snapshot holds the old buffer, so a write has to move to another.
    return x._address != kept._address or x._spec is not kept._spec


class _Substitution(Interposer):
    """Replaces tensors and Variables by their snapshots, in the trace that is open when it is made.

    A trace that starts later may be cached, so it keeps its captures, which are replaced when it is called.
    """

    def __init__(self, snapshots: dict[int, Tensor]) -> None:
        self._snapshots, self._trace = snapshots, context.trace
        self._used: set[int] = set()

    def call(self, graph: Graph, leaves: list[Any], written: Sequence[int]) -> list[Any]:
        if context.trace is self._trace:
            for x in (leaves[at] for at in written):
                if isinstance(x, Array) and self._snapshots.pop(_key(x), None) is not None and x._marks:
                    if _key(x) in self._used:
                        raise WriteAfterReadError(x)
                    note_written(x)
            leaves = [self._replaced(x) if isinstance(x, Array) else x for x in leaves]
        return super().call(graph, leaves, written)

    def read(self, x: Array) -> Array:
        return super().read(self._replaced(x) if context.trace is self._trace is None else x)

    def _replaced(self, x: Array) -> Array:
        kept = self._snapshots.get(_key(x))
        if kept is None:
            return x
        if x._marks:
            self._used.add(_key(x))
            loader.is_watched(context.tapes, x)  # A tape begins to watch a Variable when it is read.
        return kept
