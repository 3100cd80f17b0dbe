"""The CUDA driver API: the one table of the functions and constants that agog uses.

The names keep their suffixes, because some bare ones are older functions that take 32-bit sizes.
"""

from __future__ import annotations

import ctypes
import enum
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint8, c_uint64, c_void_p
from typing import Any, TypeAlias

from agog.backend.system.process import CUDA_DRIVER
from agog.runtime.errors import DeviceError

LIBRARY = CUDA_DRIVER

Handle: TypeAlias = c_void_p  # of a context, module, function, stream or event
Address: TypeAlias = c_uint64  # in a GPU's memory

# Each returns 0, or the number of an error.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (POINTER(c_int),),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetName": (c_void_p, c_int, c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(Handle), c_int),
    "cuCtxPushCurrent_v2": (Handle,),
    "cuCtxPopCurrent_v2": (POINTER(Handle),),
    "cuCtxSynchronize": (),
    "cuModuleLoadDataEx": (POINTER(Handle), c_void_p, c_uint, POINTER(c_int), POINTER(c_void_p)),
    "cuModuleGetFunction": (POINTER(Handle), Handle, c_char_p),
    "cuModuleUnload": (Handle,),
    "cuFuncSetAttribute": (Handle, c_int, c_int),
    "cuLaunchKernel": (Handle, *[c_uint] * 7, Handle, POINTER(c_void_p), POINTER(c_void_p)),
    "cuMemAlloc_v2": (POINTER(Address), c_size_t),
    "cuMemFree_v2": (Address,),
    "cuMemGetInfo_v2": (POINTER(c_size_t), POINTER(c_size_t)),
    "cuMemcpyHtoDAsync_v2": (Address, c_void_p, c_size_t, Handle),
    "cuMemcpyDtoHAsync_v2": (c_void_p, Address, c_size_t, Handle),
    "cuMemcpyDtoDAsync_v2": (Address, Address, c_size_t, Handle),
    "cuMemsetD8Async": (Address, c_uint8, c_size_t, Handle),
    "cuStreamCreate": (POINTER(Handle), c_uint),
    "cuStreamSynchronize": (Handle,),
    "cuStreamWaitEvent": (Handle, Handle, c_uint),
    "cuEventCreate": (POINTER(Handle), c_uint),
    "cuEventRecord": (Handle, Handle),
    "cuEventElapsedTime": (POINTER(c_float), Handle, Handle),
    "cuEventDestroy_v2": (Handle,),
}


class Constant(enum.IntEnum):
    """By their names in cuda.h."""

    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NOT_INITIALIZED = 3
    CUDA_ERROR_NO_DEVICE = 100
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
    CU_JIT_ERROR_LOG_BUFFER = 5
    CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6
    CU_STREAM_DEFAULT = 0
    CU_LAUNCH_PARAM_END_AS_INT = 0
    CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT = 1
    CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT = 2


def open_library() -> Any:
    """An object with a C function for each name in the table. Raises OSError if there is no driver."""
    return ctypes.CDLL(LIBRARY)


def is_installed() -> bool:
    try:
        open_library()
    except OSError:
        return False
    return True


class Driver:
    """Calls the table's functions from Python, without the GIL. `addresses` are for native code."""

    def __init__(self) -> None:
        try:
            self._library = open_library()
            found = {name: getattr(self._library, name) for name in FUNCTIONS}
        except OSError as error:
            raise DeviceError(f"the NVIDIA driver is not installed ({error})") from None
        except AttributeError as error:
            raise DeviceError(f"the NVIDIA driver is too old ({error})") from None
        self.addresses = {name: ctypes.cast(each, c_void_p).value or 0 for name, each in found.items()}
        self._functions = {
            name: ctypes.CFUNCTYPE(c_int, *FUNCTIONS[name])(at) for name, at in self.addresses.items()
        }

    def attempt(self, name: str, *arguments: Any) -> int:
        return int(self._functions[name](*arguments))

    def call(self, name: str, *arguments: Any) -> None:
        if result := self.attempt(name, *arguments):
            raise DeviceError(f"{name} failed: {self.explain(result)}")

    def get(self, name: str, *arguments: Any) -> int:
        """Call a function whose first parameter receives a number or a handle, and return that."""
        value = FUNCTIONS[name][0]._type_()
        self.call(name, ctypes.byref(value), *arguments)
        return int(value.value or 0)

    def explain(self, result: int) -> str:
        name, meaning = c_char_p(), c_char_p()
        self.attempt("cuGetErrorName", result, ctypes.byref(name))
        self.attempt("cuGetErrorString", result, ctypes.byref(meaning))
        if name.value is None or meaning.value is None:
            return f"error {result}"
        return f"{meaning.value.decode()} ({name.value.decode()})"
