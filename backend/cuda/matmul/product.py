"""What all the matmul kernels share: finding a tile's operands, loading vectors at any alignment, and running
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
    k_stride: Value

    def strides(self, is_k_major: bool) -> tuple[Value, Value]:
        """The stride between the elements of a vector, and the stride in the other direction."""
        return (self.k_stride, self.stride) if is_k_major else (self.stride, self.k_stride)

    def is_aligned(self, is_k_major: bool, lanes: int) -> Value:
        """Whether one instruction can load any whole vector."""
        assert isinstance(self.pointer.element, DType)
        size, (along, between) = self.pointer.element.itemsize, self.strides(is_k_major)
        return (along == 1) & ((gpu.global_address(self.pointer) | between * size) & size * lanes - 1 == 0)


class Cursor:
    """A pointer into an operand that advances along K, one step at a time."""

    def __init__(self, matrix: MatmulOperand, offset: Value, step: int) -> None:
        assert isinstance(matrix.pointer.element, DType)
        self._dtype, self._step = matrix.pointer.element, matrix.k_stride * step
        self._address = offset.k.local(i64, gpu.global_address(matrix.pointer + offset))

    @property
    def pointer(self) -> Pointer:
        return gpu.device_pointer(self._address.value, self._dtype)

    def advance(self) -> None:
        self._address.value = gpu.global_address(gpu.pinned(self.pointer + self._step))


class Tile(NamedTuple):
    """The operands from a tile's corner on, and the flat index of the result's vector at the `corner`."""

    a: MatmulOperand
    b: MatmulOperand
    corner: Value


def load_part(first: Pointer, stride: Value, count: Value, lanes: int) -> Value:
    """A vector at any address and stride. Only `count` lanes are read, and the others are zero."""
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
    vector = k.local(first.element, 0, lanes)
    with k.branch(is_aligned & (count >= lanes), likely=True) as (whole, in_part):
        with whole:
            vector.value = gpu.load_vector(first, lanes)
        with in_part:
            vector.value = load_part(first, stride, count, lanes)
    loaded: Value = vector.value
    return loaded


class Product:
    """Reads the parameters that all the kernels have. Under split-K a block sums over one span of K, picked
    by its y index, and `k_size` is that span's length.
    """

    def __init__(self, k: Builder, params: ParamReader, code: ProductCode) -> None:
        self.k, self.lanes, self.rounded = k, code.epilogue.lanes, code.epilogue.loops.nodes[0].dtype
        self._elements = Elements(k, params, code.epilogue)
        self._vectors = params.space(code.epilogue_rank, code.epilogue.layout_count)
        self._row_step, self._column_step, self._split_step = params.numbers(3)
        self.tiles = params.space(code.tile_rank, 5)
        self._operands = [MatmulOperand(params.pointer(code.dtype), *params.numbers(3)) for _ in "ab"]
        k_size, span = params.numbers(2)
        self._split = gpu.block_index(k, "y")
        self._start = self._split * span
        self.k_size = (k_size - self._start).minimum(span)

    def tile(self, number: Value) -> Tile:
        a_offset, b_offset, start, row, column = self.tiles.offsets(number)
        a, b = (
            x._replace(
                pointer=gpu.pinned(x.pointer + (offset + first * x.stride + self._start * x.k_stride)),
                extent=x.extent - first,
            )
            for x, offset, first in zip(self._operands, (a_offset, b_offset), (row, column), strict=True)
        )
        return Tile(a, b, start + self._split * self._split_step + self._vectors_to(row, column))

    def _vectors_to(self, row: Value, column: Value) -> Value:
        return row * self._row_step + (column >> self.lanes.bit_length() - 1) * self._column_step

    def store(self, tile: Tile, row: Value, column: Value, sums: Value) -> None:
        """Run the epilogue on a vector of rounded sums at this place in a tile, unless that is outside."""
        elements, count = self._elements, tile.b.extent - column
        with self.k.when((row < tile.a.extent) & (count > 0)):
            vector = [sums.lane(0)]
            for lane in range(1, self.lanes):  # `Elements` wants the last column repeated.
                vector.append((count > lane).select(sums.lane(lane), vector[-1]))
            at = Position(self._vectors.offsets(tile.corner + self._vectors_to(row, column)), {0: vector})
            elements.compute(range(len(elements.code.nodes)), at)
            elements.store_results(range(len(elements.code.results)), at)
