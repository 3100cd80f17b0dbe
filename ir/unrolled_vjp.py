"""The interpreter's `ag.vjp`: it unrolls the region onto a tape, and applies each op's rule from the last.

It shares only those rules with the compiler's autodiff, so the tests can use it as an oracle.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind

Values = Sequence[Value]
_ROW = (ops.Span(0, 1),)


class Tape:
    """Straight-line operations, each of which `evaluate` computes soon after it is emitted."""

    def __init__(self, evaluate: Callable[[Operation, Sequence[Any]], list[Any]]) -> None:
        self._evaluate, self._graph, self._done = evaluate, Graph(), 0
        self._arrays: dict[Value, Any] = {}

    def run(self, op: Operation, operands: Sequence[Any]) -> list[Any]:
        with self._graph as graph:
            inputs = [graph.add_input(x.type) for x in op.operands]
            self._arrays.update(zip(inputs, operands, strict=True))
            return list(map(self._array, self._unroll(op, inputs)))

    def _array(self, x: Value) -> Any:
        for op in self._graph.ops[self._done :]:
            results = self._evaluate(op, [self._arrays[each] for each in op.operands])
            self._arrays.update(zip(op.results, results, strict=True))
        self._done = len(self._graph.ops)
        return self._arrays[x]

    def _region(self, graph: Graph, arguments: Values) -> list[Value]:
        values = dict(zip(graph.inputs, arguments, strict=True))
        for op in graph.ops:
            values.update(zip(op.results, self._unroll(op, [values[x] for x in op.operands]), strict=True))
        return [values[x] for x in graph.outputs]

    def _unroll(self, op: Operation, operands: Values) -> Values:
        if op.primitive is ops.vjp:
            return self._vjp(operands, **op.attrs)
        if op.primitive is ops.cond:
            return self._region(op.regions[not self._array(operands[0])], operands)
        if ops.is_loop(op):
            return self._loop(op, operands)
        if op.primitive.kind is Kind.CONTROL or op.primitive is ops.primal:
            return self._region(op.attrs["body"], operands)
        return op.primitive.emit(*operands, **op.attrs).results

    def _loop(self, op: Operation, operands: Values) -> Values:
        body, count = op.attrs["body"], ops.carried(op)
        state, rest = list(operands[:count]), list(operands[count:])
        if op.primitive is ops.while_loop:
            while self._array(state[0]):
                state = self._region(body, [*state, *rest])
            return state
        is_scan = op.primitive is ops.scan
        indices = range(op.attrs["length"]) if is_scan else range(*map(self._array, rest[:2]))
        stacks = list(map(ops.zeros_like, op.results[count:]))
        for index in map(ops.index_constant, indices[:: -1 if op.attrs["reverse"] else 1]):
            given = [
                x
                if x.type == like.type
                else ops.reshape(ops.take_slice(x, index, spans=_ROW), shape=like.shape)
                for x, like in zip(rest, body.inputs[count:], strict=True)
            ]
            outputs = self._region(body, [*state, *(given if is_scan else [index, *given[1:]])])
            state, rows = outputs[:count], [ops.reshape(x, shape=(1, *x.shape)) for x in outputs[count:]]
            stacks = [ops.update_slice(*pair, index, spans=_ROW) for pair in zip(stacks, rows, strict=True)]
        return [*state, *stacks]

    def _vjp(self, operands: Values, given: Sequence[int], wanted: Sequence[int], body: Graph) -> Values:
        inputs = list(map(ops.copy, operands[: len(body.inputs)]))  # One value may be passed twice.
        first = len(self._graph.ops)
        outputs = self._region(body, inputs)
        tape, active = self._graph.ops[first:], {inputs[at] for at in wanted}
        for op in tape:
            if op.primitive.has_gradient and not active.isdisjoint(op.operands):
                active.update(x for x in op.results if x.dtype.is_inexact)
        sums: dict[Value, Value] = {}

        def add(x: Value, gradient: Value | None) -> None:
            if gradient is not None and x in active:
                sums[x] = sums[x] + gradient if x in sums else gradient

        for at, seed in zip(given, operands[len(inputs) :], strict=True):
            add(outputs[at], seed)
        for op in reversed(tape):
            arriving = [sums.get(x) for x in op.results]
            if any(arriving) and op.primitive.pullback:
                add(op.operands[0], op.primitive.pullback(op, *arriving))
            elif arriving and (gradient := arriving[0]):
                for at, x in enumerate(op.operands):
                    add(x, ops.operand_gradient(op, at, gradient) if x in active else None)
        return [sums.get(inputs[at]) or ops.zeros_like(inputs[at]) for at in wanted]
