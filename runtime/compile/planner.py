"""`make_plan`, the front end's way into the compiler: it takes a graph, and gives a plan that can run."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from agog.ir import Graph, ops
from agog.ir.text.printer import to_text
from agog.passes.memory.calling_convention import Boundary
from agog.passes.optimize.inline import expand
from agog.passes.rewriting import everywhere
from agog.runtime.collector import without_collections
from agog.runtime.compile import disk_cache
from agog.runtime.compile.pipeline import compile_graph, dump_if_asked
from agog.runtime.compile.serialised_plan import SerialisedPlan
from agog.runtime.devices.device import Device
from agog.runtime.devices.hardware import HOST
from agog.runtime.plan import Layout, Plan

if TYPE_CHECKING:
    from agog.ir.sizes import Symbols
    from agog.runtime.compile.templates import Read, Template


def make_plan(graph: Graph, boundary: Boundary, device: Device, is_staged: bool, saved: int = 0) -> Plan:
    """Compile a graph for a device, and for inputs that are laid out as `boundary` says.

    `is_staged` says that the graph comes from a user's function. Then the whole plan is cached on disk. For
    an eager op only the kernels are. The graph's last `saved` outputs are for a tape, and not for the caller.
    """
    return without_collections(lambda: _make_plan(graph, boundary, device, is_staged, saved))


def _make_plan(graph: Graph, boundary: Boundary, device: Device, is_staged: bool, saved: int) -> Plan:
    hardware = device.hardware
    dump_if_asked(graph, boundary, hardware)
    if not is_staged:
        return _load(compile_graph(graph, boundary, hardware), graph, device, is_staged, saved)
    if any(isinstance(op.primitive, ops.Composite) for op in ops.all_ops(graph)):
        graph = everywhere(expand)(graph)  # The text would have such an op's name, and not what it computes.
    text = to_text(graph, locations=True)  # The plan holds the line of each bounds check.
    key = disk_cache.key("plan", f"{HOST.target.identity} {hardware.target.identity} {boundary} {text}")
    if (stored := disk_cache.load(key)) is not None:
        return _load(SerialisedPlan.from_bytes(stored), graph, device, is_staged, saved)
    serialised = compile_graph(graph, boundary, hardware)
    plan = _load(serialised, graph, device, is_staged, saved)
    disk_cache.store(key, serialised.to_bytes())
    return plan


def make_template(
    graph: Graph,
    boundary: Boundary,
    device: Device,
    is_staged: bool,
    saved: int,
    symbols: Symbols,
    reads: Sequence[Read],
) -> Template:
    """As `make_plan`, for a graph with symbolic sizes. Only its kernels are cached on disk."""
    from agog.ir.sizes.substitution import map_sizes
    from agog.runtime.compile.templates import Template

    compiling = functools.partial(compile_graph, graph, boundary, device.hardware)
    serialised = without_collections(lambda: symbols.equating_if_needed(compiling))
    for steps in serialised.steps, serialised.inner_steps:  # NumPy needs real numbers for attributes.
        steps[:] = [step._replace(fallback=map_sizes(step.fallback, int)) for step in steps]
    return Template(
        serialised, symbols, reads, lambda x, layout: _load(x, graph, device, is_staged, saved, layout)
    )


def _load(
    serialised: SerialisedPlan,
    graph: Graph,
    device: Device,
    is_staged: bool,
    saved: int,
    layout: Layout | None = None,
) -> Plan:
    load = functools.partial(Plan, serialised, graph, device, is_staged, layout=layout)
    in_python = [step for step in serialised.steps + serialised.inner_steps if not step.calls]
    if not in_python:
        return load()
    from agog.runtime.compile.python_steps import PythonSteps, meets_ranks

    return load(
        python_step=PythonSteps(graph, is_staged, saved).function_for, meets_ranks=meets_ranks(in_python)
    )
