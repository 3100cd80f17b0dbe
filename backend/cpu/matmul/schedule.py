"""Chooses a matmul's strategy and block sizes, and cuts it into tasks.

Only the machine, the dtype, the shapes and the strides decide, so a result never depends on the number of
threads.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from agog.backend.cpu.matmul.recipe import PACKED_B_BYTES, SHORT, TALL, Recipe, Strategy, panel_width
from agog.backend.cpu.nests.grid import Grid
from agog.backend.machine import Machine
from agog.backend.target import StridedAccess
from agog.ir.dtypes import DType

_SCALAR_STEPS = 24  # beyond this, setting up vectors pays
_LONG, _NARROWEST = 64, 6  # On this many rows, a masked vector for each beats scalars from this width up.

_TILE_DEPTH = 512  # a tile's rows of A stay in the first-level cache
_THIN_DEPTH = 4096  # so does the row of A that a thin strategy reuses
_STREAMED_DEPTH = 16  # as many rows as a hardware prefetcher follows at once
_NEAR_BYTES = 512  # rows further apart than this compete for cache sets and pages
_L1_BYTES = 32 << 10
_RUN_BYTES = 4096  # memory is read at full speed only in runs about this long

_SHARED_WORK = 1 << 20  # multiply-adds; less is not worth waking a thread for
_TASK_WORK = 1 << 18  # several microseconds, against which claiming a task is cheap
_ENOUGH_TASKS = 16
_MOST_ROWS = 1024  # packing B costs nothing by now, so huge products may as well have more tasks
_MOST_UPCAST = 512  # columns of a tile of halves, whose sums must fit in scratch memory


class _Problem(NamedTuple):
    """One product of the batch. An axis of size one counts as contiguous."""

    m: int
    n: int
    depth: int
    a_row_stride: int
    a_depth_stride: int
    b_depth_stride: int
    b_column_stride: int

    @property
    def transposed(self) -> _Problem:
        m, n, depth, *strides = self
        return _Problem(n, m, depth, *reversed(strides))


class _Choice(NamedTuple):
    """A recipe, and the size of a task's tile."""

    recipe: Recipe
    rows: int
    columns: int


def schedule(
    machine: Machine,
    dtype: DType,
    batch: tuple[int, ...],
    m: int,
    n: int,
    depth: int,
    a: StridedAccess,
    b: StridedAccess,
    c: StridedAccess,
) -> tuple[Grid, list[int]]:
    """The grid over C, and the kernel's parameters.

    After the batch axes, `a` has strides for M and K, `b` for K and N, and `c` for M and N.
    """
    axes = zip((m, depth, depth, n), a.strides[-2:] + b.strides[-2:], strict=True)
    problem = _Problem(m, n, depth, *(stride if size > 1 else 1 for size, stride in axes))
    recipe, rows, columns = _choose(machine, dtype, problem, _tasks(problem, math.prod(batch) or 1))
    grid = Grid((*batch, m, n), rows or 1, columns or 1)
    a_access = StridedAccess(a.slot, a.offset, (*a.strides[:-2], problem.a_row_stride, 0))
    b_access = StridedAccess(b.slot, b.offset, (*b.strides[:-2], 0, problem.b_column_stride))
    extras = [depth, problem.a_depth_stride, problem.b_depth_stride, *map(int, recipe)]
    return grid, grid.params([a_access, b_access, c], extras)


def _tasks(p: _Problem, batch_size: int) -> int:
    """How many tasks to aim for. Small tasks reuse less, so their number grows more slowly than the work."""
    if p.m * p.n * p.depth < _SHARED_WORK:
        return 1
    work = max(p.m, TALL) * max(p.n, TALL) * p.depth  # An element costs a load, however little it is used.
    tasks = min(math.isqrt(work // _TASK_WORK), _parts(_ENOUGH_TASKS, batch_size))
    return 1 << tasks.bit_length() - 1  # A power of two shares out evenly among the usual thread counts.


def _choose(machine: Machine, dtype: DType, p: _Problem, tasks: int) -> _Choice:
    if _parts(p.m, SHORT) * p.n * p.depth <= _SCALAR_STEPS:
        return _Choice(Recipe(Strategy.SCALAR, p.depth), p.m, p.n)
    if p.m <= p.n and (thin := _thin(machine, dtype, p, tasks)):
        return thin
    if p.n < p.m and (thin := _thin(machine, dtype, p.transposed, tasks)):
        return _Choice(thin.recipe._replace(transpose=True), thin.columns, thin.rows)
    if p.n == 1 and p.depth < 2 * machine.lanes(dtype.wide):
        return _Choice(Recipe(Strategy.SCALAR, p.depth), _parts(p.m, tasks), 1)
    return (_upcasting if dtype.is_half else _tiled)(machine, dtype, p, tasks)


def _thin(machine: Machine, dtype: DType, p: _Problem, tasks: int) -> _Choice | None:
    """A strategy for an A with too few rows to fill a register tile, if one suits the layout."""
    lanes, run = machine.lanes(dtype.wide), _RUN_BYTES // dtype.itemsize
    depth_block = min(p.depth, _THIN_DEPTH)
    is_long = p.m == 1 and max(p.n, p.depth) >= _LONG and machine.can_mask(dtype)
    least = min(2 * lanes, _NARROWEST) if is_long else 2 * lanes
    if p.m == 1 and p.b_column_stride == 1 and p.n >= least:
        # Cutting the rows of B shortens its runs, but a second thread gains more than that loses.
        pieces = min(tasks, max(p.n // run & -2, 2 if 2 * p.n > run else 1))
        columns = min(_parts(p.n, pieces), 4 * run)
        return _Choice(Recipe(Strategy.AXPYS, depth_block), 1, _even_block(p.n, columns, lanes))
    if p.m <= SHORT and p.depth >= least * p.m and (p.b_depth_stride == 1 or p.n == 1):
        recipe = Recipe(Strategy.DOTS, depth_block, p.a_depth_stride != 1, p.b_depth_stride != 1)
        columns = min(_parts(p.n, tasks), 4 * run if dtype.is_half else p.n)
        return _Choice(recipe, p.m, _even_block(p.n, columns, lanes))
    return None


def _upcasting(machine: Machine, dtype: DType, p: _Problem, tasks: int) -> _Choice:
    """Register tiles for float16 and bfloat16. Both operands are packed, since packing converts them."""
    width, depth_block = panel_width(machine, dtype.wide), _even_block(p.depth, _TILE_DEPTH // 2, 16)
    columns = min(PACKED_B_BYTES // dtype.wide.itemsize // depth_block, _MOST_UPCAST)
    largest = _Choice(
        Recipe(Strategy.BLOCKED, depth_block, pack_a=True, pack_b=True),
        _even_block(p.m, _MOST_ROWS, TALL),
        _even_block(p.n, columns, width),
    )
    return _divide(p, largest, tasks, width, 4 * TALL, 2 * width)


def _tiled(machine: Machine, dtype: DType, p: _Problem, tasks: int) -> _Choice:
    """Register tiles, for float32 and float64.

    An operand whose steps along K lie far apart is packed if enough tiles read it to repay the copy.
    Otherwise it is streamed, a few steps of K at a time.
    """
    width, run = panel_width(machine, dtype), _RUN_BYTES // dtype.itemsize
    a_reads, b_reads = _parts(p.n, width), _parts(p.m, TALL)
    a_is_scattered = _is_scattered(p.a_depth_stride * dtype.itemsize, p.depth, a_reads)
    b_is_scattered = _is_scattered(p.b_depth_stride * dtype.itemsize, p.depth, b_reads)
    needs_padding = 0 < p.n % width < machine.lanes(dtype) and not machine.can_mask(dtype)
    pack_a = a_is_scattered and a_reads > 2
    pack_b = (b_is_scattered and b_reads > 2) or p.b_column_stride != 1 or needs_padding
    stream_a, stream_b = a_is_scattered and not pack_a, b_is_scattered and not pack_b

    if stream_a or stream_b:
        depth_block = min(p.depth, _STREAMED_DEPTH)
    else:  # A transposed A is dear to read, and is read once for each block of B: make those wider.
        depth_block = _even_block(p.depth, _TILE_DEPTH if p.a_depth_stride == 1 else _TILE_DEPTH // 2, 16)
    strategy = Strategy.BLOCKED if pack_a or pack_b or depth_block < p.depth else Strategy.DIRECT
    largest = _Choice(
        Recipe(strategy, depth_block, pack_a, pack_b),
        _even_block(p.m, _MOST_ROWS, TALL),
        _even_block(p.n, PACKED_B_BYTES // dtype.itemsize // depth_block, width),
    )
    return _divide(p, largest, tasks, width, run if stream_a else 4 * TALL, run if stream_b else 2 * width)


def _is_scattered(step_bytes: int, depth: int, reads: int) -> bool:
    """Whether an operand's steps along K lie too far apart to stay in the cache that so many reads need."""
    cache = _L1_BYTES if reads > 8 else PACKED_B_BYTES
    return abs(step_bytes) > max(_NEAR_BYTES, cache // depth) and depth > _STREAMED_DEPTH


def _divide(
    p: _Problem, choice: _Choice, tasks: int, width: int, least_rows: int, least_columns: int
) -> _Choice:
    """Halve the tile until there are enough. Each task packs its own B, which favours tall tiles."""
    recipe, rows, columns = choice
    aspect = 1 if recipe.pack_a else 2
    while 2 * _parts(p.m, rows) * _parts(p.n, columns) <= tasks:
        can_cut_rows, can_cut_columns = rows >= 2 * least_rows, columns >= 2 * least_columns
        if can_cut_rows and (rows >= aspect * columns or not can_cut_columns):
            rows = _even_block(p.m, _parts(rows, 2), TALL)
        elif can_cut_columns:
            columns = _even_block(p.n, _parts(columns, 2), width)
        else:
            break
    return _Choice(recipe, rows, columns)


def _parts(size: int, block: int) -> int:
    return -(-size // block)


def _even_block(size: int, limit: int, multiple: int) -> int:
    """The block that cuts `size` into equal parts of at most `limit`, rounded up to a `multiple`."""
    return min(size, _parts(size, _parts(size, limit) * multiple) * multiple)
