"""Interns specs, natively, since a call on new sizes needs new specs for its results.

The table has a fixed number of buckets, each a chain. It holds no references: a spec leaves it when it dies.
"""

from __future__ import annotations

from ctypes import POINTER, sizeof

from agog.backend.builder import Builder, Operand, Pointer, Value, routine
from agog.backend.system import libc
from agog.ir.dtypes import i64
from agog.runtime.native import cpython
from agog.runtime.native.memory import free_object
from agog.runtime.native.structs import SPEC_BUCKETS, Ref, Spec, Words

SpecRef = POINTER(Spec)


def mixed(hashed: Value, word: Operand) -> Value:
    return (hashed ^ word) * 0x2545F4914F6CDD1D


def _bucket(hashed: Value) -> Pointer:
    bucket: Pointer = cpython.state(hashed.k).specs + (hashed >> 40 & SPEC_BUCKETS - 1)
    return bucket.to(SpecRef)


@routine(Ref, Words, i64)
def _tuple_of(k: Builder, words: Pointer, count: Value) -> Pointer:
    cpython.return_if_null(k, made := cpython.new_tuple(k, count))
    with k.loop(0, count) as at:
        made.to(cpython.Tuple).items[at] = item = cpython.new_int(k, words[at])
        with k.when(item.is_null, likely=False):
            cpython.decref(k, made)
            k.ret(k.null())
    result: Pointer = made
    return result


@routine(Ref, SpecRef, i64, Words)
def intern_spec(k: Builder, family: Pointer, rank: Value, words: Pointer) -> Pointer:
    """A new reference to the spec with these sizes and then strides, or null with MemoryError set."""
    hashed = k.local(i64, mixed(family.address, rank))
    with k.loop(0, 2 * rank) as at:
        hashed.value = mixed(hashed.value, words[at])
    bucket = _bucket(hashed.value)
    known = k.local(SpecRef, bucket[0])
    with k.repeat() as chain:
        chain.leave_if((spec := known.value).is_null)
        with k.repeat() as comparison:
            comparison.leave_if((spec.hash != hashed.value) | (spec.family != family) | (spec.rank != rank))
            with k.loop(0, 2 * rank) as at:
                comparison.leave_if(spec.words[at] != words[at])
            k.ret(cpython.keep(spec))
        known.value = spec.next
    memory = cpython.object_malloc(k, sizeof(Spec) + 16 * rank)
    with k.when(memory.is_null, likely=False):
        k.ret(cpython.no_memory(k))
    spec = cpython.object_init(k, memory, family.type).to(Spec)
    spec.family, spec.rank, spec.words, spec.hash = k.null(), rank, spec + 1, hashed.value
    spec.dtype, spec.device, spec.loan = map(cpython.owned, (family.dtype, family.device, family.loan))
    spec.tensor_type, spec.resolved = k.null(), k.null()
    spec.itemsize, spec.element_code, spec.stored = family.itemsize, family.element_code, family.stored
    libc.memcpy(k, spec.words, words, 16 * rank)
    spec.shape, spec.strides = _tuple_of(k, words, rank), _tuple_of(k, words + rank, rank)
    with k.when(spec.shape.is_null | spec.strides.is_null, likely=False):
        cpython.drop(spec)
        k.ret(k.null())
    spec.family, spec.next, bucket[0] = family, bucket[0], spec
    result: Pointer = spec
    return result


@routine(None, SpecRef)
def destroy_spec(k: Builder, spec: Pointer) -> None:
    """The `tp_dealloc` of specs."""
    with k.when(~spec.family.is_null):
        link = k.local(POINTER(SpecRef), _bucket(spec.hash))
        with k.repeat() as chain:
            chain.leave_if(link.value[0] == spec)
            link.value = link.value[0].field("next")
        link.value[0] = spec.next
    for name in "dtype", "shape", "strides", "device", "loan", "tensor_type", "resolved":
        cpython.decref(k, getattr(spec, name))
    free_object(spec)
