"""Cholesky, LU and triangular solves. A task is one matrix of a batch, which it factors a panel at a time."""

from __future__ import annotations

import math
from collections.abc import Callable

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.cpu.custom_kernels.blocks import Strip, copy, corner, each_run, substitute, subtract_product
from agog.backend.cpu.nests.tiles import Frame, TaskTile, kernel
from agog.backend.cpu.spec import CustomKernelCode
from agog.backend.custom_kernels.rules import divisor_for, symmetric_part
from agog.backend.matrix import Matrix
from agog.ir.dtypes import DType, boolean, i64

PANEL = 8


def _matrices(frame: Frame, tile: TaskTile, dtype: DType) -> list[Matrix]:
    return [
        Matrix(frame.base(access).to(dtype) + offset, frame.row_strides[access], frame.column_strides[access])
        for access, offset in enumerate(tile.offsets)
    ]


def solve_triangular(name: str, code: CustomKernelCode) -> Routine:
    """Solves L X = B. A task is some columns of X.

    Its accesses are L, B and X. Its extras are L's column stride, and whether L's diagonal is all ones.
    """

    def body(k: Builder, frame: Frame) -> None:
        with frame.tiles() as tile:
            a, b, x = _matrices(frame, tile, code.dtype)
            copy(k, x, b, tile.rows, tile.columns)
            substitute(
                k, a._replace(column_stride=frame.extras[0]), x, tile.rows, tile.columns, frame.extras[1] != 0
            )

    return kernel(name, 3, 2, body)


def cholesky(name: str, code: CustomKernelCode) -> Routine:
    """Its accesses are the matrix and the factor.

    It computes the upper factor, whose rows suit vectors, and then transposes that.
    """

    def body(k: Builder, frame: Frame) -> None:
        with frame.tiles() as tile:
            (a, factor), size = _matrices(frame, tile, code.dtype), tile.rows
            with k.loop(0, size) as row, k.loop(row & -PANEL, size) as column:
                factor.row(row)[column] = symmetric_part(a.at(row, column)[0], a.at(column, row)[0])
            is_definite = _factor_upper(k, factor, size)
            with k.loop(0, size) as row, k.loop(0, row) as column:
                factor.row(row)[column] = factor.row(column)[row]
                factor.row(column)[row] = 0.0
            with k.when(~is_definite, likely=False), k.loop(0, size * size) as at:
                factor.data[at] = math.nan

    return kernel(name, 2, 0, body)


def _factor_upper(k: Builder, u: Matrix, size: Value) -> Value:
    """Turn the upper triangle of UᵀU into U, and say whether every pivot was positive."""
    is_definite = k.local(boolean, True)
    with k.loop(0, size, PANEL) as top:
        height = (size - top).minimum(PANEL)
        block, above = corner(u, top, top), u.from_column(top)
        with k.when(top > 0):
            subtract_product(k, block, above.transposed, above, height, size - top, top)
        with k.loop(0, height) as step:
            row = block.row(step)
            is_definite.value &= row[step] > 0.0
            row[step] = pivot = row[step].sqrt()
            with k.loop(step + 1, height) as column:
                row[column] /= pivot
            with k.loop(step + 1, height) as later:
                target, factor = block.row(later), -row[later]
                with k.loop(later, height) as column:
                    target[column] = factor.muladd(row[column], target[column])
        with k.when(top + height < size):
            rest = block.from_column(height)
            substitute(k, block.transposed, rest, height, size - top - height, k.constant(boolean, False))
    result: Value = is_definite.value
    return result


def solve(name: str, code: CustomKernelCode) -> Routine:
    """Solves A X = B by LU with partial pivoting. Its accesses are A, B, X and scratch for L and U."""

    def body(k: Builder, frame: Frame) -> None:
        with frame.tiles() as tile:
            (a, b, x, lu), size, columns = _matrices(frame, tile, code.dtype), tile.rows, tile.columns
            copy(k, lu, a, size, size)
            copy(k, x, b, size, columns)

            def follow(step: Value, chosen: Value) -> None:
                exchange(k, x, step, chosen, columns)

            factor_with_pivots(k, lu, size, size, follow, skips_zeros=False)
            substitute(k, lu, x, size, columns, k.constant(boolean, True))
            substitute_upper(k, lu, x, size, columns)

    return kernel(name, 4, 0, body)


def substitute_upper(k: Builder, u: Matrix, x: Matrix, size: Value, columns: Value) -> None:
    """X = U⁻¹ X. Read from its last element backwards, an upper triangle is a lower one."""
    upper = Matrix(u.at(size - 1, size - 1), -u.row_stride, -u.column_stride)
    backwards = Matrix(x.row(size - 1), -x.row_stride, x.column_stride)
    substitute(k, upper, backwards, size, columns, k.constant(boolean, False))


def lu(name: str, code: CustomKernelCode) -> Routine:
    """Its accesses are the matrix and the factors, whose last two columns hold row numbers."""

    def body(k: Builder, frame: Frame) -> None:
        with frame.tiles() as tile:
            (a, factors), columns = _matrices(frame, tile, code.dtype), tile.columns - 2
            copy(k, factors, a, tile.rows, columns)
            numbers = factors.from_column(columns)
            with k.loop(0, tile.rows) as row:
                numbers.row(row)[0] = numbers.row(row)[1] = row.astype(code.dtype)

            def follow(step: Value, chosen: Value) -> None:
                top, other = numbers.row(step), numbers.row(chosen)
                top[0], other[0], top[1] = other[0], top[0], chosen.astype(code.dtype)

            factor_with_pivots(k, factors, tile.rows, columns, follow, skips_zeros=True)

    return kernel(name, 2, 0, body)


def factor_with_pivots(
    k: Builder,
    lu: Matrix,
    rows: Value,
    columns: Value,
    follow: Callable[[Value, Value], None],
    skips_zeros: bool,
) -> None:
    """Turn a square or tall matrix into its factors L and U. `follow` is told of each exchange of two rows.

    Unless it `skips_zeros`, a column with no pivot gives NaN.
    """
    with k.loop(0, columns, PANEL) as top:
        end = (top + PANEL).minimum(columns)
        with k.loop(top, end) as step:
            chosen = _largest_below(k, lu, step, rows)
            with k.when(chosen != step):
                exchange(k, lu, step, chosen, columns)
                follow(step, chosen)
            pivot = lu.row(step)[step]
            _eliminate(k, lu, step, end, rows, divisor_for(pivot) if skips_zeros else pivot)
        with k.when(end < columns):
            right, rest = corner(lu, top, end), columns - end
            substitute(k, corner(lu, top, top), right, end - top, rest, k.constant(boolean, True))
            subtract_product(
                k, corner(lu, end, end), corner(lu, end, top), right, rows - end, rest, end - top
            )


def _largest_below(k: Builder, lu: Matrix, step: Value, size: Value) -> Value:
    """The first row, from the diagonal down, with the greatest magnitude in this column."""
    chosen, largest = k.local(i64, step), k.local(lu.dtype, abs(lu.row(step)[step]))
    with k.loop(step + 1, size) as row:
        magnitude = abs(lu.row(row)[step])
        chosen.value = (magnitude > largest.value).select(row, chosen.value)
        largest.value = magnitude.maximum(largest.value)
    result: Value = chosen.value
    return result


def exchange(k: Builder, matrix: Matrix, one: Value, other: Value, columns: Value) -> None:
    first, second = matrix.row(one), matrix.row(other)

    def swap(strip: Strip) -> None:
        held = strip.load(first)
        strip.store(first, strip.load(second))
        strip.store(second, held)

    each_run(k, matrix.dtype, columns, swap)


def _eliminate(k: Builder, lu: Matrix, step: Value, end: Value, size: Value, pivot: Value) -> None:
    """Make one column of L, and take its part out of the later columns up to `end`."""
    pivot_row: Pointer = lu.row(step)
    with k.loop(step + 1, size) as row:
        target = lu.row(row)
        target[step] = factor = target[step] / pivot
        with k.loop(step + 1, end) as column:
            target[column] = (-factor).muladd(pivot_row[column], target[column])
