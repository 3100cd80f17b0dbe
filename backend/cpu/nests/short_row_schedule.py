"""Schedules a nest whose rows are too short to fill a vector, if there are enough to repay a kernel.

That kernel is compiled for the rows' length and strides. It gives the same bits as the general one, so the
choice needs no guard on the number of rows.
"""

from __future__ import annotations

import math

from agog.backend.cpu.nests.body import GridBody, rows_for, sizes_of
from agog.backend.cpu.nests.grid import Grid
from agog.backend.cpu.spec import ShortRowsCode, Window
from agog.backend.nests.body import Axis, by_result, divided, merged
from agog.backend.nests.spec import LoopCode
from agog.backend.target import Call
from agog.ir import kernel, ops
from agog.ir.sizes import at_most, example_of, is_size

LONGEST_REDUCED, LONGEST_MAPPED = 16, 4
MANY_ROWS = 4096
LEAST_RUN = 32  # rows that are evenly spaced
MOST_UNROLLED, COSTLY_NODE = 512, 16  # the length of the unrolled body in cheap nodes, and what others count


def schedule_short_rows(body: GridBody, axes: list[Axis]) -> tuple[Grid, Call] | None:
    """The grid and the kernel's call, or None if the nest is not of that kind."""
    views, longest = len(body.views), LONGEST_REDUCED
    if body.nest.inner is None:
        (*kept, short), longest = merged(by_result(axes, -1), 2, views), LONGEST_MAPPED
    else:
        kept, (*deep, short), is_outer_axis = divided(axes, body.nest.inner, views)
        if deep or is_outer_axis:
            return None
    size = sum(COSTLY_NODE if node.is_costly else 1 for node in body.nodes)
    if body.scatter or any(node.primitive is ops.special for node in body.nodes):
        return None
    if not _are_short_and_many(short.size, sizes_of(kept), min(longest, MOST_UNROLLED // size)):
        return None
    length, windows = int(short.size), list[Window | None]()
    counters = [node.at for node in body.nodes if node.primitive is kernel.index]
    for number, (along, across) in enumerate(zip(short.strides, kept[-1].strides, strict=True)):
        if number in counters or body.views[number].indexed:
            windows.append(None)
        elif 0 <= example_of(along) <= 2 and 0 <= example_of(across) <= 2 * LONGEST_REDUCED:
            windows.append(Window(int(along), int(across)))
        else:
            return None
    if not set(windows[body.first_result :]) <= {Window(1, length), Window(0, 1)}:
        return None  # A result with gaps cannot be stored in whole vectors.
    axes = [*kept[:-1], short, kept[-1]]
    grid = Grid(sizes_of(axes), length, rows_for(length) // LEAST_RUN * LEAST_RUN)
    code, params = body.call("reduce_outer", grid, axes)
    assert isinstance(code, LoopCode)
    return grid, Call(ShortRowsCode(code, length, tuple(windows)), params)


def _are_short_and_many(length: int, kept: tuple[int, ...], longest: int) -> bool:
    """A plan for any length has one guard, so that it does not take over the calls with short rows."""
    if not is_size(length):
        kept = tuple(map(example_of, kept))
    is_short = at_most(2, length) & at_most(length, longest)
    return bool(is_short & at_most(LEAST_RUN, kept[-1]) & at_most(MANY_ROWS, math.prod(kept)))
