"""Replays a plan: binds the inputs, allocates, runs the steps and wraps the results."""

from __future__ import annotations

from ctypes import POINTER, Structure, c_int64, c_void_p

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.ir.dtypes import boolean, i64
from agog.runtime.native import api
from agog.runtime.native.memory import BufferRef, StorageRef, allocate, data_of, new_tensor, release, retain
from agog.runtime.native.structs import FOREIGN, Plan, Refs, Words
from agog.runtime.native.workers import run_parallel, run_tasks, thread_scratch

STACK_WORDS = 512


class Leaf(Structure):
    """A run-time argument: a tensor and the address of the spec that it was seen with, or else no tensor
    and the 64 bits of a Python number."""

    _fields_ = (("storage", StorageRef), ("word", c_int64))


Leaves, Slots = POINTER(Leaf), POINTER(c_void_p)


class Room:
    """Words on the stack if they are few, else on the heap. `words` is null if there is no memory."""

    def __init__(self, k: Builder, count: Value) -> None:
        self._k, self._stack = k, k.array(c_void_p, STACK_WORDS)
        words = k.local(Slots, self._stack)
        with k.when(count > STACK_WORDS, likely=False):
            words.value = api.malloc(k, count * 8)
            with k.when(words.value.is_null):
                api.no_memory(k)
        self.words: Pointer = words.value

    def free(self) -> None:
        with self._k.when(self.words != self._stack, likely=False):
            api.free(self._k, self.words)


@routine(None, Slots, Words, i64, i64, c_void_p)
def copy_step(k: Builder, slots: Pointer, params: Pointer, *_: Value) -> None:
    """params: the slot and byte offset of the source, those of the destination, and the size."""
    source, destination = (slots[params[at]] + params[at + 1] for at in (0, 2))
    with k.when(source != destination):
        api.memcpy(k, destination, source, params[4])


@routine(None, Slots, Words, i64, i64, c_void_p)
def window_step(k: Builder, slots: Pointer, params: Pointer, *_: Value) -> None:
    """params: the new slot, the base's slot, the start's slot and byte offset, the stride in bytes, the
    axis's extent, and the least and greatest start."""
    start = (slots[params[2]] + params[3]).to(i64)[0]
    start = (start < 0).select(start + params[5], start).maximum(params[6]).minimum(params[7])
    slots[params[0]] = slots[params[1]] + start * params[4]


@routine(boolean, POINTER(Plan), Slots, POINTER(BufferRef), inline=True)
def _allocate_all(k: Builder, plan: Pointer, slots: Pointer, buffers: Pointer) -> Value:
    """Allocating before any step runs means that running out of memory changes nothing."""
    first, succeeded = 1 + plan.input_count, k.local(boolean, True)
    with k.loop(0, plan.allocation_count) as number:
        allocation, buffer = plan.allocations[number], k.local(BufferRef, k.null())
        with k.when(allocation.donor != 0, likely=False):
            old = buffers[allocation.donor]
            # Its two references are the input's own and this call's.
            is_ours = (old.references == 2) & (old.size_class != FOREIGN) & (old.bytes == allocation.bytes)
            with k.when(is_ours):
                buffer.value = retain(old)
        with k.when(buffer.value.is_null & succeeded.value, likely=True):
            buffer.value = allocate(k, allocation.bytes)
            succeeded.value = ~buffer.value.is_null
        buffers[first + number], slots[first + number] = buffer.value, data_of(buffer.value)
    result: Value = succeeded.value
    return result


@routine(boolean, POINTER(Plan), Leaves, Words, Slots, POINTER(BufferRef), inline=True)
def _run_steps(
    k: Builder, plan: Pointer, leaves: Pointer, inputs: Pointer, slots: Pointer, buffers: Pointer
) -> int:
    fault, scratch, thread = k.array(i64, 2), k.local(c_void_p, k.null()), k.local(c_void_p, k.null())
    slots[0], fault[0] = fault, 0
    with k.when(plan.needs_scratch != 0):
        scratch.value = thread_scratch(k)
        with k.when(scratch.value.is_null, likely=False):
            api.no_memory(k)
            k.ret(False)
    with k.when(plan.releases_gil != 0, likely=False):
        thread.value = api.release_gil(k)
    position = k.local(i64, 0)
    with k.repeat() as loop:
        loop.leave_if((position.value == plan.step_count) | (fault[0] != 0))
        step = plan.steps[position.value]
        position.value += 1
        with k.when(step.kernel.is_null, likely=False):  # A plan that commits keeps the GIL.
            variable, new = leaves[inputs[step.params[0]]].storage, buffers[step.params[1]]
            old, variable.buffer, variable.data = variable.buffer, retain(new), data_of(new)
            release(old)
            loop.again()
        with k.when(step.is_parallel != 0, likely=False):
            run_parallel(k, step, slots, scratch.value)
            loop.again()
        run_tasks(k, step, slots, 0, step.tasks, scratch.value)
    with k.when(~thread.value.is_null, likely=False):
        api.acquire_gil(k, thread.value)
    with k.when(fault[0] != 0, likely=False):
        report = api.new_bytes(k, fault, 16)
        api.return_if_null(k, report, False)
        api.call(plan.raise_fault, report)
        api.decref(k, report)
        k.ret(False)
    return True


@routine(boolean, POINTER(Plan), Slots, POINTER(BufferRef), Refs, inline=True)
def _wrap_results(k: Builder, plan: Pointer, slots: Pointer, buffers: Pointer, results: Pointer) -> int:
    with k.loop(0, plan.result_count) as number:
        result = plan.results[number]
        tensor = new_tensor(k, result.spec, buffers[result.owner], slots[result.slot] + result.offset)
        with k.when(tensor.is_null, likely=False):
            with k.loop(0, number) as made:
                api.drop(results[made])
                results[made] = k.null()
            k.ret(False)
        results[number] = tensor
    return True


@routine(boolean, POINTER(Plan), Leaves, Words, Refs, inline=True)
def run_plan(k: Builder, plan: Pointer, leaves: Pointer, inputs: Pointer, results: Pointer) -> Value:
    """Run on `leaves[inputs[i]]`, and fill `results` with new tensors. False with no exception set means
    that nothing ran, because another thread has given an input a new spec since the plan was chosen."""
    with k.loop(0, plan.input_count) as number:
        leaf = leaves[inputs[number]]
        with k.when(~leaf.storage.is_null), k.when(leaf.storage.spec.address != leaf.word, likely=False):
            k.ret(False)
    room = Room(k, 2 * plan.slot_count)
    api.return_if_null(k, room.words, False)
    slots, buffers = room.words, (room.words + plan.slot_count).to(BufferRef)
    # The call holds its inputs' buffers, since another thread may write a Variable while the GIL is free.
    with k.loop(0, plan.input_count) as number:
        leaf = leaves[inputs[number]]
        with k.branch(leaf.storage.is_null) as (scalar, tensor):
            with scalar:
                slots[number + 1], buffers[number + 1] = leaf.field("word"), k.null()
            with tensor:
                slots[number + 1], buffers[number + 1] = leaf.storage.data, retain(leaf.storage.buffer)
    succeeded = k.local(boolean, _allocate_all(k, plan, slots, buffers))
    with k.when(succeeded.value, likely=True):
        succeeded.value = _run_steps(k, plan, leaves, inputs, slots, buffers)
    with k.when(succeeded.value, likely=True):
        succeeded.value = _wrap_results(k, plan, slots, buffers, results)
    with k.loop(1, 1 + plan.input_count + plan.allocation_count) as slot, k.when(~buffers[slot].is_null):
        release(buffers[slot])
    room.free()
    result: Value = succeeded.value
    return result
