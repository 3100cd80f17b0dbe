"""The walk that most passes share: rebuild a graph, offering each operation to a rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from agog.ir.graph import Graph, Operation, Value, cursor

# Emits what should replace an operation and returns the new results, or returns None to keep it.
Rule: TypeAlias = Callable[[Operation], Value | Sequence[Value] | None]


def rewrite_graph(graph: Graph, rule: Rule) -> Graph:
    """Apply `rule` to each operation in order. The operands that it sees are already rewritten."""
    renamed: dict[Value, Value] = {}
    location = cursor.location
    with Graph(graph.name, graph.inputs) as result:
        for original in graph.ops:
            op = original
            if renamed and (operands := tuple([renamed.get(x, x) for x in op.operands])) != op.operands:
                op = op.copy(operands)
            cursor.location = op.location
            replacement = rule(op)
            if replacement is None:
                result.ops.append(op)
                replacement = op.results
            if replacement is not original.results:
                values = [replacement] if isinstance(replacement, Value) else replacement
                renamed.update(zip(original.results, values, strict=True))
    cursor.location = location
    result.outputs = [renamed.get(x, x) for x in graph.outputs]
    return result
