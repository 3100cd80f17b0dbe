"""Maps each built-in op that is not a loop nest (a *custom kernel*) to the emitter of its CPU kernel."""

from __future__ import annotations

from collections.abc import Callable

from agog.backend.builder import Routine
from agog.backend.cpu.custom_kernels.compaction import true_first
from agog.backend.cpu.custom_kernels.cumulative import cumulative
from agog.backend.cpu.custom_kernels.linalg import cholesky, lu, solve, solve_triangular
from agog.backend.cpu.custom_kernels.sorting.buckets import argsort_uniform
from agog.backend.cpu.custom_kernels.sorting.kernel import sort
from agog.backend.cpu.fourier.kernel import fft
from agog.backend.cpu.spec import CustomKernelCode
from agog.backend.custom_kernels.rules import RECURRENCES
from agog.ir import kernel, ops
from agog.ir.primitive import Primitive

KERNELS: dict[Primitive, Callable[[str, CustomKernelCode], Routine]] = {
    ops.argsort: sort,
    ops.argsort_uniform: argsort_uniform,
    ops.sort: sort,
    ops.true_first: true_first,
    ops.cholesky: cholesky,
    ops.lu: lu,
    ops.solve: solve,
    ops.solve_triangular: solve_triangular,
    **dict.fromkeys(RECURRENCES, cumulative),
    kernel.fft: fft,
}
