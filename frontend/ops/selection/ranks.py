"""Finds the elements of given ranks in each row, for medians and quantiles. NaN ranks last.

Short rows are sorted. A few ranks of a long row are found sooner by quickselect, in a form that moves no
element: each step counts the elements below a pivot, and narrows the range of values to one side of it.
"""

from __future__ import annotations

from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.comparisons import isnan
from agog.frontend.ops.math.elementwise import copy, minimum, stop_gradient, where
from agog.frontend.ops.promotion import as_tensor, as_value
from agog.frontend.ops.selection.sorting import gather_last, stable_order
from agog.frontend.ops.shapes.manipulation import moveaxis
from agog.frontend.tensor import Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import boolean, i32, u32
from agog.passes.control_builders import Values, emit_scan, repeat_while

LEAST_TO_SELECT = 512  # elements in a row
MOST_TO_SELECT = 16  # ranks of a row

# Multiplying by an odd number shuffles the indices, and multiplying by its inverse undoes that.
_SHUFFLE = 0x9E3779B1
_UNSHUFFLE = pow(_SHUFFLE, -1, 2**32)


def ranked_pairs(rows: Tensor, ranks: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    """The elements of these ranks along the last axis, and those of the next ranks, up to `last`.

    `last` is the rank of each row's greatest number, or 0 if it has only NaN.
    """
    following = minimum(ranks + 1, last)
    is_long = LEAST_TO_SELECT <= rows.shape[-1] <= i32.limits[1]
    if is_long and 0 < ranks.shape[-1] <= MOST_TO_SELECT and ranks.size and rows.dtype is not boolean:
        fixed = copy(stop_gradient(as_tensor(rows, rows.dtype.wide)))  # Each step reads it, so it is dense.

        def one(_: Values, pair: Values) -> tuple[Values, Values]:
            return [], list(map(as_value, _select(fixed, traced(pair[0]), traced(pair[1]))))

        wanted = [as_value(moveaxis(each, -1, 0)) for each in (ranks, following)]
        places = [moveaxis(traced(each), 0, -1) for each in emit_scan(one, [], wanted, ranks.shape[-1])[1]]
    else:
        order = stable_order(rows)
        places = [gather_last(order, ranks), gather_last(order, following)]
    return gather_last(rows, places[0]), gather_last(rows, places[1])


def _select(rows: Tensor, ranks: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
    """For each row, the index of the element of its rank, and of the following one."""
    index = traced(ops.positions(rows.shape, rows.ndim - 1))
    turns, never = as_tensor(index + 1, u32) * _SHUFFLE, u32.limits[1]

    def count(flags: Tensor) -> Tensor:
        return reductions.sum(flags, -1, dtype=i32)

    def draw(flags: Tensor) -> Tensor:
        """The index of a true element: the first in an order that data is unlikely to follow."""
        first = reductions.min(where(flags, turns, never), -1)
        return minimum(as_tensor(first * _UNSHUFFLE - 1, ranks.dtype), rows.shape[-1] - 1)

    def element(place: Tensor) -> Tensor:
        return gather_last(rows, place[..., None])

    def step(state: Values) -> Values:
        """The answer is strictly between the elements at `low` and `high`. An index of -1 is no limit."""
        is_open, low, high, place = map(traced, state)
        is_inside = ((low < 0)[..., None] | (rows > element(low))) & ~isnan(rows)
        place = where(is_open, draw(is_inside & ((high < 0)[..., None] | (rows < element(high)))), place)
        pivot = element(place)
        is_over, up_to = count(rows < pivot) > ranks, count(rows <= pivot)
        is_under = (up_to <= ranks) & (up_to > 0)
        found = is_over | is_under, where(is_under, place, low), where(is_over, place, high), place
        return list(map(as_value, found))

    nowhere = as_value(ranks * 0 - 1)
    start = as_value(ranks >= 0), nowhere, nowhere, nowhere
    place = traced(repeat_while(lambda state: as_value(reductions.any(traced(state[0]))), step, start)[-1])
    pivot = element(place)
    greatest = float("inf") if rows.dtype.is_float else rows.dtype.limits[1]
    above = reductions.min(where(rows > pivot, rows, greatest), -1, keepdims=True)
    return place, where(count(rows <= pivot) > following, place, draw(rows == above))
