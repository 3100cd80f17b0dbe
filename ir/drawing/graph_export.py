"""Exports a graph's data flow to networkx and to Graphviz's DOT.

The regions of control flow are expanded: each operand has an edge to the region's input, and the region's
outputs have edges to the op. The scalar body of a kernel is not expanded, so a kernel is one node.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from agog.ir.attributes import ELEMENT
from agog.ir.drawing.dataflow import DataflowNode, nodes_of
from agog.ir.graph import UNKNOWN, Graph
from agog.ir.text.printer import element

if TYPE_CHECKING:
    import networkx

_LONGEST_LINE = 200  # characters of a label


class _Edge(NamedTuple):
    source: str
    target: str
    operand: int | None = None  # its position, if the target reads it as one
    result: int | None = None  # which of the source's results it carries
    is_order: bool = False


def _control_regions(node: DataflowNode) -> dict[str, list[DataflowNode]]:
    """All but the scalar body of a nest."""
    return node.regions if node.op is not None and "nest" not in node.op.attrs else {}


def _walk(nodes: Sequence[DataflowNode]) -> Iterator[DataflowNode]:
    for node in nodes:
        yield node
        for region in _control_regions(node).values():
            yield from _walk(region)


def _edges(nodes: Sequence[DataflowNode]) -> Iterator[_Edge]:
    for node in _walk(nodes):
        yield from (_Edge(use.node.id, node.id, at, use.result) for at, use in enumerate(node.uses))
        if node.after is not None:
            yield _Edge(node.after, node.id, is_order=True)
        for region in _control_regions(node).values():
            for use, inner in zip(node.uses, (x for x in region if x.kind == "input"), strict=False):
                yield _Edge(use.node.id, inner.id, 0, use.result)
            yield from (_Edge(inner.id, node.id) for inner in region if inner.kind == "output")


def to_networkx(graph: Graph) -> networkx.DiGraph[str]:
    import networkx

    nodes = nodes_of(graph)
    digraph: networkx.DiGraph[str] = networkx.DiGraph(name=graph.name)
    for node in _walk(nodes):
        types, location = [str(x.type) for x in node.results], node.op.location if node.op else UNKNOWN
        digraph.add_node(node.id, op=node.kind, types=types, location=str(location))
    for edge in _edges(nodes):
        if not digraph.has_edge(edge.source, edge.target):
            digraph.add_edge(edge.source, edge.target, operands=[], results=[], ordered=False)
        data = digraph.edges[edge.source, edge.target]
        data["ordered"] |= edge.is_order
        if edge.operand is not None:
            data["operands"].append(edge.operand)
            data["results"].append(edge.result)
    return digraph


def to_dot(graph: Graph) -> str:
    nodes = nodes_of(graph)
    names = {node.id: node.names for node in _walk(nodes)}
    lines = [
        f"digraph {_quoted(graph.name)} {{",
        '  graph [fontname="monospace", fontsize=10, labeljust=l, style=rounded, color=gray60]',
        '  node [fontname="monospace", fontsize=10, shape=box]',
        '  edge [fontname="monospace", fontsize=9]',
        *_statements(nodes, "  "),
    ]
    for edge in _edges(nodes):
        style = " [style=dashed]" if edge.is_order else ""
        if edge.result is not None and len(names[edge.source]) > 1:
            style = f" [label={_quoted(names[edge.source][edge.result])}]"
        lines.append(f"  {_quoted(edge.source)} -> {_quoted(edge.target)}{style}")
    return "\n".join([*lines, "}\n"])


def _statements(nodes: Sequence[DataflowNode], indent: str) -> Iterator[str]:
    for node in nodes:
        style = "" if node.op else ", style=rounded"
        yield f"{indent}{_quoted(node.id)} [label={_quoted(*_label(node))}{style}]"
        for name, region in _control_regions(node).items():
            yield f"{indent}subgraph {_quoted(f'cluster {node.id}/{name}')} {{"
            yield f"{indent}  label={_quoted(f'{node.kind} {name}')}"
            yield from _statements(region, indent + "  ")
            yield f"{indent}}}"


def _label(node: DataflowNode) -> Iterator[str]:
    head = f"{', '.join(node.names)} = {node.kind}" if node.names else node.kind
    if node.op is not None:
        kinds = node.op.primitive.attributes
        numbers = [x for name, x in node.op.attrs.items() if kinds.get(name) is ELEMENT]
        head += "".join(f" {element(x, node.results[0].dtype)}" for x in numbers)
    yield head
    if node.results:
        yield ", ".join(str(x.type) for x in node.results)
    if node.op is not None:
        inner = () if _control_regions(node) else (op for region in node.op.regions for op in region.ops)
        if called := dict.fromkeys(op.location.name for op in (node.op, *inner) if op.location.name):
            yield ", ".join(called)


def _quoted(*lines: str) -> str:
    """A DOT string that shows these lines as they are. Graphviz reads both backslashes and entities."""
    cut = (line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "..." for line in lines)
    shown = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in cut)
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in shown)
    return '"' + "\\n".join(escaped) + '"'
