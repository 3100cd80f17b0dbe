"""A bench for trying PTX: a stand-in with a current context, and launches on NumPy arrays."""

import ctypes
from unittest import mock

import numpy as np

from agog.runtime.cuda import driver
from simulator.standin import StandIn


class Bench:
    """Calls go through agog's binding, so a failure is a DeviceError with the stand-in's message."""

    def __init__(self, **options):
        self.standin = StandIn(**options)
        with mock.patch.object(driver, "open_library", lambda: self.standin):
            binding = driver.Driver()
        self.attempt, self.call, self.get = binding.attempt, binding.call, binding.get

    def enter(self, device=0):
        self.call("cuInit", 0)
        self.call("cuCtxPushCurrent_v2", self.get("cuDevicePrimaryCtxRetain", device))
        return self

    def load(self, text, name="k"):
        self.module = self.get("cuModuleLoadDataEx", text.encode(), 0, None, None)
        return self.get("cuModuleGetFunction", self.module, name.encode())

    def upload(self, array, stream=None):
        address = self.get("cuMemAlloc_v2", array.nbytes)
        self.call("cuMemcpyHtoDAsync_v2", address, array.tobytes(), array.nbytes, stream)
        return address

    def download(self, address, like, stream=None):
        array = np.empty(like.shape, like.dtype)
        self.call("cuMemcpyDtoHAsync_v2", array.ctypes.data, address, array.nbytes, stream)
        self.call("cuStreamSynchronize", stream)
        return array

    def launch(self, function, words, grid=1, block=1, shared=0, stream=None):
        buffer, size = (ctypes.c_uint64 * len(words))(*words), ctypes.c_size_t(8 * len(words))
        extra = (ctypes.c_void_p * 5)(1, ctypes.addressof(buffer), 2, ctypes.addressof(size), 0)
        grid, block = ((*np.atleast_1d(shape).tolist(), 1, 1)[:3] for shape in (grid, block))
        self.call("cuLaunchKernel", function, *grid, *block, shared, stream, None, extra)

    def run(self, text, *arguments, **shape):
        """Launch the kernel `k` on arrays and integers, and return what becomes of the arrays."""
        words = [self.upload(x) if isinstance(x, np.ndarray) else x for x in arguments]
        self.launch(self.load(text), words, **shape)
        return [
            self.download(at, x) for at, x in zip(words, arguments, strict=True) if isinstance(x, np.ndarray)
        ]


def kernel(body, declarations="", bounds="", target="sm_80", version="7.0"):
    """The text of a kernel `k` of two parameters, which it loads into %a and %b. %t is %tid.x.

    %at and %bt point to the thread's own 4 bytes. The body is line 9 of the text.
    """
    return f""".version {version} .target {target} .address_size 64 {declarations}
    .visible .entry k(.param .u64 first, .param .u64 second) {bounds} {{
    .reg .pred %p<4>; .reg .b16 %h<8>; .reg .b32 %r<32>, %t; .reg .b64 %d<8>, %a, %b, %at, %bt;
    ld.param.u64 %a, [first];
    ld.param.u64 %b, [second];
    mov.u32 %t, %tid.x;
    mad.wide.u32 %at, %t, 4, %a;
    mad.wide.u32 %bt, %t, 4, %b;
    {body}
    ret; }}"""
