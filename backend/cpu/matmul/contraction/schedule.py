"""Chooses a contraction's kernel, and cuts it into tasks.

The grid's rows are all the row axes of A, flattened. As for a matmul, the sizes may be symbolic, and the
order of a sum never depends on the number of threads. `by_rows` and `by_columns` add in the same order.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Generic, NamedTuple

from agog.backend.cpu.matmul.recipe import TALL, panel_width
from agog.backend.cpu.matmul.schedule import even_block
from agog.backend.cpu.nests.grid import Grid
from agog.backend.cpu.spec import ContractionCode, DotsCode, Param, RowVector
from agog.backend.machine import Machine
from agog.backend.nests.body import Axis, merged
from agog.backend.target import Call, CpuBindings, CpuLaunch, StridedAccess
from agog.ir import Operation
from agog.ir.dtypes import DType
from agog.ir.sizes import less, maximum, minimum, scaled, select
from agog.ir.sizes.choices import example_of
from agog.ir.types import Shape

# The most that a task takes at a time. Its sums and its block of B stay in the second-level cache.
MOST_ROWS, MOST_COLUMNS, MOST_DEPTH = 792, 64, 384  # The rows hold an image of 28 by 28.
_LEAST_ROWS = 192  # Each task packs its own B, which fewer rows would not repay.
_ROW_UNIT = 24  # whole register tiles of every height
_ENOUGH_TASKS = 8
DOTS_AT_ONCE = 9  # in `by_depth`: a filter of 3 by 3


class ContractionParams(NamedTuple, Generic[Param]):
    """The kernel's extras: ints in the schedule, and Values in the kernel."""

    depth: Param
    depth_block: Param
    run: Param  # for `by_rows`: the vectors in a contiguous run of rows
    overlap: Param  # and how far the last of them moves back
    # Where four lists of axes start. Each is a length, then each size and stride from the innermost out.
    a_rows: Param
    c_rows: Param
    a_depth: Param
    b_depth: Param


class DepthParams(NamedTuple, Generic[Param]):
    """The extras of `by_depth`, for which the depth is planes of lines."""

    planes: Param
    lines: Param
    length: Param  # of a line
    a_line: Param  # the strides from line to line
    b_line: Param
    b_step: Param  # and along a line
    # Where four lists of axes start, as in `ContractionParams`.
    a_rows: Param
    c_rows: Param
    a_planes: Param
    b_planes: Param


def row_lanes(machine: Machine, dtype: DType) -> int:
    """The length of a vector in `by_rows` and `by_depth`. Each wider one would span two cache lines."""
    return min(machine.vector_bits, 256) // dtype.bits


def schedule_contraction(op: Operation, bindings: CpuBindings, machine: Machine) -> CpuLaunch:
    (a, b, c), batch = (x.type for x in op.operands), op.attrs["batch"]
    shared, columns, depths = b.shape[:batch], b.shape[batch], b.shape[batch + 1 :]
    kept = [0, *range(batch + 1, len(a.shape) - len(depths))]
    row_axes = _merged([Axis(a.shape[at], [a.layout[at], c.layout[at + (at > 0)]]) for at in kept])

    # Reversed filters are read forwards, since only then can they be packed with vectors.
    depth_axes, shifts = [], [0, 0]
    for size, *strides in zip(depths, a.layout[batch + len(kept) :], b.layout[batch + 1 :], strict=True):
        if strides[1] < 0:
            shifts = [shift + (size - 1) * stride for shift, stride in zip(shifts, strides, strict=True)]
            strides = [-stride for stride in strides]
        depth_axes.append(Axis(size, strides))

    (a_slot, a_at), (b_slot, b_at), (c_slot, c_at) = map(bindings.address, op.operands)
    accesses = [
        StridedAccess(a_slot, a_at + shifts[0], (*a.layout[1 : batch + 1], 0, 0)),
        StridedAccess(b_slot, b_at + shifts[1], (*b.layout[:batch], 0, b.layout[batch])),
        StridedAccess(c_slot, c_at, (*c.layout[1 : batch + 1], 0, c.layout[batch + 1])),
        StridedAccess(0, 0, (*[0] * batch, 1, 0)),  # Its offset is the number of a tile's first row.
    ]
    depth = math.prod(depths)
    nanoseconds = a.dtype.itemsize * scaled(c.size * (depth + 16), 0.006)
    # These axes are not merged: with symbolic sizes that is a guess, which must not decide a sum's order.
    summed = [*[Axis(1, [0, 0])] * 3, *(axis for axis in depth_axes if axis.size != 1)]
    if columns == 1 and 1 <= summed[-1].strides[0] <= 2 and summed[-1].size > a.shape[kept[-1]]:
        grid, call = _by_depth(a.dtype, shared, row_axes, summed, accesses)
        return CpuLaunch([call], grid.tasks, 2 * nanoseconds)

    overlap = 0
    if vector := _row_vector(machine, a.dtype, row_axes[-1], columns, depth):
        overlap = -row_axes[-1].size % vector.lanes
        row_axes[-1] = Axis(
            -(-row_axes[-1].size // vector.lanes), [vector.lanes * vector.stride, vector.lanes]
        )
    rows = math.prod(x.size for x in row_axes)
    grid = _grid(shared, rows, columns, panel_width(machine, a.dtype), vector is not None)
    each_alone = (_merged([Axis(size, [strides[at]]) for size, strides in depth_axes]) for at in range(2))
    lists = [_listed(row_axes, 0), _listed(row_axes, 1), *(_listed(axes, 0) for axes in each_alone)]
    numbers = depth, even_block(depth, MOST_DEPTH, 8), row_axes[-1].size, overlap
    call = Call(ContractionCode(a.dtype, vector), _params(grid, accesses, numbers, lists))
    return CpuLaunch([call], grid.tasks, nanoseconds, needs_scratch=True)


def _by_depth(
    dtype: DType, shared: Shape, rows: list[Axis], depth: list[Axis], accesses: list[StridedAccess]
) -> tuple[Grid, Call]:
    *planes, lines, (length, (a_step, b_step)) = depth
    planes = _merged(planes)
    grid = Grid((*shared, math.prod(x.size for x in rows), 1), DOTS_AT_ONCE, 1)
    numbers = math.prod(x.size for x in planes), lines.size, length, *lines.strides, b_step
    lists = [_listed(axes, view) for axes in (rows, planes) for view in range(2)]
    return grid, Call(DotsCode(dtype, int(a_step), b_step == 1), _params(grid, accesses, numbers, lists))


def _params(grid: Grid, accesses: list[StridedAccess], numbers: Shape, lists: list[list[int]]) -> list[int]:
    """The extras are the numbers, and then where each list starts. The lists follow all else."""
    first = len(numbers) + len(lists) + (len(grid.sizes) - 2) * (1 + len(accesses))
    starts = itertools.accumulate(map(len, lists[:-1]), initial=first)
    return [*grid.params(accesses, [*numbers, *starts]), *itertools.chain(*lists)]


def _row_vector(machine: Machine, dtype: DType, run: Axis, columns: int, depth: int) -> RowVector | None:
    """The vector that `by_rows` should use, or None if `by_columns` is better.

    With only one column, as in a depthwise filter, even a vector with a stride of 2 or half the lanes pays.
    """
    lanes, (stride, c_stride) = row_lanes(machine, dtype), run.strides
    if c_stride != 1 or not _suits_rows(machine, dtype, *map(example_of, (run.size, columns, depth))):
        return None
    if stride != 1 and (stride != 2 or columns != 1):
        return None
    if columns == 1 and run.size < lanes and lanes > 2:
        lanes //= 2
    return RowVector(lanes, int(stride)) if run.size >= lanes else None


def _suits_rows(machine: Machine, dtype: DType, run: int, columns: int, depth: int) -> bool:
    """Whether vectors along the rows are quicker, by the lanes that each way wastes and the transposition."""
    lanes, narrow = machine.lanes(dtype), row_lanes(machine, dtype)
    by_columns = max(1.5, -(-columns // lanes)) / columns * (depth + 16)
    return -(-run // narrow) / run * depth < by_columns


def _grid(shared: Sequence[int], rows: int, columns: int, width: int, is_by_rows: bool) -> Grid:
    column_block = even_block(columns, MOST_COLUMNS, width)
    others = math.prod(shared) * -(-columns // column_block)
    least, most = _LEAST_ROWS, MOST_ROWS
    if is_by_rows:  # Each of its rows is a vector, and it packs nothing.
        least, most = 2 * _ROW_UNIT, maximum(3, minimum(24, 192 // column_block)) * _ROW_UNIT
    parts = maximum(-(-rows // most), minimum(rows // least, -(-_ENOUGH_TASKS // others)))
    # Make the number of tasks even, so that two threads share them equally.
    parts += select(less(least * (parts + 1), 4 * rows), others * parts % 2, 0)
    row_block = even_block(rows, -(-rows // parts), _ROW_UNIT if is_by_rows else TALL)
    return Grid((*shared, rows, columns), row_block, column_block)


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    """As few axes as give the same offsets, but at least two."""
    return merged([axis for axis in axes if axis.size != 1], 2, len(axes[0].strides))


def _listed(axes: Sequence[Axis], view: int) -> list[int]:
    return [len(axes), *(number for axis in reversed(axes) for number in (axis.size, axis.strides[view]))]
