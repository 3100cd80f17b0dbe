"""Schedules a nest that reduces: as an inner-axis or an outer-axis reduction, and whether it is split.

`reductions.py` describes those forms. Only shapes and strides decide, so the order of a sum never depends on
the number of threads.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from agog.backend.cpu.nests.body import GridBody, rows_for, sizes_of
from agog.backend.cpu.nests.grid import SCRATCH_BYTES, Grid
from agog.backend.cpu.spec import MOST_COLUMNS, MOST_ROWS, MOST_SHARING, ReductionParams
from agog.backend.nests.body import Axis, divided
from agog.backend.nests.reduction_passes import ReductionPasses
from agog.backend.nests.spec import LoopCode
from agog.backend.target import Call
from agog.ir.sizes import Size, at_most, less, maximum, minimum, select
from agog.ir.types import Shape

SHORT_RUN = 8  # A reduced axis that is shorter leaves most lanes idle.
# An outer-axis reduction's row block: as many rows as the hardware prefetches at once, or more short ones.
LEAST_BLOCK_ROWS, ROW_BLOCK_BYTES = 8, 1 << 14
ROW_BLOCK_ELEMENTS = 1 << 10  # An inner-axis one's stays in the first-level cache, with its results.

FEW_TASKS = 7  # A reduction with more is never split.
SPLIT_ELEMENTS, SPLIT_RUN = 1 << 15, 32  # the least work in a split, and the unit of its length
MOST_SPLIT_REDUCTIONS = SCRATCH_BYTES // (8 * MOST_COLUMNS * MOST_SHARING)


def schedule_reduction(body: GridBody, axes: list[Axis], inner: Shape) -> tuple[Grid, Call, int]:
    """The grid, the kernel's call, and the number of stages, which is 1 unless the reduction is split."""
    kept, (*deep, reduced), is_outer_axis = divided(axes, inner, len(body.views))
    # A pooling reduces runs that are too short to fill a vector.
    is_outer_axis |= bool(deep) and len(kept) > 1 and reduced.size < min(SHORT_RUN, kept[-1].size)
    depth = math.prod(sizes_of(deep))
    length = reduced.size * depth
    if is_outer_axis:
        axes = [*kept[:-1], reduced, kept[-1]]
        grid, work = (
            Grid(sizes_of(axes), reduced.size, MOST_COLUMNS),
            length * minimum(kept[-1].size, MOST_COLUMNS),
        )
        steps = (abs(step) * x.dtype.itemsize for step, x in zip(reduced.strides, body.views, strict=True))
        block_rows = maximum(LEAST_BLOCK_ROWS, ROW_BLOCK_BYTES // functools.reduce(maximum, steps, 1))
    else:
        axes = [*kept, reduced]
        grid, work = Grid(sizes_of(axes), rows_for(length), reduced.size), length
        block_rows = maximum(1, minimum(MOST_ROWS, ROW_BLOCK_ELEMENTS // (length or 1)))

    def call(grid: Grid, axes: Sequence[Axis], splits: int, stage_tasks: int) -> Call:
        how = ReductionParams(
            block_rows=block_rows,
            splits=splits,
            spacing=grid.tiles[1] if is_outer_axis else 1,
            stage_tasks=stage_tasks,
            one=1,
            deep_count=depth,
            deep_rank=len(deep),
            skipped=(len(axes) - 2) * (1 + len(body.views)),
        )
        return body.call("reduce_outer" if is_outer_axis else "reduce_inner", grid, axes, deep, how)

    whole = call(grid, axes, 1, grid.tasks)
    splits = minimum(MOST_SHARING // maximum(1, grid.tasks), work // SPLIT_ELEMENTS)
    splits = minimum(splits, reduced.size // SPLIT_RUN)
    is_split = less(0, grid.tasks) & at_most(grid.tasks, FEW_TASKS) & at_most(2, splits)
    if (type(is_split) is not Size and not is_split) or sum(
        bool(node.by) for node in body.nodes
    ) > MOST_SPLIT_REDUCTIONS:
        return grid, whole, 1
    block = select(is_split, -(-reduced.size // (maximum(1, splits) * SPLIT_RUN)) * SPLIT_RUN, reduced.size)
    block = maximum(1, block)
    if is_outer_axis:
        cut = grid._replace(row_block=block)
    else:
        cut = grid._replace(row_block=select(is_split, 1, grid.row_block), column_block=block)
    assert isinstance(whole.code, LoopCode)
    plan = ReductionPasses(whole.code)
    stages = Axis(select(is_split, len(plan.looping) + bool(plan.outer_results), 1), [0] * len(body.views))
    grid = cut._replace(sizes=(stages.size, *cut.sizes))
    return grid, call(grid, [stages, *axes], -(-reduced.size // block), cut.tasks), stages.size
