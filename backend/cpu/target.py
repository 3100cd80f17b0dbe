"""The CPU's `Target`: it sends each op to its scheduler, and each kernel description to its emitter.

An emitter is imported only when a kernel of its kind is compiled, so a plan of cached kernels never loads the
builder.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agog.backend import jit
from agog.backend.cpu.matmul.schedule import schedule as schedule_matmul
from agog.backend.cpu.nests.schedule import schedule_epilogue, schedule_nest
from agog.backend.cpu.spec import (
    ContractionCode,
    ControlFlowCode,
    CustomKernelCode,
    DotsCode,
    FactorisationCode,
    MatmulCode,
    ShortRowsCode,
    TransposeCode,
)
from agog.backend.machine import Machine
from agog.backend.nests.spec import LoopCode
from agog.backend.target import KERNEL_NAME, Call, CpuBindings, CpuLaunch, StridedAccess
from agog.ir import Graph, Operation, buffer, kernel, ops, scalar
from agog.ir.primitive import Kind
from agog.ir.sizes import scaled

if TYPE_CHECKING:
    from agog.backend.builder import Routine


@dataclass(frozen=True)
class CpuTarget:
    machine: Machine

    @property
    def identity(self) -> str:
        return f"{self.machine} {jit.VERSION}"

    @property
    def stages(self) -> Mapping[str, str]:
        return {"scalar": ".ir", "llvm": ".ll", "asm": ".s"}

    @staticmethod
    def has_kernel(hosted: Operation) -> bool:
        """Whether it can schedule this host fallback, which then needs no NumPy."""
        from agog.backend.cpu.factorisations.schedule import has_kernel

        return has_kernel(hosted)

    def schedule(self, op: Operation, bindings: CpuBindings) -> CpuLaunch:
        if op.primitive is buffer.launch:
            return schedule_nest(op, bindings)
        if op.primitive is buffer.procedure and op.attrs["of"] is kernel.contract:
            from agog.backend.cpu.matmul.contraction.schedule import schedule_contraction

            return schedule_contraction(op, bindings, self.machine)
        if op.primitive is buffer.procedure:
            from agog.backend.cpu.custom_kernels.schedule import schedule_custom_kernel

            return schedule_custom_kernel(op, bindings)
        if op.primitive is buffer.hosted:
            from agog.backend.cpu.factorisations.schedule import schedule_factorisation

            return schedule_factorisation(op, bindings)
        if op.primitive.kind is Kind.CONTROL:
            from agog.backend.cpu.control_flow.schedule import schedule_control_flow

            return schedule_control_flow(op, bindings, self.machine)
        accesses = [StridedAccess(*bindings.address(x), x.type.layout) for x in op.operands[:3]]
        first = op.operands[0].type
        *batch, rows, depth = first.shape
        columns = op.operands[2].shape[-1]
        grid, params = schedule_matmul(
            self.machine, first.dtype, tuple(batch), rows, columns, depth, *accesses
        )
        calls = [Call(MatmulCode(first.dtype), params)]
        traffic = math.prod(batch) * (rows + columns) * depth
        nanoseconds = first.dtype.wide.itemsize * (
            scaled(first.size * columns, 0.006) + scaled(traffic, 0.02)
        )
        if "nest" in op.attrs:
            epilogue, more = schedule_epilogue(op, bindings, grid)
            calls, nanoseconds = [*calls, epilogue], nanoseconds + more
        return CpuLaunch(calls, grid.tasks, nanoseconds, needs_scratch=True)

    def llvm(self, code: Hashable, name: str = KERNEL_NAME) -> str:
        from agog.backend.builder import Module

        return str(Module(self.machine, self._routine(code, name)))

    def _routine(self, code: Hashable, name: str) -> Routine:
        match code:
            case LoopCode(order="map"):
                from agog.backend.cpu.nests.loops import Loops

                return Loops.kernel(name, code)
            case LoopCode(order="reduce_inner"):
                from agog.backend.cpu.nests.inner_reductions import InnerAxisReduction

                return InnerAxisReduction.kernel(name, code)
            case LoopCode():
                from agog.backend.cpu.nests.outer_reductions import OuterAxisReduction

                return OuterAxisReduction.kernel(name, code)
            case ShortRowsCode():
                from agog.backend.cpu.nests.short_rows import short_rows_kernel

                return short_rows_kernel(name, code)
            case TransposeCode():
                from agog.backend.cpu.nests.transpose_tiles import transpose_kernel

                return transpose_kernel(name, code)
            case ControlFlowCode():
                from agog.backend.cpu.control_flow.kernel import control_flow_kernel

                return control_flow_kernel(name, code)
            case MatmulCode():
                from agog.backend.cpu.matmul.kernel import matmul

                return matmul(name, self.machine, code.dtype)
            case ContractionCode():
                from agog.backend.cpu.matmul.contraction.by_columns import by_columns
                from agog.backend.cpu.matmul.contraction.by_rows import by_rows

                return by_rows(name, code.dtype, code.rows) if code.rows else by_columns(name, code.dtype)
            case DotsCode():
                from agog.backend.cpu.matmul.contraction.by_depth import by_depth

                return by_depth(name, code)
            case FactorisationCode():
                from agog.backend.cpu.factorisations.kernels import factorisation

                return factorisation(name, code)
            case CustomKernelCode():
                from agog.backend.cpu.custom_kernels.kernels import KERNELS

                return KERNELS[code.primitive](name, code)
        raise TypeError(f"{code!r} is not a CPU kernel")

    def assembly(self, code: Hashable, name: str = KERNEL_NAME) -> str:
        return jit.assembly(self.llvm(code, name), self.machine, *_tuning(code))

    def listing(self, codes: Sequence[Hashable], stage: str) -> str:
        """Each kernel is a module of its own. Only those of loops and branches have scalar code."""
        if stage == "scalar":
            loops = ((at, x.readable) for at, x in enumerate(codes) if isinstance(x, ControlFlowCode))
            return "\n".join(str(Graph(f"kernel{at}", x.inputs).with_ops(x.ops)) for at, x in loops)
        emit = self.llvm if stage == "llvm" else self.assembly
        return "\n".join(emit(code, f"kernel{at}") for at, code in enumerate(codes))

    def compile(self, code: Hashable) -> bytes:
        return jit.compile_object(self.llvm(code), self.machine, *_tuning(code))


class BitcodeTarget(CpuTarget):
    """Stops at optimised bitcode, so that `backend/objects.py` can link a plan's kernels into one object."""

    @property
    def identity(self) -> str:
        return f"bitcode {super().identity}"

    def compile(self, code: Hashable) -> bytes:
        return jit.bitcode(self.llvm(code), self.machine, *_tuning(code))


def _tuning(code: Hashable) -> tuple[bool, bool]:
    """Whether a kernel is worth all of LLVM's passes, and whether it has partial sums."""
    if not isinstance(code, ControlFlowCode):
        return False, False
    return code.is_thorough, any(map(_has_partial_sums, ops.all_ops(code.graph)))


def _has_partial_sums(op: Operation) -> bool:
    """Whether it is a loop that only adds to each of several floats, as a long sum over an extent does."""
    from agog.passes.extents.nests import LANES

    if op.primitive is not scalar.for_loop or len(op.results) < LANES:
        return False
    pairs = zip(op.attrs["body"].inputs[1:], op.attrs["body"].outputs, strict=True)
    return all(
        old.dtype.is_float and (add := new.made_by(ops.add)) and old in add.operands for old, new in pairs
    )
