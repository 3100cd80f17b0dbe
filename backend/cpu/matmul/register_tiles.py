"""The innermost loops of a product: tiles of C that stay in registers while the depth goes by.

A may have any strides. B is read in panels as wide as the widest tile, whose rows must be contiguous;
its column stride only leads to the first column of a panel. So the same code reads B packed or in place.

Edges need little code of their own, because computing an element twice is harmless: rows past the end
repeat the last row, and the last vector of a row moves back to end at the last column.
"""

from __future__ import annotations

from agog.backend.builder import Builder, Local, Pointer, Value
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
    tall = (even - even % 3 * SHORT).maximum(0).minimum(product.rows)
    with k.when(tall > 0):
        _tiles(k, product._replace(rows=tall), height=TALL, vectors=vectors)
    with k.when(tall < product.rows):
        _tiles(k, product.row_range(tall, product.rows - tall), height=SHORT, vectors=vectors)


@outlined
def _tiles(k: Builder, product: Product, *, height: int, vectors: int) -> None:
    """Tiles of one size, row by row, so that A's rows stay in the first-level cache."""
    lanes, last_row = k.lanes(product.dtype), product.rows - 1
    with at_least_once(k, product.rows, height) as top:
        rows = [top, *((top + row).minimum(last_row) for row in range(1, height))]
        a_rows = [product.a.row(row) for row in rows]
        if vectors == 1:
            _narrow_tile(k, product.row_range(top, (product.rows - top).minimum(height)), a_rows)
        else:
            c_rows = [product.c.row(row) for row in rows]
            with at_least_once(k, product.columns, vectors * lanes) as left:
                _wide_tile(k, product, a_rows, c_rows, left, vectors)


def _wide_tile(
    k: Builder, product: Product, a_rows: list[Pointer], c_rows: list[Pointer], left: Value, vectors: int
) -> None:
    lanes = k.lanes(product.dtype)
    last = (product.columns - left).minimum(vectors * lanes) - lanes
    offsets: list[Value | int] = [*range(0, (vectors - 1) * lanes, lanes), last]
    columns = [left + offset for offset in offsets]
    targets = [c_row + column for c_row in c_rows for column in columns]
    if len(a_rows) == TALL and vectors == tile_vectors(k.machine):
        for target in targets[vectors - 1 :: vectors]:
            target.prefetch()
        ahead = TALL * product.a.row_stride + left
        for a_row in a_rows:
            (a_row + ahead).prefetch()
    sums = _sums(k, product, a_rows, product.b.column(left), offsets)
    with k.when(product.adds):  # Targets may overlap, so all are read before any is written.
        for total, target in zip(sums, targets, strict=True):
            total.value += target.load(0, lanes)
    for total, target in zip(sums, targets, strict=True):
        target.store(0, total.value)


def _narrow_tile(k: Builder, product: Product, a_rows: list[Pointer]) -> None:
    """A tile of at most one vector. A machine without masks reads all of it, so B must be padded."""
    lanes, count = k.lanes(product.dtype), product.columns
    sums = _sums(
        k, product, a_rows, product.b.data, [0], count if k.machine.can_mask(product.dtype) else None
    )
    staging = k.array(product.dtype, len(sums) * lanes)
    for row, total in enumerate(sums):
        staging.store(row * lanes, total.value)
    with at_least_once(k, product.rows) as index:
        target, result = (
            product.c.row(index),
            k.local(product.dtype, staging.load(index * lanes, lanes), lanes),
        )
        with k.when(product.adds):
            result.value += target.load(0, lanes, count)
        with k.branch(count == lanes) as (whole, partial):  # Some processors are slow at masked stores.
            with whole:
                target.store(0, result.value)
            with partial:
                target.store(0, result.value, count)


def _sums(
    k: Builder,
    product: Product,
    a_rows: list[Pointer],
    panel: Pointer,
    offsets: list[Value | int],
    count: Value | None = None,
) -> list[Local]:
    """For each row of A in turn, its product with the vector of columns at each offset in a panel."""
    dtype, lanes = product.dtype, k.lanes(product.dtype)
    sums = [[k.local(dtype, 0, lanes) for _ in offsets] for _ in a_rows]
    with at_least_once(k, product.depth) as step:
        a_column, b_row = step * product.a.column_stride, panel + step * product.b.row_stride
        b_vectors = [b_row.load(offset, lanes, count) for offset in offsets]
        for a_row, row_sums in zip(a_rows, sums, strict=True):
            factor = a_row.load(a_column).splat(lanes)
            for b_vector, total in zip(b_vectors, row_sums, strict=True):
                total.value = factor.muladd(b_vector, total.value)
    return [total for row_sums in sums for total in row_sums]
