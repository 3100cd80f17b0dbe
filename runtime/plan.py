"""A plan: a compiled graph, laid out in memory for the native runner.

A plan is specialised to its inputs' shapes, strides and device (but see `compile/templates.py`). It lists the
buffers to allocate, the steps to run, and where the results lie. `compile/planner.py` makes one, and
`native/runner.py` runs it. This file only turns a `SerialisedPlan`, which holds names, into a
`native.structs.Plan`, which holds addresses.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeAlias

from agog.backend.forks import cached_property
from agog.ir import Graph, TensorType
from agog.ir.dtypes import named
from agog.ir.errors import error_named
from agog.ir.graph import Location
from agog.ir.sizes import at_most
from agog.runtime.compile.serialised_plan import RELEASE_GIL_FROM, Check, ResultData, SerialisedPlan, StepData
from agog.runtime.devices.device import CPU, Device
from agog.runtime.devices.hardware import HOST, HOST_STEPS, Hardware
from agog.runtime.errors import CancelledError
from agog.runtime.locations import raise_at, user_location
from agog.runtime.native import structs
from agog.runtime.native.arena import Arena, packer
from agog.runtime.native.structs import DEVICE_FAILED, OUT_OF_MEMORY, STOPPED
from agog.runtime.storage import Spec, spec_of

if TYPE_CHECKING:
    from agog.runtime.profiling.anatomy import _Anatomy

_pack_allocation = packer(structs.Allocation)
_pack_commit = packer(structs.Commit)
_pack_plan = packer(structs.Plan)
_pack_result = packer(structs.Result)
_pack_step = packer(structs.Step)

# Gives the function for a step that runs in Python, told whether the step is inside a loop or branch.
PythonStep: TypeAlias = Callable[[StepData, bool], Callable[..., None]]


def _raise_error(checks: Sequence[Check], is_staged: bool, hardware: Hardware, report: bytes) -> NoReturn:
    """The report is an error code, the index that was out of bounds or the hardware's code, and a size."""
    code, detail, size = struct.unpack("3q", report)
    if code == DEVICE_FAILED:
        raise hardware.failure(detail)
    if code == STOPPED:
        raise CancelledError(f"the call was cancelled while it ran (at {user_location()})")
    if code == OUT_OF_MEMORY:
        raise MemoryError(
            f"cannot allocate {detail:,} bytes for a loop or its gradient (at {user_location()})"
        )
    message, file, line, is_value, raises, _ = checks[code - 1]
    location = Location(file, line)
    if raises:
        raise_at(error_named(raises, message), location)
    raise (ValueError if is_value else IndexError)(
        message.replace("{}", str(detail)).replace("{size}", str(size))
        + f" (at {location if is_staged else user_location()})"
    )


def _are_last(commits: Sequence[tuple[int, int, int]]) -> list[bool]:
    """For each commit, whether no later one writes the same Variable."""
    last = {number: at for at, (_, number, _) in enumerate(commits)}
    return [last[number] == at for at, (_, number, _) in enumerate(commits)]


class Layout(Arena):
    """Where the words of a plan go. A template has its own, which leaves holes for symbolic sizes."""

    def __init__(self) -> None:
        super().__init__()
        self.specs: list[Spec] = []

    def spec(self, type: TensorType, device: Device) -> int:
        """The word for a tensor's spec."""
        self.specs.append(spec := spec_of(type, device))
        return id(spec)


class Plan:
    """Owns a `native.structs.Plan`, and all that it points to.

    Attributes:
        address: That of the struct. It is valid while this object lives.
        specs: Those of its results.
        written: The numbers of the inputs that are Variables which it writes.
        labels: A name for each step, for profiles.
        hardware: What its steps drive. That is the device's, except in a download from a GPU.
        meets_ranks: Whether it has collectives and the job has other ranks. It must then run as an
            executor's node, which takes its turn among the collectives of all executors.
    """

    def __init__(
        self,
        serialised: SerialisedPlan,
        graph: Graph,
        device: Device,
        is_staged: bool,
        *,
        hardware: Hardware | None = None,
        python_step: PythonStep | None = None,
        meets_ranks: bool = False,
        layout: Layout | None = None,
        describe: Callable[[], tuple[Plan | None, _Anatomy]] | None = None,
    ) -> None:
        self.graph, self.device, self.is_staged, self.meets_ranks = graph, device, is_staged, meets_ranks
        self.hardware = hardware = hardware or device.hardware
        self.nanoseconds, self.has_loops = serialised.nanoseconds, serialised.has_loops
        self.labels, self._describe = [step.label for step in serialised.steps], describe
        self.written = sorted({number for _, number, _ in serialised.commits})
        self.runs_python = self.calls_host = False
        self._arena, self._kernels, self._python_step = layout or Layout(), serialised.kernels, python_step
        self._raise_error = functools.partial(_raise_error, serialised.checks, is_staged, hardware)
        self._held: list[object] = []
        results = self._tensors(serialised.results, device)
        self.specs = list(self._arena.specs)

        add, heaps, first_update = self._arena.add, (HOST.heap, hardware.heap), serialised.first_update
        allocations, commits = list[int](), list[int]()
        for size, donor, is_on_device in serialised.allocations:
            allocations += _pack_allocation(bytes=size, donor=donor, heap=heaps[is_on_device])
        for moment, number, slot in serialised.commits:
            commits += _pack_commit(moment=moment, input=number, slot=slot)
        steps = self._steps(serialised.steps, is_inner=False)
        inner_steps = self._steps(serialised.inner_steps, is_inner=True)
        is_long = at_most(RELEASE_GIL_FROM, serialised.nanoseconds)
        takes_holds = is_long is not False or self.has_loops or self.runs_python or not hardware.is_host
        self.address = add(
            _pack_plan(
                input_count=serialised.input_count,
                slot_count=serialised.slot_count,
                allocation_count=len(serialised.allocations),
                allocations=add(allocations),
                step_count=len(serialised.steps),
                steps=steps,
                inner_steps=inner_steps,
                result_count=len(serialised.results),
                results=results,
                commit_count=len(serialised.commits),
                commits=add(commits),
                ends_hold=add(_are_last(serialised.commits)) if takes_holds else 0,
                is_long=is_long,
                reuses_inputs=serialised.reuses_inputs,
                first_update=len(serialised.steps) if first_update is None else first_update,
                needs_scratch=serialised.needs_scratch,
                raise_error=id(self._raise_error),
                check_sizes=add([check.size for check in serialised.checks]),
            )
        )

    @cached_property
    def for_profile(self) -> tuple[Plan | None, _Anatomy | None]:
        """The plan with probes to run in its place, if it needs one; and the lines of its kernels."""
        return (None, None) if self._describe is None else self._describe()

    def _tensors(self, results: Sequence[ResultData], device: Device) -> int:
        """The address of their table of `structs.Result`."""
        table = list[int]()
        for x in results:
            spec = self._arena.spec(TensorType(named(x.dtype), tuple(x.shape), tuple(x.strides)), device)
            table += _pack_result(spec=spec, owner=x.owner, slot=x.slot, offset=x.offset)
        return self._arena.add(table)

    def _steps(self, steps: Sequence[StepData], is_inner: bool) -> int:
        """The address of their table of `structs.Step`."""
        table: list[int] = []
        for step in steps:
            calls, tasks = step.calls, step.tasks
            if calls:
                kernel, params = self._bind(*calls[0], step.launched)
            else:
                (kernel, params), tasks = self._bind_python(step, is_inner), len(step.operands)
            epilogue, epilogue_params = self._bind(*calls[1], step.launched) if len(calls) > 1 else (0, 0)
            table += _pack_step(
                kernel=kernel,
                params=params,
                epilogue=epilogue,
                epilogue_params=epilogue_params,
                tasks=tasks,
                kind=step.kind,
                stages=step.stages,
            )
        return self._arena.add(table)

    def _bind(self, name: str, params: list[int], launched: str) -> tuple[int, int]:
        """The addresses of the native function with this name, and of its parameters."""
        if name in self._kernels:
            return self._kernels[name].address, self._arena.add(params)
        hardware = HOST if name in HOST_STEPS else self.hardware
        address, params = hardware.bind(name, params, self._kernels.get(launched))
        return address, self._arena.add(params)

    def _bind_python(self, step: StepData, is_inner: bool) -> tuple[int, int]:
        """The addresses of a step's Python function, and of the table of the tensors that it takes."""
        assert self._python_step is not None
        self.runs_python = True
        self.calls_host |= step.fallback is None
        self._held.append(function := self._python_step(step, is_inner))
        return id(function), self._tensors(step.operands, CPU if step.fallback else self.device)
