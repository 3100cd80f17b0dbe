"""Shares memory with other libraries: DLPack in both directions, and the CUDA array interface.

This decides when a tensor can be shared and when it must be copied. The capsules are in `runtime/dlpack.py`.
The module loads on first use.
"""

from __future__ import annotations

import mmap
import weakref
from typing import Any

from agog.frontend import constants, tracing
from agog.frontend.conversion import refuse_masked_array
from agog.frontend.gradients.conversions import allow_conversion
from agog.frontend.tensor import Array, Tensor
from agog.ir.dtypes import bf16
from agog.ir.types import TensorType
from agog.runtime import dlpack
from agog.runtime.arrays import tensor_of
from agog.runtime.context import context
from agog.runtime.devices.copies import copied
from agog.runtime.devices.device import ANYWHERE, CPU, Device, find_device
from agog.runtime.errors import DeviceError
from agog.runtime.executor.futures import resolved_value
from agog.runtime.native import loader
from agog.runtime.storage import spec_of

_LEGACY_STREAM, _NO_STREAM = 1, -1


def device_code(x: Array) -> tuple[int, int]:
    return _code_of(x.device)


def _code_of(device: Device) -> tuple[int, int]:
    platform, _, number = device.hardware.name.partition(":")
    return dlpack.DEVICE_KINDS[platform][0], int(number)


def _device_of(code: tuple[int, int]) -> Device:
    kind, number = code
    platform = next((name for name, kinds in dlpack.DEVICE_KINDS.items() if kind in kinds), None)
    if platform == "cpu":
        return CPU
    if platform is None:
        raise BufferError(f"agog cannot use memory on the DLPack device {tuple(map(int, code))}")
    try:
        return find_device(f"{platform}:{number}")
    except DeviceError as error:
        raise BufferError(str(error)) from None


class _Export:
    """Holds a reference to an exported buffer, so that agog neither frees it nor updates it in place."""

    def __init__(self, value: Tensor) -> None:
        spec = value._spec
        assert spec.device is not None
        self._value, self._hardware = value, spec.device.hardware
        type = TensorType(spec.dtype, spec.shape, spec.strides)
        self.memory = dlpack.Memory(type, value._address, _code_of(value.device))

    def __del__(self) -> None:
        self._hardware.wait_for_everyone()  # The consumer's kernels may be queued on its own streams.


def _value_to_export(x: Array, how: str) -> Tensor:
    if x._spec.device is None or context.trace is not None:
        tracing.allow_read(x, how)
    allow_conversion(x, how)
    value: Tensor = resolved_value(x)
    # A consumer that wrote to these would corrupt a cached constant, or set every element of `ag.empty(n)`.
    is_one_element = value.size > 1 and not any(value._spec.strides) and loader.owner_of(value) is None
    if is_one_element or constants.is_shared(value):
        loader.replace(x, value, value := copied(value, value.device))
    return value


def to_dlpack(
    x: Array, stream: int | None, max_version: tuple[int, int] | None, dl_device: Any, copy: bool | None
) -> object:
    value = _value_to_export(x, "DLPack")
    moves = dl_device is not None and tuple(dl_device) != device_code(value)
    device = _device_of(dl_device) if moves else value.device
    if moves and _code_of(device) != tuple(dl_device):
        raise BufferError(f"agog cannot put memory on the DLPack device {tuple(map(int, dl_device))}")
    if moves and copy is False:
        raise BufferError(f"moving from {value.device} to {device} needs a copy, but copy=False")
    if stream is not None and (device.is_host or type(stream) is not int or stream == 0 or stream < -1):
        raise ValueError(f"{stream!r} is not a stream of {device}")
    # PyTorch cannot take negative strides, nor JAX those of a broadcast.
    is_unusable = value.size and any(
        n > 1 and step <= 0 for n, step in zip(value.shape, value._spec.strides, strict=True)
    )
    # A memory-mapped file may be unaligned, and a consumer that wrote to its pages would crash the process.
    is_unusable = is_unusable or isinstance(loader.owner_of(value), mmap.mmap)
    is_copy = bool(copy or moves)
    if is_copy or (is_unusable and copy is None):
        old, value = value, copied(value, device)
        # Point `x` at the copy, so that even `ag.zeros(n)` is shared; but not if `x` views foreign memory.
        is_copy = is_copy or loader.owner_of(old) is not None or not loader.replace(x, old, value)
    if stream != _NO_STREAM:
        device.hardware.hold_back(stream or _LEGACY_STREAM)
    export = _Export(value)
    return dlpack.lend(export.memory, export, max_version is not None and max_version[0] >= 1, is_copy)


_pinned: dict[tuple[int, int], _Export] = {}


def cuda_interface(x: Array) -> dict[str, Any]:
    """The `__cuda_array_interface__` of `x`.

    A consumer keeps only the object `x` alive, and `x` may later be given another buffer. So each buffer that
    has been described stays pinned until `x` dies.
    """
    if device_code(x)[0] != dlpack.CUDA or x.dtype is bf16:
        raise AttributeError(f"{x._spec.type} on {x.device} has no __cuda_array_interface__")
    export = _Export(_value_to_export(x, "__cuda_array_interface__"))
    if _pinned.setdefault(key := (id(x), export.memory.address), export) is export:
        weakref.finalize(x, _pinned.pop, key).atexit = False
    x.device.hardware.wait()  # Some consumers ignore the stream, and some refuse read-only data.
    memory = export.memory if x.size else export.memory._replace(address=0)
    return memory.interface(False) | {"stream": None}


def _capsule_of(x: Any, home: Device, **demands: object) -> object:
    options = {} if (stream := home.hardware.stream) is None else {"stream": stream}
    try:
        return x.__dlpack__(max_version=dlpack.VERSION, **options, **demands)
    except TypeError:  # The producer predates versioned DLPack.
        return x.__dlpack__(**options)


def from_dlpack(x: Any, device: Device | None, copy: bool | None) -> Tensor:
    if not hasattr(x, "__dlpack__") or not hasattr(x, "__dlpack_device__"):
        raise AttributeError(f"from_dlpack needs an array that has __dlpack__, not {type(x).__name__}")
    if callable(is_negated := getattr(x, "is_neg", None)) and is_negated():
        raise BufferError(
            "PyTorch would export this lazily negated tensor with no sign: pass x.resolve_neg()"
        )
    refuse_masked_array(type(x))
    demands: dict[str, object] = {"copy": False} if copy is False else {}
    try:
        home = _device_of(x.__dlpack_device__())
    except BufferError:
        if device in (None, ANYWHERE) or copy is False:
            raise
        home, demands["dl_device"] = CPU, _code_of(CPU)  # Ask the producer to copy it to the CPU.
    loan = dlpack.Loan(_capsule_of(x, home, **demands))
    (type_, address, code), device = loan.memory, home if device in (None, ANYWHERE) else device
    assert device is not None
    if _device_of(code) is not home:
        raise BufferError(f"the capsule of this {type(x).__name__} is not on the device that it named")
    if copy is False and device.hardware is not home.hardware:
        raise ValueError(f"moving from {home} to {device} needs a copy, but copy=False")

    if type_.size and address % min(8, type_.dtype.itemsize) == 0:
        loan.before_return = home.hardware.wait_for_everyone
        tensor: Tensor = loader.borrow(
            spec_of(type_, device if device.hardware is home.hardware else home), loan, address
        )
        tensor = copied(tensor, device) if copy or device.hardware is not home.hardware else tensor
    elif type_.size and (not home.is_host or copy is False):
        raise BufferError(f"this {type_.dtype} data is not aligned, so it cannot be shared")
    else:
        tensor = tensor_of(loan.as_numpy() if type_.size else b"", spec_of(type_.dense(), device))
    return tensor
