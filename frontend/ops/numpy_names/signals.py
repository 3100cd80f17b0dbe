"""Functions of sampled data: interpolation, differences, integrals, convolution and polynomials."""

from __future__ import annotations

from typing import Any

from agog.frontend.dispatch.op import named_op, op
from agog.frontend.ops.creation import arange, zeros_like
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.comparisons import isfinite, isnan
from agog.frontend.ops.math.complexes import conj
from agog.frontend.ops.math.cumulative import diff
from agog.frontend.ops.math.elementwise import copy, stop_gradient, where, with_gradient_of
from agog.frontend.ops.numpy_names.conversions import ndim
from agog.frontend.ops.numpy_names.views import ravel, with_rank
from agog.frontend.ops.operands import (
    composed_op,
    converted,
    dtype_of,
    locates_errors,
    promoted,
    require_all,
)
from agog.frontend.ops.promotion import (
    as_axes,
    as_axis,
    as_tensor,
    as_value,
    inexact,
    kind_order,
    promote_types,
)
from agog.frontend.ops.selection.sorting import binary_search, gather_last, stable_order
from agog.frontend.ops.shapes.joining import concat
from agog.frontend.ops.shapes.manipulation import broadcast_to, flip, moveaxis
from agog.frontend.ops.shapes.repeating import pad
from agog.frontend.tensor import ArrayLike, Axes, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import DType, boolean, f64, i64
from agog.passes.control_builders import emit_checkpoint, emit_cond

MAX_UNROLLED_TAPS = 16  # Up to this length a filter is a sum of shifted copies of the signal.


def _at(vector: Tensor, indices: Tensor) -> Tensor:
    """`vector[indices]`, with no bounds check."""
    return traced(ops.gather(as_value(vector), as_value(indices)))


def _exact_for(dtype: DType, *operands: Any) -> DType:
    """The dtype in which to compute a result of this one: in double precision if an operand has integers."""
    return dtype.wide if all(dtype_of(x).is_inexact for x in operands) else promote_types(dtype, f64)


@op
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: ArrayLike | None = None,
) -> Tensor:
    """The piecewise linear function through the points `(xp, fp)`, at `x`. It has gradients for all three.

    Args:
        x: Where to evaluate it.
        xp: A vector that increases. That is not checked.
        fp: The values at `xp`.
        left: The result below `xp[0]`, by default `fp[0]`.
        right: The result above `xp[-1]`, by default `fp[-1]`.
        period: Makes the function periodic. `xp` may then be in any order.

    Example:
        >>> ag.interp([0.5, 3], [0, 1], [10, 20])
        Tensor([15., 20.], dtype=float32)
    """
    dtype = dtype_of(x, xp, fp)
    wide = _exact_for(dtype, x, xp)
    at, knots, values = as_tensor(x, wide.part), as_tensor(xp, wide.part), as_tensor(fp, wide)
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ValueError(
            f"xp and fp must be vectors of one size above 0, not {knots.shape} and {values.shape}"
        )
    if period is not None:
        length = abs(as_tensor(period, wide.part))
        require_all(length != 0, "the period cannot be 0")
        at, order, left, right = at % length, stable_order(knots % length), None, None
        knots, values = gather_last(knots % length, order), gather_last(values, order)
        knots = concat([knots[-1:] - length, knots, knots[:1] + length])
        values = concat([values[-1:], values, values[:1]])
    is_below, is_above = at < knots[0], at > knots[-1]
    inside = where(is_below | is_above, knots[0], at)  # An infinity would put NaN in the gradient.
    piece = binary_search(knots[1:-1], at.shape, lambda knot: knot <= inside)
    (x0, x1), (y0, y1) = ((_at(each, piece), _at(each, piece + 1)) for each in (knots, values))
    slope, is_last = (y1 - y0) / where(x1 == x0, 1, x1 - x0), inside == x1
    found = slope * (inside - where(is_last, x1, x0)) + where(is_last, y1, y0)
    # Beside an infinite value that gives NaN, though the line may be well defined.
    other = stop_gradient(where(y0 == y1, y0, slope * (inside - x1) + y1))
    other = where(is_last, y1, where(inside == x0, y0, other))
    found = where(isnan(found) & (~isnan(at) | (knots.size == 1)), other, found)
    found = where(is_below, values[0] if left is None else as_tensor(left, wide), found)
    found = where(is_above, values[-1] if right is None else as_tensor(right, wide), found)
    return as_tensor(found, inexact(dtype))


def _parabola_slope(y: list[Tensor], before: Tensor, after: Tensor, at: int) -> Tensor:
    """The slope at point 0, 1 or 2 of the parabola through three values, with these gaps between them."""
    first, second = (y[1] - y[0]) / before, (y[2] - y[1]) / after
    return first + (second - first) / (before + after) * (-before, before, before + 2 * after)[at]


@named_op("gradient")
def _slopes(f: ArrayLike, spacing: ArrayLike, axis: int, edge_order: int) -> Tensor:
    dtype = dtype_of(f, spacing)
    wide = _exact_for(dtype, f)
    y = moveaxis(as_tensor(f, wide), axis, -1)
    size, x = y.shape[-1], as_tensor(spacing, wide.part if dtype_of(spacing).is_inexact else f64)
    if edge_order not in (1, 2) or size <= edge_order:
        raise ValueError(
            f"edge_order must be 1 or 2, and less than the size {size} of the axis, not {edge_order}"
        )
    if x.shape not in ((), (size,)):
        raise ValueError(f"a spacing is a scalar or {size} coordinates, not the shape {x.shape}")
    gaps = as_tensor(diff(x), wide.part) if x.ndim else broadcast_to(as_tensor(x, wide.part), size - 1)

    def parabolas(start: int, stop: int, at: int) -> Tensor:
        values = [y[..., start + shift : stop + shift] for shift in range(3)]
        return _parabola_slope(values, gaps[start:stop], gaps[start + 1 : stop + 1], at)

    middle = parabolas(0, size - 2, 1) if x.ndim else (y[..., 2:] - y[..., :-2]) / (2 * gaps[0])
    if edge_order == 1:
        first, last = (y[..., 1:2] - y[..., :1]) / gaps[0], (y[..., -1:] - y[..., -2:-1]) / gaps[-1]
    else:
        first, last = parabolas(0, 1, 0), parabolas(size - 3, size - 2, 2)
    return as_tensor(
        concat([moveaxis(each, -1, axis) for each in (first, middle, last)], axis), inexact(dtype)
    )


@locates_errors
def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int = 1) -> Any:
    """The slopes of sampled values, by central differences. For the derivative of a function, see `ag.grad`.

    Args:
        f: The samples.
        *varargs: The distance between samples, by default 1. Or for each axis, that or their coordinates.
        axis: The axes along which to find slopes, by default all. Several give a tuple.
        edge_order: The order of accuracy at the two ends, 1 or 2.

    Example:
        >>> ag.gradient([1, 2, 4, 7])
        Tensor([1. , 1.5, 2.5, 3. ], dtype=float32)
    """
    axes, spacings = as_axes(axis, ndim(f)), varargs or (1,)
    if len(spacings) == 1 and not ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"needs one scalar spacing, or a spacing for each of {len(axes)} axes")
    found = [_slopes(f, spacing, each, edge_order) for spacing, each in zip(spacings, axes, strict=True)]
    return found[0] if len(found) == 1 else tuple(found)


@composed_op
def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> Tensor:
    """The integral along an axis by the trapezoidal rule, of samples at `x`, or else `dx` apart.

    Example:
        >>> ag.trapezoid([1, 2, 3], dx=0.5)
        Tensor(2., dtype=float32)
    """
    dtype = dtype_of(y, dx if x is None else x)
    wide = _exact_for(dtype, y)
    values = converted(y, wide)
    along = as_axis(axis, values.ndim) - values.ndim
    after = [slice(None)] * (-1 - along)
    if x is None:
        gaps = converted(dx, wide)
    else:
        places = converted(x, wide if dtype_of(x).is_inexact else f64)
        gaps = diff(places)[..., *[None] * len(after)] if places.ndim == 1 else diff(places, axis=axis)
    areas = gaps * (values[..., 1:, *after] + values[..., :-1, *after]) * 0.5
    return converted(reductions.sum(areas, along), inexact(dtype))


@composed_op
def ediff1d(ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None) -> Tensor:
    """The differences of neighbours in the flattened `ary`, between the numbers `to_begin` and `to_end`.

    Example:
        >>> ag.ediff1d([1, 4, 9], to_begin=0)
        Tensor([0, 3, 5], dtype=int64)
    """
    x = ravel(ary)
    if kind_order(dtype_of(x, to_end, to_begin)) > kind_order(x.dtype):
        raise TypeError(f"to_begin and to_end must fit {x.dtype}")
    parts = to_begin, x[1:] - x[:-1], to_end
    return concat([converted(part, x.dtype) for part in parts if part is not None], None)


def _sliding_sums(x: Tensor, taps: Tensor, before: int, after: int) -> Tensor:
    """`taps @ signal[i : i + len(taps)]` for each `i` that fits, where the signal is `x` between zeros."""
    signal = pad(x, (before, after))
    count = len(signal) - len(taps) + 1

    def within(terms: Tensor, at: Tensor) -> Tensor:
        """An infinite tap must not make NaN of the padding."""
        return where((at >= before) & (at < before + len(x)), terms, 0) if before + after else terms

    def gathered(is_masked: bool = True) -> list[Value]:
        places = traced(ops.iota(shape=(len(taps), count), steps=(1, 1)))
        terms = _at(signal, places) * taps[:, None]
        return [as_value(reductions.sum(within(terms, places) if is_masked else terms, 0))]

    if len(taps) <= MAX_UNROLLED_TAPS:
        terms = [within(signal[i : i + count] * taps[i], arange(i, i + count)) for i in range(len(taps))]
        return sum(terms[1:], terms[0])
    found = as_value(taps @ traced(ops.unfold(as_value(signal), axis=0, size=len(taps), step=1, dilation=1)))
    if not x.dtype.is_inexact:
        return traced(found)
    if before + after:
        (found,) = emit_cond(as_value(reductions.all(isfinite(taps))), lambda: [found], gathered)
    # The gradient of `unfold` has an op for each tap. That of a gather is one scatter, and the checkpoint
    # keeps the tape from saving every window.
    return with_gradient_of(traced(emit_checkpoint(lambda: gathered(is_masked=False))[0]), traced(found))


def _convolved(a: Tensor, v: Tensor, mode: str, is_mirrored: bool = False) -> Tensor:
    """With `is_mirrored`, the mode "same" drops the odd element at the start, and not at the end."""
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"the mode is 'full', 'same' or 'valid', not {mode!r}")
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ValueError(f"needs two vectors that have elements, not the shapes {a.shape} and {v.shape}")
    wide = i64 if a.dtype is boolean else a.dtype.wide
    signal, taps = (as_tensor(x, wide) for x in ((v, a) if v.size > a.size else (a, v)))
    reach = taps.size - 1
    before = {"full": reach, "same": (reach + (not is_mirrored)) // 2, "valid": 0}[mode]
    after = reach - before if mode == "same" else before
    return as_tensor(_sliding_sums(signal, copy(taps[::-1]), before, after), a.dtype)


@op
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Tensor:
    """The convolution of two vectors.

    The mode "full" gives a result for every overlap, "same" gives as many as the longer vector has elements,
    and "valid" gives those for which the shorter lies wholly within the longer.

    Example:
        >>> ag.convolve([1, 2, 3], [1, 10])
        Tensor([ 1, 12, 23, 30], dtype=int64)
    """
    x, y = (with_rank(each, 1) for each in promoted(a, v))
    return _convolved(x, y, mode)


@op
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Tensor:
    """The cross-correlation of two vectors: `sum(a[n + k] * conj(v[n]))` for each `k`. See `convolve`.

    Example:
        >>> ag.correlate([1, 2, 3], [1, 10])
        Tensor([21, 32], dtype=int64)
    """
    x, y = promoted(a, v)
    return _convolved(x, flip(conj(y)), mode, is_mirrored=y.size > x.size)


@composed_op
def polyval(p: ArrayLike, x: ArrayLike) -> Tensor:
    """The polynomial with the coefficients `p`, from the highest power down, at `x`.

    Example:
        >>> ag.polyval([1, 0, -1], [2, 3])
        Tensor([3, 8], dtype=int64)
    """
    coefficients, at = promoted(p, x)
    found = zeros_like(at)
    for coefficient in coefficients:
        found = found * at + coefficient
    return found
