"""Emits the kernels of nests that reduce.

An *inner-axis* reduction reduces the columns of each row, and an *outer-axis* one the rows of each column.
Either way vectors lie along the columns, which the schedule makes the contiguous axis where it can.

A long reduction with few results would be too few tasks, so it is *split* along the reduced axis. Each pass
is then a *stage* of the launch, which all threads finish before the next. A task leaves its partial totals in
scratch memory, which the stages share, and the later stages combine those in order. The results that are
written outside the passes have a last stage to themselves, since one of them may overwrite an operand.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.cpu.nests.elements import Position
from agog.backend.cpu.nests.loops import Loops, Visit
from agog.backend.cpu.nests.tiles import Frame, TaskTile, kernel
from agog.backend.cpu.nests.totals import Accumulator, Combiner
from agog.backend.cpu.spec import MOST_COLUMNS, MOST_ROWS, MOST_SHARING, ReductionParams
from agog.backend.nests.reduction_passes import ReductionPass
from agog.backend.nests.spec import INNER, OUTER, LoopCode
from agog.ir import ops
from agog.ir.dtypes import boolean, i64

TESTED_RUN = 1024  # An `any` or an `all` looks after this many elements whether it has its answer.


def reduction_kernel(name: str, code: LoopCode) -> Routine:
    loops = _InnerAxisReduction if code.order == "reduce_inner" else _OuterAxisReduction
    return kernel(name, len(code.accesses), code.params, lambda k, frame: loops(k, frame, code).emit())


class _Reduction(Loops):
    def __init__(self, k: Builder, frame: Frame, code: LoopCode) -> None:
        super().__init__(k, frame, code)
        first = code.params - len(ReductionParams._fields)
        self.how: ReductionParams[Value] = ReductionParams(
            *(frame.extras[at] for at in range(first, code.params))
        )
        self.totals = {number: Combiner(node) for number, node in enumerate(code.nodes) if node.by}

    def shared(self, total: Combiner, split_task: Value) -> Pointer:
        """Where a split leaves its partial totals."""
        first = list(self.totals.values()).index(total) * MOST_SHARING
        return (self.frame.scratch.to(i64) + (split_task + first) * MOST_COLUMNS).to(total.dtype)

    def cover(self, tile: TaskTile, corner: Position) -> None:
        k, how = self.k, self.how
        stage, split_task, split = (k.local(i64, 0) for _ in range(3))
        self.is_split = how.splits > 1
        with k.when(self.is_split, likely=False):
            stage.value, split_task.value = tile.number // how.stage_tasks, tile.number % how.stage_tasks
            split.value = split_task.value // how.spacing % how.splits
        self.stage, self.split_task, self.split = stage.value, split_task.value, split.value
        with k.repeat() as self.task:
            self.task.leave_if((self.stage == len(self.plan.looping)) & (self.split != 0))
            self.reduce(tile, corner)
            self.task.leave()

    def reduce(self, tile: TaskTile, corner: Position) -> None:
        raise NotImplementedError

    def is_due(self, pass_: ReductionPass) -> Value:
        """Whether this task runs the pass. If not, an earlier stage has."""
        return ~self.is_split | (self.stage == self.plan.looping.index(pass_))

    @contextlib.contextmanager
    def each_split(self) -> Iterator[Value]:
        """Loop over the tasks that share this one's results, by their numbers within a stage."""
        with self.k.loop(0, self.how.splits) as split:
            yield self.split_task + (split - self.split) * self.how.spacing

    @contextlib.contextmanager
    def deep_axes(self, at: Position) -> Iterator[Position]:
        """Loop over the reduced axes that are not in the grid, if there are any."""
        if not self.code.is_deep:
            yield at
            return
        k, axes, views = self.k, self.frame.outer_axes + self.how.skipped, len(at.offsets)
        size, strides = axes[0], [axes[1 + access] for access in range(views)]
        # Divisions are slow, so the innermost of these axes has a loop of its own.
        with k.loop(0, self.how.deep_count) as position:
            start = self.frame.advance(at.offsets, position, axes + (1 + views), self.how.deep_rank)
            with k.loop(0, size) as index:
                yield at.at(start).moved(index, strides)


class _InnerAxisReduction(_Reduction):
    """Each pass takes a block of rows, which is still in the cache for the next pass.

    The rows do not depend on one another, so the processor overlaps short ones. Between passes their totals
    are kept on the stack.
    """

    def reduce(self, tile: TaskTile, corner: Position) -> None:
        k, plan = self.k, self.plan
        groups = [[pass_] for pass_ in plan.passes]
        if len(groups) > 1 and plan.passes[-1] not in plan.looping:
            groups[-2:] = [plan.passes[-2:]]
        held: dict[int, Pointer] = {}

        def row(group: list[ReductionPass], at: Position, row_number: Value) -> None:
            at.values.update((number, values[row_number]) for number, values in held.items())
            known = set(at.values)
            for pass_ in group:
                self.elements.compute(pass_.before, at)
                if pass_ in plan.looping:
                    self._emit_pass(pass_, at, tile.columns)
            if group is groups[-1]:
                self.elements.store_results(plan.outer_results, at)
                return
            for number in sorted(at.values.keys() - known):
                held[number] = k.array(at.values[number].dtype, MOST_ROWS)
                held[number][row_number] = at.values[number]

        block_rows = self.how.block_rows if len(groups) > 1 else tile.rows
        with k.loop(0, tile.rows, block_rows) as top:
            start, count = (
                corner.moved(top, list(self.frame.row_strides)),
                (tile.rows - top).minimum(block_rows),
            )
            for group in groups:
                self.rows(start, 0, count, functools.partial(row, group))

    def _emit_pass(self, pass_: ReductionPass, outer: Position, length: Value) -> None:
        k, totals = self.k, {number: self.totals[number] for number in pass_.reductions}
        running = [Accumulator(k, x, k.constant(x.dtype, x.identity, self.lanes)) for x in totals.values()]
        pairs = list(zip(totals.values(), running, strict=True))

        def step(at: Position, _: Value) -> None:
            if at.count is None:
                self._prefetch_next_rows(pass_, at)
            self.step(pass_, at)
            for total, lanes in pairs:
                term = at.values[total.term]
                if at.count is not None:
                    term = k.first(at.count, at.lanes).select(term, total.identity)
                    term = term.shuffle(range(self.lanes), term.constant(total.identity))
                lanes.take(term)

        with k.when(self.is_due(pass_), likely=True), self.deep_axes(outer) as start:
            if self._may_stop_early(pass_):
                self._until_decided(start, length, step, *pairs[0])
            else:
                self.columns(start, length, step)
        with k.when(self.is_split, likely=False):
            with k.when(self.is_due(pass_)):
                for total, lanes in pairs:
                    self.shared(total, self.split_task).store(0, lanes.value)
                self.task.leave()
            with self.each_split() as split_task:
                for total, lanes in pairs:
                    lanes.take(self.shared(total, split_task).load(0, self.lanes))
        for number, (total, lanes) in zip(totals, pairs, strict=True):
            outer.values[number] = lanes.over_lanes().astype(total.result_dtype)

    def _may_stop_early(self, pass_: ReductionPass) -> bool:
        """Whether the pass is an `any` or an `all`, and does nothing else."""
        nodes = self.code.nodes
        has_effects = pass_.results or pass_.parks or any(x.primitive is ops.check_index for x in nodes)
        return [nodes[number].dtype for number in pass_.reductions] == [boolean] and not has_effects

    def _until_decided(
        self, start: Position, length: Value, step: Visit, total: Combiner, lanes: Accumulator
    ) -> None:
        done = self.k.local(i64, 0)
        with self.k.repeat() as blocks:
            rest = length - done.value
            self.columns(
                start.moved(done.value, self.elements.column_strides), rest.minimum(TESTED_RUN), step
            )
            blocks.leave_if(rest <= TESTED_RUN)
            blocks.leave_if((lanes.value != int(total.identity)).any())
            done.value += TESTED_RUN

    def _prefetch_next_rows(self, pass_: ReductionPass, at: Position) -> None:
        """Prefetch the next block in the second pass, whose own rows are already in the cache."""
        if pass_ not in self.plan.looping[1:2]:
            return
        for number, access in enumerate(self.code.accesses):
            is_index = self.elements.is_index(number)
            if (access.level, access.step) == (INNER, "unit") and not is_index:
                ahead = self.elements.bases[number] + (
                    at.offsets[number] + self.how.block_rows * self.frame.row_strides[number]
                )
                for lane in range(0, at.lanes, 64 // access.dtype.itemsize):
                    (ahead + lane).prefetch()


class _OuterAxisReduction(_Reduction):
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
                    total.combine(self.shared(total, split_task).load(column, lanes), held.load(column, lanes)),
                )

    @contextlib.contextmanager
    def _vectors(self, tile: TaskTile) -> Iterator[tuple[Value, int]]:
        """Loop over totals, which have room for a whole last vector."""
        with self.k.loop(0, tile.columns, self.lanes // 2) as column:
            yield column, self.lanes // 2
