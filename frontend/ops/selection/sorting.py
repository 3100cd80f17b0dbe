"""Sorting and searching.

The primitives `sort` and `argsort` are stable, ascending, and along the last axis.
NaN counts as greater than any number, and 0.0 and -0.0 as equal.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from agog.frontend.dispatch.op import op
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.comparisons import isnan, less
from agog.frontend.ops.math.elementwise import where
from agog.frontend.ops.promotion import as_axis, as_int, as_tensor, as_value, own_dtype, shape_of
from agog.frontend.ops.selection.indexing import checked_indices
from agog.frontend.ops.shapes.manipulation import moveaxis
from agog.frontend.tensor import Array, ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import f64
from agog.ir.sizes import is_size
from agog.ir.types import Shape, TensorType


class TopK(NamedTuple):
    """The result of `top_k`."""

    values: Tensor
    indices: Tensor


def gather_last(rows: Tensor, indices: Tensor) -> Tensor:
    """`take_along_axis` on the last axis with no bounds check, for indices that are known to be valid."""
    leading = [ops.positions(indices.shape, axis) for axis in range(rows.ndim - 1)]
    return traced(ops.gather(as_value(rows), *leading, as_value(indices)))


def stable_order(rows: Tensor, descending: bool = False) -> Tensor:
    """The indices that sort the last axis, stably."""
    if descending:  # Reversing both before and after the sort keeps it stable.
        return rows.shape[-1] - 1 - stable_order(rows[..., ::-1])[..., ::-1]
    return traced(ops.argsort(as_value(rows)))


def _rows(x: ArrayLike, axis: int) -> Tensor:
    return moveaxis(x, as_axis(axis, len(shape_of(x))), -1)


@op
def argsort(x: ArrayLike, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The int64 indices that sort `x` along an axis. The arguments are those of `sort`.

    Example:
        >>> ag.argsort([30, 10, 20])
        Tensor([1, 2, 0], dtype=int64)
    """
    return moveaxis(stable_order(_rows(x, axis), descending), -1, axis)


@op
def sort(x: ArrayLike, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """`x` sorted along an axis. NaN counts as greater than any number.

    The gradient of each result goes to the element that it came from.

    Args:
        x: A tensor of real numbers.
        axis: The axis to sort. It cannot be None, as it can in NumPy.
        descending: Whether the greatest comes first.
        stable: Ignored. Equal elements always keep their order.

    Example:
        >>> ag.sort([30, 10, 20], descending=True)
        Tensor([30, 20, 10], dtype=int64)
    """
    step = -1 if descending else 1
    return moveaxis(traced(ops.sort(as_value(_rows(x, axis)[..., ::step])))[..., ::step], -1, axis)


def first_in_order(rows: Tensor, k: int, descending: bool) -> Tensor:
    """The first `k` indices of `stable_order`.

    A long row is not sorted whole. It is cut into runs of about `sqrt(size / k)` elements. The answer lies in
    the `k` runs whose extremes come first, so only their elements are sorted.
    """
    *batch, size = rows.shape
    run = _rough_root(size // max(k, 1))
    if run < 4 or not k:
        return stable_order(rows, descending)[..., :k]
    least, greatest = (-math.inf, math.nan) if rows.dtype.is_float else rows.dtype.limits
    filler = TensorType(rows.dtype, (*batch, -size % run))  # It comes last, so it loses every tie.
    last = ops.constant(type=filler, value=least if descending else greatest)
    padded = traced(ops.concat(as_value(rows), last, axis=len(batch)))
    runs = padded.reshape(*batch, -(-size // run), run)
    best = stable_order(reductions.max(runs, -1) if descending else _least(runs), descending)[..., :k]
    starts = gather_last(best, stable_order(best))[..., None] * run
    candidates = (starts + traced(ops.positions((run,), 0))).reshape(*batch, k * run)
    return gather_last(candidates, stable_order(gather_last(padded, candidates), descending)[..., :k])


def _rough_root(size: int) -> int:
    """About the square root. That of a symbolic size is a power of 4, so that few traces serve them all."""
    if not is_size(size):
        return math.isqrt(size)
    root = 1
    while 16 * root * root <= size:
        root *= 4
    return root


def _least(rows: Tensor) -> Tensor:
    """What a sort puts first in each row. That is NaN only if they all are."""
    if not rows.dtype.is_float:
        return reductions.min(rows, -1)
    is_nan = isnan(rows)
    return where(reductions.all(is_nan, -1), math.nan, reductions.min(where(is_nan, math.inf, rows), -1))


@op
def top_k(x: ArrayLike, k: int, axis: int = -1) -> TopK:
    """The `k` greatest elements along an axis, greatest first, and their indices.

    Of equal elements the first wins, and gets the whole gradient. NaN counts as greater than any number.

    Returns:
        The named tuple `(values, indices)`. In both, the axis has size `k`.

    Raises:
        ValueError: If `k` is negative, or greater than the size of the axis.

    Example:
        >>> values, indices = ag.top_k([10, 30, 20], 2)
        >>> values.tolist(), indices.tolist()
        ([30, 20], [1, 2])
    """
    rows, count = _rows(x, axis), as_int(k, "k")
    if not 0 <= count <= rows.shape[-1]:
        raise ValueError(f"cannot take {count} elements from axis {axis} of the shape {shape_of(x)}")
    indices = first_in_order(rows, count, descending=True)
    return TopK(moveaxis(gather_last(rows, indices), -1, axis), moveaxis(indices, -1, axis))


def as_table(x: Any, sought: Any) -> Tensor:
    """`x` as a tensor in which to look for `sought`.

    Python floats get the dtype in which `==` would compare them with `sought`, and not the default float.
    """
    if isinstance(x, Array) or not own_dtype(x).is_inexact:
        return as_tensor(x)
    part = sought.dtype.part if isinstance(sought, Array) and sought.dtype.is_inexact else f64
    return as_tensor(x, part.complex if own_dtype(x).is_complex else part)


def precedes(a: Any, b: Any) -> Tensor:
    """`a < b`, but with NaN last."""
    ordered = less(a, b)
    return ordered | (isnan(b) & ~isnan(a)) if own_dtype(b).is_float else ordered


def binary_search(table: Tensor, shape: Shape, is_beyond: Callable[[Tensor], Tensor]) -> Tensor:
    """Binary searches of the sorted vector `table`, one for each element of a tensor of this shape.

    `is_beyond(probe)` tells whether each sought element lies after its probe. The result is the first index
    at which it does not. The steps are unrolled, so that they fuse into one kernel.
    """
    found: Value = ops.stretched(ops.index_constant(0), shape)
    remaining = table.size + 1  # how many answers are still possible, from `found` on
    while remaining > 1:
        step = remaining // 2
        probe = traced(ops.gather(as_value(table), found + (step - 1)))
        found = found + as_value(where(is_beyond(probe), step, 0))
        remaining -= step
    return traced(found)


@op
def searchsorted(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    side: Literal["left", "right"] = "left",
    sorter: ArrayLike | None = None,
) -> Tensor:
    """The int64 index at which each element of `x2` would be inserted to keep the vector `x1` sorted.

    Args:
        x1: A vector in ascending order, with any NaNs last.
        x2: The elements to look for, in any shape.
        side: Whether an element goes to the "left" or the "right" of those that equal it.
        sorter: If `x1` is not sorted, the indices that sort it.

    Example:
        >>> ag.searchsorted([10, 20, 30], [20, 25])
        Tensor([1, 2], dtype=int64)
    """
    if side not in ("left", "right"):
        raise ValueError(f"the side must be 'left' or 'right', not {side!r}")
    own_dtype(x2)  # raises if it is no operand
    table = as_table(x1, x2)
    if table.ndim != 1:
        raise ValueError(f"can only search a vector, not the shape {table.shape}")
    if sorter is not None:
        order = as_tensor(sorter)
        if order.shape != table.shape:
            raise ValueError(f"the sorter has the shape {order.shape}, and not {table.shape}")
        if order.size and not order.dtype.is_integer:
            raise TypeError(f"the sorter must hold integers, not {order.dtype}")
        table = gather_last(
            table, traced(checked_indices(order, table.size, "the sorter's index {} is out of bounds"))
        )
    return binary_search(
        table, shape_of(x2), lambda x: precedes(x, x2) if side == "left" else ~precedes(x2, x)
    )
