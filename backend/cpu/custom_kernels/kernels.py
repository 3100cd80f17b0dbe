"""Maps each built-in op that is not a loop nest (a *custom kernel*) to the emitter of its CPU kernel."""

from __future__ import annotations

from collections.abc import Callable

from agog.backend.builder import Routine
from agog.backend.cpu.custom_kernels.cumulative import cumulative
from agog.backend.cpu.custom_kernels.linalg import cholesky, solve, solve_triangular
from agog.backend.cpu.custom_kernels.sort import argsort
from agog.backend.cpu.spec import CustomKernelCode
from agog.backend.custom_kernels.rules import RECURRENCES
from agog.ir import ops
from agog.ir.primitive import Primitive

KERNELS: dict[Primitive, Callable[[str, CustomKernelCode], Routine]] = {
    ops.argsort: argsort,
    ops.cholesky: cholesky,
    ops.solve: solve,
    ops.solve_triangular: solve_triangular,
    **dict.fromkeys(RECURRENCES, cumulative),
}
