"""Functions of logarithms and exponentials whose plain formulas overflow, cancel or give NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, overload

from agog.frontend.dispatch.op import on_extents, op
from agog.frontend.ops.dtypes import finfo
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.comparisons import isinf, isnan
from agog.frontend.ops.math.elementwise import abs, sign, stop_gradient, where, with_gradient_of
from agog.frontend.ops.math.reductions import reduce
from agog.frontend.ops.math.transcendental import exp, log, log1p
from agog.frontend.ops.nn.functional import sigmoid
from agog.frontend.ops.promotion import as_axes, as_tensor, as_value
from agog.frontend.ops.shapes.manipulation import squeeze
from agog.frontend.science.special.operands import elementwise, floats, special
from agog.frontend.tensor import ArrayLike, Axes, Tensor
from agog.ir import ops


@elementwise
def expit(x: ArrayLike) -> Tensor:
    """The logistic function, `1 / (1 + exp(-x))`.

    Example:
        >>> ag.special.expit([-1000.0, 0.0, 1.0]).numpy().round(3)
        array([0.   , 0.5  , 0.731], dtype=float32)
    """
    (x,) = floats(x)
    return with_gradient_of(sigmoid(x), 1 / (1 + exp(-x)))  # The quicker formula's own gradient overflows.


@elementwise
def log_expit(x: ArrayLike) -> Tensor:
    """`log(expit(x))`, accurate in both tails.

    Example:
        >>> ag.special.log_expit([-1000.0, 0.0]).numpy().round(3)
        array([-1.00e+03, -6.93e-01], dtype=float32)
    """
    (x,) = floats(x)
    return where(x < 0, x, 0) - log1p(exp(where(x < 0, x, -x)))


@elementwise
def logit(p: ArrayLike) -> Tensor:
    """The inverse of `expit`, `log(p / (1 - p))`, for `p` from 0 to 1.

    Example:
        >>> ag.special.logit([0.0, 0.5, 0.9]).numpy().round(3)
        array([ -inf, 0.   , 2.197], dtype=float32)
    """
    return special("logit", p)


def _times(logarithm: Callable[[Tensor], Tensor], root: float, x: Tensor, y: Tensor) -> Tensor:
    """`x * logarithm(y)`. Where that would be `0 * inf`, it has the derivatives at `y = root`."""
    is_hidden = (x == 0) & ((y <= root - 1) | (y == math.inf))
    value = where((x == 0) & ~isnan(y), 0, x * logarithm(y))
    return with_gradient_of(x * logarithm(where(is_hidden, root, y)), value)


@elementwise
def xlogy(x: ArrayLike, y: ArrayLike) -> Tensor:
    """`x * log(y)`, but 0 if `x` is 0 and `y` is not NaN.

    Example:
        >>> ag.special.xlogy([0.0, 2.0], [0.0, 3.0]).numpy().round(3)
        array([0.   , 2.197], dtype=float32)
    """
    return _times(log, 1, *floats(x, y))


@elementwise
def xlog1py(x: ArrayLike, y: ArrayLike) -> Tensor:
    """`x * log1p(y)`, but 0 if `x` is 0 and `y` is not NaN.

    Example:
        >>> ag.special.xlog1py([0.0, 2.0], [-1.0, 3.0]).numpy().round(3)
        array([0.   , 2.773], dtype=float32)
    """
    return _times(log1p, 0, *floats(x, y))


@elementwise
def entr(x: ArrayLike) -> Tensor:
    """`-x * log(x)`, a term of an entropy. It is 0 at 0, and -inf below that.

    Example:
        >>> ag.special.entr([0.0, 0.5, -1.0]).numpy().round(3)
        array([0.   , 0.347,  -inf], dtype=float32)
    """
    (x,) = floats(x)
    value = where(x <= 0, where(x < 0, -math.inf, as_tensor(0, x.dtype)), 0 - x * log(x))
    # At 0 the logarithm is a constant, which gives the true gradient: infinity.
    return with_gradient_of(-x * log(where(x == 0, 0, x)), value)


@overload
def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: Literal[False] = False,
) -> Tensor: ...
@overload
def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    *,
    return_sign: Literal[True],
) -> tuple[Tensor, Tensor]: ...
@on_extents("composed")
@op
def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`log(sum(b * exp(a)))` along some axes, without overflow.

    Args:
        a: The exponents.
        axis: As in `ag.sum`.
        b: Weights, which broadcast with `a` and may be negative. A weight of 0 drops even a NaN.
        keepdims: As in `ag.sum`.
        return_sign: Whether to return the logarithm of the sum's magnitude, and its sign. Otherwise a
            negative sum gives NaN.

    Example:
        >>> ag.special.logsumexp([100.0, 100.0], b=[0.5, 0.5])
        Tensor(100., dtype=float32)
        >>> ag.special.logsumexp([0.0, 0.0], b=[1.0, -2.0], return_sign=True)
        (Tensor(0., dtype=float32), Tensor(-1., dtype=float32))
    """
    if b is None:
        result = reductions.logsumexp(a, axis, keepdims)
        signs = where(isnan(result), math.nan, (result > -math.inf).astype(result.dtype))
    else:
        result, signs = (
            _weighted_logsumexp(a, b, axis=axis, keepdims=keepdims, gives_sign=each) for each in (False, True)
        )
    return (result, signs) if return_sign else result if b is None else where(signs < 0, math.nan, result)


@on_extents("reducing")
@op
def _weighted_logsumexp(a: ArrayLike, b: ArrayLike, axis: Axes, keepdims: bool, gives_sign: bool) -> Tensor:
    """The weights of the peaks are summed apart from the other terms, which may be tiny beside them."""
    a, b = floats(a, b)
    dtype, (a, b) = a.dtype, (as_tensor(x, x.dtype.wide) for x in (a, b))
    peak = stop_gradient(reduce(ops.reduce_max, as_value(where(b == 0, -math.inf, a)), axis, keepdims=True))
    shift = where(isinf(peak), 0, peak)
    # A term with no weight still has a gradient in its weight, unless that would overflow.
    is_kept = (b != 0) | (a - shift < math.log(finfo(a.dtype).max) - 1)
    terms, is_peak = b * exp(where(is_kept, a - shift, -math.inf)), a == peak
    peaks, rest = (x.sum(axis, keepdims=True) for x in (where(is_peak, terms, 0), where(is_peak, 0, terms)))
    total = peaks + rest
    size, signs = abs(total), sign(stop_gradient(total))
    value = where(abs(size - 1) < 0.5, log1p(peaks * signs - 1 + rest * signs), log(size))
    # An empty sum is -inf, with a gradient of 0.
    result = with_gradient_of(log(where(peak == -math.inf, 1, size)), value) + shift
    dropped = () if keepdims else as_axes(axis, a.ndim)
    return as_tensor(squeeze(signs if gives_sign else result, dropped), dtype)
