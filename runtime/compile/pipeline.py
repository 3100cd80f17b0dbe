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


def compile_graph(graph: Graph, boundary: Boundary, hardware: Hardware) -> SerialisedPlan:
    from agog.passes.manager import stages

    *_, (_, buffers) = stages(graph, boundary, on_host=hardware.is_host)
    plan = hardware.linker(buffers, boundary).link()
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
