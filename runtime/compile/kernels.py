"""Finds the machine code of a kernel: in this process, on disk, or by compiling it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable

from agog.backend.jit import Library
from agog.backend.target import KERNEL_NAME, Target
from agog.runtime.bounded import Bounded
from agog.runtime.compile import disk_cache
from agog.runtime.profiling.counters import counters


class Kernel:
    """Object code, or PTX for a GPU to load. It is unloaded when it is neither recent nor part of a plan."""

    def __init__(self, name: str, code: bytes) -> None:
        self.name, self.code = name, code
        self._libraries: list[Library] = []  # Two threads may each load one.

    @functools.cached_property
    def address(self) -> int:
        self._libraries.append(library := Library(self.code))
        return library.address(KERNEL_NAME)


_loaded: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()
_recent: Bounded[tuple[Target, type, Hashable], Kernel] = Bounded(512)


def named_kernel(name: str, object_code: Callable[[], bytes]) -> Kernel:
    return _loaded.get(name) or _loaded.setdefault(name, Kernel(name, object_code()))


def kernel_for(target: Target, code: Hashable) -> Kernel:
    if kernel := _recent.get((target, type(code), code)):
        return kernel
    name = disk_cache.key("kernel", f"{target.identity} {code!r}")

    def object_code() -> bytes:
        compiled = disk_cache.load(name)
        if compiled is None:
            compiled = target.compile(code)
            counters.kernels_compiled += 1
            disk_cache.store(name, compiled)
        return compiled

    kernel = _recent[target, type(code), code] = named_kernel(name, object_code)
    return kernel
