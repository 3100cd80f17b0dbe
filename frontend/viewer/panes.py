"""Gathers all that the viewer shows as JSON data: the rows of each pane, and the graph of each stage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from agog.backend.cpu.target import CpuTarget
from agog.frontend.viewer.lineage import FusionGroup, Lineage, called, is_control
from agog.frontend.viewer.rows import ANY_GROUP, Row, size_text
from agog.frontend.viewer.sources import IRText, Sources, short_name
from agog.ir import Graph, Operation, Value, buffer, ops
from agog.ir.drawing.dataflow import DataflowNode, nodes_of
from agog.ir.text import printer
from agog.passes.manager import stage_of
from agog.passes.memory.calling_convention import Boundary
from agog.runtime.compile.linker import workspace_size

_LAUNCHED = ops.matmul, buffer.matmul, buffer.procedure  # though they have no body


def gather(
    traced: Graph, compiled: Graph, boundary: Boundary, target: CpuTarget, given: IRText | None = None
) -> dict[str, Any]:
    """`traced` is shown as the first stage, and the others are made from `compiled`."""
    lineage = Lineage(compiled, boundary, target)
    graphs = lineage.graphs | {stage_of(compiled): traced}
    workspace = workspace_size(graphs["buffers"])
    shown = {name: _Stage(graph, lineage) for name, graph in graphs.items()}
    codes = list(enumerate(lineage.codes.values()))
    panes = {
        **{name: stage.rows for name, stage in shown.items()},
        "kernels": [_group_row(number, group, lineage) for number, group in enumerate(lineage.groups)],
        "memory": list(_memory_rows(shown["buffers"].nodes, lineage, workspace)),
        "llvm": _code_rows([target.llvm(code, f"kernel{at}") for at, code in codes], lineage),
        "asm": _code_rows([target.assembly(code, f"kernel{at}") for at, code in codes], lineage),
    }
    sources = Sources(lineage.origins, given)
    return {
        "name": traced.name or "graph",
        "counts": {
            "ops": sum(1 for _ in ops.all_ops(traced)),
            "kernels": len(codes),
            "workspace": size_text(workspace),
        },
        "origins": [(f"{short_name(x.file)}:{x.line}", x.name) for x in sources.places],
        "panes": {"source": sources.rows, **panes},
        # Buffers are written in place, so their graph says little. It serves when there is no other.
        "graphs": {name: x.graph for name, x in shown.items() if name != "buffers" or len(shown) == 1},
    }


def _kernel_names(group: FusionGroup) -> str:
    return ("in " if group.is_inlined else "") + " + ".join(f"kernel{at}" for at in group.kernels)


def _types(values: Sequence[Value]) -> str:
    return ", ".join(f"{x.dtype.mnemonic}[{','.join(map(str, x.shape))}]" for x in values)


class _Stage:
    """The text of a graph, and its nodes. Both list the ops in the same order, so one walk serves them."""

    def __init__(self, graph: Graph, lineage: Lineage) -> None:
        lines = list(printer.lines(graph))[1:]
        self.rows: list[Row] = [{"text": line.text} for line in lines]
        self.nodes, self._lineage = nodes_of(graph), lineage
        self._op_rows = (at for at, line in enumerate(lines) if line.op is not None)
        self.graph, _ = self._block(self.nodes, 0, None)

    def _block(self, nodes: Sequence[DataflowNode], first: int, group: int | None) -> tuple[list[Any], int]:
        """The nodes to draw for a graph whose text starts at row `first`, and the row after its end.

        If the graph is the body of a kernel, `group` is the fusion group of all its scalar ops.
        """
        numbers = {node.id: at for at, node in enumerate(nodes)}
        drawn, end = [], first + 1
        for node in nodes:
            shape: dict[str, Any] = {"title": node.kind, "names": node.names, "type": _types(node.results)}
            shape["uses"] = [(numbers[use.node.id], use.result) for use in node.uses]
            if node.after is not None:
                shape["after"] = numbers[node.after]
            if node.op is not None:
                end = self._operation(node, node.op, shape, group)
            drawn.append(shape)
        self.rows[first]["span"] = end + 1 - first
        return drawn, end + 2  # past `return` and the brace

    def _operation(self, node: DataflowNode, op: Operation, shape: dict[str, Any], outer: int | None) -> int:
        lineage, at = self._lineage, next(self._op_rows)
        group = lineage.group(op) if outer is None else outer
        row, end = self.rows[at], at + 1
        row["marks"] = lineage.marks(op, ANY_GROUP if is_control(op) else group)
        shape.update(row=at, title=op.name.removeprefix("ag."))
        if op.primitive is ops.constant:
            shape.update(title=printer.element(op.attrs["value"], op.result.dtype), is_constant=True)
        if op.primitive is buffer.alloc:
            row["note"] = size_text(op.result.type.nbytes)
        if group != ANY_GROUP and (op.regions or op.primitive in _LAUNCHED):
            row["note"] = _kernel_names(lineage.groups[group])
        for name, inner in node.regions.items():
            first = end
            drawn, end = self._block(inner, first, None if is_control(op) else group)
            if is_control(op):
                self.rows[first]["note"] = name
                shape.setdefault("regions", {})[name] = drawn
                row["span"] = end - at - 1
            else:
                shape["fused"] = called(op)
        if group != ANY_GROUP:
            for each in [row] if is_control(op) else self.rows[at:end]:
                each["group"] = group
        return end


def _group_row(number: int, group: FusionGroup, lineage: Lineage) -> Row:
    op = group.op
    row: Row = {
        "text": "    " * group.depth + ", ".join(called(op)),
        "note": _kernel_names(group),
        "number": number + 1,
        "group": number,
        "marks": lineage.marks(op, number),
    }
    if is_control(op):
        row["text"] += " (loop)" if buffer.is_loop(op) else " (branch)"
        depths = enumerate(x.depth for x in lineage.groups[number + 1 :])
        row["span"] = next((at for at, x in depths if x <= group.depth), len(lineage.groups) - number - 1)
    return row


def _allocations(nodes: Sequence[DataflowNode]) -> Iterator[tuple[DataflowNode, Operation]]:
    for node in nodes:
        if node.op is not None and node.op.primitive is buffer.alloc:
            yield node, node.op
        for region in node.regions.values():
            yield from _allocations(region)


def _memory_rows(nodes: Sequence[DataflowNode], lineage: Lineage, workspace: int) -> Iterator[Row]:
    def row_of(node: DataflowNode, detail: str = "") -> Row:
        text = f"{node.names[0]} {_types(node.results)} {detail}".rstrip()
        marks = lineage.marks(node.op, ANY_GROUP) if node.op else []
        return {"text": text, "note": size_text(node.results[0].type.nbytes), "marks": marks}

    def section(title: str, rows: list[Row], size: int) -> list[Row]:
        heading: Row = {"text": title, "is_heading": True, "note": size_text(size), "span": len(rows)}
        return [heading, *rows] if rows else []

    packed, own = list[Row](), list[Row]()
    unpacked = own_size = 0
    for node, op in _allocations(nodes):
        size = op.result.type.nbytes
        if "at" in op.attrs:
            start = lineage.linker.address(op.result)[1] * op.result.dtype.itemsize
            packed.append(row_of(node, f"at {start}"))
            packed[-1]["bar"] = round(start / workspace, 4), round(size / workspace, 4)
            unpacked += size
        else:
            own.append(row_of(node, "".join(f"may reuse {use.name}" for use in node.uses)))
            own_size += size
    inputs = [node for node in nodes if node.kind == "input"]
    yield from section(f"workspace, for {size_text(unpacked)} of buffers", packed, workspace)
    yield from section("buffers of their own", own, own_size)
    yield from section("inputs", list(map(row_of, inputs)), sum(x.results[0].type.nbytes for x in inputs))


def _code_rows(texts: Sequence[str], lineage: Lineage) -> list[Row]:
    marks = lineage.kernel_marks()
    return [
        {"text": f"kernel{at}", "is_heading": True, "marks": marks[at], "code": text.rstrip()}
        for at, text in enumerate(texts)
    ]
