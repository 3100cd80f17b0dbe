"""Holds on Variables, which let one call at a time write each. The GIL protects them.

A call takes all of its holds at once, or none, and never waits here. If it gets none, the slow path waits for
it: see `executor/writers.py`. A hold is a thread's number in `Storage.writer`. `x[index] = value`
takes one on a Tensor too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.backend.system import libc
from agog.ir.dtypes import boolean, i64
from agog.runtime.native import cpython

Variables: TypeAlias = Callable[[Value], Pointer]  # gives the storage of each, by its number


@routine(i64, inline=True)
def thread_number(k: Builder) -> Value:
    """This thread's. Unlike the system's ids, no number is used twice, even in a forked child."""
    state = cpython.state(k)
    number = k.local(i64, libc.thread_get(k, state.thread_key).address)
    with k.when(number.value < state.first_thread, likely=False):
        state.last_thread = number.value = state.last_thread + 1
        libc.thread_set(k, state.thread_key, k.pointer(number.value))
    result: Value = number.value
    return result


def are_free(count: Value, variables: Variables) -> Value:
    """Whether none is held. That is all that a call needs if no other thread can run before it ends."""
    k = count.k
    highest = k.local(i64, 0)
    with k.loop(0, count) as number:
        highest.value = highest.value.maximum(variables(number).writer)
    result: Value = highest.value < cpython.state(k).first_thread
    return result


def take(thread: Value, count: Value, variables: Variables) -> Value:
    """Hold them all and give True, unless one is held already, or is promised to a waiting thread."""
    k = thread.k
    first, can_take = cpython.state(k).first_thread, k.local(boolean, True)
    with k.loop(0, count) as number:
        x = variables(number)
        can_take.value &= (x.writer < first) & (x.next_writer < first)
    with k.when(can_take.value, likely=True), k.loop(0, count) as number:
        variables(number).writer = thread
    result: Value = can_take.value
    return result


def let_go(thread: Value, count: Value, variables: Variables) -> None:
    """End the holds that this thread has on any of them."""
    with thread.k.loop(0, count) as number:
        x = variables(number)
        with thread.k.when(x.writer == thread):
            x.writer = 0
