"""Checks the guards of a dispatch-cache entry, and adds to the call's key the leaves that they find.

`frontend/staging/captures/guards.py` does the same in Python, for the slow path.
"""

from __future__ import annotations

from ctypes import POINTER

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.ir.dtypes import boolean, i64
from agog.runtime.native import cpython
from agog.runtime.native.fast_path.keys import KeyRef, add_leaf, add_leaves
from agog.runtime.native.runner import Room
from agog.runtime.native.structs import Accessor, Entry, Guard, Object, Ref, Refs, Test


@routine(Ref, POINTER(Guard), Refs, Refs, inline=True)
def _access(k: Builder, guard: Pointer, values: Pointer, args: Pointer) -> Pointer:
    """A new reference to the value that a guard looks at, or null with an exception set."""
    with k.when(guard.accessor == Accessor.ROOT):
        k.ret(cpython.owned(guard.key))
    with k.when(guard.accessor == Accessor.ARGUMENT):
        k.ret(cpython.owned(args[guard.source]))
    source = k.choose(guard.owner.is_null, values[guard.source], guard.owner)
    for accessor, value in (
        (Accessor.CODE, lambda: cpython.owned(cpython.code_of(k, source))),
        (Accessor.ITEM, lambda: cpython.get_item(k, source, guard.key)),
        (Accessor.ATTRIBUTE, lambda: cpython.get_attribute(k, source, guard.key)),
        (Accessor.CELL, lambda: cpython.cell_get(k, source)),
        (Accessor.CALL, lambda: cpython.call(guard.key, source)),
    ):
        with k.when(guard.accessor == accessor):
            k.ret(value())
    with k.when(guard.accessor == Accessor.CONTAINS):
        with k.when((found := cpython.contains(k, source, guard.key)) >= 0):
            k.ret(cpython.new_bool(k, found.astype(i64)))
        k.ret(k.null())
    with k.when((length := cpython.length(k, source)) >= 0):
        k.ret(cpython.new_int(k, length))
    return k.null()


@routine(boolean, POINTER(Guard), Ref, Refs, inline=True)
def _passes(k: Builder, guard: Pointer, value: Pointer, values: Pointer) -> Value:
    with k.when((value.address == guard.expected) & (guard.test != Test.TYPE), likely=True):
        k.ret(True)
    with k.when(guard.test == Test.TYPE):
        k.ret(value.type.address == guard.expected)
    with k.when(guard.test == Test.ALIAS):
        k.ret(value == values[guard.expected])
    with k.when(guard.test == Test.EQUAL):
        cpython.decref(k, answer := cpython.call(guard.compare, value))
        with k.when(answer.is_null):
            cpython.forget_ordinary_error(k)
        k.ret(answer == k.symbol("_Py_TrueStruct", Object))
    passes: Value = guard.test == Test.NONE
    return passes


@routine(boolean, POINTER(Entry), KeyRef, Refs)
def _add_passed(k: Builder, entry: Pointer, key: Pointer, values: Pointer) -> Value:
    """Add the leaves that the guards found, or that the prologue makes of their values."""
    with k.when(entry.prologue.is_null):
        with k.loop(0, entry.passed_count) as at, k.when(~add_leaf(k, key, values[entry.passed[at]])):
            k.ret(False)
        k.ret(True)
    passed = values + entry.guard_count
    with k.loop(0, entry.passed_count) as at:
        passed[at] = values[entry.passed[at]]
    key.values = made = cpython.vectorcall(k, entry.prologue, passed, entry.passed_count, k.null())
    with k.when(made.is_null):
        cpython.forget_ordinary_error(k)
    with k.when(made.is_null | (made == cpython.none(k))):
        k.ret(False)
    added: Value = add_leaves(k, key, made, entry.passed_leaves)
    return added


@routine(boolean, POINTER(Entry), KeyRef, Refs, inline=True)
def guards_hold(k: Builder, entry: Pointer, key: Pointer, args: Pointer) -> Value:
    """A function that reads nothing from outside has one guard, on its own code, which is checked here."""
    first = entry.guards[0]
    with k.when((entry.guard_count == 1) & (first.accessor == Accessor.CODE) & entry.prologue.is_null):
        k.ret(cpython.code_of(k, first.owner).address == first.expected)
    held: Value = _all_hold(k, entry, key, args)
    return held


@routine(boolean, POINTER(Entry), KeyRef, Refs)
def _all_hold(k: Builder, entry: Pointer, key: Pointer, args: Pointer) -> Value:
    """Evaluate an entry's guards in order. Each may read from the value of an earlier one."""
    room, count = Room(k, entry.guard_count + entry.passed_count), k.local(i64, 0)
    cpython.return_if_null(k, room.words, False)
    values = room.words.to(Ref)
    with k.repeat() as loop:
        loop.leave_if(count.value == entry.guard_count)
        guard = entry.guards[count.value]
        values[count.value] = value = _access(k, guard, values, args)
        with k.branch(value.is_null, likely=False) as (failed, found):
            with failed:
                with k.when(~cpython.error_occurred(k).is_null):
                    cpython.forget_ordinary_error(k)
                loop.leave_if((guard.test != Test.FAILS) | ~cpython.error_occurred(k).is_null)
                values[count.value] = cpython.owned(cpython.none(k))
            with found, k.when(~_passes(k, guard, value, values), likely=False):
                cpython.decref(k, value)
                loop.leave()
        count.value += 1
    held = k.local(boolean, count.value == entry.guard_count)
    with k.when(held.value & ((entry.passed_count != 0) | ~entry.prologue.is_null)):
        held.value = _add_passed(k, entry, key, values)
    with k.loop(0, count.value) as number:
        cpython.disown(values[number])
    room.free()
    result: Value = held.value
    return result
