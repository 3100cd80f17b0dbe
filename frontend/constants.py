"""Makes eager tensors of rank 0 from Python numbers. Each device caches the buffers of recent ones."""

from __future__ import annotations

import collections
import math

import numpy as np

from agog.frontend.tensor import Tensor
from agog.ir.dtypes import DType
from agog.ir.halves import as_stored
from agog.ir.types import TensorType
from agog.runtime.arrays import tensor_of
from agog.runtime.bounded import Bounded
from agog.runtime.devices.device import Device
from agog.runtime.native import loader
from agog.runtime.storage import spec_of

MAX_CONSTANTS = 256  # for each device

_recent: dict[Device, Bounded[tuple[object, ...], Tensor]]
_recent = collections.defaultdict(lambda: Bounded(MAX_CONSTANTS))


def constant(number: float, dtype: DType, device: Device) -> Tensor:
    """An eager tensor of rank 0. An integer dtype must hold the number."""
    key = number, dtype, number == 0 and math.copysign(1, number)
    tensor = _recent[device].get(key)
    if tensor is None:
        with np.errstate(over="ignore"):
            array = as_stored(number, dtype)
        # Memory that is borrowed or shared is never written, so an update cannot affect its other users.
        spec = spec_of(TensorType(dtype, ()), device)
        tensor = loader.borrow(spec, array, array.ctypes.data) if device.is_host else tensor_of(array, spec)
        if number == number:
            _recent[device][key] = tensor
    result: Tensor = loader.alias(tensor)
    return result


def is_shared(x: Tensor) -> bool:
    """Whether `x` uses the buffer of a cached constant, which other tensors may be using too."""
    if any(x._spec.strides) or x._spec.device is None:
        return False
    return any(x._address == each._address for each in list(_recent[x._spec.device].values()))
