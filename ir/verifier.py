"""The verifier: checks SSA form and re-runs each op's type rule, in every dialect."""

from __future__ import annotations

from agog.ir.errors import IRError
from agog.ir.graph import Graph, Value
from agog.ir.types import TensorType


def _listed(types: list[TensorType]) -> str:
    return ", ".join(map(str, types))


def verify(graph: Graph) -> None:
    """Check a graph that was built or changed in Python.

    Each value must be defined once, before its uses, and have the type that its op's type rule gives. Regions
    are checked too.

    Raises:
        IRError: A rule is broken. If an operation is at fault, the message starts with its location.

    Example:
        >>> graph = ag.function(lambda x: -x).trace(ag.ones(2)).graph
        >>> ag.ir.verify(graph)
        >>> try:
        ...     ag.ir.verify(graph.with_ops([]))
        ... except ag.errors.IRError as error:
        ...     print(str(error).partition(" ")[2])
        returns a value that it does not define
    """
    _verify(graph, set())


def _verify(graph: Graph, outer: set[Value]) -> None:
    defined = outer.union(graph.inputs)
    if len(defined) != len(outer) + len(graph.inputs):
        raise IRError(f"@{graph.name} lists an input twice")
    for op in graph.ops:
        try:
            if not defined.issuperset(op.operands):
                raise IRError(f"{op.primitive} uses a value that is not defined before it")
            if not defined.isdisjoint(op.results):
                raise IRError(f"{op.primitive} defines a value a second time")
            for region in op.regions:
                _verify(region, set() if op.primitive.is_isolated else defined)
            expected, found = op.primitive.result_types(op.operands, op.attrs), [x.type for x in op.results]
            if expected != found:
                raise IRError(f"{op.primitive} gives {_listed(expected)}, not {_listed(found)}")
        except IRError as error:
            raise IRError(f"{op.location}: {error}") from None
        defined.update(op.results)
    if not defined.issuperset(graph.outputs):
        raise IRError(f"@{graph.name} returns a value that it does not define")
