"""The logarithm of the gamma function, and its derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agog.ir.ops.elementwise.arithmetic import FLOATS, elementwise
from agog.ir.primitive import Primitive

_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730


def _in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    each_element = np.vectorize(lambda *numbers: function(*map(np.float64, numbers)), [np.float64])
    return lambda *arrays: each_element(*arrays).astype(arrays[0].dtype)


def _lgamma(x: Any) -> Any:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _polygamma(order: Any, x: Any) -> Any:
    """Order 0 is digamma."""
    n = int(order)
    sign = (-1) ** (n + 1)
    if x < 0:
        if n == 0 and x == np.floor(x):
            return math.nan
        mirrored = _polygamma(n, np.ceil(x) - x or 1.0) - _polygamma(n, 1 - x)
        return _polygamma(n, x - np.floor(x)) + sign * mirrored
    count, factorial = 30 + 2 * n, float(math.factorial(n))
    near, y = np.r_[abs(x) if n else x, x + np.arange(1, count)], x + count
    total = factorial * (np.sum(near ** -(n + 1)) + y ** -(n + 1) / 2)
    for index, bernoulli in enumerate(_BERNOULLI, 1):
        total += (
            bernoulli
            * (math.factorial(2 * index + n - 1) / math.factorial(2 * index))
            * y ** -(2 * index + n)
        )
    return sign * (total + (factorial / n * y**-n if n else -np.log(y)))


lgamma = elementwise(
    "lgamma", 1, FLOATS, _in_float64(_lgamma), lambda g, r, x: g * digamma(x), is_exact=False
)
digamma: Primitive = elementwise(
    "digamma",
    1,
    FLOATS,
    _in_float64(lambda x: _polygamma(0, x)),
    lambda g, r, x: g * polygamma(1, x),
    is_exact=False,
)

# (order, x): that derivative of digamma, from the first to the 170th.
polygamma: Primitive = elementwise(
    "polygamma",
    2,
    FLOATS,
    _in_float64(_polygamma),
    None,
    lambda g, r, n, x: g * polygamma(n + 1, x),
    is_exact=False,
)
