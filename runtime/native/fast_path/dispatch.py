"""The fast path: what runs when an op, a staged function or a tensor's operator is called.

It builds a key from the arguments (`keys.py`), looks that up in the callee's hash table, checks the entry's
limits and guards (`guards.py`), runs its plan (`runner.py`), and records the call on the tapes. A key that
misses is looked up again without its sizes (`templates.py`). If any of that does not apply,
it calls the callee's `_miss` method, which is the slow path.
"""

from __future__ import annotations

from ctypes import POINTER

from agog.backend.builder import Builder, Loop, Operand, Pointer, Value, routine
from agog.ir.dtypes import boolean, i64
from agog.runtime.native import cpython
from agog.runtime.native.fast_path import modes
from agog.runtime.native.fast_path.guards import guards_hold
from agog.runtime.native.fast_path.keys import (
    KeyRef,
    add_arguments,
    add_captures,
    drop_leaves,
    new_key,
)
from agog.runtime.native.fast_path.templates import free_instance, generalise, instantiate
from agog.runtime.native.memory import enlist, link_view, new_tensor
from agog.runtime.native.runner import Room, run_plan
from agog.runtime.native.structs import Callee, Entry, Plan, Ref, Refs, Spec, Storage
from agog.runtime.native.tape.recording import record

EntryRef, CalleeRef = POINTER(Entry), POINTER(Callee)


def _require_words(key: Pointer, entry: Pointer, start: Value | int, search: Loop) -> None:
    """Leave the search unless the key's words from `start` on are the entry's.

    No key is a prefix of another, so if the lengths differ, some word differs before either key ends.
    """
    with key.k.loop(start, key.length) as at:
        search.leave_if(key.words[at] != entry.key[at])


@routine(boolean, EntryRef, KeyRef, Refs, inline=True)
def _serves(k: Builder, entry: Pointer, key: Pointer, args: Pointer) -> int:
    """Whether an entry fits this call. If so, what it captures has been added to the key's leaves."""
    length, leaf_count, hashed = key.length, key.leaf_count, key.hash
    with k.repeat() as search:
        search.leave_if((entry.hash != hashed) | (entry.key_length != length))
        _require_words(key, entry, 0, search)
        with k.loop(0, 3 * entry.limit_count, 3) as at:
            word = key.leaves[entry.limits[at]].word
            search.leave_if((word < entry.limits[at + 1]) | (word > entry.limits[at + 2]))
        with k.repeat() as further:
            with k.when(entry.guard_count != 0):
                further.leave_if(~guards_hold(k, entry, key, args))
            with k.when(~entry.captures.is_null):
                further.leave_if(~add_captures(k, key, entry.captures))
            _require_words(key, entry, length, further)
            with k.when(~entry.template.is_null, likely=False):
                further.leave_if(~instantiate(k, entry, key))
            k.ret(True)
        cpython.decref(k, key.values)
        key.length, key.hash, key.values = length, hashed, k.null()
        drop_leaves(key, leaf_count)
        search.leave()
    return False


@routine(EntryRef, CalleeRef, KeyRef, Refs, inline=True)
def _find(k: Builder, callee: Pointer, key: Pointer, args: Pointer) -> Pointer:
    """The entry for a call, with a reference to its owner; or null."""
    cpython.return_if_null(k, callee.buckets)  # Converting an argument ran Python code, which may empty it.
    entry = k.local(EntryRef, callee.buckets[key.hash >> 40 & callee.bucket_mask])
    cpython.return_if_null(k, entry.value)
    cpython.keep(entry.value.owner)  # Guards run Python code, which may evict it.
    with k.repeat() as loop:
        current = entry.value
        with k.when(_serves(k, current, key, args), likely=True):
            k.ret(current)
        entry.value = k.choose(cpython.error_occurred(k).is_null, current.next, k.null())
        with k.when(~entry.value.is_null):
            cpython.keep(entry.value.owner)
        cpython.drop(current.owner)
        loop.leave_if(entry.value.is_null)
    return k.null()


@routine(boolean, EntryRef, KeyRef, Refs, Refs)
def _record(k: Builder, entry: Pointer, key: Pointer, results: Pointer, saved: Pointer) -> int:
    leaves, inputs = key.leaves, entry.inputs
    record(entry.recording, key.tapes, lambda number: leaves[inputs[number]].storage, results, saved)
    return True


@routine(Ref, EntryRef, KeyRef, inline=True)
def _run(k: Builder, entry: Pointer, key: Pointer) -> Pointer:
    """Run an entry's plan, record it, and return the call's result, or null."""
    chosen = k.local(POINTER(Plan), entry.plan)
    with k.when(chosen.value.is_null, likely=False):
        chosen.value = key.instance + entry.template.plan
    plan, count = chosen.value, chosen.value.result_count
    room, returned = Room(k, 1 + count), k.local(Ref, k.null())
    cpython.return_if_null(k, room.words)
    results = room.words.to(Ref) + 1
    with k.when(run_plan(k, plan, key.leaves, entry.inputs, results, k.null()), likely=True):
        with k.loop(0, 2 * entry.view_count, 2) as at:
            base = key.leaves[entry.inputs[entry.views[at + 1]]].storage
            link_view(results[entry.views[at]].to(Storage), base)
        visible, recorded = k.local(i64, count), k.local(boolean, True)
        with k.when(~entry.recording.is_null):
            visible.value -= entry.recording.saved_count
            saved = results + visible.value
            recorded.value = _record(k, entry, key, results, saved)
        with k.when(recorded.value, likely=True), k.branch(entry.rebuild.is_null) as (single, tree):
            with single:
                returned.value = cpython.keep(results[0])
            with tree:
                results[-1], before = key.values, (~key.values.is_null).astype(i64)
                given = results + (0 - before), before + visible.value
                returned.value = cpython.vectorcall(k, entry.rebuild, *given, k.null())
        with k.loop(0, count) as number:
            cpython.drop(results[number])
    room.free()
    result: Pointer = returned.value
    return result


@routine(Ref, CalleeRef, Refs, i64, Ref)
def _try_fast_path(k: Builder, callee: Pointer, args: Pointer, count: Value, keywords: Pointer) -> Pointer:
    """The call's result. Null with no exception set is a miss.

    It is a function of its own so that the key, which is large, leaves the stack before a slow path runs.
    """
    mode = modes.current(k)
    with k.when(modes.is_slow(k, mode) | callee.buckets.is_null, likely=False):
        k.ret(k.null())
    key, result = new_key(k, mode), k.local(Ref, k.null())
    with k.when(~mode.is_null):
        cpython.keep(mode)
    with k.when(add_arguments(k, key, callee, args, count, keywords), likely=True):
        is_general = k.local(boolean, False)
        with k.repeat() as search:
            search.leave_if(~(entry := _find(k, callee, key, args)).is_null)
            search.leave_if(is_general.value | ~cpython.error_occurred(k).is_null)
            search.leave_if(~generalise(k, key, callee.roles != 0))
            is_general.value = True
        with k.when(~entry.is_null, likely=True):
            result.value = _run(k, entry, key)
            with k.when(entry.plan.is_null, likely=False):
                free_instance(k, entry.template, key.instance)
            with k.when(~key.values.is_null):
                cpython.decref(k, key.values)
            cpython.drop(entry.owner)
    drop_leaves(key)
    with k.when(~mode.is_null):
        cpython.drop(mode)
    returned: Pointer = result.value
    return returned


@routine(Ref, CalleeRef, Refs, i64, Ref, Ref)
def _miss(
    k: Builder, callee: Pointer, args: Pointer, count: Value, keywords: Pointer, name: Pointer
) -> Pointer:
    with k.when(~cpython.error_occurred(k).is_null):
        k.ret(k.null())
    slow_path = cpython.get_attribute(k, callee, name)
    cpython.return_if_null(k, slow_path)
    result: Pointer = cpython.vectorcall(k, slow_path, args, count, keywords)
    cpython.decref(k, slow_path)
    return result


def dispatch(
    k: Builder, callee: Pointer, args: Pointer, count: Operand, keywords: Pointer, miss: Pointer
) -> Pointer:
    result: Pointer = _try_fast_path(k, callee, args, count, keywords)
    with k.when(result.is_null, likely=False):
        k.ret(_miss(k, callee, args, count, keywords, miss))
    return result


@routine(Ref, CalleeRef, Refs, i64, Ref)
def call_callee(
    k: Builder, callee: Pointer, args: Pointer, flagged_count: Value, keywords: Pointer
) -> Pointer:
    """The vectorcall function of every `Callee`."""
    return dispatch(k, callee, args, flagged_count & (1 << 63) - 1, keywords, cpython.state(k).miss_name)


@routine(Ref, CalleeRef, Refs, i64, Ref)
def call_converter(
    k: Builder, callee: Pointer, args: Pointer, flagged_count: Value, keywords: Pointer
) -> Pointer:
    """The vectorcall function of `ag.asarray`. A lone tensor on the host needs no key and no plan."""
    state, count = cpython.state(k), flagged_count & (1 << 63) - 1
    with k.when((count == 1) & keywords.is_null), k.when(args[0].type == state.tensor_type):
        x = args[0].to(Storage)
        is_unobserved = modes.current(k).is_null & (state.is_all_slow == 0)
        with k.when(is_unobserved & ~x.spec.is_null), k.when(x.spec.to(Spec).element_code != 0):
            cpython.return_if_null(k, twin := new_tensor(k, x.spec, x.buffer, x.data))
            enlist(twin)
            k.ret(twin)
    result: Pointer = _miss(k, callee, args, count, keywords, state.miss_name)
    return result
