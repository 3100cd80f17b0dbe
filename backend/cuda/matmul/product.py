"""What all the matmul kernels share: finding a tile's operands, loading packs at any alignment, and running
the epilogue.
"""

from __future__ import annotations

from typing import NamedTuple

from agog.backend.builder import Builder, Pointer, Value, gpu
from agog.backend.cuda.matmul.spec import ProductCode
from agog.backend.cuda.nests.elements import Elements, Position
from agog.backend.cuda.params import ParamReader
from agog.ir.dtypes import DType, i64


class MatmulOperand(NamedTuple):
    """A or B, from some element on. `extent` counts the rows of A, or the columns of B, from there."""

    pointer: Pointer
    extent: Value
    stride: Value
    depth_stride: Value

    def strides(self, is_k_major: bool) -> tuple[Value, Value]:
        """The stride between the elements of a pack, and the stride in the other direction."""
        return (self.depth_stride, self.stride) if is_k_major else (self.stride, self.depth_stride)

    def is_aligned(self, is_k_major: bool, lanes: int) -> Value:
        """Whether one instruction can load any whole pack."""
        assert isinstance(self.pointer.element, DType)
        size, (along, between) = self.pointer.element.itemsize, self.strides(is_k_major)
        return (along == 1) & ((gpu.global_address(self.pointer) | between * size) & size * lanes - 1 == 0)


class Cursor:
    """A pointer into an operand that advances along K, one step at a time."""

    def __init__(self, matrix: MatmulOperand, offset: Value, step: int) -> None:
        assert isinstance(matrix.pointer.element, DType)
        self._dtype, self._step = matrix.pointer.element, matrix.depth_stride * step
        self._address = offset.k.local(i64, gpu.global_address(matrix.pointer + offset))

    @property
    def pointer(self) -> Pointer:
        return gpu.device_pointer(self._address.value, self._dtype)

    def advance(self) -> None:
        self._address.value = gpu.global_address(gpu.pinned(self.pointer + self._step))


class Tile(NamedTuple):
    """The operands from a tile's corner on, and the flat index of the corner's pack among the results."""

    a: MatmulOperand
    b: MatmulOperand
    pack: Value


def load_part(first: Pointer, stride: Value, count: Value, lanes: int) -> Value:
    """A pack at any address and stride. Only `count` lanes are read, and the others are zero."""
    k = first.k
    assert isinstance(first.element, DType)
    held = [k.local(first.element, 0) for _ in range(lanes)]
    for lane, local in enumerate(held):
        with k.when(count > lane):
            local.value = first[0]
        first = gpu.pinned(first + stride)
    return k.vector([local.value for local in held])


def load_any(first: Pointer, stride: Value, count: Value, lanes: int, is_aligned: Value) -> Value:
    """As `load_part`, but by one instruction where that can be."""
    k = first.k
    pack = k.local(first.element, 0, lanes)
    with k.branch(is_aligned & (count >= lanes), likely=True) as (whole, in_part):
        with whole:
            pack.value = gpu.load_vector(first, lanes)
        with in_part:
            pack.value = load_part(first, stride, count, lanes)
    loaded: Value = pack.value
    return loaded


class Product:
    """Reads the parameters that all the kernels have. Under split-K a block sums over one span of K, picked
    by its y index, and `depth` is that span's length.
    """

    def __init__(self, k: Builder, params: ParamReader, code: ProductCode) -> None:
        self.k, self.lanes, self.rounded = k, code.epilogue.lanes, code.epilogue.loops.nodes[0].dtype
        self._elements = Elements(k, params, code.epilogue)
        self._packs = params.space(code.epilogue_rank, code.epilogue.layout_count)
        self._row_step, self._column_step, self._split_step = params.numbers(3)
        self.tiles = params.space(code.tile_rank, 5)
        self._operands = [MatmulOperand(params.pointer(code.dtype), *params.numbers(3)) for _ in "ab"]
        depth, span = params.numbers(2)
        self._split = gpu.block_index(k, "y")
        self._start = self._split * span
        self.depth = (depth - self._start).minimum(span)

    def tile(self, number: Value) -> Tile:
        a_offset, b_offset, pack, row, column = self.tiles.offsets(number)
        a, b = (
            x._replace(
                pointer=gpu.pinned(x.pointer + (offset + first * x.stride + self._start * x.depth_stride)),
                extent=x.extent - first,
            )
            for x, offset, first in zip(self._operands, (a_offset, b_offset), (row, column), strict=True)
        )
        return Tile(a, b, pack + self._split * self._split_step + self._packs_to(row, column))

    def _packs_to(self, row: Value, column: Value) -> Value:
        return row * self._row_step + (column >> self.lanes.bit_length() - 1) * self._column_step

    def store(self, tile: Tile, row: Value, column: Value, sums: Value) -> None:
        """Run the epilogue on a pack of rounded sums at this place in a tile, unless that is outside."""
        elements, count = self._elements, tile.b.extent - column
        with self.k.when((row < tile.a.extent) & (count > 0)):
            pack = [sums.lane(0)]
            for lane in range(1, self.lanes):  # `Elements` wants the last column repeated.
                pack.append((count > lane).select(sums.lane(lane), pack[-1]))
            at = Position(self._packs.offsets(tile.pack + self._packs_to(row, column)), {0: pack})
            elements.compute(range(len(elements.code.nodes)), at)
            elements.store_results(range(len(elements.code.results)), at)
