"""Turns a graph in the `buffer` dialect into a blueprint: numbers its slots and finds its kernels."""

from __future__ import annotations

from collections.abc import Hashable

from agog.backend.target import Launch, Target
from agog.ir import Graph, Operation, Value, buffer
from agog.runtime.blueprint import COPY, WINDOW, Blueprint, ResultData, StepData
from agog.runtime.kernels import kernel_for
from agog.runtime.storage import raise_memory_error

PARALLEL_FROM = 30_000  # nanoseconds of work in one step; less does not pay for waking a worker


class Linker:
    """Gives each buffer of a graph a slot. Kernels are bound to them through `place` and `fault`."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self._graph, self._target = graph, target
        self._blueprint = blueprint = Blueprint(len(graph.inputs))
        self._places = {value: (1 + number, 0) for number, value in enumerate(graph.inputs)}  # slot, bytes
        allocs = [op for op in graph.ops if op.primitive is buffer.alloc]
        if packed := [op for op in allocs if "at" in op.attrs]:
            workspace = self._allocate(max(op.attrs["at"] + op.result.type.nbytes for op in packed), 0)
            self._places.update((op.result, (workspace, op.attrs["at"])) for op in packed)
        for op in allocs:
            if "at" not in op.attrs:
                donor = self._places[op.operands[0]][0] if op.operands else 0
                self._places[op.result] = self._allocate(op.result.type.nbytes, donor), 0
        blueprint.slot_count = 1 + blueprint.input_count + len(blueprint.allocations)
        for op in graph.ops:
            if op.primitive is buffer.window:
                self._places[op.result] = (
                    blueprint.slot_count,
                    self._places[buffer.base_of(op.operands[0])][1],
                )
                blueprint.slot_count += 1

    def _allocate(self, size: int, donor: int) -> int:
        if size >= 1 << 60:
            raise_memory_error(size)
        self._blueprint.allocations.append((size, donor))
        return self._blueprint.input_count + len(self._blueprint.allocations)

    def place(self, value: Value) -> tuple[int, int]:
        slot, start = self._places[buffer.base_of(value)]
        return slot, start // value.dtype.itemsize + value.type.offset

    def fault(self, check: Operation) -> int:
        self._blueprint.faults.append((check.attrs["message"], str(check.location)))
        return len(self._blueprint.faults)

    def _address(self, value: Value) -> list[int]:
        slot, offset = self.place(value)
        return [slot, offset * value.dtype.itemsize]

    def _step(self, op: Operation) -> StepData | Launch | None:
        match op.primitive:
            case buffer.alloc | buffer.view | buffer.commit:
                return None
            case buffer.copy:
                source, destination = op.operands
                params = [*self._address(source), *self._address(destination), source.type.nbytes]
                return StepData("copy", [(COPY, params)])
            case buffer.host_call:
                return StepData(op.attrs["function"].name, [], operands=list(map(self._result, op.operands)))
            case buffer.window:
                base, start = op.operands
                stride, extent = op.attrs["stride"] * base.dtype.itemsize, op.attrs["extent"]
                slots = self.place(op.result)[0], self.place(base)[0]
                limits = op.attrs["span"].start_limits(extent)
                return StepData(
                    "window", [(WINDOW, [*slots, *self._address(start), stride, extent, *limits])]
                )
        return self._target.schedule(op, self)

    def codes(self) -> list[Hashable]:
        """The distinct kernels that the graph launches. Nothing is compiled."""
        steps = map(self._step, self._graph.ops)
        return list(
            {repr(c.code): c.code for step in steps if isinstance(step, Launch) for c in step.calls}.values()
        )

    def _result(self, value: Value) -> ResultData:
        owner, type = self._places[buffer.storage_of(value)][0], value.type
        slot, offset = self._address(value)
        return ResultData(type.dtype.name, type.shape, type.layout, owner, slot, offset)

    def link(self) -> Blueprint:
        blueprint = self._blueprint
        for op in self._graph.ops:
            if blueprint.first_update is None and _updates(op):
                blueprint.first_update = len(blueprint.steps)
            step = self._step(op)
            if op.primitive is buffer.commit:
                variable, new = (self.place(x)[0] for x in op.operands)
                blueprint.commits.append((len(blueprint.steps), variable - 1, new))
            elif isinstance(step, StepData):
                blueprint.steps.append(step)
            elif step is not None and step.tasks:
                kernels = [kernel_for(self._target, call.code) for call in step.calls]
                blueprint.kernels.update((kernel.name, kernel) for kernel in kernels)
                calls = [(kernel.name, call.params) for kernel, call in zip(kernels, step.calls, strict=True)]
                is_parallel = step.tasks > 1 and step.nanoseconds >= PARALLEL_FROM and not step.is_ordered
                blueprint.steps.append(StepData(_label(op), calls, step.tasks, is_parallel))
                blueprint.needs_scratch |= step.needs_scratch
                blueprint.nanoseconds += step.nanoseconds
        blueprint.results = list(map(self._result, self._graph.outputs))
        return blueprint


def _updates(op: Operation) -> bool:
    """Whether it commits, or touches a buffer that may be an input's."""
    allocs = (buffer.storage_of(x).op for x in op.operands) if op.has_effect else ()
    return op.primitive is buffer.commit or any(alloc and alloc.operands for alloc in allocs)


def _label(op: Operation) -> str:
    """The user's ops that a launch does the work of."""
    inner = [each.location.name for region in op.regions for each in region.ops]
    names = [op.location.name, *inner] if op.primitive is buffer.matmul else [*inner, op.location.name]
    return "+".join(dict.fromkeys(filter(None, names))) or "copy"
