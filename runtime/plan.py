"""Plans: graphs compiled for particular strides, laid out in memory for the native runner."""

from __future__ import annotations

import array
import functools
import struct
from collections.abc import Iterable, Sequence
from typing import NoReturn

from agog.ir import Graph, TensorType
from agog.ir.dtypes import named
from agog.ir.printer import to_text
from agog.passes.boundary import Boundary
from agog.runtime import disk_cache
from agog.runtime.blueprint import COMMIT, COPY, WINDOW, Blueprint
from agog.runtime.devices import Device
from agog.runtime.locations import user_location
from agog.runtime.native import loader
from agog.runtime.storage import spec_of

_BUILT_IN = {COPY: loader.address(COPY), WINDOW: loader.address(WINDOW), COMMIT: 0}


class Arena:
    """Keeps arrays of 64-bit words alive. Every field of a native struct is one word."""

    def __init__(self) -> None:
        self._arrays: list[array.array[int]] = []

    def add(self, words: Iterable[int] | bytes) -> int:
        """Store the words, and return their address."""
        self._arrays.append(array.array("q", words))
        return self._arrays[-1].buffer_info()[0]


def _raise_fault(faults: Sequence[tuple[str, str]], is_staged: bool, report: bytes) -> NoReturn:
    number, index = struct.unpack("2q", report)
    message, location = faults[number - 1]
    raise IndexError(
        message.replace("{}", str(index)) + f" (at {location if is_staged else user_location()})"
    )


class Plan:
    """`address` is that of a `native.structs.Plan`, and is valid while this object lives."""

    def __init__(self, blueprint: Blueprint, device: Device, is_staged: bool) -> None:
        self._arena, self._kernels = arena, kernels = Arena(), blueprint.kernels
        self._raise_fault = functools.partial(_raise_fault, blueprint.faults, is_staged)
        self._specs = [
            spec_of(TensorType(named(result.dtype), tuple(result.shape), tuple(result.strides)), device)
            for result in blueprint.results
        ]
        steps: list[int] = []
        for step in blueprint.steps:
            for name, params in step.calls:
                steps += _BUILT_IN[name] if name in _BUILT_IN else kernels[name].address, arena.add(params)
            steps += *(0, 0) * (2 - len(step.calls)), step.tasks, step.is_parallel
        results = zip(self._specs, blueprint.results, strict=True)
        self.address = arena.add(
            [
                blueprint.input_count,
                blueprint.slot_count,
                len(blueprint.allocations),
                arena.add([word for allocation in blueprint.allocations for word in allocation]),
                len(blueprint.steps),
                arena.add(steps),
                len(blueprint.results),
                arena.add([word for spec, x in results for word in (id(spec), x.owner, x.slot, x.offset)]),
                blueprint.releases_gil,
                blueprint.needs_scratch,
                id(self._raise_fault),
            ]
        )


def _compile(graph: Graph, boundary: Boundary, device: Device) -> Blueprint:
    from agog.passes.manager import stages
    from agog.runtime.linker import Linker

    *_, (_, buffers) = stages(graph, boundary)
    return Linker(buffers, device.target).link()


def make_plan(graph: Graph, boundary: Boundary, device: Device, is_staged: bool) -> Plan:
    """The plans of users' functions are cached on disk, whole. Of an eager op only the kernels are."""
    if not is_staged:
        return Plan(_compile(graph, boundary, device), device, is_staged)
    text = to_text(graph, locations=True)  # A fault names its line.
    key = disk_cache.key("plan", f"{device.target.identity} {boundary} {text}")
    if (stored := disk_cache.load(key)) is not None:
        return Plan(Blueprint.from_bytes(stored), device, is_staged)
    blueprint = _compile(graph, boundary, device)
    plan = Plan(blueprint, device, is_staged)
    disk_cache.store(key, blueprint.to_bytes())
    return plan
