"""The functions of the C library that the native core calls: memory, the clock and POSIX threads.

None of them needs the GIL. Generated code calls one as `libc.malloc(k, size)`.
"""

from __future__ import annotations

from ctypes import c_void_p

from agog.backend.builder import Foreign
from agog.ir.dtypes import i32, i64
from agog.runtime.native.structs import Ref

malloc = Foreign("malloc", c_void_p, (i64,))
calloc = Foreign("calloc", c_void_p, (i64, i64))
realloc = Foreign("realloc", c_void_p, (c_void_p, i64))
aligned_malloc = Foreign("posix_memalign", i32, (c_void_p, i64, i64))
free = Foreign("free", None, (c_void_p,))
madvise = Foreign("madvise", i32, (c_void_p, i64, i32))
memcpy = Foreign("memcpy", c_void_p, (c_void_p, c_void_p, i64))
read_clock = Foreign("clock_gettime", i32, (i32, c_void_p))
thread_get = Foreign("pthread_getspecific", Ref, (i64,))
thread_set = Foreign("pthread_setspecific", i32, (i64, c_void_p))
thread_create = Foreign("pthread_create", i32, (c_void_p, c_void_p, c_void_p, c_void_p))
thread_self = Foreign("pthread_self", i64, ())
thread_yield = Foreign("sched_yield", i32, ())
lock = Foreign("pthread_mutex_lock", i32, (c_void_p,))
unlock = Foreign("pthread_mutex_unlock", i32, (c_void_p,))
wait = Foreign("pthread_cond_wait", i32, (c_void_p, c_void_p))
wake_all = Foreign("pthread_cond_broadcast", i32, (c_void_p,))
