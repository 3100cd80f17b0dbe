"""The gamma and beta functions, their logarithms, and the derivatives of those."""

from __future__ import annotations

import math

from agog.frontend.ops.creation import arange
from agog.frontend.ops.math.comparisons import isnan, signbit
from agog.frontend.ops.math.elementwise import floor, on_floats, where
from agog.frontend.ops.math.transcendental import exp, lgamma
from agog.frontend.ops.promotion import as_int, as_tensor
from agog.frontend.science.special.operands import elementwise, floats, special
from agog.frontend.tensor import ArrayLike, Tensor
from agog.ir import ops
from agog.ir.dtypes import f64


def _is_whole(x: Tensor) -> Tensor:
    return x == floor(x)


def _sign(x: Tensor) -> Tensor:
    """The sign of Γ(x), and 1 at its poles."""
    return where((x < 0) & ~_is_whole(x) & ~_is_whole(floor(x) * 0.5), -1, as_tensor(1, x.dtype))


@elementwise
def gammasgn(x: ArrayLike) -> Tensor:
    """The sign of `gamma(x)`. It is NaN at the negative integers.

    Example:
        >>> ag.special.gammasgn([-0.5, 0.5]).numpy().round(3)
        array([-1.,  1.], dtype=float32)
    """
    (x,) = floats(x)
    is_undefined = isnan(x) | ((x < 0) & _is_whole(x))
    return where(is_undefined, math.nan, where((x == 0) & signbit(x), -1, _sign(x)))


@elementwise
def gamma(x: ArrayLike) -> Tensor:
    """The gamma function, which at a positive integer is `(x - 1)!`.

    It is infinite at 0, and NaN at the negative integers.

    Example:
        >>> ag.special.gamma([5.0, 0.5, -0.5]).numpy().round(3)
        array([24.   ,  1.772, -3.545], dtype=float32)
    """
    return special("gamma", x)


@elementwise
def gammaln(x: ArrayLike) -> Tensor:
    """`log(abs(gamma(x)))`, without overflow. It is +inf at the poles.

    Example:
        >>> ag.special.gammaln([1.0, 100.0]).numpy().round(3)
        array([  0.   , 359.134], dtype=float32)
    """
    (x,) = floats(x)
    return where(x == -math.inf, x, lgamma(x))  # SciPy's value, where C's is +inf


@elementwise
def digamma(x: ArrayLike) -> Tensor:
    """The derivative of `gammaln`. It is also called `psi`.

    Example:
        >>> ag.special.digamma([1.0, 2.0]).numpy().round(3)
        array([-0.577,  0.423], dtype=float32)
    """
    return on_floats(ops.digamma, *floats(x))


@elementwise
def polygamma(n: ArrayLike, x: ArrayLike) -> Tensor:
    """The `n`th derivative of `digamma`.

    It is NaN unless `n` is a whole number from 0 to 170. It has no gradient in `n`.

    Example:
        >>> ag.special.polygamma([0, 1, 2], 1.0).numpy().round(3)
        array([-0.577,  1.645, -2.404], dtype=float32)
    """
    n, x = floats(n, x)
    return where(
        n == 0,
        digamma(where(n == 0, x, 1)),
        on_floats(ops.polygamma, where(n == 0, 1, n), where(n == 0, 1, x)),
    )


@elementwise
def multigammaln(a: ArrayLike, d: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `d`, a Python int.

    It is NaN unless `a > (d - 1) / 2`, where SciPy raises an error.

    Example:
        >>> ag.special.multigammaln([2.0, 5.0], 3).numpy().round(3)
        array([1.596, 9.141], dtype=float32)
    """
    if (d := as_int(d, "the dimension `d`")) < 1:
        raise ValueError(f"the dimension `d` must be at least 1, not {d}")
    (a,) = floats(a)
    halves = (arange(d, dtype=a.dtype.wide) * 0.5).reshape((d,) + (1,) * a.ndim)
    total = lgamma(a - halves).sum(0) + d * (d - 1) / 4 * math.log(math.pi)
    return as_tensor(total * where(a > (d - 1) / 2, as_tensor(1, total.dtype), math.nan), a.dtype)


@elementwise
def betaln(a: ArrayLike, b: ArrayLike) -> Tensor:
    """`log(abs(beta(a, b)))`, accurate for huge `a` and `b` too.

    Example:
        >>> ag.special.betaln([1.0, 1e10], 2.0).numpy().round(3)
        array([ -0.693, -46.052], dtype=float32)
    """
    return special("betaln", a, b)


@elementwise
def beta(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The beta function, `gamma(a) * gamma(b) / gamma(a + b)`.

    Example:
        >>> ag.special.beta([1.0, 2.0], 3.0).numpy().round(3)
        array([0.333, 0.083], dtype=float32)
    """
    given = floats(a, b)
    a, b = (as_tensor(x, f64) for x in given)  # The exponential would magnify the rounding of a float32.
    least, most = where(a < b, a, b), where(a < b, b, a)
    size = exp(betaln(a, b))
    # Where the poles of Γ(a) and Γ(a + b) cancel, the sign is (-1)^b. Any other pole is +inf.
    at_pole = where((size == math.inf) | _is_whole(most * 0.5), 1, as_tensor(-1, f64))
    sign = where((least <= 0) & _is_whole(least), at_pole, _sign(a) * _sign(b) * _sign(a + b))
    return as_tensor(size * sign, given[0].dtype)
