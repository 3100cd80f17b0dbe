"""What a built library keeps between calls: its thread pool, and the memory of one call.

The library has a `native.structs.State` of its own, which `native/loader.py` would otherwise set up.
"""

from __future__ import annotations

import os
import sys
from ctypes import c_void_p, sizeof

from agog.backend.builder import Builder, Foreign, Pointer, Value, routine
from agog.ir.dtypes import boolean, i32, i64, u8
from agog.runtime.context import MAX_THREADS
from agog.runtime.native import cpython, libc
from agog.runtime.native.memory import BufferRef, obtain
from agog.runtime.native.stack import LARGEST_SPARE
from agog.runtime.native.structs import Workers

_getenv = Foreign("getenv", c_void_p, (c_void_p,))
_strtol = Foreign("strtol", i64, (c_void_p, c_void_p, i32))
_sysconf = Foreign("sysconf", i64, (i32,))
_get_affinity = Foreign("sched_getaffinity", i32, (i32, i64, c_void_p))
_memset = Foreign("memset", c_void_p, (c_void_p, i32, i64))
_new_key = Foreign("pthread_key_create", i32, (c_void_p, c_void_p))
_new_mutex = Foreign("pthread_mutex_init", i32, (c_void_p, c_void_p))
_new_condition = Foreign("pthread_cond_init", i32, (c_void_p, c_void_p))
_at_fork = Foreign("pthread_atfork", i32, (c_void_p, c_void_p, c_void_p))

_MASK_BYTES = 128  # a `cpu_set_t`
_STARTING, _STARTED = 1, 2


@routine(i64)
def _thread_count(k: Builder) -> Value:
    """`AGOG_THREADS` if that is a valid number, or else the cores that the process may run on."""
    text = _getenv(k, k.table(u8, b"AGOG_THREADS\0"))
    with k.when(~text.is_null):
        given = _strtol(k, text, k.null(), 10)
        with k.when((given >= 1) & (given <= MAX_THREADS)):
            k.ret(given)
    if sys.platform == "linux":
        mask, count = k.array(u8, _MASK_BYTES), k.local(i64, 0)
        with k.when(_get_affinity(k, 0, _MASK_BYTES, mask) == 0):
            with k.loop(0, 8 * _MASK_BYTES) as core:
                count.value += mask[core >> 3].astype(i64) >> (core & 7) & 1
            k.ret(count.value)
    online: Value = _sysconf(k, os.sysconf_names["SC_NPROCESSORS_ONLN"])
    return online.maximum(1).minimum(MAX_THREADS)


@routine(None)
def _reset_workers(k: Builder) -> None:
    """Set up a pool with no threads yet. A forked child does so again, since it has none of its parent's."""
    workers = cpython.state(k).workers
    _memset(k, workers, 0, sizeof(Workers))
    _new_mutex(k, workers.mutex, k.null())
    _new_condition(k, workers.wake, k.null())
    workers.wanted = _thread_count(k) - 1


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
        with k.when(_new_key(k, cpython.state(k).field("scratch_key"), libc.free.pointer(k)) != 0):
            progress.atomic("xchg", 0)
            k.ret(False)
        _reset_workers(k)
        _at_fork(k, k.null(), k.null(), _reset_workers.pointer(k))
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
    libc.free(k, _swap_spare(k, block) if size <= LARGEST_SPARE else block)
