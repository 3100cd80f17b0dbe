"""A graph as explicit nodes and edges, which the viewer and `graph_export.py` draw."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agog.ir.graph import Graph, Operation, Value


class Use(NamedTuple):
    """One result of an earlier node of the same graph."""

    node: DataflowNode
    result: int

    @property
    def name(self) -> str:
        return self.node.names[self.result]


class DataflowNode(NamedTuple):
    """An input, an operation or an output. A region that several ops share has nodes for each of them."""

    id: str  # its path: "input0", "op2", "op2/body/output0"
    kind: str  # "input", "output", or the name of its op
    op: Operation | None
    results: Sequence[Value]
    names: list[str]  # of its results, as the printer gives them
    uses: list[Use]
    after: str | None  # if it has an effect, the node with the effect before it
    regions: dict[str, list[DataflowNode]]


def nodes_of(graph: Graph) -> list[DataflowNode]:
    """A node for each of the graph's inputs, then for each operation, then for each output."""
    return _nodes(graph, "", itertools.count())


def _nodes(graph: Graph, path: str, numbers: Iterator[int]) -> list[DataflowNode]:
    nodes: list[DataflowNode] = []
    made: dict[Value, Use] = {}
    last_effect = None

    def add(id: str, kind: str, op: Operation | None, reads: Sequence[Value], gives: Sequence[Value]) -> None:
        nonlocal last_effect
        id, after, regions = path + id, None, {}
        names = [f"%{next(numbers)}" for _ in gives]
        if op is not None:
            inner = {name: x for name, x in op.attrs.items() if isinstance(x, Graph)}
            regions = {name: _nodes(x, f"{id}/{name}/", numbers) for name, x in inner.items()}
            if op.has_effect:
                after, last_effect = last_effect, id
        nodes.append(DataflowNode(id, kind, op, gives, names, [made[x] for x in reads], after, regions))
        made.update((value, Use(nodes[-1], at)) for at, value in enumerate(gives))

    for at, value in enumerate(graph.inputs):
        add(f"input{at}", "input", None, (), [value])
    for at, op in enumerate(graph.ops):
        add(f"op{at}", op.name, op, op.operands, op.results)
    for at, value in enumerate(graph.outputs):
        add(f"output{at}", "output", None, [value], ())
    return nodes
