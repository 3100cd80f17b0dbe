"""What every Tensor and Variable is made of: a spec, a buffer and an id."""

from __future__ import annotations

import weakref
from typing import Any, NoReturn

import numpy as np

from agog.ir import halves
from agog.ir.dtypes import DType, bf16
from agog.ir.types import Shape, TensorType
from agog.runtime.devices.device import CPU, Device
from agog.runtime.executor.futures import resolved_value
from agog.runtime.locations import user_location
from agog.runtime.native import loader, structs
from agog.runtime.native.classes import DEALLOC, OBJECT, SIZE, WORD, native_class

POOL_LIMIT = 256 << 20  # bytes of the host's free buffers


class Spec:
    """A dtype, a shape, strides and a device. Specs are interned, so the fast path compares addresses.

    A tensor in a trace has no device, and one whose value is still to come has a `pending` twin of its
    `resolved` spec. No plan matches either.
    """

    __slots__ = ("__weakref__", "_resolved", "device", "dtype", "shape", "strides", "type")

    def __init__(self, dtype: DType, shape: Shape, strides: Shape, device: Device | None) -> None:
        self.dtype, self.shape, self.strides, self.device = dtype, shape, strides, device
        self.type = TensorType(dtype, shape)
        self._resolved: Spec | None = None

    @property
    def resolved(self) -> Spec:
        return self._resolved or self

    def pending(self) -> Spec:
        twin = Spec(self.dtype, self.shape, self.strides, self.device)
        twin._resolved = self.resolved
        return twin


_specs: weakref.WeakValueDictionary[tuple[Any, ...], Spec] = weakref.WeakValueDictionary()


def spec_of(type: TensorType, device: Device | None = CPU) -> Spec:
    # Two threads may each make one. That costs a second plan, and is not worth a lock.
    key = type.dtype, type.shape, type.layout, device
    return _specs.get(key) or _specs.setdefault(key, Spec(*key))


@native_class(
    structs.Storage,
    {DEALLOC: "destroy_storage"},
    [
        ("_spec", OBJECT, "spec", True),
        ("_address", WORD, "data", True),
        ("_id", WORD, "id", False),
        ("_marks", WORD, "marks", False),
        ("__weaklistoffset__", SIZE, "weak_references", True),
    ],
)
class Storage:
    """Tapes know values by `_id`, which is 0 until one needs it. It is never reused,
    and a Variable keeps one for life."""

    _spec: Spec
    _address: int
    _id: int
    _marks: int


def raise_memory_error(size: int) -> NoReturn:
    raise MemoryError(f"cannot allocate {size:,} bytes for a tensor (at {user_location()})")


loader.set_object(loader.state, "storage_type", Storage)
loader.set_object(loader.state.heap, "raise_failure", loader.immortal(raise_memory_error))
loader.state.heap.limit = POOL_LIMIT


class _Export:
    """Lends a value's memory to NumPy. It holds the buffer, so no update can happen in place."""

    def __init__(self, x: Storage, is_read_only: bool = True) -> None:
        x = resolved_value(x)
        if x._spec.device and x._spec.device.gpu:
            from agog.runtime.devices.copies import copied  # Plans need this module.

            x = copied(x, CPU)
        self.held = x
        spec = x._spec
        self.__array_interface__ = {
            "version": 3,
            "typestr": spec.dtype.storage.str,
            "shape": spec.shape,
            "strides": tuple([stride * spec.dtype.itemsize for stride in spec.strides]),
            "data": (x._address, is_read_only),
        }


def to_numpy(x: Storage) -> np.ndarray[Any, Any]:
    """A read-only array on the same memory, or with a copy from a GPU. It waits for a pending value."""
    return to_stored(x).view(bf16.dtype) if x._spec.dtype is bf16 else to_stored(x)


def to_numbers(x: Storage) -> np.ndarray[Any, Any]:
    """As `to_numpy`, with no need of ml_dtypes: bfloat16 is copied to float32."""
    return halves.from_bits(to_stored(x), bf16) if x._spec.dtype is bf16 else to_stored(x)


def to_stored(x: Storage) -> np.ndarray[Any, Any]:
    """As `to_numpy`, with no need of ml_dtypes: bfloat16 is given as its bits."""
    return np.asarray(_Export(x))


def to_writable(x: Storage) -> np.ndarray[Any, Any]:
    """As `to_stored`, for a plan's step to fill its result in the host's memory."""
    return np.asarray(_Export(x, is_read_only=False))


def tensor_of(array: np.ndarray[Any, Any] | np.generic | bytes, spec: Spec) -> Any:
    """A tensor with this dense spec, and a copy of the elements, which must have its dtype."""
    data = np.frombuffer(array, np.uint8) if isinstance(array, bytes) else np.asarray(array, order="C")
    if spec.device is None or spec.device.gpu is None:
        return loader.copy_in(spec, data)
    from agog.runtime.devices.copies import copied

    return copied(loader.borrow(spec_of(spec.type), data, data.ctypes.data), spec.device)
