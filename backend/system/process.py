"""Forks, the clock, and the shared libraries of this process."""

from __future__ import annotations

import ctypes
import os
import sys
import time
from collections.abc import Callable

CUDA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
STACK_BYTES = (2 if sys.platform == "win32" else 8) << 20  # about what each of Python's threads has

now = time.perf_counter  # On each system, this is the clock that `libc.nanoseconds` reads.

# What generated code takes from the C library. LLVM itself adds calls of all but the first six: to copy
# memory, and to round on a processor that has no instruction for that.
_C_FUNCTIONS = (
    *("malloc", "calloc", "realloc", "free", "_aligned_malloc", "_aligned_free"),
    *("memcpy", "memmove", "memset"),
    *(name + suffix for name in ("floor", "ceil", "trunc", "rint", "fma") for suffix in ("", "f")),
)


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, on a system that can fork."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def yield_core() -> None:
    """Let another thread or process run, if one is ready."""
    if sys.platform == "win32":
        time.sleep(0)
    else:
        os.sched_yield()


def pinned_symbols() -> dict[str, int]:
    """The addresses that LLVM must not search for.

    A Windows process has several C libraries, each with its own heap, and LLVM would take whichever was
    loaded last. `__chkstk` is the stack probe, which a function calls if its frame is larger than a page.
    """
    if sys.platform != "win32":
        return {}
    ucrt, ntdll = ctypes.CDLL("ucrtbase"), ctypes.CDLL("ntdll")
    functions = {name: ucrt[name] for name in _C_FUNCTIONS} | {"__chkstk": ntdll["__chkstk"]}
    return {name: ctypes.c_void_p.from_buffer(x).value or 0 for name, x in functions.items()}


def has_symbol(name: str) -> bool:
    """Whether generated code can use a function or variable of this name: Python's, or the system's."""
    if sys.platform == "win32" and (name in _C_FUNCTIONS or hasattr(ctypes.windll.kernel32, name)):
        return True
    return hasattr(ctypes.pythonapi, name)  # Elsewhere, that searches the whole process.
