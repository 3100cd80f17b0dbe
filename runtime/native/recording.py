"""The fast path's half of a gradient tape. `runtime/tapes.py` describes the data."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from ctypes import POINTER

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.ir.dtypes import boolean
from agog.runtime.native import api
from agog.runtime.native.memory import StorageRef, id_of
from agog.runtime.native.runner import Leaves
from agog.runtime.native.structs import Mark, Recording, Ref, Refs, Storage, Words


@contextlib.contextmanager
def _each_tape(tapes: Pointer) -> Iterator[list[Pointer]]:
    """Loop over the tapes, giving the entries, the watched ids and the variables of each."""
    with tapes.k.loop(0, tapes.to(api.Tuple).size) as number:
        tape = tapes.to(api.Tuple).items[number].to(api.Tuple)
        yield [tape.items[part] for part in range(3)]


@routine(boolean, Ref, StorageRef)
def is_watched(k: Builder, tapes: Pointer, x: Pointer) -> Value:
    """Whether any tape watches `x`. Those that watch accessed variables start to."""
    api.return_if_null(k, x.id, False)
    found = k.local(boolean, False)
    with _each_tape(tapes) as (_, watched, variables):
        known = api.set_contains(k, watched, x.id) == 1
        starts = ~known & (x.marks & Mark.TRAINABLE != 0) & (variables != api.none(k))
        with k.when(starts):
            api.set_add(k, watched, x.id)
            api.dict_set(k, variables, x.id, x)
        found.value |= known | starts
    result: Value = found.value
    return result


@routine(boolean, POINTER(Recording), Ref, Ref, boolean, Leaves, Words, Refs, Refs, inline=True)
def _append(
    k: Builder,
    recording: Pointer,
    entries: Pointer,
    watched: Pointer,
    is_alone: Value,
    leaves: Pointer,
    inputs: Pointer,
    results: Pointer,
    saved: Pointer,
) -> Value:
    entry = api.new_tuple(k, 1 + recording.input_count + recording.output_count + recording.saved_count)
    api.return_if_null(k, entry, False)
    api.untrack(k, entry)  # Nothing in it can lead back to the tape.
    items, concerns = entry.to(api.Tuple).items, k.local(boolean, False)
    items[0] = api.keep(recording.rule)
    with k.loop(0, recording.input_count) as number:
        input_id, known = leaves[inputs[recording.inputs[number]]].storage.id, k.local(boolean, is_alone)
        with k.when(~is_alone & ~input_id.is_null):  # The key says that some tape watches it.
            known.value = api.set_contains(k, watched, input_id) == 1
        items[1 + number] = api.owned(k.choose(known.value & ~input_id.is_null, input_id, api.none(k)))
        concerns.value |= known.value
    failed = k.local(boolean, False)
    with k.when(concerns.value):
        items += 1 + recording.input_count
        with k.loop(0, recording.output_count) as number:
            output_id = results[recording.outputs[number]].to(Storage).id
            items[number] = api.owned(output_id)
            failed.value |= api.set_add(k, watched, output_id) != 0
        with k.loop(0, recording.saved_count) as number:
            items[recording.output_count + number] = api.keep(saved[number])
        with k.when(~failed.value):
            failed.value = api.list_append(k, entries, entry) != 0
    api.drop(entry)
    succeeded: Value = ~failed.value
    return succeeded


@routine(boolean, POINTER(Recording), Ref, Leaves, Words, Refs, Refs)
def record(
    k: Builder,
    recording: Pointer,
    tapes: Pointer,
    leaves: Pointer,
    inputs: Pointer,
    results: Pointer,
    saved: Pointer,
) -> int:
    """Put a finished call on each tape that watches one of its inputs. False means an exception is set."""
    with k.loop(0, recording.output_count) as number:
        api.return_if_null(k, id_of(k, results[recording.outputs[number]]), False)
    with k.loop(0, recording.saved_count) as number, k.when(recording.saved[number] >= 0):
        original = leaves[inputs[recording.saved[number]]].storage
        with k.when(~original.is_null), k.when(~original.id.is_null):
            saved[number].to(Storage).id = api.owned(original.id)
    with _each_tape(tapes) as (entries, watched, _):
        appended = _append(
            k, recording, entries, watched, tapes.to(api.Tuple).size == 1, leaves, inputs, results, saved
        )
        with k.when(~appended, likely=False):
            k.ret(False)
    return True
