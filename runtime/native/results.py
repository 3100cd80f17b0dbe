"""Hands a running plan's buffers to Python: as results, as operands of a host call, and into Variables.

Before a plan updates a buffer, the small slices of it that earlier plans handed out are moved away.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from ctypes import POINTER, Structure, c_int64, c_void_p

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.backend.system import libc
from agog.ir.dtypes import boolean, i64
from agog.runtime.native import cpython
from agog.runtime.native.memory import BufferRef, StorageRef, allocate, enlist, new_tensor, point_at, release
from agog.runtime.native.structs import Object, Plan, Ref, Refs, Result, Spec, Step, StepKind, Words

_EVICTION_COST = 1024  # Moving a tensor takes as long as copying this many bytes, beside its own.


class Leaf(Structure):
    """One run-time argument of a plan.

    For a tensor, `word` is the address of the spec that it had when the plan was chosen. For a Python number,
    `storage` is null and `word` has its bits.
    """

    _fields_ = (("storage", StorageRef), ("word", c_int64))


Leaves, Slots, Buffers = POINTER(Leaf), POINTER(c_void_p), POINTER(BufferRef)


@routine(boolean, POINTER(Result), i64, Slots, Buffers, Refs, inline=True)
def wrap(k: Builder, table: Pointer, count: Value, slots: Pointer, buffers: Pointer, tensors: Pointer) -> int:
    """Fill `tensors` with a new tensor for each Result in the table. False means that MemoryError is set."""
    with k.loop(0, count) as number:
        result = table[number]
        tensor = new_tensor(k, result.spec, buffers[result.owner], slots[result.slot] + result.offset)
        with k.when(tensor.is_null, likely=False):
            with k.loop(0, number) as made:
                cpython.drop(tensors[made])
                tensors[made] = k.null()
            k.ret(False)
        enlist(tensor)
        tensors[number] = tensor
    return True


def _span(x: Pointer) -> tuple[Value, Value]:
    """The offset from `x.data` of the first byte that `x` can reach, and the size up to its last."""
    k, spec = x.k, x.spec.to(Spec)
    before, after, is_empty = k.local(i64, 0), k.local(i64, 0), k.local(boolean, False)
    with k.loop(0, spec.rank) as axis:
        reach = (spec.words[axis] - 1) * spec.words[spec.rank + axis]
        before.value += reach.minimum(0)
        after.value += reach.maximum(0)
        is_empty.value |= spec.words[axis] == 0
    itemsize = is_empty.value.select(0, spec.itemsize)
    return before.value * itemsize, (after.value - before.value + 1) * itemsize


@routine(boolean, StorageRef, i64)
def evict_parts(k: Builder, x: Pointer, whole: Value) -> int:
    """Make `x` the only holder of its buffer, if that is much cheaper than a copy of its `whole` bytes.

    Every other holder must be on the buffer's list. Each gets a copy of the memory that it spans, and keeps
    its strides, so no later result changes. Whatever keeps an address, as an export, a tape or a running plan
    does, has a reference that is not listed. False means that MemoryError is set.
    """
    old = x.buffer
    with k.when((old.references == 1) | (old.bytes != whole), likely=True):
        k.ret(True)
    with k.when(~old.heap.obtain.is_null):  # It is an accelerator's.
        k.ret(True)
    holders, cost = k.local(i64, 1), k.local(i64, 0)
    with _others(x) as part:
        holders.value += 1
        cost.value += _span(part)[1] + _EVICTION_COST
        with k.when(cost.value > whole >> 1):
            k.ret(True)
    with k.when(holders.value == old.references), _others(x) as part:
        start, size = _span(part)
        cpython.return_if_null(k, new := allocate(k, old.heap, size), False)
        libc.memcpy(k, new.data, part.data + start, size)
        point_at(part, part.spec, new, new.data + (0 - start))
        release(new)
    return True


@contextlib.contextmanager
def _others(x: Pointer) -> Iterator[Pointer]:
    """A loop over the other tensors on the list of its buffer. Each may leave the list in its turn."""
    k = x.k
    following = k.local(StorageRef, x.buffer.first_listed)
    with k.repeat() as loop:
        loop.leave_if((listed := following.value).is_null)
        following.value = listed.next_listed
        with k.when(listed != x):
            yield listed


@routine(Ref, i64, Leaves, Words)
def _input_tuple(k: Builder, count: Value, leaves: Pointer, inputs: Pointer) -> Pointer:
    cpython.return_if_null(k, given := cpython.new_tuple(k, count))
    with k.loop(0, count) as number:
        x = leaves[inputs[number]].storage.to(Object)
        given.to(cpython.Tuple).items[number] = cpython.owned(k.choose(x.is_null, cpython.none(k), x))
    result: Pointer = given
    return result


@routine(boolean, POINTER(Step), POINTER(Plan), Leaves, Words, Slots, Buffers)
def call_host(
    k: Builder,
    step: Pointer,
    plan: Pointer,
    leaves: Pointer,
    inputs: Pointer,
    slots: Pointer,
    buffers: Pointer,
) -> Value:
    """Run a step of the kind HOST or CALLBACK. False means that its function raised."""
    first = (step.kind == StepKind.CALLBACK).astype(i64)
    cpython.return_if_null(k, arguments := cpython.new_tuple(k, first + step.tasks), False)
    items, returned = arguments.to(cpython.Tuple).items, k.local(Ref, k.null())
    is_ready = k.local(boolean, True)
    with k.when(first != 0):
        items[0] = _input_tuple(k, plan.input_count, leaves, inputs)
        is_ready.value = ~items[0].is_null
    with k.when(is_ready.value), k.when(wrap(k, step.params, step.tasks, slots, buffers, items + first)):
        returned.value = cpython.vectorcall(k, step.kernel, items, first + step.tasks, k.null())
    cpython.decref(k, arguments)
    cpython.decref(k, returned.value)
    succeeded: Value = ~returned.value.is_null
    return succeeded


@routine(i64, POINTER(Plan), Leaves, Words, Buffers, i64, i64)
def commit(
    k: Builder, plan: Pointer, leaves: Pointer, inputs: Pointer, buffers: Pointer, first: Value, moment: Value
) -> Value:
    """Point Variables at their new buffers, for the commits from `first` on that are due by this moment.

    Returns the number of the first commit that is not yet due.
    """
    with k.loop(first, plan.commit_count) as number:
        due = plan.commits[number]
        with k.when(due.moment > moment):
            k.ret(number)
        leaf, new = leaves[inputs[due.input]], buffers[due.slot]
        with k.when(~plan.ends_hold.is_null), k.when(plan.ends_hold[number] != 0):
            leaf.storage.writer = 0
        # It may have been moved to another device meanwhile, and so have another spec.
        point_at(leaf.storage, k.pointer(leaf.word, Object), new, new.data)
    count: Value = plan.commit_count
    return count
