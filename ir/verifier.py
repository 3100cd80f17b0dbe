"""Checks that a graph is well formed."""

from __future__ import annotations

from agog.ir.errors import IRError
from agog.ir.graph import Graph
from agog.ir.types import TensorType


def _listed(types: list[TensorType]) -> str:
    return ", ".join(map(str, types))


def verify(graph: Graph) -> None:
    """Raise IRError unless each value is defined once, before its uses, with the type that its op gives."""
    defined = set(graph.inputs)
    if len(defined) != len(graph.inputs):
        raise IRError(f"@{graph.name} lists an input twice")
    for op in graph.ops:
        try:
            if not defined.issuperset(op.operands):
                raise IRError(f"{op.primitive} uses a value that is not defined before it")
            if not defined.isdisjoint(op.results):
                raise IRError(f"{op.primitive} defines a value a second time")
            for region in op.regions:
                verify(region)
            expected, found = op.primitive.result_types(op.operands, op.attrs), [x.type for x in op.results]
            if expected != found:
                raise IRError(f"{op.primitive} gives {_listed(expected)}, not {_listed(found)}")
        except IRError as error:
            raise IRError(f"{op.location}: {error}") from None
        defined.update(op.results)
    if not defined.issuperset(graph.outputs):
        raise IRError(f"@{graph.name} returns a value that it does not define")
