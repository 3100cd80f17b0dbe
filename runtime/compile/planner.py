"""`make_plan`, the front end's way into the compiler: it takes a graph, and gives a plan that can run."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from agog.backend.forks import cached_property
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
    from agog.ir.sizes.substitution import Substitution
    from agog.runtime.compile.templates import Read, Template
    from agog.runtime.profiling.anatomy import _Anatomy


def make_plan(graph: Graph, boundary: Boundary, device: Device, is_staged: bool, saved: int = 0) -> Plan:
    """Compile a graph for a device, and for inputs that are laid out as `boundary` says.

    `is_staged` says that the graph comes from a user's function. Then the whole plan is cached on disk. For
    an eager op only the kernels are. The graph's last `saved` outputs are for a tape, and not for the caller.
    """
    return without_collections(lambda: _make_plan(graph, boundary, device, is_staged, saved))


def _make_plan(graph: Graph, boundary: Boundary, device: Device, is_staged: bool, saved: int) -> Plan:
    hardware = device.hardware
    dump_if_asked(graph, boundary, hardware)
    if is_staged and any(isinstance(op.primitive, ops.Composite) for op in ops.all_ops(graph)):
        graph = everywhere(expand)(graph)  # The text would have such an op's name, and not what it computes.
    maker = _Maker(graph, boundary, device, is_staged, saved)
    if not is_staged:
        return maker.load(maker.compile())
    text = to_text(graph, locations=True)  # The plan holds the line of each bounds check and of each kernel.
    key = disk_cache.key("plan", f"{HOST.target.identity} {hardware.target.identity} {boundary} {text}")
    if (stored := disk_cache.load(key)) is not None:
        return maker.load(SerialisedPlan.from_bytes(stored))
    plan = maker.load(serialised := maker.compile())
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
    from agog.runtime.compile.templates import Template

    maker = _Maker(graph, boundary, device, is_staged, saved, symbols)
    return Template(without_collections(maker.compile), symbols, reads, maker.load)


class _Maker:
    """Compiles one graph and loads its plans. A plan keeps it, to get the form that a profile needs."""

    def __init__(
        self,
        graph: Graph,
        boundary: Boundary,
        device: Device,
        is_staged: bool,
        saved: int,
        symbols: Symbols | None = None,
    ) -> None:
        self._graph, self._boundary, self._device, self._symbols = graph, boundary, device, symbols
        self._is_staged, self._saved, self._fields = is_staged, saved, tuple(boundary)

    def compile(self, with_probes: bool = False) -> SerialisedPlan:
        compiling = functools.partial(
            compile_graph, self._graph, self._boundary, self._device.hardware, self._is_staged, with_probes
        )
        if self._symbols is None:
            return compiling()
        from agog.ir.sizes.substitution import map_sizes

        serialised: SerialisedPlan = self._symbols.equating_if_needed(compiling)
        for steps in serialised.steps, serialised.inner_steps:  # NumPy needs real numbers for attributes.
            steps[:] = [step._replace(fallback=map_sizes(step.fallback, int)) for step in steps]
        return serialised

    def load(
        self, serialised: SerialisedPlan, layout: Layout | None = None, sizes: Substitution | None = None
    ) -> Plan:
        load = functools.partial(Plan, serialised, self._graph, self._device, self._is_staged, layout=layout)
        if self._is_staged:
            needs_probes = serialised.has_regions and self._device.hardware.is_host
            describe = functools.partial(self._for_profile, serialised.sources, needs_probes, sizes)
            load = functools.partial(load, describe=describe)
        in_python = [step for step in serialised.steps + serialised.inner_steps if not step.calls]
        if not in_python:
            return load()
        from agog.runtime.compile.python_steps import PythonSteps, meets_ranks

        steps = PythonSteps(self._graph, self._is_staged, self._saved)
        return load(python_step=steps.function_for, meets_ranks=meets_ranks(in_python))

    @cached_property
    def _probed(self) -> SerialisedPlan:
        return without_collections(lambda: self.compile(with_probes=True))

    def _for_profile(
        self, sources: list[Any], needs_probes: bool, sizes: Substitution | None
    ) -> tuple[Plan | None, _Anatomy]:
        from agog.runtime.profiling.anatomy import _Anatomy, source_from_json

        twin = None
        if needs_probes:
            twin = self.load(self._probed.for_sizes(sizes.apply) if sizes else self._probed)
        sources = self._probed.sources if needs_probes else list(map(source_from_json, sources))
        return twin, _Anatomy(self._fields, sizes.apply(sources) if sizes else sources)
