"""Turns a mask of bools into the indices of its true elements, for `nonzero`, `x[mask]` and `unique_*`.

How many there are depends on data, but every shape in the IR is static. So one op of fixed shape moves the
true indices to the front and counts them, Python reads the count, and a second op takes that many
(dispatch/counting.py). Where a trace cannot know the mask, the count stays a tensor (dispatch/padded.py).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agog.frontend.conversion import from_literal
from agog.frontend.dispatch.counting import NeedsCountError, counting_op, known_elements
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.op import named_op
from agog.frontend.dispatch.padded import Padded
from agog.frontend.ops.promotion import as_tensor, as_value, own_dtype, shape_of
from agog.frontend.tensor import Array, ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import boolean, i64
from agog.ir.types import Shape, index_dtype
from agog.runtime.context import context


def true_first_and_count(flags: Value) -> tuple[Tensor, Tensor]:
    """A stable partition of the indices of a vector of bools, the true ones first; and how many are true."""
    count = ops.reduce_sum(ops.convert(flags, dtype=index_dtype(flags.type.size)), axes=(0,))
    return traced(ops.true_first(flags)), as_tensor(traced(count), i64)


@named_op("nonzero")
def indices_and_count(mask: ArrayLike) -> tuple[Tensor, Tensor]:
    return true_first_and_count(ops.reshaped(as_value(mask, boolean), (math.prod(shape_of(mask)),)))


def is_unknown(mask: Any) -> bool:
    """Whether the elements of a mask depend on the inputs of the open trace."""
    return context.trace is not None and known_elements(mask) is None


def as_padded(mask: Any) -> Padded:
    """The mask as a `Padded` with no extents, which sends an op to its rule for run-time lengths."""
    with context.scope({"is_muted": True}):
        tensor = library.asarray(mask)
    return Padded(tensor, tensor.shape)


def find_true(mask: Any) -> tuple[Tensor, int, Shape]:
    """A vector that starts with the flat indices of a mask's true elements; their number; and its shape.

    In a trace the mask's elements must be known.
    """
    if isinstance(mask, Array) and context.trace is None:
        indices, count = indices_and_count(mask)
        return indices, int(count), mask._spec.shape
    elements = known_elements(mask)
    assert elements is not None
    found = np.flatnonzero(elements).astype(np.int64, copy=False)
    return from_literal(found), len(found), elements.shape


@named_op("nonzero")
def _coordinates(indices: ArrayLike, count: int, shape: Shape) -> tuple[Tensor, ...]:
    chosen = as_tensor(indices)[:count]
    if len(shape) == 1:
        return (traced(ops.copy(as_value(chosen))),)  # A view would keep the whole vector alive.
    return unravelled(chosen, shape)


def unravelled(flat: Tensor, shape: Shape) -> tuple[Tensor, ...]:
    """The coordinates of flat, row-major indices, which must be within the shape."""
    rest, found = as_tensor(flat, i64), list[Tensor]()
    for size in shape[:0:-1]:
        quotient = as_tensor(as_tensor(rest, index_dtype(math.prod(shape))) // size, i64)
        rest, found = quotient, [rest - quotient * size, *found]
    return (rest, *found)[: len(shape)]


def _nonzero(again: Callable[[Any], tuple[Tensor, ...]], x: Any, /) -> tuple[Tensor, ...]:
    return again(as_padded(x)) if is_unknown(x) else _coordinates(*find_true(x))


@counting_op(_nonzero)
def nonzero(x: ArrayLike, /) -> tuple[Tensor, ...]:
    """The indices of the elements that are not 0, in row-major order: a tuple of one vector for each axis.

    In a staged function their length is known only at run time, as that of `x[mask]` is.

    Raises:
        ValueError: If `x` is a scalar.

    Example:
        >>> ag.nonzero([[0, 7], [8, 9]])
        (Tensor([0, 1, 1], dtype=int64), Tensor([1, 0, 1], dtype=int64))
    """
    own_dtype(x)  # raises if it is no operand
    if not shape_of(x):
        raise ValueError("needs at least one axis: reshape it to (1,)")
    raise NeedsCountError
