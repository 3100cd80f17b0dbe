"""The matmul kernel for large matrices of halves on sm_90. Each warpgroup, which is four warps, multiplies 64
rows of the tile with `wgmma`, which reads both operands straight from shared memory and runs asynchronously.

Shared memory is a ring of four K steps. When the products of step i are issued, those of step i - 1 may still
be running, step i + 1 is on its way, and step i + 2 starts to replace step i - 2.
"""

from __future__ import annotations

from collections.abc import Sequence

from agog.backend.builder import Builder, Local, Value, gpu
from agog.backend.cuda.matmul.async_copies import LANES, PANEL, AsyncOperand
from agog.backend.cuda.matmul.product import Product
from agog.backend.cuda.matmul.spec import WarpgroupCode
from agog.backend.cuda.matmul.tiles import Sums, tile_of_block, write_tile
from agog.backend.cuda.params import ParamReader
from agog.ir.dtypes import f16, f32, i32, i64

_INSTRUCTION_K = 16
_SWIZZLE_BYTES = 1024  # eight lines, after which the swizzle repeats
_SWIZZLE_128 = 1 << 62


def _descriptors(operand: AsyncOperand, start: Value, step: int) -> list[Value]:
    """How each instruction of a step finds its slice of K. A descriptor counts in units of 16 bytes: the
    slice's address, the distance between panels, and the distance between groups of eight lines."""
    layout = (
        _SWIZZLE_128
        | _SWIZZLE_BYTES >> 4 << 32
        | (1 if operand.is_k_major else operand.panel_bytes >> 4) << 16
    )
    address = gpu.shared_address(operand.shared + start).astype(i64) & 0x3FFFF
    stride = 2 if operand.is_k_major else operand.line_bytes
    return [(address >> 4) + (layout + (k_index * stride >> 4)) for k_index in range(0, step, _INSTRUCTION_K)]


def _update(template: str, sums: Sequence[Local], *operands: Value) -> None:
    before = [local.value for local in sums]
    for local, value in zip(sums, gpu.ptx_in_place(template, before, *operands), strict=True):
        local.value = value


def _multiply(code: WarpgroupCode, a: Sequence[Value], b: Sequence[Value], sums: Sequence[Local]) -> None:
    """Issue one step's instructions as a group."""
    name, count = "f16" if code.product.dtype is f16 else "bf16", len(sums)
    opcode = f"wgmma.mma_async.sync.aligned.m64n{code.tiling.columns}k{_INSTRUCTION_K}.f32.{name}.{name}"
    registers = ", ".join(f"${at}" for at in range(count))
    transposed = ", ".join(str(int(not is_k_major)) for is_k_major in code.is_k_major)
    products = "".join(
        f"{opcode} {{{registers}}}, ${2 * count + at}, ${2 * count + len(a) + at}, 1, 1, 1, {transposed};\n"
        for at in range(len(a))
    )
    _update(f"wgmma.fence.sync.aligned;\n{products}wgmma.commit_group.sync.aligned;", sums, *a, *b)


def emit_warpgroups(k: Builder, params: ParamReader, code: WarpgroupCode) -> None:
    product, tiling, stages = Product(k, params, code.product), code.tiling, code.STAGES
    step, size = tiling.step, code.stage_bytes
    shared, tile = gpu.dynamic_shared(k, _SWIZZLE_BYTES), tile_of_block(product)
    a = AsyncOperand(k, tiling, tiling.rows, tile.a, code.is_k_major[0], shared)
    b = AsyncOperand(k, tiling, tiling.columns, tile.b, code.is_k_major[1], shared + 2 * tiling.rows * step)

    thread, sums = gpu.thread_index(k), [k.local(f32, 0) for _ in range(tiling.columns // 2)]
    # The shuffle tells ptxas that a warp's threads agree, so that it keeps descriptors in uniform registers.
    own_rows = gpu.shuffle(thread >> 7, 0, "idx") * (2 * PANEL * step)
    left, fetched = k.local(i32, product.k_size.astype(i32)), k.local(i32, 0)

    def fetch() -> None:
        stage = (fetched.value & stages - 1) * size
        with k.when(left.value > 0, likely=True):
            a.fetch(stage, left.value)
            b.fetch(stage, left.value)
        gpu.ptx(k, "cp.async.commit_group;", [])
        left.value -= step
        fetched.value += 1

    with k.loop(0, 2):
        fetch()
    with k.repeat() as loop:
        loop.leave_if(left.value + 2 * step <= 0)
        gpu.ptx(k, "cp.async.wait_group 1;\nfence.proxy.async.shared::cta;", [])
        gpu.barrier(k)
        stage = (fetched.value - 2 & stages - 1) * size
        _multiply(code, _descriptors(a, stage + own_rows, step), _descriptors(b, stage, step), sums)
        fetch()
        gpu.ptx(k, "wgmma.wait_group.sync.aligned 1;", [])
    _update("wgmma.wait_group.sync.aligned 0;", sums)
    gpu.barrier(k)

    pairs = [k.vector([local.value for local in sums[at : at + 2]]) for at in range(0, len(sums), 2)]
    vectors = {(at % 2 * 8, at // 2 * 8): pair for at, pair in enumerate(pairs)}
    mine = Sums((thread >> 5) * 16 + (thread >> 2 & 7), (thread & 3) * 2, vectors)
    write_tile(product, tile, tiling, mine, shared, tiling.columns + LANES, tiling.rows)
