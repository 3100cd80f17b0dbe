"""Reductions. `axis` is one axis, several, or None for all; `keepdims` leaves them with size 1."""

from __future__ import annotations

import math
from typing import Any

from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.op import op
from agog.frontend.ops.math.complexes import conj, real
from agog.frontend.ops.math.elementwise import isinf, sqrt, stop_gradient, where
from agog.frontend.ops.math.transcendental import exp, log
from agog.frontend.ops.promotion import as_axes, as_axis, as_floats, as_tensor, as_value, inexact, own_dtype
from agog.frontend.tensor import ArrayLike, Axes, DTypeLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import DType, boolean, c128, f64, i64, u64
from agog.ir.types import dense_strides


def reduce(primitive: ops.Reduction, value: Value, axis: Any, keepdims: bool) -> Tensor:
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


def widened(x: ArrayLike, dtype: DTypeLike | None) -> Value:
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
    """The sum. Integers are summed in 64 bits unless `dtype` says otherwise."""
    return reduce(ops.reduce_sum, widened(x, dtype), axis, keepdims)


@op
def prod(
    x: ArrayLike, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The product. Integers are multiplied in 64 bits unless `dtype` says otherwise."""
    value = widened(x, dtype)
    if not value.dtype.is_complex:
        return reduce(ops.reduce_prod, value, axis, keepdims)
    axes = as_axes(axis, len(value.shape))
    kept = [each for each in range(len(value.shape)) if each not in axes]
    shape = tuple([value.shape[each] for each in kept])
    rows = ops.reshaped(ops.transposed(value, [*axes, *kept]), (_count(value, axis), *shape))
    product = ops.convert(_complex_product(ops.convert(rows, dtype=c128)), dtype=value.dtype)
    return traced(ops.reshaped(product, ops.with_unit_axes(value.shape, axes) if keepdims else shape))


def every_other(x: Value, start: int, count: int, axis: int) -> Value:
    return ops.take_slice(x, ops.index_constant(start), spans=(ops.Span(axis, count, 2),))


def _complex_product(rows: Value) -> Value:
    """A reduction combines single real numbers, so this multiplies neighbours until one row is left."""
    half, is_odd = divmod(rows.shape[0], 2)
    if not half:
        return rows if is_odd else ops.constant(type=rows.type._replace(shape=(1, *rows.shape[1:])), value=1)
    product = _complex_product(every_other(rows, 0, half, 0) * every_other(rows, 1, half, 0))
    return product * every_other(rows, 2 * half, 1, 0) if is_odd else product


@op
def max(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element, or NaN if there is one. Ties share the gradient."""
    return reduce(ops.reduce_max, _nonempty(x, axis), axis, keepdims)


@op
def min(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The least element, or NaN if there is one. Ties share the gradient."""
    return reduce(ops.reduce_min, _nonempty(x, axis), axis, keepdims)


@op
def any(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element is not zero."""
    return reduce(ops.reduce_max, as_value(x, boolean), axis, keepdims)


@op
def all(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether no element is zero."""
    return reduce(ops.reduce_min, as_value(x, boolean), axis, keepdims)


@op
def count_nonzero(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero."""
    return sum(as_tensor(x, boolean), axis, keepdims=keepdims)


def _precise(x: ArrayLike) -> Tensor:
    """Integers as float64: in float32, large ones would lose the differences between them."""
    return as_tensor(x, None if own_dtype(x).is_inexact else f64)


@op
def mean(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The arithmetic mean. Integers give the default float."""
    floats = _precise(x)
    return as_tensor(sum(floats, axis, keepdims=keepdims) / _count(floats, axis), inexact(own_dtype(x)))


@op
def var(x: ArrayLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The variance: the sum of squared deviations, over their number less `correction`."""
    floats = _precise(x)
    deviation = floats - mean(floats, axis, keepdims=True)
    freedom = _count(floats, axis) - correction
    total = sum(real(deviation * conj(deviation)), axis, keepdims=keepdims)
    return as_tensor(total / (freedom if freedom > 0 else math.nan), inexact(own_dtype(x)).part)


@op
def std(x: ArrayLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The square root of `var`. Like a norm's, its gradient is 0 where it is 0."""
    variance = var(x, axis, correction=correction, keepdims=keepdims)
    return where(variance == 0, 0, sqrt(where(variance == 0, 1, variance)))


@op
def logsumexp(x: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow. Where all the elements are -inf, so is it, with gradient 0."""
    floats = as_floats(x)
    peak = reduce(ops.reduce_max, as_value(floats), axis, keepdims=True)
    shift = stop_gradient(peak)
    total = sum(exp(where(isinf(shift), 0, floats - shift)), axis, keepdims=True)
    result = log(total) + where(shift == math.inf, peak, shift)  # An infinite peak takes the whole gradient.
    dropped = () if keepdims else as_axes(axis, floats.ndim)
    return result.reshape([size for each, size in enumerate(result.shape) if each not in dropped])


def _first_extreme(primitive: ops.Reduction, x: ArrayLike, axis: int | None, keepdims: bool) -> Tensor:
    value = _nonempty(x, axis)
    rank = len(value.shape)
    if axis is None:
        axes, position = tuple(range(rank)), ops.iota(shape=value.shape, steps=dense_strides(value.shape))
    else:
        axes = (as_axis(axis, rank),)
        position = ops.positions(value.shape, *axes)
    chosen = ops.is_extreme(value, primitive(value, axes=axes), axes)
    return reduce(ops.reduce_min, ops.select(chosen, position, i64.limits[1]), axes, keepdims)


@op
def argmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first greatest element, or of the first NaN. With no axis, a row-major index."""
    return _first_extreme(ops.reduce_max, x, axis, keepdims)


@op
def argmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first least element, or of the first NaN. With no axis, a row-major index."""
    return _first_extreme(ops.reduce_min, x, axis, keepdims)
