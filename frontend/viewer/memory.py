"""The viewer's memory pane: the size and place of each buffer of a function."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from agog.frontend.viewer.lineage import Lineage
from agog.frontend.viewer.rows import ANY_GROUP, Row, types_text
from agog.ir import Operation, buffer
from agog.ir.drawing.dataflow import DataflowNode, nodes_of
from agog.runtime.compile.linker import workspace_size
from agog.runtime.profiling.causes import size_text


def memory_rows(lineage: Lineage, input_names: Sequence[str]) -> Iterator[Row]:
    def row_of(node: DataflowNode, name: str, place: str) -> Row:
        text = " ".join(filter(None, [node.names[0], types_text(node.results), name, place]))
        marks = lineage.marks(node.op, ANY_GROUP) if node.op else []
        return {"text": text, "bytes": node.results[0].type.nbytes, "marks": marks}

    nodes, workspace = nodes_of(lineage.graphs["buffers"]), workspace_size(lineage.graphs["buffers"])
    packed, own = list[Row](), list[Row]()
    for node, op in _allocations(nodes):
        name = " ".join(filter(None, [op.location.module, op.location.name]))
        if "at" in op.attrs:
            start = lineage.linker.address(op.result)[1] * op.result.dtype.itemsize
            packed.append(row_of(node, name, f"at {start}"))
            packed[-1]["bar"] = round(start / workspace, 4), round(packed[-1]["bytes"] / workspace, 4)
        else:
            own.append(row_of(node, name, "".join(f"may reuse {use.name}" for use in node.uses)))
    named = zip(nodes, itertools.chain(input_names, itertools.repeat("")), strict=False)
    inputs = [row_of(node, name, "(input)") for node, name in named if node.kind == "input"]
    yield from _section(f"workspace, for {size_text(_total(packed))} of buffers", packed, workspace)
    yield from _section("buffers of their own", own, _total(own))
    yield from _section("inputs", inputs, _total(inputs))


def _total(rows: list[Row]) -> int:
    return sum(row["bytes"] for row in rows)


def _section(title: str, rows: list[Row], size: int) -> list[Row]:
    return [{"text": title, "is_heading": True, "bytes": size, "span": len(rows)}, *rows] if rows else []


def _allocations(nodes: Sequence[DataflowNode]) -> Iterator[tuple[DataflowNode, Operation]]:
    for node in nodes:
        if node.op is not None and node.op.primitive is buffer.alloc:
            yield node, node.op
        for region in node.regions.values():
            yield from _allocations(region)
