"""Reductions that leave out NaN. Each puts a harmless number in its place, which gets a gradient of 0."""

from __future__ import annotations

import math
from collections.abc import Callable

from agog.frontend.conversion import as_dtype
from agog.frontend.ops.math import cumulative, reductions
from agog.frontend.ops.math.comparisons import isnan
from agog.frontend.ops.math.complexes import conj, real
from agog.frontend.ops.math.elementwise import where, with_kink
from agog.frontend.ops.operands import (
    composed_op,
    converted,
    dtype_of,
    elementwise_op,
    require_all,
    working_dtype,
)
from agog.frontend.ops.promotion import inexact
from agog.frontend.tensor import ArrayLike, Axes, DTypeLike, Out, Tensor
from agog.ir.dtypes import DType


def _filled(a: ArrayLike, number: float) -> Tensor:
    return where(isnan(a), number, a) if dtype_of(a).is_inexact else converted(a)


@composed_op
def nansum(
    a: ArrayLike, axis: Axes = None, dtype: DTypeLike | None = None, out: Out = None, keepdims: bool = False
) -> Tensor:
    """As `sum`, with NaN counted as 0.

    Example:
        >>> ag.nansum([1.0, ag.nan, 2.0])
        Tensor(3., dtype=float32)
    """
    return reductions.sum(_filled(a, 0), axis, dtype=dtype, keepdims=keepdims)


@composed_op
def nanprod(
    a: ArrayLike, axis: Axes = None, dtype: DTypeLike | None = None, out: Out = None, keepdims: bool = False
) -> Tensor:
    """As `prod`, with NaN counted as 1.

    Example:
        >>> ag.nanprod([3.0, ag.nan, 2.0])
        Tensor(6., dtype=float32)
    """
    return reductions.prod(_filled(a, 1), axis, dtype=dtype, keepdims=keepdims)


@composed_op
def nancumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Out = None
) -> Tensor:
    """As `cumsum`, with NaN counted as 0.

    Example:
        >>> ag.nancumsum([1.0, ag.nan, 2.0])
        Tensor([1., 1., 3.], dtype=float32)
    """
    return cumulative.cumsum(_filled(a, 0), axis, dtype)


@composed_op
def nancumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Out = None
) -> Tensor:
    """As `cumprod`, with NaN counted as 1.

    Example:
        >>> ag.nancumprod([3.0, ag.nan, 2.0])
        Tensor([3., 3., 6.], dtype=float32)
    """
    return cumulative.cumprod(_filled(a, 1), axis, dtype)


def _extreme(find: Callable[..., Tensor], a: ArrayLike, loser: float, axis: Axes, keepdims: bool) -> Tensor:
    found = find(_filled(a, loser), axis, keepdims=keepdims)
    if not found.dtype.is_inexact:
        return found
    return where(reductions.all(isnan(a), axis, keepdims=keepdims), math.nan, found)


@composed_op
def nanmax(a: ArrayLike, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Tensor:
    """As `max`, of the elements that are not NaN. If all are, the result is NaN.

    Example:
        >>> ag.nanmax([1.0, ag.nan, 2.0])
        Tensor(2., dtype=float32)
    """
    return _extreme(reductions.max, a, -math.inf, axis, keepdims)


@composed_op
def nanmin(a: ArrayLike, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Tensor:
    """As `min`, of the elements that are not NaN. If all are, the result is NaN.

    Example:
        >>> ag.nanmin([1.0, ag.nan, 2.0])
        Tensor(1., dtype=float32)
    """
    return _extreme(reductions.min, a, math.inf, axis, keepdims)


def _index(
    find: Callable[..., Tensor], a: ArrayLike, loser: float, axis: int | None, keepdims: bool
) -> Tensor:
    found = find(_filled(a, loser), axis, keepdims=keepdims)
    if dtype_of(a).is_inexact:
        require_all(reductions.any(~isnan(a), axis), "all the elements to choose from are NaN")
    return found


@composed_op
def nanargmax(a: ArrayLike, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> Tensor:
    """As `argmax`, with NaN counted as -inf.

    Raises:
        ValueError: If all the elements along the axis are NaN.

    Example:
        >>> ag.nanargmax([1.0, ag.nan, 2.0])
        Tensor(2, dtype=int64)
    """
    return _index(reductions.argmax, a, -math.inf, axis, keepdims)


@composed_op
def nanargmin(a: ArrayLike, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> Tensor:
    """As `argmin`, with NaN counted as inf.

    Raises:
        ValueError: If all the elements along the axis are NaN.

    Example:
        >>> ag.nanargmin([ag.nan, 1.0, 2.0])
        Tensor(1, dtype=int64)
    """
    return _index(reductions.argmin, a, math.inf, axis, keepdims)


def _result_dtype(a: ArrayLike, dtype: DTypeLike | None) -> DType:
    if not (chosen := inexact(dtype_of(a)) if dtype is None else as_dtype(dtype)).is_inexact:
        raise TypeError(f"the dtype must be a float or a complex one, not {chosen}")
    return chosen


def _widened(a: ArrayLike, dtype: DTypeLike | None) -> Tensor:
    return converted(a, working_dtype(dtype_of(a) if dtype is None else _result_dtype(a, dtype)))


def _per_number(terms: Tensor, x: Tensor, axis: Axes, keepdims: bool, ddof: float = 0) -> Tensor:
    """The sum of the terms, over the count of numbers in `x` less `ddof`. NaN unless that is positive."""
    count = converted(reductions.sum(~isnan(x), axis, keepdims=keepdims), x.dtype.part) - ddof
    total = reductions.sum(terms, axis, keepdims=keepdims)
    return where(count > 0, total / where(count > 0, count, 1), math.nan)


@composed_op
def nanmean(
    a: ArrayLike, axis: Axes = None, dtype: DTypeLike | None = None, out: Out = None, keepdims: bool = False
) -> Tensor:
    """As `mean`, of the elements that are not NaN. If all are, the result is NaN.

    Example:
        >>> ag.nanmean([1.0, ag.nan, 2.0])
        Tensor(1.5, dtype=float32)
    """
    x = _widened(a, dtype)
    return converted(_per_number(_filled(x, 0), x, axis, keepdims), _result_dtype(a, dtype))


def _variance(x: Tensor, axis: Axes, ddof: float, keepdims: bool) -> Tensor:
    deviation = where(isnan(x), 0, x - nanmean(x, axis, keepdims=True))
    return _per_number(real(deviation * conj(deviation)), x, axis, keepdims, ddof)


@composed_op
def nanvar(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float = 0,
) -> Tensor:
    """As `var`, of the elements that are not NaN.

    Example:
        >>> ag.nanvar([1.0, ag.nan, 5.0])
        Tensor(4., dtype=float32)
    """
    found = _variance(_widened(a, dtype), axis, reductions.correction_of(correction, ddof), keepdims)
    return converted(found, _result_dtype(a, dtype).part)


@composed_op
def nanstd(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float = 0,
) -> Tensor:
    """As `std`, of the elements that are not NaN. Where it is 0 its gradient is 0.

    Example:
        >>> ag.nanstd([1.0, ag.nan, 5.0])
        Tensor(2., dtype=float32)
    """
    x, freedom = _widened(a, dtype), reductions.correction_of(correction, ddof)
    x = _kinked(x, _variance(x, axis, freedom, True) == 0)
    return converted(_root(_variance(x, axis, freedom, keepdims)), _result_dtype(a, dtype).part)


@elementwise_op
def _kinked(x: ArrayLike, at_zero: ArrayLike) -> Tensor:
    return with_kink(converted(x), converted(at_zero))


@elementwise_op
def _root(variance: ArrayLike) -> Tensor:
    return reductions.root_of_variance(converted(variance))
