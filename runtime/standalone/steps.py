"""Runs the steps of a plan with no Python: the counterpart of `native/runner.py` in a built library.

The built-in steps, the thread pool, parallel loops and the undo log are those of the native core. Here there
are no holds, commits or host calls, and nothing can interrupt a loop.
"""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import POINTER, c_void_p
from typing import Any

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.backend.objects import Word, kernel_pointer, word_table
from agog.ir.dtypes import i64
from agog.runtime.compile.serialised_plan import SerialisedPlan, StepData
from agog.runtime.native import stack
from agog.runtime.native.arena import packer
from agog.runtime.native.loop_runner import Run, call_control_flow, return_after_native_step
from agog.runtime.native.parallel_loops import parallel_loop_step
from agog.runtime.native.results import Slots
from agog.runtime.native.runner import copy_step, fill_step, subview_step
from agog.runtime.native.structs import Plan, Step, StepKind
from agog.runtime.native.workers import run_parallel, run_tasks

_BUILT_IN = {x.name: x for x in (copy_step, fill_step, subview_step, parallel_loop_step, *stack.STEPS)}


def plan_table(k: Builder, plan: SerialisedPlan) -> Pointer:
    """A `structs.Plan` in the library's data. It has only the fields that running steps needs."""
    fields: dict[str, Any] = {field[0]: 0 for field in Plan._fields_}
    fields |= {
        "slot_count": plan.slot_count,
        "step_count": len(plan.steps),
        "steps": _step_table(k, plan.steps),
        "inner_steps": _step_table(k, plan.inner_steps),
    }
    return word_table(k, packer(Plan)(**fields)).to(Plan)


def _step_table(k: Builder, steps: Sequence[StepData]) -> Pointer:
    def bind(name: str, params: list[int]) -> tuple[Word, Word]:
        function = _BUILT_IN[name].pointer(k) if name in _BUILT_IN else kernel_pointer(k, name)
        return function, word_table(k, params)

    table, pack = list[Word](), packer(Step)
    for step in steps:
        kernel, params = bind(*step.calls[0])
        epilogue, epilogue_params = bind(*step.calls[1]) if len(step.calls) > 1 else (0, 0)
        table += pack(
            kernel=kernel,
            params=params,
            epilogue=epilogue,
            epilogue_params=epilogue_params,
            tasks=step.tasks,
            kind=step.kind,
            stages=step.stages,
        )
    return word_table(k, table)


@routine(None, POINTER(Run), i64)
def _run_step(k: Builder, run: Pointer, number: Value) -> None:
    return_after_native_step(run, run.plan.inner_steps[number])


@routine(None, POINTER(Run))
def _poll(k: Builder, run: Pointer) -> None:
    """There is no GIL to release, and signals are the program's own business."""


@routine(i64, POINTER(Plan), Slots, c_void_p)
def run_steps(k: Builder, plan: Pointer, slots: Pointer, scratch: Pointer) -> Value:
    """Run the steps in order until one fails, and return the plan's error code, or 0."""
    error, run = k.array(i64, 2), k.array(Run, 1)
    slots[0], error[0] = error, 0
    run.plan, run.slots, run.scratch, run.stack = plan, slots, scratch, stack.empty_stack(k)
    with k.loop(0, plan.step_count) as position, k.when(error[0] == 0):
        step, run.position = plan.steps[position], position
        with k.when(step.kind == StepKind.SERIAL):
            run_tasks(k, step, slots, 0, step.tasks, scratch)
        with k.when(step.kind == StepKind.PARALLEL):
            run_parallel(k, step, slots, scratch, k.null())
        with k.when(step.kind == StepKind.CONTROL_FLOW):
            call_control_flow(run, _run_step, _poll)
    with k.when(~run.stack.base.is_null):
        stack.free_stack(k, run.stack)
    code: Value = error[0]
    return code
