"""Forks, the clock, the shared libraries of this process, and the other processes of the machine."""

from __future__ import annotations

import contextlib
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


def living_processes() -> dict[int, tuple[str, int]]:
    """The name and the parent of each process that has not ended, by its id. Only Linux lists any."""
    found = {}
    is_listed = sys.platform == "linux" and os.path.isdir("/proc")
    for number in filter(str.isdecimal, os.listdir("/proc") if is_listed else ()):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{number}/stat", "rb") as status:
            name, _, rest = os.fsdecode(status.read()).partition("(")[2].rpartition(")")
            state, parent, _ = rest.split(maxsplit=2)  # It is empty if the process has just ended.
            if state != "Z":
                found[int(number)] = name, int(parent)
    return found


def kill(process: int) -> None:
    """End a process in a way that it cannot handle."""
    os.kill(process, 9)  # SIGKILL. Windows has none, and ends the process with this as its status.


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
