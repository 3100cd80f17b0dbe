"""Copies the operations of one graph into another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from agog.ir import ops
from agog.ir.graph import Graph, Location, Operation, Value, cursor

# Given an operation and what its operands have become: emits its results, or returns None to have it copied.
Visit: TypeAlias = Callable[[Operation, Sequence[Value]], Sequence[Value] | None]


def inline(
    graph: Graph,
    arguments: Sequence[Value],
    location: Location | None = None,
    visit: Visit | None = None,
    renamed: dict[Value, Value] | None = None,
) -> list[Value]:
    """Emit `graph` on `arguments`, and any calls in it in turn. Returns its outputs, and fills `renamed`
    with what each of its values has become.

    Custom rules can still find their values afterwards, so this is how to change a graph that may yet be
    differentiated.
    """
    renamed = {} if renamed is None else renamed
    renamed.update(zip(graph.inputs, arguments, strict=True))
    outer_location = cursor.location
    for op in graph.ops:
        operands = tuple([renamed[x] for x in op.operands])
        results: Sequence[Value] | None = None
        if op.primitive is ops.call:
            results = inline(op.attrs["body"], operands, location, visit)
        elif visit is not None:
            cursor.location = location or op.location
            results = visit(op, operands)
        if results is None:
            copy = op.copy(operands)
            copy.location, results = location or op.location, copy.results
            if op.primitive is ops.custom_gradient:
                copy.attrs = {**op.attrs, "rule": op.attrs["rule"].renamed(renamed)}
            cursor.append(copy)
        renamed.update(zip(op.results, results, strict=True))
    cursor.location = outer_location
    return [renamed[x] for x in graph.outputs]


def inline_calls(graph: Graph) -> Graph:
    """Replace every call by its body."""
    if not any(op.primitive is ops.call for op in graph.ops):
        return graph
    with Graph(graph.name, graph.inputs) as result:
        result.outputs = inline(graph, graph.inputs)
    return result


def expand(graph: Graph) -> Graph:
    """Replace every call, and every op that was added from outside, by its body."""
    graph = inline_calls(graph)
    if not any(isinstance(op.primitive, ops.Composite) for op in graph.ops):
        return graph

    def visit(op: Operation, operands: Sequence[Value]) -> Sequence[Value] | None:
        is_composite = isinstance(op.primitive, ops.Composite)
        return inline(expand(ops.body_of(op)), operands, op.location) if is_composite else None

    with Graph(graph.name, graph.inputs) as result:
        result.outputs = inline(graph, graph.inputs, visit=visit)
    return result
