"""Lays a loop nest on the CPU's grid: which axis is vectorised, which axes merge, how large a task is."""

from __future__ import annotations

import math
from collections.abc import Sequence

from agog.backend.cpu.code import MOST_COLUMNS, MOST_SHARING, Reducing, StagingCode
from agog.backend.cpu.grid import SCRATCH_BYTES, Grid
from agog.backend.nests.body import Axis, Body, by_result, divided, merged
from agog.backend.nests.code import INNER, OUTER, UNIFORM, Access, LoopCode, Order, Step
from agog.backend.nests.sweeps import Sweeps
from agog.backend.target import Bindings, Call, Launch, Walk
from agog.ir import Operation, kernel
from agog.ir.dtypes import f32, f64
from agog.ir.types import Shape

TASK_ELEMENTS = 1 << 14
STRIDED_TILE = 64
STAGED_TILE, MOST_STAGED = 128, 4
SCRATCH = -1  # the slot of a track that is staged

SHORT_RUN = 8  # A reduced axis that is shorter leaves most lanes idle.
LEAST_BAND, BAND_BYTES = 8, 1 << 14  # as many rows as the hardware prefetches, or all that are near
FEW_TASKS = 7
CHUNK_ELEMENTS, CHUNK_RUN = 1 << 15, 32
MOST_CUT_REDUCTIONS = SCRATCH_BYTES // (8 * MOST_COLUMNS * MOST_SHARING)

_STAGED_AS = {4: f32, 8: f64}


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
        return Access(
            track.dtype, level, "none" if still else step, len(track.indexed), track.slot == SCRATCH
        )

    def call(
        self,
        order: Order,
        grid: Grid,
        axes: Sequence[Axis],
        deep: Sequence[Axis] = (),
        more: Sequence[int] = (),
    ) -> Call:
        """`axes` are those of the grid, and `deep` the reduced axes beyond it. `more` ends the extras."""
        rows, columns = axes[-2:]
        innermost = [rows if order == "across" else columns, *deep]
        accesses = tuple(
            [self._access(number, order, columns, innermost) for number in range(len(self.tracks))]
        )
        words = [*self.words, *more]
        params = grid.params([self.walk(number, axes) for number in range(len(self.tracks))], words)
        for axis in reversed(deep):
            params += axis.size, *axis.strides
        code = LoopCode(
            order, bool(deep), accesses, tuple(self.nodes), self.results, len(words), self.scatter
        )
        return Call(code, params)

    def walk(self, number: int, axes: Sequence[Axis]) -> Walk:
        track = self.tracks[number]
        return Walk(max(track.slot, 0), track.offset, tuple([axis.strides[number] for axis in axes]))


def _sizes(axes: Sequence[Axis]) -> Shape:
    return tuple([axis.size for axis in axes])


def _rows_for(elements_per_row: int) -> int:
    return max(1, TASK_ELEMENTS // max(1, elements_per_row))


def schedule_nest(op: Operation, bindings: Bindings) -> Launch:
    body, nest = GridBody(op, bindings), op.attrs["nest"]
    axes = [
        Axis(size, [track.strides[axis] for track in body.tracks]) for axis, size in enumerate(nest.sizes)
    ]
    nanoseconds = math.prod(nest.sizes) * body.cost()
    if nest.inner is not None:
        grid, call, phases = _reduction(body, axes, nest.inner)
        return Launch([call], grid.tasks, nanoseconds, needs_scratch=phases > 1, phases=phases)
    grid, calls = _map(body, axes)
    return Launch(calls, grid.tasks, nanoseconds, is_ordered=bool(body.scatter), needs_scratch=len(calls) > 1)


def _map(body: GridBody, axes: list[Axis]) -> tuple[Grid, list[Call]]:
    axes = merged(axes if body.scatter else by_result(axes, -1), 2, len(body.tracks))
    *_, rows, columns = sizes = _sizes(axes)
    strided = [at for at, x in enumerate(body.tracks) if abs(axes[-1].strides[at]) > (2 if x.part else 1)]
    if body.scatter:  # Whole rows, in order, so that the last write to a place wins.
        grid = Grid(sizes, rows or 1, columns or 1)
    elif staged := _staged(body, axes, strided):
        return staged
    elif rows > 1 and any(abs(axes[-1].strides[at]) > 2 for at in strided):
        grid = Grid(sizes, TASK_ELEMENTS // STRIDED_TILE, STRIDED_TILE)
    else:
        grid = Grid(sizes, _rows_for(columns), TASK_ELEMENTS)
    return grid, [body.call("map", grid, axes)]


def _staged(body: GridBody, axes: list[Axis], strided: list[int]) -> tuple[Grid, list[Call]] | None:
    """If operands are transposed against the result: tiles of both axes, which `staging.py` turns round."""
    tracks, columns = body.tracks, axes[-1]
    plain = [at for at in strided if at < len(body.nest.reads) and not tracks[at].indexed]
    turned = [
        (at, axis)
        for axis in axes[:-1]
        for at in plain
        if axis.strides[at] == 1 and axis.size <= abs(columns.strides[at])  # unlike windows that overlap
        if tracks[at].dtype.itemsize in _STAGED_AS
    ]
    if not turned:
        return None
    down, itemsize = turned[0][1], tracks[turned[0][0]].dtype.itemsize
    chosen = [at for at, axis in turned if axis is down and tracks[at].dtype.itemsize == itemsize][
        :MOST_STAGED
    ]
    axes = [*(axis for axis in axes[:-1] if axis is not down), down, columns]
    width = min(columns.size, max(STAGED_TILE, TASK_ELEMENTS // (down.size or 1)))
    pitch = -(-width // 16) * 16 | 16  # an odd number of cache lines, to spread the rows over the cache
    grid = Grid(_sizes(axes), STAGED_TILE, width or 1)
    room = pitch * min(down.size, STAGED_TILE)
    places = [word for number in range(len(chosen)) for word in (number * room, pitch)]
    params = grid.params([body.walk(at, axes) for at in chosen], places)
    axes = [Axis(size, list(strides)) for size, strides in axes]
    for number, at in enumerate(chosen):
        tracks[at] = tracks[at]._replace(slot=SCRATCH, offset=number * room)
        axes[-2].strides[at], axes[-1].strides[at] = pitch, 1
    return grid, [Call(StagingCode(_STAGED_AS[itemsize], len(chosen)), params), body.call("map", grid, axes)]


def _reduction(body: GridBody, axes: list[Axis], inner: Shape) -> tuple[Grid, Call, int]:
    """Also gives the number of phases."""
    kept, (*deep, reduced), is_across = divided(axes, inner, len(body.tracks))
    is_across |= bool(deep) and len(kept) > 1 and reduced.size < min(SHORT_RUN, kept[-1].size)  # a pooling
    depth = math.prod(_sizes(deep))
    if is_across:
        axes = [*kept[:-1], reduced, kept[-1]]
        grid, per_step = (
            Grid(_sizes(axes), reduced.size, MOST_COLUMNS),
            min(kept[-1].size, MOST_COLUMNS) * depth,
        )
    else:
        axes = [*kept, reduced]
        grid, per_step = Grid(_sizes(axes), _rows_for(reduced.size * depth), reduced.size), depth
    reach = max(
        abs(stride) * x.dtype.itemsize for stride, x in zip(reduced.strides, body.tracks, strict=True)
    )

    def call(grid: Grid, axes: Sequence[Axis], chunks: int, phase_tasks: int) -> Call:
        how = Reducing(
            band=max(LEAST_BAND, BAND_BYTES // (reach or 1)),
            chunks=chunks,
            spacing=grid.tiles[1] if is_across else 1,
            phase_tasks=phase_tasks,
            deep_count=depth,
            deep_rank=len(deep),
            skipped=(len(axes) - 2) * (1 + len(body.tracks)),
        )
        return body.call("across" if is_across else "along", grid, axes, deep, how)

    whole = call(grid, axes, 1, grid.tasks)
    chunks = min(
        MOST_SHARING // (grid.tasks or 1),
        reduced.size * per_step // CHUNK_ELEMENTS,
        reduced.size // CHUNK_RUN,
    )
    if (
        chunks < 2
        or grid.tasks > FEW_TASKS
        or not grid.tasks
        or sum(bool(node.by) for node in body.nodes) > MOST_CUT_REDUCTIONS
    ):
        return grid, whole, 1
    block = -(-reduced.size // (chunks * CHUNK_RUN)) * CHUNK_RUN
    cut = grid._replace(row_block=block) if is_across else grid._replace(row_block=1, column_block=block)
    assert isinstance(whole.code, LoopCode)
    plan = Sweeps(whole.code)
    phases = Axis(len(plan.phases) + bool(plan.outer_results), [0] * len(body.tracks))
    grid = cut._replace(sizes=(phases.size, *cut.sizes))
    return grid, call(grid, [phases, *axes], -(-reduced.size // block), cut.tasks), phases.size


def schedule_epilogue(op: Operation, bindings: Bindings, grid: Grid) -> tuple[Call, float]:
    """The epilogue of a matrix product, on the product's own grid; and its time."""
    body = GridBody(op, bindings)
    axes = [
        Axis(size, [0 if axis is None else track.strides[axis] for track in body.tracks])
        for size, axis in zip(grid.sizes, op.attrs["nest"].reads[0], strict=True)
    ]
    return body.call("map", grid, axes), math.prod(grid.sizes) * body.cost()
