"""`wgmma`, for operands of halves in shared memory with the 128-byte swizzle.

The product is computed at once. Its operands count as read again at the wait that completes it, so a write to
them before then is a race. An accumulator that is used before that wait goes unnoticed.
"""

import numpy as np

from simulator import transfers
from simulator.conversions import to_float
from simulator.errors import Fault, Rejected
from simulator.forms import form
from simulator.matrices import ELEMENTS
from simulator.memory import VARIABLE_BITS
from simulator.values import F32, F64, S64, U32, U64
from simulator.warps import whole_blocks

WARPGROUP, DEPTH = 128, 16
FIELDS = 0x3FFF | 0x3FFF << 16 | 0x3FFF << 32


def _meet(d):
    if not d.is_specific or d.target != 90:
        raise Rejected("it needs sm_90a")
    d.require(90, 80)
    d.gate(whole_blocks)


def _addresses(g, slot, extent, is_transposed):
    """Of the 16-byte packs of each warpgroup's operand, by line and then by pack."""
    descriptors = g.each(slot, U64).reshape(-1, WARPGROUP)
    if (descriptors != descriptors[:, :1]).any() or (descriptors & ~U64.type(FIELDS) != 1 << 62).any():
        raise Fault("a warpgroup needs one descriptor, with the 128-byte swizzle", g.threads[0])
    start, leading, stride = ((descriptors[:, :1, None].view(S64) >> at & 0x3FFF) << 4 for at in (0, 16, 32))
    line, pack = np.ogrid[:DEPTH, : extent // 8] if is_transposed else np.ogrid[:extent, : DEPTH // 8]
    plain = start + line // 8 * stride + line % 8 * 128 + pack // 8 * leading + pack % 8 * 16
    # A descriptor has only the low bits of an address. The others are those of the dynamic shared memory.
    (variable,) = [x for x in g.batch.launch.kernel.variables if x.size is None]
    return ((plain ^ plain >> 3 & 0x70) + (variable.address >> VARIABLE_BITS - 1 << VARIABLE_BITS - 1)).view(
        U64
    )


def _operand(g, slot, extent, is_transposed, type):
    """For each warpgroup, a matrix of the shape (extent, DEPTH)."""
    addresses = _addresses(g, slot, extent, is_transposed)
    threads = g.threads[::WARPGROUP].repeat(addresses[0].size)
    g.batch.products[-1].append((threads, addresses.ravel()))
    words = transfers.load(g.batch, threads, "shared", addresses.ravel(), U32, 4)
    lines = ELEMENTS[type](words).astype(F64).reshape(*addresses.shape[:2], -1)
    return lines.transpose(0, 2, 1) if is_transposed else lines


@form(r"wgmma.mma_async.sync.aligned.m64n(\d+)k16.f32.(f16|bf16).\2")
def _multiply(d, columns, type):
    out, *descriptors, add, scale_a, scale_b, transpose_a, transpose_b = d.operands(8)
    if [d.immediate(x) for x in (add, scale_a, scale_b)] != [1, 1, 1]:
        raise Rejected("only a plain sum of products is modelled")
    _meet(d)
    columns, transposes = int(columns), [d.immediate(x) for x in (transpose_a, transpose_b)]
    operands = list(zip([d.source(x, U64) for x in descriptors], (64, columns), transposes, strict=True))
    before = [d.source(text, F32) for text in d.vector(out, columns // 2)]
    after = [d.destination(text, F32) for text in d.vector(out, columns // 2)]

    def step(g):
        a, b = (_operand(g, *each, type) for each in operands)
        # Rows by warp, half and quad; columns by group of eight, thread of the quad, and pair.
        product = (a @ b.transpose(0, 2, 1)).reshape(-1, 4, 2, 8, columns // 8, 4, 2)
        sums = product.transpose(4, 2, 6, 0, 1, 3, 5).reshape(len(before), -1)
        sums += np.stack([g.each(slot, F32) for slot in before])
        for slot, result in zip(after, to_float(sums, "f32", "rz"), strict=True):
            g.registers[slot] = result

    d.emit(step)


def _wait(g, spared):
    products = g.batch.products
    while len(products) > spared + 1:
        for threads, addresses in products.pop(0):
            transfers.load(g.batch, threads, "shared", addresses, U32, 4)


@form("wgmma.(fence|commit_group|wait_group).sync.aligned")
def _group(d, name):
    spared = d.immediate(*d.operands(1)) if name == "wait_group" else len(d.operands(0))
    _meet(d)
    steps = {
        "fence": lambda g: None,
        "commit_group": lambda g: g.batch.products.append([]),
        "wait_group": lambda g: _wait(g, spared),
    }
    d.emit(steps[name])


@form("fence.proxy.async.shared::cta")
def _proxy_fence(d):
    d.require(90, 80)
    d.operands(0)
