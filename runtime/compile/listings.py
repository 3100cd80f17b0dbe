"""A program as text at each stage of the compiler, and the folder of those that `AGOG_DUMP` asks for."""

from __future__ import annotations

import itertools
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from agog.backend.cuda.target import AMPERE, CudaTarget
from agog.backend.target import Target
from agog.ir import Graph
from agog.ir.text.printer import to_text
from agog.passes.manager import GRAPH_STAGES, Watcher, stages
from agog.passes.memory.calling_convention import Boundary
from agog.runtime.compile.linker import Linker
from agog.runtime.cuda.linker import GpuLinker

CODE_STAGES = {"llvm": ".ll", "asm": ".s"}  # with the endings of their files
STAGES = *GRAPH_STAGES, *CODE_STAGES, "ptx", "stablehlo"

_dumps = itertools.count(1)


def kernel_texts(buffers: Graph, boundary: Boundary, target: Target, stage: str) -> Iterator[str]:
    """The "llvm" or "asm" of each distinct kernel that a graph of buffers launches."""
    emit = target.llvm if stage == "llvm" else target.assembly
    for number, code in enumerate(Linker(buffers, target, not boundary.sizes_vary).codes()):
        yield emit(code, f"kernel{number}")


def ptx_text(buffers: Graph, boundary: Boundary, host: Target, target: CudaTarget = AMPERE) -> str:
    """One module, with each distinct kernel that the graph would launch on a GPU."""
    return target.ptx(GpuLinker(buffers, boundary, host, target).gpu_codes())


def listing(
    graph: Graph,
    boundary: Boundary,
    target: Target,
    stage: str,
    locations: bool = False,
    watch: Watcher | None = None,
) -> str:
    if stage not in STAGES:
        raise ValueError(f"there is no stage {stage!r}; the stages are {', '.join(STAGES)}")
    for name, lowered in stages(graph, boundary, watch):
        if name == stage:
            return to_text(lowered, locations=locations)
        if name == "optimized" and stage == "stablehlo":
            from agog.passes.stablehlo import to_stablehlo

            return to_stablehlo(lowered, locations=locations)
    if stage == "ptx":
        return ptx_text(lowered, boundary, target)
    if stage not in CODE_STAGES:
        raise ValueError(f"this graph is already past the stage {stage!r}")
    return "\n".join(kernel_texts(lowered, boundary, target, stage))


def dump(folder: str, graph: Graph, boundary: Boundary, target: Target, gpu: CudaTarget | None) -> None:
    """Each stage is written as soon as it exists, so a failing pass leaves what came before it."""
    name = re.sub(r"\W", "_", graph.name, flags=re.ASCII)[:64]
    stem = Path(folder).expanduser() / f"{os.getpid()}-{next(_dumps):04}-{name}"

    def write(stage: str, ending: str, text: str) -> None:
        Path(f"{stem}.{STAGES.index(stage)}-{stage}{ending}").write_text(text, encoding="utf-8")

    try:
        stem.parent.mkdir(parents=True, exist_ok=True)
        for stage, lowered in stages(graph, boundary):
            write(stage, ".ir", to_text(lowered, locations=True))
        if gpu is not None:
            write("ptx", ".ptx", ptx_text(lowered, boundary, target, gpu))
        for stage, ending in () if gpu else CODE_STAGES.items():
            write(stage, ending, "\n".join(kernel_texts(lowered, boundary, target, stage)))
    except OSError as error:
        warnings.warn(f"AGOG_DUMP: cannot write to {folder}: {error.strerror}", stacklevel=1)
