"""Puts calls on tapes, and keeps the set of tensors that each tape watches.

It also has the tape type's slots for deallocation and for the garbage collector.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_void_p
from typing import TypeAlias

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.backend.system import libc
from agog.ir.dtypes import boolean, i32
from agog.runtime.native import cpython
from agog.runtime.native.memory import StorageRef, free_object, id_of, retain
from agog.runtime.native.structs import LogEntry, Mark, Recording, Ref, Refs, Storage, Tape
from agog.runtime.native.tape import id_sets, log

TapeRef = POINTER(Tape)

Inputs: TypeAlias = Callable[[Value], Pointer]  # the tensor that is a plan's input of this number, or null


@contextlib.contextmanager
def _each_tape(tapes: Pointer) -> Iterator[Pointer]:
    with tapes.k.loop(0, tapes.to(cpython.Tuple).size) as number:
        yield tapes.to(cpython.Tuple).items[number].to(Tape)


@routine(boolean, TapeRef, StorageRef)
def watch(k: Builder, tape: Pointer, x: Pointer) -> Value:
    """False means that MemoryError is set."""
    added: Value = id_sets.add(k, tape.watched, id_of(x))
    with k.when(added & (x.marks != 0)):
        cpython.return_if_null(k, key := cpython.new_int(k, x.id), False)
        stored = cpython.dict_set(k, tape.variables, key, x) == 0
        cpython.decref(k, key)
        k.ret(stored)
    return added


@routine(boolean, Ref, StorageRef)
def is_watched(k: Builder, tapes: Pointer, x: Pointer) -> Value:
    """Whether any tape watches `x`. A tape that watches accessed Variables begins to, if `x` is trainable."""
    found = k.local(boolean, False)
    with k.when(x.id != 0), _each_tape(tapes) as tape:
        known = id_sets.contains(k, tape.watched, x.id)
        found.value |= known
        with k.when(~known & (x.marks & Mark.TRAINABLE != 0) & (tape.watches_accessed != 0)):
            found.value |= watch(k, tape, x)
    result: Value = found.value
    return result


def record(recording: Pointer, tapes: Pointer, inputs: Inputs, results: Pointer, saved: Pointer) -> None:
    """Put a finished call on each tape that watches one of its inputs.

    If memory runs out, the enclosing routine returns False.
    """
    k = recording.k
    counts = recording.input_count, recording.output_count, recording.saved_count
    size = log.entry_size(*counts)
    with _each_tape(tapes) as tape:
        log.reserve(tape.log, size)
        header, concerns = (tape.log.data + tape.log.size).to(LogEntry), k.local(boolean, False)
        header.input_count, header.output_count, header.saved_count = counts
        entry = log.EntryParts(tape.log, tape.log.size)
        with k.loop(0, counts[0]) as number:
            input_id = inputs(recording.inputs[number]).id
            known = id_sets.contains(k, tape.watched, input_id)
            entry.inputs[number] = known.select(input_id, 0)
            concerns.value |= known
        with k.when(concerns.value):
            with k.loop(0, counts[1]) as number:
                entry.outputs[number] = output_id = id_of(results[recording.outputs[number]].to(Storage))
                with k.when(~id_sets.add(k, tape.watched, output_id), likely=False):
                    k.ret(False)
            with k.loop(0, counts[2]) as number:
                _save(entry.saved[number], saved[number].to(Storage), recording.saved[number], inputs)
            header.pullbacks, header.previous = cpython.keep(recording.pullbacks), tape.log.last
            tape.log.last = tape.log.size
            tape.log.size += size


def _save(slot: Pointer, x: Pointer, input_number: Value, inputs: Inputs) -> None:
    """Save a value. One that is an input keeps the input's id, so that an outer tape can differentiate it."""
    k = slot.k
    slot.spec, slot.buffer, slot.data, slot.id = cpython.keep(x.spec), retain(x.buffer), x.data, x.id
    with k.when(input_number >= 0):
        original = inputs(input_number)
        with k.when(~original.is_null):
            slot.id = original.id


@routine(boolean, POINTER(Recording), Ref, Refs, Refs)
def record_tensors(k: Builder, recording: Pointer, tapes: Pointer, inputs: Pointer, results: Pointer) -> int:
    """As `record`, from the tuples of a call's inputs, with None for a scalar, and of its results."""
    given, made = inputs.to(cpython.Tuple), results.to(cpython.Tuple)

    def input_at(number: Value) -> Pointer:
        return k.choose(given.items[number] == cpython.none(k), k.null(Storage), given.items[number])

    record(recording, tapes, input_at, made.items, made.items + (made.size - recording.saved_count))
    return True


@routine(i32, TapeRef)
def clear_tape(k: Builder, tape: Pointer) -> int:
    libc.free(k, tape.watched.blocks)
    id_sets.make_empty(tape.watched)
    log.discard(k, log.taken(tape.log))
    return 0


@routine(i32, TapeRef, c_void_p, c_void_p)
def traverse_tape(k: Builder, tape: Pointer, visit: Pointer, argument: Pointer) -> int:
    def show(x: Pointer) -> None:
        stop = k.call(visit, i32, x, argument)
        with k.when(stop != 0):
            k.ret(stop)

    show(tape.type)
    with log.each_entry(tape.log) as entry:
        show(entry.header.pullbacks)
    return 0


@routine(None, TapeRef)
def destroy_tape(k: Builder, tape: Pointer) -> None:
    cpython.untrack(k, tape)
    clear_tape(k, tape)
    free_object(tape)
