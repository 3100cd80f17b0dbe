"""Schedules `kernel.contract`, the product of a convolution. `contraction.py` is its kernel.

The grid's rows are all the row axes of A, flattened. As for a matmul, the sizes may be symbolic, and the order
of a sum never depends on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Generic, NamedTuple

from agog.backend.cpu.matmul.recipe import TALL, panel_width
from agog.backend.cpu.matmul.schedule import even_block
from agog.backend.cpu.nests.grid import Grid
from agog.backend.cpu.spec import CustomKernelCode, Param
from agog.backend.machine import Machine
from agog.backend.target import Call, CpuBindings, CpuLaunch, StridedAccess
from agog.ir import Operation
from agog.ir.sizes import less, maximum, minimum, scaled, select

# The most that a task takes at a time. Its sums and its block of B stay in the second-level cache.
MOST_ROWS, MOST_COLUMNS, MOST_DEPTH = 128 * TALL, 64, 384
_ENOUGH_TASKS = 8
_LEAST_ROWS = 32 * TALL  # Each task packs its own B, which fewer rows would not repay.


class ContractionParams(NamedTuple, Generic[Param]):
    """The kernel's extras: ints in the schedule, and Values in the kernel.

    A *run* is a stretch of indices whose elements are evenly spaced. The last four are each where a list of
    axes starts in the parameters.
    """

    depth: Param
    depth_block: Param
    a_rows: Param
    a_depth: Param
    b_depth: Param
    c_rows: Param


def schedule_contraction(op: Operation, bindings: CpuBindings, machine: Machine) -> CpuLaunch:
    (a, b, c), batch = (x.type for x in op.operands), op.attrs["batch"]
    shared, columns, depths = b.shape[:batch], b.shape[batch], b.shape[batch + 1 :]
    first_depth = len(a.shape) - len(depths)
    heights = a.shape[0], *a.shape[batch + 1 : first_depth]
    rows, depth = math.prod(heights), math.prod(depths)

    # Reversed filters are read forwards, since only then can they be packed with vectors.
    signs = [-1 if stride < 0 else 1 for stride in b.layout[batch + 1 :]]
    a_shift, a_depth = _turned(depths, a.layout[first_depth:], signs)
    b_shift, b_depth = _turned(depths, b.layout[batch + 1 :], signs)
    lists = [
        _axes(heights, (a.layout[0], *a.layout[batch + 1 : first_depth])),
        _axes(depths, a_depth),
        _axes(depths, b_depth),
        _axes(heights, (c.layout[0], *c.layout[batch + 2 :])),
    ]

    column_block = even_block(maximum(columns, 1), MOST_COLUMNS, panel_width(machine, a.dtype))
    others = maximum(1, math.prod(shared) * -(-columns // column_block))
    limit = maximum(_LEAST_ROWS, minimum(MOST_ROWS, rows * others // _ENOUGH_TASKS // TALL * TALL + TALL))
    row_block = even_block(maximum(rows, 1), limit, TALL)
    is_alone = less(others * -(-rows // row_block), 2)
    column_block = select(is_alone, even_block(column_block, 32, panel_width(machine, a.dtype)), column_block)
    grid = Grid((*shared, rows, columns), row_block, column_block)

    (a_slot, a_at), (b_slot, b_at), (c_slot, c_at) = map(bindings.address, op.operands)
    accesses = [
        StridedAccess(a_slot, a_at + a_shift, (*a.layout[1 : batch + 1], 0, 0)),
        StridedAccess(b_slot, b_at + b_shift, (*b.layout[:batch], 0, b.layout[batch])),
        StridedAccess(c_slot, c_at, (*c.layout[1 : batch + 1], 0, c.layout[batch + 1])),
        StridedAccess(0, 0, (*[0] * batch, 1, 0)),  # Its offset is the number of a tile's first row.
    ]
    first = len(ContractionParams._fields) + batch * (1 + len(accesses))
    starts = [first + sum(map(len, lists[:at])) for at in range(len(lists))]
    extras = ContractionParams(depth, even_block(maximum(depth, 1), MOST_DEPTH, 8), *starts)
    params = grid.params(accesses, extras) + [number for each in lists for number in each]
    nanoseconds = a.dtype.itemsize * scaled(c.size * (depth + 16), 0.006)
    code = CustomKernelCode(op.attrs["of"], a.dtype)
    return CpuLaunch([Call(code, params)], grid.tasks, nanoseconds, needs_scratch=True)


def _turned(sizes: Sequence[int], strides: Sequence[int], signs: Sequence[int]) -> tuple[int, list[int]]:
    """The change of offset, and the strides, that reverse each axis whose sign is -1."""
    axes = list(zip(sizes, strides, signs, strict=True))
    return sum((size - 1) * step for size, step, sign in axes if sign < 0), [x[1] * x[2] for x in axes]


def _axes(sizes: Sequence[int], strides: Sequence[int]) -> list[int]:
    """A list of axes for the kernel: how many, at least two; then each size and stride, innermost first."""
    axes: list[tuple[int, int]] = []
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        if axes and stride == axes[-1][0] * axes[-1][1]:
            axes[-1] = axes[-1][0] * size, axes[-1][1]
        elif size != 1:
            axes.append((size, stride))
    axes += [(1, 0)] * (2 - len(axes))
    return [len(axes), *(number for axis in axes for number in axis)]
