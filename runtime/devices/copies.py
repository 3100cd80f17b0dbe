"""Copies a tensor to another device, or makes it dense, by running small plans."""

from __future__ import annotations

import functools
from typing import Any

from agog.ir import Graph, ops
from agog.ir.types import dense_strides
from agog.passes.memory.calling_convention import Boundary
from agog.runtime.collector import without_collections
from agog.runtime.compile.pipeline import compile_graph, dump_if_asked
from agog.runtime.compile.serialised_plan import RELEASE_GIL_FROM, ResultData, SerialisedPlan, StepData
from agog.runtime.devices.device import CPU, Device
from agog.runtime.devices.hardware import Hardware
from agog.runtime.native import loader
from agog.runtime.plan import Plan
from agog.runtime.storage import Spec, Storage


@functools.lru_cache(256)
def copier(spec: Spec, device: Device) -> tuple[Plan, ...]:
    """The plans that make a dense copy on a device. Each takes the result of the one before.

    Only dense bytes cross between memories, and only to or from the host. So a strided tensor is first made
    dense where it is, and a copy between two GPUs goes through the host.
    """
    assert spec.device is not None
    source, is_dense = spec.device, spec.strides == dense_strides(spec.shape)
    with Graph("transfer") as graph:
        graph.outputs = [ops.copy(graph.add_input(spec.type))]
    if source.hardware is device.hardware:
        return (without_collections(lambda: _within(graph, Boundary((spec.strides,)), device)),)
    if not is_dense or not (source.is_host or device.is_host):
        first = copier(spec, CPU if is_dense else source)
        return *first, *copier(first[-1].specs[0], device)
    remote = device.hardware if source.is_host else source.hardware
    return (Plan(_transfer(spec, remote, source.is_host), graph, device, is_staged=False, hardware=remote),)


def _within(graph: Graph, boundary: Boundary, device: Device) -> Plan:
    dump_if_asked(graph, boundary, device.hardware)
    return Plan(compile_graph(graph, boundary, device.hardware), graph, device, is_staged=False)


def _transfer(spec: Spec, remote: Hardware, is_upload: bool) -> SerialisedPlan:
    """Copies dense bytes from the host to an accelerator, or back. Slot 1 is the input, and 2 the result."""
    size = spec.type.nbytes
    calls = remote.transfer_steps(is_upload, [1, 0, 2, 0, size])
    return SerialisedPlan(
        input_count=1,
        slot_count=3,
        allocations=[(size, 0, is_upload)],
        steps=[StepData("transfer", [call]) for call in calls if size],
        results=[ResultData(spec.dtype.name, spec.shape, spec.strides, 2, 2, 0)],
        nanoseconds=RELEASE_GIL_FROM,
    )


def copied(x: Storage, device: Device) -> Any:
    """A dense copy of a tensor that is not pending, made at once. No executor, profile or tape sees it."""
    for plan in copier(x._spec, device):
        results = loader.run(plan.address, 0, (x._spec,), x)
        assert results is not None
        (x,) = results
    return x
