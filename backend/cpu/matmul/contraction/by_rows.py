"""The contraction's kernel for few columns, whose vectors run along the rows.

The rows of C must come in contiguous runs of at least one vector, and those of A with a stride of 1 or 2.
Each row of the grid is then one vector of them. The last vector of a run moves back to end with it, since
computing an element twice is harmless.
"""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Routine
from agog.backend.cpu.matmul.contraction.schedule import MOST_DEPTH, MOST_ROWS, ContractionParams
from agog.backend.cpu.matmul.contraction.tables import load_run, tabulate
from agog.backend.cpu.matmul.outline import outlined
from agog.backend.cpu.matmul.product import Product, at_least_once
from agog.backend.cpu.matmul.register_tiles import store_tile
from agog.backend.cpu.nests import tiles
from agog.backend.cpu.spec import RowVector
from agog.backend.matrix import Matrix
from agog.ir.dtypes import DType, i64

_TILE_VECTORS = {3: 4, 2: 6, 1: 8}  # for each number of columns in a register tile
_SPARE = max(_TILE_VECTORS.values())


def by_rows(name: str, dtype: DType, run: RowVector) -> Routine:
    def body(k: Builder, frame: tiles.Frame) -> None:
        how = ContractionParams(*(frame.extras[at] for at in range(len(ContractionParams._fields))))
        a_rows, c_rows = (k.array(i64, MOST_ROWS + _SPARE) for _ in range(2))
        a_steps, b_steps = (k.array(i64, MOST_DEPTH) for _ in range(2))
        lanes, one = run.lanes, k.constant(i64, 1)
        with frame.tiles() as tile:
            a, b, c = (frame.base(at).to(dtype) + tile.offsets[at] for at in range(3))
            top = tile.offsets[3]
            for table, axes, stride in (a_rows, how.a_rows, run.stride), (c_rows, how.c_rows, 1):
                tabulate(k, table, frame.extras + axes, top, tile.rows)
                with k.loop(how.run - 1 - top % how.run, tile.rows, how.run) as last:
                    table[last] -= how.overlap * stride
                for spare in range(_SPARE):  # Rows past the end repeat the last.
                    table[tile.rows + spare] = table[tile.rows - 1]
            sums = Matrix(frame.scratch.to(dtype), one.constant(lanes), (tile.rows + _SPARE) * lanes)
            with at_least_once(k, how.depth, how.depth_block) as start:
                depth = (how.depth - start).minimum(how.depth_block)
                tabulate(k, a_steps, frame.extras + how.a_depth, start, depth)
                tabulate(k, b_steps, frame.extras + how.b_depth, start, depth)
                operands = Matrix(a, one, one), Matrix(b, one, frame.column_strides[1]), sums
                block = Product(*operands, tile.rows, tile.columns, depth, start > 0)
                _cover(k, block, run, a_rows, a_steps, b_steps)
            with at_least_once(k, tile.columns) as column, at_least_once(k, tile.rows) as row:
                c.store(column * frame.column_strides[2] + c_rows[row], sums.at(row, column).load(0, lanes))

    return tiles.kernel(name, 4, len(ContractionParams._fields), body)


def _cover(k: Builder, block: Product, run: RowVector, *tables: Pointer) -> None:
    """Tiles of three columns, then as few of two as make up the rest; or of the only column."""
    with k.branch(block.columns == 1) as (single, several):
        with single:
            _tiles(k, block, *tables, width=1, **run._asdict())
        with several:
            triples = block.columns - block.columns * 2 % 3 * 2
            with k.when(triples > 0):
                _tiles(k, block._replace(columns=triples), *tables, width=3, **run._asdict())
            with k.when(triples < block.columns):
                _tiles(
                    k, block.column_range(triples, block.columns - triples), *tables, width=2, **run._asdict()
                )


@outlined
def _tiles(
    k: Builder,
    block: Product,
    rows: Pointer,
    a_steps: Pointer,
    b_steps: Pointer,
    *,
    width: int,
    lanes: int,
    stride: int,
) -> None:
    height = _TILE_VECTORS[width]
    with at_least_once(k, block.rows, height) as top, at_least_once(k, block.columns, width) as left:
        a_rows = [block.a.data + rows[top + row] for row in range(height)]
        b_columns = [block.b.column(left + column) for column in range(width)]
        sums = [[k.local(block.dtype, 0, lanes) for _ in b_columns] for _ in a_rows]
        with at_least_once(k, block.depth) as step:
            a_step, b_step = a_steps[step], b_steps[step]
            factors = [column.load(b_step).splat(lanes) for column in b_columns]
            for a_row, row_sums in zip(a_rows, sums, strict=True):
                vector = load_run(a_row + a_step, lanes, stride)
                for factor, total in zip(factors, row_sums, strict=True):
                    total.value = factor.muladd(vector, total.value)
        columns = [block.c.column(left + column) + top * lanes for column in range(width)]
        targets = [column + row * lanes for row in range(height) for column in columns]
        store_tile(k, [total for row_sums in sums for total in row_sums], targets, block.adds)
