"""`ag.custom_gradient`: replaces the gradient of a function by a rule that the user writes.

On a tape, the rule is the VJP of one entry, and runs as Python. In a trace it is attached to an
`ag.custom_gradient` op, and is traced only if autodiff reaches that op.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from agog.frontend import tree
from agog.frontend.control.transformed import copyable
from agog.frontend.ops.creation import asarray
from agog.frontend.ops.math.elementwise import identity
from agog.frontend.staging.captures.notes import note_kept
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import Trace, location_of, symbol_of, traced
from agog.ir import Graph, Value, ops
from agog.ir.graph import cursor
from agog.ir.types import TensorType
from agog.runtime import tapes
from agog.runtime.context import context
from agog.runtime.devices.device import Device
from agog.runtime.native import loader


@copyable
def custom_gradient(f: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Decorate a function that returns its result and a rule for its gradient.

    The rule takes the gradient of the result, or one for each item if the result is a tuple. The gradient of
    an output that nothing used is None. The rule returns a gradient, or None, for each positional argument.

    Raises:
        ValueError: If the result depends on a value that is being differentiated but is not an argument.

    Example:
        >>> @ag.custom_gradient
        ... def straight_through(x):
        ...     return ag.round(x), lambda gradient: gradient
        >>> ag.value_and_grad(straight_through)(0.75)
        (Tensor(1., dtype=float32), Tensor(1., dtype=float32))
    """
    name = getattr(f, "__name__", "the function")

    @functools.wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        args = tree.map(lambda x: asarray(x) if isinstance(x, Array | np.ndarray) else x, args)
        inputs = [x for x in tree.leaves(args) if isinstance(x, Tensor)]
        active, trace = context.tapes, context.trace
        starts, first_op = [tape.end for tape in active], len(trace.graph.ops) if trace else 0
        returned = f(*tree.map(lambda x: identity(x) if isinstance(x, Tensor) else x, args), **kwargs)
        if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
            raise TypeError(f"{name} has a custom gradient, so it must return its result and a function")
        items, structure = tree.flatten(returned[0])
        inner = [asarray(x) for x in items]
        for tape, start in zip(active, starts, strict=True):
            _refuse_closure(name, tape.ids_since(start), inputs, inner)
        rule = _Rule(name, returned[1], args, structure, inner)
        outputs = (
            [loader.alias(x) for x in inner]
            if trace is None
            else _stage(trace, first_op, rule, inputs, inner)
        )
        if active and (floats := [x for x in outputs if x.dtype.is_inexact]):
            recording = tapes.Recording(range(len(inputs)), range(len(floats)), (), rule.pullback)
            recording.record(active, inputs, floats)
        return tree.unflatten(structure, iter(outputs))

    return call


def _refuse_closure(
    name: str,
    entries: Iterable[tuple[list[int], list[int]]],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
) -> None:
    """Raise if these tape entries make an output depend on a watched value other than the inputs."""
    clean = {0, *(x._id for x in inputs)}
    tainted: set[int] = set()
    for used, made in entries:
        (clean if clean.issuperset(used) else tainted).update(made)
    if any(x._id in tainted for x in outputs):
        raise ValueError(ops.closure_message(name))


class _Rule:
    """A user's gradient rule. It converts between the rule's trees and flat lists of cotangents."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: Any,
        result: tree.Structure,
        outputs: Sequence[Tensor],
    ) -> None:
        self.name, self.function, self._result = name, function, result
        self._types = tree.map(_Slot, args)
        # Only float outputs are on the tape.
        self._floats = [at for at, x in enumerate(outputs) if x.dtype.is_inexact]
        self._count = len(outputs)

    def pullback(self, wanted: bytes, given: bytes) -> tapes.Pullback:
        def vjp(*gradients: Tensor) -> tuple[Tensor | None, ...]:
            arriving = dict(zip(compress(self._floats, given), gradients, strict=True))
            return tuple(compress(self.apply([arriving.get(at) for at in range(self._count)]), wanted))

        return vjp, tuple(compress(range(len(wanted)), wanted))

    def apply(self, arriving: Sequence[Tensor | None]) -> list[Tensor | None]:
        """One gradient, or None, for each tensor among the arguments."""
        given = tree.unflatten(self._result, (None if x is None else identity(x) for x in arriving))
        returned = self.function(*given) if isinstance(given, tuple | list) else self.function(given)
        arguments = list(self._types)
        with_tensors = [x for x in arguments if any(slot.type for slot in tree.leaves(x))]
        is_lone = len(with_tensors) == 1 and _mirrors(returned, with_tensors[0])
        gradients = [returned] if is_lone or not isinstance(returned, tuple | list) else returned
        if len(gradients) != len(arguments):
            arguments = with_tensors
        if len(gradients) != len(arguments):
            raise ValueError(
                f"the gradient rule of {self.name} returned {len(gradients)} gradients "
                f"for {len(arguments)} arguments"
            )
        found: list[Tensor | None] = []

        def take(slot: _Slot, gradient: Any = None) -> None:
            if slot.type is not None:
                found.append(None if gradient is None else self._conform(gradient, slot.type, slot.device))

        for argument, gradient in zip(arguments, gradients, strict=True):
            tree.map(take, argument, *([] if gradient is None else [gradient]))
        return found

    def _conform(self, gradient: Any, type: TensorType, device: Device | None) -> Tensor:
        is_there = isinstance(gradient, Array) and gradient._spec.device is device
        tensor = asarray(gradient, type.dtype, device=None if is_there else device)
        if tensor.shape != type.shape:
            raise ValueError(
                f"the gradient rule of {self.name} returned the shape {tensor.shape} "
                f"for an argument of shape {type.shape}"
            )
        return tensor


class _Slot:
    """An argument's leaf: its type and device, if it is a tensor."""

    def __init__(self, x: object) -> None:
        self.type = x._spec.type if isinstance(x, Tensor) else None
        self.device = x._spec.device if isinstance(x, Tensor) else None


def _mirrors(gradient: Any, argument: Any) -> bool:
    """Whether this is the gradient of an argument that is a sequence, and not a sequence of gradients."""
    if not isinstance(argument, tuple | list) or type(gradient) is not type(argument):
        return False
    return len(gradient) == len(argument) and all(
        x is None or (not isinstance(x, tuple | list) if isinstance(y, _Slot) else type(x) is type(y))
        for x, y in zip(gradient, argument, strict=True)
    )


def _stage(
    trace: Trace, first_op: int, rule: _Rule, inputs: Sequence[Tensor], inner: Sequence[Tensor]
) -> list[Tensor]:
    """Emit the op that marks the results `inner` as having this rule, and return its results."""
    from agog.passes.analysis.activity import sources_of

    results, arguments = [trace.value_of(x) for x in inner], [trace.value_of(x) for x in inputs]
    closed_over = [x for x in sources_of(results, trace.graph.ops[first_op:]) if x not in arguments]
    note_kept(rule.function)
    from_outside = _capture_outer_values(trace, rule.function) if trace.parent else {}

    def trace_rule(gradients: Sequence[Value | None], find: Callable[[Value], Value]) -> list[Value | None]:
        with _RuleTrace(rule.name, lambda value: find(from_outside.get(value, value))) as backward:
            cotangents = rule.apply([None if value is None else traced(value) for value in gradients])
            return [None if x is None else backward.value_of(x) for x in cotangents]

    cursor.location = location_of(rule.name)
    attrs = {"count": len(results), "arity": len(arguments), "rule": ops.CustomRule(rule.name, trace_rule)}
    return [
        traced(value)
        for value in ops.custom_gradient.emit(*results, *arguments, *closed_over, **attrs).results
    ]


def _capture_outer_values(trace: Trace, rule: Callable[..., Any]) -> dict[Value, Value]:
    """Capture each value of an enclosing trace that the rule may read, and map it to its new input.

    The rule is traced only later, when it is too late to add inputs to this trace.
    """
    from agog.frontend.staging.captures.escapes import reachable

    tensors = [x for x in reachable(None, [rule]) if type(x) is Tensor]
    return {
        symbol.value: trace.value_of(x)
        for x in tensors
        if (symbol := symbol_of(x)) and symbol.scope is not trace.scope and trace.can_see(symbol)
    }


class _RuleTrace(Trace):
    """Traces a rule into the backward graph that autodiff is building.

    The forward trace has ended by then, but the rule may read its tensors. `find` maps their values to values
    of the backward graph.
    """

    def __init__(self, name: str, find: Callable[[Value], Value]) -> None:
        super().__init__(name)
        self.graph, self._find = cursor.graphs[-1], find

    def value_of(self, x: Array) -> Value:
        symbol = symbol_of(x)
        if symbol is not None and symbol.scope is not self.scope:
            return self._find(symbol.value)
        return super().value_of(x)

    def _input(self, type: TensorType, source: Any) -> Value:
        self.sources.append(source)
        latest = _latest_value(self.graph, source) if source._marks else None
        return latest or ops.external(type=type, source=source)


def _latest_value(graph: Graph, variable: Array) -> Value | None:
    """The value of a Variable after the rules that were traced so far, or None if none of them used it."""
    latest = None
    for op in graph.ops:
        is_first_use = op.primitive is ops.external and op.attrs["source"] is variable
        if is_first_use or (op.primitive is ops.assign and op.operands[0] is latest):
            latest = op.result
    return latest
