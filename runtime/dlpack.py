"""The DLPack protocol at the level of C structs and capsules.

`lend` exports memory, and `Loan` imports it. `frontend/interchange.py` builds `__dlpack__` and
`ag.from_dlpack` on them, and decides when to copy.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import (
    POINTER,
    Structure,
    c_char_p,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any, NamedTuple

import numpy as np

from agog.ir.dtypes import BY_NAME, DType, bf16
from agog.ir.types import MAX_RANK, Shape, TensorType, canonical_strides, dense_strides

VERSION = 1, 0
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13  # DLDeviceType
# For each platform, the kinds of memory that its devices can use. agog's own is of the first.
DEVICE_KINDS = {"cpu": (CPU, CUDA_HOST), "cuda": (CUDA, CUDA_MANAGED)}
_IS_COPIED = 2
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}


class _Tensor(Structure):
    _fields_ = (
        ("data", c_uint64),
        *((name, c_int32) for name in ("device_kind", "device_number", "rank")),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Legacy(Structure):
    _fields_ = (("tensor", _Tensor), ("manager", c_void_p), ("deleter", c_void_p))


class _Versioned(Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


# A capsule's name before and after it is taken. It keeps a pointer to the name, so these must live on.
_KINDS = (
    (_Versioned, b"dltensor_versioned", b"used_dltensor_versioned"),
    (_Legacy, b"dltensor", b"used_dltensor"),
)


def _capsule_function(name: str, result: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, c_char_p)((f"PyCapsule_{name}", ctypes.pythonapi))


_is_named = _capsule_function("IsValid", ctypes.c_int)
_content = _capsule_function("GetPointer", c_void_p)
_rename = _capsule_function("SetName", ctypes.c_int)
_Deleter = ctypes.PYFUNCTYPE(None, c_void_p)  # Some need the GIL, and the others do not mind it.


def _opened(capsule: object) -> tuple[Any, bytes]:
    for struct, name, used in _KINDS:
        if _is_named(capsule, name):
            return struct.from_address(_content(capsule, name)), used
    raise BufferError(f"__dlpack__ must return a DLPack capsule that is still unused, not {capsule!r}")


def _code(dtype: DType) -> int:
    return 4 if dtype is bf16 else _CODES[dtype.kind]


class Memory(NamedTuple):
    """A strided array at an address. `device` is DLPack's pair of a device type and a number."""

    type: TensorType
    address: int
    device: tuple[int, int]

    @property
    def strides(self) -> Shape:
        """In bytes. An axis of size 1 gets its dense stride, since some libraries check even that."""
        strides, step = [], 1
        for size, stride in reversed(list(zip(self.type.shape, self.type.layout, strict=True))):
            strides.append(stride if size > 1 and self.type.size else step)
            step = strides[-1] * max(size, 1)
        return tuple([stride * self.type.dtype.itemsize for stride in reversed(strides)])

    def interface(self, is_read_only: bool) -> dict[str, Any]:
        """As NumPy's array interface describes it."""
        return {
            "version": 3,
            "typestr": self.type.dtype.storage.str,
            "shape": self.type.shape,
            "strides": None if self.type.is_dense else self.strides,
            "data": (self.address, is_read_only),
        }


class _Described:
    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__, self.owner = interface, owner


def lend(memory: Memory, owner: object, is_versioned: bool, is_copy: bool) -> object:
    """A DLPack capsule for the memory, which keeps `owner` alive until the consumer calls its deleter.

    NumPy makes the capsule, from an array that is never read, and its device and dtype are patched
    afterwards. That gives a deleter in C, which is safe to call from any thread, and at exit.
    """
    # Only a versioned capsule can say that it is read-only.
    array: Any = np.asarray(_Described(memory.interface(is_versioned and not is_copy), owner))
    capsule = array.__dlpack__(max_version=VERSION) if is_versioned else array.__dlpack__()
    managed, _ = _opened(capsule)
    managed.tensor.device_kind, managed.tensor.device_number = memory.device
    managed.tensor.code = _code(memory.type.dtype)
    if is_versioned and is_copy:
        managed.flags |= _IS_COPIED
    return capsule


class Loan:
    """Takes over another library's capsule, and so keeps its `memory` valid.

    When this object dies, it calls `before_return`, if that is set, and then the capsule's deleter.
    """

    def __init__(self, capsule: object) -> None:
        self.before_return: Callable[[], None] | None = None
        self._deleter: Any = None
        managed, used = _opened(capsule)  # Until it is renamed, the capsule runs the deleter itself.
        if isinstance(managed, _Versioned) and managed.major != VERSION[0]:
            raise BufferError(f"agog reads DLPack {VERSION[0]}, not {managed.major}.{managed.minor}")
        tensor = managed.tensor
        named = tensor.code, tensor.bits, tensor.lanes
        dtype = next((each for each in BY_NAME.values() if (_code(each), each.bits, 1) == named), None)
        if dtype is None:
            raise BufferError(f"agog has no dtype with the DLPack code, bits and lanes {named}")
        if not 0 <= tensor.rank <= MAX_RANK:
            raise BufferError(f"a tensor can have at most {MAX_RANK} axes, not {tensor.rank}")
        shape = tuple(tensor.shape[: tensor.rank])
        if min(shape, default=0) < 0:
            raise BufferError(f"a shape cannot have a negative size: {shape}")
        strides = tuple(tensor.strides[: tensor.rank]) if tensor.strides else dense_strides(shape)
        type = TensorType(dtype, shape, canonical_strides(shape, strides))
        self.memory = Memory(
            type, tensor.data + tensor.byte_offset, (tensor.device_kind, tensor.device_number)
        )
        _rename(capsule, used)
        self._managed, self._deleter = (
            ctypes.addressof(managed),
            managed.deleter and _Deleter(managed.deleter),
        )

    def as_numpy(self) -> np.ndarray[Any, Any]:
        """A read-only array on the memory, which must be the host's. bfloat16 is given as its bits."""
        return np.asarray(_Described(self.memory.interface(is_read_only=True), self))

    def __del__(self) -> None:
        if self._deleter:
            if self.before_return is not None:
                self.before_return()
            self._deleter(self._managed)
