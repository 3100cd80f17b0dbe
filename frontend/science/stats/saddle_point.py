"""Log densities whose terms do not cancel, however large the parameters.

The terms of `k log z - z - log k!` grow as `k log k`, though near `z = k` their sum is small. So it is split
into a *kernel*, which is 0 at `z = k`, and a *remainder*, which is what `log k!` has beyond `k log k - k`.
That is the saddle-point form, known from Catherine Loader's work on binomial probabilities. The beta,
binomial and related densities are quotients of such Poisson terms.
"""

from __future__ import annotations

from typing import Any

from agog.frontend.ops.math.elementwise import maximum, on_floats, where
from agog.frontend.ops.math.transcendental import log, log1p
from agog.frontend.ops.promotion import as_tensor
from agog.frontend.science.special.stirling import HALF_LOG_TAU, polynomial, stirling_error
from agog.frontend.science.stats.families import wide
from agog.frontend.tensor import Tensor
from agog.ir import ops
from agog.ir.dtypes import DType

# The Bernoulli numbers B₂, B₄, ..., which are enough for the series of digamma from SHIFT up
BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6
SHIFT = 8


def kernel(exponent: Tensor, z: Tensor, peak: Tensor, offset: Tensor) -> Tensor:
    """`exponent log(z / peak) - max(exponent, 1) offset / peak`, and -inf for a negative or infinite `z`.

    `offset` is `z - peak`, with all its digits.
    """
    inverse = 1 / peak
    return on_floats(ops.gamma_kernel, exponent, z, inverse, offset * inverse)


def peak_of(a: Tensor) -> Tensor:
    """Where the kernel of the gamma density with this shape is 0: its mode, or 1 if that is less."""
    return maximum(wide(a) - 1, 1)


def gamma_kernel(a: Tensor, z: Tensor, dtype: DType) -> Tensor:
    """The kernel of the gamma density with the shape `a`, at a `z` in float64."""
    return kernel(*(as_tensor(x, dtype) for x in (a - 1, z, peak_of(a), z - peak_of(a))))


def gamma_remainder(a: Tensor) -> Tensor:
    """What to take from the kernel to get the log density. Below 2 it is `lgamma(a) + 1`."""
    is_small = a < 2
    y = where(is_small, a + 1, a - 1)
    logarithm = log(y)
    shift = where(is_small, a * (logarithm - 1) - log(a), 0)
    return where(a == 1, 1, shift + (0.5 * logarithm + HALF_LOG_TAU + stirling_error(y)))


def count_kernel(k: Tensor, mean: Tensor, dtype: DType) -> Tensor:
    """`k log(mean / k) + k - mean`, for a whole number `k`. The operands are in float64."""
    k, mean, offset = (as_tensor(x, dtype) for x in (k, mean, mean - k))
    return kernel(k, mean, where(k < 1, 1, k), offset)


def count_remainder(k: Any, dtype: DType) -> Tensor:
    """`log k! - k log k + k`, for a whole number."""
    k = as_tensor(k, dtype)
    least = where(k < 1, 1, k)
    return where(k == 0, 0, 0.5 * log(least) + HALF_LOG_TAU + stirling_error(least))


def digamma_step(a: Tensor, b: Tensor) -> Tensor:
    """`digamma(a + b) - digamma(a)` in float64, accurate also where `b` is far less than `a`."""

    def series(x: Tensor) -> Tensor:
        square = 1 / x / x
        return square * polynomial(square, [each / (2 * n) for n, each in enumerate(BERNOULLI, 1)])

    def difference(x: Tensor) -> Tensor:
        return b / (x + b) * (1 / x)

    far = a + SHIFT
    total = log1p(b / far) + difference(far) / 2 + (series(far) - series(far + b))
    return sum((difference(a + n) for n in range(SHIFT)), total)
