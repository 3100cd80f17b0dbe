"""StableHLO rules for Cholesky and linear solves, as loops that eliminate one column in each iteration.

StableHLO has no LU, and its `cholesky` is undefined for a matrix that is not positive definite.
"""

from __future__ import annotations

import math

from agog.ir import ops
from agog.ir.dtypes import boolean
from agog.ir.types import TensorType
from agog.passes.stablehlo.builder import HloValue, HloValues, Rules, apply, constant, count, positions
from agog.passes.stablehlo.indexing import box, concat, gather, line, with_line
from agog.passes.stablehlo.reductions import reduce_max, reduce_min

_ROWS, _COLUMNS = -2, -1


def _past(x: HloValue, axis: int, at: HloValue) -> HloValue:
    """How far each element of `x` lies past the index `at`."""
    return positions(x.shape, axis) - at.broadcast(x.shape)


def _transposed(x: HloValue) -> HloValue:
    rank = len(x.shape)
    return x.transpose((*range(rank - 2), rank - 1, rank - 2))


def _less_outer(x: HloValue, column: HloValue, row: HloValue) -> HloValue:
    return x - column.broadcast(x.shape) * row.broadcast(x.shape)


def _cholesky(a: HloValue) -> HloValue:
    def step(at: HloValue, rest: HloValue, is_definite: HloValue) -> HloValues:
        column = line(rest, _COLUMNS, at)
        pivot, below = line(column, _ROWS, at), _past(column, _ROWS, at)
        root = apply("sqrt", pivot).broadcast(column.shape)
        column = (below > 0).select(column / root, below.equals(0).select(root, 0))
        rest = (_past(rest, _COLUMNS, at) > 0).select(_less_outer(rest, column, _transposed(column)), rest)
        return with_line(rest, _COLUMNS, at, column), is_definite & (pivot > 0)

    half, so_far = a * 0.5, constant(TensorType(boolean, (*a.shape[:-2], 1, 1)), True)
    factor, is_definite = count(a.shape[-1], step, [half + _transposed(half), so_far])
    return is_definite.broadcast(a.shape).select(factor, math.nan)


def _solve_triangular(a: HloValue, b: HloValue, *, lower: bool, unit_diagonal: bool) -> HloValue:
    def step(at: HloValue, x: HloValue) -> HloValues:
        column, row, below = line(a, _COLUMNS, at), line(x, _ROWS, at), _past(x, _ROWS, at)
        if not unit_diagonal:
            row /= line(column, _ROWS, at).broadcast(row.shape)
        x = (below > 0 if lower else below < 0).select(_less_outer(x, column, row), x)
        return [with_line(x, _ROWS, at, row)]

    return count(a.shape[-1], step, [b], reverse=not lower)[0]


def _pivoted(x: HloValue, at: HloValue) -> tuple[HloValue, HloValue]:
    """Partial pivoting: swap row `at` with the row at or below it that is largest in column `at`.

    Returns the new matrix, and the row that each of its rows came from.
    """
    shape, last = x.shape[:-1], len(x.shape) - 2
    column, rows, here = line(x, _COLUMNS, at).reshape(shape), positions(shape, last), at.broadcast(shape)
    sizes = (rows >= here).select(abs(column), -1)
    is_largest = sizes.equals(reduce_max(sizes, axes=(last,)).broadcast(shape))
    chosen = reduce_min(is_largest.select(rows, shape[last] - 1), axes=(last,)).broadcast(shape)
    order = rows.equals(here).select(chosen, rows.equals(chosen).select(here, rows))
    return gather(x, *(positions(shape, axis) for axis in range(last)), order), order


def _solve(a: HloValue, b: HloValue) -> HloValue:
    def step(at: HloValue, both: HloValue) -> HloValues:
        both, _ = _pivoted(both, at)
        column = line(both, _COLUMNS, at)
        factors = column / line(column, _ROWS, at).broadcast(column.shape)
        return [(_past(both, _ROWS, at) > 0).select(_less_outer(both, factors, line(both, _ROWS, at)), both)]

    size, last = a.shape[-1], len(a.shape) - 1
    (both,) = count(size, step, [concat(a, b, axis=last)])
    upper, right = box(both, [0] * (last + 1), a.shape), box(both, [0] * last + [size], b.shape)
    return _solve_triangular(upper, right, lower=False, unit_diagonal=False)


def _lu(a: HloValue) -> HloValue:
    size, last = a.shape[-1], len(a.shape) - 1
    numbers = positions((*a.shape[:-1], 1), _ROWS).astype(a.dtype)

    def step(at: HloValue, x: HloValue, pivots: HloValue) -> HloValues:
        x, order = _pivoted(x, at)
        column, right = line(x, _COLUMNS, at), _past(x, _COLUMNS, at)
        pivot, below = line(column, _ROWS, at).broadcast(column.shape), _past(column, _ROWS, at)
        column = (below > 0).select(column / pivot.equals(0).select(1, pivot), column)
        is_rest = (_past(x, _ROWS, at) > 0) & (right > 0) & (positions(x.shape, _COLUMNS) < size)
        x = with_line(is_rest.select(_less_outer(x, column, line(x, _ROWS, at)), x), _COLUMNS, at, column)
        return x, below.equals(0).select(order.reshape(pivots.shape).astype(a.dtype), pivots)

    return concat(*count(size, step, [concat(a, numbers, axis=last), numbers]), axis=last)


RULES: Rules = {
    ops.cholesky: _cholesky,
    ops.lu: _lu,
    ops.solve_triangular: _solve_triangular,
    ops.solve: _solve,
}
