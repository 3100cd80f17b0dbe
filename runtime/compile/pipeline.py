"""Runs the compiler: from a traced graph, through the passes and a linker, to a `SerialisedPlan`.

The passes and the linkers are imported on first use, since a plan from the disk cache needs neither.
"""

from __future__ import annotations

import os

from agog.ir import Graph
from agog.passes.memory.calling_convention import Boundary
from agog.runtime.compile.kernels import compile_all
from agog.runtime.compile.serialised_plan import SerialisedPlan
from agog.runtime.devices.hardware import Hardware
from agog.runtime.native import loader


def compile_graph(
    graph: Graph, boundary: Boundary, hardware: Hardware, is_staged: bool = False, with_probes: bool = False
) -> SerialisedPlan:
    """The plan of a staged function knows its lines. `with_probes` makes the form of it for a profile."""
    from agog.passes.manager import stages

    *_, (_, buffers) = stages(graph, boundary, on_host=hardware.is_host)
    if with_probes:
        from agog.runtime.compile.probing import ProbingLinker
    plan = (ProbingLinker if with_probes else hardware.linker)(buffers, boundary).link(with_sources=is_staged)
    compile_all(plan.kernels.values(), loader.state.workers.wanted + 1)
    plan.reuses_inputs = any(
        donor and donor - 1 not in boundary.transient for _, donor, _ in plan.allocations
    )
    return plan


def dump_if_asked(graph: Graph, boundary: Boundary, hardware: Hardware) -> None:
    """Write each stage of the graph to the folder that `AGOG_DUMP` names, if it is set."""
    if folder := os.environ.get("AGOG_DUMP"):
        from agog.runtime.compile.listings import dump

        dump(folder, graph, boundary, hardware)
