"""Tensors as sets of elements. These go by `==`: no two NaNs are the same, and the two zeros are."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from agog.frontend.dispatch.counting import NeedsCountError, counting_op, refuse_trace
from agog.frontend.dispatch.op import named_op, op
from agog.frontend.dispatch.weak import is_int
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.complexes import imag, real
from agog.frontend.ops.math.cumulative import cumulative_sum
from agog.frontend.ops.math.elementwise import equal, not_equal, where
from agog.frontend.ops.promotion import as_tensor, as_value, own_dtype, shape_of
from agog.frontend.ops.selection.masks import true_first
from agog.frontend.ops.selection.sorting import as_table, bisected, order_of, picked, precedes
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops

_FEW = 32  # Up to this many elements, comparing with each is faster than a search.


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _order(x: Tensor) -> Tensor:
    """Complex numbers go by their real parts, and then by their imaginary ones."""
    if not x.dtype.is_complex:
        return order_of(x)
    minor = order_of(imag(x))
    return picked(minor, order_of(picked(real(x), minor)))


def _precedes(a: Tensor, b: Any) -> Tensor:
    if not (a.dtype.is_complex or own_dtype(b).is_complex):
        return precedes(a, b)
    b = as_table(b, a)
    return where(real(a) == real(b), precedes(imag(a), imag(b)), precedes(real(a), real(b)))


@named_op("unique")
def _runs(x: ArrayLike) -> tuple[Tensor, ...]:
    """The order that sorts `x`; which of the sorted elements start a run of equals; and as `true_first`."""
    elements = as_tensor(x).reshape(-1)
    order, places = _order(elements), traced(ops.positions(elements.shape, 0))
    ordered = picked(elements, order)
    is_start = (places == 0) | (ordered != picked(ordered, places - 1))
    return order, is_start, *true_first(as_value(is_start))


@named_op("unique")
def _describe_runs(
    x: ArrayLike,
    order: ArrayLike,
    is_start: ArrayLike,
    starts: ArrayLike,
    count: int,
    fields: tuple[str, ...],
) -> tuple[Tensor, ...]:
    tensor, first, run = as_tensor(x), as_tensor(starts)[:count], traced(ops.positions((count,), 0))
    indices, numbers = picked(as_tensor(order), first), as_value(cumulative_sum(is_start) - 1)
    inverse = ops.scatter(ops.zeros_like(numbers), numbers, as_value(order), accumulate=False)
    found = UniqueAll(
        picked(tensor.reshape(-1), indices),
        indices,
        traced(inverse).reshape(tensor.shape),
        where(run == count - 1, tensor.size, picked(first, run + 1)) - first,
    )
    return tuple([getattr(found, field) for field in fields])


def _unique(result: Any, _: object, x: Any, /) -> Any:
    refuse_trace(
        "the distinct elements", "Keep the shape: s = ag.sort(x); ag.where(s[1:] != s[:-1], s[1:], 0)"
    )
    order, is_start, starts, count = _runs(x)
    fields = ("values",) if result is None else result._fields
    parts = _describe_runs(x, order, is_start, starts, int(count), fields)
    return parts[0] if result is None else result(*parts)


@counting_op(functools.partial(_unique, UniqueAll))
def unique_all(x: ArrayLike, /) -> UniqueAll:
    """The distinct elements in ascending order, the row-major index at which each first occurs, the indices
    that make `x` from them, and how often each occurs. It cannot be traced."""
    raise NeedsCountError


@counting_op(functools.partial(_unique, UniqueCounts))
def unique_counts(x: ArrayLike, /) -> UniqueCounts:
    """The distinct elements in ascending order, and how often each occurs. It cannot be traced."""
    raise NeedsCountError


@counting_op(functools.partial(_unique, UniqueInverse))
def unique_inverse(x: ArrayLike, /) -> UniqueInverse:
    """The distinct elements in ascending order, and the indices that make `x` from them. It cannot be
    traced."""
    raise NeedsCountError


@counting_op(functools.partial(_unique, None))
def unique_values(x: ArrayLike, /) -> Tensor:
    """The distinct elements in ascending order. It cannot be traced."""
    raise NeedsCountError


@op
def isin(x1: ArrayLike, x2: ArrayLike, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` equals any element of `x2`; or with `invert`, none."""
    own_dtype(x1)
    if is_int(x2):  # It may lie beyond every dtype.
        return not_equal(x1, x2) if invert else equal(x1, x2)
    table, shape = as_table(x2, x1).reshape(-1), shape_of(x1)
    if table.size <= _FEW:
        found = reductions.any(equal(table.reshape(table.size, *[1] * len(shape)), x1), 0)
    else:
        table = picked(table, _order(table))
        places = bisected(table, shape, lambda probe: _precedes(probe, x1))
        found = equal(traced(ops.gather(as_value(table), as_value(places))), x1)
    return ~found if invert else found
