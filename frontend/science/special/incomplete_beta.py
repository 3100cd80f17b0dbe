"""The regularised incomplete beta functions, and their logarithms for `ag.stats`."""

from __future__ import annotations

from agog.frontend.ops.math.elementwise import where
from agog.frontend.science.special.operands import elementwise, floats, special
from agog.frontend.tensor import ArrayLike, Tensor


@elementwise
def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Tensor:
    """The regularised incomplete beta function: the cdf of a beta variable with shapes `a` and `b`.

    It is NaN if `a` or `b` is negative, or `x` is not from 0 to 1.

    Example:
        >>> ag.special.betainc(2.0, 3.0, [0.0, 0.4, 1.0]).numpy().round(3)
        array([0.   , 0.525, 1.   ], dtype=float32)
    """
    return special("beta_tail", a, b, x, 1)


@elementwise
def betaincc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Tensor:
    """`1 - betainc(a, b, x)`, accurate when it is small.

    Example:
        >>> ag.special.betaincc(2.0, 3.0, [0.0, 0.4, 1.0]).numpy().round(3)
        array([1.   , 0.475, 0.   ], dtype=float32)
    """
    return special("beta_tail", a, b, x, -1)


def _log_tail(side: int, a: ArrayLike, b: ArrayLike, x: ArrayLike, y: ArrayLike | None) -> Tensor:
    if y is None:
        return special("log_beta_tail", a, b, x, side)
    a, b, x, y, own = floats(a, b, x, y, side)
    mirrors = y < x
    return special(
        "log_beta_tail", *(where(mirrors, *pair) for pair in ((b, a), (a, b), (y, x), (-own, own)))
    )


@elementwise
def log_betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike, y: ArrayLike | None = None) -> Tensor:
    """`log(betainc(a, b, x))`, which is finite where that underflows.

    `y` is `1 - x`, from a caller who knows it to more digits. Only the smaller of the two is then used.
    """
    return _log_tail(1, a, b, x, y)


@elementwise
def log_betaincc(a: ArrayLike, b: ArrayLike, x: ArrayLike, y: ArrayLike | None = None) -> Tensor:
    """`log(betaincc(a, b, x))`, with `y` as for `log_betainc`."""
    return _log_tail(-1, a, b, x, y)
