"""Chooses a matmul's kernel, its tiles, and how many blocks split K. Only the shapes and strides of A and B
decide, so neither an address nor an epilogue changes the order of a sum.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from agog.backend.cuda.launch import (
    ENOUGH_BLOCKS,
    THREADS,
    Address,
    CudaBindings,
    CudaLaunch,
    Param,
    address_of,
    ceiling,
    power_of_two,
    space_params,
    space_size,
)
from agog.backend.cuda.matmul.destinations import Destination, dense, results_of
from agog.backend.cuda.matmul.spec import (
    FmaCode,
    ProductCode,
    TensorCoreCode,
    ThinCode,
    TiledCode,
    Tiling,
    WarpgroupCode,
)
from agog.backend.cuda.nests.schedule import VECTOR_BYTES
from agog.backend.nests.body import Axis, merged
from agog.ir import Operation
from agog.ir.dtypes import DType, f64

LARGE, SMALL, DOUBLE = Tiling(128, 128, 8, 256, 2), Tiling(64, 64, 16, 256, 2), Tiling(64, 64, 8, 256, 2)
LARGE_HALF, SMALL_HALF = Tiling(128, 128, 32, 128, 2), Tiling(64, 64, 32, 128, 4)
WARPGROUP_TILINGS = Tiling(128, 256, 64, 256, 1), Tiling(128, 128, 64, 256, 1)

ENOUGH_TILES = 256  # about two for each multiprocessor of a large GPU
BAND = 8  # Blocks go down this many tiles before they go across, so those that run together share operands.
WARPGROUP_K = 256  # the least K for `wgmma`
THIN_ROWS = 4
LINE_VECTORS = 8  # Neighbouring threads should read at least a cache line together.
LONGEST_SUM = 1 << 16  # terms in one accumulator, far short of where float32 stalls
MOST_SPLITS = (1 << 16) - 1


class _Operand(NamedTuple):
    address: Address | int
    extent: int
    stride: int
    k_stride: int

    @property
    def is_k_major(self) -> bool:
        """A stride of zero gives nothing to read in vectors, so it counts as the longest."""
        return self.extent == 1 or 0 < abs(self.k_stride) < (abs(self.stride) or math.inf)


class _Problem(NamedTuple):
    """A batched product. The `batch` axes have strides for A and B. With `is_transposed`, this is Bᵀ Aᵀ in
    place of A B, which puts the thin operand first.
    """

    dtype: DType
    batch: list[Axis]
    a: _Operand
    b: _Operand
    k_size: int
    is_transposed: bool = False

    @property
    def matrices(self) -> int:
        return space_size(self.batch)

    @property
    def transposed(self) -> _Problem:
        batch = [Axis(size, strides[::-1]) for size, strides in self.batch]
        return _Problem(self.dtype, batch, self.b, self.a, self.k_size, not self.is_transposed)

    def tiles(self, rows: int, columns: int) -> int:
        return self.matrices * ceiling(self.a.extent, rows) * ceiling(self.b.extent, columns)

    def span(self, splits: int, unit: int, sharers: int = 1) -> int:
        """The length of K for each block, in whole units, if about `splits` blocks are to share it."""
        splits = min(max(1, splits, ceiling(self.k_size, LONGEST_SUM * sharers)), MOST_SPLITS)
        return max(1, ceiling(self.k_size, splits * unit)) * unit

    def splits(self, span: int) -> int:
        return max(1, ceiling(self.k_size, span))

    def bound(self, tiles: list[Axis], span: int, to: Destination) -> tuple[ProductCode, list[Param]]:
        """The spec and the parameters for `Product`. The axes in `tiles` have strides in rows and in
        columns."""
        rows, steps = self.a.extent, [to.row_vectors, 1]
        if self.is_transposed:
            rows, steps = self.b.extent, steps[::-1]
        axes, vectors = [Axis(size, [0, 0, 0, *strides]) for size, strides in tiles], rows * to.row_vectors
        for size, strides in reversed(self.batch):
            axes.insert(0, Axis(size, [*strides, vectors, 0, 0]))
            vectors *= size
        params = [*to.params, *steps, vectors, *space_params(axes), *self.a, *self.b, self.k_size, span]
        return ProductCode(self.dtype, len(axes), to.code, to.rank), params


class _Tiled(NamedTuple):
    kind: type[TiledCode]
    tiling: Tiling
    span: int

    def launch(self, p: _Problem, to: Destination) -> CudaLaunch:
        rows, columns, _, threads, blocks = self.tiling
        down, across = ceiling(p.a.extent, rows), ceiling(p.b.extent, columns)
        bands = ceiling(down, BAND)
        band = ceiling(down, bands or 1)
        tiles = [Axis(bands, [band * rows, 0]), Axis(across, [0, columns]), Axis(band, [rows, 0])]
        product, params = p.bound(tiles, self.span, to)
        code = self.kind(product, self.tiling, (p.a.is_k_major, p.b.is_k_major))
        grid = p.matrices * bands * across * band, p.splits(self.span)
        shared_bytes = code.STAGES * code.stage_bytes if isinstance(code, WarpgroupCode) else 0
        return CudaLaunch(code, params, grid, threads, blocks, shared_bytes)


class _Thin(NamedTuple):
    rows: int
    columns: int
    group: int
    span: int

    def launch(self, p: _Problem, to: Destination) -> CudaLaunch:
        down, across = ceiling(p.a.extent, self.rows), ceiling(p.b.extent, self.columns)
        product, params = p.bound(
            [Axis(down, [self.rows, 0]), Axis(across, [0, self.columns])], self.span, to
        )
        code = ThinCode(product, self.rows, p.b.is_k_major, is_sum=p.a.address == 0)
        grid = ceiling(p.matrices * down * across, THREADS // self.group), p.splits(self.span)
        return CudaLaunch(
            code, [*params, self.group.bit_length() - 1], grid, blocks=3 if self.rows == 1 else 2
        )


def schedule_matmul(
    op: Operation, bindings: CudaBindings, has_tensor_cores: bool, has_warpgroups: bool
) -> list[CudaLaunch]:
    """One launch; or under split-K two, of which the second adds up the partial results in a fixed order."""
    p = _problem(op, bindings)
    on_tensor_cores, (m, n) = has_tensor_cores and p.dtype.is_half, (p.a.extent, p.b.extent)
    is_thin = min(m, n) <= THIN_ROWS * (1 if on_tensor_cores else 2) or max(m, n) <= 16
    p = p.transposed if is_thin and n < m else p
    choice = _thin(p) if is_thin else (has_warpgroups and _by_warpgroups(p)) or _tiled(p, on_tensor_cores)
    splits, size = p.splits(choice.span), p.matrices * m * n
    if splits == 1:
        return [choice.launch(p, results_of(op, bindings, in_vectors=not is_thin))]
    wide = p.dtype.wide
    partials = bindings.scratch(splits * size * wide.itemsize)
    total = _Problem(wide, [Axis(1, [0, 0])], _Operand(0, 1, 0, 0), _Operand(partials, size, 1, size), splits)
    return [
        choice.launch(p, dense(partials, wide, splits * p.matrices * m, n, in_vectors=not is_thin)),
        _thin(total, may_split=False).launch(total, results_of(op, bindings, in_vectors=False)),
    ]


def _problem(op: Operation, bindings: CudaBindings) -> _Problem:
    """A batch of matrices that all meet the same B counts as one tall matrix, if its rows are evenly
    spaced."""
    a, b = op.operands[:2]
    *outer, (k_size, a_k_stride) = zip(a.shape, a.type.layout, strict=True)
    *b_strides, b_k_stride, b_stride = b.type.layout
    pairs = zip(outer, (*b_strides, 0), strict=True)
    axes = merged([Axis(size, [stride, other]) for (size, stride), other in pairs if size != 1], 1, 2)
    rows = axes.pop() if axes[-1].strides[1] == 0 else Axis(1, [0, 0])
    return _Problem(
        a.dtype,
        merged(axes, 1, 2),
        _Operand(address_of(a, bindings), rows.size, rows.strides[0], a_k_stride),
        _Operand(address_of(b, bindings), b.shape[-1], b_stride, b_k_stride),
        k_size,
    )


def _by_warpgroups(p: _Problem) -> _Tiled | None:
    """A multiprocessor holds one such block, so the tiles must fill the GPU, and K must be long enough to
    repay the start and the end of the pipeline, which nothing overlaps."""
    for tiling in WARPGROUP_TILINGS if p.dtype.is_half and p.k_size >= WARPGROUP_K else ():
        area = tiling.rows * tiling.columns
        tiles = p.tiles(tiling.rows, tiling.columns)
        if 8 * tiles >= 3 * ENOUGH_TILES and 4 * p.tiles(1, 1) >= 3 * tiles * area:
            return _Tiled(WarpgroupCode, tiling, p.span(1, tiling.step))
    return None


def _tiled(p: _Problem, on_tensor_cores: bool) -> _Tiled:
    """Large tiles, if they are mostly full and there are enough of them."""
    kind = TensorCoreCode if on_tensor_cores else FmaCode
    large, small = (LARGE_HALF, SMALL_HALF) if on_tensor_cores else (LARGE, SMALL)

    def splits(tiling: Tiling, least_steps: int) -> int:
        """A block must do enough to repay the trip of its sums through memory."""
        tiles = p.tiles(tiling.rows, tiling.columns)
        return max(1, min(ENOUGH_TILES // (tiles or 1), p.k_size // (least_steps * tiling.step)))

    tiles = p.tiles(large.rows, large.columns)
    is_full = 3 * tiles <= p.tiles(small.rows, small.columns)
    if p.dtype is not f64 and is_full and 2 * tiles * splits(large, 32) >= ENOUGH_TILES:
        return _Tiled(kind, large, p.span(splits(large, 32), large.step))
    small = DOUBLE if p.dtype is f64 else small
    is_long = p.k_size >= 32 * small.step  # Fewer steps take about as long as another launch would.
    return _Tiled(kind, small, p.span(splits(small, 8) if is_long else 1, small.step))


def _thin(p: _Problem, may_split: bool = True) -> _Thin:
    """Thread groups are as large as it takes to fill the GPU, while each thread still has a few steps."""
    rows, lanes = 1 if p.a.extent == 1 else THIN_ROWS, VECTOR_BYTES // p.dtype.itemsize
    columns, steps = (1, ceiling(p.k_size, lanes)) if p.b.is_k_major else (lanes, p.k_size)
    tiles = p.tiles(rows, columns) or 1
    group = power_of_two(min(ceiling(steps, 4), ceiling(THREADS * ENOUGH_BLOCKS, tiles), THREADS))
    if p.b.is_k_major:
        group = max(group, power_of_two(min(steps, LINE_VECTORS)))
    else:
        group = min(group, THREADS // power_of_two(min(tiles, LINE_VECTORS)))
    splits = 1
    if may_split and steps > 32 * group:
        splits = min(ENOUGH_BLOCKS // ceiling(tiles * group, THREADS), steps // (8 * group))
    return _Thin(rows, columns, group, p.span(splits, lanes, group))
