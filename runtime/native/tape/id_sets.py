"""Sets of tensor ids. Ids are handed out in order, so a hash table of 64-bit masks keeps them compact."""

from __future__ import annotations

from ctypes import POINTER, sizeof

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.backend.system import libc
from agog.ir.dtypes import boolean, i64
from agog.runtime.native import cpython
from agog.runtime.native.structs import IdBlock, IdSet

IdSetRef = POINTER(IdSet)


@routine(POINTER(IdBlock), IdSetRef, i64, inline=True)
def _find(k: Builder, ids: Pointer, number: Value) -> Pointer:
    """The block with this number, or the empty one where it would go."""
    at = k.local(i64, number * 0x2545F4914F6CDD1D >> 32)
    with k.repeat():
        block = ids.blocks + (at.value & ids.capacity - 1)
        with k.when((block.number == number) | (block.bits == 0), likely=True):
            k.ret(block)
        at.value += 1
    return k.null()


@routine(boolean, IdSetRef, i64, inline=True)
def contains(k: Builder, ids: Pointer, tensor_id: Value) -> Value:
    with k.when(ids.capacity == 0):
        k.ret(False)
    found: Value = _find(k, ids, tensor_id >> 6).bits >> (tensor_id & 63) & 1 != 0
    return found


@routine(boolean, IdSetRef)
def _grow(k: Builder, ids: Pointer) -> int:
    old, old_capacity = ids.blocks, ids.capacity
    capacity = (2 * old_capacity).maximum(16)
    blocks = libc.calloc(k, capacity, sizeof(IdBlock))
    with k.when(blocks.is_null):
        cpython.no_memory(k)
        k.ret(False)
    ids.blocks, ids.capacity = blocks, capacity
    with k.loop(0, old_capacity) as at, k.when(old[at].bits != 0):
        block = _find(k, ids, old[at].number)
        block.number, block.bits = old[at].number, old[at].bits
    libc.free(k, old)
    return True


@routine(boolean, IdSetRef, i64)
def add(k: Builder, ids: Pointer, tensor_id: Value) -> int:
    """False means that MemoryError is set."""
    with k.when(2 * ids.count >= ids.capacity, likely=False), k.when(~_grow(k, ids)):
        k.ret(False)
    block = _find(k, ids, tensor_id >> 6)
    ids.count += (block.bits == 0).astype(i64)
    block.number = tensor_id >> 6
    block.bits |= k.constant(i64, 1) << (tensor_id & 63)
    return True


def make_empty(ids: Pointer) -> Pointer:
    ids.blocks, ids.capacity, ids.count = ids.k.null(), 0, 0
    return ids
