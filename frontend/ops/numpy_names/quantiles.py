"""Medians, quantiles and percentiles. Each interpolates between two elements of given ranks.

NaN ranks last. So the forms that leave it out only count the numbers, and keep every shape static.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from agog.frontend.dispatch.op import op
from agog.frontend.ops.creation import full
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.comparisons import isnan
from agog.frontend.ops.math.elementwise import ceil, clip, floor, maximum, minimum, round, where
from agog.frontend.ops.operands import require_all, working_dtype
from agog.frontend.ops.promotion import as_axes, as_tensor, floating, own_dtype
from agog.frontend.ops.selection.sorting import gather_last, sort
from agog.frontend.ops.shapes.manipulation import broadcast_to, moveaxis
from agog.frontend.tensor import ArrayLike, Axes, Out, Tensor
from agog.ir import ops
from agog.ir.dtypes import f64, i64


def _plotted(alpha: float, beta: float) -> Callable[[Tensor, Tensor], Tensor]:
    """Hyndman and Fan (1996) define their continuous methods by these two numbers."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


# For each method: the rank of the quantile `q` among `n` sorted numbers, from 0. It may have a fraction.
_RANKS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "linear": lambda n, q: (n - 1) * q,
    "lower": lambda n, q: floor((n - 1) * q),
    "higher": lambda n, q: ceil((n - 1) * q),
    "nearest": lambda n, q: round((n - 1) * q),
    "midpoint": lambda n, q: (floor((n - 1) * q) + ceil((n - 1) * q)) / 2,
    "inverted_cdf": lambda n, q: ceil(n * q - 1),
    "averaged_inverted_cdf": lambda n, q: (ceil(n * q - 1) + floor(n * q)) / 2,
    "closest_observation": lambda n, q: round(n * q) - 1,
    "interpolated_inverted_cdf": _plotted(0, 1),
    "hazen": _plotted(1 / 2, 1 / 2),
    "weibull": _plotted(0, 0),
    "median_unbiased": _plotted(1 / 3, 1 / 3),
    "normal_unbiased": _plotted(3 / 8, 3 / 8),
}
_CHOOSE_AN_ELEMENT = "lower", "higher", "nearest", "inverted_cdf", "closest_observation"


def _quantiles(
    a: ArrayLike, q: Tensor | None, axis: Axes, method: str, keepdims: bool, skips_nan: bool
) -> Tensor:
    """With no `q`, the median."""
    if method not in _RANKS:
        raise ValueError(f"there is no method {method!r}; the methods are {', '.join(_RANKS)}")
    x, rounded = as_tensor(a), floating(own_dtype(a))
    dtype, axes = x.dtype if method in _CHOOSE_AN_ELEMENT else rounded, as_axes(axis, x.ndim)
    rows = moveaxis(x, axes, tuple(range(-len(axes), 0)))
    batch, size = rows.shape[: x.ndim - len(axes)], math.prod(x.shape[each] for each in axes)
    fractions = as_tensor(0.5, f64) if q is None else q
    shape = fractions.shape + (ops.with_unit_axes(x.shape, axes) if keepdims else batch)
    if not size and (q is None or skips_nan):
        return full(shape, math.nan, rounded)
    if not size:
        raise IndexError(f"there are no elements along axis {axis} of the shape {x.shape}")
    rows = rows.reshape(*batch, size)
    count = reductions.sum(~isnan(rows), -1, dtype=f64, keepdims=True)
    last = maximum(count - 1, 0)
    rank = clip(_RANKS[method](count, fractions.reshape(-1)), 0, None)
    rank = broadcast_to(where(rank > last, last, rank), (*batch, fractions.size))
    is_valid = count > 0 if skips_nan else count == size
    ordered, below = sort(rows), as_tensor(floor(rank), i64)
    low, high = (gather_last(ordered, at) for at in (below, minimum(below + 1, as_tensor(last, i64))))
    if method not in _CHOOSE_AN_ELEMENT:
        wide = working_dtype(x.dtype)
        low, high = (where(is_valid, as_tensor(each, wide), 0) for each in (low, high))
        share = as_tensor(rank - floor(rank), wide)
        if q is None:
            low = where(share == 0, low, (low + high) / 2)
        else:  # Measured from the nearer end, so that it is exact at both.
            low = where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
    found = where(is_valid, low, math.nan) if x.dtype.is_float else low
    return as_tensor(moveaxis(found, -1, 0).reshape(shape), dtype)


def _fractions(q: ArrayLike, whole: int) -> Tensor:
    given = as_tensor(q, f64)
    require_all((given >= 0) & (given <= whole), f"q must be in the range from 0 to {whole}")
    return given / whole


@op
def median(
    a: ArrayLike, axis: Axes = None, out: Out = None, overwrite_input: bool = False, keepdims: bool = False
) -> Tensor:
    """The middle element along some axes, or the mean of the middle two. It is NaN if any element is.

    `overwrite_input` has no effect.

    Example:
        >>> ag.median([4, 1, 3, 2])
        Tensor(2.5, dtype=float32)
    """
    return _quantiles(a, None, axis, "linear", keepdims, skips_nan=False)


@op
def nanmedian(
    a: ArrayLike, axis: Axes = None, out: Out = None, overwrite_input: bool = False, keepdims: bool = False
) -> Tensor:
    """As `median`, of the elements that are not NaN.

    Example:
        >>> ag.nanmedian([4.0, ag.nan, 2.0])
        Tensor(3., dtype=float32)
    """
    return _quantiles(a, None, axis, "linear", keepdims, skips_nan=True)


@op
def quantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: Out = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Tensor:
    """The values below which the fractions `q` of the elements lie, along some axes.

    Args:
        a: Real numbers. A NaN among them gives NaN.
        q: A number from 0 to 1, or a tensor of them, whose axes come first in the result.
        axis: An axis, a tuple of axes, or None for all of them.
        out: A tensor or a Variable to which the result is written.
        overwrite_input: It has no effect.
        method: What to give for a quantile between two elements: "linear", "lower", "higher", "nearest",
            "midpoint", or another of NumPy's methods.
        keepdims: Whether the reduced axes stay in the result, with size 1.

    Example:
        >>> ag.quantile([1, 2, 3], [0.25, 1])
        Tensor([1.5, 3. ], dtype=float32)
    """
    return _quantiles(a, _fractions(q, 1), axis, method, keepdims, skips_nan=False)


@op
def nanquantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: Out = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Tensor:
    """As `quantile`, of the elements that are not NaN.

    Example:
        >>> ag.nanquantile([1.0, ag.nan, 3.0], 0.25)
        Tensor(1.5, dtype=float32)
    """
    return _quantiles(a, _fractions(q, 1), axis, method, keepdims, skips_nan=True)


@op
def percentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: Out = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Tensor:
    """As `quantile`, with `q` from 0 to 100.

    Example:
        >>> ag.percentile([1, 2, 3], 25)
        Tensor(1.5, dtype=float32)
    """
    return _quantiles(a, _fractions(q, 100), axis, method, keepdims, skips_nan=False)


@op
def nanpercentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: Out = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Tensor:
    """As `percentile`, of the elements that are not NaN.

    Example:
        >>> ag.nanpercentile([1.0, ag.nan, 3.0], 25)
        Tensor(1.5, dtype=float32)
    """
    return _quantiles(a, _fractions(q, 100), axis, method, keepdims, skips_nan=True)
