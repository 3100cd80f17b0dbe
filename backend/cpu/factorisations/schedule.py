"""Decides which host fallbacks the CPU computes with a kernel, and gives those their parameters."""

from __future__ import annotations

import math
from typing import NamedTuple

from agog.backend.cpu.nests.grid import SCRATCH_BYTES, Grid
from agog.backend.cpu.spec import FactorisationCode
from agog.backend.target import Call, CpuBindings, CpuLaunch, StridedAccess
from agog.ir import Operation, ops
from agog.ir.primitive import Primitive
from agog.ir.sizes import at_most, less, maximum, minimum, scaled
from agog.ir.types import TensorType

LINE = 8  # the float64s in a cache line. Padding adds less than two lines to a row in scratch memory.
MOST_VECTORS = 5  # that a kernel keeps in scratch memory beside its matrices
JACOBI_UP_TO, JACOBI_LANES = 4, 8  # rows of a matrix, and matrices in a task


class _Cost(NamedTuple):
    """`largest` is the shorter side beyond which LAPACK's blocked routines are faster. `nanoseconds` is
    roughly the time for each element of a small matrix."""

    largest: int
    nanoseconds: int


_COSTS: dict[Primitive, _Cost] = {
    ops.det: _Cost(512, 2),
    ops.slogdet: _Cost(512, 2),
    ops.adjugate: _Cost(256, 8),
    ops.qr: _Cost(256, 8),
    ops.eigvalsh: _Cost(256, 20),
    ops.eigh: _Cost(256, 30),
    ops.svdvals: _Cost(256, 30),
    ops.svd: _Cost(256, 50),
    ops.pinv: _Cost(256, 50),
}


def has_kernel(hosted: Operation) -> bool:
    of = hosted.attrs["of"]
    if of not in _COSTS or hosted.attrs.get("numpy_signs") or (x := hosted.operands[0]).dtype.is_complex:
        return False
    rows, columns = x.shape[-2:]
    short, long = minimum(rows, columns), maximum(rows, columns)
    if of in (ops.det, ops.slogdet):
        stored = rows * (rows + 2 * LINE)
    else:  # The matrix, the vectors of its longer side, and two squares for those of its shorter side.
        vectors = long if hosted.attrs.get("full") else short
        stored = (short + vectors + MOST_VECTORS) * (long + 2 * LINE) + 2 * short * (short + 2 * LINE)
        stored += long * 2 * LINE if of is ops.qr else 0  # It pads the columns even where they are short.
    return bool(less(0, short) & at_most(short, _COSTS[of].largest) & at_most(8 * stored, SCRATCH_BYTES))


def schedule_factorisation(hosted: Operation, bindings: CpuBindings) -> CpuLaunch:
    """The extras are the rows, the columns, `full`, and how many elements each buffer has for one matrix."""
    of, x = hosted.attrs["of"], hosted.operands[0].type
    *batch, rows, columns = x.shape
    accesses = [StridedAccess(*bindings.address(each), each.type.layout) for each in hosted.operands]
    if of in (ops.eigh, ops.eigvalsh) and rows <= JACOBI_UP_TO:
        return _by_jacobi(of, x, accesses)
    grid = Grid((*batch, 1, 1), 1, 1)
    accesses = [each._replace(strides=(*each.strides, 0, 0)[: len(x.shape)]) for each in accesses]
    counts = [math.prod(each.shape[len(batch) :]) for each in hosted.operands]
    params = grid.params(accesses, [rows, columns, int(hosted.attrs.get("full", False)), *counts])
    time = scaled(x.size * (64 + minimum(rows, columns)), _COSTS[of].nanoseconds / 64) + 40 * grid.tasks
    return CpuLaunch([Call(FactorisationCode(of, x.dtype), params)], grid.tasks, time, needs_scratch=True)


def _by_jacobi(of: Primitive, x: TensorType, accesses: list[StridedAccess]) -> CpuLaunch:
    batch = x.shape[:-2]
    grid, extras = Grid((1, 1, *batch), 1, JACOBI_LANES), (x.shape[-1], *x.layout[-2:])
    accesses = [each._replace(strides=(0, 0, *each.strides[: len(batch)])) for each in accesses]
    call = Call(FactorisationCode(of, x.dtype, by_jacobi=True), grid.params(accesses, extras))
    return CpuLaunch([call], grid.tasks, 10 * x.size)
