"""What the runtime needs from the processor and memory behind a `Device`.

`Host` implements it for the CPUs, and `cuda.gpu.Gpu` for one NVIDIA GPU. Code outside `cuda/` goes through
this interface, and asks only whether some hardware is the host, or is the same as another.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from typing import TYPE_CHECKING

from agog.backend.cpu.target import CpuTarget
from agog.backend.machine import host
from agog.backend.target import Target
from agog.ir import Graph
from agog.passes.memory.calling_convention import Boundary
from agog.runtime.compile.kernels import Kernel
from agog.runtime.compile.serialised_plan import COPY, FILL, PARALLEL_LOOP, STACK_STEPS, SUBVIEW
from agog.runtime.errors import DeviceError
from agog.runtime.native import loader, structs

if TYPE_CHECKING:
    from agog.runtime.compile.linker import Linker

# The steps that the native core has, by name. Any plan may use them, since the host runs every plan.
HOST_STEPS = {
    name: loader.address(name) for name in (COPY, FILL, SUBVIEW, PARALLEL_LOOP, *STACK_STEPS.values())
}
_MARK_CLOCK = loader.address("mark_clock")


class Hardware:
    """One memory, and the processor that computes in it.

    The methods that have a body suit hardware whose work is done when a step returns. Hardware that queues
    its work overrides them too.
    """

    name: str  # the platform and a number, as in "cuda:0"
    target: Target
    is_host = False

    # Compiling and running

    @property
    def description(self) -> str:
        """The model, for `agog info`."""
        raise NotImplementedError

    @property
    def heap(self) -> int:
        """The address of the `structs.Heap` that its buffers come from."""
        raise NotImplementedError

    def linker(self, buffers: Graph, boundary: Boundary) -> Linker:
        """What turns a graph of the `buffer` dialect into the steps that run it here."""
        raise NotImplementedError

    def bind(self, name: str, params: list[int], kernel: Kernel | None) -> tuple[int, list[int]]:
        """The address of a native step that its linker named, and the complete parameters for it.

        `kernel` is the one that the step launches, if any, and must be loaded now.
        """
        raise NotImplementedError

    def transfer_steps(self, is_upload: bool, params: list[int]) -> list[tuple[str, list[int]]]:
        """The steps that copy bytes from the host to here, or back, and end when those have arrived.

        `params` are the source's slot and offset, the destination's, and the size.
        """
        raise NotImplementedError

    def timing(self, control: structs.Control, times: list[float]) -> contextlib.AbstractContextManager[None]:
        """Fill `times` with when the plan that runs inside began each step, and ended the last.

        They are in seconds, by the clock of `backend.system.process.now`.
        """
        raise NotImplementedError

    def failure(self, result: int) -> DeviceError:
        """The exception for a step that reported `DEVICE_FAILED`, with this code."""
        return DeviceError(f"{self.name} failed with code {result}")

    # Queued work

    @property
    def is_open(self) -> bool:
        """Whether this process has used it, so that it may hold memory or queued work."""
        return True

    @property
    def stream(self) -> int | None:
        """The handle of the queue that orders all of agog's work here, or None if nothing is queued."""
        return None

    def wait(self) -> None:
        """Block until all that agog has launched here has run."""

    def wait_for_everyone(self) -> None:
        """Block until the work of other libraries has run too. Finalizers call it, so it never raises."""

    def hold_back(self, stream: int) -> None:
        """Make another library's stream wait for all that agog has launched so far."""


class Host(Hardware):
    """The CPUs. All the "cpu:n" devices share it."""

    name, is_host = "cpu:0", True
    target: CpuTarget

    def __init__(self) -> None:
        self.target = CpuTarget(host())
        self._heap = ctypes.addressof(loader.state.heap)

    @property
    def description(self) -> str:
        return f"{self.target.machine.cpu} ({self.target.machine.triple})"

    @property
    def heap(self) -> int:
        return self._heap

    def linker(self, buffers: Graph, boundary: Boundary) -> Linker:
        from agog.runtime.compile.linker import Linker  # A plan from the disk cache needs none.

        return Linker(buffers, self.target, not boundary.sizes_vary)

    def bind(self, name: str, params: list[int], kernel: Kernel | None) -> tuple[int, list[int]]:
        return HOST_STEPS[name], params

    def transfer_steps(self, is_upload: bool, params: list[int]) -> list[tuple[str, list[int]]]:
        return [(COPY, [*params, params[-1]])]

    @contextlib.contextmanager
    def timing(self, control: structs.Control, times: list[float]) -> Iterator[None]:
        clocks = (ctypes.c_int64 * len(times))()
        control.mark, control.marks = _MARK_CLOCK, ctypes.addressof(clocks)
        yield
        times[:] = [nanoseconds / 1e9 for nanoseconds in clocks]


HOST = Host()
