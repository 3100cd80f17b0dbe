"""Inlining. `inline` copies one graph's operations into another, and is also the rewrite
driver of the transforms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from agog.ir import ops
from agog.ir.graph import Graph, Location, Operation, Value, cursor
from agog.ir.primitive import Kind

# Given an operation and what its operands have become: emits its results, or returns None to have it copied.
Visit: TypeAlias = Callable[[Operation, Sequence[Value]], Sequence[Value] | None]


def inline(
    graph: Graph,
    arguments: Sequence[Value],
    location: Location | None = None,
    visit: Visit | None = None,
    renamed: dict[Value, Value] | None = None,
) -> list[Value]:
    """Copy `graph` into the current graph, with `arguments` for its inputs, and return its outputs. Calls in
    it are inlined too.

    `visit` may replace each operation, `location` overrides their locations, and `renamed` is filled with
    what each value has become. Custom gradient rules can still find the values that they close over
    afterwards, so this is the way to rewrite a graph that may yet be differentiated.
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
            if location is not None and op.primitive.kind is Kind.CONTROL:
                regions = {name: x for name, x in op.attrs.items() if isinstance(x, Graph)}
                copy.attrs = op.attrs | {name: _relocated(x, location) for name, x in regions.items()}
            if op.primitive is ops.custom_gradient:
                copy.attrs = {**op.attrs, "rule": op.attrs["rule"].renamed(renamed)}
            cursor.append(copy)
        renamed.update(zip(op.results, results, strict=True))
    cursor.location = outer_location
    return [renamed[x] for x in graph.outputs]


def visited(graph: Graph, visit: Visit | None) -> Graph:
    """A new graph on the same inputs, made by `inline` with this `visit` function."""
    with Graph(graph.name, graph.inputs) as result:
        result.outputs = inline(graph, graph.inputs, visit=visit)
    return result


def _relocated(region: Graph, location: Location) -> Graph:
    with Graph(region.name, region.inputs) as result:
        result.outputs = inline(region, region.inputs, location)
    return result


def inline_calls(graph: Graph) -> Graph:
    """Replace every call by its body.

    Before:

        func (%0: tensor<f32>) {
          %1 = ag.call %0 : tensor<f32>
            region @callee(%2: tensor<f32>) {
              %3 = ag.exp %2 : tensor<f32>
              return %3
            }
          return %1
        }

    After:

        func (%0: tensor<f32>) {
          %1 = ag.exp %0 : tensor<f32>
          return %1
        }
    """
    if not any(op.primitive is ops.call for op in graph.ops):
        return graph
    return visited(graph, None)


def expand(graph: Graph) -> Graph:
    """Replace every call, and every op that was added with `ag.extend`, by its body.

    In the example, `example.double` is such an op.

    Before:

        func (%0: tensor<f32>) {
          %1 = example.double %0 : tensor<f32>
          return %1
        }

    After:

        func (%0: tensor<f32>) {
          %1 = ag.add %0, %0 : tensor<f32>
          return %1
        }
    """
    graph = inline_calls(graph)
    if not any(isinstance(op.primitive, ops.Composite) or op.primitive is ops.primal for op in graph.ops):
        return graph

    def visit(op: Operation, operands: Sequence[Value]) -> Sequence[Value] | None:
        if op.primitive is ops.primal:
            return inline(expand(op.attrs["body"]), operands)
        is_composite = isinstance(op.primitive, ops.Composite)
        return inline(expand(ops.body_of(op)), operands, op.location) if is_composite else None

    return visited(graph, visit)
