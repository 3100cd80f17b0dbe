"""Elementary functions. Each is within 4 ulp, and gives the default float for integers."""

from __future__ import annotations

from agog.frontend.dispatch.op import op
from agog.frontend.ops.dtypes import finfo
from agog.frontend.ops.math.elementwise import (
    abs,
    copysign,
    isinf,
    isnan,
    maximum,
    on_floats,
    signbit,
    stop_gradient,
    where,
)
from agog.frontend.ops.promotion import as_tensor, common_dtype, floating
from agog.frontend.tensor import ArrayLike, Tensor
from agog.ir import ops


@op
def exp(x: ArrayLike, /) -> Tensor:
    """e to the power `x`."""
    return on_floats(ops.exp, x)


@op
def expm1(x: ArrayLike, /) -> Tensor:
    """`exp(x) - 1`, accurate near 0."""
    return on_floats(ops.expm1, x)


@op
def log(x: ArrayLike, /) -> Tensor:
    """The natural logarithm."""
    return on_floats(ops.log, x)


@op
def log1p(x: ArrayLike, /) -> Tensor:
    """`log(1 + x)`, accurate near 0."""
    return on_floats(ops.log1p, x)


@op
def log2(x: ArrayLike, /) -> Tensor:
    """The logarithm to base 2."""
    return on_floats(ops.log2, x)


@op
def log10(x: ArrayLike, /) -> Tensor:
    """The logarithm to base 10."""
    return on_floats(ops.log10, x)


@op
def sin(x: ArrayLike, /) -> Tensor:
    """The sine of an angle in radians."""
    return on_floats(ops.sin, x)


@op
def cos(x: ArrayLike, /) -> Tensor:
    """The cosine of an angle in radians."""
    return on_floats(ops.cos, x)


@op
def tan(x: ArrayLike, /) -> Tensor:
    """The tangent of an angle in radians."""
    return on_floats(ops.tan, x)


@op
def asin(x: ArrayLike, /) -> Tensor:
    """The inverse sine."""
    return on_floats(ops.asin, x)


@op
def acos(x: ArrayLike, /) -> Tensor:
    """The inverse cosine."""
    return on_floats(ops.acos, x)


@op
def atan(x: ArrayLike, /) -> Tensor:
    """The inverse tangent."""
    return on_floats(ops.atan, x)


@op
def sinh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic sine."""
    return on_floats(ops.sinh, x)


@op
def cosh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic cosine."""
    return on_floats(ops.cosh, x)


@op
def tanh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic tangent."""
    return on_floats(ops.tanh, x)


@op
def asinh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic sine."""
    return on_floats(ops.asinh, x)


@op
def acosh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic cosine."""
    return on_floats(ops.acosh, x)


@op
def atanh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic tangent."""
    return on_floats(ops.atanh, x)


@op
def erf(x: ArrayLike, /) -> Tensor:
    """The error function."""
    return on_floats(ops.erf, x)


@op
def lgamma(x: ArrayLike, /) -> Tensor:
    """The logarithm of the gamma function's magnitude. Near its zeros below -2, the error is absolute."""
    return on_floats(ops.lgamma, x)


@op
def digamma(x: ArrayLike, /) -> Tensor:
    """The derivative of `lgamma`. Near its zeros below 0, the error is absolute."""
    return on_floats(ops.digamma, x)


@op
def atan2(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The angle of the point (`x2`, `x1`), from -pi to pi."""
    return on_floats(ops.atan2, x1, x2)


@op
def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`sqrt(x1**2 + x2**2)`, without overflow."""
    return on_floats(ops.hypot, x1, x2)


@op
def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    a, b = (as_tensor(x, floating(common_dtype(x1, x2))) for x in (x1, x2))
    high, low = where(a > b, a, b), where(a > b, b, a)
    return high + log1p(exp(where((a == b) & isinf(a), 0, low - high)))


@op
def nextafter(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The next number of the dtype after `x1`, in the direction of `x2`. Its derivative is that of `x1`."""
    dtype = floating(common_dtype(x1, x2))
    x, target, info = as_tensor(x1, dtype), stop_gradient(as_tensor(x2, dtype)), finfo(dtype)
    here = stop_gradient(x)
    # 5/8 of eps * |x| is between 0.6 and 1.25 of the gap on either side, so the sum rounds to the neighbour.
    # Small numbers are scaled up meanwhile, or that step would itself be rounded to whole gaps.
    scale = where(abs(here) < 1, 16.0, as_tensor(1.0, dtype))
    step = maximum(abs(here) * scale * (0.625 * info.eps), scale * (info.smallest_normal * info.eps))
    moved = (x * scale + where(here < target, step, -step)) / scale
    moved = where((moved == 0) & (here < 0), -(0.0 - moved), moved)
    moved = where(isinf(here), copysign(info.max, here), moved)
    moved = where(here == target, where(signbit(target) & (here == 0), -(0.0 - x), x + 0.0), moved)
    return where(isnan(target), target, moved)
