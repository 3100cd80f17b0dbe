"""Chooses the launches of a `kernel.fft`: one that tabulates roots of unity, and then one for each pass."""

from __future__ import annotations

import struct

from agog.backend.cuda.custom_kernels.spec import FourierPassCode, RootsCode
from agog.backend.cuda.launch import (
    THREADS,
    CudaBindings,
    CudaLaunch,
    Param,
    address_of,
    ceiling,
    divisor_params,
    space_params,
    space_size,
)
from agog.backend.custom_kernels.fourier import line_axes, radices, scale
from agog.backend.nests.body import Axis, by_result
from agog.backend.target import StridedAccess
from agog.ir import Operation
from agog.ir.types import TensorType, resized


def schedule_fft(op: Operation, accesses: list[StridedAccess], bindings: CudaBindings) -> list[CudaLaunch]:
    """Between passes the lines are whole and complex, in two buffers that take turns."""
    (source, result), axis, size = op.operands, op.attrs["axis"], op.attrs["size"]
    passes, period = radices(size) or [1], op.attrs.get("period", 1)
    whole, count = TensorType(source.dtype.complex, resized(source.shape, axis, size)), max(size, period)
    roots = bindings.scratch(count * whole.dtype.itemsize)
    params: list[Param] = [roots, count, int(op.attrs["inverse"])]
    launches = [CudaLaunch(RootsCode(whole.dtype.part), params, (ceiling(count, THREADS), 1))]

    turns = [bindings.scratch(whole.nbytes) for _ in passes[1:3]]
    between = [(turns[at % 2], whole) for at in range(len(passes) - 1)]
    buffers = [
        (address_of(source, bindings), source.type),
        *between,
        (address_of(result, bindings), result.type),
    ]
    span = 1
    for radix, (start, read), (end, written) in zip(passes, buffers, buffers[1:], strict=False):
        lines = line_axes(op, [StridedAccess(0, 0, x.layout) for x in (read, written)])
        points = Axis(written.shape[axis], [0, written.layout[axis], 0, 1])
        axes = by_result([*(Axis(x.size, [*x.strides, 0]) for x in lines), points], 1)
        is_last, is_half = span * radix == size, span == 1 and not result.dtype.is_complex
        params = [start, end, roots, *space_params(axes), read.layout[axis], size, radix, size // radix]
        params += *divisor_params(span), *divisor_params(span * radix), count // (span * radix)
        params += (
            *struct.unpack("q", struct.pack("d", scale(op) if is_last else 1)),
            int(is_last and period > 1),
        )
        code = FourierPassCode(read.dtype, written.dtype, len(axes), is_half)
        launches.append(CudaLaunch(code, params, (ceiling(space_size(axes), THREADS), 1)))
        span *= radix
    return launches
