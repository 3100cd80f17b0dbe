"""The kernel of `sort` and `argsort`. Its accesses are the rows, the result and a scratch buffer.

A task sorts a *chunk* of a row in its core's cache. A longer row then takes a stage for each doubling of the
runs. There each task makes one chunk of the output, and finds its inputs by the merge path method. A last
stage restores the ties.
"""

from __future__ import annotations

from ctypes import c_void_p

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.cpu.custom_kernels.schedule import SORTED_CHUNK
from agog.backend.cpu.custom_kernels.sorting import networks
from agog.backend.cpu.custom_kernels.sorting.keys import Keys, restore_ties
from agog.backend.cpu.custom_kernels.sorting.networks import Item
from agog.backend.cpu.nests.tiles import Frame, TaskTile, kernel
from agog.backend.cpu.spec import CustomKernelCode
from agog.backend.custom_kernels.rules import sorts_before
from agog.ir.dtypes import i64

MOST_TO_RANK = 6  # Up to this many elements, comparing all pairs is faster than a network.
SLACK = SORTED_CHUNK // 64  # items after the end of a row, which whole vectors may read and write


def sort(name: str, code: CustomKernelCode) -> Routine:
    def body(k: Builder, frame: Frame) -> None:
        count, step, keys = frame.extras[0], frame.extras[1], Keys(code)
        with frame.tiles() as tile, k.loop(0, tile.rows) as row:
            source, result, spare = (
                frame.base(access).to(of) + (tile.offsets[access] + row * frame.row_strides[access])
                for access, of in enumerate((code.dtype, keys.result, i64))
            )
            with k.branch(count <= MOST_TO_RANK) as (short, long):
                with short:
                    _rank(k, keys, source, step, result, count)
                with long:
                    _merge_sort(frame, tile, keys, source, result, spare)

    return kernel(name, 3, 5, body)


def _rank(k: Builder, keys: Keys, source: Pointer, step: Value, result: Pointer, count: Value) -> None:
    """Place each element by counting those that go before it."""
    with k.loop(0, count) as at:
        x, rank = source[at * step], k.local(i64, 0)
        with k.loop(0, count) as other:
            y = source[other * step]
            rank.value += (other < at).select(~sorts_before(x, y), sorts_before(y, x)).astype(i64)
        result[rank.value] = at if keys.gives_order else x


def _merge_sort(
    frame: Frame, tile: TaskTile, keys: Keys, source: Pointer, result: Pointer, spare: Pointer
) -> None:
    count, step, chunks, stage_tasks, last_merge = (frame.extras[at] for at in range(5))
    k, is_long = frame.k, count > SORTED_CHUNK
    stage, start, length = (k.local(i64, 0) for _ in range(3))
    with k.when(is_long):
        stage.value, start.value = tile.number // stage_tasks, tile.number % chunks * SORTED_CHUNK
    runs = _Runs(k, keys, k.choose(is_long, spare, frame.scratch), count + SLACK)
    chunk = start.value, start.value + tile.columns
    with k.when(stage.value == 0):
        runs.encode(source, step, *chunk)
        length.value = runs.sort(*chunk, count.minimum(SORTED_CHUNK))
    with k.when((stage.value > 0) & (stage.value <= last_merge)):
        length.value = k.constant(i64, SORTED_CHUNK) << stage.value
        runs.merge_part(*chunk, length.value >> 1, count)
    with k.when(stage.value == last_merge):
        runs.decode(result, *chunk, length.value)
    if keys.dtype.is_float:
        with k.when((stage.value == last_merge + is_long.astype(i64)) & (start.value == 0)):
            restore_ties(k, source, step, result, count)


class _Runs:
    """Sorted runs of items, which move between two buffers as they double. Each word has `pitch` places."""

    def __init__(self, k: Builder, keys: Keys, memory: Pointer, pitch: Value) -> None:
        self.k, self.keys, self.memory, self.pitch = k, keys, memory.to(keys.dtype), pitch
        self.lanes = k.lanes(keys.dtype)
        self.unit = 4 // keys.words * self.lanes  # A merge holds two of these in registers.
        self._merge = Routine("merge", None, (c_void_p, c_void_p, *[i64] * 6), self._merge_body)

    def _buffer(self, length: Value) -> Pointer:
        """That of the runs of this length, which is a power of two."""
        return self.memory + (length.leading_zeros() & 1) * self.keys.words * self.pitch

    def _item(self, at: Pointer, lanes: int = 1) -> Item:
        return tuple([at.load(word * self.pitch, lanes) for word in range(self.keys.words)])

    def _load(self, at: Pointer, count: int, valid: Value | None = None) -> list[Item]:
        """The registers of `count` items. Those past the `valid` ones are the greatest."""
        found = [self._item(at + first, self.lanes) for first in range(0, count, self.lanes)]
        if valid is None:
            return found
        masks = [self.k.first(valid - first, self.lanes) for first in range(0, count, self.lanes)]
        return [
            tuple([mask.select(x, self.keys.greatest) for x in item])
            for mask, item in zip(masks, found, strict=True)
        ]

    def _store(self, at: Pointer, registers: list[Item]) -> None:
        for number, item in enumerate(registers):
            for word, x in enumerate(item):
                at.store(word * self.pitch + number * self.lanes, x)

    def encode(self, source: Pointer, step: Value, start: Value, stop: Value) -> None:
        k, target = self.k, self._buffer(self.k.constant(i64, 2 * self.unit))
        whole = (step == 1).select(stop & -self.lanes, start)
        for first, last, lanes in (start, whole, self.lanes), (whole, stop, 1):
            with k.loop(first, last, lanes) as at:
                item = self.keys.encode(source.load(at * step, lanes), k.iota(i64, lanes) + at)
                self._store(target + at, [item])

    def decode(self, result: Pointer, start: Value, stop: Value, length: Value) -> None:
        source, whole = self._buffer(length), stop & -self.lanes
        for first, last, lanes in (start, whole, self.lanes), (whole, stop, 1):
            with self.k.loop(first, last, lanes) as at:
                result.store(at, self.keys.decode(self._item(source + at, lanes)))

    def sort(self, start: Value, stop: Value, least: Value) -> Value:
        """Make runs of at least this length, and return their length."""
        k, block = self.k, 2 * self.unit
        length = k.local(i64, block)
        blocks = self._buffer(length.value)
        with k.loop(start, stop, block) as at:
            self._store(blocks + at, networks.sort(self._load(blocks + at, block, stop - at)))
        with k.repeat() as rounds:
            rounds.leave_if((run := length.value) >= least)
            with k.loop(start, stop, 2 * run) as low:
                middle, high = (low + run).minimum(stop), (low + 2 * run).minimum(stop)
                target = self._buffer(2 * run) + low
                self._merge(k, self._buffer(run), target, self.pitch, low, middle, middle, high, high - low)
            length.value = 2 * run
        found: Value = length.value
        return found

    def merge_part(self, start: Value, stop: Value, run: Value, count: Value) -> None:
        """Write one chunk of the merge of two runs of the length `run`."""
        k, source, low = self.k, self._buffer(run), start & -2 * run
        middle, high = (low + run).minimum(count), (low + 2 * run).minimum(count)
        total = start + middle  # what the positions in the two runs add up to
        first, last = k.local(i64, (total - high).maximum(low)), k.local(i64, start.minimum(middle))
        with k.repeat() as search:
            search.leave_if(first.value >= last.value)
            guess = first.value + last.value >> 1
            is_past = networks.precedes(self._item(source + (total - guess - 1)), self._item(source + guess))
            first.value = is_past.select(first.value, guess + 1)
            last.value = is_past.select(guess, last.value)
        target, second = self._buffer(2 * run) + start, total - first.value
        self._merge(k, source, target, self.pitch, first.value, middle, second, high, stop - start)

    def _merge_body(self, k: Builder, source: Pointer, target: Pointer, pitch: Value, *at: Value) -> None:
        """Write the first `count` items of the merge of two runs, which are given by their bounds.

        Each step takes a unit from the run whose next item is less, and merges it with the unit that was left
        over. The lower half of that is final.
        """
        first, first_end, second, second_end, count = at
        runs, unit = _Runs(k, self.keys, source, pitch), self.unit
        left, right, kept, taken = k.local(i64, first), k.local(i64, second), _Unit(runs), _Unit(runs)

        def take(into: _Unit) -> None:
            i, j = left.value, right.value
            is_less = networks.precedes(runs._item(runs.memory + j), runs._item(runs.memory + i))
            is_right = (i == first_end) | ((j < second_end) & is_less)
            start, end = is_right.select(j, i), is_right.select(second_end, first_end)
            after = (start + unit).minimum(end)
            left.value, right.value = is_right.select(i, after), is_right.select(after, j)
            with k.branch(start + unit <= end, likely=True) as (whole, partial):
                with whole:
                    into.set(runs._load(runs.memory + start, unit))
                with partial:
                    into.set(runs._load(runs.memory + start, unit, end - start))

        take(kept)
        with k.loop(0, count, unit) as done:
            take(taken)
            merged = networks.merge(kept.get(), taken.get())
            runs._store(target.to(self.keys.dtype) + done, merged[: len(merged) // 2])
            kept.set(merged[len(merged) // 2 :])


class _Unit:
    """Local variables for the registers of one unit."""

    def __init__(self, runs: _Runs) -> None:
        self._locals = [
            [runs.k.local(runs.keys.dtype, 0, runs.lanes) for _ in range(runs.keys.words)]
            for _ in range(runs.unit // runs.lanes)
        ]

    def get(self) -> list[Item]:
        return [tuple([word.value for word in words]) for words in self._locals]

    def set(self, registers: list[Item]) -> None:
        for words, item in zip(self._locals, registers, strict=True):
            for word, x in zip(words, item, strict=True):
                word.value = x
