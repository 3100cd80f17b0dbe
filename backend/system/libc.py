"""What generated code asks of the system: memory, the clock and threads.

Each function is called with the builder first, as `libc.malloc(k, size)`, and emits the calls for the system
of `k.machine`. None needs the GIL. None takes a variable number of arguments, which Apple's processors pass
in another way, nor a C `long` that may exceed 32 bits, which is all that Windows gives one.
"""

from __future__ import annotations

from collections.abc import Callable
from ctypes import c_void_p
from typing import Any

from agog.backend.builder import Builder, Foreign, Pointer, Value
from agog.backend.builder.layout import MemoryType
from agog.backend.builder.values import Operand
from agog.ir.dtypes import i32, i64, u8

ALIGNMENT = 64  # a cache line

_LARGEST_PAGE = 1 << 16  # Linux on Arm may have pages of 4, 16 or 64 KB.
_MADV_HUGEPAGE = 14
_CLOCK_MONOTONIC, _CLOCK_UPTIME_RAW = 1, 8  # on Linux, and on macOS
_SC_NPROCESSORS_ONLN_LINUX, _SC_NPROCESSORS_ONLN_MACOS = 84, 58
_RTLD_LAZY, _RTLD_NOLOAD = 0x1, 0x10  # on macOS
_MASK_BYTES = 128  # a `cpu_set_t`
_INFINITE = _NO_INDEX = -1  # on Windows
_BILLION = 1_000_000_000


def _c(name: str, result: MemoryType | None, *parameters: MemoryType) -> Foreign:
    return Foreign(name, result, parameters)


def _either(posix: str, windows: str, result: MemoryType | None, *of: MemoryType) -> Callable[..., Any]:
    """A function that differs only in its name."""
    return lambda k, *arguments: _c(windows if k.machine.is_windows else posix, result, *of)(k, *arguments)


# Memory

malloc = _c("malloc", c_void_p, i64)
calloc = _c("calloc", c_void_p, i64, i64)
realloc = _c("realloc", c_void_p, c_void_p, i64)
free = _c("free", None, c_void_p)
memcpy = _c("memcpy", c_void_p, c_void_p, c_void_p, i64)
memset = _c("memset", c_void_p, c_void_p, i32, i64)


def aligned_malloc(k: Builder, size: Operand) -> Pointer:
    """Memory that begins on a cache line, or null. Only `aligned_free` may free it."""
    memory = k.array(c_void_p, 1)
    if k.machine.is_windows:
        memory[0] = _c("_aligned_malloc", c_void_p, i64, i64)(k, size, ALIGNMENT)
    else:
        with k.when(_c("posix_memalign", i32, c_void_p, i64, i64)(k, memory, ALIGNMENT, size) != 0):
            memory[0] = k.null()
    found: Pointer = memory[0]
    return found


def _aligned_free(k: Builder) -> Foreign:
    return _c("_aligned_free", None, c_void_p) if k.machine.is_windows else free


def aligned_free(k: Builder, memory: Pointer) -> None:
    _aligned_free(k)(k, memory)


def ask_for_huge_pages(k: Builder, memory: Pointer, size: Value) -> None:
    """Only Linux gives them to a program with no privileges."""
    if k.machine.is_linux:
        first = k.pointer(memory.address + _LARGEST_PAGE & -_LARGEST_PAGE)
        _c("madvise", i32, c_void_p, i64, i32)(k, first, size - _LARGEST_PAGE, _MADV_HUGEPAGE)


# The clock


def nanoseconds(k: Builder) -> Value:
    """The time on the clock of `process.now`."""
    words = k.array(i64, 2)
    if k.machine.is_windows:
        _c("QueryPerformanceCounter", i32, c_void_p)(k, words)
        _c("QueryPerformanceFrequency", i32, c_void_p)(k, words + 1)
        seconds, rest = words[0] // words[1], words[0] % words[1] * _BILLION // words[1]
    else:
        clock = _CLOCK_MONOTONIC if k.machine.is_linux else _CLOCK_UPTIME_RAW
        _c("clock_gettime", i32, i32, c_void_p)(k, clock, words)
        seconds, rest = words[0], words[1]
    total: Value = seconds * _BILLION + rest
    return total


# Threads

thread_get = _either("pthread_getspecific", "FlsGetValue", c_void_p, i64)
thread_set = _either("pthread_setspecific", "FlsSetValue", i32, i64, c_void_p)
thread_yield = _either("sched_yield", "SwitchToThread", i32)


def new_thread_key(k: Builder, key: Pointer, *, owns_memory: bool = False) -> Value:
    """Store a key for `thread_get` and `thread_set` in a word that is zero, and say whether one was left.

    With `owns_memory`, a thread's value is from `aligned_malloc`, and is freed when the thread ends.
    """
    destructor = _aligned_free(k).pointer(k) if owns_memory else k.null()
    if k.machine.is_windows:
        key[0] = _c("FlsAlloc", i32, c_void_p)(k, destructor).astype(i64)
        is_made: Value = key[0] != _NO_INDEX
    else:
        is_made = _c("pthread_key_create", i32, c_void_p, c_void_p)(k, key, destructor) == 0
    return is_made


def thread_self(k: Builder) -> Value:
    """A number that no other living thread has."""
    function = _c("GetCurrentThreadId", i32) if k.machine.is_windows else _c("pthread_self", i64)
    number: Value = function(k).astype(i64)
    return number


def thread_create(k: Builder, function: Pointer, argument: Pointer) -> None:
    """Call `function(argument)` on a new thread, if the process can have another. Nothing waits for it."""
    if k.machine.is_windows:
        create = _c("CreateThread", c_void_p, c_void_p, i64, c_void_p, c_void_p, i32, c_void_p)
        with k.when(~(handle := create(k, k.null(), 0, function, argument, 0, k.null())).is_null):
            _c("CloseHandle", i32, c_void_p)(k, handle)
    else:
        create = _c("pthread_create", i32, c_void_p, c_void_p, c_void_p, c_void_p)
        create(k, k.array(c_void_p, 1), k.null(), function, argument)


# Locks

lock = _either("pthread_mutex_lock", "AcquireSRWLockExclusive", None, c_void_p)
unlock = _either("pthread_mutex_unlock", "ReleaseSRWLockExclusive", None, c_void_p)
wake_all = _either("pthread_cond_broadcast", "WakeAllConditionVariable", None, c_void_p)


def prepare_lock(k: Builder, mutex: Pointer, condition: Pointer) -> None:
    """Make a mutex and a condition variable in memory that is zero, which on Windows they already are."""
    if not k.machine.is_windows:
        _c("pthread_mutex_init", i32, c_void_p, c_void_p)(k, mutex, k.null())
        _c("pthread_cond_init", i32, c_void_p, c_void_p)(k, condition, k.null())


def wait(k: Builder, condition: Pointer, mutex: Pointer) -> None:
    """Unlock the mutex, sleep until `wake_all` or for no reason wake earlier, and lock it again."""
    if k.machine.is_windows:
        _c("SleepConditionVariableSRW", i32, c_void_p, c_void_p, i32, i32)(k, condition, mutex, _INFINITE, 0)
    else:
        _c("pthread_cond_wait", i32, c_void_p, c_void_p)(k, condition, mutex)


# For a built library, which has no Python to ask. Windows has no such libraries.

getenv = _c("getenv", c_void_p, c_void_p)
strtoll = _c("strtoll", i64, c_void_p, c_void_p, i32)
at_fork = _c("pthread_atfork", i32, c_void_p, c_void_p, c_void_p)


def keep_loaded(k: Builder, function: Pointer) -> None:
    """Make `dlclose` leave the library that has this function, by opening it once more.

    Only macOS needs this. Linux's linker has an option for it.
    """
    if k.machine.is_macos:
        found = k.array(c_void_p, 4)  # a `Dl_info`, which begins with the library's path
        with k.when(_c("dladdr", i32, c_void_p, c_void_p)(k, function, found) != 0):
            _c("dlopen", c_void_p, c_void_p, i32)(k, found[0], _RTLD_LAZY | _RTLD_NOLOAD)


def core_count(k: Builder) -> Value:
    """How many cores the process may run on."""
    name = _SC_NPROCESSORS_ONLN_LINUX if k.machine.is_linux else _SC_NPROCESSORS_ONLN_MACOS
    count = k.local(i64, _c("sysconf", i64, i32)(k, name))
    if k.machine.is_linux:
        mask = k.array(u8, _MASK_BYTES)
        with k.when(_c("sched_getaffinity", i32, i32, i64, c_void_p)(k, 0, _MASK_BYTES, mask) == 0):
            count.value = 0
            with k.loop(0, 8 * _MASK_BYTES) as core:
                count.value += mask[core >> 3].astype(i64) >> (core & 7) & 1
    found: Value = count.value
    return found
