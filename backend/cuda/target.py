"""The CUDA `Target`: schedules `buffer` ops as launches, and compiles kernels to PTX.

The emitters and the builder are imported only to compile, so a process that finds its kernels cached never
loads them.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from agog.backend import jit
from agog.backend.cuda.custom_kernels.schedule import schedule_custom_kernel
from agog.backend.cuda.launch import Code, CudaBindings, CudaLaunch
from agog.backend.cuda.machine import NvptxMachine
from agog.backend.cuda.matmul.schedule import schedule_matmul
from agog.backend.cuda.matmul.spec import WarpgroupCode
from agog.backend.cuda.nests.schedule import schedule_nest
from agog.backend.cuda.workarounds import hide_negations
from agog.backend.machine import Machine
from agog.backend.target import KERNEL_NAME
from agog.ir import Operation, buffer
from agog.ir.dtypes import DType

_TRIPLE = "nvptx64-nvidia-cuda"


@dataclass(frozen=True)
class CudaTarget:
    machine: Machine

    @property
    def identity(self) -> str:
        return f"{self.machine} {jit.VERSION}"

    @property
    def stages(self) -> Mapping[str, str]:
        return {"ptx": ".ptx"}

    def schedule(self, op: Operation, bindings: CudaBindings) -> list[CudaLaunch]:
        """The launches, in order, for a `buffer` op that computes. This runs no LLVM."""
        if op.primitive is buffer.launch:
            return schedule_nest(op, bindings)
        if op.primitive is buffer.matmul:
            return schedule_matmul(
                op, bindings, has_tensor_cores=self != TURING, has_warpgroups=self == HOPPER
            )
        if op.primitive is buffer.procedure:
            return schedule_custom_kernel(op, bindings)
        raise NotImplementedError(op.name)

    def _module(self, codes: dict[str, Code]) -> str:
        """PTX with these kernels by name, for the oldest architecture that has the instructions they use."""
        from agog.backend.builder import Module
        from agog.backend.cuda.kernels import entry

        machine = TURING.machine
        if any(isinstance(code.body, WarpgroupCode) for code in codes.values()):
            machine = HOPPER.machine
        elif self != TURING and any(map(_has_halves, codes.values())):
            machine = AMPERE.machine
        module = Module(machine, *(entry(name, code) for name, code in codes.items()))
        return hide_negations(jit.assembly(str(module), machine))

    def listing(self, codes: Sequence[Code], stage: str) -> str:
        return self._module({f"kernel{at}": code for at, code in enumerate(codes)})

    def compile(self, code: Hashable) -> bytes:
        assert isinstance(code, Code)
        return self._module({KERNEL_NAME: code}).encode()


def _has_halves(part: object) -> bool:
    return (
        any(map(_has_halves, part)) if isinstance(part, tuple) else isinstance(part, DType) and part.is_half
    )


# The driver compiles PTX for any later GPU, so a kernel is written for the oldest target that can run it.
TURING = CudaTarget(NvptxMachine(_TRIPLE, "sm_75", "+ptx63"))
AMPERE = CudaTarget(NvptxMachine(_TRIPLE, "sm_80", "+ptx70"))
HOPPER = CudaTarget(NvptxMachine(_TRIPLE, "sm_90a", "+ptx80"))  # Code for this one runs on no later GPU.


def target_for(capability: tuple[int, int], driver_version: int) -> CudaTarget:
    if capability == (9, 0) and driver_version >= 12_000:  # An older driver cannot read PTX 8.0.
        return HOPPER
    return AMPERE if capability >= (8, 0) else TURING
