"""The kernel of `kernel.contract`: a matmul whose A is a view with many axes, such as a convolution's windows.

A register tile reads A one number at a time, so A needs no copy. Its element `[i, j]` lies at the sum of two
offsets, which a task looks up in a table for its rows and a table for its depth. Vectors run along the columns:
B is packed, and the sums are kept in scratch memory and transposed into C at the end.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.cpu.matmul.contraction_schedule import MOST_DEPTH, MOST_ROWS, ContractionParams
from agog.backend.cpu.matmul.outline import outlined
from agog.backend.cpu.matmul.packing import pack
from agog.backend.cpu.matmul.product import Product, at_least_once
from agog.backend.cpu.matmul.recipe import SECOND_OPERAND, TALL, panel_width, tile_vectors
from agog.backend.cpu.nests import tiles
from agog.backend.cpu.spec import CustomKernelCode
from agog.backend.matrix import Matrix
from agog.ir.dtypes import i64

_STRIP = 8  # columns of C that are written side by side. More would compete for the sets of the cache.


def contraction(name: str, code: CustomKernelCode) -> Routine:
    def body(k: Builder, frame: tiles.Frame) -> None:
        how = ContractionParams(*(frame.extras[at] for at in range(len(ContractionParams._fields))))
        rows, steps = k.array(i64, MOST_ROWS + TALL), k.array(i64, MOST_DEPTH)
        width, scratch = k.constant(i64, panel_width(k.machine, code.dtype)), frame.scratch.to(code.dtype)
        one = width.constant(1)
        with frame.tiles() as tile:
            a, b, c = (frame.base(at).to(code.dtype) + tile.offsets[at] for at in range(3))
            top = tile.offsets[3]
            _tabulate(k, rows, frame.extras + how.a_rows, top, tile.rows)
            for spare in range(TALL - 1):  # Rows past the end repeat the first.
                rows[tile.rows + spare] = rows[0]
            pitch = (tile.columns + (width - 1)) & -width
            sums = Matrix(scratch + SECOND_OPERAND // code.dtype.itemsize, pitch, one)
            with at_least_once(k, how.depth, how.depth_block) as start:
                depth = (how.depth - start).minimum(how.depth_block)
                _tabulate(k, steps, frame.extras + how.a_depth, start, depth)
                panels, axes = Matrix(scratch, width, depth | 1), frame.extras + how.b_depth
                with _runs(k, axes, start, depth) as (at, length, offset):
                    source = Matrix(b + offset, axes[2], frame.column_strides[1])
                    pack(k, source, panels.from_row(at), length, tile.columns)
                block = Product(Matrix(a, one, one), panels, sums, tile.rows, tile.columns, depth, start > 0)
                _cover(k, block, rows, steps)
            axes = frame.extras + how.c_rows
            with _runs(k, axes, top, tile.rows) as (at, length, offset):
                target = Matrix(c + offset, frame.column_strides[2], one)
                _deliver(k, sums.from_row(at).transposed, target, tile.columns, length, axes[2])

    return tiles.kernel(name, 4, len(ContractionParams._fields), body)


def _offset(k: Builder, axes: Pointer, position: Value) -> Value:
    """The offset of the element at a flat position over a list of axes."""
    offset, rest = k.local(i64, 0), k.local(i64, position)
    with at_least_once(k, axes[0]) as number:
        size, stride = axes[2 * number + 1], axes[2 * number + 2]
        offset.value += rest.value % size * stride
        rest.value //= size
    found: Value = offset.value
    return found


@contextlib.contextmanager
def _runs(k: Builder, axes: Pointer, start: Value, count: Value) -> Iterator[tuple[Value, Value, Value]]:
    """Loop over `count` positions from `start`, a run of the innermost axis at a time.

    Yields how many positions came before the run, its length, and its offset.
    """
    size, stride, outer_size, outer_stride = (axes[at] for at in range(1, 5))
    done, offset = k.local(i64, 0), k.local(i64, _offset(k, axes, start))
    inner, outer = k.local(i64, start % size), k.local(i64, start // size % outer_size)
    with k.repeat() as loop:
        length = (size - inner.value).minimum(count - done.value)
        yield done.value, length, offset.value
        done.value += length
        loop.leave_if(done.value >= count)
        offset.value += outer_stride - inner.value * stride
        inner.value, outer.value = 0, outer.value + 1
        with k.when(outer.value == outer_size):  # Divisions are slow, so only the other axes use them.
            outer.value, offset.value = 0, _offset(k, axes, start + done.value)


@outlined
def _tabulate(k: Builder, table: Pointer, axes: Pointer, start: Value, count: Value) -> None:
    stride = axes[2]
    with _runs(k, axes, start, count) as (at, length, offset), at_least_once(k, length) as index:
        table[at + index] = offset + index * stride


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
        pairs = list(zip((total for row_sums in sums for total in row_sums), targets, strict=True))
        with k.when(block.adds):
            for total, target in pairs:
                total.value += target.load(0, lanes)
        for total, target in pairs:
            target.store(0, total.value)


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
