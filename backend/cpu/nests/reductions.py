"""What the kernels of nests that reduce have in common.

An *inner-axis* reduction reduces the columns of each row, and an *outer-axis* one the rows of each column.
Either way vectors lie along the columns, which the schedule makes the contiguous axis where it can.

A long reduction with few results would be too few tasks, so it is *split* along the reduced axis. Each pass
is then a *stage* of the launch, which all threads finish before the next. A task leaves its partial totals in
scratch memory, which the stages share, and the later stages combine those in order. The results that are
written outside the passes have a last stage to themselves, since one of them may overwrite an operand.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from agog.backend.builder import Builder, Pointer, Value
from agog.backend.cpu.nests.accumulators import Combiner
from agog.backend.cpu.nests.elements import Position
from agog.backend.cpu.nests.loops import Loops
from agog.backend.cpu.nests.tiles import Frame, TaskTile
from agog.backend.cpu.spec import MOST_COLUMNS, MOST_SHARING, ReductionParams
from agog.backend.nests.reduction_passes import ReductionPass
from agog.backend.nests.spec import LoopCode
from agog.ir.dtypes import i64


class ReductionLoops(Loops):
    """Finds a task's stage and split. A subclass emits the passes, in `reduce`."""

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
        axes = self.frame.outer_axes + self.how.skipped
        with self.k.loop(0, self.how.deep_count) as position:
            yield at.at(self.frame.advance(at.offsets, position, axes, self.how.deep_rank))
