"""The one kernel that serves every matmul of a dtype. It reads its `Recipe`, and runs that strategy."""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.cpu.matmul.blocked import blocked
from agog.backend.cpu.matmul.outline import outlined
from agog.backend.cpu.matmul.product import Product
from agog.backend.cpu.matmul.recipe import WIDE_C, Recipe, Strategy
from agog.backend.cpu.matmul.register_tiles import cover, cover_with_scalars
from agog.backend.cpu.matmul.thin import axpys, dots
from agog.backend.cpu.nests import tiles
from agog.backend.machine import Machine
from agog.backend.matrix import Matrix
from agog.ir.dtypes import DType, boolean, i64

_EXTRAS = ("depth", "a_depth_stride", "b_depth_stride", *Recipe._fields)


def matmul(name: str, machine: Machine, dtype: DType) -> Routine:
    """The kernel for the params that `schedule` makes with the same machine and dtype."""

    def body(k: Builder, frame: tiles.Frame) -> None:
        assert k.machine == machine
        with frame.tiles() as tile:
            product, strategy = _product(k, frame, tile, dtype), _extra(frame.extras, "strategy")
            with k.when(strategy == Strategy.SCALAR):
                cover_with_scalars(k, product)
            if not dtype.is_half:
                with k.when(strategy == Strategy.DIRECT):
                    cover(k, product)
            with k.when(strategy >= Strategy.BLOCKED):
                multiply = _rounding_once if dtype.is_half else _in_depth_blocks
                multiply(k, product, frame.extras, frame.scratch.to(dtype.wide))

    return tiles.kernel(name, 3, len(_EXTRAS), body)


def _extra(extras: Pointer, name: str) -> Value:
    return extras.load(_EXTRAS.index(name))


def _product(k: Builder, frame: tiles.Frame, tile: tiles.TaskTile, dtype: DType) -> Product:
    a, b, c = (frame.base(access).to(dtype) + offset for access, offset in enumerate(tile.offsets))
    return Product(
        Matrix(a, frame.row_strides[0], _extra(frame.extras, "a_depth_stride")),
        Matrix(b, _extra(frame.extras, "b_depth_stride"), frame.column_strides[1]),
        Matrix(c, frame.row_strides[2], k.constant(i64, 1)),
        tile.rows,
        tile.columns,
        _extra(frame.extras, "depth"),
        adds=k.constant(boolean, False),
    )


def _rounding_once(k: Builder, product: Product, extras: Pointer, scratch: Pointer) -> None:
    """For float16 and bfloat16: sum a tile in float32 in scratch memory, and then round it into C."""
    c, lanes = product.c, k.lanes(product.dtype)
    sums = Matrix(scratch + WIDE_C // product.dtype.itemsize, product.columns, c.column_stride)
    _in_depth_blocks(k, product._replace(c=sums), extras, scratch)
    is_one_run = c.row_stride == product.columns
    length = is_one_run.select(product.rows * product.columns, product.columns)
    whole = length & -lanes
    with k.loop(0, is_one_run.select(1, product.rows)) as row:
        source, target = sums.row(row), c.row(row)
        with k.loop(0, whole, lanes) as at:
            target.store(at, source.load(at, lanes).astype(c.dtype))
        with k.when(whole < length):
            target.store(whole, source.load(whole, lanes).astype(c.dtype), length - whole)


@outlined
def _in_depth_blocks(k: Builder, product: Product, extras: Pointer, scratch: Pointer) -> None:
    pack_a, pack_b, transpose = (_extra(extras, name) != 0 for name in ("pack_a", "pack_b", "transpose"))
    strategy = _extra(extras, "strategy")
    with product.transposed_if(transpose).depth_blocks(k, _extra(extras, "depth_block")) as block:
        with k.when(strategy == Strategy.BLOCKED):
            blocked(k, block, scratch, pack_a, pack_b)
        with k.when(strategy == Strategy.DOTS):
            dots(k, block, scratch, pack_a, pack_b)
        with k.when(strategy == Strategy.AXPYS):
            axpys(k, block, scratch)
