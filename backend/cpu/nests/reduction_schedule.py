"""Lays a nest that reduces on the grid: along or across rows, in which bands, and whether in chunks."""

from __future__ import annotations

import math
from collections.abc import Sequence

from agog.backend.cpu.nests.body import GridBody, rows_for, sizes_of
from agog.backend.cpu.nests.grid import SCRATCH_BYTES, Grid
from agog.backend.cpu.spec import MOST_COLUMNS, MOST_ROWS, MOST_SHARING, Reducing
from agog.backend.nests.body import Axis, divided
from agog.backend.nests.spec import LoopCode
from agog.backend.nests.sweeps import Sweeps
from agog.backend.target import Call
from agog.ir.types import Shape

SHORT_RUN = 8  # A reduced axis that is shorter leaves most lanes idle.
LEAST_BAND, BAND_BYTES = 8, 1 << 14  # across: as many rows as the hardware prefetches, or all that are near
BAND_ELEMENTS = 1 << 10  # along: these and their results stay in the first-level cache

FEW_TASKS = 7
CHUNK_ELEMENTS, CHUNK_RUN = 1 << 15, 32
MOST_CUT_REDUCTIONS = SCRATCH_BYTES // (8 * MOST_COLUMNS * MOST_SHARING)


def schedule_reduction(body: GridBody, axes: list[Axis], inner: Shape) -> tuple[Grid, Call, int]:
    """Also gives the number of phases."""
    kept, (*deep, reduced), is_across = divided(axes, inner, len(body.tracks))
    is_across |= bool(deep) and len(kept) > 1 and reduced.size < min(SHORT_RUN, kept[-1].size)  # a pooling
    depth = math.prod(sizes_of(deep))
    length = reduced.size * depth
    if is_across:
        axes = [*kept[:-1], reduced, kept[-1]]
        grid, work = (
            Grid(sizes_of(axes), reduced.size, MOST_COLUMNS),
            length * min(kept[-1].size, MOST_COLUMNS),
        )
        steps = (abs(step) * x.dtype.itemsize for step, x in zip(reduced.strides, body.tracks, strict=True))
        band = max(LEAST_BAND, BAND_BYTES // (max(steps) or 1))
    else:
        axes = [*kept, reduced]
        grid, work = Grid(sizes_of(axes), rows_for(length), reduced.size), length
        band = max(1, min(MOST_ROWS, BAND_ELEMENTS // (length or 1)))

    def call(grid: Grid, axes: Sequence[Axis], chunks: int, phase_tasks: int) -> Call:
        how = Reducing(
            band=band,
            chunks=chunks,
            spacing=grid.tiles[1] if is_across else 1,
            phase_tasks=phase_tasks,
            deep_count=depth,
            deep_rank=len(deep),
            skipped=(len(axes) - 2) * (1 + len(body.tracks)),
        )
        return body.call("across" if is_across else "along", grid, axes, deep, how)

    whole = call(grid, axes, 1, grid.tasks)
    if not 0 < grid.tasks <= FEW_TASKS or sum(bool(node.by) for node in body.nodes) > MOST_CUT_REDUCTIONS:
        return grid, whole, 1
    chunks = min(MOST_SHARING // grid.tasks, work // CHUNK_ELEMENTS, reduced.size // CHUNK_RUN)
    if chunks < 2:
        return grid, whole, 1
    block = -(-reduced.size // (chunks * CHUNK_RUN)) * CHUNK_RUN
    cut = grid._replace(row_block=block) if is_across else grid._replace(row_block=1, column_block=block)
    assert isinstance(whole.code, LoopCode)
    plan = Sweeps(whole.code)
    phases = Axis(len(plan.phases) + bool(plan.outer_results), [0] * len(body.tracks))
    grid = cut._replace(sizes=(phases.size, *cut.sizes))
    return grid, call(grid, [phases, *axes], -(-reduced.size // block), cut.tasks), phases.size
