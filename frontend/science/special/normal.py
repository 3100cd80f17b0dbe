"""The error function, the normal distribution function, and their inverses."""

from __future__ import annotations

from agog.frontend.ops.math.elementwise import on_floats
from agog.frontend.science.special.operands import elementwise, floats, special
from agog.frontend.tensor import ArrayLike, Tensor
from agog.ir import ops


@elementwise
def erf(x: ArrayLike) -> Tensor:
    """The error function.

    Example:
        >>> ag.special.erf([0.0, 1.0]).numpy().round(3)
        array([0.   , 0.843], dtype=float32)
    """
    return on_floats(ops.erf, *floats(x))


@elementwise
def erfc(x: ArrayLike) -> Tensor:
    """`1 - erf(x)`, accurate for large `x`.

    Example:
        >>> ag.special.erfc([0.0, 1.0]).numpy().round(3)
        array([1.   , 0.157], dtype=float32)
    """
    return on_floats(ops.erfc, *floats(x))


@elementwise
def erfcx(x: ArrayLike) -> Tensor:
    """`exp(x**2) * erfc(x)`, which for large `x` neither overflows nor underflows.

    Example:
        >>> ag.special.erfcx([0.0, 100.0]).numpy().round(3)
        array([1.   , 0.006], dtype=float32)
    """
    return special("erfcx", x)


@elementwise
def erfinv(x: ArrayLike) -> Tensor:
    """The inverse of `erf`, for `x` from -1 to 1.

    Example:
        >>> ag.special.erfinv([0.5, 1.0, 2.0]).numpy().round(3)
        array([0.477,   inf,   nan], dtype=float32)
    """
    return special("erfinv", x)


@elementwise
def erfcinv(y: ArrayLike) -> Tensor:
    """The inverse of `erfc`, for `y` from 0 to 2.

    Example:
        >>> ag.special.erfcinv([1e-30, 0.5]).numpy().round(3)
        array([8.149, 0.477], dtype=float32)
    """
    return special("erfcinv", y)


@elementwise
def ndtr(x: ArrayLike) -> Tensor:
    """The standard normal distribution function: the probability of a value below `x`.

    Example:
        >>> ag.special.ndtr([0.0, 1.96]).numpy().round(3)
        array([0.5  , 0.975], dtype=float32)
    """
    return special("ndtr", x)


@elementwise
def log_ndtr(x: ArrayLike) -> Tensor:
    """`log(ndtr(x))`, accurate in both tails.

    Example:
        >>> ag.special.log_ndtr([-20.0, 0.0]).numpy().round(3)
        array([-203.917,   -0.693], dtype=float32)
    """
    return special("log_ndtr", x)


@elementwise
def ndtri(p: ArrayLike) -> Tensor:
    """The inverse of `ndtr`: the quantile of the standard normal distribution, for `p` from 0 to 1.

    Example:
        >>> ag.special.ndtri([0.0, 0.5, 0.975]).numpy().round(3)
        array([-inf, 0.  , 1.96], dtype=float32)
    """
    return special("ndtri", p)
