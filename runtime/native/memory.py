"""The allocator: reference-counted buffers, their pool, and tensor objects. All of it runs under the GIL.

A freed buffer goes on its heap's free list for its size class, and a freed Tensor object on a free list too.
So an op in a warmed-up loop need not call malloc.

A size class is up to a quarter larger than a request. That costs nothing on the host, which never touches the
spare pages, but it does on an accelerator. So there a large buffer is *trimmed* to whole pages, as is any
buffer for which memory is short. Trimmed buffers have a free list of their own, which is searched.
"""

from __future__ import annotations

from ctypes import POINTER, c_void_p, sizeof

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.backend.system import libc
from agog.ir.dtypes import i64, u8
from agog.runtime.native import cpython
from agog.runtime.native.structs import (
    BUFFER_HEADER,
    FOREIGN,
    LISTED_FROM,
    SIZE_CLASSES,
    TRIMMED,
    Buffer,
    Heap,
    Ref,
    Storage,
)

HUGE_PAGES_FROM = 4 << 20
SHARED_CLASSES_FROM = 1 << 16  # bytes. Such a request takes a free buffer of up to twice its size.
MAX_FREE_TENSORS = 1024
_PY_TP_FREE = 74
_ACCELERATOR_PAGE = 2 << 20

BufferRef, HeapRef, StorageRef = POINTER(Buffer), POINTER(Heap), POINTER(Storage)


def _size_class(size: Value) -> Value:
    """Four classes for each doubling: the position of the top bit, and the two bits after it."""
    last = size.maximum(64) - 1
    shift = 61 - last.leading_zeros()
    return shift << 2 | last >> shift & 3


def _capacity(size_class: Value) -> Value:
    return (5 + (size_class & 3)) << (size_class >> 2)


def _free(buffer: Pointer) -> None:
    k, heap = buffer.k, buffer.heap
    with k.when(~heap.discard.is_null):
        k.call(heap.discard, None, heap, buffer.data)
    libc.aligned_free(k, buffer)


@routine(None, HeapRef)
def empty_pool(k: Builder, heap: Pointer) -> None:
    with k.loop(0, SIZE_CLASSES) as size_class, k.repeat() as loop:
        buffer = heap.pool[size_class].to(Buffer)
        loop.leave_if(buffer.is_null)
        heap.pool[size_class] = buffer.link
        heap.pooled_bytes -= buffer.capacity
        _free(buffer)


@routine(BufferRef, HeapRef, i64)
def obtain(k: Builder, heap: Pointer, size: Value) -> Pointer:
    """A header with this many bytes of data, or null."""
    is_on_host = heap.obtain.is_null
    buffer = libc.aligned_malloc(k, is_on_host.select(size, 0) + BUFFER_HEADER).to(Buffer)
    cpython.return_if_null(k, buffer)
    buffer.heap, buffer.data, buffer.capacity = heap, buffer.to(u8) + BUFFER_HEADER, size
    buffer.first_listed = k.null()
    with k.when(~is_on_host):
        buffer.data = k.call(heap.obtain, c_void_p, heap, size)
        with k.when(buffer.data.is_null):
            libc.aligned_free(k, buffer)
            k.ret(k.null())
    with k.when(is_on_host & (size >= HUGE_PAGES_FROM)):
        libc.ask_for_huge_pages(k, buffer, size)
    return buffer


@routine(BufferRef, HeapRef, i64, i64)
def _take_trimmed(k: Builder, heap: Pointer, size_class: Value, least: Value) -> Pointer:
    """Take from the pool a trimmed buffer of this class with at least this capacity, or give null."""
    link = k.local(POINTER(BufferRef), heap.pool + TRIMMED)
    with k.repeat() as loop:
        buffer = link.value[0]
        loop.leave_if(buffer.is_null)
        with k.when((_size_class(buffer.capacity) == size_class) & (buffer.capacity >= least)):
            link.value[0] = buffer.link
            heap.pooled_bytes -= buffer.capacity
            k.ret(buffer)
        link.value = buffer.field("link")
    return k.null()


@routine(BufferRef, HeapRef, i64, i64)
def _fresh_buffer(k: Builder, heap: Pointer, size_class: Value, wanted: Value) -> Pointer:
    """A buffer for a request whose class has none free: a trimmed or a larger one, or else new memory.

    If there is none, it empties the pool and asks for no more than is wanted, and then raises MemoryError.
    """
    with k.when(~(fitting := _take_trimmed(k, heap, size_class, wanted)).is_null):
        k.ret(fitting)
    with (
        k.when(heap.obtain.is_null & (wanted >= SHARED_CLASSES_FROM)),  # New pages are slow to touch.
        k.loop(size_class + 1, (size_class + 4).minimum(SIZE_CLASSES)) as larger,
        k.when(~(spare := heap.pool[larger].to(Buffer)).is_null),
    ):
        heap.pool[larger] = spare.link
        heap.pooled_bytes -= spare.capacity
        k.ret(spare)
    with k.when(~(outgrown := _take_trimmed(k, heap, size_class, 0)).is_null):
        _free(outgrown)  # or a tensor that keeps growing would leave a buffer of each size in the pool
    full = _capacity(size_class)
    with k.loop(0, 2) as attempt:
        unit = (attempt == 0).select(k.constant(i64, _ACCELERATOR_PAGE), BUFFER_HEADER)
        trimmed = full.minimum(wanted.maximum(1) + unit - 1 & -unit)
        buffer = obtain(k, heap, (heap.obtain.is_null & (attempt == 0)).select(full, trimmed))
        with k.when(~buffer.is_null):
            buffer.size_class = (buffer.capacity == full).select(size_class, TRIMMED)
            k.ret(buffer)
        empty_pool(k, heap)
    cpython.return_if_null(k, reported := cpython.new_int(k, wanted))
    cpython.call(heap.raise_failure, reported)
    cpython.decref(k, reported)
    return k.null()


@routine(BufferRef, HeapRef, i64, inline=True)
def allocate(k: Builder, heap: Pointer, size: Value) -> Pointer:
    """A buffer with one reference, or null with an exception set."""
    state, size_class = cpython.state(k), _size_class(size)
    found = k.local(BufferRef, heap.pool[size_class])
    with k.branch(found.value.is_null, likely=False) as (fresh, pooled):
        with fresh:
            found.value = _fresh_buffer(k, heap, size_class, size)
            cpython.return_if_null(k, found.value)
        with pooled:
            heap.pool[size_class] = found.value.link
            heap.pooled_bytes -= found.value.capacity
    buffer: Pointer = found.value
    buffer.references, buffer.bytes = 1, size
    state.live_bytes += size
    state.allocated_bytes += size
    return buffer


@routine(None, BufferRef)
def _recycle(k: Builder, buffer: Pointer) -> None:
    """Pool or free a buffer that has no references left."""
    size_class = buffer.size_class
    with k.when(size_class == FOREIGN, likely=False):
        owner = buffer.link
        libc.free(k, buffer)
        cpython.decref(k, owner)
        k.ret()
    cpython.state(k).live_bytes -= buffer.bytes
    heap, capacity = buffer.heap, buffer.capacity
    with k.when(heap.pooled_bytes + capacity > heap.limit, likely=False):
        with k.when(capacity > heap.limit):
            _free(buffer)
            k.ret()
        empty_pool(k, heap)  # so that the pool follows the sizes now in use
    buffer.link, heap.pool[size_class] = heap.pool[size_class], buffer
    heap.pooled_bytes += capacity


def retain(buffer: Pointer) -> Pointer:
    buffer.references += 1
    return buffer


def release(buffer: Pointer) -> None:
    buffer.references = count = buffer.references - 1
    with buffer.k.when(count == 0):
        _recycle(buffer.k, buffer)


@routine(StorageRef, Ref, BufferRef, c_void_p, inline=True)
def new_tensor(k: Builder, spec: Pointer, buffer: Pointer, data: Pointer) -> Pointer:
    """A tensor with its own reference to `buffer`, or null with MemoryError set."""
    state = cpython.state(k)
    found = k.local(StorageRef, state.free_tensors)
    with k.branch(found.value.is_null, likely=False) as (fresh, reused):
        with fresh:
            memory = cpython.object_malloc(k, sizeof(Storage))
            with k.when(memory.is_null):
                k.ret(cpython.no_memory(k))
            found.value = cpython.object_init(k, memory, state.tensor_type)
            found.value.weak_references, found.value.marks = k.null(), 0
            found.value.base, found.value.view_count = k.null(), 0
            found.value.writer, found.value.next_writer = 0, 0
            found.value.listed_at, found.value.is_temporary = k.null(), 0
        with reused:  # It kept its reference to the type.
            state.free_tensors = found.value.data
            state.free_tensor_count -= 1
            found.value.refcount = 1
    tensor: Pointer = found.value
    tensor.spec, tensor.buffer, tensor.data, tensor.id = cpython.keep(spec), retain(buffer), data, 0
    return tensor


def adopt(k: Builder, spec: Pointer, buffer: Pointer, data: Pointer) -> Pointer:
    """A tensor that takes over the caller's reference to `buffer`."""
    tensor: Pointer = new_tensor(k, spec, buffer, data)
    release(buffer)
    return tensor


def is_sole_owner(x: Pointer) -> Value:
    result: Value = (x.buffer.references == 1) & (x.buffer.size_class != FOREIGN)
    return result


def enlist(x: Pointer) -> None:
    """Put a new tensor on its buffer's list, if that has one."""
    k, head = x.k, x.buffer.field("first_listed")
    with k.when(x.buffer.bytes >= LISTED_FROM, likely=False):
        following = head[0].to(Storage)
        x.listed_at, x.next_listed, head[0] = head, following, x
        with k.when(~following.is_null):
            following.listed_at = x.field("next_listed")


def _unlist(x: Pointer) -> None:
    with x.k.when(~x.listed_at.is_null, likely=False):
        x.listed_at[0] = following = x.next_listed.to(Storage)
        with x.k.when(~following.is_null):
            following.listed_at = x.listed_at
        x.listed_at = x.k.null()


def point_at(x: Pointer, spec: Pointer, buffer: Pointer, data: Pointer) -> None:
    """Give `x` another value. Dropping the old one can run Python code, so that comes last."""
    old_spec, old_buffer = x.spec, x.buffer
    _unlist(x)
    x.spec, x.buffer, x.data = cpython.keep(spec), retain(buffer), data
    with x.k.when(~old_buffer.is_null):
        release(old_buffer)
        cpython.drop(old_spec)


@routine(None, StorageRef, inline=True)
def _free_storage(k: Builder, x: Pointer) -> None:
    state = cpython.state(k)
    with k.when((x.type == state.tensor_type) & (state.free_tensor_count < MAX_FREE_TENSORS), likely=True):
        x.data, state.free_tensors = state.free_tensors, x
        state.free_tensor_count += 1
        k.ret()
    free_object(x)


def link_view(x: Pointer, base: Pointer) -> None:
    """Record that `x`, which has no base yet, is a view of `base`.

    This is a weak reference that needs no allocation. A base that dies releases its buffer as usual, but its
    struct stays, with a null spec, until it has no views. They reach its own base through it.
    """
    x.base = base
    base.view_count += 1


@routine(None, StorageRef)
def _free_dead_bases(k: Builder, first: Pointer) -> None:
    """Free a dead base that has no views left, and then each of its bases that this leaves likewise."""
    dead = k.local(StorageRef, first)
    with k.repeat() as loop:
        base, dead.value.base = dead.value.base.to(Storage), k.null()
        _free_storage(k, dead.value)
        loop.leave_if(base.is_null)
        base.view_count -= 1
        loop.leave_if((base.view_count != 0) | ~base.spec.is_null)
        dead.value = base


@routine(None, StorageRef, StorageRef, inline=True)
def set_base(k: Builder, x: Pointer, base: Pointer) -> None:
    """Give `x` another base, or with null none."""
    old, x.base = x.base.to(Storage), k.null()
    with k.when(~base.is_null):
        link_view(x, base)
    with k.when(~old.is_null):
        old.view_count -= 1
        with k.when(old.spec.is_null, likely=False), k.when(old.view_count == 0):
            _free_dead_bases(k, old)


@routine(StorageRef, StorageRef)
def live_base(k: Builder, x: Pointer) -> Pointer:
    """The nearest in the chain of bases of `x` that is alive, or null."""
    base = k.local(StorageRef, x.base.to(Storage))
    with k.repeat() as loop:
        loop.leave_if(base.value.is_null)
        loop.leave_if(base.value.refcount != 0)
        base.value = base.value.base.to(Storage)
    found: Pointer = base.value
    return found


@routine(None, StorageRef)
def destroy_storage(k: Builder, x: Pointer) -> None:
    """The `tp_dealloc` of tensors and Variables."""
    _unlist(x)
    with k.when(~x.weak_references.is_null, likely=False):
        cpython.clear_weak_references(k, x)
    with k.when(~x.buffer.is_null, likely=True):
        release(x.buffer)
        cpython.drop(x.spec)
    with k.when(x.base.address | x.view_count != 0):
        with k.when(x.view_count != 0, likely=False):
            set_base(k, x, live_base(k, x))  # Otherwise `x = x[1:]` in a loop would grow the chain for ever.
            x.spec = k.null()
            k.ret()
        set_base(k, x, k.null())
    _free_storage(k, x)


def free_object(x: Pointer) -> None:
    of_type = x.type
    x.k.call(cpython.type_slot(x.k, of_type, _PY_TP_FREE), None, x)
    cpython.decref(x.k, of_type)


def id_of(x: Pointer) -> Value:
    """The id of `x`, which gets one if it has none."""
    with x.k.when(x.id == 0):
        state = cpython.state(x.k)
        state.last_id = x.id = state.last_id + 1
    tensor_id: Value = x.id
    return tensor_id
