"""Cuts each custom kernel's work into tasks on the CPU's grid (see `nests/grid.py`).

A kernel's accesses are its operands, then its result, then its scratch buffers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from agog.backend.cpu.fourier.schedule import schedule_fft
from agog.backend.cpu.nests.body import TASK_ELEMENTS
from agog.backend.cpu.nests.grid import Grid
from agog.backend.cpu.spec import CustomKernelCode
from agog.backend.custom_kernels.accesses import forward_accesses
from agog.backend.target import Call, CpuBindings, CpuLaunch, StridedAccess
from agog.ir import Operation, kernel, ops
from agog.ir.primitive import Primitive
from agog.ir.sizes import maximum, scaled
from agog.ir.types import TensorType

CUMULATIVE_COLUMNS = 512  # how many columns one task accumulates side by side
SORTED_CHUNK = 8192  # how many elements of a row one task sorts or merges
SOLVED_COLUMNS = 128  # how many right-hand sides of a triangular system are one task


def schedule_custom_kernel(op: Operation, bindings: CpuBindings) -> CpuLaunch:
    return _SCHEDULES[op.attrs["of"]](op, forward_accesses(op, bindings))


def _launch(
    op: Operation, grid: Grid, accesses: list[StridedAccess], time: float, extras: Sequence[int] = ()
) -> CpuLaunch:
    code = CustomKernelCode(op.attrs["of"], op.operands[0].dtype)
    return CpuLaunch([Call(code, grid.params(accesses, extras))], grid.tasks, time)


def _sort(op: Operation, accesses: list[StridedAccess]) -> CpuLaunch:
    """The grid's first axis is the stages, and each tile's offsets lead to the start of its row."""
    x, result = op.operands[0].type, op.operands[1].type
    assert result.is_dense or not x.size
    count, merges = x.shape[-1], 0
    if count > 1 << 32:  # An index shares a word with its key.
        raise ValueError(f"cannot sort a row of {count} elements: the limit is 2**32")
    while count > SORTED_CHUNK << merges:
        merges += 1
    stages, rows = 1 + merges + bool(merges), 1 if merges else maximum(1, 512 // maximum(count, 8))
    grid = Grid((stages, 1, *x.shape), rows, SORTED_CHUNK)
    extras = count, accesses[0].strides[-1], grid.tiles[1], grid.tasks // stages, merges
    accesses = [each._replace(strides=(0, 0, *each.strides[:-1], 0)) for each in accesses]
    launch = _launch(op, grid, accesses, x.size * (x.dtype.itemsize + result.dtype.itemsize) // 2, extras)
    return launch._replace(needs_scratch=not merges, stages=stages)


def _argsort_uniform(op: Operation, accesses: list[StridedAccess]) -> CpuLaunch:
    if (count := op.operands[0].shape[-1]) >= 1 << 32:  # A bucket starts at a uint32.
        raise ValueError(f"cannot shuffle {count} elements: the limit is 2**32 - 1")
    return _whole_rows(6, op, accesses)


def _whole_rows(time: float, op: Operation, accesses: list[StridedAccess]) -> CpuLaunch:
    """No row is split between tasks. `time` is roughly the nanoseconds for an element."""
    result = op.operands[1].type
    assert result.is_dense or not result.size
    whole = maximum(1, result.shape[-1])
    grid = Grid((1, *result.shape), maximum(1, TASK_ELEMENTS // whole), whole)
    accesses = [each._replace(strides=(0, *each.strides)) for each in accesses]
    return _launch(op, grid, accesses, scaled(result.size, time))


def _cumulative(op: Operation, accesses: list[StridedAccess]) -> CpuLaunch:
    """The cumulative axis is the grid's columns, or its rows if another axis is more contiguous.

    One kernel does both, and its one extra is 1 for the latter.
    """
    x, axis = op.operands[0].type, op.attrs["axis"]
    others: list[tuple[int, list[int]]] = [(1, [0] * len(accesses))]  # sizes, and each access's stride
    for each, size in enumerate(x.shape):
        if each != axis and size != 1:
            strides = [access.strides[each] for access in accesses]
            joins = others[-1][1] == [stride * size for stride in strides]
            others.append((size * (others.pop()[0] if joins else 1), strides))
    cumulative = length, steps = x.shape[axis], [access.strides[axis] for access in accesses]
    width, strides = others[-1]
    is_outer_axis = width >= 4 and abs(strides[-1]) < abs(steps[-1])
    axes = [*others[:-1], cumulative, others[-1]] if is_outer_axis else [*others, cumulative]
    accesses = [
        access._replace(strides=tuple([each[at] for _, each in axes])) for at, access in enumerate(accesses)
    ]
    sizes, whole = tuple([size for size, _ in axes]), max(1, length)
    if is_outer_axis:
        return _launch(op, Grid(sizes, whole, CUMULATIVE_COLUMNS), accesses, scaled(x.size, 0.3), extras=[1])
    return _launch(op, Grid(sizes, maximum(1, TASK_ELEMENTS // whole), whole), accesses, x.size, extras=[0])


def _elimination_time(x: TensorType, depth: int) -> float:
    """Roughly the nanoseconds to take `depth` products from each element of some matrices."""
    return x.size + scaled(x.size * depth, 0.005 * x.dtype.itemsize) + 10 * math.prod(x.shape[:-1])


def _factorisation(op: Operation, accesses: list[StridedAccess]) -> CpuLaunch:
    """One task for each matrix. The grid has the shape of the second buffer, which is also the result's."""
    a, x = (each.type for each in op.operands[:2])
    size, columns = x.shape[-2:]
    time = _elimination_time(a, size // 3) + _elimination_time(x, size)
    return _launch(op, Grid(x.shape, max(1, size), max(1, columns)), accesses, time)


def _solve_triangular(op: Operation, accesses: list[StridedAccess]) -> CpuLaunch:
    (a, b, x), square, solved = accesses, op.operands[0].shape, op.operands[1].type
    grid = Grid(solved.shape, max(1, square[-1]), SOLVED_COLUMNS)
    whole = a._replace(strides=(*a.strides[:-1], 0))  # Every tile of columns reads all of the triangle.
    extras = a.strides[-1], int(op.attrs["unit_diagonal"])
    return _launch(op, grid, [whole, b, x], _elimination_time(solved, square[-1] // 2), extras)


_SCHEDULES: dict[Primitive, Callable[[Operation, list[StridedAccess]], CpuLaunch]] = {
    ops.argsort: _sort,
    ops.sort: _sort,
    ops.argsort_uniform: _argsort_uniform,
    ops.true_first: functools.partial(_whole_rows, 0.4),
    ops.cholesky: _factorisation,
    ops.lu: _factorisation,
    ops.solve: _factorisation,
    ops.solve_triangular: _solve_triangular,
    ops.cumulative_sum: _cumulative,
    ops.cumulative_prod: _cumulative,
    ops.linear_recurrence: _cumulative,
    kernel.fft: schedule_fft,
}
