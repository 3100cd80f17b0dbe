"""The loops of nests that reduce: along the columns of each row, or across the rows of each column.

A long reduction with few results is cut into *chunks*, which are tasks. Each sweep is then a *phase* of the
launch: a task leaves its chunk's totals in scratch memory, which the phases share, and the later phases
combine those in order. The results that are not swept come last and alone, since one may replace an operand.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.cpu.nests.elements import Position
from agog.backend.cpu.nests.loops import Loops
from agog.backend.cpu.nests.tiles import Frame, Tile, kernel
from agog.backend.cpu.spec import MOST_COLUMNS, MOST_ROWS, MOST_SHARING, Reducing
from agog.backend.nests.spec import INNER, OUTER, LoopCode, Node
from agog.backend.nests.sweeps import Sweep
from agog.backend.scalar import RULES
from agog.ir import ops
from agog.ir.dtypes import i64


def reduction_kernel(name: str, code: LoopCode) -> Routine:
    loops = _Along if code.order == "along" else _Across
    return kernel(name, len(code.accesses), code.words, lambda k, frame: loops(k, frame, code).emit())


class _Total:
    """How one reduction combines its terms, and where its chunks leave their totals."""

    def __init__(self, node: Node, shared: Pointer) -> None:
        assert node.by is not None
        self.term, self.result_dtype = node.operands[0], node.dtype
        self.combine, self.identity = RULES[node.by.combine], node.by.identity(node.dtype)
        self.dtype = node.by.accumulator(node.dtype)
        self.is_extreme = self.dtype.is_float and not node.by.rounds
        self.plain = Value.maximum if node.by is ops.reduce_max else Value.minimum
        self._shared = shared

    def shared(self, place: Value) -> Pointer:
        return (self._shared + place * MOST_COLUMNS).to(self.dtype)


class _Running:
    """A total in registers. A maximum keeps NaNs apart, so that each step waits for one instruction only."""

    def __init__(self, k: Builder, total: _Total, start: Value) -> None:
        self._total, self._lanes = total, k.local(total.dtype, start, start.lanes)
        self._nans = k.local(total.dtype, 0, start.lanes) if total.is_extreme else None

    def take(self, term: Value) -> None:
        term, total = term.astype(self._total.dtype), self._total
        self._lanes.value = (total.combine if self._nans is None else total.plain)(term, self._lanes.value)
        if self._nans is not None:
            self._nans.value = (term != term).select(term, self._nans.value)

    @property
    def value(self) -> Value:
        lanes: Value = self._lanes.value
        if self._nans is None:
            return lanes
        nans: Value = self._nans.value
        return (nans != nans).select(nans, lanes)

    def across(self) -> Value:
        """The total of the lanes."""
        total = self._total
        lanes: Value = self._lanes.value
        if self._nans is None:
            return lanes.reduce(total.combine)
        nans: Value = self._nans.value
        return (nans != nans).any().select(math.nan, lanes.reduce(total.plain))


class _Reduction(Loops):
    def __init__(self, k: Builder, frame: Frame, code: LoopCode) -> None:
        super().__init__(k, frame, code)
        first = code.words - len(Reducing._fields)
        self.how: Reducing[Value] = Reducing(*(frame.extras[at] for at in range(first, code.words)))
        numbers = [number for number, node in enumerate(code.nodes) if node.by]
        self.totals = {
            number: _Total(code.nodes[number], frame.scratch.to(i64) + at * MOST_SHARING * MOST_COLUMNS)
            for at, number in enumerate(numbers)
        }

    def cover(self, tile: Tile, corner: Position) -> None:
        k, how = self.k, self.how
        phase, place, chunk = (k.local(i64, 0) for _ in range(3))
        self.is_cut = how.chunks > 1
        with k.when(self.is_cut, likely=False):
            phase.value, place.value = tile.number // how.phase_tasks, tile.number % how.phase_tasks
            chunk.value = place.value // how.spacing % how.chunks
        self.phase, self.place, self.chunk = phase.value, place.value, chunk.value
        with k.repeat() as self.task:
            self.task.leave_if((self.phase == len(self.plan.phases)) & (self.chunk != 0))
            self.reduce(tile, corner)
            self.task.leave()

    def reduce(self, tile: Tile, corner: Position) -> None:
        raise NotImplementedError

    def is_due(self, sweep: Sweep) -> Value:
        """Whether this task runs the sweep. If not, an earlier phase has."""
        return ~self.is_cut | (self.phase == self.plan.phases.index(sweep))

    @contextlib.contextmanager
    def each_chunk(self) -> Iterator[Value]:
        """Loop over the places of the tasks that share this one's results."""
        with self.k.loop(0, self.how.chunks) as chunk:
            yield self.place + (chunk - self.chunk) * self.how.spacing

    @contextlib.contextmanager
    def deep_axes(self, at: Position) -> Iterator[Position]:
        if not self.code.is_deep:
            yield at
            return
        axes = self.frame.outer_axes + self.how.skipped
        with self.k.loop(0, self.how.deep_count) as position:
            yield at.at(self.frame.advance(at.offsets, position, axes, self.how.deep_rank))


class _Along(_Reduction):
    """Each sweep takes a band of rows, which is still in the cache for the next. The rows do not wait for
    one another, so the processor overlaps the ends of short ones. Their totals wait on the stack."""

    def reduce(self, tile: Tile, corner: Position) -> None:
        k, plan = self.k, self.plan
        stages = [[sweep] for sweep in plan.sweeps]
        if len(stages) > 1 and plan.sweeps[-1] not in plan.phases:
            stages[-2:] = [plan.sweeps[-2:]]
        held: dict[int, Pointer] = {}

        def row(stage: list[Sweep], at: Position, place: Value) -> None:
            at.values.update((number, values[place]) for number, values in held.items())
            known = set(at.values)
            for sweep in stage:
                self.elements.compute(sweep.before, at)
                if sweep in plan.phases:
                    self._sweep(sweep, at, tile.columns)
            if stage is stages[-1]:
                self.elements.store_results(plan.outer_results, at)
                return
            for number in sorted(at.values.keys() - known):
                held[number] = k.array(at.values[number].dtype, MOST_ROWS)
                held[number][place] = at.values[number]

        band = self.how.band if len(stages) > 1 else tile.rows
        with k.loop(0, tile.rows, band) as top:
            start, count = corner.moved(top, list(self.frame.row_strides)), (tile.rows - top).minimum(band)
            for stage in stages:
                self.rows(start, 0, count, functools.partial(row, stage))

    def _sweep(self, sweep: Sweep, outer: Position, length: Value) -> None:
        k, totals = self.k, {number: self.totals[number] for number in sweep.reductions}
        running = [_Running(k, x, k.constant(x.dtype, x.identity, self.lanes)) for x in totals.values()]
        pairs = list(zip(totals.values(), running, strict=True))

        def step(at: Position, _: Value) -> None:
            if at.count is None:
                self._fetch_next_band(sweep, at)
            self.step(sweep, at)
            for total, lanes in pairs:
                term = at.values[total.term]
                if at.count is not None:
                    term = k.first(at.count, at.lanes).select(term, total.identity)
                    term = term.shuffle(range(self.lanes), term.constant(total.identity))
                lanes.take(term)

        with k.when(self.is_due(sweep), likely=True), self.deep_axes(outer) as start:
            self.columns(start, length, step)
        with k.when(self.is_cut, likely=False):
            with k.when(self.is_due(sweep)):
                for total, lanes in pairs:
                    total.shared(self.place).store(0, lanes.value)
                self.task.leave()
            with self.each_chunk() as place:
                for total, lanes in pairs:
                    lanes.take(total.shared(place).load(0, self.lanes))
        for number, (total, lanes) in zip(totals, pairs, strict=True):
            outer.values[number] = lanes.across().astype(total.result_dtype)

    def _fetch_next_band(self, sweep: Sweep, at: Position) -> None:
        """The second sweep finds its rows in the cache, which leaves the memory idle."""
        if sweep not in self.plan.phases[1:2]:
            return
        for number, access in enumerate(self.code.accesses):
            is_index = self.elements.is_index(number)
            if (access.level, access.step) == (INNER, "unit") and not is_index:
                ahead = self.elements.bases[number] + (
                    at.offsets[number] + self.how.band * self.frame.row_strides[number]
                )
                for lane in range(0, at.lanes, 64 // access.dtype.itemsize):
                    (ahead + lane).prefetch()


class _Across(_Reduction):
    """A band of rows at a time over all the tile's columns, so that memory is read in long runs. The totals
    wait on the stack, and what depends on them alone is computed again for each band."""

    def reduce(self, tile: Tile, corner: Position) -> None:
        self._held: dict[int, Pointer] = {}
        for sweep in self.plan.phases:
            self._sweep(sweep, tile, corner)
        checks = [
            number
            for sweep in self.plan.sweeps
            for number in sweep.before
            if self.code.nodes[number].primitive is ops.check_index
        ]

        def finish(at: Position, column: Value) -> None:
            self._recall([*checks, *(self.code.results[x] for x in self.plan.outer_results)], at, column)
            self.elements.store_results(self.plan.outer_results, at)

        if checks or self.plan.outer_results:
            self.columns(corner, tile.columns, finish)

    def _recall(self, wanted: Sequence[int], at: Position, column: Value) -> None:
        """Find those of the nodes, and of what they are made from, that are the same in every row."""
        needed = set(wanted)
        for number in reversed(range(len(self.code.nodes))):
            if number in needed and number not in self._held:
                needed.update(self.code.nodes[number].operands)
        for number in sorted(needed):
            if number in self._held:
                at.values[number] = (
                    self._held[number].load(column, at.lanes).astype(self.code.nodes[number].dtype)
                )
            elif self.plan.levels[number] == OUTER:
                self.elements.compute([number], at)

    def _sweep(self, sweep: Sweep, tile: Tile, corner: Position) -> None:
        k = self.k
        pairs = [
            (total, k.array(total.dtype, MOST_COLUMNS))
            for total in map(self.totals.__getitem__, sweep.reductions)
        ]
        used = [
            *sweep.inside,
            *(total.term for total, _ in pairs),
            *(self.code.results[x] for x in sweep.results),
        ]

        def band(start: Position, column: Value) -> None:
            self._recall(used, start, column)
            running = [_Running(k, total, held.load(column, start.lanes)) for total, held in pairs]

            def step(at: Position, _: Value) -> None:
                self.step(sweep, at)
                for (total, _held), lanes in zip(pairs, running, strict=True):
                    lanes.take(at.values[total.term])

            self.rows(start, top, (top + self.how.band).minimum(tile.rows), step)
            for (_, held), lanes in zip(pairs, running, strict=True):
                held.store(column, lanes.value)

        with self._vectors(tile) as (column, lanes):
            for total, held in pairs:
                held.store(column, k.constant(total.dtype, total.identity, lanes))
        with (
            k.when(self.is_due(sweep), likely=True),
            self.deep_axes(corner) as start,
            k.loop(0, tile.rows, self.how.band) as top,
        ):
            self.columns(start, tile.columns, band)
        with k.when(self.is_cut, likely=False):
            self._exchange(sweep, tile, pairs)
        self._held.update(zip(sweep.reductions, (held for _, held in pairs), strict=True))

    def _exchange(self, sweep: Sweep, tile: Tile, pairs: list[tuple[_Total, Pointer]]) -> None:
        """Hand over this chunk's totals and end the task, or else gather those of all the chunks."""
        with self.k.when(self.is_due(sweep)):
            with self._vectors(tile) as (column, lanes):
                for total, held in pairs:
                    total.shared(self.place).store(column, held.load(column, lanes))
            self.task.leave()
        with self.each_chunk() as place, self._vectors(tile) as (column, lanes):
            for total, held in pairs:
                held.store(
                    column, total.combine(total.shared(place).load(column, lanes), held.load(column, lanes))
                )

    @contextlib.contextmanager
    def _vectors(self, tile: Tile) -> Iterator[tuple[Value, int]]:
        """Loop over totals, which have room for a whole last vector."""
        with self.k.loop(0, tile.columns, self.lanes // 2) as column:
            yield column, self.lanes // 2
