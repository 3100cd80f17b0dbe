"""Emits `sort` and `argsort`, as a merge sort. One kernel sorts runs in shared memory, and another merges
pairs of runs.

Merges use the merge path method: each thread bisects to find where its part of the output begins in the two
runs, so all have the same work whatever the keys are.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from agog.backend.builder import Builder, Value, gpu
from agog.backend.cuda.custom_kernels.spec import ITEMS, TILE, MergeCode, SortCode
from agog.backend.cuda.custom_kernels.thread_groups import SharedTile, ThreadGroup
from agog.backend.cuda.launch import THREADS
from agog.backend.cuda.params import ParamReader
from agog.backend.custom_kernels.rules import sorts_before
from agog.ir.dtypes import DType, boolean, i32, i64


class _Runs(NamedTuple):
    """Two sorted runs that meet at `middle`."""

    begin: Value
    middle: Value
    end: Value


def _greatest(dtype: DType) -> float:
    """The key that pads a run. Since the sort is stable, it stays behind every real key."""
    return math.nan if dtype.is_float else True if dtype is boolean else int(np.iinfo(dtype.name).max)


def _from_first_run(k: Builder, key: Callable[[Value], Value], runs: _Runs, count: Value) -> Value:
    """How many of the first `count` keys of the merged output come from the first run."""
    low = k.local(count.dtype, (count - (runs.end - runs.middle)).maximum(0))
    high = k.local(count.dtype, count.minimum(runs.middle - runs.begin))
    with k.repeat() as search:
        search.leave_if(low.value >= high.value)
        guess = low.value + high.value >> 1
        is_overtaken = sorts_before(key(runs.middle + count - 1 - guess), key(runs.begin + guess))
        low.value = is_overtaken.select(low.value, guess + 1)
        high.value = is_overtaken.select(guess, high.value)
    found: Value = low.value
    return found


def _merge(k: Builder, keys: SharedTile, runs: _Runs, skipped: Value) -> tuple[list[Value], list[Value]]:
    """ITEMS keys of the merged output, from position `skipped` on, and the slots that they come from."""
    taken, last = _from_first_run(k, keys.__getitem__, runs, skipped), runs.end - 1
    left, right = runs.begin + taken, runs.middle + skipped - taken
    left_key, right_key = keys[left.minimum(last)], keys[right.minimum(last)]
    merged, slots = [], []
    for _ in range(ITEMS):
        is_right = (left >= runs.middle) | ((right < runs.end) & sorts_before(right_key, left_key))
        merged.append(is_right.select(right_key, left_key))
        slots.append(slot := is_right.select(right, left))
        following = keys[(slot + 1).minimum(last)]
        left, left_key = is_right.select(left, slot + 1), is_right.select(left_key, following)
        right, right_key = is_right.select(slot + 1, right), is_right.select(following, right_key)
    return merged, slots


def _sort_in_registers(keys: list[Value], order: list[Value]) -> None:
    """An odd-even transposition sort. Only neighbours are swapped, which keeps it stable."""
    for turn in range(ITEMS):
        for at in range(turn % 2, ITEMS - 1, 2):
            is_wrong = sorts_before(keys[at + 1], keys[at])
            for values in keys, order:
                a, b = values[at : at + 2]
                values[at : at + 2] = is_wrong.select(b, a), is_wrong.select(a, b)


def emit_sort(k: Builder, params: ParamReader, code: SortCode) -> None:
    """A group sorts one run, which is padded to ITEMS keys for each member."""
    source, step = params.pointer(code.dtype), params.number()
    order_out, keys_out = params.pointer(i64), params.pointer(code.dtype)
    tasks, length = params.space(code.rank, 3), params.number()
    group, keys, order = (
        ThreadGroup(k, params.number(), tasks.size),
        SharedTile(k, code.dtype),
        SharedTile(k, i32),
    )
    source_at, target_at, column = tasks.offsets(group.task)
    count = length - column
    stripes = [(at.astype(i64), group.first_slot + at) for at in group.stripes()]

    for place, slot in stripes:
        key = source.load(source_at + place.minimum(count - 1) * step)
        keys[slot] = (place < count).select(key, _greatest(code.dtype))
    gpu.barrier(k)
    own_keys, own_order = keys.own, [group.member * ITEMS + item for item in range(ITEMS)]
    _sort_in_registers(own_keys, own_order)
    keys.own, order.own = own_keys, own_order
    gpu.barrier(k)
    with k.loop(0, group.bits.astype(i64)) as level:
        width, first = k.constant(i32, ITEMS) << level.astype(i32), group.thread * ITEMS
        begin = first & -2 * width
        merged, slots = _merge(k, keys, _Runs(begin, begin + width, begin + 2 * width), first - begin)
        moved = [order[slot] for slot in slots]
        gpu.barrier(k)
        keys.own, order.own = merged, moved
        gpu.barrier(k)
    for place, slot in stripes:
        with k.when(group.is_active & (place < count)):
            order_out[target_at + place] = column + order[slot].astype(i64)
            if code.keeps_keys:
                keys_out[target_at + place] = keys[slot]


def emit_merge(k: Builder, params: ParamReader, code: MergeCode) -> None:
    """A block makes one tile of a merge, from the parts of the two runs that it brings to shared memory."""
    buffers = [params.pointer(dtype) for dtype in (i64, code.dtype) * 2]
    (row, tile), (length, width) = params.divisor().divmod(gpu.block_index(k)), params.numbers(2)
    order_in, keys_in, order_out, keys_out = (buffer + row * length for buffer in buffers)
    thread, first = gpu.thread_index(k), tile * TILE
    begin, count = first & -2 * width, (length - first).minimum(TILE).astype(i32)
    runs = _Runs(begin, (begin + width).minimum(length), (begin + 2 * width).minimum(length))

    cuts = gpu.shared_array(k, i64, 2)
    with k.when(thread < 2):
        cuts[thread] = _from_first_run(k, keys_in.load, runs, first - begin + (thread * count).astype(i64))
    gpu.barrier(k)
    left, right = begin + cuts.load(0), runs.middle + first - begin - cuts.load(0)
    middle = (cuts.load(1) - cuts.load(0)).astype(i32)

    def origin(slot: Value) -> Value:
        return (slot < middle).select(left + slot.astype(i64), right + (slot - middle).astype(i64))

    keys, sources = SharedTile(k, code.dtype), SharedTile(k, i32)
    stripes = [thread + item * THREADS for item in range(ITEMS)]
    for slot in stripes:
        keys[slot] = keys_in[origin(slot.minimum(count - 1))]
    gpu.barrier(k)
    _, sources.own = _merge(k, keys, _Runs(count.constant(0), middle, count), (thread * ITEMS).minimum(count))
    gpu.barrier(k)
    slots = [sources[place.minimum(count - 1)] for place in stripes]
    for place, slot, index in zip(stripes, slots, [order_in[origin(slot)] for slot in slots], strict=True):
        with k.when(place < count):
            (order_out + first)[place], (keys_out + first)[place] = index, keys[slot]
