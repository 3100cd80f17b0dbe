"""An NVIDIA GPU as LLVM sees it: where it differs from a CPU, for the code that all targets share."""

from __future__ import annotations

from agog.backend.machine import Machine
from agog.ir.dtypes import DType, f16

_INTRINSICS = (
    *("arithmetic.fence", "ceil", "copysign", "ctlz", "fabs", "floor", "fma", "rint", "sqrt", "trunc"),
    *("nvvm.barrier.cta.sync", "nvvm.read.ptx.sreg", "nvvm.shfl.sync"),
)


class NvptxMachine(Machine):
    """`cpu` is an architecture such as "sm_80", and `features` has the version of PTX."""

    runs_in_process = has_simd = allows_unaligned_loads = False
    intrinsics = tuple(f"llvm.{name}." for name in _INTRINSICS)

    def can_convert(self, half: DType) -> bool:
        return half is f16 or int("".join(filter(str.isdigit, self.cpu))) >= 80
