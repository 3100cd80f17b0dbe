"""The structs that Python shares with the native steps of `steps.py`."""

from __future__ import annotations

from ctypes import POINTER, Structure, c_int64, c_void_p

from agog.runtime.cuda.driver import FUNCTIONS
from agog.runtime.native.structs import Heap


class GpuState(Heap):
    """One GPU: its heap, context and stream, and the driver's functions. `refusal` is the status code that
    the last `cuMemAlloc` returned, which is 0 for success.
    """

    _fields_ = (
        ("context", c_void_p),
        ("stream", c_void_p),
        ("refusal", c_int64),
        *((name, c_void_p) for name in FUNCTIONS),
    )


class Patch(Structure):
    """A relocation of one kernel parameter, applied at launch time, when the buffers' addresses are known.

    Parameter number `word` holds a byte offset, to which the address in `slot` is added. If `size` is not 0,
    the parameter is a scalar passed by value, and becomes the `size` bytes at that address.
    """

    _fields_ = (("word", c_int64), ("slot", c_int64), ("size", c_int64))


class LaunchParams(Structure):
    """The header of a launch step. The kernel's parameters follow, and then the Patches. If there is a
    `table_slot`, the parameters are copied to that device address, and the kernel gets the address instead.
    """

    _fields_ = (
        ("gpu", POINTER(GpuState)),
        ("function", c_void_p),
        *((name, c_int64) for name in ("shared_bytes", "width", "height", "threads")),
        *((name, c_int64) for name in ("table_slot", "table_offset", "word_count", "patch_count")),
    )


# The names of the steps in `steps.py`. The first param of each "gpu_" step is the address of a `GpuState`.
LAUNCH, COPY, UPLOAD, DOWNLOAD = "gpu_launch", "gpu_copy", "gpu_upload", "gpu_download"
FILL, CLEAR, WAIT, CHECK = "gpu_fill", "gpu_clear", "gpu_wait", "gpu_check"
PUSH, POP = "gpu_push", "gpu_pop"
LOOP, FOR, BRANCH = "loop_step", "for_step", "branch_step"
