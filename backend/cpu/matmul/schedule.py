"""Chooses how to compute a product, and cuts it into tasks. Only shapes and strides decide."""

from __future__ import annotations

import math
from typing import NamedTuple

from agog.backend.cpu.grid import Grid, Walk
from agog.backend.cpu.matmul.recipe import PACKED_B_BYTES, SHORT, TALL, Recipe, Strategy, panel_width
from agog.backend.machine import Machine
from agog.ir.dtypes import DType

# Work is counted in multiply-adds.
_SCALAR_WORK = 32
_TASK_WORK = 1 << 19  # a few microseconds, against which claiming a task is cheap
_ENOUGH_TASKS = 32

_TILE_DEPTH = 256  # a tile's rows of A and its panel of B share the first-level cache
_THIN_DEPTH = 4096
_THIN_COLUMNS = 4096
_STREAMED_DEPTH = 16  # as many rows of B as a hardware prefetcher follows at once
_L1_BYTES = 32 << 10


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


def schedule(
    machine: Machine,
    dtype: DType,
    batch: tuple[int, ...],
    m: int,
    n: int,
    depth: int,
    a: Walk,
    b: Walk,
    c: Walk,
) -> tuple[Grid, list[int]]:
    """The grid over C, and the kernel's params.

    After the batch axes, `a` walks rows and depth, `b` depth and columns, and `c` rows and contiguous columns.
    """
    axes = zip((m, depth, depth, n), a.strides[-2:] + b.strides[-2:], strict=True)
    problem = _Problem(m, n, depth, *(stride if size > 1 else 1 for size, stride in axes))
    if m * n * depth <= _SCALAR_WORK:
        recipe, rows, columns = Recipe(Strategy.SCALAR, depth), m, n
    elif m <= n and (thin := _thin_recipe(machine, dtype, problem)):
        recipe, rows, columns = thin, m, _thin_columns(problem, thin)
    elif n <= m and (thin := _thin_recipe(machine, dtype, problem.transposed)):
        recipe, rows, columns = thin._replace(transpose=True), _thin_columns(problem.transposed, thin), n
    else:
        recipe, rows, columns = _tiled(machine, dtype, problem, math.prod(batch))
    grid = Grid((*batch, m, n), rows, columns)
    a_walk = Walk(a.slot, a.offset, (*a.strides[:-2], problem.a_row_stride, 0))
    b_walk = Walk(b.slot, b.offset, (*b.strides[:-2], 0, problem.b_column_stride))
    extras = [depth, problem.a_depth_stride, problem.b_depth_stride, *map(int, recipe)]
    return grid, grid.params([a_walk, b_walk, c], extras)


def _thin_recipe(machine: Machine, dtype: DType, p: _Problem) -> Recipe | None:
    """A recipe for an A with too few rows to fill a register tile, if one suits the layout."""
    lanes = machine.lanes(dtype)
    depth_block = min(p.depth, _THIN_DEPTH)
    if p.m == 1 and p.b_column_stride == 1 and p.n >= 2 * lanes and p.depth > 1:
        return Recipe(Strategy.AXPYS, depth_block)
    if p.m <= SHORT and p.depth >= 2 * lanes * p.m and (p.b_depth_stride == 1 or p.n == 1):
        return Recipe(Strategy.DOTS, depth_block, pack_a=p.a_depth_stride != 1, pack_b=p.b_depth_stride != 1)
    return None


def _thin_columns(p: _Problem, recipe: Recipe) -> int:
    """The columns of a task. Each element of B is used so little that loading it is most of the work."""
    tasks = min(p.n * p.depth * SHORT // _TASK_WORK, _ENOUGH_TASKS)
    if recipe.strategy is Strategy.AXPYS:
        return _even_block(p.n, min(max(p.n // max(tasks, 1), 512), _THIN_COLUMNS), 16)
    return _even_block(p.n, max(p.n // max(tasks, 1), 1), 4)


def _tiled(machine: Machine, dtype: DType, p: _Problem, batch_size: int) -> tuple[Recipe, int, int]:
    """A recipe that uses register tiles, and the rows and columns of a task."""
    lanes, width = machine.lanes(dtype), panel_width(machine, dtype)
    depth_block = _even_block(p.depth, _TILE_DEPTH, 16)
    b_is_near = depth_block * abs(p.b_depth_stride) * dtype.itemsize <= _L1_BYTES
    a_is_near = depth_block * abs(p.a_depth_stride) * dtype.itemsize <= _L1_BYTES
    needs_padding = 0 < p.n % width < lanes and not machine.can_mask(dtype)
    pack_b = p.b_column_stride != 1 or needs_padding or (not b_is_near and p.m > 2 * TALL)
    pack_a = not a_is_near and p.n > 2 * width
    if not (pack_b or b_is_near) and p.depth * p.n * dtype.itemsize > PACKED_B_BYTES:
        depth_block = min(depth_block, _STREAMED_DEPTH)
    elif not (pack_a or a_is_near) and p.depth * p.m * dtype.itemsize > PACKED_B_BYTES:
        depth_block = min(depth_block, _STREAMED_DEPTH)

    most_columns = PACKED_B_BYTES // dtype.itemsize // depth_block
    rows, columns = p.m, _even_block(p.n, most_columns, width)
    tasks = min(p.m * p.n * p.depth // _TASK_WORK, -(-_ENOUGH_TASKS // batch_size))
    while -(-p.m // rows) * -(-p.n // columns) * 2 <= tasks:
        if rows >= columns * (1 if pack_a else 2) or columns < 4 * width:
            if rows < 8 * TALL:
                break
            rows = _even_block(p.m, -(-rows // 2), TALL)
        else:
            columns = _even_block(p.n, -(-columns // 2), width)
    direct = depth_block == p.depth and not (pack_a or pack_b)
    return Recipe(Strategy.DIRECT if direct else Strategy.BLOCKED, depth_block, pack_a, pack_b), rows, columns


def _even_block(size: int, limit: int, multiple: int) -> int:
    """The block that cuts `size` into equal parts of at most `limit`, rounded up to a `multiple`."""
    parts = -(-size // limit)
    return min(size, -(-size // (parts * multiple)) * multiple)
