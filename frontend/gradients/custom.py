"""`ag.custom_gradient`: replaces the gradient of a function by a rule that the user writes.

On a tape, the rule is the VJP of one entry, and runs as Python. In a trace it is attached to an
`ag.custom_gradient` op, and is traced only if autodiff reaches that op.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NoReturn

import numpy as np

from agog.backend.forks import cached_property
from agog.frontend import tree
from agog.frontend.control.transformed import copyable
from agog.frontend.conversion import stand_in_for
from agog.frontend.dispatch.padded import Padded, refusal
from agog.frontend.gradients.conversions import Deferral
from agog.frontend.gradients.residuals import ForwardPass, Snapshots, WriteAfterReadError, note_written
from agog.frontend.ops.creation import asarray
from agog.frontend.ops.math.elementwise import same_value
from agog.frontend.staging.captures.notes import converted, note_kept
from agog.frontend.staging.captures.reach import values_reached
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import Trace, location_of, symbol_of, traced
from agog.ir import Graph, Value, ops
from agog.ir.graph import cursor
from agog.ir.types import TensorType
from agog.runtime import tapes
from agog.runtime.context import context
from agog.runtime.devices.device import Device
from agog.runtime.locations import user_location
from agog.runtime.native import loader

_ARRAYS = Array, np.ndarray


@copyable
def custom_gradient(f: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Decorate a function that returns its result and a rule for its gradient.

    The rule takes the gradient of the result, or one for each item if the result is a tuple. The gradient of
    an output that nothing used is None. The rule returns a gradient, or None, for each positional argument.
    It sees the Variables that it reads as the function left them. Eagerly, both may compute in NumPy.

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
        leaves, structure = tree.flatten(args)
        if any(isinstance(x, Padded) for x in (*leaves, *kwargs.values())):
            raise refusal(f"{name}, which has a custom gradient,")
        leaves = list(map(_as_argument, leaves))
        active, trace = context.tapes, context.trace
        run = _Run(name, f, leaves, structure, kwargs)
        if trace is None and not active:
            return tree.unflatten(run.structure, iter(run.results))
        reached = values_reached(run.rule)
        slots = tree.unflatten(structure, map(_Slot, leaves))
        rule = _Rule(name, run.rule, slots, run.structure, run.results, Snapshots(reached))
        outputs = [loader.alias(x) for x in run.results] if trace is None else _stage(trace, run, rule)
        if active and (floats := [x for x in outputs if x.dtype.is_inexact]):
            recording = tapes.Recording(range(len(run.inputs)), range(len(floats)), (), rule.pullback)
            recording.record(active, run.inputs, floats)
        if run.may_nest:
            for returned, output in zip(run.returned, outputs, strict=True):
                if run.needs_rule(returned):
                    rule.snapshots.use_output(returned, output)
            if run.hides_any(reached):
                rule.hidden_inputs = run.inputs
        return tree.unflatten(run.structure, iter(outputs))

    return call


def _as_argument(x: Any) -> Any:
    """A new tensor for an array or a stand-in, so that a use of the original counts as a closure."""
    x = x if (stand_in := stand_in_for(x)) is None else stand_in.tensor()
    return asarray(x) if isinstance(x, _ARRAYS) else x


class _Run:
    """One call of a function that has a custom gradient, and what it computed from its tensor `inputs`.

    `returned` has the leaves of its result as it gave them, and `results` has them as tensors. `may_nest`
    says whether its rule may be differentiated in turn.
    """

    def __init__(
        self,
        name: str,
        f: Callable[..., Any],
        leaves: list[Any],
        structure: tree.Structure,
        kwargs: dict[str, Any],
    ) -> None:
        active, trace = context.tapes, context.trace
        self.inputs = [x for x in leaves if isinstance(x, Tensor)]
        self.first_op, starts = len(trace.graph.ops) if trace else 0, [tape.end for tape in active]
        self.may_nest = trace is not None or len(active) > 1 or any(tape.is_persistent for tape in active)
        own = tree.unflatten(structure, (same_value(x) if isinstance(x, Tensor) else x for x in leaves))
        self._call, self._forward = functools.partial(converted(f), *own, **kwargs), ForwardPass()
        with Deferral() as deferral, self._forward.installed() if self.may_nest else contextlib.nullcontext():
            pair = self._call()
        if not (isinstance(pair, tuple) and len(pair) == 2 and callable(pair[1])):
            raise TypeError(f"{name} has a custom gradient, so it must return its result and a function")
        (self.returned, self.structure), self.rule = tree.flatten(pair[0]), pair[1]
        self.results, self._converted = [asarray(x) for x in self.returned], deferral.noted
        self._derived: set[int] = set()
        if trace is not None and self._converted:  # It converted a tensor from outside the trace.
            x, conversion = self._converted[0]
            raise conversion.error(x)
        for tape, start in zip(active, starts, strict=True):
            self._refuse_closure(name, tape, start)

    def _refuse_closure(self, name: str, tape: tapes.Tape, start: int) -> None:
        """Raise if the function used a value that the tape watches, other than those from the inputs."""
        clean = {0, *(x._id for x in self.inputs)}
        tainted: set[int] = set()
        for used, made in tape.ids_since(start):
            (clean if clean.issuperset(used) else tainted).update(made)
        if any(x._id in tainted for x in self.results):
            raise ValueError(ops.closure_message(name))
        for x, conversion in self._converted:
            if x._id not in clean and loader.watches(tape, x):
                raise conversion.error(x)
        self._derived |= clean - {0}

    @cached_property
    def _active(self) -> set[Value]:
        from agog.passes.analysis.activity import active_values

        trace = context.trace
        return active_values(map(trace.value_of, self.inputs), trace.graph.ops[self.first_op :])

    def _is_derived(self, x: object) -> bool:
        """Whether a gradient of `x` would reach the inputs."""
        if not isinstance(x, Array):
            return False
        if context.trace is None:
            return x._id in self._derived
        return (symbol := symbol_of(x)) is not None and symbol.value in self._active

    def needs_rule(self, x: object) -> bool:
        """Whether only the rule has the derivative of this result, and the ops that computed it may not."""
        if not isinstance(x, Tensor) or any(x is each for each in tree.leaves(self._call.args)):
            return False
        return not (self._forward.is_smooth and self._is_derived(x))

    def hides_any(self, residuals: Sequence[Any]) -> bool:
        """Whether the rule reads a float that the function computed off the tape, as with NumPy."""
        if not (self._converted or (self._forward.stops and not any(map(self._is_derived, self.results)))):
            return False
        constants = getattr(self._call.func, "__code__", None)
        known = [*values_reached(self._call), *(constants.co_consts if constants else ())]
        known_ids = {id(x) for x in known} | {id(x) for x in self.returned if isinstance(x, Tensor)}
        return any(
            _is_float_data(x) and id(x) not in known_ids and not self._is_derived(x) for x in residuals
        )


def _is_float_data(x: object) -> bool:
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.kind in "fc"
    return x.dtype.is_inexact if isinstance(x, Tensor) else isinstance(x, float | complex)


class _Rule:
    """A user's gradient rule. It converts between the rule's trees and flat lists of cotangents.

    If it reads a value that depends on the inputs but has no derivative, `hidden_inputs` has those inputs.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        slots: Any,
        result: tree.Structure,
        outputs: Sequence[Tensor],
        snapshots: Snapshots,
    ) -> None:
        self.name, self.function, self._result, self.snapshots = name, function, result, snapshots
        self.hidden_inputs: Sequence[Array] = ()
        self._slots = slots
        # Only float outputs are on the tape.
        self._floats = [at for at, x in enumerate(outputs) if x.dtype.is_inexact]
        self._count = len(outputs)

    def pullback(self, wanted: bytes, given: bytes) -> tapes.Pullback:
        def vjp(*gradients: Tensor) -> tuple[Tensor | None, ...]:
            if context.trace is not None:
                context.trace.has_user_rules = True
            arriving = dict(zip(compress(self._floats, given), gradients, strict=True))
            return tuple(compress(self.apply([arriving.get(at) for at in range(self._count)]), wanted))

        return vjp, tuple(compress(range(len(wanted)), wanted))

    def apply(self, arriving: Sequence[Tensor | None]) -> list[Tensor | None]:
        """One gradient, or None, for each tensor among the arguments."""
        with Deferral() as deferral, self.snapshots.restored():
            gradients = self._call(arriving)
        hidden = [*self.hidden_inputs, *(x for x, _ in deferral.noted)]
        if hidden and (context.tapes or context.trace is not None):
            return [None if x is None else x + self._undifferentiable_zero(x, hidden) for x in gradients]
        return gradients

    def _undifferentiable_zero(self, like: Tensor, sources: Sequence[Array]) -> Tensor:
        """A zero that depends on `sources`, and raises if its gradient is asked for."""
        name = self.name

        def refuse(_: Tensor) -> NoReturn:
            raise TypeError(
                f"the gradient rule of {name} cannot be differentiated, because it uses a value that was "
                f"computed off the tape (at {user_location()}). In the rule, compute with agog's functions, "
                "from the arguments and results of that function"
            )

        zero = asarray(-0.0, like.dtype, device=like._spec.device)
        result: Tensor = custom_gradient(lambda *_: (zero, refuse))(*sources)
        return result

    def _call(self, arriving: Sequence[Tensor | None]) -> list[Tensor | None]:
        given = tree.unflatten(self._result, (None if x is None else same_value(x) for x in arriving))
        rule = converted(self.function)
        returned = rule(*given) if isinstance(given, tuple | list) else rule(given)
        arguments = list(self._slots)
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


def _stage(trace: Trace, run: _Run, rule: _Rule) -> list[Tensor]:
    """Emit the op that marks the run's results as having this rule, and return its results."""
    from agog.frontend.staging.captures.bodies import observed_late
    from agog.passes.analysis.activity import sources_of

    results, arguments = [trace.value_of(x) for x in run.results], [trace.value_of(x) for x in run.inputs]
    closed_over = [x for x in sources_of(results, trace.graph.ops[run.first_op :]) if x not in arguments]

    outermost = trace.outermost.scope
    note_kept(rule.function)

    def trace_rule(gradients: Sequence[Value | None], find: Callable[[Value], Value]) -> list[Value | None]:
        emitted = cursor.graphs[-1].ops
        start = len(emitted)
        try:
            with _RuleTrace(rule.name, find) as backward, observed_late(backward, rule.function, outermost):
                cotangents = rule.apply([None if value is None else traced(value) for value in gradients])
                return [None if x is None else backward.value_of(x) for x in cotangents]
        except WriteAfterReadError as error:  # Nothing has run yet, so it can start again with no snapshot.
            note_written(error.variable)
            del emitted[start:]
            return trace_rule(gradients, find)

    cursor.location = location_of(rule.name)
    attrs = {"count": len(results), "arity": len(arguments), "rule": ops.CustomRule(rule.name, trace_rule)}
    return [
        traced(value)
        for value in ops.custom_gradient.emit(*results, *arguments, *closed_over, **attrs).results
    ]


class _RuleTrace(Trace):
    """Traces a rule into the backward graph that autodiff is building.

    The forward trace has ended by then, but the rule may read its tensors. `find` maps their values to values
    of the backward graph.
    """

    def __init__(self, name: str, find: Callable[[Value], Value]) -> None:
        super().__init__(name, is_closed=True)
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
