"""Walks a tape backwards. Rules say what to call; this only carries gradients from one call to the next.

`runtime/tapes.py` describes entries and rules.
"""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.ir.dtypes import boolean, i64, u8
from agog.runtime.native import api
from agog.runtime.native.runner import Room
from agog.runtime.native.structs import Ref


class _Entry:
    def __init__(self, entry: Pointer) -> None:
        self.size, self.items = entry.to(api.Tuple).size, entry.to(api.Tuple).items
        rule = self.items[0].to(api.Tuple).items
        self.inputs_end, self.outputs_end, self.pullbacks = api.int_of(rule[0]), api.int_of(rule[1]), rule[2]


@routine(boolean, Ref, Ref)
def _spread(k: Builder, raw_entry: Pointer, varying: Pointer) -> int:
    """If one of an entry's inputs depends on a source, so do its outputs."""
    entry = _Entry(raw_entry)
    with k.loop(1, entry.inputs_end) as at, k.when(api.set_contains(k, varying, entry.items[at]) == 1):
        with k.loop(entry.inputs_end, entry.outputs_end) as output:
            failed = api.set_add(k, varying, entry.items[output]) != 0
            with k.when(failed):
                k.ret(False)
        k.ret(True)
    return True


@routine(boolean, Ref, Ref, Ref)
def _accumulate(k: Builder, gradients: Pointer, value_id: Pointer, gradient: Pointer) -> Value:
    earlier = api.dict_get(k, gradients, value_id)
    with k.when(earlier.is_null):
        k.ret(api.dict_set(k, gradients, value_id, gradient) == 0)
    total = api.add(k, earlier, gradient)
    api.return_if_null(k, total, False)
    stored: Value = api.dict_set(k, gradients, value_id, total) == 0
    api.disown(total)
    return stored


@routine(boolean, Ref, Ref, Ref, Ref)
def _deliver(k: Builder, raw_entry: Pointer, positions: Pointer, results: Pointer, gradients: Pointer) -> int:
    with k.loop(0, positions.to(api.Tuple).size) as number:
        gradient = results.to(api.Tuple).items[number]
        value_id = raw_entry.to(api.Tuple).items[1 + api.int_of(positions.to(api.Tuple).items[number])]
        with k.when(gradient != api.none(k)), k.when(~_accumulate(k, gradients, value_id, gradient)):
            k.ret(False)
    return True


@routine(boolean, Ref, Ref, Ref, Ref)
def _pull(k: Builder, raw_entry: Pointer, gradients: Pointer, sources: Pointer, varying: Pointer) -> Value:
    """Take the gradients of an entry's outputs, and add those of its inputs."""
    entry = _Entry(raw_entry)
    room, saved = Room(k, 2 * entry.size), entry.size - entry.outputs_end
    api.return_if_null(k, room.words, False)
    args, flags = room.words.to(Ref), (room.words + entry.size).to(u8)
    count, is_wanted, succeeded = k.local(i64, saved), k.local(boolean, False), k.local(boolean, True)
    with k.loop(0, saved) as number:
        args[number] = entry.items[entry.outputs_end + number]
    with k.loop(1, entry.inputs_end) as at:
        wanted = api.set_contains(k, varying, entry.items[at]) == 1
        flags[at - 1] = wanted.astype(u8)
        is_wanted.value |= wanted
    with k.loop(entry.inputs_end, entry.outputs_end) as at:
        gradient = api.dict_get(k, gradients, entry.items[at])
        flags[at - 1] = (~gradient.is_null).astype(u8)
        with k.when(~gradient.is_null):
            args[count.value] = api.owned(gradient)
            count.value += 1
            with k.when(api.set_contains(k, sources, entry.items[at]) != 1):
                api.dict_delete(k, gradients, entry.items[at])
    with k.when(is_wanted.value & (count.value > saved)):
        key = api.new_bytes(k, flags, entry.outputs_end - 1)
        pullback, results = k.local(Ref, k.null()), k.local(Ref, k.null())
        with k.when(~key.is_null):
            pullback.value = api.get_item(k, entry.pullbacks, key)
        with k.when(~pullback.value.is_null):
            results.value = api.vectorcall(
                k, pullback.value.to(api.Tuple).items[0], args, count.value, k.null()
            )
        succeeded.value = ~results.value.is_null
        with k.when(succeeded.value):
            succeeded.value = _deliver(
                k, raw_entry, pullback.value.to(api.Tuple).items[1], results.value, gradients
            )
        for reference in key, pullback.value, results.value:
            api.decref(k, reference)
    with k.loop(saved, count.value) as number:
        api.disown(args[number])
    room.free()
    result: Value = succeeded.value
    return result


@routine(boolean, Ref, Ref, Ref)
def walk(k: Builder, entries: Pointer, gradients: Pointer, sources: Pointer) -> Value:
    """`entries` is the caller's own list. Each is dropped from it once it is done, with what it saved."""
    varying, count, items = api.new_set(k, sources), entries.to(api.List).size, entries.to(api.List).items
    api.return_if_null(k, varying, False)
    succeeded = k.local(boolean, True)
    with k.loop(0, count) as number, k.when(succeeded.value):
        succeeded.value = _spread(k, items[number], varying)
    with k.loop(0, count) as number, k.when(succeeded.value):
        succeeded.value = _pull(k, items[count - 1 - number], gradients, sources, varying)
        api.list_replace(k, entries, count - 1 - number, api.owned(api.none(k)))
        with k.when(succeeded.value):
            succeeded.value = api.check_signals(k) == 0
    api.decref(k, varying)
    result: Value = succeeded.value
    return result
