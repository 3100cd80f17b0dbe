"""The modified Bessel functions of the first kind."""

from __future__ import annotations

from agog.frontend.science.special.operands import elementwise, special
from agog.frontend.tensor import ArrayLike, Tensor


@elementwise
def i0(x: ArrayLike) -> Tensor:
    """The modified Bessel function of the first kind, of order 0.

    Example:
        >>> ag.special.i0([0.0, 1.0]).numpy().round(3)
        array([1.   , 1.266], dtype=float32)
    """
    return special("i0", x)


@elementwise
def i1(x: ArrayLike) -> Tensor:
    """The modified Bessel function of the first kind, of order 1. It is the derivative of `i0`.

    Example:
        >>> ag.special.i1([-1.0, 2.0]).numpy().round(3)
        array([-0.565,  1.591], dtype=float32)
    """
    return special("i1", x)


@elementwise
def i0e(x: ArrayLike) -> Tensor:
    """`exp(-abs(x)) * i0(x)`, which does not overflow. Its gradient at 0 is 0.

    Example:
        >>> ag.special.i0e([0.0, 1000.0]).numpy().round(3)
        array([1.   , 0.013], dtype=float32)
    """
    return special("i0e", x)


@elementwise
def i1e(x: ArrayLike) -> Tensor:
    """`exp(-abs(x)) * i1(x)`, which does not overflow.

    Example:
        >>> ag.special.i1e([-1.0, 1000.0]).numpy().round(3)
        array([-0.208,  0.013], dtype=float32)
    """
    return special("i1e", x)
