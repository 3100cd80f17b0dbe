"""Builds the `LoopCode` and the parameters of a CPU kernel, once the schedule has chosen its grid."""

from __future__ import annotations

from collections.abc import Sequence

from agog.backend.cpu.nests.grid import Grid
from agog.backend.nests.body import Axis, Body
from agog.backend.nests.spec import INNER, OUTER, UNIFORM, Access, LoopCode, Order, Step
from agog.backend.target import Call, StridedAccess
from agog.ir import kernel
from agog.ir.sizes import maximum
from agog.ir.types import Shape

TASK_ELEMENTS = 1 << 14
SCRATCH = -1  # the slot of a view that was transposed into scratch memory


class GridBody(Body):
    """A nest's body, with what the CPU's schedules need to make a call of it."""

    def cost(self) -> float:
        """Roughly the nanoseconds for one element."""
        traffic = sum(view.dtype.itemsize for view in self.views if any(view.strides))
        return 0.02 * traffic + sum(0.4 if node.is_costly else 0.02 for node in self.nodes)

    def _usually_moves(self, number: int) -> bool:
        """Whether a view would change along the reduced axes, if they had more than one element.

        A reduction over one element has no strides to tell by, and should share the kernel of longer ones.
        """
        if number < self.first_result:
            # If only other operands have an unmapped axis of size 1, this one has just the kept axes.
            reads = self.nest.reads
            is_kept = (
                number < len(reads) and None not in reads[number] and any(None in axes for axes in reads)
            )
            return not (self.views[number].is_scalar or is_kept)
        moving: list[bool] = []
        for node in self.nodes:
            if node.primitive in (None, kernel.index):
                moving.append(self._usually_moves(node.at))
            else:
                moving.append(not node.by and any(moving[x] for x in node.operands))
        return moving[self.results[number - self.first_result]]

    def _access(self, number: int, order: Order, columns: Axis, innermost: Sequence[Axis]) -> Access:
        view = self.views[number]
        if all(axis.size == 1 for axis in innermost):
            # The inner loop takes one step, so any choice is right. The usual shape's needs no new kernel.
            moves = not view.is_scalar if order == "map" else self._usually_moves(number)
        else:
            moves = any(axis.strides[number] for axis in innermost)
        # A reduction of a single row takes a scalar as that row's own, and so shares the kernel for many.
        is_one_row = order != "map" and len(self.nest.inner or ()) == len(self.nest.sizes)
        level = INNER if moves else UNIFORM if view.is_scalar and not is_one_row else OUTER
        stride = columns.strides[number] if columns.size > 1 else 2 if view.part else 1
        still = stride == 0 or not (moves or order == "reduce_outer")
        step: Step = "unit" if stride == 1 else view.part if view.part and stride == 2 else "any"
        return Access(view.dtype, level, "none" if still else step, len(view.indexed), view.slot == SCRATCH)

    def call(
        self,
        order: Order,
        grid: Grid,
        axes: Sequence[Axis],
        deep: Sequence[Axis] = (),
        more: Sequence[int] = (),
    ) -> Call:
        """The kernel and its parameters.

        `axes` are those of the grid, and `deep` the reduced axes beyond it. `more` are the last of the
        extras.
        """
        rows, columns = axes[-2:]
        innermost = [rows if order == "reduce_outer" else columns, *deep]
        accesses = tuple(
            [self._access(number, order, columns, innermost) for number in range(len(self.views))]
        )
        extras = [*self.params, *more]
        params = grid.params([self.access(number, axes) for number in range(len(self.views))], extras)
        for axis in reversed(deep):
            params += axis.size, *axis.strides
        code = LoopCode(
            order, bool(deep), accesses, tuple(self.nodes), self.results, len(extras), self.scatter
        )
        return Call(code, params)

    def access(self, number: int, axes: Sequence[Axis]) -> StridedAccess:
        view = self.views[number]
        return StridedAccess(max(view.slot, 0), view.offset, tuple([axis.strides[number] for axis in axes]))


def sizes_of(axes: Sequence[Axis]) -> Shape:
    return tuple([axis.size for axis in axes])


def rows_for(elements_per_row: int) -> int:
    rows: int = maximum(1, TASK_ELEMENTS // maximum(1, elements_per_row))
    return rows
