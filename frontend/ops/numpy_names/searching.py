"""NumPy's other ways to find elements: those that are not 0, the distinct ones, and the least."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from agog.frontend.dispatch.op import named_op, op
from agog.frontend.ops.creation import arange, asarray, ones, zeros
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.comparisons import isnan
from agog.frontend.ops.math.complexes import imag, real
from agog.frontend.ops.math.cumulative import cumsum, diff
from agog.frontend.ops.math.elementwise import minimum, stop_gradient, where
from agog.frontend.ops.numpy_names.views import ravel
from agog.frontend.ops.operands import locates_errors
from agog.frontend.ops.promotion import as_axis, as_int, as_items, as_tensor, as_value
from agog.frontend.ops.selection.indexing import take
from agog.frontend.ops.selection.masks import nonzero
from agog.frontend.ops.selection.sorting import argsort, first_in_order, gather_last, sort, stable_order
from agog.frontend.ops.shapes.joining import stack
from agog.frontend.ops.shapes.manipulation import moveaxis
from agog.frontend.tensor import Array, ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import boolean, i64
from agog.passes.control_builders import emit_scan

# In a row of 2,048 elements or more, `partition` sorts only the part from `kth` to the nearer end, if that
# is at most 1/64 of the row.
_LONG_ROW, _SMALL_SHARE = 2048, 64


def argwhere(a: ArrayLike) -> Tensor:
    """The indices of the elements that are not 0, as a matrix with a row for each. See `nonzero`.

    Example:
        >>> ag.argwhere([[0, 7], [8, 0]]).tolist()
        [[0, 1], [1, 0]]
    """
    x = asarray(a)
    return stack(nonzero(a), 1) if x.ndim else stack(nonzero(x[None]), 1)[:, :0]


def flatnonzero(a: ArrayLike) -> Tensor:
    """The indices of the elements that are not 0, in the flattened `a`. See `nonzero`.

    Example:
        >>> ag.flatnonzero([[0, 7], [8, 0]])
        Tensor([1, 2], dtype=int64)
    """
    return nonzero(a.reshape(-1) if isinstance(a, np.ndarray) else ravel(a))[0]


def _lexical_order(rows: Tensor) -> Tensor:
    """The indices that sort the rows of a matrix: a stable sort by each column, from the last."""
    if rows.dtype.is_complex:
        rows = stack([real(rows), imag(rows)], -1).reshape(len(rows), 2 * rows.shape[1])
    if rows.shape[1] == 1:
        return stable_order(rows[:, 0])

    def step(state: Any, columns: Any) -> tuple[Any, Any]:
        order = traced(state[0])
        return [as_value(gather_last(order, stable_order(gather_last(traced(columns[0]), order))))], []

    start, keys = as_value(arange(len(rows))), as_value(stop_gradient(rows).T)
    return traced(emit_scan(step, [start], [keys], rows.shape[1], reverse=True)[0][0])


def _differs(a: Tensor, b: Tensor, equal_nan: bool) -> Tensor:
    return (a != b) & ~(isnan(a) & isnan(b)) if equal_nan else a != b


@named_op("unique")
def _sorted_runs(ar: ArrayLike, equal_nan: bool) -> tuple[Tensor, Tensor]:
    """The sorted real elements, and whether each starts a run. It is several times faster than `_runs`."""
    ordered = sort(as_tensor(ar).reshape(-1))
    index = arange(len(ordered))
    return ordered, (index == 0) | _differs(ordered, gather_last(ordered, index - 1), equal_nan)


@named_op("unique")
def _runs(ar: ArrayLike, axis: int | None, equal_nan: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The indices that sort the slices, whether each sorted one starts a run, and the run of each slice."""
    x = as_tensor(ar)
    slices = x.reshape(-1) if axis is None else moveaxis(x, as_axis(axis, x.ndim), 0)
    rows = slices.reshape(len(slices), math.prod(slices.shape[1:]))
    merges_nan = equal_nan and slices.ndim == 1
    if merges_nan and x.dtype.is_complex:
        rows = where(isnan(rows), math.nan, rows)
    order, index = _lexical_order(rows), arange(len(rows))
    ordered, before = (
        traced(ops.gather(as_value(rows), as_value(at))) for at in (order, gather_last(order, index - 1))
    )
    is_start = (index == 0) | reductions.any(_differs(ordered, before, merges_nan), 1)
    inverse = zeros(len(rows), i64).at[order].set(cumsum(is_start) - 1)
    return order, is_start, inverse.reshape(x.shape) if axis is None else inverse


@locates_errors
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements in ascending order, or a tuple of them and what else is asked for.

    In a trace their number is known only at run time, as the length of `x[mask]` is.

    Args:
        ar: The tensor.
        return_index: Also give the index at which each first occurs.
        return_inverse: Also give the indices that rebuild `ar` from them.
        return_counts: Also give how often each occurs.
        axis: Find the distinct slices along this axis, and not the distinct elements.
        equal_nan: Whether all NaN elements count as one.
        sorted: It has no effect, since the result is always sorted.

    Example:
        >>> ag.unique([3, 1, 3], return_counts=True)
        (Tensor([1, 3], dtype=int64), Tensor([1, 2], dtype=int64))
    """
    if isinstance(ar, Array) and axis is None and not (return_index or return_inverse or ar.dtype.is_complex):
        ordered, is_start = _sorted_runs(ar, equal_nan)
        (starts,) = nonzero(is_start)
        values = take(ordered, starts)
        return (values, diff(starts, append=len(ordered))) if return_counts else values
    order, is_start, inverse = _runs(ar, axis, equal_nan)
    (starts,) = nonzero(is_start)
    first = order[starts]
    found = [take(ar, first, axis), *[first] * bool(return_index), *[inverse] * bool(return_inverse)]
    if return_counts:
        found.append(diff(starts, append=len(order)))
    return tuple(found) if len(found) > 1 else found[0]


def _partitioned(a: ArrayLike, kth: int | Sequence[int], axis: int | None, gives_order: bool) -> Tensor:
    x = ravel(a) if axis is None else as_tensor(a)
    along = as_axis(axis or 0, x.ndim)
    size, places = x.shape[along], [as_int(k, "kth") for k in as_items(kth)]
    if x.size and any(not -size <= k < size for k in places):
        raise ValueError(f"kth={kth} is out of bounds for an axis of size {size}")
    if x.size and places and size >= _LONG_ROW and not x.dtype.is_complex:
        places = [k + size if k < 0 else k for k in places]
        for count, step in (max(places) + 1, 1), (size - min(places), -1):
            if count * _SMALL_SHARE <= size:
                rows = moveaxis(x, along, -1)
                front = first_in_order(stop_gradient(rows), count, descending=step < 0)
                moved = traced(ops.positions(rows.shape, x.ndim - 1)) if gives_order else rows
                front = front if step > 0 else size - 1 - front
                return moveaxis(_brought_forward(moved[..., ::step], front)[..., ::step], -1, along)
    return (argsort if gives_order else sort)(x, along)


def _brought_forward(rows: Tensor, chosen: Tensor) -> Tensor:
    """Rows that start with the elements at these distinct indices. Those that were there fill the gaps."""
    count = chosen.shape[-1]
    gaps = gather_last(chosen, traced(ops.true_first(as_value(chosen >= count))))
    is_displaced = _put(ones((*chosen.shape[:-1], count + 1), boolean), minimum(chosen, count), False)
    displaced = traced(ops.true_first(as_value(is_displaced[..., :count])))
    return _put(rows, gaps, gather_last(rows, displaced)).at[..., :count].set(gather_last(rows, chosen))


def _put(rows: Tensor, indices: Tensor, values: ArrayLike) -> Tensor:
    """The inverse of `gather_last`."""
    leading = [ops.positions(indices.shape, axis) for axis in range(rows.ndim - 1)]
    update = ops.stretched(as_value(values, rows.dtype), indices.shape)
    return traced(ops.scatter(as_value(rows), update, *leading, as_value(indices), accumulate=False))


@op
def partition(a: ArrayLike, kth: int | Sequence[int], axis: int | None = -1) -> Tensor:
    """`a` rearranged so that no element before index `kth` is greater, and none after it is less.

    Several orders meet that, and NumPy may give another. It is fastest if `kth` is near either end.

    Example:
        >>> ag.partition([3, 1, 2], 1)
        Tensor([1, 2, 3], dtype=int64)
    """
    return _partitioned(a, kth, axis, gives_order=False)


@op
def argpartition(a: ArrayLike, kth: int | Sequence[int], axis: int | None = -1) -> Tensor:
    """The indices that give `partition`.

    Example:
        >>> ag.argpartition([3, 1, 2], 1)
        Tensor([1, 2, 0], dtype=int64)
    """
    return _partitioned(a, kth, axis, gives_order=True)
