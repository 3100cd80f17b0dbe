"""Emits the tiled matmul for float16 and bfloat16 that uses `mma.sync`, from sm_80 on.

Its 2 by 2 warps take alternate 16 by 16 squares of the tile. Shared memory is a ring of K steps that
asynchronous copies fill, and `ldmatrix` loads fragments from it, transposing those of an operand that is not
K-major.
"""

from __future__ import annotations

from collections.abc import Sequence

from agog.backend.builder import Builder, Local, Value, gpu
from agog.backend.cuda.matmul.async_copies import LANES, PANEL, AsyncOperand
from agog.backend.cuda.matmul.product import Product
from agog.backend.cuda.matmul.spec import TensorCoreCode
from agog.backend.cuda.matmul.tiles import Sums, tile_of_block, write_tile
from agog.backend.cuda.nests.schedule import VECTOR_BYTES
from agog.backend.cuda.params import ParamReader
from agog.ir.dtypes import DType, f16, f32, i32, u8, u32

_SQUARE = 16
_STRIDE = 2 * _SQUARE  # between the squares of one warp
_MOST_BYTES, _MOST_STAGES = 48 << 10, 4


def _squares(
    operand: AsyncOperand, stage: Value, k_index: int, corner: Value, outward: Value, inward: Value
) -> list[Value]:
    """The warp's squares at this index along K, as four registers each. A register is a quarter of a
    square. Each thread names a line of the quarter that is `outward` along the extent and `inward` along K.
    """
    k, within, registers = stage.k, gpu.thread_index(stage.k) & 7, []
    if operand.is_k_major:
        mine = operand.offset(corner + outward * 8 + within, inward)
    else:
        mine = operand.offset(inward * 8 + within, (corner >> 3) + outward)
    form = "ldmatrix.sync.aligned.m8n8.x4" + ".trans" * (not operand.is_k_major)
    for place in range(0, operand.side, _STRIDE):
        line, element = (place, k_index) if operand.is_k_major else (k_index, place)
        moved = stage + (mine ^ element % PANEL // LANES * VECTOR_BYTES)
        fixed = element // PANEL * operand.panel_bytes + line * operand.line_bytes
        address = gpu.shared_address(operand.shared + moved + fixed)
        registers += gpu.ptx(k, f"{form}.shared.b16 {{$0, $1, $2, $3}}, [$4];", [u32] * 4, address)
    return registers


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


def emit_tensor_cores(k: Builder, params: ParamReader, code: TensorCoreCode) -> None:
    product, (side, _, step, *_), dtype = Product(k, params, code.product), code.tiling, code.product.dtype
    size, squares = side * step * dtype.itemsize, side // _STRIDE
    stages = min(_MOST_STAGES, _MOST_BYTES // (2 * size))
    shared, tile = gpu.shared_array(k, u8, 2 * size * stages), tile_of_block(product)
    a = AsyncOperand(k, code.tiling, side, tile.a, code.is_k_major[0], shared)
    b = AsyncOperand(k, code.tiling, side, tile.b, code.is_k_major[1], shared + size * stages)

    thread = gpu.thread_index(k)
    row, column = (thread >> 6) * _SQUARE, (thread >> 5 & 1) * _SQUARE
    low, high = thread >> 3 & 1, thread >> 4 & 1
    sums = [[[k.local(f32, 0) for _ in range(4)] for _ in range(2 * squares)] for _ in range(squares)]
    held = [[k.local(u32, 0) for _ in range(4 * squares)] for _ in "ab"]

    def load(stage: Value, k_index: int) -> tuple[list[Value], list[Value]]:
        """`mma` wants the quarters of A to go along the extent first, and those of B along K."""
        return _squares(a, stage, k_index, row, low, high), _squares(b, stage, k_index, column, high, low)

    def multiply_held() -> None:
        _multiply(dtype, [x.value for x in held[0]], [x.value for x in held[1]], sums)

    left, filling = k.local(i32, product.k_size.astype(i32)), k.local(i32, 0)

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
    mine, pitch = Sums(row + (thread >> 2 & 7), column + (thread & 3) * 2, vectors), side + LANES
    fits = side * pitch * product.rounded.itemsize <= 2 * size * stages
    write_tile(product, tile, code.tiling, mine, shared, pitch, side if fits else side // 2)
