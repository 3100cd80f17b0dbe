"""Where the true elements of a mask are."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from agog.frontend.conversion import from_literal
from agog.frontend.dispatch.counting import NeedsCountError, counting_op, known_elements, refuse_trace
from agog.frontend.dispatch.op import named_op
from agog.frontend.ops.promotion import as_tensor, as_value, own_dtype, shape_of
from agog.frontend.tensor import Array, ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import boolean, i64
from agog.ir.types import Shape, dense_strides
from agog.runtime.context import context

KEEP_THE_SHAPE = "Keep the shape with ag.where(mask, x, 0), as in ag.sum(ag.where(mask, x, 0))"


def true_first(flags: Value) -> tuple[Tensor, Tensor]:
    """The positions of a vector of bools, those of the true ones first; and how many are true."""
    ones, places = ops.convert(flags, dtype=i64), ops.positions(flags.shape, 0)
    totals, count = ops.cumulative_sum(ones, axis=0, reverse=False), ops.reduce_sum(ones, axes=(0,))
    # The false ones get places of their own too, so that no two writes meet.
    targets = ops.select(flags, totals - 1, ops.stretched(count, flags.shape) + places - totals)
    return traced(ops.scatter(ops.zeros_like(places), places, targets, accumulate=False)), traced(count)


@named_op("nonzero")
def _true_first(mask: ArrayLike) -> tuple[Tensor, Tensor]:
    return true_first(ops.reshaped(as_value(mask, boolean), (math.prod(shape_of(mask)),)))


def find_true(mask: Any, what: str) -> tuple[Tensor, int, Shape]:
    """A vector that starts with the row-major positions of the true elements, their number, and the shape
    of the mask."""
    if isinstance(mask, Array) and context.trace is None:
        places, count = _true_first(mask)
        return places, int(count), mask.shape
    elements = known_elements(mask)
    if elements is None:
        refuse_trace(what, KEEP_THE_SHAPE)
    assert elements is not None
    found = np.flatnonzero(elements).astype(np.int64, copy=False)
    return from_literal(found), len(found), elements.shape


@named_op("nonzero")
def _coordinates(places: ArrayLike, count: int, shape: Shape) -> tuple[Tensor, ...]:
    chosen = as_tensor(places)[:count]
    steps = dense_strides(shape)
    if len(shape) == 1:
        return (traced(ops.copy(as_value(chosen))),)  # A view would keep all the places alive.
    return tuple([chosen // step % size for step, size in zip(steps, shape, strict=True)])


def _nonzero(_: object, x: Any, /) -> tuple[Tensor, ...]:
    return _coordinates(*find_true(x, "the result of nonzero, or of where with one argument,"))


@counting_op(_nonzero)
def nonzero(x: ArrayLike, /) -> tuple[Tensor, ...]:
    """For each axis, the indices of the elements that are not zero, in row-major order.

    Their number depends on the data, so `x` cannot be traced.
    """
    own_dtype(x)
    if not shape_of(x):
        raise ValueError("needs at least one axis: reshape it to (1,)")
    raise NeedsCountError
