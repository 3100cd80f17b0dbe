"""Plans: graphs compiled for particular strides, laid out in memory for the native runner."""

from __future__ import annotations

import array
import ctypes
import functools
import itertools
import os
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NoReturn

from agog.ir import Graph, TensorType, ops
from agog.ir.dtypes import named
from agog.ir.graph import PRIMITIVES, Location
from agog.ir.text.printer import to_text
from agog.passes.memory.calling_convention import Boundary
from agog.passes.optimize.inline import expand
from agog.passes.rewriting import everywhere
from agog.runtime.collector import without_collections
from agog.runtime.compile import disk_cache
from agog.runtime.compile.serialised_plan import COPY, FILL, SUBVIEW, ResultData, SerialisedPlan, StepData
from agog.runtime.devices.device import CPU, HOST, Device
from agog.runtime.errors import CancelledError
from agog.runtime.host_fallback import fallback_step
from agog.runtime.locations import user_location
from agog.runtime.native import loader
from agog.runtime.native.structs import DEVICE_FAILED, STOPPED, StepKind
from agog.runtime.storage import Spec, Storage, spec_of, tensor_of, to_stored

if TYPE_CHECKING:
    from agog.runtime.cuda.gpu import Gpu

RELEASE_GIL_FROM = 200_000  # nanoseconds of work

_BUILT_IN = {name: loader.address(name) for name in (COPY, FILL, SUBVIEW)}
_HOST_HEAP = ctypes.addressof(loader.state.heap)


class Arena:
    """Keeps arrays of 64-bit words alive. Every field of a native struct is one word."""

    def __init__(self) -> None:
        self._arrays: list[array.array[int]] = []

    def add(self, words: Iterable[int] | bytes) -> int:
        """Store the words, and return their address."""
        self._arrays.append(array.array("q", words))
        return self._arrays[-1].buffer_info()[0]


def _raise_error(
    checks: Sequence[tuple[str, str]], is_staged: bool, gpu: Gpu | None, report: bytes
) -> NoReturn:
    number, index = struct.unpack("2q", report)
    if number == DEVICE_FAILED and gpu is not None:
        raise gpu.failure(index)
    if number == STOPPED:
        raise CancelledError(f"the call was cancelled while it ran (at {user_location()})")
    message, location = checks[number - 1]
    raise IndexError(
        message.replace("{}", str(index)) + f" (at {location if is_staged else user_location()})"
    )


def _call_here(function: Callable[..., None], *tensors: object) -> None:
    function(user_location(), *tensors)


def _call_on_copies(function: Callable[..., None], location: Location, *tensors: Storage) -> None:
    """The memory of a region is used again, so Python may not keep it."""
    function(location, *(tensor_of(to_stored(x), spec_of(x._spec.type, x._spec.device)) for x in tensors))


def _is_collective(step: StepData) -> bool:
    return step.fallback is not None and isinstance(PRIMITIVES[step.fallback[0]], ops.Collective)


def _has_other_ranks() -> bool:
    from agog.runtime.distributed.job import job

    return job().size > 1


class Plan:
    """`address` is that of a `native.structs.Plan`, and is valid while this object lives.

    It gives results with these `specs`, and writes the inputs numbered in `written`. It has a label for
    each step. Its steps drive the `gpu`, which is that of the device unless it brings a value from one.
    If it `meets_ranks`, it runs only as a node, which keeps its turn among the collectives of all executors.
    """

    def __init__(
        self,
        serialised: SerialisedPlan,
        graph: Graph,
        device: Device,
        is_staged: bool,
        gpu: Gpu | None = None,
    ) -> None:
        self.graph, self.device, self.is_staged, self.gpu = graph, device, is_staged, gpu or device.gpu
        self.nanoseconds, self.has_loops = serialised.nanoseconds, serialised.has_loops
        self.labels = [step.label for step in serialised.steps]
        self.written = sorted({number for _, number, _ in serialised.commits})
        in_python = [step for step in serialised.steps + serialised.inner_steps if not step.calls]
        self.runs_python, self.calls_host = bool(in_python), any(not step.fallback for step in in_python)
        self.meets_ranks = any(map(_is_collective, in_python)) and _has_other_ranks()
        self._arena, self._kernels = arena, _ = Arena(), serialised.kernels
        self._raise_error = functools.partial(_raise_error, serialised.checks, is_staged, self.gpu)
        self._held: list[object] = []
        searched = ops.all_ops(graph) if self.calls_host else ()
        self._host_calls = [op for op in searched if op.primitive is ops.host_call]
        self.specs, results = self._tensors(serialised.results, device)
        first_update, heaps = serialised.first_update, (_HOST_HEAP, self.gpu.address if self.gpu else 0)
        allocations = ((size, donor, heaps[is_on_gpu]) for size, donor, is_on_gpu in serialised.allocations)
        self.address = arena.add(
            [
                *(serialised.input_count, serialised.slot_count),
                *(len(serialised.allocations), arena.add(itertools.chain(*allocations))),
                *(len(serialised.steps), arena.add(itertools.chain(*map(self._step, serialised.steps)))),
                arena.add(itertools.chain(*(self._step(step, True) for step in serialised.inner_steps))),
                *(len(serialised.results), results),
                *(len(serialised.commits), arena.add(itertools.chain(*serialised.commits))),
                serialised.nanoseconds >= RELEASE_GIL_FROM,
                *((False, len(serialised.steps)) if first_update is None else (True, first_update)),
                serialised.needs_scratch,
                id(self._raise_error),
            ]
        )

    def _tensors(self, results: Sequence[ResultData], device: Device) -> tuple[list[Spec], int]:
        """Their specs, and the address of their table."""
        types = (TensorType(named(x.dtype), tuple(x.shape), tuple(x.strides)) for x in results)
        specs = [spec_of(type, device) for type in types]
        self._held.append(specs)
        rows = ((id(spec), x.owner, x.slot, x.offset) for spec, x in zip(specs, results, strict=True))
        return specs, self._arena.add(itertools.chain(*rows))

    def _in_python(self, step: StepData, is_inner: bool) -> Callable[..., None]:
        if step.fallback is None:
            return self._host_call(step, is_inner)
        if not _is_collective(step):
            return fallback_step(*step.fallback)
        from agog.runtime.distributed.calls import collective_step

        return collective_step(*step.fallback)

    def _host_call(self, step: StepData, is_inner: bool) -> Callable[..., None]:
        op = self._host_calls[step.host]
        call = op.attrs["function"].call
        call = functools.partial(_call_on_copies, call) if is_inner else call
        return functools.partial(call, op.location) if self.is_staged else functools.partial(_call_here, call)

    def _step(self, step: StepData, is_inner: bool = False) -> list[int]:
        if not step.calls:
            self._held.append(call := self._in_python(step, is_inner))
            _, table = self._tensors(step.operands, CPU if step.fallback else self.device)
            return [id(call), table, 0, 0, len(step.operands), StepKind.HOST, 1]
        words: list[int] = []
        for name, params in step.calls:
            address = self._kernels[name].address if name in self._kernels else _BUILT_IN.get(name)
            if address is None:
                assert self.gpu is not None
                address, params = self.gpu.bind(name, params, self._kernels.get(step.launched))
            words += address, self._arena.add(params)
        return [*words, *(0, 0) * (2 - len(step.calls)), step.tasks, step.kind, step.stages]


def _compile(graph: Graph, boundary: Boundary, device: Device) -> SerialisedPlan:
    from agog.passes.manager import stages
    from agog.runtime.compile.linker import Linker

    *_, (_, buffers) = stages(graph, boundary)
    if device.gpu is None:
        return Linker(buffers, HOST, not boundary.sizes_vary).link()
    from agog.runtime.cuda.linker import GpuLinker

    return GpuLinker(buffers, boundary, HOST, device.gpu.target).link()


def make_plan(graph: Graph, boundary: Boundary, device: Device, is_staged: bool) -> Plan:
    """The plans of users' functions are cached on disk, whole. Of an eager op only the kernels are."""
    return without_collections(lambda: _make_plan(graph, boundary, device, is_staged))


def _make_plan(graph: Graph, boundary: Boundary, device: Device, is_staged: bool) -> Plan:
    if folder := os.environ.get("AGOG_DUMP"):
        from agog.runtime.compile.listings import dump

        dump(folder, graph, boundary, HOST, device.gpu.target if device.gpu else None)
    if not is_staged:
        return Plan(_compile(graph, boundary, device), graph, device, is_staged)
    if any(isinstance(op.primitive, ops.Composite) for op in ops.all_ops(graph)):
        graph = everywhere(expand)(graph)  # A name alone does not say what such an op computes.
    text = to_text(graph, locations=True)  # A fault names its line.
    key = disk_cache.key(
        "plan", f"{HOST.identity} {device.gpu and device.gpu.target.identity} {boundary} {text}"
    )
    if (stored := disk_cache.load(key)) is not None:
        return Plan(SerialisedPlan.from_bytes(stored), graph, device, is_staged)
    serialised = _compile(graph, boundary, device)
    plan = Plan(serialised, graph, device, is_staged)
    disk_cache.store(key, serialised.to_bytes())
    return plan
