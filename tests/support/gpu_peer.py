"""Another library on the same GPU, written on the driver's functions so that it also runs on the simulator.

Like PyTorch, JAX and CuPy, it uses the primary context, and a stream that waits for no other unless told to.
"""

import ctypes

import numpy as np

from agog.ir.dtypes import BY_NAME
from agog.ir.types import TensorType
from agog.runtime import dlpack

NON_BLOCKING = 1


class Peer:
    def __init__(self, gpu):
        self._gpu, self._allocated = gpu, []
        with gpu._current():
            self.stream = gpu.driver.get("cuStreamCreate", NON_BLOCKING)

    def call(self, name, *arguments):
        with self._gpu._current():
            self._gpu.driver.call(name, *arguments)

    def _new(self, name, *arguments):
        with self._gpu._current():
            return self._gpu.driver.get(name, *arguments)

    def free_bytes(self):
        return self._new("cuMemGetInfo_v2", ctypes.byref(ctypes.c_size_t()))

    def allocate(self, size):
        self._allocated.append(self._new("cuMemAlloc_v2", size))
        return self._allocated[-1]

    def close(self):
        self.call("cuCtxSynchronize")
        for address in self._allocated:
            self.call("cuMemFree_v2", address)

    def write(self, address, array):
        """Queue a copy to the GPU, and do not wait for it."""
        array = np.ascontiguousarray(array)
        self.call("cuMemcpyHtoDAsync_v2", address, array.ctypes.data, array.nbytes, self.stream)

    def read(self, address, like):
        array = np.empty_like(like)
        self.call("cuMemcpyDtoHAsync_v2", array.ctypes.data, address, array.nbytes, self.stream)
        self.call("cuStreamSynchronize", self.stream)
        return array

    def hold_back(self, stream):
        event = self._new("cuEventCreate", 0)
        self.call("cuEventRecord", event, self.stream)
        self.call("cuStreamWaitEvent", stream, event, 0)
        self.call("cuEventDestroy_v2", event)

    def array(self, values, pitch=None):
        """A matrix of its own, whose rows are `pitch` elements apart."""
        pitch = pitch or values.shape[1]
        address = self.allocate(((len(values) - 1) * pitch + values.shape[1]) * values.itemsize)
        for at, row in enumerate(values):
            self.write(address + at * pitch * values.itemsize, row)
        type = TensorType(BY_NAME[values.dtype.name], values.shape, (pitch, 1))
        return _Array(self, dlpack.Memory(type, address, (dlpack.CUDA, 0)))


class _Array:
    def __init__(self, peer, memory):
        self._peer, self.memory = peer, memory

    def __dlpack_device__(self):
        return self.memory.device

    def __dlpack__(self, *, stream=None, max_version=None):
        assert type(stream) is int and stream > 2, "PyTorch refuses 0, 2 and all that is no int"
        self._peer.hold_back(stream)
        return dlpack.lend(self.memory, self, max_version is not None, is_copy=False)
