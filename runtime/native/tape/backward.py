"""The backward pass: goes through a tape's entries from the last to the first, and calls their VJPs.

Gradients are kept in a Python dict, by tensor id. The VJPs are Python callables (see `runtime/tapes.py`), so
this code only passes gradients from one to the next, and adds those that meet.
"""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.backend.system import libc
from agog.ir.dtypes import boolean, i64, u8
from agog.runtime.native import cpython
from agog.runtime.native.memory import new_tensor
from agog.runtime.native.runner import Room
from agog.runtime.native.structs import IdSet, Ref, Refs
from agog.runtime.native.tape import id_sets, log
from agog.runtime.native.tape.id_sets import IdSetRef
from agog.runtime.native.tape.log import LogRef


@routine(boolean, LogRef, Ref, IdSetRef)
def _find_active(k: Builder, entries: Pointer, sources: Pointer, active: Pointer) -> int:
    """Activity analysis: collect the ids of the sources, and of all that depends on one."""

    def add(tensor_id: Value) -> None:
        with k.when(~id_sets.add(k, active, tensor_id)):
            k.ret(False)

    with k.loop(0, sources.to(cpython.Tuple).size) as number:
        add(cpython.int_of(sources.to(cpython.Tuple).items[number]))
    with log.each_entry(entries) as entry:
        depends = k.local(boolean, False)
        with k.loop(0, entry.header.input_count) as number:
            depends.value |= id_sets.contains(k, active, entry.inputs[number])
        with k.when(depends.value), k.loop(0, entry.header.output_count) as number:
            add(entry.outputs[number])
    return True


@routine(Ref, Ref, i64, Ref)
def _take(k: Builder, gradients: Pointer, tensor_id: Value, found: Pointer) -> Pointer:
    """Remove a value's gradient, which is now complete, and keep it in `found` if its id is a key there.

    Returns a new reference to it, or to None if there is no gradient. Null means an error.
    """
    cpython.return_if_null(k, key := cpython.new_int(k, tensor_id))
    gradient = cpython.dict_get(k, gradients, key)
    result = cpython.owned(k.choose(gradient.is_null, cpython.none(k), gradient))
    with k.when(~gradient.is_null):
        cpython.dict_delete(k, gradients, key)
        with k.when(~cpython.dict_get(k, found, key).is_null):
            cpython.dict_set(k, found, key, result)  # The key is there, so this cannot fail.
    cpython.disown(key)
    return result


@routine(boolean, Ref, i64, Ref)
def _accumulate(k: Builder, gradients: Pointer, tensor_id: Value, gradient: Pointer) -> Value:
    cpython.return_if_null(k, key := cpython.new_int(k, tensor_id), False)
    earlier, total = cpython.dict_get(k, gradients, key), k.local(Ref, gradient)
    with k.branch(earlier.is_null) as (first, later):
        with first:
            cpython.owned(gradient)
        with later:
            total.value = cpython.add(k, earlier, gradient)
    stored = k.local(boolean, False)
    with k.when(~total.value.is_null):
        stored.value = cpython.dict_set(k, gradients, key, total.value) == 0
        cpython.disown(total.value)
    cpython.disown(key)
    result: Value = stored.value
    return result


@routine(boolean, LogRef, Ref, Refs, i64, Ref)
def _call(
    k: Builder, entries: Pointer, pullback: Pointer, args: Pointer, count: Value, gradients: Pointer
) -> Value:
    function, positions = (pullback.to(cpython.Tuple).items[part] for part in range(2))
    cpython.return_if_null(k, results := cpython.vectorcall(k, function, args, count, k.null()), False)
    entry, succeeded = log.EntryParts(entries, entries.last), k.local(boolean, True)
    with k.loop(0, positions.to(cpython.Tuple).size) as number:
        gradient = results.to(cpython.Tuple).items[number]
        with k.when(succeeded.value & (gradient != cpython.none(k))):
            position = cpython.int_of(positions.to(cpython.Tuple).items[number])
            succeeded.value = _accumulate(k, gradients, entry.inputs[position], gradient)
    cpython.disown(results)
    result: Value = succeeded.value
    return result


@routine(boolean, LogRef, Ref, Ref, IdSetRef)
def _apply_vjp(k: Builder, entries: Pointer, gradients: Pointer, found: Pointer, active: Pointer) -> Value:
    """Take the gradients of the last entry's outputs, call its VJP, and accumulate those of its inputs."""
    entry = log.EntryParts(entries, entries.last)
    inputs, outputs, saved = entry.header.input_count, entry.header.output_count, entry.header.saved_count
    room = Room(k, saved + inputs + 2 * outputs)
    cpython.return_if_null(k, room.words, False)
    args, flags = room.words.to(Ref), (room.words + (saved + outputs)).to(u8)
    first, count = k.local(i64, saved), k.local(i64, saved)  # the arguments that this holds references to
    is_wanted, succeeded = k.local(boolean, False), k.local(boolean, False)
    with k.loop(0, inputs) as number:
        wanted = id_sets.contains(k, active, entry.inputs[number])
        flags[number] = wanted.astype(u8)
        is_wanted.value |= wanted
    with k.repeat() as attempt:
        with k.loop(0, outputs) as number:
            gradient = _take(k, gradients, entry.outputs[number], found)
            attempt.leave_if(gradient.is_null)
            flags[inputs + number], args[count.value] = (gradient != cpython.none(k)).astype(u8), gradient
            count.value += flags[inputs + number].astype(i64)
            with k.when(gradient == cpython.none(k)):
                cpython.disown(gradient)
        with k.when(~is_wanted.value | (count.value == saved)):
            succeeded.value = True
            attempt.leave()
        with k.loop(0, saved):
            value = entry.saved[first.value - 1]
            tensor = new_tensor(k, value.spec, value.buffer, value.data)
            attempt.leave_if(tensor.is_null)
            first.value -= 1
            tensor.id, args[first.value] = value.id, tensor
        attempt.leave_if((key := cpython.new_bytes(k, flags, inputs + outputs)).is_null)
        pullback = cpython.get_item(k, entry.header.pullbacks, key)
        cpython.disown(key)
        attempt.leave_if(pullback.is_null)
        succeeded.value = _call(k, entries, pullback, args, count.value, gradients)
        cpython.disown(pullback)
        attempt.leave()
    with k.loop(first.value, count.value) as number:
        cpython.disown(args[number])
    room.free()
    result: Value = succeeded.value
    return result


@routine(boolean, LogRef, Ref, Ref, Ref)
def walk(k: Builder, entries: Pointer, gradients: Pointer, sources: Pointer, found: Pointer) -> Value:
    """Run the backward pass. It consumes `entries`, and frees each one's saved values as it goes."""
    active = id_sets.make_empty(k.array(IdSet, 1))
    succeeded = k.local(boolean, _find_active(k, entries, sources, active))
    with k.repeat() as loop:
        loop.leave_if(~succeeded.value | (entries.size == 0))
        succeeded.value = _apply_vjp(k, entries, gradients, found, active)
        log.pop(k, entries)
        with k.when(succeeded.value):
            succeeded.value = cpython.check_signals(k) == 0
    libc.free(k, active.blocks)
    log.discard(k, entries)
    result: Value = succeeded.value
    return result
