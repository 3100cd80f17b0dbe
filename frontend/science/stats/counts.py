"""The Bernoulli, binomial, negative binomial and Poisson distributions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from agog.frontend.ops.math.comparisons import isnan
from agog.frontend.ops.math.elementwise import floor, where
from agog.frontend.ops.math.transcendental import digamma, lgamma, log, log1p
from agog.frontend.ops.promotion import as_tensor
from agog.frontend.science.special.gamma import betaln
from agog.frontend.science.special.stirling import HALF_LOG_TAU, stirling_error
from agog.frontend.science.stats.distribution import Parameters, discrete
from agog.frontend.science.stats.families import DiscreteFamily, finite_log, over, wide
from agog.frontend.science.stats.gamma_beta import beta_tail, gamma_tail
from agog.frontend.science.stats.saddle_point import (
    count_kernel,
    count_remainder,
    digamma_step,
    gamma_kernel,
    gamma_remainder,
)
from agog.frontend.tensor import ArrayLike, Tensor
from agog.ir.dtypes import DType


def _log_probability(p: Tensor, complement: Tensor, dtype: DType) -> Tensor:
    """`log(p)`. Near 1, the complement has the digits that `p` loses in this dtype."""
    p, complement = as_tensor(p, dtype), as_tensor(complement, dtype)
    return log(p) + ((1 - p) - complement)


def _log_complement(p: Tensor) -> Tensor:
    """`log(1 - p)`, but 0 where `p` is 1."""
    return log1p(-where(p == 1, 0, p))


class Bernoulli(DiscreteFamily):
    def is_valid(self) -> Tensor:
        return (self.shapes[0] >= 0) & (self.shapes[0] <= 1)

    def greatest(self) -> int:
        return 1

    def log_mass(self, k: Tensor) -> Tensor:
        (p,), dtype = self.shapes, self.dtype
        if p.ndim == 0:  # The two logarithms then cost less than one for each element.
            mass = where(k == 1, _log_probability(p, 1 - p, dtype), _log_probability(1 - p, p, dtype))
        else:
            mass = _log_probability(where(k == 1, p, 1 - p), where(k == 1, 1 - p, p), dtype)
        return where(isnan(k), math.nan, mass)

    def slopes(self, k: Tensor) -> Sequence[Tensor]:
        p = wide(self.shapes[0])
        return finite_log(p) - _log_complement(p), over(k, p) - over(1 - k, 1 - p)

    def factors(self, k: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        p = wide(self.shapes[0])
        return where(k == 1, p, 1 - p), wide(1), wide(0)

    def inner_tail(self, z: Tensor, upper: bool, in_logs: bool) -> Tensor:
        p = wide(self.shapes[0]) + z
        if not in_logs:
            return p if upper else 1 - p
        return where(p == (0 if upper else 1), -math.inf, finite_log(p) if upper else _log_complement(p))

    def quantile(self, q: Tensor, upper: bool) -> Tensor:
        (p,) = self.shapes
        is_one = (q < p) | (q == 0) if upper else (q > 1 - p) | (q == 1)
        return where(q == int(upper), -1, self.narrow(is_one))


@discrete(Bernoulli)
def bernoulli(p: ArrayLike, loc: ArrayLike = 0) -> Parameters:
    """The distribution that gives 1 with the probability `p`, and otherwise 0.

    Example:
        >>> ag.stats.bernoulli.pmf([0, 1, 2], 0.25)
        Tensor([0.75, 0.25, 0.  ], dtype=float32)
    """
    return p, loc


class Binomial(DiscreteFamily):
    def is_valid(self) -> Tensor:
        n, p = self.shapes
        return (n >= 0) & (floor(n) == n) & (p >= 0) & (p <= 1)

    def greatest(self) -> Tensor:
        return self.shapes[0]

    def log_mass(self, k: Tensor) -> Tensor:
        k, n, p = map(wide, (k, *self.shapes))
        kernels = count_kernel(k, n * p, self.dtype) + count_kernel(n - k, n * (1 - p), self.dtype)
        n, k, rest = (self.narrow(each) for each in (n, k, n - k))
        errors = stirling_error(n) - HALF_LOG_TAU - stirling_error(k) - stirling_error(rest)
        return kernels + where((k == 0) | (rest == 0), 0, errors - 0.5 * log(k * (rest * (1 / n))))

    def slopes(self, k: Tensor) -> Sequence[Tensor]:
        n, p = map(wide, self.shapes)
        by_k = digamma(n - k + 1) - digamma(k + 1) + finite_log(p) - _log_complement(p)
        return by_k, digamma_step(n - k + 1, k) + _log_complement(p), over(k, p) - over(n - k, 1 - p)

    def factors(self, k: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        n, p = map(wide, self.shapes)
        base, exponent = where(p < 0.5, p, 1 - p), where(p < 0.5, k, n - k)
        return base, exponent, (n - exponent) * log1p(-base) - log1p(n) - betaln(k + 1, n - k + 1)

    def inner_tail(self, z: Tensor, upper: bool, in_logs: bool) -> Tensor:
        n, p = map(wide, self.shapes)
        return beta_tail(z + 1, where(n == 0, 1, n - z), p, not upper, in_logs)


@discrete(Binomial)
def binom(n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Parameters:
    """The distribution of the number of successes in `n` trials, each with the probability `p`.

    Example:
        >>> ag.stats.binom.pmf([0, 1, 2, 3], 2, 0.5)
        Tensor([0.25, 0.5 , 0.25, 0.  ], dtype=float32)
    """
    return n, p, loc


class NegativeBinomial(DiscreteFamily):
    def is_valid(self) -> Tensor:
        n, p = self.shapes
        return (n > 0) & (p > 0) & (p <= 1)

    def log_mass(self, k: Tensor) -> Tensor:
        """With `c = n + k` and the gamma density `g`, it is `p g(n, c p) g(k + 1, c - c p) / g(c, c)`."""
        (k, n, p), dtype = map(wide, (k, *self.shapes)), self.dtype
        total, log_p = n + k, _log_probability(p, 1 - p, dtype)
        kernels = gamma_kernel(n, total * p, dtype) + count_kernel(k, total * (1 - p), dtype)
        n, k, total = (self.narrow(each) for each in (n, k, total))
        remainders = 0.5 * log(total * (1 / k)) + stirling_error(total) - stirling_error(k)
        return where(k == 0, n * log_p, kernels + remainders + (log_p - gamma_remainder(n)))

    def slopes(self, k: Tensor) -> Sequence[Tensor]:
        n, p = map(wide, self.shapes)
        by_k = digamma(k + n) - digamma(k + 1) + _log_complement(p)
        return by_k, digamma_step(n, k) + log(p), n / p - over(k, 1 - p)

    def factors(self, k: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        n, p = map(wide, self.shapes)
        return 1 - p, k, n * log(p) - log(n + k) - betaln(n, k + 1)

    def inner_tail(self, z: Tensor, upper: bool, in_logs: bool) -> Tensor:
        n, p = map(wide, self.shapes)
        return beta_tail(n, z + 1, p, upper, in_logs)


@discrete(NegativeBinomial)
def nbinom(n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Parameters:
    """The distribution of the number of failures before `n` successes, each with the probability `p`.

    `n` need not be whole. For a mean `m` and a variance `m + m**2 / n`, `p` is `n / (n + m)`.

    Example:
        >>> ag.stats.nbinom.pmf([0, 1, 2], 2, 0.5)
        Tensor([0.25  , 0.25  , 0.1875], dtype=float32)
    """
    return n, p, loc


class Poisson(DiscreteFamily):
    def is_valid(self) -> Tensor:
        return self.shapes[0] >= 0

    def log_mass(self, k: Tensor) -> Tensor:
        k, mu = map(wide, (k, *self.shapes))
        return count_kernel(k, mu, self.dtype) - count_remainder(k, self.dtype)

    def slopes(self, k: Tensor) -> Sequence[Tensor]:
        mu = wide(self.shapes[0])
        return finite_log(mu) - digamma(k + 1), over(k, mu) - 1

    def factors(self, k: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mu = wide(self.shapes[0])
        return mu, k, -mu - lgamma(k + 1)

    def inner_tail(self, z: Tensor, upper: bool, in_logs: bool) -> Tensor:
        return gamma_tail(z + 1, wide(self.shapes[0]), not upper, in_logs)


@discrete(Poisson)
def poisson(mu: ArrayLike, loc: ArrayLike = 0) -> Parameters:
    """The Poisson distribution with the mean `mu`.

    Example:
        >>> ag.stats.poisson.logpmf([0, 10**9], [2.0, 1e9]).numpy().round(3)
        array([ -2.   , -11.281], dtype=float32)
    """
    return mu, loc
