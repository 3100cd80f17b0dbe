"""One stage of the IR, as the rows of its listing and as the nodes of its graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from agog.frontend.viewer.lineage import Lineage, called, is_control
from agog.frontend.viewer.rows import ANY_GROUP, Row, types_text
from agog.ir import Graph, Operation, buffer, ops
from agog.ir.drawing.dataflow import DataflowNode, nodes_of
from agog.ir.text import printer
from agog.runtime.profiling.causes import size_text

_LAUNCHED = ops.matmul, buffer.matmul, buffer.procedure  # These run a kernel, even with no body.


class Stage:
    """Appends the text of a graph to `rows`, and holds its `drawn` nodes, which refer to those by index.

    Both list the ops in the same order, so one walk serves them.
    """

    def __init__(self, graph: Graph, input_names: Sequence[str], lineage: Lineage, rows: list[Row]) -> None:
        first, lines = len(rows), list(printer.lines(graph))[1:]
        rows += ({"text": line.text} for line in lines)
        self._rows, self._lineage = rows, lineage
        self._op_rows = (at for at, line in enumerate(lines, first) if line.op is not None)
        self.drawn, _ = self._block(nodes_of(graph), first, None)
        for shape, name in zip(self.drawn, input_names, strict=False):
            shape["label"] = name

    def _block(self, nodes: Sequence[DataflowNode], first: int, group: int | None) -> tuple[list[Any], int]:
        """The nodes to draw for a graph whose text starts at row `first`, and the row after its end.

        If the graph is the body of a kernel, `group` is the fusion group of all its scalar ops.
        """
        numbers = {node.id: at for at, node in enumerate(nodes)}
        drawn, end = [], first + 1
        for node in nodes:
            shape: dict[str, Any] = {
                "title": node.kind,
                "names": node.names,
                "type": types_text(node.results),
            }
            shape["uses"] = [(numbers[use.node.id], use.result) for use in node.uses]
            if node.after is not None:
                shape["after"] = numbers[node.after]
            if node.op is not None:
                end = self._operation(node, node.op, shape, group)
            drawn.append(shape)
        self._rows[first]["span"] = end + 1 - first
        return drawn, end + 2  # past `return` and the brace

    def _operation(self, node: DataflowNode, op: Operation, shape: dict[str, Any], outer: int | None) -> int:
        lineage, at = self._lineage, next(self._op_rows)
        group = lineage.group(op) if outer is None else outer
        row, end = self._rows[at], at + 1
        row["marks"] = lineage.marks(op, ANY_GROUP if is_control(op) else group)
        shape.update(row=at, title=op.name.removeprefix("ag."))
        if op.primitive is ops.constant:
            shape.update(title=printer.element(op.attrs["value"], op.result.dtype), is_constant=True)
        if op.primitive is buffer.alloc:
            row["note"] = size_text(op.result.type.nbytes)
        if group != ANY_GROUP and (op.regions or op.primitive in _LAUNCHED):
            row["note"] = lineage.groups[group].kernel_names
        for name, inner in node.regions.items():
            first = end
            drawn, end = self._block(inner, first, None if is_control(op) else group)
            if is_control(op):
                self._rows[first]["note"] = name
                shape.setdefault("regions", {})[name] = drawn
                row["span"] = end - at - 1
            else:
                shape["fused"] = called(op)
        if group != ANY_GROUP:
            for each in [row] if is_control(op) else self._rows[at:end]:
                each["group"] = group
        return end
