"""Dead code elimination for the `scalar` dialect."""

from __future__ import annotations

import collections

from agog.ir import ops, scalar
from agog.ir.graph import Graph, Operation, Value
from agog.passes.control_builders import Values
from agog.passes.scalar.rewriting import Rewriter, emit_for, emit_if, emit_while


def eliminate_dead_scalars(graph: Graph) -> Graph:
    """Remove the operations, carried values and results of scalar code that no output or effect needs.

    Before:

        func (%0: tensor<i1>, %1: tensor<f64>) {
          %2, %3 = scalar.if %0 : tensor<f64>, tensor<f64>
            region () {
              %4 = ag.exp %1 : tensor<f64>
              %5 = ag.sin %1 : tensor<f64>
              return %4, %5
            }
            region () {
              return %1, %1
            }
          return %3
        }

    After:

        func (%0: tensor<i1>, %1: tensor<f64>) {
          %2 = scalar.if %0 : tensor<f64>
            region () {
              %3 = ag.sin %1 : tensor<f64>
              return %3
            }
            region () {
              return %1
            }
          return %2
        }
    """
    return _Sweeper(_live(graph)).run(graph)


def _carried(op: Operation) -> list[tuple[Value, ...]]:
    """For each result of a loop or branch, the values that flow into it, and for a loop the body's input."""
    first = op.regions[0]
    if op.primitive is scalar.branch:
        return list(zip(first.outputs, op.regions[1].outputs, strict=True))
    sides = (x[len(x) - len(op.results) :] for x in (op.operands, first.outputs, first.inputs))
    return list(zip(*sides, strict=True))


def _live(graph: Graph) -> set[Value | Operation]:
    needs: dict[Value | Operation, list[Value | Operation]] = collections.defaultdict(list)
    pending: list[Value | Operation] = [*graph.outputs]
    for op in ops.all_ops(graph):
        for result in op.results:
            needs[result].append(op)
        if op.primitive.has_effect:
            pending.append(op)
        if op.primitive.is_isolated:
            needs[op] += op.operands
            continue
        needs[op] += op.operands[: 2 if op.primitive is scalar.for_loop else 1]
        needs[op] += op.regions[0].outputs[: op.primitive is scalar.while_loop]
        for result, sources in zip(op.results, _carried(op), strict=True):
            needs[result] += sources
            if op.primitive is not scalar.branch:
                needs[sources[-1]].append(result)
        for region in op.regions:
            for inner in region.ops:
                needs[inner].append(op)
    live = set(pending)
    while pending:
        found = [x for x in needs[pending.pop()] if x not in live]
        live.update(found)
        pending += found
    return live


class _Sweeper(Rewriter):
    def __init__(self, live: set[Value | Operation]) -> None:
        super().__init__()
        self._live = live

    def visit(self, op: Operation, operands: Values) -> Values:
        if op not in self._live:
            return op.results
        if op.primitive.is_isolated:
            return super().visit(op, operands)
        is_kept = [x in self._live for x in op.results]

        def kept(values: Values) -> Values:
            """Without the dead ones among the last, which correspond to the results."""
            flags = [True] * (len(values) - len(is_kept)) + is_kept
            return [x for x, flag in zip(values, flags, strict=True) if flag]

        def through(region: Graph, inputs: Values) -> Values:
            trimmed = Graph("", kept(region.inputs) if region.inputs else ())
            return self.inline(trimmed.with_ops(region.ops, kept(region.outputs)), inputs)

        first = op.regions[0]
        if op.primitive is scalar.branch:
            new = emit_if(operands[0], lambda: through(first, ()), lambda: through(op.regions[1], ()))
        elif op.primitive is scalar.while_loop:
            new = emit_while(operands[0], lambda state: through(first, state), kept(operands[1:]))
        else:
            lower, upper, *state = kept(operands)
            new = emit_for(lower, upper, lambda i, x: through(first, [i, *x]), state, op.attrs["reverse"])
        renamed = dict(zip(kept(op.results), new, strict=True))
        return [renamed.get(x, x) for x in op.results]
