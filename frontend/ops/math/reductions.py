"""Reductions over axes: sums, extrema and statistics.

The IR has four reduction primitives: sum, product, maximum and minimum. Every op here is built from those and
elementwise ops, which fuse into them. `argmax`, for one, is the minimum of the indices at which the maximum
occurs.
"""

from __future__ import annotations

import math
from typing import Any

from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.op import op
from agog.frontend.ops.math.comparisons import isinf
from agog.frontend.ops.math.complexes import conj, real
from agog.frontend.ops.math.elementwise import sqrt, stop_gradient, where, with_gradient_of, with_kink
from agog.frontend.ops.math.transcendental import exp, log, log1p
from agog.frontend.ops.promotion import (
    as_axes,
    as_axis,
    as_tensor,
    as_value,
    as_wide_floats,
    floating,
    inexact,
    own_dtype,
)
from agog.frontend.tensor import ArrayLike, Axes, DTypeLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import DType, boolean, c128, f64, i32, i64, u64
from agog.ir.types import dense_strides, index_dtype


def reduce(primitive: ops.Reduction, value: Value, axis: Any, keepdims: bool) -> Tensor:
    """Emit a reduction primitive, given `axis` and `keepdims` as the user passed them."""
    axes = tuple(sorted(as_axes(axis, len(value.shape))))
    result = primitive(value, axes=axes)
    return traced(ops.reshaped(result, ops.with_unit_axes(value.shape, axes)) if keepdims else result)


def _count(x: Tensor | Value, axis: Axes) -> int:
    return math.prod(x.shape[each] for each in as_axes(axis, len(x.shape)))


def _nonempty(x: ArrayLike, axis: Axes) -> Value:
    value = as_value(x)
    if not _count(value, axis):
        raise ValueError(f"there are no elements to choose from along axis {axis} of shape {value.shape}")
    return value


def as_accumulator(x: ArrayLike, dtype: DTypeLike | None) -> Value:
    """`x` in the dtype of its sum or product: `dtype` if given, else 64 bits for integers and bools."""
    own = own_dtype(x)
    wide: DType = (
        as_dtype(dtype) if dtype is not None else own if own.is_inexact else u64 if own.kind == "u" else i64
    )
    if wide is boolean:
        raise TypeError("cannot accumulate in bool: use ag.any or ag.all")
    return as_value(x, wide)


@op
def sum(
    x: ArrayLike, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The sum of the elements along some axes.

    float32 is accumulated in float64 and rounded once, and the result does not depend on the number of
    threads.

    Args:
        x: The tensor to reduce.
        axis: An axis, a tuple of axes, or None for all of them.
        dtype: The dtype to which `x` is converted first. By default floats keep theirs, unsigned integers
            become uint64, and other integers and bools int64.
        keepdims: Whether the reduced axes stay in the result, with size 1.

    Example:
        >>> x = ag.asarray([[1, 2], [3, 4]])
        >>> ag.sum(x)
        Tensor(10, dtype=int64)
        >>> ag.sum(x, axis=0, keepdims=True)
        Tensor([[4, 6]], dtype=int64)
    """
    return reduce(ops.reduce_sum, as_accumulator(x, dtype), axis, keepdims)


@op
def prod(
    x: ArrayLike, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The product of the elements along some axes. The arguments are those of `sum`.

    The gradient is right even where elements are 0.

    Example:
        >>> ag.prod([[1, 2], [3, 4]], axis=1)
        Tensor([ 2, 12], dtype=int64)
    """
    value = as_accumulator(x, dtype)
    if not value.dtype.is_complex:
        return reduce(ops.reduce_prod, value, axis, keepdims)
    axes = as_axes(axis, len(value.shape))
    kept = [each for each in range(len(value.shape)) if each not in axes]
    shape = tuple([value.shape[each] for each in kept])
    rows = ops.reshaped(ops.transposed(value, [*axes, *kept]), (_count(value, axis), *shape))
    product = ops.convert(_complex_product(ops.convert(rows, dtype=c128)), dtype=value.dtype)
    return traced(ops.reshaped(product, ops.with_unit_axes(value.shape, axes) if keepdims else shape))


def every_other(x: Value, start: int, count: int, axis: int) -> Value:
    """`count` elements along an axis, from `start` in steps of 2."""
    return ops.take_slice(x, ops.index_constant(start), spans=(ops.Span(axis, count, 2),))


def _complex_product(rows: Value) -> Value:
    """The product along axis 0, by pairwise multiplication: `reduce_prod` takes only real numbers."""
    half, is_odd = divmod(rows.shape[0], 2)
    if not half:
        return rows if is_odd else ops.constant(type=rows.type._replace(shape=(1, *rows.shape[1:])), value=1)
    product = _complex_product(every_other(rows, 0, half, 0) * every_other(rows, 1, half, 0))
    return product * every_other(rows, 2 * half, 1, 0) if is_odd else product


@op
def max(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element along some axes, or NaN if any is NaN. `axis` and `keepdims` are as in `sum`.

    Elements that tie share the gradient equally.

    Raises:
        ValueError: If a reduced axis is empty.

    Example:
        >>> ag.max([[1, 5], [3, 4]], axis=1)
        Tensor([5, 4], dtype=int64)
        >>> ag.grad(ag.max)(ag.asarray([2.0, 1.0, 2.0]))
        Tensor([0.5, 0. , 0.5], dtype=float32)
    """
    return reduce(ops.reduce_max, _nonempty(x, axis), axis, keepdims)


@op
def min(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The least element along some axes, or NaN if any is NaN. `axis` and `keepdims` are as in `sum`.

    Elements that tie share the gradient equally.

    Raises:
        ValueError: If a reduced axis is empty.

    Example:
        >>> ag.min([[1, 5], [3, 4]], axis=1)
        Tensor([1, 3], dtype=int64)
    """
    return reduce(ops.reduce_min, _nonempty(x, axis), axis, keepdims)


@op
def any(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element along some axes is true, or not 0. `axis` and `keepdims` are as in `sum`.

    Example:
        >>> ag.any([[0, 1], [0, 0]], axis=1)
        Tensor([ True, False], dtype=bool)
    """
    return reduce(ops.reduce_max, as_value(x, boolean), axis, keepdims)


@op
def all(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element along some axes is true, or not 0. `axis` and `keepdims` are as in `sum`.

    Example:
        >>> ag.all([[0, 1], [2, 3]], axis=1)
        Tensor([False,  True], dtype=bool)
    """
    return reduce(ops.reduce_min, as_value(x, boolean), axis, keepdims)


@op
def count_nonzero(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements along some axes are not 0, as int64. `axis` and `keepdims` are as in `sum`.

    Example:
        >>> ag.count_nonzero([[0, 1], [2, 3]], axis=1)
        Tensor([1, 2], dtype=int64)
    """
    flags = as_tensor(x, boolean)
    return as_tensor(sum(flags, axis, dtype=index_dtype(flags.size), keepdims=keepdims), i64)


def _ints_as_float64(x: ArrayLike) -> Tensor:
    """`x`, with integers converted to float64: float32 would lose the differences between large ones."""
    return as_tensor(x, None if own_dtype(x).is_inexact else f64)


@op
def mean(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The arithmetic mean along some axes. `axis` and `keepdims` are as in `sum`.

    Integers give the default float, where NumPy gives float64. The mean of no elements is NaN.

    Example:
        >>> ag.mean([[1.0, 2.0], [3.0, 4.0]], axis=1)
        Tensor([1.5, 3.5], dtype=float32)
    """
    floats = _ints_as_float64(x)
    return as_tensor(sum(floats, axis, keepdims=keepdims) / _count(floats, axis), inexact(own_dtype(x)))


@op
def var(
    x: ArrayLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False, ddof: float = 0
) -> Tensor:
    """The variance along some axes. That of complex numbers is real.

    Args:
        x: The tensor to reduce.
        axis: An axis, a tuple of axes, or None for all of them.
        correction: The sum of `n` squared deviations is divided by `n - correction`, and the result is NaN
            unless that is positive. 1 gives the unbiased estimate.
        keepdims: Whether the reduced axes stay in the result, with size 1.
        ddof: NumPy's name for `correction`.

    Example:
        >>> ag.var([1.0, 3.0])
        Tensor(1., dtype=float32)
        >>> ag.var([1.0, 3.0], correction=1)
        Tensor(2., dtype=float32)
    """
    return _variance(x, _deviation(x, axis), axis, correction_of(correction, ddof), keepdims)


def correction_of(correction: float, ddof: float) -> float:
    if correction and ddof:
        raise ValueError("`ddof` is NumPy's name for `correction`, so give only one of them")
    return correction or ddof


def _deviation(x: ArrayLike, axis: Axes) -> Tensor:
    floats = _ints_as_float64(x)
    return floats - mean(floats, axis, keepdims=True)


def _variance(x: ArrayLike, deviation: Tensor, axis: Axes, correction: float, keepdims: bool) -> Tensor:
    freedom = _count(deviation, axis) - correction
    total = sum(real(deviation * conj(deviation)), axis, keepdims=keepdims)
    return as_tensor(total / (freedom if freedom > 0 else math.nan), inexact(own_dtype(x)).part)


@op
def std(
    x: ArrayLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False, ddof: float = 0
) -> Tensor:
    """The standard deviation: the square root of `var`, with the same arguments.

    Where it is 0 its gradient is 0, and not the NaN that `sqrt(var(x))` would give. Its second
    derivatives there are NaN.

    Example:
        >>> ag.std([1.0, 5.0])
        Tensor(2., dtype=float32)
    """
    deviation, correction = _deviation(x, axis), correction_of(correction, ddof)
    at_zero = _variance(x, deviation, axis, correction, True) == 0  # The compiler merges the two variances.
    return root_of_variance(_variance(x, with_kink(deviation, at_zero), axis, correction, keepdims))


def root_of_variance(variance: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0."""
    is_zero = variance == 0
    return where(is_zero, with_kink(variance, is_zero), sqrt(where(is_zero, 1, variance)))


def sum_of_peaks(shifted: Tensor, axis: Axes) -> Tensor:
    """The part of `sum(exp(shifted))` that comes from the greatest elements, which are 0. The axes stay."""
    counter = i32 if _count(shifted, axis) <= i32.limits[1] else i64
    count = sum(shifted == 0, axis, dtype=counter, keepdims=True)
    terms = where(shifted == 0, exp(shifted), 0)
    return with_gradient_of(sum(terms, axis, keepdims=True), as_tensor(count, shifted.dtype))


def sum_below_peaks(shifted: Tensor, axis: Axes) -> Tensor:
    """The rest of that sum. Adding it to the peaks' terms, which are 1, could round it away."""
    return sum(where(shifted == 0, 0, exp(shifted)), axis, keepdims=True)


@op
def logsumexp(x: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` along some axes, without overflow. `axis` and `keepdims` are as in `sum`.

    If there are no elements, or all are -inf, the result is -inf and the gradient is 0.

    Example:
        >>> round(ag.logsumexp([1000.0, 1000.0]).item(), 2)
        1000.69
    """
    if not isinstance(keepdims, int):
        raise TypeError("the third argument is `keepdims`. For SciPy's weights `b`, add `ag.log(b)` to `x`")
    floats = as_wide_floats(x)
    peak = reduce(ops.reduce_max, as_value(floats), axis, keepdims=True)
    shift = stop_gradient(peak)
    shifted = where(isinf(shift), 0, floats - shift)
    peaks, rest = sum_of_peaks(shifted, axis), sum_below_peaks(shifted, axis)
    total = with_gradient_of(sum(exp(shifted), axis, keepdims=True), peaks + rest)
    excess = with_gradient_of(log(total), log1p(peaks - 1 + rest))
    result = excess + where(shift == math.inf, peak, shift)  # An infinite peak takes the whole gradient.
    dropped = () if keepdims else as_axes(axis, floats.ndim)
    shape = [size for each, size in enumerate(result.shape) if each not in dropped]
    return as_tensor(result.reshape(shape), floating(own_dtype(x)))


def _arg_reduce(primitive: ops.Reduction, x: ArrayLike, axis: int | None, keepdims: bool) -> Tensor:
    """The least index at which `x` equals its maximum or its minimum, whichever `primitive` computes."""
    value = _nonempty(x, axis)
    rank = len(value.shape)
    if axis is None:
        axes, position = tuple(range(rank)), ops.iota(shape=value.shape, steps=dense_strides(value.shape))
    else:
        axes = (as_axis(axis, rank),)
        position = ops.positions(value.shape, *axes)
    chosen = ops.is_extreme(value, primitive(value, axes=axes), axes)
    narrow = index_dtype(value.type.size)
    candidates = ops.select(chosen, ops.convert(position, dtype=narrow), narrow.limits[1])
    return as_tensor(reduce(ops.reduce_min, candidates, axes, keepdims), i64)


@op
def argmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The int64 index of the greatest element along an axis, or with no axis in the flattened `x`.

    Of equal elements the first wins, and NaN wins over any number.

    Raises:
        ValueError: If the axis is empty.

    Example:
        >>> ag.argmax([[1, 5], [4, 4]], axis=1)
        Tensor([1, 0], dtype=int64)
    """
    return _arg_reduce(ops.reduce_max, x, axis, keepdims)


@op
def argmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The int64 index of the least element along an axis, or with no axis in the flattened `x`.

    Of equal elements the first wins, and NaN wins over any number.

    Raises:
        ValueError: If the axis is empty.

    Example:
        >>> ag.argmin([[5, 1], [4, 4]], axis=1)
        Tensor([1, 0], dtype=int64)
    """
    return _arg_reduce(ops.reduce_min, x, axis, keepdims)
