"""Emits an inner-axis reduction: each vector holds adjacent terms of one total."""

from __future__ import annotations

import functools
from dataclasses import replace

from agog.backend.builder import Operand, Pointer, Value
from agog.backend.cpu.nests.accumulators import Accumulator, Combiner
from agog.backend.cpu.nests.elements import Position
from agog.backend.cpu.nests.loops import Visit
from agog.backend.cpu.nests.reductions import ReductionLoops
from agog.backend.cpu.nests.tiles import TaskTile
from agog.backend.cpu.spec import MOST_ROWS
from agog.backend.nests.reduction_passes import ReductionPass
from agog.backend.nests.spec import INNER
from agog.ir import ops
from agog.ir.dtypes import boolean, f32, f64, i64

PREFETCH_BYTES = 2048  # how far ahead of its reads the first pass asks for memory
LEAST_PAIRED = 256  # A plain sum of fewer terms would not repay a second accumulator.
TWO_STREAMS = 1 << 13  # A plain sum of so many terms reads both halves at once, which memory serves faster.
TESTED_RUN = 1024  # After each run of this length, an `any` or an `all` stops if it has its answer.


class InnerAxisReduction(ReductionLoops):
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
        running = [
            Accumulator(k, x, k.constant(x.dtype, x.identity, self.lanes), of_one_total=True)
            for x in totals.values()
        ]
        pairs = list(zip(totals.values(), running, strict=True))

        def step(at: Position, _: Value) -> None:
            if at.count is None:
                self._prefetch(pass_, at)
            self.step(pass_, at)
            for total, lanes in pairs:
                term = at.values[total.term]
                if at.count is not None:
                    term = k.first(at.count, at.lanes).select(term, total.identity)
                    term = term.shuffle(range(self.lanes), term.constant(total.identity))
                lanes.take(term)

        length = self._worth_searching(pass_, outer, length)
        with k.when(self.is_due(pass_), likely=True), self.deep_axes(outer) as start:
            if self._may_stop_early(pass_):
                self._until_decided(start, length, step, *pairs[0])
            elif self._is_plain_sum(pass_):
                done = self._add_pairs(pass_, start, length, running[0])
                self.columns(start.moved(done, self.elements.column_strides), length - done, step)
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

    def _is_plain_sum(self, pass_: ReductionPass) -> bool:
        """Whether the pass only loads float32, converts it to float64 and adds, on a processor where the
        conversion and the addition compete for the same units."""
        kinds = [(self.code.nodes[x].by, self.code.nodes[x].dtype) for x in pass_.reductions]
        return (
            kinds == [(ops.reduce_sum, f32)] and len(pass_.inside) == 1 and self.k.machine.converts_on_adders
        )

    def _add_pairs(self, pass_: ReductionPass, start: Position, length: Value, lanes: Accumulator) -> Value:
        """Add most of a row as `fma(term, 1, sum)`, which runs on units that the conversion leaves idle.

        Two sums hide the latency of an FMA. Returns how many terms it has added.
        """
        k, term = self.k, self.totals[pass_.reductions[0]].term
        done = (length >= LEAST_PAIRED).select(length & -2 * self.lanes, 0)
        ones = self.how.one.astype(f64).splat(self.lanes)
        with k.when(done > 0):
            sums, is_long = [k.local(f64, 0, self.lanes) for _ in range(2)], length >= TWO_STREAMS
            gap = is_long.select(done >> 1, self.lanes)
            with k.loop(0, done - gap, is_long.select(self.lanes, 2 * gap)) as column:
                for place, total in zip((column, column + gap), sums, strict=True):
                    at = replace(start.moved(place, self.elements.column_strides), lanes=self.lanes)
                    self._prefetch(pass_, at)
                    self.step(pass_, at)
                    total.value = ones.fma(at.values[term].astype(f64), total.value)
            lanes.take(sums[0].value + sums[1].value)
        return done

    def _only_reduces(self, pass_: ReductionPass) -> bool:
        has_checks = any(x.primitive is ops.check_index for x in self.code.nodes)
        return len(pass_.reductions) == 1 and not (pass_.results or pass_.parks or has_checks)

    def _worth_searching(self, pass_: ReductionPass, outer: Position, length: Value) -> Value:
        """How many terms the pass must read.

        The second pass of a split `argmax` looks for the maximum. In a part that does not hold it, every term
        is the same constant, so the first is enough.
        """
        if not self._only_reduces(pass_) or (extreme := self._sought_by(pass_.reductions[0])) is None:
            return length
        needed = self.k.local(i64, length)
        with self.k.when(self.is_split & self.is_due(pass_), likely=False):
            own = self.shared(self.totals[extreme], self.split_task).load(0, self.lanes)
            needed.value = ((own == outer.values[extreme]) | (own != own)).any().select(length, 1)
        found: Value = needed.value
        return found

    def _sought_by(self, reduction: int) -> int | None:
        """The node `m = max(x)` or `min(x)`, if this reduction is the search of an `argmax` or `argmin`:

        min(where((x == m) | (x != x), position, constant))
        """
        nodes = self.code.nodes
        term = nodes[nodes[reduction].operands[0]]
        if nodes[reduction].by is not ops.reduce_min or term.primitive is not ops.select:
            return None
        test, _, otherwise = (nodes[x] for x in term.operands)
        tests = [nodes[x] for x in test.operands] if test.primitive is ops.bitwise_or else [test]
        match [(each.primitive, *each.operands) for each in tests]:
            case [(ops.equal, int(x), int(m)), *others] if others in ([], [(ops.not_equal, x, x)]):
                is_extreme = nodes[m].by in (ops.reduce_max, ops.reduce_min) and nodes[m].operands == (x,)
                return m if is_extreme and otherwise.primitive is ops.constant else None
        return None

    def _may_stop_early(self, pass_: ReductionPass) -> bool:
        """Whether the pass is an `any` or an `all`, and does nothing else."""
        return self._only_reduces(pass_) and self.code.nodes[pass_.reductions[0]].dtype is boolean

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

    def _prefetch(self, pass_: ReductionPass, at: Position) -> None:
        """The first pass looks a little ahead. The second finds its rows in the cache, unless the
        reduction is split, and so asks for the next block."""
        if pass_ not in self.plan.looping[:2]:
            return
        for number, access in enumerate(self.code.accesses):
            if (access.level, access.step) == (INNER, "unit") and not self.elements.is_index(number):
                distance: Operand = PREFETCH_BYTES // access.dtype.itemsize
                if pass_ is not self.plan.looping[0]:
                    block = self.how.block_rows * self.frame.row_strides[number]
                    distance = self.is_split.select(distance, block)
                ahead = self.elements.bases[number] + distance + at.offsets[number]
                for lane in range(0, at.lanes, 64 // access.dtype.itemsize):
                    (ahead + lane).prefetch()
