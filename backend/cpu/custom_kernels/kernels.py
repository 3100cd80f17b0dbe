"""The function that writes each procedure's kernel."""

from __future__ import annotations

from collections.abc import Callable

from agog.backend.builder import Routine
from agog.backend.cpu.custom_kernels.cumulative import running
from agog.backend.cpu.custom_kernels.linalg import cholesky, solve, solve_triangular
from agog.backend.cpu.custom_kernels.sort import argsort
from agog.backend.cpu.spec import ProcedureCode
from agog.backend.custom_kernels.rules import RECURRENCES
from agog.ir import ops
from agog.ir.primitive import Primitive

KERNELS: dict[Primitive, Callable[[str, ProcedureCode], Routine]] = {
    ops.argsort: argsort,
    ops.cholesky: cholesky,
    ops.solve: solve,
    ops.solve_triangular: solve_triangular,
    **dict.fromkeys(RECURRENCES, running),
}
