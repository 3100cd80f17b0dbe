"""Converts between tensors and NumPy arrays, on any device.

Reading a tensor waits for it if it is pending. The array shares the tensor's memory if that is the host's,
and has a downloaded copy otherwise. The three readers differ only for bfloat16, which NumPy itself lacks.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from agog.ir import halves
from agog.ir.dtypes import bf16
from agog.runtime.devices.copies import copied
from agog.runtime.devices.device import CPU
from agog.runtime.executor.futures import resolved_value
from agog.runtime.native import loader
from agog.runtime.storage import Spec, Storage, spec_of


def to_stored(x: Storage) -> np.ndarray[Any, Any]:
    """A read-only array of the elements as they are stored: bfloat16 is given as its bits."""
    x = resolved_value(x)
    device = x._spec.device
    if device is None:  # The caller has checked, but a tensor can go stale at any moment.
        raise TypeError("another thread assigned into a view of this tensor while it was being read")
    return loader.show(x if device.is_host else copied(x, CPU), False)


def to_numpy(x: Storage) -> np.ndarray[Any, Any]:
    """A read-only array of the tensor's own dtype. For bfloat16 that needs ml_dtypes."""
    return to_stored(x).view(bf16.dtype) if x._spec.dtype is bf16 else to_stored(x)


def to_numbers(x: Storage) -> np.ndarray[Any, Any]:
    """As `to_numpy`, except that bfloat16 is copied to float32."""
    return halves.from_bits(to_stored(x), bf16) if x._spec.dtype is bf16 else to_stored(x)


def tensor_of(array: np.ndarray[Any, Any] | np.generic | bytes, spec: Spec) -> Any:
    """A tensor with this dense spec, and a copy of the elements, which must have its dtype."""
    data = np.frombuffer(array, np.uint8) if isinstance(array, bytes) else np.asarray(array, order="C")
    if spec.device is None or spec.device.is_host:
        return loader.copy_in(spec, data)
    return copied(loader.borrow(spec_of(spec.type), data, data.ctypes.data), spec.device)


def to_own_array(x: Storage) -> np.ndarray[Any, Any]:
    """A writable array of the elements. It takes the tensor's memory if nothing else has that."""
    spec = x._spec
    is_whole = spec.device is not None and spec.device.is_host and spec is spec.resolved and spec.type.size
    if is_whole and loader.is_sole_owner(x) and (0 not in spec.strides or spec.strides == spec.type.layout):
        return loader.show(x, True).view(spec.dtype.dtype)
    return np.array(to_numpy(x), order="C")
