"""The contraction's usual kernel, whose vectors run along the columns.

A register tile reads A one number at a time, so A may have any strides. B is packed, and the sums are kept in
scratch memory and transposed into C at the end.
"""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.cpu.matmul.contraction.schedule import MOST_DEPTH, MOST_ROWS, ContractionParams
from agog.backend.cpu.matmul.contraction.tables import runs, tabulate
from agog.backend.cpu.matmul.outline import outlined
from agog.backend.cpu.matmul.packing import pack
from agog.backend.cpu.matmul.product import Product, at_least_once
from agog.backend.cpu.matmul.recipe import SECOND_OPERAND, TALL, panel_width, tile_vectors
from agog.backend.cpu.matmul.register_tiles import store_tile
from agog.backend.cpu.nests import tiles
from agog.backend.matrix import Matrix
from agog.ir.dtypes import DType, i64

_SHORT_RUN = 32  # The hardware does not prefetch runs of B that are shorter, as in a transposed convolution.
_STRIP = 8  # columns of C that are written side by side. More would compete for the sets of the cache.


def by_columns(name: str, dtype: DType) -> Routine:
    def body(k: Builder, frame: tiles.Frame) -> None:
        how = ContractionParams(*(frame.extras[at] for at in range(len(ContractionParams._fields))))
        rows, steps = k.array(i64, MOST_ROWS + TALL), k.array(i64, MOST_DEPTH)
        width, scratch = k.constant(i64, panel_width(k.machine, dtype)), frame.scratch.to(dtype)
        one = width.constant(1)
        with frame.tiles() as tile:
            a, b, c = (frame.base(at).to(dtype) + tile.offsets[at] for at in range(3))
            top = tile.offsets[3]
            tabulate(k, rows, frame.extras + how.a_rows, top, tile.rows)
            for spare in range(TALL - 1):  # Rows past the end repeat the first.
                rows[tile.rows + spare] = rows[0]
            pitch = (tile.columns + (width - 1)) & -width
            sums = Matrix(scratch + SECOND_OPERAND // dtype.itemsize, pitch, one)
            with at_least_once(k, how.depth, how.depth_block) as start:
                depth = (how.depth - start).minimum(how.depth_block)
                tabulate(k, steps, frame.extras + how.a_depth, start, depth)
                panels, axes = Matrix(scratch, width, depth | 1), frame.extras + how.b_depth
                with runs(k, axes, start, depth) as (at, length, offset):
                    source = Matrix(b + offset, axes[2], frame.column_strides[1])
                    with k.when(length < _SHORT_RUN), at_least_once(k, tile.columns) as column:
                        (source.column(column) + axes[4]).prefetch()  # the next run
                    pack(k, source, panels.from_row(at), length, tile.columns)
                block = Product(Matrix(a, one, one), panels, sums, tile.rows, tile.columns, depth, start > 0)
                _cover(k, block, rows, steps)
            axes = frame.extras + how.c_rows
            with runs(k, axes, top, tile.rows) as (at, length, offset):
                target = Matrix(c + offset, frame.column_strides[2], one)
                _deliver(k, sums.from_row(at).transposed, target, tile.columns, length, axes[2])

    return tiles.kernel(name, 4, len(ContractionParams._fields), body)


def _cover(k: Builder, block: Product, rows: Pointer, steps: Pointer) -> None:
    """Cover the sums with tiles: the widest as far as they go, then one column of narrower ones."""
    lanes, width = k.lanes(block.dtype), panel_width(k.machine, block.dtype)
    wide = (block.columns + (lanes - 1)) & -width
    with k.when(wide > 0):
        _tiles(k, block._replace(columns=wide), rows, steps, vectors=tile_vectors(k.machine))
    edge = block.column_range(wide, block.columns - wide)
    for vectors in range(1, tile_vectors(k.machine)):
        with k.when((edge.columns + (lanes - 1)) // lanes == vectors):
            _tiles(k, edge, rows, steps, vectors=vectors)


@outlined
def _tiles(k: Builder, block: Product, rows: Pointer, steps: Pointer, *, vectors: int) -> None:
    lanes, width = k.lanes(block.dtype), panel_width(k.machine, block.dtype)
    offsets = range(0, vectors * lanes, lanes)
    with at_least_once(k, block.rows, TALL) as top, at_least_once(k, block.columns, width) as left:
        a_rows, panel = [block.a.data + rows[top + row] for row in range(TALL)], block.b.column(left)
        sums = [[k.local(block.dtype, 0, lanes) for _ in offsets] for _ in a_rows]
        with at_least_once(k, block.depth) as step:
            a_column = steps[step]
            b_vectors = [panel.load(step * width + offset, lanes) for offset in offsets]
            for a_row, row_sums in zip(a_rows, sums, strict=True):
                factor = a_row.load(a_column).splat(lanes)
                for b_vector, total in zip(b_vectors, row_sums, strict=True):
                    total.value = factor.muladd(b_vector, total.value)
        targets = [block.c.row(top + row) + left + offset for row in range(TALL) for offset in offsets]
        store_tile(k, [total for row_sums in sums for total in row_sums], targets, block.adds)


def _deliver(k: Builder, sums: Matrix, c: Matrix, rows: Value, length: Value, stride: Value) -> None:
    """Copy `rows` runs of this length and stride. `pack` writes whole vectors, so the last one moves back."""
    lanes = k.lanes(sums.dtype)
    with k.branch((stride == 1) & (length >= lanes)) as (vectors, scalars):
        with vectors, at_least_once(k, rows, _STRIP) as top:
            source, target, count = sums.from_row(top), c.from_row(top), (rows - top).minimum(_STRIP)
            pack(k, source, target, count, length & -lanes)
            with k.when(length & (lanes - 1) != 0):
                last = length - lanes
                pack(k, source.from_column(last), target.from_column(last), count, length.constant(lanes))
        with scalars, at_least_once(k, rows) as row, at_least_once(k, length) as at:
            c.row(row)[at * stride] = sums.at(row, at)[0]
