"""The functions by which Python calls the core, and `compile_core`, which makes one object file of it all.

`loader.py` documents each function's arguments. They are not checked, so a wrong one can crash the process.
"""

from __future__ import annotations

from collections.abc import Callable
from ctypes import sizeof

from agog.backend import jit
from agog.backend.builder import Builder, Module, Pointer, Routine, Value
from agog.backend.machine import Machine
from agog.backend.system import libc
from agog.ir.dtypes import boolean, i64
from agog.runtime.native import cpython, holds, memory, parallel_loops, runner, stack, workers
from agog.runtime.native.fast_path import dispatch, modes, ndarrays, numbers, slots, specs, templates
from agog.runtime.native.fast_path.keys import (
    MAX_WORDS,
    add_arguments,
    add_captures,
    drop_leaves,
    new_key,
)
from agog.runtime.native.memory import allocate, new_tensor
from agog.runtime.native.results import Leaf
from agog.runtime.native.structs import (
    CONVERSION_SLOTS,
    FOREIGN,
    IN_PLACE_SLOTS,
    OPERATORS,
    Buffer,
    Callee,
    Object,
    Plan,
    Ref,
    Refs,
    Role,
    Storage,
    Tape,
)
from agog.runtime.native.tape import backward, id_sets, log, recording

_BUILTINS: list[Routine] = []


def _builtin(body: Callable[[Builder, Pointer, Value], Pointer]) -> None:
    """Export `body(k, args, count)` with CPython's METH_FASTCALL convention."""
    _BUILTINS.append(Routine(body.__name__, Ref, (Ref, Refs, i64), lambda k, _, *rest: body(k, *rest)))


@_builtin
def make_thread_keys(k: Builder, *_: Value | Pointer) -> Pointer:
    state = cpython.state(k)
    are_made = libc.new_thread_key(k, state.field("scratch_key"), owns_memory=True)
    for name in "mode_key", "thread_key":
        are_made &= libc.new_thread_key(k, state.field(name))
    return _as_bool(k, are_made)


@_builtin
def reset_pool(k: Builder, *_: Value | Pointer) -> Pointer:
    workers.reset_pool(k, cpython.state(k).workers.wanted)
    return cpython.owned(cpython.none(k))


@_builtin
def alias(k: Builder, args: Pointer, _: Value) -> Pointer:
    x = args[0].to(Storage)
    tensor: Pointer = new_tensor(k, x.spec, x.buffer, x.data)
    return tensor


@_builtin
def intern_spec(k: Builder, args: Pointer, count: Value) -> Pointer:
    room = runner.Room(k, count)
    cpython.return_if_null(k, room.words)
    with k.loop(1, count) as at:
        room.words.to(i64)[at - 1] = cpython.int_of(args[at])
    spec: Pointer = specs.intern_spec(k, args[0], count >> 1, room.words)
    room.free()
    return spec


@_builtin
def become(k: Builder, args: Pointer, _: Value) -> Pointer:
    x, value = args[0].to(Storage), args[1].to(Storage)
    memory.point_at(x, value.spec, value.buffer, value.data)
    return cpython.owned(cpython.none(k))


@_builtin
def replace(k: Builder, args: Pointer, _: Value) -> Pointer:
    x, old, new = (args[number].to(Storage) for number in range(3))
    is_unchanged = x.buffer == old.buffer
    with k.when(is_unchanged):
        memory.point_at(x, new.spec, new.buffer, new.data)
    return _as_bool(k, is_unchanged)


@_builtin
def link(k: Builder, args: Pointer, _: Value) -> Pointer:
    memory.set_base(k, args[0], k.choose(args[1] == cpython.none(k), k.null(), args[1]))
    return cpython.owned(cpython.none(k))


@_builtin
def this_thread(k: Builder, *_: Value | Pointer) -> Pointer:
    number: Pointer = cpython.new_int(k, holds.thread_number(k))
    return number


@_builtin
def take_holds(k: Builder, args: Pointer, count: Value) -> Pointer:
    return _as_bool(k, holds.take(holds.thread_number(k), count, lambda at: args[at].to(Storage)))


@_builtin
def end_holds(k: Builder, args: Pointer, count: Value) -> Pointer:
    holds.let_go(holds.thread_number(k), count, lambda at: args[at].to(Storage))
    return cpython.owned(cpython.none(k))


@_builtin
def base_of(k: Builder, args: Pointer, _: Value) -> Pointer:
    base = memory.live_base(k, args[0]).to(Object)
    return cpython.owned(k.choose(base.is_null, cpython.none(k), base))


@_builtin
def has_siblings(k: Builder, args: Pointer, _: Value) -> Pointer:
    base, branches = k.local(memory.StorageRef, args[0].to(Storage).base.to(Storage)), k.local(boolean, False)
    with k.repeat() as loop:
        loop.leave_if(base.value.is_null)
        branches.value |= base.value.view_count > 1
        loop.leave_if(branches.value & (base.value.refcount != 0))
        base.value = base.value.base.to(Storage)
    return _as_bool(k, ~base.value.is_null)


@_builtin
def borrow(k: Builder, args: Pointer, _: Value) -> Pointer:
    buffer = libc.malloc(k, sizeof(Buffer)).to(Buffer)
    with k.when(buffer.is_null):
        k.ret(cpython.no_memory(k))
    buffer.references, buffer.bytes, buffer.size_class, buffer.capacity = 1, 0, FOREIGN, 0
    buffer.link = cpython.owned(args[1])
    return memory.adopt(k, args[0], buffer, k.pointer(cpython.int_of(args[2])))


@_builtin
def lend(k: Builder, args: Pointer, _: Value) -> Pointer:
    tensor: Pointer = ndarrays.lend(k, args[0])
    return tensor


@_builtin
def expand_array(k: Builder, args: Pointer, _: Value) -> Pointer:
    with k.when(cpython.int_of(args[1]) != Role.STATIC, likely=True):
        tensor = ndarrays.lend(k, args[0])
        with k.when(tensor != cpython.none(k), likely=True):
            k.ret(tensor)
        cpython.disown(tensor)
    return cpython.call(cpython.state(k).expand_numpy, args[0], args[1])


@_builtin
def is_sole_owner(k: Builder, args: Pointer, _: Value) -> Pointer:
    return _as_bool(k, memory.is_sole_owner(args[0].to(Storage)))


@_builtin
def as_array(k: Builder, args: Pointer, _: Value) -> Pointer:
    x, is_plain = args[3].to(Storage), modes.current(k).is_null
    with k.when(is_plain & (x.spec == args[0]) & memory.is_sole_owner(x), likely=True):
        k.ret(ndarrays.give(k, x, args[1]))
    return cpython.call(args[2], args[3])


@_builtin
def show(k: Builder, args: Pointer, _: Value) -> Pointer:
    array: Pointer = ndarrays.show(k, args[0], args[1] == k.symbol("_Py_TrueStruct", Object))
    return array


@_builtin
def read_array(k: Builder, args: Pointer, _: Value) -> Pointer:
    with k.when(modes.may_read(args[0].to(Storage)), likely=True):
        k.ret(ndarrays.show(k, args[0], False))
    return cpython.owned(cpython.none(k))


@_builtin
def read_number(k: Builder, args: Pointer, _: Value) -> Pointer:
    return _or_none(k, numbers.only_element(k, args[0]))


@_builtin
def from_numbers(k: Builder, args: Pointer, _: Value) -> Pointer:
    with k.when(~modes.has_only_tapes(modes.current(k))):
        k.ret(cpython.owned(cpython.none(k)))
    return _or_none(k, numbers.from_numbers(k, args[0], args[1], args[2]))


@_builtin
def owner_of(k: Builder, args: Pointer, _: Value) -> Pointer:
    buffer = args[0].to(Storage).buffer
    return cpython.owned(k.choose(buffer.size_class == FOREIGN, buffer.link.to(Object), cpython.none(k)))


@_builtin
def copy_in(k: Builder, args: Pointer, _: Value) -> Pointer:
    view = k.array(cpython.BufferView, 1)
    with k.when(cpython.get_buffer(k, args[1], view, 0) != 0):
        k.ret(k.null())
    buffer = allocate(k, cpython.state(k).heap, view.bytes)
    with k.when(~buffer.is_null):
        libc.memcpy(k, buffer.data, view.data, view.bytes)
    cpython.release_buffer(k, view)
    cpython.return_if_null(k, buffer)
    return memory.adopt(k, args[0], buffer, buffer.data)


@_builtin
def empty_pool(k: Builder, args: Pointer, _: Value) -> Pointer:
    memory.empty_pool(k, k.pointer(cpython.int_of(args[0])))
    return cpython.owned(cpython.none(k))


@_builtin
def identify(k: Builder, args: Pointer, _: Value) -> Pointer:
    number: Pointer = cpython.new_int(k, memory.id_of(args[0].to(Storage)))
    return number


@_builtin
def set_mode(k: Builder, args: Pointer, _: Value) -> Pointer:
    key = cpython.state(k).mode_key
    old = libc.thread_get(k, key)
    libc.thread_set(k, key, k.null())
    with k.when(args[0] != cpython.none(k)):
        libc.thread_set(k, key, cpython.owned(args[0]))
    cpython.decref(k, old)
    return cpython.owned(cpython.none(k))


@_builtin
def run(k: Builder, args: Pointer, _: Value) -> Pointer:
    plan = k.pointer(cpython.int_of(args[0]), Plan)
    room = runner.Room(k, 3 * plan.input_count)
    cpython.return_if_null(k, room.words)
    inputs, leaves = room.words.to(i64), (room.words + plan.input_count).to(Leaf)
    with k.loop(0, plan.input_count) as number:
        x, leaf = args[3 + number], leaves[number]
        inputs[number], leaf.storage, leaf.word = number, x, args[2].to(cpython.Tuple).items[number].address
        with k.when(cpython.is_exactly(x, "Long")):
            leaf.storage, leaf.word = k.null(), cpython.int_of(x)
    results = k.local(Ref, cpython.new_tuple(k, plan.result_count))
    with k.when(~results.value.is_null):
        items = results.value.to(cpython.Tuple).items
        with k.when(~runner.run_plan(k, plan, leaves, inputs, items, k.pointer(cpython.int_of(args[1])))):
            cpython.decref(k, results.value)
            results.value = k.null()
            with k.when(cpython.error_occurred(k).is_null):
                results.value = cpython.owned(cpython.none(k))
    room.free()
    result: Pointer = results.value
    return result


def _all_have_memory(key: Pointer) -> Value:
    """Whether no tensor in the key is pending or has changed its spec. Only then may it get an entry."""
    k = key.k
    found = k.local(boolean, True)
    with k.loop(0, key.leaf_count) as number, k.when(~key.leaves[number].storage.is_null):
        x = key.leaves[number].storage
        found.value &= ~x.data.is_null & (x.spec.address == key.leaves[number].word)
    result: Value = found.value
    return result


@_builtin
def describe(k: Builder, args: Pointer, count: Value) -> Pointer:
    callee, keywords, captures = args[0], args[1], args[2]
    mode = modes.current(k)
    with k.when(modes.is_slow(k, mode)):
        k.ret(cpython.owned(cpython.none(k)))
    key = new_key(k, mode)
    result = k.local(Ref, cpython.owned(cpython.none(k)))
    with k.repeat() as attempt:
        given = count - 4 - keywords.to(cpython.Tuple).size
        attempt.leave_if(~add_arguments(k, key, callee, args + 4, given, keywords))
        key.number_count = 0
        with k.when(args[3] == k.symbol("_Py_TrueStruct", Object)):
            attempt.leave_if(~templates.generalise(k, key, callee.to(Callee).roles != 0))
        trailer = key.number_count, key.hash, key.length
        attempt.leave_if(~add_captures(k, key, captures))
        attempt.leave_if(~_all_have_memory(key) | (key.length + key.number_count + len(trailer) > MAX_WORDS))
        libc.memcpy(k, key.words + key.length, key.numbers, 8 * key.number_count)
        end = key.length + key.number_count
        for at, word in enumerate(trailer):
            key.words[end + at] = word
        cpython.decref(k, result.value)
        result.value = cpython.new_bytes(k, key.words, 8 * (end + len(trailer)))
        attempt.leave()
    drop_leaves(key)
    with k.when(~cpython.error_occurred(k).is_null):
        cpython.decref(k, result.value)
        k.ret(k.null())
    described: Pointer = result.value
    return described


def _none_unless_failed(k: Builder, succeeded: Value) -> Pointer:
    with k.when(~succeeded):
        k.ret(k.null())
    return cpython.owned(cpython.none(k))


def _or_none(k: Builder, result: Pointer) -> Pointer:
    """The result, or None in place of a null with no exception set."""
    with k.when(~result.is_null, likely=True):
        k.ret(result)
    return _none_unless_failed(k, cpython.error_occurred(k).is_null)


def _as_bool(k: Builder, truth: Value) -> Pointer:
    return cpython.owned(cpython.as_bool(truth))


@_builtin
def watch(k: Builder, args: Pointer, _: Value) -> Pointer:
    return _none_unless_failed(k, recording.watch(k, args[0], args[1]))


@_builtin
def watches(k: Builder, args: Pointer, _: Value) -> Pointer:
    return _as_bool(k, id_sets.contains(k, args[0].to(Tape).watched, args[1].to(Storage).id))


@_builtin
def is_watched(k: Builder, args: Pointer, _: Value) -> Pointer:
    return _as_bool(k, recording.is_watched(k, args[0], args[1]))


@_builtin
def record(k: Builder, args: Pointer, _: Value) -> Pointer:
    how = k.pointer(cpython.int_of(args[0]))
    return _none_unless_failed(k, recording.record_tensors(k, how, args[1], args[2], args[3]))


@_builtin
def clear(k: Builder, args: Pointer, _: Value) -> Pointer:
    recording.clear_tape(k, args[0])
    return cpython.owned(cpython.none(k))


@_builtin
def walk_backward(k: Builder, args: Pointer, _: Value) -> Pointer:
    tape = args[0].to(Tape)
    entries = log.taken(tape.log)
    with k.when(args[1] == k.symbol("_Py_TrueStruct", Object)), k.when(~log.copy(k, entries, tape.log)):
        log.discard(k, entries)
        k.ret(k.null())
    return _none_unless_failed(k, backward.walk(k, entries, args[2], args[3], args[4]))


def compile_core(machine: Machine) -> bytes:
    module = Module(
        machine,
        *_BUILTINS,
        *map(slots.operator_slot, range(len(OPERATORS))),
        *(slots.in_place_slot(at) for at, (name, _, _) in enumerate(OPERATORS) if name in IN_PLACE_SLOTS),
        slots.slot_compare,
        slots.slot_set_item,
        *map(numbers.conversion_slot, CONVERSION_SLOTS),
        numbers.slot_length,
        dispatch.call_callee,
        dispatch.call_converter,
        memory.destroy_storage,
        specs.destroy_spec,
        recording.clear_tape,
        recording.traverse_tape,
        recording.destroy_tape,
        runner.copy_step,
        runner.fill_step,
        runner.subview_step,
        parallel_loops.parallel_loop_step,
        *stack.STEPS,
        runner.mark_clock,
        runner.read_nanoseconds,
    )
    return jit.compile_object(str(module), machine)
