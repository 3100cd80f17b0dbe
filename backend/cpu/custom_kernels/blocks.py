"""The BLAS-like routines that the factorisations share: copy, `C -= A B`, and triangular substitution.

A block that is written has contiguous rows. Each element has its products subtracted one by one, in order, so
its bits depend neither on the operands' strides nor on whether a vector or a scalar held it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from agog.backend.builder import Builder, Local, Pointer, Value
from agog.backend.cpu.matmul.outline import outlined
from agog.backend.matrix import Matrix
from agog.ir.dtypes import DType, i64

HEIGHT = 4  # the rows of a tile, which stays in registers


class Strip(NamedTuple):
    """Adjacent columns from `start`: some vectors, or only the `used` lanes of one."""

    start: Value
    vectors: int
    lanes: int
    used: Value | None = None

    def load(self, row: Pointer) -> list[Value]:
        return [(row + self.start).load(at * self.lanes, self.lanes, self.used) for at in range(self.vectors)]

    def store(self, row: Pointer, values: list[Value]) -> None:
        for at, value in enumerate(values):
            (row + self.start).store(at * self.lanes, value, self.used)


def each_strip(k: Builder, dtype: DType, columns: Value, vectors: int, body: Callable[[Strip], None]) -> None:
    """Cover the columns with wide strips, then single vectors. The last one or two are quicker as scalars."""
    lanes, done = k.lanes(dtype), k.local(i64, columns & -(vectors * k.lanes(dtype)))
    with k.loop(0, done.value, vectors * lanes) as start:
        body(Strip(start, vectors, lanes))
    masks = k.machine.can_mask(dtype)
    with k.loop(done.value, columns - (2 if masks else lanes - 1), lanes) as start:
        count = (columns - start).minimum(lanes)
        body(Strip(start, 1, lanes, count if masks else None))
        done.value = start + count
    with k.loop(done.value, columns) as start:
        body(Strip(start, 1, 1))


def each_run(k: Builder, dtype: DType, columns: Value, body: Callable[[Strip], None]) -> None:
    """Cover the columns with whole vectors, then scalars. A load soon after a masked store would stall."""
    lanes = k.lanes(dtype)
    with k.loop(0, columns & -lanes, lanes) as start:
        body(Strip(start, 1, lanes))
    with k.loop(columns & -lanes, columns) as start:
        body(Strip(start, 1, 1))


def corner(matrix: Matrix, row: Value, column: Value) -> Matrix:
    """The part of a matrix that starts at this element."""
    return matrix._replace(data=matrix.at(row, column))


def copy(k: Builder, target: Matrix, source: Matrix, rows: Value, columns: Value) -> None:
    lanes = k.lanes(target.dtype)
    whole = (source.column_stride == 1).select(columns & -lanes, 0)
    with k.loop(0, rows) as row:
        to, of = target.row(row), source.row(row)
        with k.loop(0, whole, lanes) as column:
            to.store(column, of.load(column, lanes))
        with k.loop(whole, columns) as column:
            to[column] = of[column * source.column_stride]


class _RegisterTile:
    """HEIGHT rows of a strip of C - A B, from the row `top`. Those past the last row repeat it."""

    def __init__(self, k: Builder, c: Matrix, a: Matrix, strip: Strip, top: Value, rows: Value) -> None:
        numbers = [top, *((top + row).minimum(rows - 1) for row in range(1, HEIGHT))]
        self.k, self.strip = k, strip
        self.c_rows, self.a_rows = [c.row(row) for row in numbers], [a.row(row) for row in numbers]
        self._a_step = a.column_stride
        self._sums: list[list[Local]] = [
            [k.local(c.dtype, x, strip.lanes) for x in strip.load(row)] for row in self.c_rows
        ]

    def factor(self, row: int, step: Value) -> Value:
        return self.a_rows[row].load(step * self._a_step)

    def values(self, row: int) -> list[Value]:
        return [total.value for total in self._sums[row]]

    def subtract(self, row: int, step: Value, b_row: list[Value]) -> None:
        factor = -self.factor(row, step).splat(self.strip.lanes)
        for total, x in zip(self._sums[row], b_row, strict=True):
            total.value = factor.muladd(x, total.value)

    def subtract_all(self, b: Matrix, depth: Value) -> None:
        with self.k.loop(0, depth) as step:
            b_row = self.strip.load(b.row(step))
            for row in range(HEIGHT):
                self.subtract(row, step, b_row)

    def divide(self, row: int, divisor: Value) -> None:
        for total in self._sums[row]:
            total.value /= divisor

    def store(self, row: int) -> None:
        self.strip.store(self.c_rows[row], self.values(row))


def _tile_vectors(k: Builder) -> int:
    """As many as make a tile fill half the registers."""
    return k.machine.vector_registers // (2 * HEIGHT)


@outlined
def subtract_product(
    k: Builder, c: Matrix, a: Matrix, b: Matrix, rows: Value, columns: Value, depth: Value
) -> None:
    """C -= A B. A may have any strides."""

    def update(strip: Strip) -> None:
        with k.loop(0, rows, HEIGHT) as top:
            tile = _RegisterTile(k, c, a, strip, top, rows)
            tile.subtract_all(b, depth)
            for row in range(HEIGHT):
                tile.store(row)

    each_strip(k, c.dtype, columns, _tile_vectors(k), update)


@outlined
def substitute(k: Builder, a: Matrix, x: Matrix, size: Value, columns: Value, is_unit: Value) -> None:
    """X = A⁻¹ X, for the lower triangle of A, which may have any strides."""

    def solve(strip: Strip) -> None:
        with k.loop(0, size, HEIGHT) as top:
            tile = _RegisterTile(k, x, a, strip, top, size)
            tile.subtract_all(x, top)
            for row in range(HEIGHT):
                with k.when(top + row < size):
                    for earlier in range(row):
                        tile.subtract(row, top + earlier, tile.values(earlier))
                    with k.when(~is_unit):
                        tile.divide(row, tile.factor(row, top + row))
                    tile.store(row)

    each_strip(k, x.dtype, columns, _tile_vectors(k), solve)
