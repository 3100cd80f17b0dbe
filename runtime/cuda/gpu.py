"""One GPU: its context, stream, heap and loaded kernels. Nothing is set up until it is first used."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

from agog.backend import jit
from agog.backend.cuda.target import CudaTarget, target_for
from agog.backend.system.process import now
from agog.backend.target import KERNEL_NAME
from agog.ir import Graph
from agog.passes.memory.calling_convention import Boundary
from agog.runtime.compile.kernels import Kernel
from agog.runtime.cuda.driver import Constant, Driver, Handle
from agog.runtime.cuda.structs import DOWNLOAD, UPLOAD, WAIT, GpuState
from agog.runtime.devices.hardware import HOST, Hardware
from agog.runtime.errors import DeviceError
from agog.runtime.locations import user_location
from agog.runtime.native import loader, structs

if TYPE_CHECKING:
    from agog.runtime.compile.linker import Linker

OLDEST = 7, 5  # compute capability
_LOG_BYTES = 1 << 14


def _generate_steps() -> bytes:
    from agog.runtime.cuda.steps import compile_steps

    return compile_steps()


@functools.cache
def steps() -> jit.Library:
    return loader.load_library("gpu", _generate_steps)


def find_gpus() -> list[Gpu]:
    """Raises DeviceError, which says what is missing, if there is none."""
    driver = Driver()
    result = driver.attempt("cuInit", 0)
    if result not in (0, Constant.CUDA_ERROR_NO_DEVICE):
        raise DeviceError(f"the NVIDIA driver cannot start: {driver.explain(result)}")
    if result or not (count := driver.get("cuDeviceGetCount")):
        raise DeviceError("the NVIDIA driver is installed, but finds no GPU")
    return [Gpu(driver, ordinal) for ordinal in range(count)]


def usable_gpus() -> tuple[list[Gpu | None], str]:
    """Each GPU, or None if it is too old; and why there are no more."""
    try:
        gpus = find_gpus()
    except DeviceError as error:
        return [], str(error)
    return [x if x.capability >= OLDEST else None for x in gpus], "; ".join(
        f"{x.name} ({x.model}) is older than compute capability {'.'.join(map(str, OLDEST))}"
        for x in gpus
        if x.capability < OLDEST
    )


class Gpu(Hardware):
    target: CudaTarget

    def __init__(self, driver: Driver, ordinal: int) -> None:
        self.driver, self.name, self._process = driver, f"cuda:{ordinal}", os.getpid()
        self._handle = driver.get("cuDeviceGet", ordinal)
        driver.call("cuDeviceGetName", model := ctypes.create_string_buffer(256), len(model), self._handle)
        self.model = model.value.decode(errors="replace")
        self.capability = (
            driver.get(
                "cuDeviceGetAttribute", Constant.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, self._handle
            ),
            driver.get(
                "cuDeviceGetAttribute", Constant.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, self._handle
            ),
        )
        self.target = target_for(self.capability, driver.get("cuDriverGetVersion"))
        self._state: GpuState | None = None
        self._opening = threading.RLock()
        self._functions: weakref.WeakKeyDictionary[Kernel, int] = weakref.WeakKeyDictionary()

    @property
    def description(self) -> str:
        return f"{self.model} (sm_{self.capability[0]}{self.capability[1]})"

    @property
    def is_open(self) -> bool:
        return self._state is not None and self._process == os.getpid()

    @property
    def state(self) -> GpuState:
        if self._process != os.getpid():
            raise self.failure(Constant.CUDA_ERROR_NOT_INITIALIZED)
        with self._opening:
            self._state = self._state or self._open()
        return self._state

    @property
    def heap(self) -> int:
        """Its state begins with its heap, so this is the address of both."""
        return ctypes.addressof(self.state)

    @property
    def stream(self) -> int:
        return int(self.state.stream)

    def linker(self, buffers: Graph, boundary: Boundary) -> Linker:
        from agog.runtime.cuda.linker import GpuLinker  # A plan from the disk cache needs none.

        return GpuLinker(buffers, boundary, HOST.target, self.target)

    def transfer_steps(self, is_upload: bool, params: list[int]) -> list[tuple[str, list[int]]]:
        return [(UPLOAD, params), (WAIT, [])] if is_upload else [(DOWNLOAD, params)]

    def _open(self) -> GpuState:
        """It takes the primary context, which other libraries in the process share, and never releases it."""
        state: GpuState = loader.immortal(GpuState(**self.driver.addresses))
        state.context = self.driver.get("cuDevicePrimaryCtxRetain", self._handle)
        with self._current(state):
            # It keeps order with the default stream, in which PyTorch and CuPy write to what they have lent.
            state.stream = self.driver.get("cuStreamCreate", Constant.CU_STREAM_DEFAULT)
        state.obtain, state.discard = steps().address("obtain"), steps().address("discard")
        state.limit = 1 << 62  # Freeing waits for the GPU, so the pool empties only when memory runs out.
        loader.set_object(state, "raise_failure", loader.immortal(self._refuse))
        return state

    @contextlib.contextmanager
    def _current(self, state: GpuState | None = None) -> Iterator[None]:
        self.driver.call("cuCtxPushCurrent_v2", (state or self.state).context)
        try:
            yield
        finally:
            self.driver.attempt("cuCtxPopCurrent_v2", ctypes.byref(Handle()))

    def failure(self, result: int) -> DeviceError:
        if self._process != os.getpid():
            return DeviceError(
                f"{self.name} cannot be used in a forked process (at {user_location()}). "
                "Start processes with multiprocessing's 'spawn'"
            )
        return DeviceError(f"{self.name} failed: {self.driver.explain(result)} (at {user_location()})")

    def _refuse(self, size: int) -> NoReturn:
        if self.state.refusal not in (0, Constant.CUDA_ERROR_OUT_OF_MEMORY):
            raise self.failure(self.state.refusal)
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        with self._current():
            self.driver.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        raise MemoryError(
            f"cannot allocate {size:,} bytes for a tensor on {self.name}, where {free.value:,} of "
            f"{total.value:,} are free (at {user_location()})"
        )

    def wait(self) -> None:
        """Block until all that was launched has run."""
        with self._current():
            if result := self.driver.attempt("cuStreamSynchronize", self.state.stream):
                raise self.failure(result)

    def wait_for_everyone(self) -> None:
        """Block until the streams of other libraries are idle too. Finalizers call it, so it never raises."""
        with contextlib.suppress(DeviceError), self._current():
            self.driver.call("cuCtxSynchronize")

    def hold_back(self, stream: int) -> None:
        """Have another library's stream wait for all that was launched so far."""
        with self._current():
            event = self.driver.get("cuEventCreate", 0)
            try:
                self.driver.call("cuEventRecord", event, self.state.stream)
                self.driver.call("cuStreamWaitEvent", stream, event, 0)
            finally:
                self.driver.attempt("cuEventDestroy_v2", event)

    def bind(self, name: str, params: list[int], kernel: Kernel | None) -> tuple[int, list[int]]:
        """The address of one of the `steps`, and its whole params."""
        if kernel is not None:  # The params of a launch start with its dynamic shared memory.
            params = [self._function(kernel, params[0]), *params]
        return steps().address(name), [self.heap] * name.startswith("gpu") + params

    def _function(self, kernel: Kernel, shared_bytes: int) -> int:
        """The handle by which to launch a kernel. It stays loaded for as long as the kernel lives."""
        if kernel not in self._functions:
            with self._current():
                module = self._load(kernel.code)
                weakref.finalize(kernel, self._unload, module).atexit = False
                function = self.driver.get("cuModuleGetFunction", module, KERNEL_NAME.encode())
                if shared_bytes:
                    limit = Constant.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                    self.driver.call("cuFuncSetAttribute", function, limit, shared_bytes)
                self._functions[kernel] = function
        return self._functions[kernel]

    def _load(self, ptx: bytes) -> Handle:
        log, module = ctypes.create_string_buffer(_LOG_BYTES), Handle()
        options = Constant.CU_JIT_ERROR_LOG_BUFFER, Constant.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES
        settings = 2, (ctypes.c_int * 2)(*options), (ctypes.c_void_p * 2)(ctypes.addressof(log), len(log))
        if result := self.driver.attempt("cuModuleLoadDataEx", ctypes.byref(module), ptx + b"\0", *settings):
            raise DeviceError(f"{self.failure(result)}\n{log.value.decode(errors='replace')}".rstrip())
        return module

    def _unload(self, module: Handle) -> None:
        with contextlib.suppress(DeviceError), self._current():  # A GPU that has failed keeps it.
            self.wait()
            self.driver.call("cuModuleUnload", module)

    @contextlib.contextmanager
    def timing(self, control: structs.Control, times: list[float]) -> Iterator[None]:
        """Fill `times` with the moments, by the host's clock, at which the GPU passed each mark of the plan
        that runs inside. This waits for it."""
        driver, events = self.driver, list[int]()
        try:
            with self._current():
                events.extend(driver.get("cuEventCreate", 0) for _ in times)
            marks = (ctypes.c_void_p * (1 + len(events)))(self.heap, *events)
            control.mark, control.marks = steps().address("mark_event"), ctypes.addressof(marks)
            yield
            with self._current():
                self.wait()
                end, milliseconds = now(), ctypes.c_float()
                for at, event in enumerate(events):
                    # A plan that turns out not to fit its inputs records none.
                    failed = driver.attempt(
                        "cuEventElapsedTime", ctypes.byref(milliseconds), event, events[-1]
                    )
                    times[at] = end if failed else end - milliseconds.value / 1000
        finally:
            with self._current():
                for event in events:
                    driver.attempt("cuEventDestroy_v2", event)
