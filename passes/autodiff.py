"""Reverse-mode differentiation: what a forward graph must save, and the backward graph that reads it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from agog.ir import ops
from agog.ir.errors import IRError
from agog.ir.graph import Graph, Location, Operation, Value, cursor
from agog.ir.primitive import Kind
from agog.passes.inline import inline, inline_calls

# Running these again inside a fused backward kernel is cheaper than storing and loading their results.
_RECOMPUTED = (Kind.SOURCE, Kind.VIEW, Kind.ELEMENTWISE)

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
    """

    def __init__(self, graph: Graph, watched: Sequence[int]) -> None:
        self._graph = graph = inline_calls(graph)
        self._active = self._varying(graph.inputs[index] for index in watched)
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

    def _varying(self, sources: Iterable[Value]) -> set[Value]:
        """The values through which a gradient can reach one of `sources`."""
        varying = set(sources)
        for op in self._graph.ops:
            if not varying.isdisjoint(differentiable_operands(op)):
                varying.update(result for result in op.results if result.dtype.is_float)
        return varying

    def _choose_saved(self, watched: Sequence[int]) -> list[Value]:
        graph = self._graph
        if any(op.primitive is ops.custom_gradient for op in graph.ops):
            # What a custom rule reads is unknown until it is traced, so keep enough to recompute anything.
            costly = (op for op in graph.ops if op.primitive.kind not in _RECOMPUTED)
            return [*graph.inputs, *(result for op in costly for result in op.results)]
        tail, _ = self._reverse([value for value in graph.outputs if value in self._active], watched)
        _, saved = self._slice(tail, set(tail.inputs), recompute_all=False)
        return saved

    def _reverse(
        self, outputs: Sequence[Value], wanted: Sequence[int], observe: Observer | None = None
    ) -> tuple[Graph, list[int]]:
        """The backward operations. They use the forward graph's values freely."""
        graph = self._graph
        varying = self._varying(graph.inputs[index] for index in wanted)
        gradients: dict[Value, Value] = {}

        def accumulate(value: Value, gradient: Value | None) -> None:
            if gradient is not None and value in varying:
                gradients[value] = _sum(gradients[value], gradient) if value in gradients else gradient

        location = cursor.location
        with Graph(f"{graph.name}_backward") as tail:
            for value in outputs:
                accumulate(value, tail.add_input(value.type))
            for op in reversed(graph.ops):
                arriving = [gradients.pop(result, None) for result in op.results]
                if any(arriving) and not varying.isdisjoint(differentiable_operands(op)):
                    cursor.location = op.location
                    for operand, gradient in _operand_gradients(op, arriving, varying):
                        is_inner = operand.op is not None and operand.op.location is op.location
                        accumulate(operand, gradient)
                        if observe and gradient and operand in varying and not is_inner:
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
                cheap = op.primitive.kind in _RECOMPUTED and free.isdisjoint(results)
                if (results and (is_backward or cheap)) or (is_backward and op.has_effect):
                    kept.append(op)
                    needed.update(dict.fromkeys(op.operands))
                    for result in results:
                        del needed[result]
        return kept[::-1], [value for value in needed if value not in known]


def _sum(total: Value, gradient: Value) -> Value:
    """The gradient of a slice is padded with zeros. Only its window is added, so the zeros are not built."""
    padded = gradient.made_by(ops.update_slice)
    if padded is None or ops.constant_value(padded.operands[0]) != 0 or not total.shape:
        return total + gradient
    _, part, *starts = padded.operands
    # The concat stores the window apart. Fused with the update, it would read the old total while the new
    # one is written, and the whole total would be copied.
    window = ops.concat(ops.take_slice(total, *starts, **padded.attrs) + part, axis=0)
    return ops.update_slice(total, window, *starts, **padded.attrs)


def differentiable_operands(op: Operation) -> Sequence[Value]:
    if op.primitive is ops.custom_gradient:
        return op.operands[len(op.results) :]
    if op.primitive is ops.assign:
        return op.operands[:1]
    return () if op.primitive.derivative is None else op.operands


def _operand_gradients(
    op: Operation, arriving: Sequence[Value | None], varying: set[Value]
) -> Iterable[tuple[Value, Value | None]]:
    operands = differentiable_operands(op)
    if op.primitive is ops.custom_gradient:
        rule = op.attrs["rule"]
        arity = op.attrs["arity"]
        if not varying.isdisjoint(operands[arity:]):
            raise ValueError(ops.closure_message(rule.name))
        return zip(operands[:arity], rule.trace(arriving, rule.find), strict=True)
    (gradient,), derivative = arriving, op.primitive.derivative
    assert derivative is not None and gradient is not None
    return [(x, derivative(op, index, gradient)) for index, x in enumerate(operands) if x in varying]


def sources_of(values: Sequence[Value], block: Sequence[Operation]) -> list[Value]:
    """The float values from outside `block` that gradients of `values` would flow to."""
    reached = dict.fromkeys(values)
    for op in reversed(block):
        results = [result for result in op.results if result in reached]
        if op.primitive is ops.call:
            body = op.attrs["body"]
            inside = set(sources_of([body.outputs[op.results.index(x)] for x in results], body.ops))
            operands: Sequence[Value] = [
                x for x, y in zip(op.operands, body.inputs, strict=True) if y in inside
            ]
        else:
            operands = differentiable_operands(op) if results else ()
        reached.update((x, None) for x in operands if x.dtype.is_float)
        for result in results:
            del reached[result]
    return list(reached)
