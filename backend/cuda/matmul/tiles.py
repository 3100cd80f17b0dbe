"""How a block of a tiled matmul finds its tile, and how it writes the result.

The accumulators go out through shared memory. So the stores are coalesced however they lay in registers, and
the epilogue is the body of a loop, compiled once.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from agog.backend.builder import Pointer, Value, gpu
from agog.backend.cuda.matmul.product import Product, Tile
from agog.backend.cuda.matmul.spec import Tiling
from agog.ir.dtypes import i32, i64


class Sums(NamedTuple):
    """A thread's share of a tile: its first row and column, and vectors of adjacent columns by their offset
    from there.
    """

    row: Value
    column: Value
    vectors: Mapping[tuple[int, int], Value]


def tile_of_block(product: Product) -> Tile:
    """Blocks are ordered in bands of rows. The last band may overhang the matrix, and a block that falls
    outside returns.
    """
    k = product.k
    tile = product.tile(gpu.block_index(k))
    with k.when(tile.a.extent <= 0):
        k.ret()
    return tile


def write_tile(
    product: Product, tile: Tile, tiling: Tiling, sums: Sums, shared: Pointer, pitch: int, rows: int
) -> None:
    """Round the sums and run the epilogue on them. `shared` has room for this many `rows` of the tile, which
    is all or half of them, and no thread may still need what it held.
    """
    k, shared, lanes = product.k, shared.to(product.rounded), product.lanes
    thread, row_vectors = gpu.thread_index(k), tiling.columns // lanes

    def put(first: int) -> None:
        mine = shared + (sums.row * pitch + sums.column)
        for (row, column), vector in sums.vectors.items():
            if first <= row < first + rows:
                gpu.store_vector(mine + ((row - first) * pitch + column), vector.astype(product.rounded))
        gpu.barrier(k)

    # The first half leaves before the loop, so that the epilogue can have its registers.
    put(0)
    first, column = k.local(i64, 0), (thread & row_vectors - 1) * lanes
    with k.repeat() as halves:
        end = (tile.a.extent - first.value).minimum(rows)
        with k.loop((thread // row_vectors).astype(i64), end, tiling.threads // row_vectors) as row:
            rounded = gpu.load_vector(shared + (row.astype(i32) * pitch + column), lanes)
            product.store(tile, first.value + row, column.astype(i64), rounded)
        if rows == tiling.rows:
            halves.leave()
        else:
            halves.leave_if(first.value != 0)
            gpu.barrier(k)
            put(rows)
            first.value = rows
