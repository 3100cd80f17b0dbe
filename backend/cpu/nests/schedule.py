"""Schedules a loop nest for the CPU: which axis is vectorised, which axes merge, and how large a task is."""

from __future__ import annotations

import math

from agog.backend.cpu.nests.body import SCRATCH, TASK_ELEMENTS, GridBody, rows_for, sizes_of
from agog.backend.cpu.nests.grid import Grid
from agog.backend.cpu.nests.reduction_schedule import schedule_reduction
from agog.backend.cpu.nests.short_row_schedule import schedule_short_rows
from agog.backend.cpu.spec import TransposeCode
from agog.backend.nests.body import Axis, by_result, merged
from agog.backend.target import Call, CpuBindings, CpuLaunch
from agog.ir import Operation
from agog.ir.dtypes import f32, f64
from agog.ir.sizes import less, maximum, minimum, scaled
from agog.ir.sizes.choices import example_of

# Nanoseconds for a byte. Cheap kernels on one tensor all count as this, so that all of them are shared among
# threads or none is: moving the tensor from core to core between them would cost more than they do.
LEAST_COST = 0.1
STRIDED_TILE = 64
# Addresses that are a multiple of so many bytes apart fall in one set of the cache, which holds few of them.
CACHE_WAY_BYTES, CONFLICTING_TILE = 4096, 16
SHORT_AXIS = 4
TRANSPOSED_TILE, MOST_TRANSPOSED = 128, 4

_TRANSPOSED_AS = {4: f32, 8: f64}


def schedule_nest(op: Operation, bindings: CpuBindings) -> CpuLaunch:
    body, nest = GridBody(op, bindings), op.attrs["nest"]
    axes = [Axis(size, [view.strides[axis] for view in body.views]) for axis, size in enumerate(nest.sizes)]
    widest = max((view.dtype.itemsize for view in body.views if any(view.strides)), default=0)
    nanoseconds = scaled(math.prod(nest.sizes), max(body.cost(), LEAST_COST * widest))
    if short := schedule_short_rows(body, axes):
        return CpuLaunch([short[1]], short[0].tasks, nanoseconds)
    if nest.inner is not None:
        grid, call, stages = schedule_reduction(body, axes, nest.inner)
        return CpuLaunch(
            [call], grid.tasks, nanoseconds, needs_scratch=less(1, stages) is not False, stages=stages
        )
    grid, calls = _map(body, axes)
    return CpuLaunch(
        calls, grid.tasks, nanoseconds, is_ordered=bool(body.scatter), needs_scratch=len(calls) > 1
    )


def _map(body: GridBody, axes: list[Axis]) -> tuple[Grid, list[Call]]:
    axes = merged(axes if body.scatter else by_result(axes, -1), 2, len(body.views))
    axes = axes if body.scatter else _short_axes_outside(axes)
    *_, rows, columns = sizes = sizes_of(axes)
    strided = [at for at, x in enumerate(body.views) if abs(axes[-1].strides[at]) > (2 if x.part else 1)]
    if body.scatter:  # Whole rows, in order, so that the last write to an element wins.
        grid = Grid(sizes, rows or 1, columns or 1)
    elif staged := _transposed(body, axes, strided):
        return staged
    elif rows > 1 and any(abs(axes[-1].strides[at]) > 2 for at in strided):
        steps = [example_of(axes[-1].strides[at]) * body.views[at].dtype.itemsize for at in strided]
        width = STRIDED_TILE if all(step % CACHE_WAY_BYTES for step in steps) else CONFLICTING_TILE
        grid = Grid(sizes, TASK_ELEMENTS // width, width)
    else:
        grid = Grid(sizes, rows_for(columns), TASK_ELEMENTS)
    return grid, [body.call("map", grid, axes)]


def _short_axes_outside(axes: list[Axis]) -> list[Axis]:
    """For a map that interleaves, as an upsampling does: strided stores beat rows of two elements."""
    if len(axes) < 4 or example_of(axes[-1].size) > SHORT_AXIS:
        return axes
    long = [at for at, axis in enumerate(axes) if example_of(axis.size) > SHORT_AXIS][-2:]
    if len(long) < 2:
        return axes
    return [axis for at, axis in enumerate(axes) if at not in long] + [axes[at] for at in long]


def _transposed(body: GridBody, axes: list[Axis], strided: list[int]) -> tuple[Grid, list[Call]] | None:
    """The schedule of a map such as `x + y.T`, or None if no operand is transposed against the result.

    Each task is a tile of both axes, and has two calls. The first transposes the operand's tile into scratch
    memory, so that the second, the map, reads it contiguously.
    """
    views, columns = body.views, axes[-1]
    plain = [at for at in strided if at < len(body.nest.reads) and not views[at].indexed]
    turned = [
        (at, axis)
        for axis in axes[:-1]
        for at in plain
        if axis.strides[at] == 1 and axis.size <= abs(columns.strides[at])  # unlike windows that overlap
        if views[at].dtype.itemsize in _TRANSPOSED_AS
    ]
    if not turned:
        return None
    down, itemsize = turned[0][1], views[turned[0][0]].dtype.itemsize
    chosen = [at for at, axis in turned if axis is down and views[at].dtype.itemsize == itemsize][
        :MOST_TRANSPOSED
    ]
    axes = [*(axis for axis in axes[:-1] if axis is not down), down, columns]
    width = minimum(columns.size, maximum(TRANSPOSED_TILE, TASK_ELEMENTS // (down.size or 1)))
    # An odd number of cache lines spreads the rows over the cache.
    pitch = ((width + 15) // 32 * 2 + 1) * 16
    grid = Grid(sizes_of(axes), TRANSPOSED_TILE, width or 1)
    room = pitch * minimum(down.size, TRANSPOSED_TILE)
    extras = [param for number in range(len(chosen)) for param in (number * room, pitch)]
    params = grid.params([body.access(at, axes) for at in chosen], extras)
    axes = [Axis(size, list(strides)) for size, strides in axes]
    for number, at in enumerate(chosen):
        views[at] = views[at]._replace(slot=SCRATCH, offset=number * room)
        axes[-2].strides[at], axes[-1].strides[at] = pitch, 1
    return grid, [
        Call(TransposeCode(_TRANSPOSED_AS[itemsize], len(chosen)), params),
        body.call("map", grid, axes),
    ]


def schedule_epilogue(op: Operation, bindings: CpuBindings, grid: Grid) -> tuple[Call, int]:
    """The map that is fused after a matmul, on the matmul's own grid; and its nanoseconds."""
    body = GridBody(op, bindings)
    axes = [
        Axis(size, [0 if axis is None else view.strides[axis] for view in body.views])
        for size, axis in zip(grid.sizes, op.attrs["nest"].reads[0], strict=True)
    ]
    return body.call("map", grid, axes), scaled(math.prod(grid.sizes), body.cost())
