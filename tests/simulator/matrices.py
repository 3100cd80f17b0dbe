"""The tensor cores' instructions, `mma` and `ldmatrix`.

Across a warp, one register is a tile of 8 rows of 16 bytes: lane l has word l % 4 of row l // 4.
"""

import numpy as np

from simulator import transfers
from simulator.conversions import from_bfloat, to_float
from simulator.errors import Fault
from simulator.forms import form
from simulator.values import F16, F32, F64, U16, U32, U64
from simulator.warps import meet

ELEMENTS = {
    "f16": lambda words: words.view(F16),
    "bf16": lambda words: from_bfloat(words.view(U16)),
    "tf32": lambda words: (words & 0xFFFFE000).view(F32),
}


def _tile(words, type):
    return ELEMENTS[type](np.ascontiguousarray(words)).astype(F64).reshape(len(words) // 32, 8, -1)


@form(r"mma.sync.aligned.m16n8k(8|16).row.col.f32.(f16|bf16).\2.f32")
@form("mma.sync.aligned.m16n8k(4|8).row.col.f32.(tf32).tf32.f32")
def _multiply(d, depth, type):
    d.require(*((75, 65) if (depth, type) == ("8", "f16") else (80, 70)))
    steps = int(depth) // (4 if type == "tf32" else 8)  # tiles along k
    out, left, right, addend = d.operands(4)
    meet(d)
    a_slots = [d.source(text, U32) for text in d.vector(left, 2 * steps)]
    b_slots = [d.source(text, U32) for text in d.vector(right, steps)]
    c_slots = [d.source(text, F32) for text in d.vector(addend, 4)]
    slots = [d.destination(text, F32) for text in d.vector(out, 4)]

    def along_k(g, slots):
        return np.concatenate([_tile(g.each(slot, U32), type) for slot in slots], axis=2)

    def step(g):
        # A's tiles alternate between its upper and lower rows. B's rows are columns of the product.
        a = np.concatenate([along_k(g, a_slots[0::2]), along_k(g, a_slots[1::2])], axis=1)
        product = np.einsum("wmk,wnk->wmn", a, along_k(g, b_slots))
        sums = [
            product[:, 8 * (i // 2) :, i % 2 :: 2][:, :8].ravel() + g.read(slot, F32)
            for i, slot in enumerate(c_slots)
        ]
        # PTX leaves the rounding open. Tensor cores truncate, so errors add up here as they do there.
        for slot, result in zip(slots, to_float(np.stack(sums), "f32", "rz"), strict=True):
            g.registers[slot] = result

    d.emit(step)


@form("ldmatrix.sync.aligned.m8n8.x([124])(.trans)?(?:.(shared))?.b16")
def _load_tiles(d, count, transposes, space):
    d.require(75, 65)
    out, place = d.operands(2)
    meet(d)
    address = d.address(place, space)
    slots = [d.destination(text, U32) for text in d.vector(out, int(count))]
    within_row = np.arange(0, 16, 4, dtype=U64)

    def step(g):
        # Lanes 8i to 8i + 7 say where the rows of tile i are.
        starts = g.each(address, U64).reshape(-1, 4, 8)
        for i, slot in enumerate(slots):
            suppliers = g.threads.reshape(-1, 4, 8)[:, i].ravel()
            for part in transfers.locate(g.batch, suppliers, space, starts[:, i].ravel(), 16):
                if part.region.space != "shared":
                    raise Fault(f"{part.region} is not shared memory", part.threads[0])
            words = transfers.load(
                g.batch, g.threads, space, (starts[:, i, :, None] + within_row).ravel(), U32
            )
            if transposes:
                words = words.view(U16).reshape(-1, 8, 8).transpose(0, 2, 1).ravel().view(U32)
            g.registers[slot] = words.ravel()

    d.emit(step)
