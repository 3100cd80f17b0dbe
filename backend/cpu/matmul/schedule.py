"""Chooses a matmul's strategy and block sizes, and cuts it into tasks.

Only the machine, the dtype, the shapes and the strides decide, so a result never depends on the number of
threads. The sizes may be symbolic, and a guard here would cost a plan for each range of them. So the choices
are flags, which a plan computes for each call (`ir/sizes/choices.py`).
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from agog.backend.cpu.matmul.recipe import PACKED_B_BYTES, SHORT, TALL, Recipe, Strategy, panel_width
from agog.backend.cpu.nests.grid import Grid
from agog.backend.machine import Machine
from agog.backend.target import StridedAccess
from agog.ir.dtypes import DType
from agog.ir.sizes import at_most, equal, is_size, less, maximum, minimum, negated, select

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
    grid = Grid((*batch, m, n), maximum(rows, 1), maximum(columns, 1))
    a_access = StridedAccess(a.slot, a.offset, (*a.strides[:-2], problem.a_row_stride, 0))
    b_access = StridedAccess(b.slot, b.offset, (*b.strides[:-2], 0, problem.b_column_stride))
    extras = [
        depth,
        problem.a_depth_stride,
        problem.b_depth_stride,
        *(x if is_size(x) else int(x) for x in recipe),
    ]
    return grid, grid.params([a_access, b_access, c], extras)


def _tasks(p: _Problem, batch_size: int) -> int:
    """How many tasks to aim for. Small tasks reuse less, so their number grows more slowly than the work."""
    is_shared, tasks = at_most(_SHARED_WORK, p.m * p.n * p.depth), 1
    work = maximum(p.m, TALL) * maximum(p.n, TALL) * p.depth  # An element costs a load, however little used.
    for count in 2, 4, 8, 16:  # A power of two shares out evenly among the usual thread counts.
        is_worth = at_most(count * count * _TASK_WORK, work) & less((count - 1) * batch_size, _ENOUGH_TASKS)
        tasks = select(is_shared & is_worth, count, tasks)
    return tasks


def _choose(machine: Machine, dtype: DType, p: _Problem, tasks: int) -> _Choice:
    """Each choice that applies overrides those before it."""
    scalar = _Choice(Recipe(Strategy.SCALAR, p.depth), p.m, p.n)
    is_tiny = at_most(_parts(p.m, SHORT) * p.n * p.depth, _SCALAR_STEPS)
    if is_tiny is True:
        return scalar
    choice = (_upcasting if dtype.is_half else _tiled)(machine, dtype, p, tasks)
    is_short_dot = equal(p.n, 1) & less(p.depth, 2 * machine.lanes(dtype.wide))
    choice = select(is_short_dot, scalar._replace(rows=_parts(p.m, tasks)), choice)
    suits, thin = _thin(machine, dtype, p.transposed, tasks)
    turned = _Choice(thin.recipe._replace(transpose=True), thin.columns, thin.rows)
    choice = select(suits & less(p.n, p.m), turned, choice)
    suits, thin = _thin(machine, dtype, p, tasks)
    return select(is_tiny, scalar, select(suits & at_most(p.m, p.n), thin, choice))


def _thin(machine: Machine, dtype: DType, p: _Problem, tasks: int) -> tuple[Any, _Choice]:
    """Whether A has too few rows to fill a register tile, and a strategy suits the layout; and that one."""
    lanes, run = machine.lanes(dtype.wide), _RUN_BYTES // dtype.itemsize
    depth_block = minimum(p.depth, _THIN_DEPTH)
    is_long = equal(p.m, 1) & at_most(_LONG, maximum(p.n, p.depth)) & machine.can_mask(dtype)
    least = select(is_long, min(2 * lanes, _NARROWEST), 2 * lanes)

    suits_axpys = equal(p.m, 1) & equal(p.b_column_stride, 1) & at_most(least, p.n)
    # Cutting the rows of B shortens its runs, but a second thread gains more than that loses.
    pieces = minimum(tasks, maximum(p.n // (2 * run) * 2, select(less(run, 2 * p.n), 2, 1)))
    columns = minimum(_parts(p.n, pieces), 4 * run)
    axpys = _Choice(Recipe(Strategy.AXPYS, depth_block), 1, even_block(p.n, columns, lanes))

    a_is_dense, b_is_dense = equal(p.a_depth_stride, 1), equal(p.b_depth_stride, 1)
    suits_dots = at_most(p.m, SHORT) & at_most(least * p.m, p.depth) & (b_is_dense | equal(p.n, 1))
    recipe = Recipe(Strategy.DOTS, depth_block, negated(a_is_dense), negated(b_is_dense))
    columns = minimum(_parts(p.n, tasks), 4 * run if dtype.is_half else p.n)
    dots = _Choice(recipe, p.m, even_block(p.n, columns, lanes))
    return suits_axpys | suits_dots, select(suits_axpys, axpys, dots)


def _upcasting(machine: Machine, dtype: DType, p: _Problem, tasks: int) -> _Choice:
    """Register tiles for float16 and bfloat16. Both operands are packed, since packing converts them."""
    width, depth_block = panel_width(machine, dtype.wide), even_block(p.depth, _TILE_DEPTH // 2, 16)
    columns = minimum(PACKED_B_BYTES // dtype.wide.itemsize // depth_block, _MOST_UPCAST)
    largest = _Choice(
        Recipe(Strategy.BLOCKED, depth_block, pack_a=True, pack_b=True),
        even_block(p.m, _MOST_ROWS, TALL),
        even_block(p.n, columns, width),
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
    needs_padding = not machine.can_mask(dtype) and less(0, p.n % width) & less(
        p.n % width, machine.lanes(dtype)
    )
    pack_a = a_is_scattered & less(2, a_reads)
    pack_b = b_is_scattered & less(2, b_reads) | negated(equal(p.b_column_stride, 1)) | needs_padding
    stream_a, stream_b = a_is_scattered & negated(pack_a), b_is_scattered & negated(pack_b)

    # A transposed A is dear to read, and is read once for each block of B: make those wider.
    depth_block = even_block(p.depth, select(equal(p.a_depth_stride, 1), _TILE_DEPTH, _TILE_DEPTH // 2), 16)
    depth_block = select(stream_a | stream_b, minimum(p.depth, _STREAMED_DEPTH), depth_block)
    strategy = select(pack_a | pack_b | less(depth_block, p.depth), Strategy.BLOCKED, Strategy.DIRECT)
    largest = _Choice(
        Recipe(strategy, depth_block, pack_a, pack_b),
        even_block(p.m, _MOST_ROWS, TALL),
        even_block(p.n, PACKED_B_BYTES // dtype.itemsize // depth_block, width),
    )
    return _divide(
        p, largest, tasks, width, select(stream_a, run, 4 * TALL), select(stream_b, run, 2 * width)
    )


def _is_scattered(step_bytes: int, depth: int, reads: int) -> Any:
    """Whether an operand's steps along K lie too far apart to stay in the cache that so many reads need."""
    cache = select(less(8, reads), _L1_BYTES, PACKED_B_BYTES)
    return less(maximum(_NEAR_BYTES, cache // depth), abs(step_bytes)) & less(_STREAMED_DEPTH, depth)


def _divide(
    p: _Problem, choice: _Choice, tasks: int, width: int, least_rows: int, least_columns: int
) -> _Choice:
    """Halve the tile until there are enough. Each task packs its own B, which favours tall tiles."""
    recipe, rows, columns = choice
    aspect = select(recipe.pack_a, 1, 2)
    for _ in range(_ENOUGH_TASKS.bit_length() - 1):
        if (needs_more := at_most(2 * _parts(p.m, rows) * _parts(p.n, columns), tasks)) is False:
            break
        can_cut_rows, can_cut_columns = at_most(2 * least_rows, rows), at_most(2 * least_columns, columns)
        cuts_rows = can_cut_rows & (at_most(aspect * columns, rows) | negated(can_cut_columns))
        cuts_columns = needs_more & can_cut_columns & negated(cuts_rows)
        rows = select(needs_more & cuts_rows, even_block(p.m, _parts(rows, 2), TALL), rows)
        columns = select(cuts_columns, even_block(p.n, _parts(columns, 2), width), columns)
    return _Choice(recipe, rows, columns)


def _parts(size: int, block: int) -> int:
    return (size + block - 1) // block


def even_block(size: int, limit: int, multiple: int) -> int:
    """The block that cuts `size` into equal parts of at most `limit`, rounded up to a `multiple`."""
    block: int = minimum(size, _parts(size, _parts(size, limit) * multiple) * multiple)
    return block
