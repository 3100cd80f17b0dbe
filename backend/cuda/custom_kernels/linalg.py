"""Emits Cholesky, LU and triangular solves. A thread group runs Gaussian elimination on a copy of its matrix,
one pivot at a time.

Each element's updates are subtracted in pivot order, so the result's bits do not depend on the group's size.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator

from agog.backend.builder import Builder, Value, gpu
from agog.backend.cuda.custom_kernels.spec import MatrixCode
from agog.backend.cuda.custom_kernels.thread_groups import ThreadGroup
from agog.backend.cuda.launch import THREADS, WARP
from agog.backend.cuda.params import ParamReader
from agog.backend.custom_kernels.rules import divisor_for, symmetric_part
from agog.backend.matrix import Matrix
from agog.ir import ops
from agog.ir.dtypes import boolean, i32, i64
from agog.ir.primitive import Primitive

_WARP_BITS = WARP.bit_length() - 1
ROWS_AT_ONCE = 4  # A thread updates this many rows in each iteration, so that their loads overlap.


class _Task:
    """One thread group's problem. `matrices` are the operands and the result, starting at the first of this
    task's `columns`. `work` is the group's private copy, with `size` rows.
    """

    def __init__(self, k: Builder, params: ParamReader, code: MatrixCode, count: int) -> None:
        self.k = k
        matrices = [Matrix(params.pointer(code.dtype), *params.numbers(2)) for _ in range(count)]
        tasks, (self.size, columns, piece, pitch, bits) = (
            params.space(code.rank, count + 1),
            params.numbers(5),
        )
        self.group = group = ThreadGroup(k, bits, tasks.size)
        self.member, self.members = group.member.astype(i64), group.size.astype(i64)
        *offsets, first_column = tasks.offsets(group.task)
        self.matrices = [x._replace(data=x.data + at) for x, at in zip(matrices, offsets, strict=True)]
        self.columns = (columns - first_column).minimum(piece)
        number = group.number.astype(i64)
        if code.shared_bytes:
            room = gpu.shared_array(k, code.dtype, code.shared_bytes // code.dtype.itemsize)
        else:
            room = params.pointer(code.dtype)
            number += gpu.block_index(k) * (k.constant(i64, THREADS) >> bits)
        self.work = Matrix(room + number * self.size * pitch, pitch, k.constant(i64, 1))

    @contextlib.contextmanager
    def each_column(self, columns: Value) -> Iterator[tuple[Value, Value, Value]]:
        """Loop over this thread's columns, yielding the column, its first row, and the step between its rows.

        Adjacent threads take adjacent columns, up to a warp's width. Threads that get the same column divide
        its rows among them.
        """
        needed = 32 - (columns.minimum(WARP).maximum(1) - 1).astype(i32).leading_zeros()
        bits = needed.minimum(self.group.bits).astype(i64)
        lanes = bits.constant(1) << bits
        with self.k.loop(self.member & lanes - 1, columns, lanes) as column:
            yield column, self.member >> bits, self.members >> bits

    @contextlib.contextmanager
    def each_element(self, columns: Value) -> Iterator[tuple[Value, Value]]:
        with self.each_column(columns) as (column, first, step), self.k.loop(first, self.size, step) as row:
            yield row, column

    def copy(self, target: Matrix, source: Matrix, columns: Value) -> None:
        with self.each_element(columns) as (row, column):
            target.at(row, column)[0] = source.at(row, column)[0]

    def eliminate(
        self,
        x: Matrix,
        factors: Matrix,
        step: Value,
        columns: Value,
        divisor: Value | None = None,
        is_upper: bool = False,
    ) -> None:
        """One elimination step: `x[row] -= factors[row, step] * x[step] / divisor` for each row after `step`.

        With `is_upper`, only the upper triangle changes. Ends in a barrier.
        """
        k = self.k
        with self.each_column(columns) as (column, first, stride):
            known = x.at(step, column).load()
            known = known if divisor is None else known / divisor
            end = step + 2 + column if is_upper else self.size
            with k.loop(step + 1 + first, end, stride * ROWS_AT_ONCE) as top:
                rows = [top + stride * at for at in range(ROWS_AT_ONCE)]
                safe = [(row < end).select(row, top) for row in rows]
                rests = [(-factors.at(row, step)[0]).muladd(known, x.at(row, column)[0]) for row in safe]
                for row, rest in zip(rows, rests, strict=True):
                    with k.when(row < end):
                        x.at(row, column)[0] = rest
        gpu.barrier(k)

    def substitute(self, a: Matrix, x: Matrix, result: Matrix, is_unit: Value) -> None:
        """Forward substitution: result = A⁻¹ X, for the lower triangle of A.

        Rows of X are divided by the diagonal as they are read, and not in place, which saves a barrier.
        """

        def diagonal(row: Value) -> Value:
            return is_unit.select(1.0, a.at(row, row).load())

        with self.k.loop(0, self.size - 1) as step:
            self.eliminate(x, a, step, self.columns, diagonal(step))
        with self.k.when(self.group.is_active), self.each_element(self.columns) as (row, column):
            result.at(row, column)[0] = x.at(row, column)[0] / diagonal(row)


def _solve_triangular(k: Builder, params: ParamReader, code: MatrixCode) -> None:
    task = _Task(k, params, code, 3)
    a, b, result = task.matrices
    task.copy(task.work, b, task.columns)
    gpu.barrier(k)
    task.substitute(a, task.work, result, is_unit=params.number() != 0)


def _cholesky(k: Builder, params: ParamReader, code: MatrixCode) -> None:
    """Computes the upper factor, whose rows a warp reads contiguously, and transposes it on the way out."""
    task = _Task(k, params, code, 2)
    (a, result), u, size = task.matrices, task.work, task.size
    with task.each_element(size) as (row, column):
        u.row(row)[column] = symmetric_part(a.at(row, column)[0], a.at(column, row)[0])
    gpu.barrier(k)
    is_definite = k.local(boolean, True)
    with k.loop(0, size) as step:
        square = u.row(step)[step]
        is_definite.value &= square > 0.0
        pivot = square.sqrt()
        with k.loop(step + 1 + task.member, size, task.members) as column:
            u.row(step)[column] /= pivot
        gpu.barrier(k)
        with k.when(task.member == 0):
            u.row(step)[step] = pivot
        task.eliminate(u.from_column(step + 1), u.transposed, step, size - step - 1, is_upper=True)
    with k.when(task.group.is_active), task.each_element(size) as (row, column):
        element = (column <= row).select(u.row(column)[row], 0.0)
        result.at(row, column)[0] = is_definite.value.select(element, math.nan)


def _largest_below(k: Builder, task: _Task, step: Value) -> Value:
    """Partial pivoting: the first row, from the diagonal down, with the greatest magnitude in this column. A
    NaN is chosen only on the diagonal. Each warp of a group searches for itself.
    """
    chosen, largest = k.local(i32, step.astype(i32)), k.local(task.work.dtype, abs(task.work.row(step)[step]))

    def consider(row: Value, magnitude: Value) -> None:
        is_better = (magnitude > largest.value) | ((magnitude == largest.value) & (row < chosen.value))
        chosen.value = is_better.select(row, chosen.value)
        largest.value = is_better.select(magnitude, largest.value)

    with k.loop(step + 1 + (task.member & WARP - 1), task.size, task.members.minimum(WARP)) as row:
        consider(row.astype(i32), abs(task.work.row(row)[step]))
    for bit in range(_WARP_BITS):
        with k.when(task.group.bits > bit):
            consider(gpu.shuffle(chosen.value, 1 << bit), gpu.shuffle(largest.value, 1 << bit))
    found: Value = chosen.value
    return found.astype(i64)


def _pivot(
    k: Builder, task: _Task, step: Value, first: Value, end: Value, divisor: Callable[[Value], Value]
) -> Value:
    """Exchange the pivot's row with this step's, from the column `first` to `end`, and make a column of L.

    Returns the pivot's row, after a barrier.
    """
    lu, chosen = task.work, _largest_below(k, task, step)
    top, other = lu.row(step), lu.row(chosen)
    displaced, pivot = top[step], other[step]
    gpu.barrier(k)
    with (
        k.when(chosen != step),
        k.loop(first + task.member, end, task.members) as column,
        k.when(column != step),
    ):
        top[column], other[column] = other[column], top[column]
    with k.loop(step + task.member, task.size, task.members) as row:
        factor = (row == chosen).select(displaced, lu.row(row)[step]) / divisor(pivot)
        lu.row(row)[step] = (row == step).select(pivot, factor)
    gpu.barrier(k)
    return chosen


def _lu(k: Builder, params: ParamReader, code: MatrixCode) -> None:
    """The last two columns hold row numbers. The first of them is exchanged with the rest of its row."""
    task = _Task(k, params, code, 2)
    (a, result), lu, columns = task.matrices, task.work, task.columns - 2
    task.copy(lu, a, columns)
    with task.each_element(k.constant(i64, 2)) as (row, column):
        lu.row(row)[columns + column] = row.astype(code.dtype)
    gpu.barrier(k)
    with k.loop(0, columns) as step:
        chosen = _pivot(k, task, step, k.constant(i64, 0), columns + 1, divisor_for)
        with k.when(task.member == 0):
            lu.row(step)[columns + 1] = chosen.astype(code.dtype)
        task.eliminate(lu.from_column(step + 1), lu, step, columns - step - 1)
    with k.when(task.group.is_active):
        task.copy(result, lu, task.columns)


def _solve(k: Builder, params: ParamReader, code: MatrixCode) -> None:
    """The right-hand sides lie beside the matrix, so elimination leaves only U to solve."""
    task = _Task(k, params, code, 3)
    (a, b, result), lu, size = task.matrices, task.work, task.size
    x, width, last = lu.from_column(size), size + task.columns, size - 1
    task.copy(lu, a, size)
    task.copy(x, b, task.columns)
    gpu.barrier(k)
    with k.loop(0, last) as step:
        _pivot(k, task, step, step + 1, width, lambda pivot: pivot)
        task.eliminate(lu.from_column(step + 1), lu, step, width - step - 1)
    # Read from its last element backwards, an upper triangle is a lower one.
    upper = Matrix(lu.at(last, last), -lu.row_stride, -lu.column_stride)
    x, result = (Matrix(each.row(last), -each.row_stride, each.column_stride) for each in (x, result))
    task.substitute(upper, x, result, is_unit=k.constant(boolean, False))


_EMITTERS: dict[Primitive, Callable[[Builder, ParamReader, MatrixCode], None]] = {
    ops.cholesky: _cholesky,
    ops.lu: _lu,
    ops.solve: _solve,
    ops.solve_triangular: _solve_triangular,
}


def emit_matrices(k: Builder, params: ParamReader, code: MatrixCode) -> None:
    _EMITTERS[code.primitive](k, params, code)
