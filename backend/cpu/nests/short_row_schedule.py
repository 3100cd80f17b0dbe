"""Schedules a nest whose rows are too short to fill a vector, if there are enough to repay a kernel.

That kernel is compiled for the rows' length and strides. It gives the same bits as the general one, so the
choice needs no guard on the number of rows.
"""

from __future__ import annotations

import math

from agog.backend.cpu.nests.body import GridBody, rows_for, sizes_of
from agog.backend.cpu.nests.grid import Grid
from agog.backend.cpu.spec import RowStrides, ShortRowsCode
from agog.backend.nests.body import Axis, by_result, divided, merged
from agog.backend.nests.spec import LoopCode
from agog.backend.target import Call
from agog.ir import kernel, ops
from agog.ir.sizes import at_most, example_of, is_size

LONGEST_REDUCED, LONGEST_MAPPED = 16, 4
MANY_ROWS = 4096
LEAST_RUN = 32  # At least this many rows in turn must be evenly spaced. A task takes a multiple of it.
MOST_UNROLLED = 512  # the body's `code_size`, times the length of a row


def schedule_short_rows(body: GridBody, axes: list[Axis]) -> tuple[Grid, Call] | None:
    """The grid and the kernel's call, or None if the nest is not of that kind."""
    views, longest = len(body.views), LONGEST_REDUCED
    if body.nest.inner is None:
        (*kept, short), longest = merged(by_result(axes, -1), 2, views), LONGEST_MAPPED
    else:
        kept, (*deep, short), is_outer_axis = divided(axes, body.nest.inner, views)
        if deep or is_outer_axis:
            return None
    if body.scatter or any(node.primitive is ops.special for node in body.nodes):
        return None
    if not _are_short_and_many(short.size, sizes_of(kept), min(longest, MOST_UNROLLED // body.code_size)):
        return None
    length, strides = int(short.size), list[RowStrides | None]()
    counters = [node.at for node in body.nodes if node.primitive is kernel.index]
    for number, (within, between) in enumerate(zip(short.strides, kept[-1].strides, strict=True)):
        if number in counters or body.views[number].indexed:
            strides.append(None)
        elif 0 <= example_of(within) <= 2 and 0 <= example_of(between) <= 2 * LONGEST_REDUCED:
            strides.append(RowStrides(int(within), int(between)))
        else:
            return None
    if not set(strides[body.first_result :]) <= {RowStrides(1, length), RowStrides(0, 1)}:
        return None  # A result with gaps cannot be stored in whole vectors.
    axes = [*kept[:-1], short, kept[-1]]
    grid = Grid(sizes_of(axes), length, rows_for(length) // LEAST_RUN * LEAST_RUN)
    code, params = body.call("reduce_outer", grid, axes)
    assert isinstance(code, LoopCode)
    return grid, Call(ShortRowsCode(code, length, tuple(strides)), params)


def _are_short_and_many(length: int, kept: tuple[int, ...], longest: int) -> bool:
    """If the length is symbolic, the answer is one guard on all the sizes.

    Otherwise a plan that was made for long rows would also serve the calls that have many short ones.
    """
    if not is_size(length):
        kept = tuple(map(example_of, kept))
    is_short = at_most(2, length) & at_most(length, longest)
    return bool(is_short & at_most(LEAST_RUN, kept[-1]) & at_most(MANY_ROWS, math.prod(kept)))
