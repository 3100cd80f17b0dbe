"""The plans that bring a value to another device."""

from __future__ import annotations

import functools
from typing import Any

from agog.ir import Graph, ops
from agog.ir.types import dense_strides
from agog.passes.memory.calling_convention import Boundary
from agog.runtime.compile.serialised_plan import ResultData, SerialisedPlan, StepData
from agog.runtime.devices.device import CPU, Device
from agog.runtime.native import loader
from agog.runtime.plan import RELEASE_GIL_FROM, Plan, make_plan
from agog.runtime.storage import Spec, Storage


@functools.lru_cache(256)
def copier(spec: Spec, device: Device) -> tuple[Plan, ...]:
    """The plans that make a dense copy on a device, each from the result of the one before."""
    assert spec.device is not None
    source, is_dense = spec.device, spec.strides == dense_strides(spec.shape)
    with Graph("transfer") as graph:
        graph.outputs = [ops.copy(graph.add_input(spec.type))]
    if source.gpu is device.gpu:
        return (make_plan(graph, Boundary((spec.strides,)), device, is_staged=False),)
    if not is_dense or (source.gpu and device.gpu):
        first = copier(spec, CPU if is_dense else source)
        return *first, *copier(first[-1].specs[0], device)
    return (Plan(_across(spec, device), graph, device, is_staged=False, gpu=source.gpu or device.gpu),)


def _across(spec: Spec, device: Device) -> SerialisedPlan:
    """From the host to a GPU or back. It ends when the bytes have arrived."""
    from agog.runtime.cuda.structs import DOWNLOAD, UPLOAD, WAIT

    size, is_upload = spec.type.nbytes, device.gpu is not None
    calls = [(UPLOAD if is_upload else DOWNLOAD, [1, 0, 2, 0, size]), *[(WAIT, [])] * is_upload]
    return SerialisedPlan(
        input_count=1,
        slot_count=3,
        allocations=[(size, 0, is_upload)],
        steps=[StepData("transfer", [call]) for call in calls if size],
        results=[ResultData(spec.dtype.name, spec.shape, spec.strides, 2, 2, 0)],
        nanoseconds=RELEASE_GIL_FROM,
    )


def copied(x: Storage, device: Device) -> Any:
    """A copy of a value that is not pending, made at once. No executor, profile or tape sees it."""
    for plan in copier(x._spec, device):
        results = loader.run(plan.address, 0, (x._spec,), x)
        assert results is not None
        (x,) = results
    return x
