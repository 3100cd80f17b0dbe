"""Decides which host fallbacks the CPU computes with a kernel, and gives those their parameters."""

from __future__ import annotations

import math
from typing import NamedTuple

from agog.backend.cpu.nests.grid import SCRATCH_BYTES, Grid
from agog.backend.cpu.spec import CustomKernelCode
from agog.backend.target import Call, CpuBindings, CpuLaunch, StridedAccess
from agog.ir import Operation, ops
from agog.ir.primitive import Primitive
from agog.ir.sizes import at_most, less, maximum, minimum, scaled

LINE = 8  # the float64s in a cache line. Padding adds less than two lines to a row in scratch memory.
MOST_VECTORS = 4  # that a kernel keeps in scratch memory beside its matrices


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
    if of not in _COSTS or (x := hosted.operands[0]).dtype.is_complex:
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
    grid, rank = Grid((*batch, 1, 1), 1, 1), len(x.shape)
    accesses = [
        StridedAccess(*bindings.address(each), (*each.type.layout, 0, 0)[:rank]) for each in hosted.operands
    ]
    counts = [math.prod(each.shape[len(batch) :]) for each in hosted.operands]
    params = grid.params(accesses, [rows, columns, int(hosted.attrs.get("full", False)), *counts])
    time = scaled(x.size * (64 + minimum(rows, columns)), _COSTS[of].nanoseconds / 64) + 40 * grid.tasks
    return CpuLaunch([Call(CustomKernelCode(of, x.dtype), params)], grid.tasks, time, needs_scratch=True)
