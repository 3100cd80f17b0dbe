"""The matmul strategies for an A of very few rows, as in a matrix-vector product.

Memory bandwidth is the limit there, so each reads B in the order in which it lies.
"""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Value
from agog.backend.cpu.matmul.outline import outlined
from agog.backend.cpu.matmul.packing import as_rows, packed_if
from agog.backend.cpu.matmul.product import Product, at_least_once
from agog.backend.cpu.matmul.recipe import SECOND_OPERAND

_DOTS_AT_ONCE = 4
_AXPYS_AT_ONCE = 8


@outlined
def dots(k: Builder, block: Product, scratch: Pointer, pack_a: Value, pack_b: Value) -> None:
    """Dot A's rows with B's columns. Both must be contiguous, or be packed."""
    a_copy = as_rows(scratch, block.depth)
    b_copy = a_copy._replace(data=scratch + SECOND_OPERAND // block.dtype.itemsize)
    block = block._replace(a=packed_if(k, pack_a, block.a, a_copy, block.rows, block.depth))
    if block.b.dtype.is_half:  # Its copy would be of another dtype, and is best done without.
        with k.when(~pack_b):
            _all_dots(k, block)
            k.ret()
    b = packed_if(k, pack_b, block.b.transposed, b_copy, block.columns, block.depth).transposed
    _all_dots(k, block._replace(b=b))


def _all_dots(k: Builder, block: Product) -> None:
    grouped = block.columns & -_DOTS_AT_ONCE
    with k.loop(0, grouped, _DOTS_AT_ONCE) as left, at_least_once(k, block.rows) as row:
        _dot_columns(k, block, row, left, columns=_DOTS_AT_ONCE, unroll=2)
    with k.loop(grouped, block.columns) as left, at_least_once(k, block.rows) as row:
        _dot_columns(k, block, row, left, columns=1, unroll=4)


def _dot_columns(k: Builder, block: Product, row: Value, left: Value, columns: int, unroll: int) -> None:
    """Dot one row with some columns, keeping `unroll` sums for each to hide the latency of an addition."""
    lanes = k.lanes(block.dtype)
    a_row, b_columns = block.a.row(row), [block.b.column(left + column) for column in range(columns)]
    sums = [[k.local(block.dtype, 0, lanes) for _ in b_columns] for _ in range(unroll)]

    def add_products(phase: int, step: Value, count: Value | None = None) -> None:
        factor = a_row.load(step, lanes, count)
        for total, b_column in zip(sums[phase], b_columns, strict=True):
            total.value = factor.muladd(b_column.load(step, lanes, count).astype(block.dtype), total.value)

    whole = block.depth & -(unroll * lanes)
    with k.loop(0, whole, unroll * lanes) as step:
        for phase in range(unroll):
            add_products(phase, step + phase * lanes)
    with k.loop(whole, block.depth, lanes) as step:
        add_products(0, step, block.depth - step)
    for column, (first, *others) in enumerate(zip(*sums, strict=True)):
        block.deliver(row, left + column, sum((other.value for other in others), first.value).sum())


@outlined
def axpys(k: Builder, block: Product, scratch: Pointer) -> None:
    """Sum B's rows, which must be contiguous, weighted by the one row of A."""
    lanes, share = k.lanes(block.dtype), block.depth // _AXPYS_AT_ONCE
    with at_least_once(k, block.columns, lanes) as column:
        scratch.store(column, k.constant(block.dtype, 0, lanes))
    with k.loop(0, share) as top:  # Rows taken from equal shares make a few long streams through memory.
        _add_rows(k, block, scratch, [top + stream * share for stream in range(_AXPYS_AT_ONCE)])
    with k.loop(share * _AXPYS_AT_ONCE, block.depth) as top:
        _add_rows(k, block, scratch, [top])
    copied = ((block.c.column_stride == 1) & ~block.adds).select(block.columns & -lanes, 0)
    with k.loop(0, copied, lanes) as column:
        block.c.data.store(column, scratch.load(column, lanes))
    with k.loop(copied, block.columns) as column:
        block.deliver(column.constant(0), column, scratch[column])


def _add_rows(k: Builder, block: Product, sums: Pointer, rows: list[Value]) -> None:
    lanes = k.lanes(block.dtype)
    weights = [block.a.column(row).load().astype(block.dtype).splat(lanes) for row in rows]
    b_rows = [block.b.row(row) for row in rows]

    def add_vector(column: Value, count: Value | None = None) -> None:
        first, *others = (b_row.load(column, lanes, count).astype(block.dtype) for b_row in b_rows)
        total = weights[0] * first
        for weight, vector in zip(weights[1:], others, strict=True):
            total = weight.muladd(vector, total)
        sums.store(column, sums.load(column, lanes) + total)

    whole = block.columns & -lanes
    with k.loop(0, whole, lanes) as column:
        add_vector(column)
    with k.when(whole < block.columns):
        add_vector(whole, block.columns - whole)
