"""Emits the parallel prefix scan behind cumulative sums, cumulative products and linear recurrences.

Each thread first learns the value that precedes its own elements, by joining the summaries of all that comes
before. It then accumulates its elements serially.
"""

from __future__ import annotations

from collections.abc import Sequence

from agog.backend.builder import Builder, Pointer, Value, gpu
from agog.backend.cuda.custom_kernels.spec import ITEMS, SUMMARY_WORDS, ScanCode
from agog.backend.cuda.custom_kernels.summaries import Algebra, Summary, algebra
from agog.backend.cuda.custom_kernels.thread_groups import SharedTile, ThreadGroup
from agog.backend.cuda.launch import THREADS, WARP
from agog.backend.cuda.params import ParamReader
from agog.backend.custom_kernels.rules import RECURRENCES
from agog.ir.dtypes import boolean, i32, i64


class _GrowingSummary:
    """A summary in local variables, to which others are joined. It has a flag for being empty, because a
    linear recurrence has no neutral summary.
    """

    def __init__(self, k: Builder, rules: Algebra, summary: Summary, is_empty: Value | bool = False) -> None:
        self._rules, self._fields = rules, [k.local(x.dtype, x) for x in summary]
        self.is_empty = k.local(boolean, is_empty)

    @property
    def value(self) -> Summary:
        return [field.value for field in self._fields]

    @value.setter
    def value(self, summary: Summary) -> None:
        self.is_empty.value = False
        for field, x in zip(self._fields, summary, strict=True):
            field.value = x

    def append(self, later: Summary) -> None:
        joined = self._rules.join(self.value, later)
        self.value = [self.is_empty.value.select(x, y) for x, y in zip(later, joined, strict=True)]

    def prepend(self, earlier: Summary) -> None:
        self.value = self._rules.join(earlier, self.value)


class _Summaries:
    """An array of summaries whose fields have the dtypes of the `example`'s. Each field takes 64 bits."""

    def __init__(self, data: Pointer, example: Summary, width: int = SUMMARY_WORDS) -> None:
        self._data, self._dtypes, self._width = data, [x.dtype for x in example], width

    @classmethod
    def shared(cls, k: Builder, example: Summary, count: int) -> _Summaries:
        return cls(gpu.shared_array(k, i64, count * len(example)), example, len(example))

    def _places(self, index: Value) -> list[Pointer]:
        return [(self._data + (index * self._width + at)).to(dtype) for at, dtype in enumerate(self._dtypes)]

    def __getitem__(self, index: Value) -> Summary:
        return [place.load() for place in self._places(index)]

    def __setitem__(self, index: Value, summary: Summary) -> None:
        for place, x in zip(self._places(index), summary, strict=True):
            place[0] = x


class _Chunk:
    """The elements `begin` to `end` of a line. `carry` summarises all that comes before the current
    element."""

    def __init__(self, k: Builder, params: ParamReader, code: ScanCode) -> None:
        self.k, self.code, self.rule = k, code, RECURRENCES[code.primitive]
        self.rules, self.initial = algebra(code.primitive, code.dtype), self.rule.start(k, code.dtype)
        accesses = self.rule.arity + 1
        bases, self._steps = [params.pointer(code.dtype) for _ in range(accesses)], params.numbers(accesses)
        lines, (length, span) = params.space(code.rank, accesses), params.numbers(2)
        self.number, self._lines = gpu.block_index(k, "y"), lines.size
        self.begin = self.number * span
        self.end = (self.begin + span).minimum(length)
        self.carry = _GrowingSummary(
            k, self.rules, self.rules.of_total(self.initial), is_empty=self.number != 0
        )
        self._summaries = _Summaries(params.pointer(i64), self.carry.value)
        self.group = ThreadGroup(k, k.constant(i64, 0) if code.is_serial else params.number(), lines.size)
        self._starts = [base + at for base, at in zip(bases, lines.offsets(self.group.task), strict=True)]

    def load(self, place: Value) -> list[Value]:
        """The element of each operand. Past the end the last one repeats, which affects only results that are
        not stored.
        """
        place = place.minimum(self.end - 1)
        return [start.load(place * step) for start, step in zip(self._starts[:-1], self._steps, strict=False)]

    def store(self, place: Value, total: Value) -> None:
        with self.k.when(self.group.is_active & (place < self.end)):
            self._starts[-1][place * self._steps[-1]] = total

    def summary_of(self, element: Sequence[Value]) -> Summary:
        return self.rules.of_element(*(x.astype(self.initial.dtype) for x in element))

    def totals(self, total: Value, elements: Sequence[Sequence[Value]]) -> list[Value]:
        return [total := self.rule.step(total, *(x.astype(total.dtype) for x in each)) for each in elements]

    def earlier(self, number: Value) -> Summary:
        """The summary of another chunk of the line."""
        return self._summaries[number * self._lines + self.group.task]

    def publish(self) -> None:
        with self.k.when(self.group.is_active & (self.group.member == 0)):
            self._summaries[self.number * self._lines + self.group.task] = self.carry.value


def _serial_scan(k: Builder, chunk: _Chunk) -> None:
    """Loads go ITEMS at a time, so that they are in flight together."""
    with k.when(~chunk.group.is_active):
        k.ret()
    if chunk.code.summarises:
        with k.loop(chunk.begin, chunk.end, ITEMS) as first:
            for element in [chunk.load(first + item) for item in range(ITEMS)]:
                chunk.carry.append(chunk.summary_of(element))
        chunk.publish()
        return
    with k.loop(0, chunk.number) as number:
        chunk.carry.append(chunk.earlier(number))
    total = k.local(chunk.initial.dtype, chunk.rules.total(chunk.carry.value))
    with k.loop(chunk.begin, chunk.end, ITEMS) as first:
        totals = chunk.totals(total.value, [chunk.load(first + item) for item in range(ITEMS)])
        for item, each in enumerate(totals):
            chunk.store(first + item, each.astype(chunk.code.dtype))
        total.value = totals[-1]


class _GroupScan:
    def __init__(self, k: Builder, chunk: _Chunk) -> None:
        self.k, self.chunk, self.group, self.carry = k, chunk, chunk.group, chunk.carry
        self._tiles = [SharedTile(k, chunk.code.dtype) for _ in range(chunk.rule.arity)]
        self._warps = _Summaries.shared(k, self.carry.value, THREADS // WARP)
        self._threads = _Summaries.shared(k, self.carry.value, THREADS)

    def emit(self) -> None:
        k, chunk, group = self.k, self.chunk, self.group
        if not chunk.code.summarises:
            with k.loop(0, chunk.number, THREADS) as first:  # A line that is cut has a whole block.
                last = (chunk.number - first).minimum(THREADS).astype(i32) - 1
                self._advance([chunk.earlier(first + group.member.minimum(last).astype(i64))], last)
        with k.loop(chunk.begin, chunk.end, group.size.astype(i64) * ITEMS) as first:
            stripes = [(first + at.astype(i64), group.first_slot + at) for at in group.stripes()]
            for slot, element in [(slot, chunk.load(place)) for place, slot in stripes]:
                for tile, x in zip(self._tiles, element, strict=True):
                    tile[slot] = x
            gpu.barrier(k)
            elements = list(zip(*(tile.own for tile in self._tiles), strict=True))
            before = self._advance(list(map(chunk.summary_of, elements)), group.size - 1)
            if not chunk.code.summarises:
                totals = chunk.totals(chunk.rules.total(before), elements)
                self._tiles[0].own = [total.astype(chunk.code.dtype) for total in totals]
                gpu.barrier(k)
                for place, slot in stripes:
                    chunk.store(place, self._tiles[0][slot])
        if chunk.code.summarises:
            chunk.publish()

    def _advance(self, summaries: Sequence[Summary], last: Value) -> Summary:
        """Scan the threads' summaries across the group, and add those of threads up to `last` to the carry.
        Returns the summary of all that precedes this thread's.
        """
        k, group, carry = self.k, self.group, self.carry
        is_first, lane, warp = group.member == 0, group.member & WARP - 1, group.thread // WARP
        own = _GrowingSummary(k, self.chunk.rules, carry.value, is_empty=~is_first | carry.is_empty.value)
        for summary in summaries:
            own.append(summary)
        for bit in range(WARP.bit_length() - 1):
            earlier = [gpu.shuffle(x, 1 << bit, "up") for x in own.value]
            with k.when(lane >= 1 << bit):
                own.prepend(earlier)
        with k.when(lane == WARP - 1):
            self._warps[warp] = own.value
        gpu.barrier(k)
        with k.loop(0, (group.member // WARP).astype(i64)) as back:
            own.prepend(self._warps[warp - 1 - back.astype(i32)])
        self._threads[group.thread] = own.value
        gpu.barrier(k)
        previous = self._threads[(group.thread - 1).maximum(0)]
        before = [is_first.select(x, y) for x, y in zip(carry.value, previous, strict=True)]
        carry.value = self._threads[group.thread - group.member + last]
        return before


def emit_scan(k: Builder, params: ParamReader, code: ScanCode) -> None:
    chunk = _Chunk(k, params, code)
    if code.is_serial:
        _serial_scan(k, chunk)
    else:
        _GroupScan(k, chunk).emit()
