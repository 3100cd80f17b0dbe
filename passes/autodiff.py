"""Reverse-mode differentiation: what a forward graph must save, and the backward graph that reads it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from agog.ir import ops
from agog.ir.errors import IRError
from agog.ir.graph import Graph, Location, Operation, Value, cursor
from agog.ir.primitive import Kind
from agog.passes.flow import differentiable_operands, numbers_in, varying_with
from agog.passes.inline import inline, inline_calls

# Running these again inside a fused backward kernel is cheaper than storing and loading their results.
_RECOMPUTED = (Kind.SOURCE, Kind.VIEW, Kind.ELEMENTWISE)
_SMALL_PART = 4  # A slice this many times smaller than its source is worth saving.

# May add operations on each gradient that leaves one of the user's ops. It is told which op that is.
Observer: TypeAlias = Callable[[Value, Location], None]


@dataclass(frozen=True)
class Backward:
    """A graph from the saved values, the given gradients and the `externals`, to the gradients of the
    forward inputs with the numbers in `produces`."""

    graph: Graph
    produces: list[int]
    externals: list[Any]


class Differentiation:
    """A graph, prepared for gradients with respect to its `watched` inputs.

    `forward` returns the graph's outputs and then the `saved` values. Those that are not inputs count as
    outputs like any other, which is what makes gradients of gradients work.

    For the body of a loop, `steady` numbers the inputs that are the same at every step.
    """

    def __init__(self, graph: Graph, watched: Sequence[int], steady: Sequence[int] | None = None) -> None:
        self._graph = graph = inline_calls(graph)
        self._active = self._varying(watched)
        if any(op.primitive.kind is Kind.CONTROL for op in graph.ops):
            self._graph = graph = self._with_prepared_loops()
            self._active = self._varying(watched)
        self._recomputed = _recomputed(graph, steady)
        self.saved = self._choose_saved(watched)
        self.forward = graph.with_ops(graph.ops, graph.outputs + self.saved)
        self.differentiable = [
            number
            for number, value in enumerate(self.forward.outputs)
            if value in self._active and (number < len(graph.outputs) or value.op is not None)
        ]

    def backward(
        self, given: Sequence[int], wanted: Sequence[int], observe: Observer | None = None
    ) -> Backward:
        """The backward graph, when the outputs numbered in `given` have gradients."""
        tail, produces = self._reverse([self.forward.outputs[number] for number in given], wanted, observe)
        externals = [op for op in tail.ops if op.primitive is ops.external]
        inputs = [*self.saved, *tail.inputs, *(op.result for op in externals)]
        needed, missing = self._slice(tail, set(inputs), recompute_all=True)
        if missing:
            raise IRError("a custom gradient rule reads a value that its forward pass did not keep")
        sliced = Graph(tail.name, inputs).with_ops(needed, tail.outputs)
        with Graph(tail.name) as graph:  # a copy, so that its inputs are nobody's results
            graph.outputs = inline(sliced, [graph.add_input(value.type) for value in inputs])
        return Backward(graph, produces, [op.attrs["source"] for op in externals])

    def _varying(self, inputs: Sequence[int]) -> set[Value]:
        return varying_with((self._graph.inputs[index] for index in inputs), self._graph.ops)

    def _with_prepared_loops(self) -> Graph:
        from agog.passes.control_gradients import Loops  # They differentiate their regions.

        self._loops, graph = Loops(), self._graph

        def visit(op: Operation, operands: Sequence[Value]) -> Sequence[Value] | None:
            if not ops.is_loop(op) or self._active.isdisjoint(op.results):
                return None
            return self._loops.prepare(op, operands, numbers_in(op.operands, self._active))

        with Graph(graph.name, graph.inputs) as prepared:
            prepared.outputs = inline(graph, graph.inputs, visit=visit)
        return prepared

    def _choose_saved(self, watched: Sequence[int]) -> list[Value]:
        graph = self._graph
        if any(op.primitive is ops.custom_gradient for op in ops.all_ops(graph)):
            # What a custom rule reads is unknown until it is traced, so keep enough to recompute anything.
            costly = (op for op in graph.ops if op not in self._recomputed)
            return [*graph.inputs, *(result for op in costly for result in op.results)]
        tail, _ = self._reverse([value for value in graph.outputs if value in self._active], watched)
        _, saved = self._slice(tail, set(tail.inputs), recompute_all=False)
        return saved

    def _reverse(
        self, outputs: Sequence[Value], wanted: Sequence[int], observe: Observer | None = None
    ) -> tuple[Graph, list[int]]:
        """The backward operations. They use the forward graph's values freely."""
        graph = self._graph
        varying = self._varying(wanted)
        gradients: dict[Value, Value] = {}

        def accumulate(value: Value, gradient: Value) -> None:
            if value in varying:
                gradients[value] = _sum(gradients[value], gradient) if value in gradients else gradient

        location = cursor.location
        with Graph(f"{graph.name}_backward") as tail:
            for value in outputs:
                accumulate(value, tail.add_input(value.type))
            for op in reversed(graph.ops):
                arriving = [gradients.pop(result, None) for result in op.results]
                if any(arriving) and not varying.isdisjoint(differentiable_operands(op)):
                    cursor.location = op.location
                    numbers = numbers_in(op.operands, varying)
                    if is_control := op.primitive.kind is Kind.CONTROL:
                        given = {at: gradient for at, gradient in enumerate(arriving) if gradient}
                        found = self._loops.gradients(op, given, numbers, observe)
                    else:
                        found = operand_gradients(op, arriving, numbers)
                    for number, gradient in found.items():
                        operand = op.operands[number]
                        accumulate(operand, gradient)
                        is_inner = operand.op is not None and operand.op.location is op.location
                        if observe and not (is_inner or is_control):
                            observe(gradients[operand], op.location)  # the sum, which may overflow
        cursor.location = location
        produces = [index for index in wanted if graph.inputs[index] in gradients]
        tail.outputs = [gradients[graph.inputs[index]] for index in produces]
        return tail, produces

    def _slice(
        self, tail: Graph, known: set[Value], recompute_all: bool
    ) -> tuple[list[Operation], list[Value]]:
        """The operations that compute the outputs of `tail` from `known`, and what else those need."""
        needed = dict.fromkeys(tail.outputs)
        free = set() if recompute_all else set(self._graph.outputs)  # these exist anyway
        kept = []
        for is_backward, block in (True, tail.ops), (False, self._graph.ops):
            for op in reversed(block):
                results = [x for x in op.results if x in needed and x not in known]
                cheap = op in self._recomputed and free.isdisjoint(results)
                if (results and (is_backward or cheap)) or (is_backward and op.has_effect):
                    kept.append(op)
                    needed.update(dict.fromkeys(op.operands))
                    for result in results:
                        del needed[result]
        return kept[::-1], [value for value in needed if value not in known]


def _recomputed(graph: Graph, steady: Sequence[int] | None) -> set[Operation]:
    """The operations that the backward pass runs again, so that their results need not be saved."""
    chosen = {op for op in graph.ops if op.primitive.kind in _RECOMPUTED}
    if steady is None:
        return chosen
    # A loop would save each value at every step: so never one that does not change, nor a whole for its part.
    unchanging = {graph.inputs[at] for at in steady}
    for op in graph.ops:
        is_simple = op.primitive.kind is not Kind.CONTROL and (op in chosen or not op.has_effect)
        if is_simple and unchanging.issuperset(op.operands):
            unchanging.update(op.results)
            chosen.add(op)
        elif op.primitive is ops.take_slice and op.operands[0] not in unchanging and _is_small_part(op):
            chosen.remove(op)
    return chosen


def _is_small_part(op: Operation) -> bool:
    return _SMALL_PART * op.result.type.size < op.operands[0].type.size


def _sum(total: Value, gradient: Value) -> Value:
    """The gradient of a part is padded with zeros. Only the part is added, so the zeros are not built."""
    padded = gradient.made_by(ops.update_slice) or gradient.made_by(ops.scatter)
    if padded is None or ops.constant_value(padded.operands[0]) != 0 or not total.shape:
        return total + gradient
    _, part, *place = padded.operands
    if padded.primitive is ops.scatter:
        return (
            ops.scatter(total, part, *place, accumulate=True)
            if padded.attrs["accumulate"]
            else total + gradient
        )
    return ops.update_slice(
        total, ops.take_slice(total, *place, **padded.attrs) + part, *place, **padded.attrs
    )


def operand_gradients(op: Operation, arriving: Sequence[Value | None], varying: set[int]) -> dict[int, Value]:
    """Emit the gradients of the operands with these numbers, for an op with no regions."""
    if op.primitive is ops.custom_gradient:
        rule, first = op.attrs["rule"], len(op.results)
        if max(varying) >= first + op.attrs["arity"]:
            raise ValueError(ops.closure_message(rule.name))
        found = dict(enumerate(rule.trace(arriving, rule.find), first))
    else:
        (gradient,), derivative = arriving, op.primitive.derivative
        assert derivative is not None and gradient is not None
        found = {at: derivative(op, at, gradient) for at in sorted(varying)}
    return {at: gradient for at, gradient in found.items() if gradient is not None and at in varying}
