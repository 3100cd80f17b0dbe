"""What a built library keeps between calls: its thread pool, and the memory of one call.

The library has a `native.structs.State` of its own, which `native/loader.py` would otherwise set up.
"""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.backend.system import libc
from agog.ir.dtypes import boolean, i64, u8
from agog.runtime.context import MAX_THREADS
from agog.runtime.native import cpython
from agog.runtime.native.memory import BufferRef, obtain
from agog.runtime.native.stack import LARGEST_SPARE
from agog.runtime.native.workers import reset_pool

_STARTING, _STARTED = 1, 2


@routine(i64)
def _thread_count(k: Builder) -> Value:
    """`AGOG_THREADS` if that is a valid number, or else the cores that the process may run on."""
    text = libc.getenv(k, k.table(u8, b"AGOG_THREADS\0"))
    with k.when(~text.is_null):
        given = libc.strtoll(k, text, k.null(), 10)
        with k.when((given >= 1) & (given <= MAX_THREADS)):
            k.ret(given)
    return libc.core_count(k).maximum(1).minimum(MAX_THREADS)


@routine(None)
def _reset_workers(k: Builder) -> None:
    reset_pool(k, _thread_count(k) - 1)


@routine(boolean)
def start(k: Builder) -> bool:
    """Set the library up, if no call has yet. False means that the process has no thread-local keys left."""
    progress = k.symbol("progress", i64, define=True)
    with k.repeat() as loop:
        # `_STARTED` is stored last, so a thread that reads it also sees the key and the pool.
        loop.leave_if(progress.atomic_load() == _STARTED)
        with k.when(~progress.atomic_claim(_STARTING)):
            libc.thread_yield(k)
            loop.again()
        with k.when(~libc.new_thread_key(k, cpython.state(k).field("scratch_key"), owns_memory=True)):
            progress.atomic("xchg", 0)
            k.ret(False)
        _reset_workers(k)
        libc.at_fork(k, k.null(), k.null(), _reset_workers.pointer(k))
        libc.keep_loaded(k, _reset_workers.pointer(k))  # The threads of the pool never end.
        progress.atomic("xchg", _STARTED)
    return True


def _swap_spare(k: Builder, block: Pointer) -> Pointer:
    """The exchange orders the last call's use of a block before the next one's, on whatever thread."""
    return k.pointer(k.symbol("spare_block", i64, define=True).atomic("xchg", block.address))


def take_block(k: Builder, size: int) -> Pointer:
    """A buffer for one call, or null. It is an earlier call's if possible, since new pages are slow."""
    block = k.local(BufferRef, _swap_spare(k, k.null()))
    with k.when(block.value.is_null, likely=False):
        block.value = obtain(k, cpython.state(k).heap, size)
    found: Pointer = block.value
    return found


def release_block(k: Builder, block: Pointer, size: int) -> None:
    libc.aligned_free(k, _swap_spare(k, block) if size <= LARGEST_SPARE else block)
