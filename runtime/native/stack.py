"""The stack of a running plan (`ir/stack.py`): how it grows, and the steps that use it.

A control-flow kernel pushes and pops small values itself. These steps serve the large ones, and those outside
any loop. They find the runner in slot 0. Their params are a buffer's slot, its byte offset, and its size.
"""

from __future__ import annotations

from ctypes import POINTER, c_void_p

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.backend.system import libc
from agog.backend.target import Runner, Stack
from agog.ir.dtypes import i64
from agog.runtime.native import cpython
from agog.runtime.native.results import Slots
from agog.runtime.native.structs import OUT_OF_MEMORY, Heap, Words

FIRST_BYTES, LARGEST_SPARE = 1 << 16, 1 << 28


def empty_stack(k: Builder) -> Pointer:
    stack = k.array(Stack, 1)
    stack.base = stack.top = stack.end = stack.heap = k.null()
    return stack


def height_of(stack: Pointer) -> Value:
    height: Value = stack.top.address - stack.base.address
    return height


def lacks_room(stack: Pointer, size: Value) -> Value:
    return stack.end.address - stack.top.address < size  # type: ignore[no-any-return]


def next_capacity(stack: Pointer, size: Value) -> Value:
    """How large to make a stack that lacks room for `size` more bytes."""
    return (height_of(stack) + size).maximum(2 * height_of(stack)).maximum(FIRST_BYTES)


def move(stack: Pointer, base: Pointer, capacity: Value) -> None:
    """Point the stack at new memory, which holds its bytes already."""
    stack.base, stack.top, stack.end = base, base + height_of(stack), base + capacity


def _swap_spare(k: Builder, memory: Pointer) -> Pointer:
    """The process keeps the memory of the last stack, whose first word is then its size. To touch new pages
    on each call would take longer than most gradients do. One exchange both gives memory up and takes it, so
    its new owner sees that word, and writes only after the last owner's reads."""
    return k.pointer(cpython.state(k).field("spare_stack").atomic("xchg", memory.address))


@routine(None, POINTER(Runner), i64)
def grow(k: Builder, runner: Pointer, size: Value) -> None:
    stack = runner.stack
    with k.when(stack.base.is_null), k.when(~(spare := _swap_spare(k, k.null())).is_null):
        move(stack, spare, spare.to(i64)[0])
        with k.when(~lacks_room(stack, size)):
            k.ret()
    capacity = next_capacity(stack, size)
    with k.when((base := libc.realloc(k, stack.base, capacity)).is_null):
        runner.error[0], runner.error[1] = OUT_OF_MEMORY, capacity
        k.ret()
    move(stack, base, capacity)


@routine(None, POINTER(Stack))
def free_stack(k: Builder, stack: Pointer) -> None:
    with k.when(stack.heap.is_null):
        stack.base.to(i64)[0] = capacity = stack.end.address - stack.base.address
        with k.branch(capacity <= LARGEST_SPARE) as (kept, dropped):
            with kept:
                libc.free(k, _swap_spare(k, stack.base))
            with dropped:
                libc.free(k, stack.base)
        k.ret()
    k.call(stack.heap.to(Heap).discard, None, stack.heap, stack.base)


_step = routine(None, Slots, Words, i64, i64, c_void_p)


@_step
def push_step(k: Builder, slots: Pointer, params: Pointer, *_: Value) -> None:
    runner, size = slots[0].to(Runner), params[2]
    with k.when(lacks_room(runner.stack, size)):
        grow(k, runner, size)
    with k.when(runner.error[0] == 0):
        libc.memcpy(k, runner.stack.top, slots[params[0]] + params[1], size)
        runner.stack.top += size


@_step
def pop_step(k: Builder, slots: Pointer, params: Pointer, *_: Value) -> None:
    stack = slots[0].to(Runner).stack
    stack.top += -params[2]
    libc.memcpy(k, slots[params[0]] + params[1], stack.top, params[2])


@_step
def height_step(k: Builder, slots: Pointer, params: Pointer, *_: Value) -> None:
    (slots[params[0]] + params[1]).to(i64)[0] = height_of(slots[0].to(Runner).stack)


@_step
def seek_step(k: Builder, slots: Pointer, params: Pointer, *_: Value) -> None:
    stack = slots[0].to(Runner).stack
    stack.top = stack.base + (slots[params[0]] + params[1]).to(i64)[0]


STEPS = push_step, pop_step, height_step, seek_step
