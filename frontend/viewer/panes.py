"""Gathers all that the viewer shows as JSON data: the rows of each pane, and the graph of each stage."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from agog.backend.cpu.target import CpuTarget
from agog.frontend.viewer.lineage import Lineage, Numbering, called, is_control
from agog.frontend.viewer.memory import memory_rows
from agog.frontend.viewer.rows import Row, RowMark
from agog.frontend.viewer.sources import IRText, Sources, place_text
from agog.frontend.viewer.stages import Stage
from agog.ir import Graph, buffer, ops
from agog.passes.manager import stage_of
from agog.passes.memory.calling_convention import Boundary
from agog.runtime.compile.linker import workspace_size
from agog.runtime.profiling.causes import size_text


def gather(
    traced: Graph, compiled: Graph, boundary: Boundary, target: CpuTarget, given: IRText | None = None
) -> dict[str, Any]:
    """The data of one function's page."""
    panes = Panes(target)
    lineage = panes.add(traced, compiled, boundary)
    panes.rows["kernels"] = list(_group_rows(lineage))
    counts = {
        "ops": sum(1 for _ in ops.all_ops(traced)),
        "kernels": len(panes.numbering.codes),
        "workspace": size_text(workspace_size(lineage.graphs["buffers"])),
    }
    return {"name": traced.name or "graph", "counts": counts, **panes.data(panes.sources(given))}


class Panes:
    """The panes of a page. If it has several functions, each pane has one after another."""

    def __init__(self, target: CpuTarget) -> None:
        self.numbering, self._target = Numbering(), target
        self.rows: dict[str, list[Row]] = defaultdict(list)
        self._graphs: dict[str, list[Any]] = defaultdict(list)
        self._kernel_marks: dict[int, list[RowMark]] = defaultdict(list)
        self._nested: dict[int, set[int]] = defaultdict(set)

    def add(self, traced: Graph, compiled: Graph, boundary: Boundary, title: str = "") -> Lineage:
        """`traced` is shown as the first stage, and the others are made from `compiled`."""
        lineage = Lineage(compiled, boundary, self._target, self.numbering)
        graphs = lineage.graphs | {stage_of(compiled): traced}
        if title:
            for name in (*graphs, "memory"):
                self.rows[name].append({"text": title, "is_heading": True})
        for name, graph in graphs.items():
            first = len(self.rows[name])
            drawn = Stage(graph, traced.input_names, lineage, self.rows[name]).drawn
            if title:
                drawn = [
                    {
                        "title": title,
                        "row": first,
                        "names": [],
                        "type": "",
                        "uses": [],
                        "regions": {"": drawn},
                    }
                ]
            # Buffers are written in place, so their graph says little. It serves when there is no other.
            if name != "buffers" or len(graphs) == 1:
                self._graphs[name] += drawn
        self.rows["memory"] += memory_rows(lineage, traced.input_names)
        for kernel, marks in lineage.kernel_marks():
            self._kernel_marks[kernel] += marks
        for outer, inner in lineage.nested():
            self._nested[outer].add(inner)
        self.rows |= {"llvm": [], "asm": []}
        return lineage

    def sources(self, given: IRText | None = None) -> Sources:
        """The source of all the origins so far."""
        return Sources(self.numbering.origins, self._nested, given)

    def data(self, sources: Sources) -> dict[str, Any]:
        for at, code in enumerate(self.numbering.codes):
            heading: Row = {"text": f"kernel{at}", "is_heading": True, "marks": self._kernel_marks[at]}
            for name, listing in ("llvm", self._target.llvm), ("asm", self._target.assembly):
                self.rows[name].append({**heading, "code": listing(code, f"kernel{at}").rstrip()})
        places = sources.places[: len(self.numbering.origins)]
        return {
            "origins": [(place_text(x), x.name, x.module) for x in places],
            "panes": {"source": sources.rows, **self.rows},
            "graphs": self._graphs,
        }


def _group_rows(lineage: Lineage) -> Iterator[Row]:
    depths = [group.depth for group in lineage.groups.values()]
    for number, group in lineage.groups.items():
        op = group.op
        row: Row = {
            "text": "    " * group.depth
            + "  ".join(filter(None, [op.location.module, ", ".join(called(op))])),
            "note": group.kernel_names,
            "number": number + 1,
            "group": number,
            "marks": lineage.marks(op, number),
        }
        if is_control(op):
            row["text"] += " (loop)" if buffer.is_loop(op) else " (branch)"
            row["span"] = len(list(itertools.takewhile(group.depth.__lt__, depths[number + 1 :])))
        yield row
