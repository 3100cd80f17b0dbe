"""Copies the operations of one graph into another."""

from __future__ import annotations

from collections.abc import Sequence

from agog.ir import ops
from agog.ir.graph import Graph, Location, Value, cursor


def inline(graph: Graph, arguments: Sequence[Value], location: Location | None = None) -> list[Value]:
    """Emit `graph` on `arguments`, and any calls in it in turn. Returns its outputs."""
    renamed = dict(zip(graph.inputs, arguments, strict=True))
    for op in graph.ops:
        operands = tuple([renamed[x] for x in op.operands])
        if op.primitive is ops.call:
            renamed.update(zip(op.results, inline(op.attrs["body"], operands, location), strict=True))
            continue
        copy = op.copy(operands)
        copy.location = location or op.location
        if op.primitive is ops.custom_gradient:
            copy.attrs = {**op.attrs, "rule": op.attrs["rule"].renamed(renamed)}
        cursor.append(copy)
        renamed.update(zip(op.results, copy.results, strict=True))
    return [renamed[x] for x in graph.outputs]


def inline_calls(graph: Graph) -> Graph:
    """Replace every call by its body."""
    if not any(op.primitive is ops.call for op in graph.ops):
        return graph
    with Graph(graph.name, graph.inputs) as result:
        result.outputs = inline(graph, graph.inputs)
    return result
