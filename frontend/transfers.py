"""Copies between devices. A gradient goes back the way that its value came."""

from __future__ import annotations

import functools

from agog.frontend.tensor import Array, Tensor
from agog.ir import Graph, ops
from agog.passes.boundary import Boundary
from agog.runtime.context import context
from agog.runtime.devices import Device
from agog.runtime.execution import run_plan
from agog.runtime.native import loader
from agog.runtime.plan import Plan, make_plan
from agog.runtime.storage import Spec
from agog.runtime.tapes import Pullback, Recording


@functools.lru_cache(256)
def _copier(spec: Spec, device: Device) -> Plan:
    with Graph("transfer") as graph:
        graph.outputs = [ops.copy(graph.add_input(spec.type))]
    return make_plan(graph, Boundary((spec.strides,)), device, is_staged=False)


@functools.cache
def _recording(home: Device) -> Recording:
    def pullback(wanted: bytes, given: bytes) -> Pullback:
        return (lambda gradient: (transfer(gradient, home),)), (0,)

    return Recording([0], [0], (), pullback)


def transfer(x: Array, device: Device) -> Tensor:
    value = loader.alias(x)
    spec = value._spec.settled
    results = run_plan(_copier(spec, device), (spec,), [value])
    assert results is not None
    if context.tapes and spec.dtype.is_float and loader.is_watched(context.tapes, x):
        _recording(spec.device).record(context.tapes, [x], results)
    moved: Tensor = results[0]
    return moved
