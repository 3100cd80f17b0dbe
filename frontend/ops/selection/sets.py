"""Set operations: the `unique_*` functions and `isin`.

Elements are compared with `==`, so no two NaNs are the same, and 0.0 and -0.0 are. The `unique_*` functions
sort, and find the runs of equal elements. Their shapes depend on data, so their bodies only raise
`NeedsCountError`, and `_unique` does the work (dispatch/counting.py).
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

from agog.frontend.dispatch.counting import NeedsCountError, counting_op, refuse_trace
from agog.frontend.dispatch.op import named_op, op
from agog.frontend.dispatch.weak import is_int
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.comparisons import equal, not_equal
from agog.frontend.ops.math.complexes import imag, real
from agog.frontend.ops.math.cumulative import cumulative_sum
from agog.frontend.ops.math.elementwise import minimum, where
from agog.frontend.ops.promotion import as_tensor, as_value, own_dtype, shape_of
from agog.frontend.ops.selection.masks import true_first_and_count
from agog.frontend.ops.selection.sorting import (
    as_table,
    binary_search,
    gather_last,
    precedes,
    sort,
    stable_order,
)
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import boolean, i64, u64
from agog.ir.types import TensorType
from agog.passes.control_builders import emit_cond

_MAX_LINEAR_SEARCH = 32  # Up to this many elements, comparing with each is faster than a search.
_MANY = 1 << 14  # Fewer searches take too little time to be worth a branch.


class UniqueAll(NamedTuple):
    """The result of `unique_all`."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    """The result of `unique_counts`."""

    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    """The result of `unique_inverse`."""

    values: Tensor
    inverse_indices: Tensor


def _order(x: Tensor) -> Tensor:
    """The indices that sort a vector. Complex numbers go by their real parts, and then by their imaginary."""
    if not x.dtype.is_complex:
        return stable_order(x)
    minor = stable_order(imag(x))
    return gather_last(minor, stable_order(gather_last(real(x), minor)))


def _precedes(a: Tensor, b: Any) -> Tensor:
    if not (a.dtype.is_complex or own_dtype(b).is_complex):
        return precedes(a, b)
    b = as_table(b, a)
    return where(real(a) == real(b), precedes(imag(a), imag(b)), precedes(real(a), real(b)))


def _sorted(x: Tensor) -> Tensor:
    return gather_last(x, _order(x)) if x.dtype.is_complex else sort(x)


@named_op("unique")
def _runs(x: ArrayLike, is_indexed: bool) -> tuple[Tensor, ...]:
    """Sort the flattened `x`, and find its runs of equal elements.

    Returns the number of runs, a vector that begins with the indices of their starts, and the sorted `x`.
    If `is_indexed`, it also returns the indices that sort it, and whether each element starts a run.
    """
    elements = as_tensor(x).reshape(-1)
    order, index = _order(elements), traced(ops.positions(elements.shape, 0))
    ordered = gather_last(elements, order) if is_indexed else _sorted(elements)
    is_start = (index == 0) | (ordered != gather_last(ordered, index - 1))
    starts, count = true_first_and_count(as_value(is_start))
    return count, starts, ordered, *([order, is_start] if is_indexed else [])


@named_op("unique")
def _values_and_counts(starts: ArrayLike, ordered: ArrayLike, count: int) -> UniqueCounts:
    """From the results of `_runs`, now that the count is static."""
    elements, first, run = as_tensor(ordered), as_tensor(starts)[:count], traced(ops.positions((count,), 0))
    ends = where(run == count - 1, elements.size, gather_last(first, run + 1))
    return UniqueCounts(gather_last(elements, first), ends - first)


@named_op("unique")
def _indices(
    x: ArrayLike, starts: ArrayLike, order: ArrayLike, is_start: ArrayLike, count: int
) -> tuple[Tensor, Tensor]:
    """Where each distinct element first occurs, and which of them each element is."""
    numbers = as_value(cumulative_sum(is_start) - 1)
    inverse = ops.scatter(ops.zeros_like(numbers), numbers, as_value(order), accumulate=False)
    return gather_last(as_tensor(order), as_tensor(starts)[:count]), traced(inverse).reshape(shape_of(x))


def _unique(result: Any, _: object, x: Any, /) -> Any:
    """Run the ops, and read the count in between. `result` is the type to return; None means values."""
    refuse_trace(
        "the distinct elements", "Keep the shape: s = ag.sort(x); ag.where(s[1:] != s[:-1], s[1:], 0)"
    )
    count, starts, ordered, *indexed = _runs(x, result in (UniqueAll, UniqueInverse))
    found = _values_and_counts(starts, ordered, int(count))
    if not indexed:
        return found if result else found.values
    indices, inverse = _indices(x, starts, indexed[0], indexed[1], int(count))
    whole = UniqueAll(found.values, indices, inverse, found.counts)
    return result(*[getattr(whole, field) for field in result._fields])


@counting_op(functools.partial(_unique, UniqueAll))
def unique_all(x: ArrayLike, /) -> UniqueAll:
    """The distinct elements of `x`, with where and how often they occur. See `unique_values`.

    Returns:
        A named tuple. `values` has the distinct elements in ascending order, `indices` the first index of
        each in the flattened `x`, and `counts` how often each occurs. `values[inverse_indices]` is `x`.

    Example:
        >>> found = ag.unique_all([30, 10, 30])
        >>> [part.tolist() for part in found]
        [[10, 30], [1, 0], [1, 0, 1], [1, 2]]
    """
    raise NeedsCountError


@counting_op(functools.partial(_unique, UniqueCounts))
def unique_counts(x: ArrayLike, /) -> UniqueCounts:
    """The distinct elements of `x`, and how often each occurs. See `unique_values`.

    Returns:
        The named tuple `(values, counts)`.

    Example:
        >>> values, counts = ag.unique_counts([30, 10, 30])
        >>> values.tolist(), counts.tolist()
        ([10, 30], [1, 2])
    """
    raise NeedsCountError


@counting_op(functools.partial(_unique, UniqueInverse))
def unique_inverse(x: ArrayLike, /) -> UniqueInverse:
    """The distinct elements of `x`, and the indices that rebuild `x` from them. See `unique_values`.

    Returns:
        The named tuple `(values, inverse_indices)`, where `values[inverse_indices]` is `x`.

    Example:
        >>> values, inverse = ag.unique_inverse([30, 10, 30])
        >>> values.tolist(), inverse.tolist()
        ([10, 30], [1, 0, 1])
    """
    raise NeedsCountError


@counting_op(functools.partial(_unique, None))
def unique_values(x: ArrayLike, /) -> Tensor:
    """The distinct elements of `x`, as a vector in ascending order.

    Every NaN is distinct, whereas `np.unique` merges them.

    Raises:
        TraceError: In a trace, since the shape of the result depends on data. So do the other `unique_*`
            functions.

    Example:
        >>> ag.unique_values([30, 10, 30])
        Tensor([10, 30], dtype=int64)
    """
    raise NeedsCountError


@op
def isin(x1: ArrayLike, x2: ArrayLike, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` equals some element of `x2`, or with `invert` whether it equals none.

    The result has the shape of `x1`. NaN equals nothing.

    Example:
        >>> ag.isin([1, 2, 3], [3, 1])
        Tensor([ True, False,  True], dtype=bool)
    """
    own_dtype(x1)  # raises if it is no operand
    if is_int(x2):  # A Python int may fit no dtype, which `equal` can handle.
        return not_equal(x1, x2) if invert else equal(x1, x2)
    table, shape = as_table(x2, x1).reshape(-1), shape_of(x1)
    if table.size <= _MAX_LINEAR_SEARCH:
        found = reductions.any(equal(table.reshape(table.size, *[1] * len(shape)), x1), 0)
    elif (
        all(x.is_integer and x is not u64 for x in (table.dtype, own_dtype(x1))) and math.prod(shape) >= _MANY
    ):
        found = _looked_up(table, as_tensor(x1))
    else:
        found = _searched(table, x1)
    return ~found if invert else found


def _searched(table: Tensor, sought: ArrayLike) -> Tensor:
    ordered = _sorted(table)
    index = binary_search(ordered, shape_of(sought), lambda probe: _precedes(probe, sought))
    return equal(gather_last(ordered, index), sought)


def _looked_up(table: Tensor, sought: Tensor) -> Tensor:
    """If the table's integers lie close together, a flag for each one in their range replaces the search."""
    least, span = as_tensor(reductions.min(table), i64), table.size + sought.size

    def offsets(x: Tensor) -> Value:
        """Where the flags of these integers are. The last flag is never set, and serves all others."""
        return as_value(minimum(as_tensor(as_tensor(x, i64) - least, u64), span), i64)

    def by_flags() -> list[Value]:
        unset = ops.constant(type=TensorType(boolean, (span + 1,)), value=False)
        ones = ops.constant(type=TensorType(boolean, table.shape), value=True)
        return [ops.gather(ops.scatter(unset, ones, offsets(table), accumulate=False), offsets(sought))]

    is_close = as_value(traced(offsets(reductions.max(table))) < span)
    return traced(emit_cond(is_close, by_flags, lambda: [as_value(_searched(table, sought))])[0])
