"""Elementwise transcendental functions: exponentials, logarithms, trigonometry and special functions.

Most emit one primitive, whose code is in backend/math/. Integers and bools give the default float. Results
are within 4 ulp, unless a docstring says otherwise.
"""

from __future__ import annotations

from agog.frontend.dispatch.op import op
from agog.frontend.ops.dtypes import finfo
from agog.frontend.ops.math.comparisons import isinf, isnan, signbit
from agog.frontend.ops.math.elementwise import (
    abs,
    copysign,
    hypotenuse,
    maximum,
    on_floats,
    stop_gradient,
    where,
)
from agog.frontend.ops.promotion import as_tensor, common_dtype, floating
from agog.frontend.ops.ufuncs import ufunc
from agog.frontend.tensor import ArrayLike, Tensor
from agog.ir import ops


@op
def exp(x: ArrayLike, /) -> Tensor:
    """e to the power `x`.

    Example:
        >>> ag.exp([0.0, 1.0]).numpy().round(3)
        array([1.   , 2.718], dtype=float32)
    """
    return on_floats(ops.exp, x)


@op
def expm1(x: ArrayLike, /) -> Tensor:
    """`exp(x) - 1`, accurate near 0.

    Example:
        >>> ag.expm1([0.0, 1e-10])
        Tensor([0.e+00, 1.e-10], dtype=float32)
    """
    return on_floats(ops.expm1, x)


@op
def log(x: ArrayLike, /) -> Tensor:
    """The natural logarithm: -inf at 0, and NaN for a negative real number, with no warning.

    Example:
        >>> ag.log([1.0, 0.0, -1.0])
        Tensor([  0., -inf,  nan], dtype=float32)
    """
    return on_floats(ops.log, x)


@op
def log1p(x: ArrayLike, /) -> Tensor:
    """`log(1 + x)`, accurate near 0.

    Example:
        >>> ag.log1p([0.0, 1e-10])
        Tensor([0.e+00, 1.e-10], dtype=float32)
    """
    return on_floats(ops.log1p, x)


@op
def log2(x: ArrayLike, /) -> Tensor:
    """The logarithm to base 2.

    Example:
        >>> ag.log2([1.0, 8.0])
        Tensor([0., 3.], dtype=float32)
    """
    return on_floats(ops.log2, x)


@op
def log10(x: ArrayLike, /) -> Tensor:
    """The logarithm to base 10.

    Example:
        >>> ag.log10([1.0, 100.0]).numpy().round(3)
        array([0., 2.], dtype=float32)
    """
    return on_floats(ops.log10, x)


@op
def sin(x: ArrayLike, /) -> Tensor:
    """The sine of an angle in radians.

    Example:
        >>> ag.sin([0.0, ag.pi / 6]).numpy().round(3)
        array([0. , 0.5], dtype=float32)
    """
    return on_floats(ops.sin, x)


@op
def cos(x: ArrayLike, /) -> Tensor:
    """The cosine of an angle in radians.

    Example:
        >>> ag.cos([0.0, ag.pi / 3]).numpy().round(3)
        array([1. , 0.5], dtype=float32)
    """
    return on_floats(ops.cos, x)


@op
def tan(x: ArrayLike, /) -> Tensor:
    """The tangent of an angle in radians.

    Example:
        >>> ag.tan([0.0, ag.pi / 4]).numpy().round(3)
        array([0., 1.], dtype=float32)
    """
    return on_floats(ops.tan, x)


@op
def asin(x: ArrayLike, /) -> Tensor:
    """The inverse sine, from -pi/2 to pi/2. It is NumPy's `arcsin`.

    Example:
        >>> ag.asin([0.0, 1.0]).numpy().round(3)
        array([0.   , 1.571], dtype=float32)
    """
    return on_floats(ops.asin, x)


@op
def acos(x: ArrayLike, /) -> Tensor:
    """The inverse cosine, from 0 to pi. It is NumPy's `arccos`.

    Example:
        >>> ag.acos([1.0, -1.0]).numpy().round(3)
        array([0.   , 3.142], dtype=float32)
    """
    return on_floats(ops.acos, x)


@op
def atan(x: ArrayLike, /) -> Tensor:
    """The inverse tangent, from -pi/2 to pi/2. It is NumPy's `arctan`.

    Example:
        >>> ag.atan([0.0, 1.0]).numpy().round(3)
        array([0.   , 0.785], dtype=float32)
    """
    return on_floats(ops.atan, x)


@op
def sinh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic sine.

    Example:
        >>> ag.sinh([0.0, 1.0]).numpy().round(3)
        array([0.   , 1.175], dtype=float32)
    """
    return on_floats(ops.sinh, x)


@op
def cosh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic cosine.

    Example:
        >>> ag.cosh([0.0, 1.0]).numpy().round(3)
        array([1.   , 1.543], dtype=float32)
    """
    return on_floats(ops.cosh, x)


@op
def tanh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic tangent.

    Example:
        >>> ag.tanh([0.0, 1.0]).numpy().round(3)
        array([0.   , 0.762], dtype=float32)
    """
    return on_floats(ops.tanh, x)


@op
def asinh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic sine. It is NumPy's `arcsinh`.

    Example:
        >>> ag.asinh([0.0, 1.0]).numpy().round(3)
        array([0.   , 0.881], dtype=float32)
    """
    return on_floats(ops.asinh, x)


@op
def acosh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic cosine. It is NumPy's `arccosh`.

    Example:
        >>> ag.acosh([1.0, 2.0]).numpy().round(3)
        array([0.   , 1.317], dtype=float32)
    """
    return on_floats(ops.acosh, x)


@op
def atanh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic tangent. It is NumPy's `arctanh`.

    Example:
        >>> ag.atanh([0.0, 0.5]).numpy().round(3)
        array([0.   , 0.549], dtype=float32)
    """
    return on_floats(ops.atanh, x)


@op
def erf(x: ArrayLike, /) -> Tensor:
    """The error function, of real numbers.

    Example:
        >>> ag.erf([0.0, 1.0]).numpy().round(3)
        array([0.   , 0.843], dtype=float32)
    """
    return on_floats(ops.erf, x)


@op
def lgamma(x: ArrayLike, /) -> Tensor:
    """`log(abs(gamma(x)))` of real numbers, like SciPy's `gammaln`. It is +inf at the poles.

    Near its zeros below -2, the error is small in absolute terms, but not relative to the result.

    Example:
        >>> ag.lgamma([1.0, 4.0, 0.0]).numpy().round(3)  # log(0!), log(3!), and a pole
        array([0.   , 1.792,   inf], dtype=float32)
    """
    return on_floats(ops.lgamma, x)


@op
def digamma(x: ArrayLike, /) -> Tensor:
    """The derivative of `lgamma`, of real numbers.

    Near its zeros below 0, the error is small in absolute terms, but not relative to the result.

    Example:
        >>> ag.digamma([1.0, 2.0]).numpy().round(3)
        array([-0.577,  0.423], dtype=float32)
    """
    return on_floats(ops.digamma, x)


@ufunc
def atan2(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The angle of the point with y = `x1` and x = `x2`, from -pi to pi. It is NumPy's `arctan2`.

    Its gradient at the origin is 0.

    Example:
        >>> ag.atan2([1.0, 0.0], [1.0, -1.0]).numpy().round(3)
        array([0.785, 3.142], dtype=float32)
    """
    return on_floats(ops.atan2, x1, x2)


@ufunc
def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`sqrt(x1**2 + x2**2)`, without overflow. Its gradient at the origin is 0.

    Example:
        >>> ag.hypot([3.0, 5.0], [4.0, 12.0]).numpy().round(3)
        array([ 5., 13.], dtype=float32)
    """
    return hypotenuse(x1, x2)


@ufunc
def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow.

    Example:
        >>> round(ag.logaddexp(1000.0, 1000.0).item(), 2)
        1000.69
    """
    a, b = (as_tensor(x, floating(common_dtype(x1, x2))) for x in (x1, x2))
    high, low = where(a > b, a, b), where(a > b, b, a)
    return high + log1p(exp(where((a == b) & isinf(a), 0, low - high)))


@ufunc
def nextafter(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The next representable number after `x1`, in the direction of `x2`.

    The gradient passes to `x1` as if the result were `x1`, and none goes to `x2`.

    Example:
        >>> ag.nextafter(1.0, 2.0)
        Tensor(1.0000001, dtype=float32)
    """
    dtype = floating(common_dtype(x1, x2))
    x, target, info = as_tensor(x1, dtype), stop_gradient(as_tensor(x2, dtype)), finfo(dtype)
    here = stop_gradient(x)
    # A step of 5/8 * eps * |x| is from 0.6 to 1.25 of the gap to either neighbour, so x + step rounds to it.
    # Small numbers are scaled up first, or the step would be subnormal, and itself rounded to whole gaps.
    is_small, one = abs(here) < 1, as_tensor(1.0, dtype)
    scale, least = where(is_small, 16.0, one), 16 * info.smallest_normal * info.eps
    step = maximum(abs(here) * scale * (0.625 * info.eps), least)
    moved = (x * scale + where(here < target, step, -step)) * where(is_small, 1 / 16, one)
    moved = where((moved == 0) & (here < 0), -(0.0 - moved), moved)
    moved = where(isinf(here), copysign(info.max, here), moved)
    moved = where(here == target, where(signbit(target) & (here == 0), -(0.0 - x), x + 0.0), moved)
    return where(isnan(target), target, moved)
