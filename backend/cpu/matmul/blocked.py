"""The strategy for large products: a block of B stays in the cache while the rows of A pass over it."""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Value
from agog.backend.cpu.matmul.packing import as_rows, packed_if
from agog.backend.cpu.matmul.product import Product, at_least_once
from agog.backend.cpu.matmul.recipe import PACKED_A_ROWS, SECOND_OPERAND, panel_width
from agog.backend.cpu.matmul.register_tiles import cover
from agog.backend.matrix import Matrix


def blocked(k: Builder, block: Product, scratch: Pointer, pack_a: Value, pack_b: Value) -> None:
    """Multiply one block of K: pack B, and then pack and multiply A, a block of rows at a time."""
    width = block.depth.constant(panel_width(k.machine, block.dtype))
    panels = Matrix(scratch, width, block.depth | 1)  # An odd stride spreads the panels over the cache.
    block = block._replace(b=packed_if(k, pack_b, block.b, panels, block.depth, block.columns))
    a_copy = as_rows(scratch + SECOND_OPERAND // block.dtype.itemsize, block.depth)
    with at_least_once(k, block.rows, PACKED_A_ROWS) as top:
        row_block = block.row_range(top, (block.rows - top).minimum(PACKED_A_ROWS))
        cover(
            k,
            row_block._replace(a=packed_if(k, pack_a, row_block.a, a_copy, row_block.rows, row_block.depth)),
        )
