"""Emits the tiled matmul that uses plain fused multiply-adds. Each of its 16 by 16 threads accumulates a
square of the tile in registers.

Shared memory is double-buffered: while one K step is multiplied, the next is loaded from global memory into
registers, and then stored in the other buffer.
"""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Value, gpu
from agog.backend.cuda.matmul.product import Cursor, MatmulOperand, Product, load_any
from agog.backend.cuda.matmul.spec import FmaCode
from agog.backend.cuda.matmul.tiles import Sums, tile_of_block, write_tile
from agog.backend.cuda.nests.schedule import VECTOR_BYTES
from agog.backend.cuda.params import ParamReader
from agog.ir.dtypes import i32, i64

_THREADS_ACROSS = 16
_PADDING = 4  # The two vectors of a K-major operand that neighbours transpose go to different banks.
_NEVER = 1 << 30  # an index along K that no block reaches, for threads outside the matrix
_MOST_BYTES = 32 << 10  # Two blocks must fit in the shared memory of sm_75.


class _Stream:
    """Moves one operand's tile through shared memory, where it has a line for each index along K. Each thread
    moves one vector of each step.
    """

    def __init__(
        self, k: Builder, code: FmaCode, matrix: MatmulOperand, is_k_major: bool, shared: Pointer
    ) -> None:
        (side, _, step, threads, _), self._wide = code.tiling, code.product.dtype.wide
        self._matrix, self._is_k_major, self._shared = matrix, is_k_major, shared
        self._pitch, self._side = side + _PADDING, side
        self._lanes = lanes = VECTOR_BYTES // self._wide.itemsize
        assert side * step == threads * lanes
        thread = gpu.thread_index(k)
        if is_k_major:  # Two neighbours read one sector.
            place, k_index = thread >> 1 & side - 1, (thread // (2 * side) * 2 + (thread & 1)) * lanes
        else:
            place, k_index = thread * lanes & side - 1, thread * lanes // side
        self._target, self._room = (
            k_index * self._pitch + place,
            matrix.extent.minimum(side).astype(i32) - place,
        )
        self._k_index = (self._room > 0).select(k_index, _NEVER)
        self._is_aligned = matrix.is_aligned(is_k_major, lanes)
        offset = place.astype(i64) * matrix.stride + k_index.astype(i64) * matrix.k_stride
        self._cursor = Cursor(matrix, offset, step)

    def fetch(self, left: Value) -> Value:
        """Load the next vector, when this much of K is left. Whatever lies outside the matrix is zero."""
        count = left - self._k_index if self._is_k_major else (left > self._k_index).select(self._room, 0)
        stride, _ = self._matrix.strides(self._is_k_major)
        vector = load_any(self._cursor.pointer, stride, count, self._lanes, self._is_aligned)
        self._cursor.advance()
        return vector

    def put(self, stage: Value, vector: Value) -> None:
        target, vector = self._shared + (stage + self._target), vector.astype(self._wide)
        if self._is_k_major:
            for lane in range(self._lanes):
                target[lane * self._pitch] = vector.lane(lane)
        else:
            gpu.store_vector(target, vector)

    def vectors(self, first: Value, k_index: int) -> dict[int, Value]:
        """The vectors of one line that this thread multiplies. They are interleaved with its neighbours',
        which avoids bank conflicts.
        """
        line = self._shared + first + k_index * self._pitch
        places = range(0, self._side, _THREADS_ACROSS * self._lanes)
        return {place: gpu.load_vector(line + place, self._lanes) for place in places}


def emit_fma(k: Builder, params: ParamReader, code: FmaCode) -> None:
    product, (side, _, step, *_), wide = (
        Product(k, params, code.product),
        code.tiling,
        code.product.dtype.wide,
    )
    lanes, size = VECTOR_BYTES // wide.itemsize, step * (side + _PADDING)
    rows_out = min(side, _MOST_BYTES // (side * product.rounded.itemsize))
    shared = gpu.shared_array(k, wide, max(4 * size, rows_out * side * product.rounded.bits // wide.bits))
    tile = tile_of_block(product)
    a = _Stream(k, code, tile.a, code.is_k_major[0], shared)
    b = _Stream(k, code, tile.b, code.is_k_major[1], shared + 2 * size)

    # A warp covers 4 rows of 8 threads in a zigzag, which lets shared memory serve 16 of them at once.
    thread = gpu.thread_index(k)
    row = (thread & 1 | thread >> 3 & 2 | thread >> 4 & 12) * lanes
    column = (thread >> 1 & 7 | thread >> 2 & 8) * lanes
    places = range(0, side, _THREADS_ACROSS * lanes)
    sums = {(i + lane, j): k.local(wide, 0, lanes) for i in places for lane in range(lanes) for j in places}

    def multiply(stage: Value) -> None:
        """Each line loads while the one before is multiplied. The warp's barrier costs nothing, but keeps
        ptxas from loading further ahead than there are registers for."""
        rows_at, columns_at = stage + row, stage + column
        following = a.vectors(rows_at, 0), b.vectors(columns_at, 0)
        for k_index in range(1, step + 1):
            rows, columns = following
            if k_index < step:
                following = a.vectors(rows_at, k_index), b.vectors(columns_at, k_index)
            for (i, j), local in sums.items():
                local.value = columns[j].fma(rows[i - i % lanes].lane(i % lanes), local.value)
            if k_index < step:
                gpu.ptx(k, "bar.warp.sync 0xffffffff;", [])

    total = product.k_size.astype(i32)
    left, stage = k.local(i32, total), k.local(i32, 0)
    with k.repeat() as loop:  # The first pass only fetches, and the last fetches nothing but zeros.
        fetched = a.fetch(left.value), b.fetch(left.value)
        with k.when(left.value != total, likely=True):
            multiply(stage.value)
        loop.leave_if(left.value <= 0)
        stage.value ^= size
        a.put(stage.value, fetched[0])
        b.put(stage.value, fetched[1])
        left.value -= step
        gpu.barrier(k)
    gpu.barrier(k)
    vectors = {place: local.value for place, local in sums.items()}
    write_tile(product, tile, code.tiling, Sums(row, column, vectors), shared, side, rows_out)
