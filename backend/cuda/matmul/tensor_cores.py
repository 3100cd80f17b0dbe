"""The tiled kernel for halves from sm_80 on. Its 2 by 2 warps take turns at squares of 16 by 16.

Shared memory is a ring of steps, which asynchronous copies fill. An operand lies there as it does in global
memory, in *lines* of packs, and `ldmatrix` transposes it if it is not deep.
"""

from __future__ import annotations

from collections.abc import Sequence

from agog.backend.builder import Builder, Local, Pointer, Value, gpu
from agog.backend.cuda.matmul.product import Cursor, Matrix, Product, load_part
from agog.backend.cuda.matmul.spec import TensorCoreCode, Tiling
from agog.backend.cuda.matmul.tiles import Sums, tile_of_block, write_tile
from agog.backend.cuda.nests.schedule import PACK_BYTES
from agog.backend.cuda.params import Words
from agog.ir.dtypes import DType, f16, f32, i32, i64, u8, u32

_LANES = 8
_SQUARE = 16
_STRIDE = 2 * _SQUARE  # between the squares of one warp
_MOST_BYTES, _MOST_STAGES = 48 << 10, 4


class _Stream:
    """One operand on its way through shared memory. Places there are in bytes."""

    def __init__(self, k: Builder, tiling: Tiling, matrix: Matrix, is_deep: bool, shared: Pointer) -> None:
        self._k, self._tiling, self._matrix, self._is_deep, self._shared = k, tiling, matrix, is_deep, shared
        self._lines, length = (tiling.side, tiling.step) if is_deep else (tiling.step, tiling.side)
        self._packs = length // _LANES  # in a line
        self._is_aligned = matrix.is_aligned(is_deep, _LANES)
        self._extent = matrix.extent.minimum(tiling.side).astype(i32)
        thread = gpu.thread_index(k)
        self._line, self._pack = thread // self._packs, thread & self._packs - 1
        along, between = matrix.strides(is_deep)
        offset = self._line.astype(i64) * between + self._pack.astype(i64) * _LANES * along
        self._cursor = Cursor(matrix, offset, tiling.step)

    def _place(self, line: Value, pack: Value) -> Value:
        """Packs trade places within a line, so that the same pack of 8 lines covers all of the banks."""
        twist = (line & 7) >> (self._packs == 4)
        return (line * self._packs + (pack ^ twist)) * PACK_BYTES

    def fetch(self, stage: Value, left: Value) -> None:
        """Start to copy the next step, when this much depth is left. Outside the matrix it is zero."""
        k, (side, step, threads, _), matrix = self._k, self._tiling, self._matrix
        first, (along, between) = self._cursor.pointer, matrix.strides(self._is_deep)
        target = self._shared + (stage + self._place(self._line, self._pack))
        apart, line_bytes = threads // self._packs, self._packs * PACK_BYTES
        is_whole = self._is_aligned & (self._extent == side) & (left >= step)
        with k.branch(is_whole, likely=True) as (whole, in_part):
            with whole:
                for line in range(0, self._lines, apart):
                    _copy(target + line * line_bytes, first + between * line, k.constant(i32, _LANES))
            with in_part, k.loop(0, self._lines, apart) as at:
                lines, length = (self._extent, left) if self._is_deep else (left, self._extent)
                count = (length - self._pack * _LANES).maximum(0).minimum(_LANES)
                count = (self._line + at.astype(i32) < lines).select(count, 0)
                to, source = target + at * line_bytes, gpu.pinned(first + between * at)
                with k.branch(self._is_aligned) as (aligned, scattered):
                    with aligned:
                        _copy(to, k.choose(count > 0, source, matrix.pointer), count)
                    with scattered:
                        gpu.store_vector(to, load_part(source, along, count, _LANES))
        self._cursor.advance()

    def squares(self, stage: Value, depth: int, corner: Value, outward: Value, inward: Value) -> list[Value]:
        """The warp's squares at this depth, as four registers each. A register is a quarter of a square,
        and each thread names a line of the quarter that is `outward` in extent and `inward` in depth."""
        k, within, registers = self._k, gpu.thread_index(self._k) & 7, []
        if self._is_deep:
            mine = self._place(corner + outward * 8 + within, inward)
        else:
            mine = self._place(inward * 8 + within, (corner >> 3) + outward)
        form = "ldmatrix.sync.aligned.m8n8.x4" + ".trans" * (not self._is_deep)
        for place in range(0, self._tiling.side, _STRIDE):
            line, element = (place, depth) if self._is_deep else (depth, place)
            moved = stage + (mine ^ element // _LANES * PACK_BYTES)
            address = gpu.shared_address(self._shared + moved + line * self._packs * PACK_BYTES)
            registers += gpu.ptx(k, f"{form}.shared.b16 {{$0, $1, $2, $3}}, [$4];", [u32] * 4, address)
        return registers


def _copy(target: Pointer, source: Pointer, count: Value) -> None:
    """Start to copy this many halves, and zeros for the rest of a pack."""
    operands = gpu.shared_address(target), gpu.global_address(source), count * 2
    gpu.ptx(target.k, "cp.async.cg.shared.global [$0], [$1], 16, $2;", [], *operands)


def _multiply(dtype: DType, a: Sequence[Value], b: Sequence[Value], sums: list[list[list[Local]]]) -> None:
    """One instruction takes a square of A and half a square of B."""
    name = "f16" if dtype is f16 else "bf16"
    template = (
        f"mma.sync.aligned.m16n8k16.row.col.f32.{name}.{name}.f32"
        " {$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};"
    )
    for i, row in enumerate(sums):
        for j, held in enumerate(row):
            operands = *a[4 * i : 4 * i + 4], *b[2 * j : 2 * j + 2], *(local.value for local in held)
            for local, value in zip(held, gpu.ptx(a[0].k, template, [f32] * 4, *operands), strict=True):
                local.value = value


def emit_tensor_cores(k: Builder, words: Words, code: TensorCoreCode) -> None:
    product, (side, step, _, _), dtype = Product(k, words, code.product), code.tiling, code.product.dtype
    size, squares = side * step * dtype.itemsize, side // _STRIDE
    stages = min(_MOST_STAGES, _MOST_BYTES // (2 * size))
    shared, tile = gpu.shared_array(k, u8, 2 * size * stages), tile_of_block(product)
    a = _Stream(k, code.tiling, tile.a, code.is_deep[0], shared)
    b = _Stream(k, code.tiling, tile.b, code.is_deep[1], shared + size * stages)

    thread = gpu.thread_index(k)
    row, column = (thread >> 6) * _SQUARE, (thread >> 5 & 1) * _SQUARE
    low, high = thread >> 3 & 1, thread >> 4 & 1
    sums = [[[k.local(f32, 0) for _ in range(4)] for _ in range(2 * squares)] for _ in range(squares)]
    held = [[k.local(u32, 0) for _ in range(4 * squares)] for _ in "ab"]

    def load(stage: Value, depth: int) -> tuple[list[Value], list[Value]]:
        """`mma` wants the quarters of A to go along the extent first, and those of B along the depth."""
        return a.squares(stage, depth, row, low, high), b.squares(stage, depth, column, high, low)

    def multiply_held() -> None:
        _multiply(dtype, [x.value for x in held[0]], [x.value for x in held[1]], sums)

    left, filling = k.local(i32, product.depth.astype(i32)), k.local(i32, 0)

    def fetch() -> Value:
        """Start on the next step, and return the stage after its own, which holds the oldest."""
        with k.when(left.value > 0, likely=True):
            a.fetch(filling.value, left.value)
            b.fetch(filling.value, left.value)
        gpu.ptx(k, "cp.async.commit_group;", [])
        left.value -= step
        following: Value = (filling.value == size * (stages - 1)).select(0, filling.value + size)
        filling.value = following
        return following

    # A loop of its own, since ptxas would turn a branch around `mma` into a second set of sums.
    with k.loop(0, stages - 1):
        fetch()
    with k.repeat() as loop:
        gpu.ptx(k, f"cp.async.wait_group {stages - 2};", [])
        gpu.barrier(k)
        loop.leave_if(left.value + (stages - 1) * step <= 0)
        oldest = fetch()
        # The second half of a step waits in registers, to be multiplied while the next step loads.
        early = load(oldest, 0)
        multiply_held()
        for registers, values in zip(held, load(oldest, _SQUARE), strict=True):
            for local, value in zip(registers, values, strict=True):
                local.value = value
        _multiply(dtype, *early, sums)
    multiply_held()

    vectors = {
        (i * _STRIDE + 8 * lower, j // 2 * _STRIDE + j % 2 * 8): k.vector(
            [local.value for local in four[2 * lower : 2 * lower + 2]]
        )
        for i, across in enumerate(sums)
        for j, four in enumerate(across)
        for lower in range(2)
    }
    mine, pitch = Sums(row + (thread >> 2 & 7), column + (thread & 3) * 2, vectors), side + _LANES
    fits = side * pitch * product.rounded.itemsize <= 2 * size * stages
    write_tile(product, tile, code.tiling, mine, shared, pitch, side if fits else side // 2)
