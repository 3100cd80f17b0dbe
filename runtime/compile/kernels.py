"""Finds the machine code of a kernel: in this process, else on disk, else by compiling it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable

from agog.backend.forks import cached_property
from agog.backend.jit import Library
from agog.backend.target import KERNEL_NAME, Target
from agog.runtime.bounded import Bounded
from agog.runtime.compile import disk_cache
from agog.runtime.profiling.counters import counters


class Kernel:
    """Compiled code: an object file, or PTX for a GPU.

    It is unloaded once no plan holds it and it is not among those compiled or loaded most recently.
    """

    def __init__(self, name: str, code: bytes) -> None:
        self.name, self.code = name, code
        self._libraries: list[Library] = []  # Two threads may each load one.

    @cached_property
    def address(self) -> int:
        """That of a CPU kernel's entry point. The first use loads the code into the process."""
        self._libraries.append(library := Library(self.code))
        return library.address(KERNEL_NAME)


_loaded: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()
_recent: Bounded[tuple[Target, type, Hashable], Kernel] = Bounded(512)


def named_kernel(name: str, object_code: Callable[[], bytes]) -> Kernel:
    """The one `Kernel` with this cache key. `object_code` is called only if this process has none."""
    return _loaded.get(name) or _loaded.setdefault(name, Kernel(name, object_code()))


def kernel_for(target: Target, code: Hashable) -> Kernel:
    """The compiled kernel for a description that the target's `schedule` gave."""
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
