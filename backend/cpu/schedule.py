"""Lays a loop nest on the CPU's grid: which axis is vectorised, which axes merge, how large a task is."""

from __future__ import annotations

import math
from collections.abc import Sequence

from agog.backend.cpu.grid import Grid
from agog.backend.nests.body import Axis, Body, divided, merged
from agog.backend.nests.code import INNER, OUTER, UNIFORM, Access, LoopCode, Order, Step
from agog.backend.target import Bindings, Call, Launch, Walk
from agog.ir import Operation, kernel
from agog.ir.types import Shape

TASK_ELEMENTS = 1 << 14
TRANSPOSE_TILE = 64
COLUMN_RUN = 64  # whole vectors and whole cache lines, for any dtype


class GridBody(Body):
    """A body, and how it moves over the grid."""

    def cost(self) -> float:
        """Roughly the nanoseconds for one element."""
        traffic = sum(track.dtype.itemsize for track in self.tracks if any(track.strides))
        return 0.02 * traffic + sum(0.4 if node.is_costly else 0.02 for node in self.nodes)

    def _usually_moves(self, number: int) -> bool:
        """Whether a track of a reduction over one element would follow reduced axes that were longer."""
        if number < self.first_result:
            # An operand that follows the kept axes and has no axis to spare has none of the reduced ones.
            reads = self.nest.reads
            is_kept = (
                number < len(reads) and None not in reads[number] and any(None in axes for axes in reads)
            )
            return not (self.tracks[number].is_scalar or is_kept)
        moving: list[bool] = []
        for node in self.nodes:
            if node.primitive in (None, kernel.index):
                moving.append(self._usually_moves(node.at))
            else:
                moving.append(not node.by and any(moving[x] for x in node.operands))
        return moving[self.results[number - self.first_result]]

    def _access(self, number: int, order: Order, columns: Axis, innermost: Sequence[Axis]) -> Access:
        track = self.tracks[number]
        if all(axis.size == 1 for axis in innermost):
            # The inner loop takes one step, so any choice is right. The usual shape's needs no new kernel.
            moves = not track.is_scalar if order == "map" else self._usually_moves(number)
        else:
            moves = any(axis.strides[number] for axis in innermost)
        # A reduction of a single row takes a scalar as that row's own, and so shares the kernel for many.
        is_one_row = order != "map" and len(self.nest.inner) == len(self.nest.sizes)
        level = INNER if moves else UNIFORM if track.is_scalar and not is_one_row else OUTER
        stride = columns.strides[number] if columns.size > 1 else 2 if track.part else 1
        still = stride == 0 or not (moves or order == "across")
        step: Step = "unit" if stride == 1 else track.part if track.part and stride == 2 else "any"
        return Access(track.dtype, level, "none" if still else step, len(track.indexed))

    def call(self, order: Order, grid: Grid, axes: Sequence[Axis], deep: Sequence[Axis] = ()) -> Call:
        """`axes` are those of the grid, and `deep` the reduced axes beyond it."""
        rows, columns = axes[-2:]
        innermost = [rows if order == "across" else columns, *deep]
        accesses = tuple(
            [self._access(number, order, columns, innermost) for number in range(len(self.tracks))]
        )
        walks = [
            Walk(track.slot, track.offset, tuple([axis.strides[number] for axis in axes]))
            for number, track in enumerate(self.tracks)
        ]
        words = self.words
        if deep:
            skipped = (len(axes) - 2) * (1 + len(walks))
            words = [*words, math.prod(axis.size for axis in deep), len(deep), skipped]
        params = grid.params(walks, words)
        for axis in reversed(deep):
            params += axis.size, *axis.strides
        code = LoopCode(
            order, bool(deep), accesses, tuple(self.nodes), self.results, len(words), self.scatter
        )
        return Call(code, params)


def _sizes(axes: Sequence[Axis]) -> Shape:
    return tuple([axis.size for axis in axes])


def _rows_for(elements_per_row: int) -> int:
    return max(1, TASK_ELEMENTS // max(1, elements_per_row))


def schedule_nest(op: Operation, bindings: Bindings) -> Launch:
    body, nest = GridBody(op, bindings), op.attrs["nest"]
    axes = [
        Axis(size, [track.strides[axis] for track in body.tracks]) for axis, size in enumerate(nest.sizes)
    ]
    grid, call = _map(body, axes) if nest.inner is None else _reduction(body, axes, nest.inner)
    return Launch([call], grid.tasks, math.prod(nest.sizes) * body.cost(), is_ordered=bool(body.scatter))


def _map(body: GridBody, axes: list[Axis]) -> tuple[Grid, Call]:
    axes = merged(axes, 2, len(body.tracks))
    *_, rows, columns = sizes = _sizes(axes)
    if body.scatter:  # Whole rows, in order, so that the last write to a place wins.
        grid = Grid(sizes, rows or 1, columns or 1)
    elif rows > 1 and any(
        abs(stride) > (2 if track.part else 1)
        for stride, track in zip(axes[-1].strides, body.tracks, strict=True)
    ):
        grid = Grid(sizes, TASK_ELEMENTS // TRANSPOSE_TILE, TRANSPOSE_TILE)
    else:
        grid = Grid(sizes, _rows_for(columns), TASK_ELEMENTS)
    return grid, body.call("map", grid, axes)


def _reduction(body: GridBody, axes: list[Axis], inner: Shape) -> tuple[Grid, Call]:
    kept, (*deep, reduced), is_across = divided(axes, inner, len(body.tracks))
    results_per_task = _rows_for(reduced.size * math.prod(_sizes(deep)))
    if is_across:
        axes = [*kept[:-1], reduced, kept[-1]]
        grid = Grid(_sizes(axes), reduced.size, -(-results_per_task // COLUMN_RUN) * COLUMN_RUN)
        return grid, body.call("across", grid, axes, deep)
    axes = [*kept, reduced]
    grid = Grid(_sizes(axes), results_per_task, reduced.size)
    return grid, body.call("along", grid, axes, deep)


def schedule_epilogue(op: Operation, bindings: Bindings, grid: Grid) -> tuple[Call, float]:
    """The epilogue of a matrix product, on the product's own grid; and its time."""
    body = GridBody(op, bindings)
    axes = [
        Axis(size, [0 if axis is None else track.strides[axis] for track in body.tracks])
        for size, axis in zip(grid.sizes, op.attrs["nest"].reads[0], strict=True)
    ]
    return body.call("map", grid, axes), math.prod(grid.sizes) * body.cost()
