"""Prints a graph at any stage of the compiler, for `ConcreteFunction.ir`, the command and `AGOG_DUMP`."""

from __future__ import annotations

import itertools
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path

from agog.backend.cuda.target import AMPERE
from agog.ir import Graph
from agog.ir.text.printer import to_text
from agog.passes.manager import GRAPH_STAGES, Watcher, stages
from agog.passes.memory.calling_convention import Boundary
from agog.runtime.compile.linker import Linker
from agog.runtime.cuda.linker import GpuLinker
from agog.runtime.devices.hardware import HOST, Hardware

# For each stage of generated code, the linker that lists it. None of them needs its hardware to be present.
_LINKERS: dict[str, Callable[[Graph, Boundary], Linker]] = {
    **dict.fromkeys(HOST.target.stages, HOST.linker),
    **dict.fromkeys(
        AMPERE.stages, lambda buffers, boundary: GpuLinker(buffers, boundary, HOST.target, AMPERE)
    ),
}
# A dump numbers its files in this order, and only some programs have scalar code.
STAGES = *GRAPH_STAGES, *sorted(_LINKERS, key="scalar".__eq__), "stablehlo"

_dumps = itertools.count(1)


def listing(
    graph: Graph, boundary: Boundary, stage: str, locations: bool = False, watch: Watcher | None = None
) -> str:
    """The graph as text, once it is lowered to one of the `STAGES`. `watch` is shown each pass's result."""
    if stage not in STAGES:
        raise ValueError(f"there is no stage {stage!r}; the stages are {', '.join(STAGES)}")
    for name, lowered in stages(graph, boundary, watch, on_host=stage != "ptx"):
        if name == stage:
            return to_text(lowered, locations=locations)
        if name == "optimized" and stage == "stablehlo":
            from agog.passes.stablehlo import to_stablehlo

            return to_stablehlo(lowered, locations=locations)
    if stage not in _LINKERS:
        raise ValueError(f"this graph is already past the stage {stage!r}")
    linker = _LINKERS[stage](lowered, boundary)
    return linker.target.listing(linker.codes(), stage)


def dump(folder: str, graph: Graph, boundary: Boundary, hardware: Hardware) -> None:
    """Write a file for each stage, as soon as it exists, so that a failing pass leaves those before it."""
    name = re.sub(r"\W", "_", graph.name, flags=re.ASCII)[:64]
    stem = Path(folder).expanduser() / f"{os.getpid()}-{next(_dumps):04}-{name}"

    def write(stage: str, ending: str, text: str) -> None:
        Path(f"{stem}.{STAGES.index(stage)}-{stage}{ending}").write_text(text, encoding="utf-8")

    try:
        stem.parent.mkdir(parents=True, exist_ok=True)
        for stage, lowered in stages(graph, boundary, on_host=hardware.is_host):
            write(stage, ".ir", to_text(lowered, locations=True))
        codes = hardware.linker(lowered, boundary).codes()
        for stage, ending in hardware.target.stages.items():
            if (text := hardware.target.listing(codes, stage)) or stage != "scalar":
                write(stage, ending, text)
    except OSError as error:
        warnings.warn(f"AGOG_DUMP: cannot write to {folder}: {error.strerror}", stacklevel=1)
