"""Turns a graph of the `buffer` dialect into a `SerialisedPlan`.

A running plan has a table of *slots*, each the base address of a buffer. Slot 0 is for error codes, and the
inputs, the allocations and the dynamic subviews follow. The linker gives each buffer a slot and an offset,
has the target schedule each op that computes, and gets the kernels compiled. Temporaries all lie in one
allocation, the *workspace*, at the offsets that `passes/memory/workspace.py` chose.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from agog.backend.cpu.target import CpuTarget
from agog.backend.forks import cached_property
from agog.backend.target import CpuLaunch, Target
from agog.ir import Graph, Operation, Value, buffer
from agog.ir.primitive import Kind
from agog.ir.sizes import at_most, example_of, is_size, less, maximum, scaled, select
from agog.passes.memory.workspace import room_for
from agog.runtime.compile.kernels import kernel_for
from agog.runtime.compile.serialised_plan import (
    COPY,
    FILL,
    PARALLEL_LOOP,
    STACK_STEPS,
    SUBVIEW,
    Check,
    ResultData,
    SerialisedPlan,
    StepData,
)
from agog.runtime.errors import raise_memory_error
from agog.runtime.native.structs import StepKind

if TYPE_CHECKING:
    from agog.runtime.compile.attribution import Attribution
    from agog.runtime.profiling.anatomy import _Source

PARALLEL_FROM = 30_000  # nanoseconds of work in one step; less does not pay for waking a worker
UNKNOWN_STEP = 10_000  # nanoseconds, for a step whose sizes may grow
COPY_TASK, PARALLEL_COPY_FROM = 1 << 17, 1 << 19  # bytes


class Linker:
    """Links a plan for the CPU. It is also the `CpuBindings` through which the target asks for addresses.

    The linker of an accelerator is a subclass, as `cuda.linker.GpuLinker` is. It sets `target` and
    `is_on_device`, and overrides `_steps`, `codes`, and whichever of the other hooks it needs.
    """

    is_on_device = False

    def __init__(self, graph: Graph, target: CpuTarget, may_specialise: bool = True) -> None:
        self._graph, self._cpu, self.may_specialise = graph, target, may_specialise
        self.target: Target = target
        self._plan = serialised = SerialisedPlan(len(graph.inputs))
        self._addresses = {value: (1 + number, 0) for number, value in enumerate(graph.inputs)}  # slot, bytes
        self._passed: dict[Value, Value] = {}  # for each input of a region, its operand
        self._inner: list[tuple[Operation, StepData | CpuLaunch]] = []
        self._host_calls = itertools.count()
        self._early_commits = _early_commits_around_callbacks(graph)
        commits = (op for op in graph.ops if op.primitive is buffer.commit and op.attrs.get("is_early"))
        self._variables = {buffer.storage_of(op.operands[1]) for op in commits}
        self._workspace = self._allocate(size) if (size := workspace_size(graph)) else 0
        self._own_slots: dict[Operation, int] = {}  # for the temporaries of each parallel loop
        for op in graph.ops:
            if op.primitive is buffer.alloc and "at" not in op.attrs:
                donor = self._addresses[op.operands[0]][0] if op.operands else 0
                self._addresses[op.result] = self._allocate(op.result.type.nbytes, donor), 0
        self._reserve()
        serialised.slot_count = 1 + serialised.input_count + len(serialised.allocations)
        self._assign_rest(graph, self._workspace, 0)

    def _reserve(self) -> None:
        """A hook: make any allocations beyond those of the graph."""

    def _temporary(self, x: Value, slot: int, offset: int) -> tuple[int, int]:
        """A hook: the slot and byte offset of a temporary that was given these in the workspace."""
        return slot, offset

    def _new_slot(self) -> int:
        self._plan.slot_count += 1
        return self._plan.slot_count - 1

    def _assign_rest(self, graph: Graph, slot: int, start: int) -> None:
        """Give addresses to the temporaries, subviews and region inputs of a graph and of its regions.

        The graph's temporaries begin at `start` in this slot, and those of its regions after them. But those
        of a parallel loop have a slot of their own, which each thread points at other memory.
        """
        end = start + _own_size(graph)
        for op in graph.ops:
            if op.primitive is buffer.alloc and "at" in op.attrs:
                self._addresses[op.result] = self._temporary(op.result, slot, start + op.attrs["at"])
            elif op.primitive is buffer.window:
                self._addresses[op.result] = (
                    self._new_slot(),
                    self._addresses[buffer.base_of(op.operands[0])][1],
                )
            elif op.attrs.get("is_parallel") and not self.is_on_device:
                self._own_slots[op] = self._new_slot()
            for region in _regions(op):
                self._passed.update(zip(region.inputs, op.operands, strict=True))
                self._addresses.update((x, self._byte_address(self._passed[x])) for x in region.inputs)
                self._assign_rest(
                    region, *((self._own_slots[op], 0) if op in self._own_slots else (slot, end))
                )

    def _allocate(self, size: int, donor: int = 0, is_on_device: bool = True) -> int:
        """A new allocation's slot. `donor` is the slot of an input whose buffer it may reuse, or 0."""
        self._plan.allocations.append((0, donor, is_on_device and self.is_on_device))
        self._grow(slot := self._plan.input_count + len(self._plan.allocations), size)
        return slot

    def _grow(self, slot: int, size: int) -> None:
        """Make an allocation at least this large."""
        if example_of(size) >= 1 << 60:
            raise_memory_error(size)
        allocations, number = self._plan.allocations, slot - 1 - self._plan.input_count
        allocations[number] = maximum(size, allocations[number][0]), *allocations[number][1:]

    def address(self, value: Value) -> tuple[int, int]:
        slot, start = self._addresses[buffer.base_of(value)]
        return slot, start // value.dtype.itemsize + value.type.offset

    def error_code(self, check: Operation) -> int:
        attrs, (file, line, *_) = check.attrs, check.location
        message, size = attrs["message"], attrs.get("size", 0)
        message = message if is_size(size) or "raises" in attrs else message.replace("{size}", str(size))
        self._plan.checks.append(
            Check(message, file, line, attrs.get("is_value", False), attrs.get("raises", ""), size)
        )
        return len(self._plan.checks)

    def inner_step(self, op: Operation) -> tuple[int, float]:
        step = self._step(op)
        assert step is not None
        self._inner.append((op, step))
        moved = sum(x.type.nbytes for x in op.operands)
        nanoseconds = step.nanoseconds if isinstance(step, CpuLaunch) else scaled(moved, 0.1)
        if is_size(nanoseconds):  # It only decides how often a loop looks for Ctrl-C.
            nanoseconds = max(example_of(nanoseconds), UNKNOWN_STEP)
        return len(self._inner) - 1, nanoseconds

    def holds_variable(self, value: Value) -> bool:
        return buffer.storage_of(value) in self._variables

    def shown_to(self, op: Operation) -> list[Value]:
        return [commit.operands[1] for commit in self._early_commits.get(op, ())]

    def probed(self, control: Operation, code: Graph) -> Graph:
        return code

    def _byte_address(self, value: Value) -> tuple[int, int]:
        slot, offset = self.address(value)
        return slot, offset * value.dtype.itemsize

    def _step(self, op: Operation) -> StepData | CpuLaunch | None:
        match op.primitive:
            case buffer.alloc | buffer.view | buffer.commit:
                return None
            case buffer.copy | buffer.store:
                return self._copy(*op.operands)
            case buffer.fill:
                data = op.attrs["values"].data
                words = memoryview(data + bytes(-len(data) % 8)).cast("q")
                return StepData("literal", [(FILL, [*self._byte_address(op.operands[0]), len(data), *words])])
            case buffer.push | buffer.pop | buffer.height | buffer.seek:
                (x,), name = op.operands, STACK_STEPS[op.name]
                call = name, [*self._byte_address(x), x.type.nbytes]
                return StepData("undo log", [call], kind=StepKind.CONTROL_FLOW)
            case buffer.host_call:
                return self._host_call(op)
            case buffer.hosted if not self._cpu.has_kernel(op):
                return self._host_fallback(op, list(map(self._result, op.operands)))
            case buffer.window:
                return self._subview(op, self._byte_address(op.operands[1]))
        return self._cpu.schedule(op, self)

    def _copy(self, source: Value, destination: Value) -> StepData:
        """Threads share a large copy, unless it may turn out to be one of a donated buffer onto itself."""
        params = [*self._byte_address(source), *self._byte_address(destination), size := source.type.nbytes]
        is_shared = not _is_donated(destination) and at_most(PARALLEL_COPY_FROM, size)
        calls = [(COPY, [*params, select(is_shared, COPY_TASK, size)])]
        return StepData("copy", calls, select(is_shared, -(-size // COPY_TASK), 1), _kind(is_shared))

    def _host_call(self, op: Operation) -> StepData:
        function, number = op.attrs["function"], next(self._host_calls)
        kind = StepKind.CALLBACK if function.is_callback else StepKind.HOST
        operands = list(map(self._result, [*op.operands, *self.shown_to(op)]))
        variables = [self.address(commit.operands[0])[0] - 1 for commit in self._early_commits.get(op, ())]
        return StepData(function.name, [], 1, kind, number, operands, variables=variables)

    def _host_fallback(self, op: Operation, operands: list[ResultData]) -> StepData:
        attrs = dict(op.attrs)
        return StepData(
            label_of(op), [], 1, StepKind.HOST, 0, operands, fallback=(attrs.pop("of").name, attrs)
        )

    def _subview(self, op: Operation, start: tuple[int, int]) -> StepData:
        base, extent = op.operands[0], op.attrs["extent"]
        slots, stride = (
            (self.address(op.result)[0], self.address(base)[0]),
            op.attrs["stride"] * base.dtype.itemsize,
        )
        limits = op.attrs["span"].start_limits(extent)
        return StepData("window", [(SUBVIEW, [*slots, *start, stride, extent, *limits])])

    def launches(self) -> list[tuple[Operation, CpuLaunch]]:
        """The graph's own launches, and then those inside its loops and branches. Nothing is compiled."""
        steps = [(op, self._step(op)) for op in self._graph.ops]
        return [(op, step) for op, step in (*steps, *self._inner) if isinstance(step, CpuLaunch)]

    def codes(self) -> list[Hashable]:
        """The distinct kernels that the graph launches."""
        return list({repr(c.code): c.code for _, step in self.launches() for c in step.calls}.values())

    def _result(self, value: Value) -> ResultData:
        storage = buffer.storage_of(value)
        while storage in self._passed:
            storage = buffer.storage_of(self._passed[storage])
        owner, type = self._addresses[storage][0], value.type
        slot, offset = self._byte_address(value)
        return ResultData(type.dtype.name, type.shape, type.layout, owner, slot, offset)

    def _prologue(self) -> list[StepData]:
        """A hook: the steps to run before those of the graph."""
        return []

    def _epilogue(self) -> list[StepData]:
        """A hook: the steps to run after them."""
        return []

    def _steps(self, op: Operation) -> list[StepData]:
        first_inner, step = len(self._inner), self._step(op)
        if op in self._own_slots and isinstance(step, CpuLaunch):
            return [self._parallel_loop(op, step, first_inner)]
        # Where sizes vary, an empty step is kept, so that its kernel is compiled and ready for other sizes.
        is_idle = isinstance(step, CpuLaunch) and not step.tasks and self.may_specialise
        return [] if step is None or is_idle else [self._compiled(op, step)]

    def _parallel_loop(self, op: Operation, launch: CpuLaunch, first_inner: int) -> StepData:
        """Threads share its iterations, unless they can share its steps instead."""
        inner = (step for _, step in self._inner[first_inner:])
        is_shared = not launch.is_ordered and not any(
            isinstance(x, CpuLaunch) and _is_shared(x) for x in inner
        )
        self._inner.append((op, launch))
        temporaries = (
            self._own_slots[op],
            workspace_size(op.attrs["body"]),
            self._workspace,
            _own_size(self._graph),
        )
        call = PARALLEL_LOOP, [len(self._inner) - 1, *temporaries, is_shared]
        return StepData(label_of(op), [call], kind=StepKind.CONTROL_FLOW)

    def link(self, with_sources: bool = False) -> SerialisedPlan:
        """`with_sources` also records the lines that the steps come from."""
        serialised = self._plan
        serialised.steps += self._prologue()
        for op in self._graph.ops:
            if serialised.first_update is None and _updates(op):
                serialised.first_update = len(serialised.steps)
            start, steps = len(serialised.steps), self._steps(op)
            serialised.steps += steps
            if with_sources and steps and op.primitive.has_effect:
                source = self._source(op, steps)
                serialised.sources.append(source._replace(start=start, stop=start + len(steps)))
            if op.primitive is buffer.commit:
                variable, new = (self.address(x)[0] for x in op.operands)
                moment = 2 * len(serialised.steps) + op.attrs.get("is_early", False)
                serialised.commits.append((moment, variable - 1, new))
        serialised.steps += self._epilogue()
        serialised.inner_steps += [self._compiled(op, step) for op, step in self._inner]
        serialised.has_loops = any(map(buffer.is_loop, buffer.all_steps(self._graph)))
        serialised.has_regions = any(map(_regions, self._graph.ops))
        serialised.results = list(map(self._result, self._graph.outputs))
        return serialised

    @cached_property
    def _attribution(self) -> Attribution:
        from agog.runtime.compile.attribution import Attribution  # An eager op's plan needs none.

        return Attribution(self._graph)

    def _source(self, op: Operation, steps: Sequence[StepData | CpuLaunch]) -> _Source:
        own = steps[-1].label if isinstance(steps[-1], StepData) and not self.is_on_device else label_of(op)
        # A symbolic kind compares with a plain int by its bounds. An enum member would pin it.
        enters_python = any(isinstance(x, StepData) and x.kind >= int(StepKind.HOST) for x in steps)
        return self._attribution.source(op, own, enters_python)

    def _compiled(self, op: Operation, step: StepData | CpuLaunch) -> StepData:
        if isinstance(step, StepData):
            return step
        serialised, kernels = self._plan, [kernel_for(self._cpu, call.code) for call in step.calls]
        serialised.kernels.update((kernel.name, kernel) for kernel in kernels)
        serialised.needs_scratch |= step.needs_scratch
        serialised.nanoseconds += step.nanoseconds
        calls = [(kernel.name, call.params) for kernel, call in zip(kernels, step.calls, strict=True)]
        kind = StepKind.CONTROL_FLOW if step.is_control_flow else _kind(_is_shared(step))
        return StepData(label_of(op), calls, step.tasks, kind, stages=step.stages)


def _is_shared(launch: CpuLaunch) -> Any:
    """A flag for whether threads are to share its tasks."""
    return not launch.is_ordered and less(1, launch.tasks) & at_most(PARALLEL_FROM, launch.nanoseconds)


def _kind(is_shared: Any) -> int:
    return select(is_shared, StepKind.PARALLEL, StepKind.SERIAL)


def _regions(op: Operation) -> list[Graph]:
    return op.regions if op.primitive.kind is Kind.CONTROL else []


def _early_commits_around_callbacks(graph: Graph) -> dict[Operation, list[Operation]]:
    """For each callback in a loop or branch, the commits of the Variables that the outermost one writes."""
    found, commits = {}, list[Operation]()
    for op in graph.ops:
        if op.primitive is buffer.commit and op.attrs.get("is_early"):
            commits.append(op)
        elif commits and _regions(op):
            for inner in (x for region in op.regions for x in buffer.all_steps(region)):
                if inner.primitive is buffer.host_call and inner.attrs["function"].is_callback:
                    found[inner] = commits
            commits = []
    return found


def _own_size(graph: Graph) -> int:
    packed = (op for op in graph.ops if op.primitive is buffer.alloc and "at" in op.attrs)
    end: int = functools.reduce(maximum, (op.attrs["at"] + room_for(op.result) for op in packed), 0)
    return end


def workspace_size(graph: Graph) -> int:
    """The bytes of a graph's temporaries. Sibling regions never run at once, so they share theirs."""
    inner: int = functools.reduce(maximum, (workspace_size(x) for op in graph.ops for x in _regions(op)), 0)
    return _own_size(graph) + inner


def _updates(op: Operation) -> bool:
    """Whether the op commits a write to a Variable, or touches a buffer that an input may have donated."""
    return op.primitive is buffer.commit or (op.has_effect and any(map(_is_donated, op.operands)))


def _is_donated(x: Value) -> bool:
    alloc = buffer.storage_of(x).op
    return alloc is not None and bool(alloc.operands)


def label_of(op: Operation) -> str:
    """A step's name in profiles: the user's ops that were fused into it, as in "exp+sum"."""
    if _regions(op):
        return op.location.name or "loop"
    inner = [each.location.name for region in op.regions for each in region.ops]
    names = [op.location.name, *inner] if op.primitive is buffer.matmul else [*inner, op.location.name]
    return "+".join(dict.fromkeys(filter(None, names))) or "copy"
