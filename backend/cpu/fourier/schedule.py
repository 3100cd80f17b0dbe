"""Cuts a `kernel.fft` into tasks, and computes the tables that its kernel reads among its parameters."""

from __future__ import annotations

import math
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from agog.backend.cpu.nests.grid import SCRATCH_BYTES, Grid
from agog.backend.cpu.spec import CustomKernelCode
from agog.backend.custom_kernels.fourier import line_axes, radices, scale
from agog.backend.target import Call, CpuLaunch, StridedAccess
from agog.ir import Operation, kernel
from agog.ir.dtypes import DType
from agog.ir.sizes import maximum, scaled

GROUP_BYTES = 64  # the widest vector. A task has whole groups of lines, and tables suit any narrower one.
TASK_POINTS = 4096  # at least
COPIED_POINTS = 512  # Short lines are copied together up to this many, to share the cost of starting.

# Where a line's points are this far apart, each costs a miss, so a copy takes a run of neighbouring lines.
FAR_BYTES, RUN_BYTES = 1024, 256

Param = TypeVar("Param")


class Header(NamedTuple, Generic[Param]):
    """The kernel's first extras: ints in the schedule, and Values in the kernel."""

    size: Param
    points: Param  # of the complex transform. A real signal of even size is taken as half as many pairs.
    source_parts: Param  # 1 if it is real, and 2 if it is complex
    result_parts: Param
    source_numbers: Param  # the real numbers in a line
    result_numbers: Param
    copied_lines: Param  # how many go to scratch memory together, if that is more than a vector has lanes
    passes: Param
    fine_bits: Param  # those of a twiddle's exponent that index `fine`. With no twiddles it is 0.


class Tables(NamedTuple, Generic[Param]):
    """After the header come where each of these begins, and where the last ends. Then come the tables."""

    passes: Param  # for each, its radix, and the step in `roots` between those for the size that it makes
    scale: Param
    places: Param  # for each real number of a source line, the vector of scratch memory that it goes to
    origins: Param  # for each of a result line, the vector that it comes from
    roots: Param  # of unity, for the size
    coarse: Param  # The twiddle of a group's first line is a product of roots from these two, in float64.
    fine: Param
    across: Param  # for each point, a row of the factors from that twiddle to those of the other lines


def schedule_fft(op: Operation, accesses: list[StridedAccess]) -> CpuLaunch:
    (source, result), axis, size = op.operands, op.attrs["axis"], op.attrs["size"]
    dtype, parts = source.dtype.complex.part, [1 + x.dtype.is_complex for x in op.operands]
    accesses = [  # The kernel counts real numbers.
        StridedAccess(slot, offset * count, tuple([stride * count for stride in strides]))
        for (slot, offset, strides), count in zip(accesses, parts, strict=True)
    ]
    outer = line_axes(op, accesses)
    # The lanes go along the innermost axis that has enough lines.
    lanes = outer.pop(max(reversed(range(len(outer))), key=lambda at: min(outer[at].size, 8)))

    points = size // 2 if 1 in parts and size % 2 == 0 else size
    numbers = [count * int(x.shape[axis]) for x, count in zip(op.operands, parts, strict=True)]
    fine_bits = math.isqrt(op.attrs.get("period", 1) - 1).bit_length()
    copied = _copied_lines(points, dtype, maximum(*(abs(x.strides[axis]) for x in accesses)))
    header = Header(size, points, *parts, *numbers, copied, len(radices(points)), fine_bits)
    extras = [*header, *_words(_tables(op, header, dtype, lanes.strides[-1]))]

    group = max(copied, GROUP_BYTES // dtype.itemsize)
    grid = Grid((*(x.size for x in outer), 1, lanes.size), 1, -(-TASK_POINTS // (size * group)) * group)
    on_grid = [
        StridedAccess(slot, offset, (*(x.strides[at] for x in outer), strides[axis], lanes.strides[at]))
        for at, (slot, offset, strides) in enumerate([*accesses, (0, 0, (0,) * (axis + 1))])
    ]
    time = scaled(source.type.nbytes + result.type.nbytes, 0.03 + 0.01 * size.bit_length())
    call = Call(CustomKernelCode(kernel.fft, dtype), grid.params(on_grid, extras))
    return CpuLaunch([call], grid.tasks, time, needs_scratch=True)


def _copied_lines(points: int, dtype: DType, step: int) -> int:
    """More than a group if the lines are short, or if their points are far apart and scratch has room."""
    group = GROUP_BYTES // dtype.itemsize
    is_far = step * dtype.itemsize >= FAR_BYTES and (points + 1) * RUN_BYTES <= SCRATCH_BYTES // 2
    return max(COPIED_POINTS // (points * group) * group, RUN_BYTES // (2 * dtype.itemsize) if is_far else 0)


def _tables(op: Operation, header: Header[int], dtype: DType, lane_step: int) -> Tables[Any]:
    """Decimation in time takes its points in digit-reversed order. An inverse transform is a forward one
    with the real and imaginary parts swapped, before and after. `places` and `origins` see to both.
    """
    rows, period, is_twiddled = np.zeros(1, np.int32), op.attrs.get("period", 1), header.fine_bits > 0
    for radix in (passes := np.array(radices(header.points), np.int64)):
        rows = np.add.outer(rows, len(rows) * np.arange(radix)).ravel()
    rows = np.append(rows, header.points)  # The half spectrum of an even size has one more.
    swapped = [1, 0] if op.attrs["inverse"] else [0, 1]

    def vectors(rows: Any, parts: int) -> Any:
        is_unpaired = parts == 1 and header.points == header.size
        return np.add.outer(2 * rows, swapped[: 2 - is_unpaired]).astype(np.int32)

    points, lanes = np.arange(is_twiddled * header.result_numbers // 2), GROUP_BYTES // dtype.itemsize
    across = roots_of_unity(np.multiply.outer(points, lane_step * np.arange(lanes)), period)
    return Tables(
        np.column_stack([passes, header.size // passes.cumprod()]),
        np.array(scale(op), dtype.name),
        vectors(rows, header.source_parts),
        vectors(np.arange(header.points + 1), header.result_parts),
        roots_of_unity(np.arange(header.size), header.size).astype(dtype.name),
        roots_of_unity(np.arange(0, period, 1 << header.fine_bits), period).astype(np.float64),
        roots_of_unity(np.arange(1 << header.fine_bits), period).astype(np.float64),
        across.swapaxes(1, 2).astype(dtype.name),
    )


def roots_of_unity(exponents: Any, period: int) -> Any:
    """The real and imaginary parts of `exp(-2 pi i * exponents / period)`, along a new last axis.

    Both are sines of angles that integers fold into a half turn, so that whole quarter turns are exact.
    """
    steps = np.add.outer(-4 * exponents, [period, 0])  # A quarter turn has `period` of them.
    folded = abs((steps - period) % (4 * period) - 2 * period) - period
    return np.sin(folded * np.arcsin(np.longdouble(1)) / period)


def _words(tables: Tables[Any]) -> list[int]:
    starts, data = [], b""
    for table in tables:
        starts.append(len(data) // 8)
        data += table.tobytes() + bytes(-table.nbytes % 8)
    return [*starts, len(data) // 8, *memoryview(data).cast("q")]
