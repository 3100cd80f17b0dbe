"""The regularised incomplete gamma functions, and their logarithms for `ag.stats`."""

from __future__ import annotations

from agog.frontend.science.special.operands import elementwise, special
from agog.frontend.tensor import ArrayLike, Tensor


@elementwise
def gammainc(a: ArrayLike, x: ArrayLike) -> Tensor:
    """The regularised lower incomplete gamma function: the cdf of a gamma variable with shape `a`.

    It is NaN if `a` or `x` is negative, or both are 0.

    Example:
        >>> ag.special.gammainc(2.0, [0.0, 1.0, 5.0]).numpy().round(3)
        array([0.   , 0.264, 0.96 ], dtype=float32)
    """
    return special("gamma_tail", a, x, 1)


@elementwise
def gammaincc(a: ArrayLike, x: ArrayLike) -> Tensor:
    """`1 - gammainc(a, x)`, accurate when it is small.

    Example:
        >>> ag.special.gammaincc(2.0, [0.0, 1.0, 5.0]).numpy().round(3)
        array([1.   , 0.736, 0.04 ], dtype=float32)
    """
    return special("gamma_tail", a, x, -1)


@elementwise
def log_gammainc(a: ArrayLike, x: ArrayLike) -> Tensor:
    """`log(gammainc(a, x))`, which is finite where that underflows."""
    return special("log_gamma_tail", a, x, 1)


@elementwise
def log_gammaincc(a: ArrayLike, x: ArrayLike) -> Tensor:
    """`log(gammaincc(a, x))`, which is finite where that underflows."""
    return special("log_gamma_tail", a, x, -1)
