"""The native steps of a plan that runs on a GPU. The runner calls each as it would a CPU kernel.

All of a GPU's work goes into one stream, whatever the thread. So a freed buffer can be used again at once.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_void_p

from agog.backend import jit
from agog.backend.builder import Builder, Module, Operand, Pointer, Routine, Value, routine
from agog.backend.cuda.launch import MAX_PARAMS
from agog.backend.machine import host
from agog.backend.system import libc
from agog.backend.target import Runner
from agog.ir.dtypes import i32, i64
from agog.runtime.cuda.driver import FUNCTIONS, Constant
from agog.runtime.cuda.structs import GpuState, LaunchParams, Patch
from agog.runtime.native import stack
from agog.runtime.native.results import Slots
from agog.runtime.native.structs import DEVICE_FAILED, OUT_OF_MEMORY, Words

GpuRef = POINTER(GpuState)
_STEPS: list[Routine] = []


class _Calls:
    """Calls the driver until one call fails. `result` is that call's."""

    def __init__(self, gpu: Pointer) -> None:
        self.k, self.gpu, self.result = gpu.k, gpu, gpu.k.local(i32, 0)

    def __call__(self, name: str, *arguments: Operand | Pointer) -> None:
        with self.k.when(self.result.value == 0, likely=True):
            self.result.value = self.regardless(name, *arguments)

    def regardless(self, name: str, *arguments: Operand | Pointer) -> Value:
        k, passed = self.k, list[Value | Pointer]()
        for x, of in zip(arguments, FUNCTIONS[name], strict=True):
            dtype = i64 if ctypes.sizeof(of) == 8 else i32
            passed.append(x if isinstance(x, Pointer) else k.convert(x, i64).astype(dtype))
        result: Value = k.call(getattr(self.gpu, name), i32, *passed)
        return result


@contextlib.contextmanager
def _driving(gpu: Pointer) -> Iterator[_Calls]:
    """The GPU's context is current inside. Afterwards the thread has its own again."""
    k, call = gpu.k, _Calls(gpu)
    call("cuCtxPushCurrent_v2", gpu.context)
    with k.when(call.result.value == 0, likely=True):
        yield call
        call.regardless("cuCtxPopCurrent_v2", k.array(c_void_p, 1))


def _step(body: Callable[[Builder, Pointer, Pointer], None]) -> None:
    parameters = Slots, Words, i64, i64, c_void_p
    _STEPS.append(
        Routine(body.__name__, None, parameters, lambda k, slots, params, *_: body(k, slots, params))
    )


def _gpu_step(body: Callable[[_Calls, Pointer, Pointer], None]) -> None:
    """Registers a step that calls the driver. Its first param is the GPU, and the body gets the rest. A
    failed call becomes the plan's error.
    """

    def step(k: Builder, slots: Pointer, params: Pointer) -> None:
        with _driving(k.pointer(params[0], GpuState)) as call:
            body(call, slots, params + 1)
        with k.when(call.result.value != 0, likely=False):
            error = slots[0].to(i64)
            error[0], error[1] = DEVICE_FAILED, call.result.value.astype(i64)

    step.__name__ = body.__name__
    _step(step)


@routine(c_void_p, GpuRef, i64)
def obtain(k: Builder, gpu: Pointer, size: Value) -> Pointer:
    address = k.array(c_void_p, 1)
    with _driving(gpu) as call:
        call("cuMemAlloc_v2", address, size)
    gpu.refusal = call.result.value.astype(i64)
    return k.choose(call.result.value == 0, address[0], k.null())


@routine(None, GpuRef, c_void_p)
def discard(k: Builder, gpu: Pointer, address: Pointer) -> None:
    with _driving(gpu) as call:
        call("cuStreamSynchronize", gpu.stream)
        call("cuMemFree_v2", address)


def _address(slots: Pointer, params: Pointer, at: int) -> Pointer:
    """The address that two params give: a slot, and an offset in bytes."""
    address: Pointer = slots[params[at]] + params[at + 1]
    return address


@_gpu_step
def gpu_launch(call: _Calls, slots: Pointer, params: Pointer) -> None:
    k, launch, stream = call.k, (params + -1).to(LaunchParams), call.gpu.stream
    given, size = (launch + 1).to(i64), k.array(i64, 1)
    is_direct, direct, size[0] = launch.table_slot == 0, k.array(i64, MAX_PARAMS), 8 * launch.word_count
    room = k.local(Words, direct)
    with k.when(~is_direct, likely=False):
        room.value = libc.malloc(k, size[0])
    words = room.value
    with k.branch(words.is_null, likely=False) as (no_room, ready):
        with no_room:
            call.result.value = Constant.CUDA_ERROR_OUT_OF_MEMORY
        with ready:
            libc.memcpy(k, words, given, size[0])
            with k.loop(0, launch.patch_count) as number:
                patch = (given + launch.word_count).to(Patch)[number]
                address = slots[patch.slot] + words[patch.word]
                words[patch.word] = (patch.size == 0).select(address.address, 0)
                with k.when(patch.size != 0):
                    libc.memcpy(k, words + patch.word, address, patch.size)
    with k.when(~is_direct, likely=False):
        table = slots[launch.table_slot] + launch.table_offset
        call("cuMemcpyHtoDAsync_v2", table, words, size[0], stream)
        libc.free(k, words)
        direct[0], size[0] = table.address, 8
    extra = k.array(i64, 5)
    extra[0], extra[1] = Constant.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, direct.address
    extra[2], extra[3] = Constant.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, size.address
    extra[4] = Constant.CU_LAUNCH_PARAM_END_AS_INT
    shape = launch.width, launch.height, 1, launch.threads, 1, 1
    call("cuLaunchKernel", launch.function, *shape, launch.shared_bytes, stream, k.null(), extra)


# The copies take the address of the source, that of the destination, and the size.


@_gpu_step
def gpu_copy(call: _Calls, slots: Pointer, params: Pointer) -> None:
    source, destination = _address(slots, params, 0), _address(slots, params, 2)
    with call.k.when(source != destination):
        call("cuMemcpyDtoDAsync_v2", destination, source, params[4], call.gpu.stream)


@_gpu_step
def gpu_upload(call: _Calls, slots: Pointer, params: Pointer) -> None:
    """The driver has read the source when this returns, unless it is page-locked: then a wait must follow."""
    source, destination = _address(slots, params, 0), _address(slots, params, 2)
    call("cuMemcpyHtoDAsync_v2", destination, source, params[4], call.gpu.stream)


@_gpu_step
def gpu_download(call: _Calls, slots: Pointer, params: Pointer) -> None:
    source, destination = _address(slots, params, 0), _address(slots, params, 2)
    call("cuMemcpyDtoHAsync_v2", destination, source, params[4], call.gpu.stream)
    call("cuStreamSynchronize", call.gpu.stream)


@_gpu_step
def gpu_fill(call: _Calls, slots: Pointer, params: Pointer) -> None:
    """params: an address, a size, and then the bytes themselves."""
    call("cuMemcpyHtoDAsync_v2", _address(slots, params, 0), params + 3, params[2], call.gpu.stream)


@_gpu_step
def gpu_clear(call: _Calls, slots: Pointer, params: Pointer) -> None:
    """params: an address and a size."""
    call("cuMemsetD8Async", _address(slots, params, 0), 0, params[2], call.gpu.stream)


@_gpu_step
def gpu_wait(call: _Calls, slots: Pointer, params: Pointer) -> None:
    call("cuStreamSynchronize", call.gpu.stream)


@_gpu_step
def gpu_check(call: _Calls, slots: Pointer, params: Pointer) -> None:
    """Download the record of a failed bounds check, if any kernel could have written one. params: its
    address, and that of the host's flag that says so.
    """
    is_due = _address(slots, params, 2).to(i64)
    with call.k.when(is_due[0] != 0):
        is_due[0] = 0
        call("cuMemcpyDtoHAsync_v2", slots[0], _address(slots, params, 0), 16, call.gpu.stream)
        call("cuStreamSynchronize", call.gpu.stream)


# The stack lies on the device. These take the address of a buffer and its size. Slot 0 has the runner.


@_gpu_step
def gpu_push(call: _Calls, slots: Pointer, params: Pointer) -> None:
    """The last param says whether the buffer is a scalar on the host."""
    k, runner, source, size = call.k, slots[0].to(Runner), _address(slots, params, 0), params[2]
    with k.when(stack.lacks_room(runner.stack, size), likely=False):
        _grow(call, runner, stack.next_capacity(runner.stack, size))
    with k.when(runner.error[0] == 0):
        with k.branch(params[3] != 0) as sides:
            for side, copy in zip(sides, ("cuMemcpyHtoDAsync_v2", "cuMemcpyDtoDAsync_v2"), strict=True):
                with side:
                    call(copy, runner.stack.top, source, size, call.gpu.stream)
        runner.stack.top += size


def _grow(call: _Calls, runner: Pointer, capacity: Value) -> None:
    k, old = call.k, runner.stack
    with k.branch((base := obtain(k, call.gpu, capacity)).is_null) as (refused, granted):
        with refused:
            runner.error[0], runner.error[1] = OUT_OF_MEMORY, capacity
        with granted:
            with k.when(stack.height_of(old) != 0):
                call("cuMemcpyDtoDAsync_v2", base, old.base, stack.height_of(old), call.gpu.stream)
            with k.when(~old.base.is_null):
                discard(k, call.gpu, old.base)
            old.heap = call.gpu
            stack.move(old, base, capacity)


@_gpu_step
def gpu_pop(call: _Calls, slots: Pointer, params: Pointer) -> None:
    own = slots[0].to(Runner).stack
    own.top += -params[2]
    call("cuMemcpyDtoDAsync_v2", _address(slots, params, 0), own.top, params[2], call.gpu.stream)


def _run_inner(slots: Pointer, begin: Value, end: Value) -> None:
    """Run some of the plan's inner steps, and return from the step that asks if one fails."""
    k, runner = slots.k, slots[0].to(Runner)
    with k.loop(begin, end) as number:
        k.call(runner.run_step, None, runner, number)
        with k.when(runner.error[0] != 0, likely=False):
            k.ret()


# These take the address of a flag on the host, and then the bounds of runs of inner steps. The first run
# brings the flag there. The others are the regions.


@_step
def loop_step(k: Builder, slots: Pointer, params: Pointer) -> None:
    runner = slots[0].to(Runner)
    with k.repeat() as loop:
        _run_inner(slots, params[2], params[3])
        loop.leave_if(_address(slots, params, 0)[0] == 0)
        _run_inner(slots, params[3], params[4])
        k.call(runner.poll, None, runner)
        loop.leave_if(runner.error[0] != 0)


@_step
def branch_step(k: Builder, slots: Pointer, params: Pointer) -> None:
    _run_inner(slots, params[2], params[3])
    bounds = params + 3 + (_address(slots, params, 0)[0] == 0).astype(i64)
    _run_inner(slots, bounds[0], bounds[1])


@_step
def for_step(k: Builder, slots: Pointer, params: Pointer) -> None:
    """In place of a flag it takes the addresses of both bounds, and whether to count down."""
    runner, is_reversed = slots[0].to(Runner), params[4] != 0
    _run_inner(slots, params[5], params[6])
    index = _address(slots, params, 0).to(i64)
    lower, upper = index[0], _address(slots, params, 2).to(i64)[0]
    with k.loop(lower, upper) as at:
        index[0] = is_reversed.select(upper - 1 - (at - lower), at)
        _run_inner(slots, params[6], params[7])
        k.call(runner.poll, None, runner)
        with k.when(runner.error[0] != 0):
            k.ret()


@routine(None, POINTER(c_void_p), i64)
def mark_event(k: Builder, marks: Pointer, position: Value) -> None:
    """A `Control.mark` that records a CUDA event. `marks` holds the GPU, and then the events."""
    with _driving(marks[0].to(GpuState)) as call:
        call("cuEventRecord", marks[1 + position], call.gpu.stream)


def compile_steps() -> bytes:
    return jit.compile_object(str(Module(host(), *_STEPS, obtain, discard, mark_event)), host())
