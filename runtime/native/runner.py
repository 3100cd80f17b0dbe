"""Runs a plan: binds the inputs to slots, allocates, runs the steps, and wraps the results as tensors.

It also has the built-in steps, which have the signature of a CPU kernel. Start at `run_plan`. The functions
here emit native code through the builder `k`, and do not themselves run on each call.

`slots` is a call's table of addresses, by which steps find their memory, and `buffers` has the
reference-counted buffer of each input and allocation. `leaves` are the call's tensors and numbers. A *commit*
points a Variable at the buffer with its new value. `structs.py` describes `Plan`, `Commit` and `Control`.
"""

from __future__ import annotations

from ctypes import POINTER, c_void_p

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.backend.system import libc
from agog.ir.dtypes import boolean, i64
from agog.runtime.native import cpython, holds
from agog.runtime.native.loop_runner import Run, run_control_flow
from agog.runtime.native.memory import (
    BufferRef,
    allocate,
    release,
    retain,
)
from agog.runtime.native.results import Buffers, Leaves, Slots, call_host, commit, evict_parts, wrap
from agog.runtime.native.stack import empty_stack, free_stack
from agog.runtime.native.structs import (
    FOREIGN,
    LENT,
    LISTED_FROM,
    RAISED,
    STOPPED,
    Control,
    Plan,
    Refs,
    StepKind,
    Words,
)
from agog.runtime.native.workers import run_parallel, run_tasks, thread_scratch

STACK_WORDS = 512


class Room:
    """A temporary array of 64-bit `words`: on the stack if small, else from malloc, or null if that fails."""

    def __init__(self, k: Builder, count: Value) -> None:
        self._k, self._stack = k, k.array(c_void_p, STACK_WORDS)
        words = k.local(Slots, self._stack)
        with k.when(count > STACK_WORDS, likely=False):
            words.value = libc.malloc(k, count * 8)
            with k.when(words.value.is_null):
                cpython.no_memory(k)
        self.words: Pointer = words.value

    def free(self) -> None:
        with self._k.when(self.words != self._stack, likely=False):
            libc.free(self._k, self.words)


@routine(None, Slots, Words, i64, i64, c_void_p)
def copy_step(k: Builder, slots: Pointer, params: Pointer, begin: Value, end: Value, _: Pointer) -> None:
    """params: the source's slot and byte offset, the destination's, the size, and the size of a task."""
    first, last = begin * params[5], (end * params[5]).minimum(params[4])
    source, destination = (slots[params[at]] + params[at + 1] + first for at in (0, 2))
    with k.when(source != destination):
        libc.memcpy(k, destination, source, last - first)


@routine(None, Slots, Words, i64, i64, c_void_p)
def fill_step(k: Builder, slots: Pointer, params: Pointer, *_: Value) -> None:
    """params: the slot and byte offset of the destination, the size, and then the bytes themselves."""
    libc.memcpy(k, slots[params[0]] + params[1], params + 3, params[2])


@routine(None, Slots, Words, i64, i64, c_void_p)
def subview_step(k: Builder, slots: Pointer, params: Pointer, *_: Value) -> None:
    """Point a slot at a dynamic slice, whose start is read from memory, wrapped if negative, and clamped.

    params: the new slot, the base's slot, the start's slot and byte offset, the stride in bytes, the axis's
    extent, and the least and greatest start.
    """
    start = (slots[params[2]] + params[3]).to(i64)[0]
    start = (start < 0).select(start + params[5], start).maximum(params[6]).minimum(params[7])
    slots[params[0]] = slots[params[1]] + start * params[4]


@routine(boolean, POINTER(Plan), Slots, Buffers, inline=True)
def _allocate_all(k: Builder, plan: Pointer, slots: Pointer, buffers: Pointer) -> Value:
    """Make all allocations before any step runs, so that running out of memory changes nothing."""
    first, succeeded = 1 + plan.input_count, k.local(boolean, True)
    with k.loop(0, plan.allocation_count) as number:
        allocation, buffer = plan.allocations[number], k.local(BufferRef, k.null())
        with k.when(allocation.donor != 0, likely=False):
            old = buffers[allocation.donor]
            # Reuse an input's buffer only if its sole references are the input's own and this call's.
            is_ours = (old.references == 2) & (old.size_class != FOREIGN) & (old.bytes == allocation.bytes)
            with k.when(is_ours | ((old.size_class == FOREIGN) & (old.capacity == LENT))):
                buffer.value = retain(old)
        with k.when(buffer.value.is_null & succeeded.value, likely=True):
            buffer.value = allocate(k, allocation.heap, allocation.bytes)
            succeeded.value = ~buffer.value.is_null
        buffers[first + number] = buffer.value
        with k.when(succeeded.value, likely=True):
            slots[first + number] = buffer.value.data
    result: Value = succeeded.value
    return result


def _has_temporary(plan: Pointer, leaves: Pointer, inputs: Pointer) -> Value:
    """Whether it is an operator that was given a temporary, which no other thread can reach."""
    k, found = plan.k, plan.k.local(boolean, False)
    with k.loop(0, plan.input_count) as number, k.when(~(x := leaves[inputs[number]].storage).is_null):
        found.value |= x.is_temporary != 0
    result: Value = found.value
    return result


@routine(None, Words, i64)
def mark_clock(k: Builder, clocks: Pointer, position: Value) -> None:
    """The profiler's `Control.mark`: store the time in `clocks[position]`, in nanoseconds."""
    clocks[position] = libc.nanoseconds(k)


@routine(i64)
def read_nanoseconds(k: Builder) -> Value:
    """The clock of the probes in a profiled loop."""
    return libc.nanoseconds(k)


@routine(boolean, POINTER(Plan), Leaves, Words, Slots, Buffers, POINTER(Control), inline=True)
def _run_steps(
    k: Builder,
    plan: Pointer,
    leaves: Pointer,
    inputs: Pointer,
    slots: Pointer,
    buffers: Pointer,
    control: Pointer,
) -> int:
    """Run the steps in order. False means that an exception is set.

    A long plan releases the GIL. Commits need it, so they are put off until Python code could next see them.
    """
    error, scratch, thread = k.array(i64, 3), k.local(c_void_p, k.null()), k.local(c_void_p, k.null())
    slots[0], error[0] = error, 0
    position, committed, stack = k.local(i64, 0), k.local(i64, 0), empty_stack(k)

    def leave_python() -> None:
        with k.when(plan.is_long != 0, likely=False):
            may_release = k.local(boolean, plan.reuses_inputs == 0)
            with k.when(~control.is_null):
                may_release.value |= control.is_private != 0
            with k.when(may_release.value | _has_temporary(plan, leaves, inputs)):
                thread.value = cpython.release_gil(k)

    def enter_python(moment: Value) -> None:
        """Take the GIL back, and apply the commits that are due. `Commit` says how moments are numbered."""
        with k.when(~thread.value.is_null, likely=False):
            cpython.acquire_gil(k, thread.value)
            thread.value = k.null()
        with k.when(plan.commit_count != 0, likely=False):
            committed.value = commit(k, plan, leaves, inputs, buffers, committed.value, moment)

    def control_flow_step() -> None:
        run = k.array(Run, 1)
        run.plan, run.leaves, run.inputs, run.slots, run.buffers = plan, leaves, inputs, slots, buffers
        run.control, run.scratch, run.thread = control, scratch.value, thread.value
        run.position, run.committed, run.stack = position.value, committed.value, stack
        run_control_flow(k, run)
        thread.value, committed.value = run.thread, run.committed

    with k.when(plan.needs_scratch != 0):
        scratch.value = thread_scratch(k)
        with k.when(scratch.value.is_null, likely=False):
            cpython.no_memory(k)
            k.ret(False)
    leave_python()
    with k.repeat() as loop:
        with k.when(~control.is_null), k.when(~control.mark.is_null):
            k.call(control.mark, None, control.marks, position.value)
        loop.leave_if(position.value == plan.step_count)
        with k.when(~control.is_null), k.when(control.field("must_stop").atomic_load() != 0):
            error[0] = (position.value <= plan.first_update).astype(i64) * STOPPED
            loop.leave_if(error[0] != 0)
        step = plan.steps[position.value]
        with k.branch(step.kind == StepKind.SERIAL, likely=True) as (serial, other):
            with serial:
                run_tasks(k, step, slots, 0, step.tasks, scratch.value)
            with other:
                with k.when(step.kind == StepKind.PARALLEL):
                    run_parallel(k, step, slots, scratch.value, k.null())
                with k.when(step.kind == StepKind.CONTROL_FLOW):
                    control_flow_step()
                with k.when(step.kind >= StepKind.HOST):
                    enter_python(2 * position.value)
                    with k.when(~call_host(k, step, plan, leaves, inputs, slots, buffers)):
                        error[0] = RAISED
                    leave_python()
        loop.leave_if(error[0] != 0)
        position.value += 1
    with k.when(~stack.base.is_null, likely=False):
        free_stack(k, stack)
    enter_python(2 * position.value + 1)
    with k.when(error[0] != 0, likely=False):
        with k.when(error[0] != RAISED):
            error[2] = 0
            with k.when(error[0] > 0):
                error[2] = plan.check_sizes[error[0] - 1]
            cpython.return_if_null(k, report := cpython.new_bytes(k, error, 24), False)
            cpython.call(plan.raise_error, report)
            cpython.decref(k, report)
        k.ret(False)
    return True


def _written(plan: Pointer, leaves: Pointer, inputs: Pointer) -> holds.Variables:
    """The Variable of each commit."""
    return lambda number: leaves[inputs[plan.commits[number].input]].storage


@routine(boolean, POINTER(Plan), Leaves, Words)
def _may_write(k: Builder, plan: Pointer, leaves: Pointer, inputs: Pointer) -> Value:
    """Whether it is this call's turn to write its Variables. If so, it has taken any holds that it needs."""
    with k.when(plan.ends_hold.is_null, likely=True):
        k.ret(holds.are_free(plan.commit_count, _written(plan, leaves, inputs)))
    return holds.take(holds.thread_number(k), plan.commit_count, _written(plan, leaves, inputs))


@routine(boolean, POINTER(Plan), Leaves, Words, Refs, POINTER(Control), inline=True)
def run_plan(
    k: Builder, plan: Pointer, leaves: Pointer, inputs: Pointer, results: Pointer, control: Pointer
) -> Value:
    """Run a plan whose input `i` is `leaves[inputs[i]]`, and fill `results` with new tensors.

    False with no exception set means that nothing ran, because another thread has given an input a new spec
    (dtype, shape, strides and device) since the plan was chosen, or a Variable that it writes is held.
    """
    with k.loop(0, plan.input_count) as number:
        leaf = leaves[inputs[number]]
        with k.when(~leaf.storage.is_null), k.when(leaf.storage.spec.address != leaf.word, likely=False):
            k.ret(False)
    with k.when(plan.reuses_inputs != 0, likely=False), k.loop(0, plan.allocation_count) as number:
        donor, size = plan.allocations[number].donor, plan.allocations[number].bytes
        with (
            k.when((donor != 0) & (size >= LISTED_FROM)),
            k.when(~evict_parts(k, leaves[inputs[donor - 1]].storage, size)),
        ):
            k.ret(False)
    room = Room(k, 2 * plan.slot_count)
    cpython.return_if_null(k, room.words, False)
    with k.when(plan.commit_count != 0, likely=False), k.when(~_may_write(k, plan, leaves, inputs)):
        room.free()
        k.ret(False)
    slots, buffers = room.words, (room.words + plan.slot_count).to(BufferRef)
    # The call keeps its inputs' buffers, since another thread may write a Variable while the GIL is free.
    with k.loop(0, plan.input_count) as number:
        leaf = leaves[inputs[number]]
        with k.branch(leaf.storage.is_null) as (scalar, tensor):
            with scalar:
                slots[number + 1], buffers[number + 1] = leaf.field("word"), k.null()
            with tensor:
                slots[number + 1], buffers[number + 1] = leaf.storage.data, retain(leaf.storage.buffer)
    succeeded = k.local(boolean, _allocate_all(k, plan, slots, buffers))
    with k.when(succeeded.value, likely=True):
        succeeded.value = _run_steps(k, plan, leaves, inputs, slots, buffers, control)
    with k.branch(succeeded.value, likely=True) as (finished, failed):
        with finished:
            succeeded.value = wrap(k, plan.results, plan.result_count, slots, buffers, results)
        with failed:
            holds.let_go(holds.thread_number(k), plan.commit_count, _written(plan, leaves, inputs))
    with k.loop(1, 1 + plan.input_count + plan.allocation_count) as slot, k.when(~buffers[slot].is_null):
        release(buffers[slot])
    room.free()
    result: Value = succeeded.value
    return result
