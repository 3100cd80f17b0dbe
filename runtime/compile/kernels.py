"""Finds the machine code of a kernel: in this process, else on disk, else by compiling it."""

from __future__ import annotations

import functools
import importlib
import os
import weakref
from collections.abc import Callable, Hashable, Iterable

from agog.backend.cpu.spec import MatmulCode
from agog.backend.cpu.target import CpuTarget
from agog.backend.forks import cached_property
from agog.backend.jit import Library
from agog.backend.machine import host
from agog.backend.system.cores import core_count
from agog.backend.target import KERNEL_NAME, Target
from agog.ir.dtypes import f32
from agog.runtime.bounded import Bounded
from agog.runtime.compile import disk_cache
from agog.runtime.compile.side_by_side import side_by_side
from agog.runtime.profiling.counters import counters


class Kernel:
    """Compiled code: an object file, or PTX for a GPU.

    It may be given a function that compiles it. That runs in `compile_all`, or on the first use of `code`.
    It is unloaded once no plan holds it and it is not among those compiled or loaded most recently.
    """

    def __init__(self, name: str, code: bytes | Callable[[], bytes]) -> None:
        self.name, self._code = name, code
        self._libraries: list[Library] = []  # Two threads may each load one.

    @property
    def is_compiled(self) -> bool:
        return not callable(self._code)

    def compile(self) -> bytes:
        if callable(code := self._code):
            code = self._code = code()
        return code

    @property
    def code(self) -> bytes:
        return self.compile()

    @cached_property
    def address(self) -> int:
        """That of a CPU kernel's entry point. The first use loads the code into the process."""
        self._libraries.append(library := Library(self.code))
        return library.address(KERNEL_NAME)


_loaded: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()
_recent: Bounded[tuple[Target, type, Hashable], Kernel] = Bounded(512)


def named_kernel(name: str, object_code: Callable[[], bytes | Callable[[], bytes]]) -> Kernel:
    """The one `Kernel` with this cache key. `object_code` is called only if this process has none."""
    return _loaded.get(name) or _loaded.setdefault(name, Kernel(name, object_code()))


def kernel_for(target: Target, code: Hashable) -> Kernel:
    """The kernel for a description that the target's `schedule` gave. This does not compile it yet."""
    if kernel := _recent.get((target, type(code), code)):
        return kernel
    name = disk_cache.key("kernel", f"{target.identity} {code!r}")
    later = functools.partial(_compile, target, code, name)
    kernel = _recent[target, type(code), code] = named_kernel(name, lambda: disk_cache.load(name) or later)
    return kernel


def _compile(target: Target, code: Hashable, name: str) -> bytes:
    compiled = target.compile(code)
    counters.kernels_compiled += 1
    disk_cache.store(name, compiled)
    return compiled


def compile_all(kernels: Iterable[Kernel], threads: int) -> None:
    """Compile those that have no code yet, on at most this many threads."""
    if jobs := [kernel.compile for kernel in kernels if not kernel.is_compiled]:
        side_by_side(jobs, threads)


def with_matmul(compile_core: Callable[[], bytes]) -> bytes:
    """Compile the native core, and meanwhile on a spare core the float32 matmul, for the disk cache.

    That is the largest kernel, and most programs need it. It takes less time than the native core does.
    """
    if core_count() < 2 or os.environ.get("AGOG_THREADS", "").strip() == "1" or disk_cache.folder() is None:
        return compile_core()
    # Another thread could not import the emitter, since it would wait for `import agog` to end.
    importlib.import_module("agog.backend.cpu.matmul.kernel")
    core = functools.cache(compile_core)
    side_by_side([core, kernel_for(CpuTarget(host()), MatmulCode(f32)).compile], 2)
    return core()
