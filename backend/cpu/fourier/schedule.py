"""Chooses the lines of a `kernel.fft` that share a vector, and cuts its work into tasks."""

from __future__ import annotations

import math

from agog.backend.cpu.fourier.tables import GROUP, Header, extras
from agog.backend.cpu.nests.grid import SCRATCH_BYTES, Grid
from agog.backend.cpu.spec import CustomKernelCode
from agog.backend.custom_kernels.fourier import line_axes
from agog.backend.target import Call, CpuLaunch, StridedAccess
from agog.ir import Operation, kernel, ops
from agog.ir.dtypes import DType, c128
from agog.ir.sizes import maximum, scaled

ENOUGH_LINES = 8  # along an axis, for the lanes to go along it
TASK_POINTS = 4096  # at least
COPIED_POINTS = 512  # Short lines are copied together up to this many, to share the cost of starting.
# Where a line's points are this far apart, each costs a miss, so a copy takes a run of neighbouring lines.
FAR_BYTES, RUN_BYTES = 1024, 256


def schedule_fft(op: Operation, accesses: list[StridedAccess]) -> CpuLaunch:
    (source, result), axis, size = op.operands, op.attrs["axis"], op.attrs["size"]
    dtype, parts = source.dtype.complex.part, [1 + x.dtype.is_complex for x in op.operands]
    accesses = [  # The kernel counts real numbers.
        StridedAccess(slot, offset * count, tuple([stride * count for stride in strides]))
        for (slot, offset, strides), count in zip(accesses, parts, strict=True)
    ]
    outer = line_axes(op, accesses)
    lanes = outer.pop(max(reversed(range(len(outer))), key=lambda at: min(outer[at].size, ENOUGH_LINES)))

    points = size // 2 if 1 in parts and size % 2 == 0 else size
    padded = points if ops.is_smooth(points) else ops.bluestein_size(points)
    numbers = [count * int(x.shape[axis]) for x, count in zip(op.operands, parts, strict=True)]
    copied = _copied_lines(points, dtype, maximum(*(abs(x.strides[axis]) for x in accesses)))
    fine_bits = math.isqrt(op.attrs.get("period", 1) - 1).bit_length()
    header: Header[int] = Header._make([size, points, padded, *parts, *numbers, copied, fine_bits])

    group = max(copied, GROUP)
    grid = Grid((*(x.size for x in outer), 1, lanes.size), 1, -(-TASK_POINTS // (size * group)) * group)
    on_grid = [
        StridedAccess(slot, offset, (*(x.strides[at] for x in outer), strides[axis], lanes.strides[at]))
        for at, (slot, offset, strides) in enumerate([*accesses, (0, 0, (0,) * (axis + 1))])
    ]
    params = grid.params(on_grid, extras(op, header, lanes.strides[-1]))
    time = scaled(source.type.nbytes + result.type.nbytes, 0.01 * (3 + size.bit_length()) * padded / points)
    return CpuLaunch(
        [Call(CustomKernelCode(kernel.fft, dtype), params)], grid.tasks, time, needs_scratch=True
    )


def _copied_lines(points: int, dtype: DType, step: int) -> int:
    """More than a group if the lines are short, or if their points are far apart and scratch has room."""
    run = RUN_BYTES // (2 * dtype.itemsize)
    is_far = step * dtype.itemsize >= FAR_BYTES and points * run * c128.itemsize <= SCRATCH_BYTES // 4
    return max(COPIED_POINTS // (points * GROUP) * GROUP, run if is_far else 0)
