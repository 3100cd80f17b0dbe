"""Dead code elimination, which also removes the unused operands, results and carried
values of control flow."""

from __future__ import annotations

from typing import NamedTuple

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind
from agog.passes.analysis.activity import numbers_in
from agog.passes.analysis.reachability import Reachability
from agog.passes.rewriting import rewrite_graph


def eliminate_dead_code(graph: Graph) -> Graph:
    """Remove the operations, and the inputs and outputs of regions, that no output or effect needs.

    Before:

        func (%0: tensor<f32>) {
          %1 = ag.exp %0 : tensor<f32>
          %2 = ag.sin %0 : tensor<f32>
          return %2
        }

    After:

        func (%0: tensor<f32>) {
          %1 = ag.sin %0 : tensor<f32>
          return %1
        }
    """
    live, kept = set(graph.outputs), []
    trims: list[_Trim | None] = []
    for op in reversed(graph.ops):
        if not live.isdisjoint(op.results) or op.has_effect:
            trims.append(trim := _trim(op, live) if op.primitive.kind is Kind.CONTROL else None)
            live.update(op.operands if trim is None else [op.operands[at] for at in trim.inputs])
            kept.append(op)
    graph = graph.with_ops(kept[::-1])
    return rewrite_graph(graph, lambda op: _trimmed(op, trims.pop())) if any(trims) else graph


class _Trim(NamedTuple):
    """The positions of the inputs and outputs that a control-flow op keeps, and its
    regions without the others."""

    inputs: list[int]
    outputs: list[int]
    regions: list[Graph]


def _trim(op: Operation, live: set[Value]) -> _Trim:
    inputs, outputs = map(sorted, Reachability(op).backwards(numbers_in(op.results, live), to_run=True))
    regions = [eliminate_dead_code(x.with_ops(x.ops, [x.outputs[at] for at in outputs])) for x in op.regions]
    for region in regions:
        region.inputs = [region.inputs[at] for at in inputs]
    return _Trim(inputs, outputs, regions)


def _trimmed(op: Operation, trim: _Trim | None) -> list[Value] | None:
    if trim is None:
        return None
    carries = sum(at < ops.carried(op) for at in trim.outputs)
    new = ops.emit_like(op, [op.operands[at] for at in trim.inputs], trim.regions, carries)
    kept = dict(zip(trim.outputs, new.results, strict=True))
    return [kept.get(at, dead) for at, dead in enumerate(op.results)]
