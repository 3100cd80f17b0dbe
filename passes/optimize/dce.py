"""Dead code elimination."""

from __future__ import annotations

from typing import NamedTuple

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind
from agog.passes.analysis.activity import numbers_in
from agog.passes.analysis.reachability import Reachability
from agog.passes.rewriting import rewrite_graph


def eliminate_dead_code(graph: Graph) -> Graph:
    """Drop the operations that have no effect and that no output needs, and whatever regions take or give
    for nothing."""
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
    """The inputs and the outputs that an op's regions keep, and those regions."""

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
