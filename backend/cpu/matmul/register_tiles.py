"""The matmul's microkernels: each keeps a tile of C in registers while it loops over K.

A may have any strides. B is read in panels as wide as the widest tile, whose rows must be contiguous. Its
column stride only leads to the first column of a panel, so the same code reads B packed or in place.

Edges need little code of their own, because computing an element twice is harmless: rows past the end repeat
the last row, and the last vector of a row moves back to end at the last column.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from agog.backend.builder import Builder, Local, Operand, Pointer, Value
from agog.backend.cpu.matmul.outline import outlined
from agog.backend.cpu.matmul.product import Product, at_least_once
from agog.backend.cpu.matmul.recipe import SHORT, TALL, panel_width, tile_vectors


@outlined
def cover(k: Builder, product: Product) -> None:
    """Cover C with tiles: the widest as far as they go, then one column of narrower ones."""
    lanes, width = k.lanes(product.dtype), panel_width(k.machine, product.dtype)
    wide = ((product.columns + (lanes - 1)) & -width).minimum(product.columns)
    edge = product.column_range(wide, product.columns - wide)
    with k.when(wide > 0):
        _cover_rows(k, product._replace(columns=wide), tile_vectors(k.machine))
    for vectors in range(1, tile_vectors(k.machine)):
        with k.when((edge.columns + (lanes - 1)) // lanes == vectors):
            _cover_rows(k, edge, vectors)


def _cover_rows(k: Builder, product: Product, vectors: int) -> None:
    """Tall tiles, then as few short ones as make up the rows, rounded up to an even number."""
    even = (product.rows + 1) & -2
    short_tiles = even % 3  # Taking away four rows lowers this remainder by one.
    tall = (even - short_tiles * SHORT).maximum(0).minimum(product.rows)
    with k.when(tall > 0):
        _tiles(k, product._replace(rows=tall), height=TALL, vectors=vectors)
    with k.when(tall < product.rows):
        _tiles(k, product.row_range(tall, product.rows - tall), height=SHORT, vectors=vectors)


def cover_with_scalars(k: Builder, product: Product) -> None:
    """Cover C with short tiles of one column. They need no set-up, and B may have any strides."""
    with _row_blocks(k, product, SHORT) as (a_rows, c_rows), at_least_once(k, product.columns) as column:
        sums = _sums(k, product, a_rows, product.b.column(column), [0], lanes=1)
        for total, c_row in zip(sums, c_rows, strict=True):
            c_row[column] = total.value.astype(product.c.dtype)


@outlined
def _tiles(k: Builder, product: Product, *, height: int, vectors: int) -> None:
    """Tiles of one size, a row block at a time, so that its rows of A stay in the first-level cache."""
    with _row_blocks(k, product, height) as (a_rows, c_rows):
        if vectors == 1:
            _narrow_tile(k, product, a_rows, c_rows)
        else:
            with at_least_once(k, product.columns, vectors * k.lanes(product.dtype)) as left:
                _wide_tile(k, product, a_rows, c_rows, left, vectors)


@contextlib.contextmanager
def _row_blocks(k: Builder, product: Product, height: int) -> Iterator[tuple[list[Pointer], list[Pointer]]]:
    """Loop over the rows of A and C, `height` at a time."""
    with at_least_once(k, product.rows, height) as top:
        last = product.rows - 1 - top
        rows = [last.minimum(row) for row in range(1, height)]
        a, c = product.a.from_row(top), product.c.from_row(top)
        yield [a.data, *map(a.row, rows)], [c.data, *map(c.row, rows)]


def _wide_tile(
    k: Builder, product: Product, a_rows: list[Pointer], c_rows: list[Pointer], left: Value, vectors: int
) -> None:
    """A tile of several vectors, from column `left`."""
    lanes = k.lanes(product.dtype)
    last = (product.columns - left).minimum(vectors * lanes) - lanes
    offsets: list[Operand] = [*range(0, (vectors - 1) * lanes, lanes), last]
    columns = [left + offset for offset in offsets]
    targets = [c_row + column for c_row in c_rows for column in columns]
    for target in targets[vectors - 1 :: vectors]:  # C arrives while the sums are made.
        target.prefetch()
    store_tile(k, _sums(k, product, a_rows, product.b.column(left), offsets, lanes), targets, product.adds)


def store_tile(k: Builder, sums: list[Local], targets: list[Pointer], adds: Value) -> None:
    """Write each vector of sums to its target, or add it."""
    with k.when(adds):  # Targets may overlap, so all are read before any is written.
        for total, target in zip(sums, targets, strict=True):
            total.value += target.load(0, total.value.lanes)
    for total, target in zip(sums, targets, strict=True):
        target.store(0, total.value)


def _narrow_tile(k: Builder, product: Product, a_rows: list[Pointer], c_rows: list[Pointer]) -> None:
    """A tile of at most one vector. A machine without masks reads all of it, so B must be padded."""
    lanes, count = k.lanes(product.dtype), product.columns
    mask = count if k.machine.can_mask(product.dtype) else None
    sums = _sums(k, product, a_rows, product.b.data, [0], lanes, mask)
    with k.when(product.adds):
        for total, c_row in zip(sums, c_rows, strict=True):
            total.value += c_row.load(0, lanes, count)
    with k.branch(count == lanes) as (whole, partial):
        with whole:
            for total, c_row in zip(sums, c_rows, strict=True):
                c_row.store(0, total.value)
        with partial:
            _store_partly(k, c_rows, [total.value for total in sums], count)


def _store_partly(k: Builder, targets: list[Pointer], vectors: list[Value], count: Value) -> None:
    """Store `count` lanes of each vector. Before AVX-512, masked stores can be slower than a loop."""
    if k.machine.has("avx512f"):
        for target, vector in zip(targets, vectors, strict=True):
            target.store(0, vector, count)
        return
    stages = [k.array(vector.dtype, vector.lanes) for vector in vectors]
    for stage, vector in zip(stages, vectors, strict=True):
        stage.store(0, vector)
    with at_least_once(k, count) as lane:
        for target, stage in zip(targets, stages, strict=True):
            target[lane] = stage[lane]


def _sums(
    k: Builder,
    product: Product,
    a_rows: list[Pointer],
    panel: Pointer,
    offsets: list[Operand],
    lanes: int,
    count: Value | None = None,
) -> list[Local]:
    """For each row of A in turn, its product with the vector of columns at each offset in a panel."""
    sums = [[k.local(product.dtype, 0, lanes) for _ in offsets] for _ in a_rows]
    # A product of no depth always takes the scalar strategy.
    with k.loop(0, product.depth) if lanes == 1 else at_least_once(k, product.depth) as step:
        a_column, b_row = step * product.a.column_stride, panel + step * product.b.row_stride
        b_vectors = [b_row.load(offset, lanes, count).astype(product.dtype) for offset in offsets]
        for a_row, row_sums in zip(a_rows, sums, strict=True):
            factor = a_row.load(a_column).astype(product.dtype).splat(lanes)
            for b_vector, total in zip(b_vectors, row_sums, strict=True):
                total.value = factor.muladd(b_vector, total.value)
    return [total for row_sums in sums for total in row_sums]
