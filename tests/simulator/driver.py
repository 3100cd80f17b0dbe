"""A model of the CUDA driver API. Each `cu` method takes what ctypes passes, and fails by raising Refusal."""

import ctypes
import itertools
import math
import threading
import time
from typing import NamedTuple

import numpy as np

from simulator import loader
from simulator.errors import Fault, Refusal, Rejected, Result
from simulator.execution import STEP_LIMIT, Launch
from simulator.memory import FIRST_DEVICE_ADDRESS, HEAP_BITS
from simulator.streams import Context, Event, Record, Stream
from simulator.values import U8, U64

MAX_GRID, MAX_BLOCK, MAX_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024
ERROR_LOG, ERROR_LOG_SIZE = 5, 6
DYNAMIC_SHARED, MAX_SHARED = 8, 227 << 10  # an attribute of a function, and its limit on sm_90
PARAMETERS_END, PARAMETERS_BUFFER, PARAMETERS_SIZE = 0, 1, 2
NON_BLOCKING, DISABLE_TIMING, LEGACY_STREAM = 1, 2, 1


class Module(NamedTuple):
    context: Context
    code: loader.Module
    functions: dict  # handles by name


class Function(NamedTuple):
    context: Context
    code: loader.Module
    kernel: loader.Kernel


def require(condition, message, result=Result.INVALID_VALUE):
    if not condition:
        raise Refusal(result, message)


def put(pointer, value):
    require(pointer, "the pointer for the result is null")
    pointer[0] = value


def put_text(address, capacity, text):
    data = text.encode()[: capacity - 1] + b"\0"
    ctypes.memmove(address, data, len(data))
    return len(data)


def host_bytes(address, size):
    require(0 < (address or 0) < FIRST_DEVICE_ADDRESS, f"{address or 0:#x} is not a host address")
    return np.frombuffer((ctypes.c_char * size).from_address(address), U8)


class Driver:
    def __init__(self, devices, capability, memory):
        self.capability, self.memory, self.step_limit = capability, memory, STEP_LIMIT
        self.contexts = [Context(device) for device in range(devices)]
        self.texts, self.details = [], {}  # of modules; of the last failure with each result
        self.is_initialized = self.is_forked = False
        self._handles, self._numbers, self._strings = {}, itertools.count(0x5100_0000_0000_0000, 16), {}
        self._context_handles = [self._register(context) for context in self.contexts]
        # By thread. A threading.local would not last between the callbacks of a thread that C started.
        self._stacks = {}

    def _register(self, thing):
        self._handles[handle := next(self._numbers)] = thing
        return handle

    def _check_initialized(self):
        if self.is_forked:
            raise Refusal(Result.NOT_INITIALIZED, "the process was forked after cuInit", is_problem=False)
        require(self.is_initialized, "cuInit has not succeeded", Result.NOT_INITIALIZED)

    def _check_device(self, device):
        self._check_initialized()
        require(0 <= device < len(self.contexts), f"there is no device {device}", Result.INVALID_DEVICE)

    def _stack(self):
        self._check_initialized()
        stack = self._stacks.get(threading.get_ident())
        require(stack, "this thread has no current context", Result.INVALID_CONTEXT)
        return stack

    def _context(self):
        context = self._stack()[-1]
        context.check()
        return context

    def _find(self, handle, kind, may_be_foreign=False):
        context, found, name = self._context(), self._handles.get(handle), kind.__name__.lower()
        require(isinstance(found, kind), f"{handle or 0:#x} is no live {name}", Result.INVALID_HANDLE)
        require(
            may_be_foreign or found.context is context,
            f"the {name} is another context's",
            Result.INVALID_HANDLE,
        )
        return found

    def _stream(self, handle):
        return self._context().legacy if handle in (None, LEGACY_STREAM) else self._find(handle, Stream)

    def _device_bytes(self, address, size):
        try:
            return self._context().heap.bytes(address, size)
        except Fault as fault:
            raise Refusal(Result.INVALID_VALUE, str(fault)) from None

    # The library and its devices

    def cuInit(self, flags):
        require(flags == 0, "the flags must be 0")
        if not self.contexts:
            raise Refusal(Result.NO_DEVICE, "no CUDA-capable device is detected", is_problem=False)
        self.is_initialized = True
        self._check_initialized()

    def cuDriverGetVersion(self, out):
        put(out, 13000)

    def cuGetErrorName(self, result, out):
        self._put_string(out, result, lambda known: f"CUDA_ERROR_{known.name}" if known else "CUDA_SUCCESS")

    def cuGetErrorString(self, result, out):
        self._put_string(
            out, result, lambda known: self.details.get(known, known.name.lower()) if known else "no error"
        )

    def _put_string(self, out, result, text_of):
        out = ctypes.cast(out, ctypes.POINTER(ctypes.c_void_p))
        put(out, None)
        require(result in (0, *Result), f"there is no result {result}")
        text = text_of(result and Result(result)).encode()
        put(out, ctypes.addressof(self._strings.setdefault(text, ctypes.create_string_buffer(text))))

    def cuDeviceGetCount(self, out):
        self._check_initialized()
        put(out, len(self.contexts))

    def cuDeviceGet(self, out, ordinal):
        self._check_device(ordinal)
        put(out, ordinal)

    def cuDeviceGetName(self, out, capacity, device):
        self._check_device(device)
        require(out and capacity > 0, "there is no room for the name")
        put_text(out, capacity, "Simulated GPU")

    def cuDeviceGetAttribute(self, out, attribute, device):
        self._check_device(device)
        attributes = dict(enumerate((MAX_THREADS, *MAX_BLOCK, *MAX_GRID, loader.LIMITS["shared"]), 1))
        attributes |= {10: 32, 16: 4, 75: self.capability[0], 76: self.capability[1]}  # 16: multiprocessors
        require(attribute in attributes, f"attribute {attribute} is not modelled")
        put(out, attributes[attribute])

    # Contexts

    def cuDevicePrimaryCtxRetain(self, out, device):
        self._check_device(device)
        put(out, self._context_handles[device])

    def cuCtxPushCurrent_v2(self, handle):
        self._check_initialized()
        require(handle in self._context_handles, f"{handle or 0:#x} is no context", Result.INVALID_CONTEXT)
        self._stacks.setdefault(threading.get_ident(), []).append(self._handles[handle])

    def cuCtxPopCurrent_v2(self, out):
        context = self._stack().pop()
        if out:
            put(out, self._context_handles[context.device])

    # Modules

    def cuModuleLoadDataEx(self, out, image, count, options, values):
        context = self._context()
        require(image and (count == 0 or (options and values)), "the image or the options are null")
        places = {options[i]: i for i in range(count)}
        require(
            set(places) in (set(), {ERROR_LOG, ERROR_LOG_SIZE}), "the only options are a log and its size"
        )
        try:
            text = ctypes.string_at(image).decode("latin-1")
            if not text.isascii():
                raise Rejected("the text is not ASCII: is its NUL missing?")
            code = loader.Module(text, context.heap, 10 * self.capability[0] + self.capability[1])
        except Rejected as error:
            if places and (capacity := values[places[ERROR_LOG_SIZE]]):
                values[places[ERROR_LOG_SIZE]] = put_text(values[places[ERROR_LOG]], capacity, str(error))
            raise Refusal(Result.INVALID_PTX, str(error)) from None
        self.texts.append(text)
        functions = {
            name: self._register(Function(context, code, each)) for name, each in code.kernels.items()
        }
        put(out, self._register(Module(context, code, functions)))

    def cuModuleGetFunction(self, out, handle, name):
        functions, name = self._find(handle, Module).functions, (name or b"").decode()
        require(name in functions, f"the module has no kernel {name!r}", Result.NOT_FOUND)
        put(out, functions[name])

    def cuModuleUnload(self, handle):
        module = self._find(handle, Module)
        was_in_use = module.context.finish_with(module.code)
        for each in (handle, *module.functions.values()):
            del self._handles[each]
        module.code.unload()
        require(not was_in_use, "queued work still uses the module")

    def cuFuncSetAttribute(self, handle, attribute, value):
        kernel = self._find(handle, Function).kernel
        require(attribute == DYNAMIC_SHARED, f"attribute {attribute} is not modelled")
        total = kernel.sizes["shared"] + value
        require(value >= 0 and total <= MAX_SHARED, f"a block cannot have {total} bytes of shared memory")
        kernel.shared_limit = total

    def cuLaunchKernel(self, handle, *arguments):
        grid, block, (shared_bytes, stream, pointers, extra) = arguments[:3], arguments[3:6], arguments[6:]
        (context, code, kernel), stream = self._find(handle, Function), self._stream(stream)
        _check_shape(kernel, grid, block, shared_bytes)
        parameters = _parameters(kernel, pointers, extra)
        words = np.frombuffer(parameters, U64, len(parameters) // 8)
        stream.add(
            lambda: Launch(kernel, context.heap, grid, block, parameters, shared_bytes).run(self.step_limit),
            frozenset([code, *(words >> HEAP_BITS).tolist()]),
        )

    # Memory

    def cuMemAlloc_v2(self, out, size):
        heap = self._context().heap
        require(size > 0, "the size is 0")
        if heap.used + size > self.memory:
            raise Refusal(Result.OUT_OF_MEMORY, "out of memory", is_problem=False)
        put(out, heap.allocate(size).address)

    def cuMemFree_v2(self, address):
        context = self._context()
        region = context.heap.regions.get(address >> HEAP_BITS)
        require(region and region.address == address, f"{address:#x} is no live allocation of this context")
        was_in_use = context.finish_with(address >> HEAP_BITS)
        context.heap.release(region)
        require(not was_in_use, f"queued work still uses {region}")

    def cuMemGetInfo_v2(self, free, total):
        put(free, max(self.memory - self._context().heap.used, 0))
        put(total, self.memory)

    def _copy(self, stream, to, of, *addresses):
        stream.add(lambda: np.copyto(to, of), frozenset(address >> HEAP_BITS for address in addresses))

    def cuMemcpyHtoDAsync_v2(self, to, of, size, handle):
        if (stream := self._stream(handle)) and size:
            self._copy(stream, self._device_bytes(to, size), host_bytes(of, size).copy(), to)

    def cuMemcpyDtoHAsync_v2(self, to, of, size, handle):
        if (stream := self._stream(handle)) and size:
            self._copy(stream, host_bytes(to, size), self._device_bytes(of, size), of)

    def cuMemcpyDtoDAsync_v2(self, to, of, size, handle):
        if (stream := self._stream(handle)) and size:
            require(abs(to - of) >= size, "the source and the destination overlap")
            self._copy(stream, self._device_bytes(to, size), self._device_bytes(of, size), to, of)

    def cuMemsetD8Async(self, to, byte, size, handle):
        if (stream := self._stream(handle)) and size:
            self._copy(stream, self._device_bytes(to, size), U8.type(byte), to)

    # Streams and events

    def cuStreamCreate(self, out, flags):
        context = self._context()
        require(flags in (0, NON_BLOCKING), f"there are no flags {flags}")
        context.streams.append(Stream(context, is_blocking=not flags))
        put(out, self._register(context.streams[-1]))

    def cuStreamSynchronize(self, handle):
        stream = self._stream(handle)
        stream.add(lambda: None)  # This waits for other streams, where any work would.
        stream.run_to(stream.end)

    def cuCtxSynchronize(self):
        context = self._context()
        for stream in context.legacy, *context.streams:
            stream.run_to(stream.end)

    def cuStreamWaitEvent(self, handle, event, flags):
        stream, record = self._stream(handle), self._find(event, Event, may_be_foreign=True).record
        require(flags == 0, "the flags must be 0")
        if record:
            stream.wait_for(record.stream, record.position)

    def cuEventCreate(self, out, flags):
        require(flags < 4, f"there are no flags {flags}")
        put(out, self._register(Event(self._context(), has_timing=not flags & DISABLE_TIMING)))

    def cuEventRecord(self, handle, stream):
        event = self._find(handle, Event)
        record = event.record = Record(self._stream(stream))
        record.stream.add(lambda: setattr(record, "time", time.perf_counter()))
        record.position = record.stream.end

    def cuEventElapsedTime(self, out, *handles):
        start, end = events = [self._find(handle, Event) for handle in handles]
        for event in events:
            require(event.record and event.has_timing, "an event has no time recorded", Result.INVALID_HANDLE)
            require(event.record.time is not None, "an event has not been waited for", Result.NOT_READY)
        put(out, 1000 * (end.record.time - start.record.time))

    def cuEventDestroy_v2(self, handle):
        self._find(handle, Event)
        del self._handles[handle]


def _check_shape(kernel, grid, block, shared_bytes):
    for what, shape, limits in ("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK):
        is_legal = all(0 < size <= limit for size, limit in zip(shape, limits, strict=True))
        require(is_legal, f"the {what} {shape} of {kernel.name} is empty or exceeds {limits}")
    most = min(math.prod(kernel.bounds.get("maxntid", [MAX_THREADS])), MAX_THREADS)
    require(math.prod(block) <= most, f"the block {block} of {kernel.name} exceeds {most} threads")
    required = kernel.bounds.get("reqntid", block)
    require(block == required, f"the block {block} of {kernel.name} is not its .reqntid {required}")
    total = kernel.sizes["shared"] + shared_bytes
    require(total <= kernel.shared_limit, f"{kernel.name} cannot have {total} bytes of shared memory")


def _parameters(kernel, pointers, extra):
    """A copy of the parameters, laid out as the kernel declares them."""
    size = kernel.sizes["param"]
    require(not (pointers and extra), "parameters are given both ways")
    if not extra:
        require(pointers or not size, f"{kernel.name} is given no parameters")
        buffer = np.zeros(size, U8)
        for index, (offset, length) in enumerate(kernel.parameters):
            buffer[offset : offset + length] = host_bytes(pointers[index], length)
        return buffer.tobytes()
    settings, at = {}, 0
    while (key := extra[at] or 0) != PARAMETERS_END:
        require(key in (PARAMETERS_BUFFER, PARAMETERS_SIZE), f"`extra` has the unknown key {key:#x}")
        settings[key], at = extra[at + 1], at + 2
    require(len(settings) == 2, "`extra` needs a buffer and its size")
    given = int(host_bytes(settings[PARAMETERS_SIZE], 8).view(U64)[0])
    require(given == size, f"{kernel.name} takes {size} bytes of parameters, not {given}")
    return host_bytes(settings[PARAMETERS_BUFFER], size).tobytes() if size else b""
