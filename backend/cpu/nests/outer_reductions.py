"""Emits an outer-axis reduction: each lane of a vector has a total of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from agog.backend.builder import Pointer, Value
from agog.backend.cpu.nests.accumulators import Accumulator, Combiner
from agog.backend.cpu.nests.elements import Position
from agog.backend.cpu.nests.reductions import ReductionLoops
from agog.backend.cpu.nests.tiles import TaskTile
from agog.backend.cpu.spec import MOST_COLUMNS
from agog.backend.nests.reduction_passes import ReductionPass
from agog.backend.nests.spec import OUTER
from agog.ir import ops


class OuterAxisReduction(ReductionLoops):
    """Takes a block of rows at a time over all the tile's columns, so that memory is read in long runs.

    The totals are kept on the stack, and what depends on them alone is recomputed for each block.
    """

    def reduce(self, tile: TaskTile, corner: Position) -> None:
        self._held: dict[int, Pointer] = {}
        for pass_ in self.plan.looping:
            self._emit_pass(pass_, tile, corner)
        checks = [
            number
            for pass_ in self.plan.passes
            for number in pass_.before
            if self.code.nodes[number].primitive is ops.check_index
        ]

        def finish(at: Position, column: Value) -> None:
            self._recall([*checks, *(self.code.results[x] for x in self.plan.outer_results)], at, column)
            self.elements.store_results(self.plan.outer_results, at)

        if checks or self.plan.outer_results:
            self.columns(corner, tile.columns, finish)

    def _recall(self, wanted: Sequence[int], at: Position, column: Value) -> None:
        """Load or recompute the values that are the same in every row, and that the `wanted` nodes need."""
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

    def _emit_pass(self, pass_: ReductionPass, tile: TaskTile, corner: Position) -> None:
        k = self.k
        pairs = [
            (total, k.array(total.dtype, MOST_COLUMNS))
            for total in map(self.totals.__getitem__, pass_.reductions)
        ]
        used = [
            *pass_.inside,
            *(total.term for total, _ in pairs),
            *(self.code.results[x] for x in pass_.results),
        ]

        def row_block(start: Position, column: Value) -> None:
            self._recall(used, start, column)
            running = [Accumulator(k, total, held.load(column, start.lanes)) for total, held in pairs]

            def step(at: Position, _: Value) -> None:
                self.step(pass_, at)
                for (total, _held), lanes in zip(pairs, running, strict=True):
                    lanes.take(at.values[total.term])

            self.rows(start, top, (top + self.how.block_rows).minimum(tile.rows), step)
            for (_, held), lanes in zip(pairs, running, strict=True):
                held.store(column, lanes.value)

        with self._vectors(tile) as (column, lanes):
            for total, held in pairs:
                held.store(column, k.constant(total.dtype, total.identity, lanes))
        with (
            k.when(self.is_due(pass_), likely=True),
            self.deep_axes(corner) as start,
            k.loop(0, tile.rows, self.how.block_rows) as top,
        ):
            self.columns(start, tile.columns, row_block)
        with k.when(self.is_split, likely=False):
            self._exchange(pass_, tile, pairs)
        self._held.update(zip(pass_.reductions, (held for _, held in pairs), strict=True))

    def _exchange(self, pass_: ReductionPass, tile: TaskTile, pairs: list[tuple[Combiner, Pointer]]) -> None:
        """Store this split's totals and end the task, or in a later stage combine those of all the splits."""
        with self.k.when(self.is_due(pass_)):
            with self._vectors(tile) as (column, lanes):
                for total, held in pairs:
                    self.shared(total, self.split_task).store(column, held.load(column, lanes))
            self.task.leave()
        with self.each_split() as split_task, self._vectors(tile) as (column, lanes):
            for total, held in pairs:
                held.store(
                    column,
                    total.combine(
                        self.shared(total, split_task).load(column, lanes), held.load(column, lanes)
                    ),
                )

    @contextlib.contextmanager
    def _vectors(self, tile: TaskTile) -> Iterator[tuple[Value, int]]:
        """Loop over totals, which have room for a whole last vector."""
        with self.k.loop(0, tile.columns, self.lanes // 2) as column:
            yield column, self.lanes // 2
