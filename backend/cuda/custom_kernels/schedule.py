"""Chooses the GPU launches of the custom kernels: cumulative ops, sorts, factorisations and solves.

Every choice depends on shapes and strides alone. A *line* is a one-dimensional slice along the op's axis, and
a *group* is the threads that share one line or matrix. `spec.py` describes the kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from agog.backend.cuda.custom_kernels.fourier_schedule import schedule_fft
from agog.backend.cuda.custom_kernels.spec import (
    ITEMS,
    SUMMARY_WORDS,
    TILE,
    MatrixCode,
    MergeCode,
    ScanCode,
    SortCode,
)
from agog.backend.cuda.launch import (
    ENOUGH_BLOCKS,
    THREADS,
    WARP,
    Address,
    CudaBindings,
    CudaLaunch,
    Param,
    ceiling,
    divisor_params,
    power_of_two,
    space_params,
    space_size,
)
from agog.backend.custom_kernels.accesses import forward_accesses
from agog.backend.nests.body import Axis, merged
from agog.backend.target import StridedAccess
from agog.ir import Operation, kernel, ops
from agog.ir.primitive import Primitive

SHORT_LINE = 16  # Up to this many elements, one thread scans a line faster than a group with shuffles.
MANY_COLUMNS = 16  # From this many adjacent lines on, one thread for each gives coalesced accesses.
SERIAL_SPLIT_FROM, GROUP_SPLIT_FROM = 128, 4 * TILE  # Only longer lines repay a split's extra launch.
SHARED_BYTES = 20 << 10, 48 << 10  # The two sizes on offer. The smaller gives better occupancy.
MATRIX_SHARE = 4  # matrix elements for each thread, until the group has grown to a whole block
SIDES, NARROW_SIDES = WARP, 8  # right-hand sides in a task; fewer if shared memory is too small


def schedule_custom_kernel(op: Operation, bindings: CudaBindings) -> list[CudaLaunch]:
    return _SCHEDULES[op.attrs["of"]](op, forward_accesses(op, bindings), bindings)


def _addresses(op: Operation, accesses: Sequence[StridedAccess]) -> list[Address]:
    return [
        Address(x.slot, x.offset * of.dtype.itemsize) for x, of in zip(accesses, op.operands, strict=False)
    ]


def _axes(op: Operation, accesses: Sequence[StridedAccess], numbers: Iterable[int]) -> list[Axis]:
    """These axes of the first operand, merged where the strides allow."""
    shape = op.operands[0].shape
    axes = [Axis(shape[at], [access.strides[at] for access in accesses]) for at in numbers if shape[at] != 1]
    return merged(axes, 1, len(accesses))


def _pieces(batch: Sequence[Axis], size: int, width: int, strides: Sequence[int]) -> list[Axis]:
    """The batch axes, and a last axis that steps through `size` columns in pieces of `width`.

    Each axis gets one more stride, such that the offset computed from those is a piece's first column.
    """
    pieces = Axis(ceiling(size, width), [stride * width for stride in (*strides, 1)])
    return [*(Axis(axis.size, [*axis.strides, 0]) for axis in batch), pieces]


def _group_size(count: int, share: int) -> int:
    """How many threads it takes for each to have about `share` of these elements; a whole block at most."""
    return min(THREADS, power_of_two(ceiling(count, share)))


def _cumulative(op: Operation, accesses: list[StridedAccess], bindings: CudaBindings) -> list[CudaLaunch]:
    """Lines that are too few to fill the GPU are cut into chunks, which a first launch summarises."""
    x, axis = op.operands[0].type, op.attrs["axis"]
    others = _axes(op, accesses, (at for at in range(len(x.shape)) if at != axis))
    lines, length, steps = space_size(others), x.shape[axis], [access.strides[axis] for access in accesses]
    is_outer_axis = others[-1].size >= MANY_COLUMNS and abs(others[-1].strides[-1]) < abs(steps[-1])
    is_serial = is_outer_axis or length <= SHORT_LINE
    group = 1 if is_serial else _group_size(length, ITEMS)
    blocks, chunks = ceiling(lines, THREADS // group), 1
    if length > (SERIAL_SPLIT_FROM if is_serial else GROUP_SPLIT_FROM):
        # In the serial kernel a thread combines the earlier chunks' summaries one by one, so keep them few.
        chunks = min(ceiling(ENOUGH_BLOCKS, blocks or 1), math.isqrt(length) if is_serial else length)
    span = ceiling(length or 1, chunks * group * ITEMS) * group * ITEMS
    chunks = ceiling(length, span)

    summaries = bindings.scratch(8 * SUMMARY_WORDS * lines * (chunks - 1)) if chunks > 1 else 0
    params = [*_addresses(op, accesses), *steps, *space_params(others), length, span, summaries]
    params += [] if is_serial else [group.bit_length() - 1]
    code = ScanCode(op.attrs["of"], x.dtype, len(others), is_serial, summarises=False)
    first = [CudaLaunch(code._replace(summarises=True), params, (blocks, chunks - 1))] if chunks > 1 else []
    return [*first, CudaLaunch(code, params, (blocks, chunks))]


def _sort(op: Operation, accesses: list[StridedAccess], bindings: CudaBindings) -> list[CudaLaunch]:
    """Runs that fit a tile are sorted, and then double in length with each launch."""
    x, (source, result, spare) = op.operands[0].type, _addresses(op, accesses)
    assert op.operands[1].type.is_dense or not x.size
    length, steps = x.shape[-1], [accesses[0].strides[-1], 1]
    width = _group_size(length, ITEMS) * ITEMS
    runs = _pieces(_axes(op, accesses[:2], range(len(x.shape) - 1)), length, width, steps)
    passes, grid = max(0, runs[-1].size - 1).bit_length(), (ceiling(space_size(runs), TILE // width), 1)
    gives_order = op.attrs["of"] is ops.argsort
    other_bytes = x.size * (x.dtype.itemsize if gives_order else 8)
    others = [bindings.scratch(other_bytes) if passes else spare for _ in range(2)]
    orders, keys = ([result, spare], others) if gives_order else (others, [result, spare])
    # Two sets of buffers take turns, so that the last launch writes the result.
    turns: list[tuple[Param, Param]] = [(orders[left % 2], keys[left % 2]) for left in range(passes, -1, -1)]

    params = [source, steps[0], *turns[0], *space_params(runs), length, (width // ITEMS).bit_length() - 1]
    launches = [CudaLaunch(SortCode(x.dtype, len(runs), passes > 0 or not gives_order), params, grid)]
    for done in range(passes):
        params = [*turns[done], *turns[done + 1], *divisor_params(runs[-1].size), length, TILE << done]
        launches.append(CudaLaunch(MergeCode(x.dtype), params, grid))
    return launches


def _matrices(op: Operation, accesses: list[StridedAccess], bindings: CudaBindings) -> list[CudaLaunch]:
    """A task is one matrix and some of its right-hand sides. Tasks of `solve` that share a matrix each factor
    it again, but each has so many right-hand sides that this is a small part of its work.
    """
    primitive, dtype = op.attrs["of"], op.operands[0].dtype
    accesses, (size, columns) = accesses[:3], op.operands[1].shape[-2:]
    if primitive is ops.solve_triangular:
        fits = size * (SIDES + 1) * dtype.itemsize <= SHARED_BYTES[-1]
        width = piece = min(columns, SIDES if fits else NARROW_SIDES)
    elif primitive is ops.solve:
        piece = min(columns, max(SIDES, size))
        width = size + piece
    else:
        width = piece = columns
    batch = _axes(op, accesses, range(len(accesses[0].strides) - 2))
    tasks = _pieces(batch, columns, piece or 1, [0, *(access.strides[-1] for access in accesses[1:])])

    group = _group_size(size * width, MATRIX_SHARE)
    pitch = width | 1  # An odd row stride spreads a column over the banks of shared memory.
    blocks = ceiling(space_size(tasks), THREADS // group) if size else 0
    needed = THREADS // group * size * pitch * dtype.itemsize
    shared_bytes = next((room for room in SHARED_BYTES if needed <= room), 0)
    params: list[Param] = []
    for address, access in zip(_addresses(op, accesses), accesses, strict=True):
        params += address, *access.strides[-2:]
    params += *space_params(tasks), size, columns, piece, pitch, group.bit_length() - 1
    params += [] if shared_bytes else [bindings.scratch(blocks * needed)]
    params += [int(op.attrs["unit_diagonal"])] if primitive is ops.solve_triangular else []
    return [CudaLaunch(MatrixCode(primitive, dtype, len(tasks), shared_bytes), params, (blocks, 1))]


_SCHEDULES: dict[Primitive, Callable[[Operation, list[StridedAccess], CudaBindings], list[CudaLaunch]]] = {
    ops.argsort: _sort,
    ops.sort: _sort,
    **dict.fromkeys([ops.cholesky, ops.lu, ops.solve, ops.solve_triangular], _matrices),
    **dict.fromkeys([ops.cumulative_sum, ops.cumulative_prod, ops.linear_recurrence], _cumulative),
    kernel.fft: schedule_fft,
}
