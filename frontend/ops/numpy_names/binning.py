"""Sorts elements into bins, and counts them: `histogram`, `bincount` and `digitize`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from agog.frontend.dispatch.counting import NeedsCountError, counting_op, known_elements, refuse_trace
from agog.frontend.dispatch.op import named_op, on_extents, op
from agog.frontend.dispatch.padded import Padded
from agog.frontend.dispatch.weak import Weak, is_int, pinned
from agog.frontend.ops.creation import arange, asarray, zeros
from agog.frontend.ops.extents.sizes import equal_size, sizes_of
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.comparisons import isfinite
from agog.frontend.ops.math.elementwise import clip, maximum, stop_gradient, where
from agog.frontend.ops.operands import as_integers, converted, dtype_of, rank_of, require_all
from agog.frontend.ops.promotion import (
    as_int,
    as_tensor,
    as_value,
    broadcast_value,
    floating,
    inexact,
    own_dtype,
    promote_types,
    shape_of,
)
from agog.frontend.ops.selection.sorting import binary_search, precedes, searchsorted
from agog.frontend.ops.shapes.joining import stack
from agog.frontend.tensor import Array, ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import DType, c128, f64, i32, i64
from agog.runtime.context import context


def _summing_dtype(dtype: DType) -> DType:
    """The dtype of a bin's total. A float32 sum would stop growing, and a narrow integer would wrap."""
    return c128 if dtype.is_complex else f64 if dtype.is_float else i64


def _comparable(x: Any, edges: Any) -> list[Tensor]:
    """Both in a dtype that holds them exactly, as far as NumPy's does. Python's floats count as float64."""
    dtype = dtype_of(x, edges)
    floating(dtype)
    is_exact = not dtype.is_inexact or all(
        isinstance(each, Array) and each.dtype is dtype for each in (x, edges)
    )
    return [as_tensor(each, dtype.wide if is_exact else f64) for each in (x, edges)]


@op
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Tensor:
    """The index `i` of each element's bin, such that `bins[i - 1] <= x < bins[i]`.

    With `right`, a bin holds its greater edge and not its lesser. The edges may also decrease.

    Raises:
        ValueError: If the edges neither increase nor decrease.

    Example:
        >>> ag.digitize([0.5, 1, 7], [1, 2])
        Tensor([0, 1, 2], dtype=int64)
    """
    values, edges = _comparable(x, bins)
    if edges.ndim != 1:
        raise ValueError(f"the bins must be a vector, not the shape {edges.shape}")
    rises = reductions.all(~precedes(edges[1:], edges[:-1]))
    require_all(rises | ~precedes(edges[:-1], edges[1:]), "the bins must increase or decrease")
    found = searchsorted(where(rises, edges, edges[::-1]), values, "left" if right else "right")
    return where(rises, found, edges.size - found)


@on_extents("composed")
@named_op("bincount")
def _bin_numbers(x: ArrayLike, weights: ArrayLike | None, minlength: int) -> Tensor:
    """Check the arguments of `bincount`, and return its elements as int64."""
    indices = as_integers(x, "the elements")
    if rank_of(indices) != 1 or (weights is not None and rank_of(weights) != 1):
        raise ValueError("the elements and the weights must be vectors")
    if weights is not None:
        equal_size(sizes_of(x)[0], sizes_of(weights)[0], "the sizes of the elements and the weights")
    if as_int(minlength, "minlength") < 0:
        raise ValueError(f"minlength cannot be negative: {minlength}")
    return indices


@named_op("bincount")
def _last_bin(x: ArrayLike, minlength: int) -> Tensor:
    if not (indices := _bin_numbers(x, None, minlength)).size:
        return as_tensor(minlength - 1, i64)
    require_all(reductions.min(indices) >= 0, "an element is negative")
    return maximum(reductions.max(indices), minlength - 1)


@on_extents("composed")
@named_op("bincount")
def _counts(x: ArrayLike, weights: ArrayLike | None, length: int, are_in_range: bool) -> Tensor:
    indices, dtype = _bin_numbers(x, weights, length), i64 if weights is None else inexact(dtype_of(weights))
    totals = zeros(length, wide := _summing_dtype(dtype))
    amounts = 1 if weights is None else converted(weights, wide)
    if are_in_range:  # Indexing would check them again, and store what it has checked.
        updates = broadcast_value(as_value(amounts, wide), indices.shape)
        totals = traced(ops.scatter(as_value(totals), updates, as_value(indices), accumulate=True))
        return converted(totals, dtype)
    require_all(indices >= 0, "an element is negative")
    require_all(
        indices < length, f"in a trace the result has minlength={length} bins, and an element is past them"
    )
    return converted(totals.at[indices].add(amounts), dtype)


def _known_length(x: Any, weights: Any) -> int:
    """In a trace, the number of bins for elements that do not depend on its inputs."""
    _bin_numbers(x, weights, 0)
    elements = None if type(x) is Padded else known_elements(x)
    if elements is None:
        refuse_trace("the result of bincount", "Pass the number of bins as minlength")
    assert elements is not None
    return max(int(elements.max()) + 1, 0) if elements.size else 0


def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2 and so on occurs in a vector of integers, or the sum of its `weights`.

    The result has `max(x) + 1` elements, or `minlength` if that is more. A trace cannot know `max(x)`, so
    there it has exactly `minlength`.

    Raises:
        ValueError: If an element is negative, or in a trace if one is not less than `minlength`.
        TraceError: If `x` is traced and there is no `minlength`.

    Example:
        >>> ag.bincount([0, 2, 2])
        Tensor([1, 0, 2], dtype=int64)
    """
    if context.trace is not None:
        return _counts(x, weights, minlength or _known_length(x, weights), False)
    x = x if type(x) is Tensor else asarray(x)
    return _counts(x, weights, int(_last_bin(x, minlength)) + 1, True)


def _limits(x: Tensor, range: Any) -> Tensor:
    """The first and the last edge, in the dtype in which NumPy would compute the others."""
    if range is not None:
        if shape_of(range) != (2,):
            raise ValueError(f"the range must be two numbers, not the shape {shape_of(range)}")
        is_typed = isinstance(range, Array) and range.dtype.is_float
        return as_tensor(range, range.dtype if is_typed else f64)
    if not x.size:
        return arange(2, dtype=f64)
    return as_tensor(stack([reductions.min(x), reductions.max(x)]), x.dtype if x.dtype.is_float else f64)


def _even_edges(x: Tensor, count: int, range: Any) -> Tensor:
    """The edges of equal bins. They are NumPy's bit for bit, since an element may lie right on one."""
    if count < 1:
        raise ValueError(f"the number of bins must be positive, not {count}")
    limits = _limits(x, range)
    require_all(
        isfinite(limits) & (limits[0] <= limits[1]), "the range must be finite, and must not decrease"
    )
    margin = as_tensor(limits[0] == limits[1], limits.dtype) / 2
    first, last = limits[0] - margin, limits[1] + margin
    numbers = arange(count + 1)
    edges = where(numbers == count, last, numbers * ((last - first) / count) + first)
    dtype = x.dtype if x.dtype.is_float else f64
    if isinstance(range, Array) and range.dtype.is_float:
        dtype = promote_types(dtype, range.dtype)
    edges = as_tensor(edges, dtype)
    require_all(edges[:-1] < edges[1:], f"the range is too narrow for {count} bins")
    return edges


def _even_bins(x: Tensor, edges: Tensor) -> Tensor:
    """The bin of each element in the range. Arithmetic finds it or a neighbour, and the edges decide."""
    count, (first, last) = edges.size - 1, (as_tensor(edges[at], f64) for at in (0, -1))

    def edge(at: Tensor) -> Tensor:
        return traced(ops.gather(as_value(edges), as_value(at)))

    place = (as_tensor(x, f64) - first) / (last - first) * count
    guess = as_tensor(as_tensor(clip(place, 0, count - 1), i32 if count <= i32.limits[1] else i64), i64)
    return guess - (x < edge(guess)) + ((x >= edge(guess + 1)) & (guess < count - 1))


def _edges(a: ArrayLike, bins: Any, range: Any) -> tuple[Tensor, Tensor, DType]:
    """The flattened elements and the edges, in one dtype; and the dtype in which to return the edges."""
    if isinstance(bins, str):
        raise ValueError(f"estimators such as {bins!r} are not supported: pass a number of bins, or edges")
    dtype = floating(own_dtype(a))
    if is_int(bins):
        x = as_tensor(a, None if isinstance(a, Array) else f64).reshape(-1)
        edges = _even_edges(x, pinned(bins) if isinstance(bins, Weak) else bins, range)
        return as_tensor(x, edges.dtype), edges, dtype
    if not shape_of(bins) and own_dtype(bins).is_integer:
        raise NeedsCountError
    x, edges = _comparable(a, bins)
    if edges.ndim != 1 or not edges.size:
        raise (ValueError if edges.ndim else TypeError)("the bins must be an int, or a vector of edges")
    require_all(~(edges[:-1] > edges[1:]), "the edges must not decrease")
    is_kept = isinstance(bins, Array) or not own_dtype(bins).is_inexact
    return x.reshape(-1), edges, own_dtype(bins) if is_kept else dtype


def _with_count(again: Callable[..., Any], a: Any, bins: Any, *rest: Any, **options: Any) -> Any:
    """For a number of bins that is a tensor, or one of NumPy's ints."""
    if (count := known_elements(bins)) is None:
        refuse_trace("a histogram", "Pass a Python int as the number of bins")
    assert count is not None
    return again(a, int(count), *rest, **options)


@counting_op(_with_count)
def histogram_bin_edges(
    a: ArrayLike, bins: ArrayLike = 10, range: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Tensor:
    """The edges that `histogram` would use. The weights make no difference.

    Example:
        >>> ag.histogram_bin_edges([0, 3], 2)
        Tensor([0. , 1.5, 3. ], dtype=float32)
    """
    return as_tensor(*_edges(a, bins, range)[1:])


@counting_op(_with_count)
def histogram(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: ArrayLike | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Tensor, Tensor]:
    """How many elements lie in each bin, and the edges of the bins.

    A bin holds its left edge, and the last one holds its right edge too. Other elements are left out.

    Args:
        a: Real numbers, of any shape.
        bins: A number of equal bins, or a vector of edges that do not decrease.
        range: The first and the last edge of equal bins. By default they are the least and greatest element.
        density: Whether to scale the result, so that its integral over the bins is 1.
        weights: What each element counts for, in the shape of `a`. The result has their dtype, and a gradient
            for them.

    Raises:
        ValueError: If the range is not finite, or the edges decrease.

    Example:
        >>> ag.histogram([0, 1, 1, 3], 2)
        (Tensor([3, 1], dtype=int64), Tensor([0. , 1.5, 3. ], dtype=float32))
    """
    x, edges, dtype = _edges(a, bins, range)
    if weights is not None and shape_of(weights) != shape_of(a):
        raise ValueError(f"the weights have the shape {shape_of(weights)}, and not {shape_of(a)}")
    count, fixed = edges.size - 1, stop_gradient(as_tensor(edges, edges.dtype.wide))
    x = stop_gradient(as_tensor(x, fixed.dtype))
    if is_int(bins):
        places = _even_bins(x, fixed)
    else:
        places = binary_search(fixed[1:-1], x.shape, lambda edge: edge <= x)
    places = where((x >= fixed[0]) & (x <= fixed[-1]), places, count)  # One more bin takes the rest.
    given = i64 if weights is None else own_dtype(weights)
    amounts = ops.stretched(as_value(1 if weights is None else weights, _summing_dtype(given)), shape_of(a))
    empty, amounts = as_value(zeros(count + 1, amounts.dtype)), ops.reshaped(amounts, x.shape)
    totals = traced(ops.scatter(empty, amounts, as_value(places), accumulate=True))[:count]
    if not density:
        return as_tensor(totals, given), as_tensor(edges, dtype)
    widths = as_tensor(edges[1:] - edges[:-1], f64)
    scaled = totals / widths / reductions.sum(totals)
    return as_tensor(scaled, inexact(dtype_of(a, weights, as_tensor(0, dtype)))), as_tensor(edges, dtype)
