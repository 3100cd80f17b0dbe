"""The distributions of vectors: multivariate normal, Dirichlet and multinomial."""

from __future__ import annotations

import math
from typing import Any

from agog.frontend.ops.creation import eye
from agog.frontend.ops.dtypes import finfo
from agog.frontend.ops.linalg.matrices import cholesky, solve_triangular
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.comparisons import isnan
from agog.frontend.ops.math.elementwise import (
    abs,
    floor,
    minimum,
    pow,
    sqrt,
    where,
    with_gradient_of,
    with_slopes,
)
from agog.frontend.ops.math.transcendental import digamma, exp, lgamma, log
from agog.frontend.ops.promotion import as_tensor, common_shape, own_dtype
from agog.frontend.ops.shapes.joining import concat
from agog.frontend.ops.shapes.manipulation import broadcast_to, moveaxis
from agog.frontend.science.special.stirling import HALF_LOG_TAU
from agog.frontend.science.stats.distribution import Parameters, continuous_vector, discrete_vector
from agog.frontend.science.stats.families import LARGE_LOG, density_from, finite_log, over, wide
from agog.frontend.science.stats.saddle_point import (
    count_kernel,
    count_remainder,
    digamma_step,
    gamma_kernel,
    gamma_remainder,
    peak_of,
)
from agog.frontend.tensor import Array, ArrayLike, Tensor
from agog.ir.dtypes import DType, f64


def _normal(method: str, dtype: DType, point: Any, parameters: Parameters) -> Tensor:
    mean, cov, allow_singular = parameters
    if allow_singular is not None:
        raise NotImplementedError("allow_singular=True is not supported: add a small number to the diagonal")
    x, mean, cov = (as_tensor(each, dtype.wide) for each in (point, 0 if mean is None else mean, cov))
    size = cov.shape[-1] if cov.ndim else mean.shape[-1] if mean.ndim else 1
    # With one dimension each number is a point, unless `x` is a vector just like the mean.
    if size == 1 and x.ndim < 2 and not ((cov.ndim or mean.ndim) and x.shape == (1,)):
        x = x[..., None]
    if any(each.ndim and each.shape[-1] != size for each in (x, mean)):
        shapes = f"x of shape {x.shape}, mean of shape {mean.shape} and cov of shape {cov.shape}"
        raise ValueError(f"{shapes} do not agree on the length of a point, which is their last axis")
    difference = x - mean
    difference = broadcast_to(difference, (*difference.shape[:-1], size))
    squares, deviations = _whitened(difference, cov)
    normaliser = reductions.sum(log(where(deviations > 0, deviations, math.nan)) + HALF_LOG_TAU, axis=-1)
    value = -0.5 * squares - normaliser
    return value if method == "logpdf" else exp(value)


def _whitened(difference: Tensor, cov: Tensor) -> tuple[Tensor, Tensor]:
    """The squared Mahalanobis distances, and the diagonal of the Cholesky factor."""
    size = difference.shape[-1]
    if cov.ndim < 2:
        deviations = broadcast_to(sqrt(cov), (size,))
        return reductions.sum((difference / deviations) ** 2, axis=-1), deviations
    factor, identity = cholesky(cov), eye(size, dtype=cov.dtype)
    deviations = reductions.sum(where(identity == 1, factor, 0), axis=-1)  # `diagonal` would pin the size.
    if cov.ndim == 2 and difference.ndim > 1:  # One product serves all the points.
        scores = solve_triangular(factor, identity, lower=True) @ difference.mT
        return reductions.sum(scores * scores, axis=-2), deviations
    scores = solve_triangular(factor, difference[..., None], lower=True)
    return reductions.sum(scores * scores, axis=(-2, -1)), deviations


@continuous_vector(_normal)
def multivariate_normal(
    mean: ArrayLike | None = None, cov: ArrayLike = 1, allow_singular: bool = False
) -> Parameters:
    """The normal distribution of vectors, which are the last axis of `x` and `mean`. Other axes broadcast.

    Args:
        mean: By default zeros.
        cov: The covariance: one variance, a vector of them, or matrices. A matrix that is not positive
            definite gives NaN.
        allow_singular: Must be False.

    Example:
        >>> points, cov = [[0.0, 0.0], [1.0, 1.0]], [[2.0, 1.0], [1.0, 2.0]]
        >>> ag.stats.multivariate_normal.logpdf(points, cov=cov).numpy().round(3)
        array([-2.387, -2.721], dtype=float32)
    """
    return mean, cov, allow_singular or None


def _sums_to_one(probabilities: Tensor, given: Any) -> Tensor:
    """Along the last axis, to within the rounding of float32 at least, in which data may once have been."""
    dtype = own_dtype(given)
    tolerance = max(finfo(dtype).eps if dtype.is_float and isinstance(given, Array) else 0, 1e-6)
    return abs(reductions.sum(probabilities, axis=-1) - 1) <= 2 * tolerance


def _dirichlet(method: str, dtype: DType, point: Any, parameters: Parameters) -> Tensor:
    x, alpha = wide(point), wide(parameters[0])
    if alpha.ndim != 1:
        raise ValueError(f"alpha must be a vector, not of shape {alpha.shape}. For a batch, use ag.vmap")
    if x.ndim == 0 or not 0 <= alpha.shape[0] - x.shape[0] <= 1:
        raise ValueError(
            f"the first axis of x must be as long as alpha, or one shorter, but the shapes are {x.shape} and "
            f"{alpha.shape}"
        )
    if x.shape[0] < alpha.shape[0]:
        x = concat([x, 1 - reductions.sum(x, axis=0, keepdims=True)])
    x, dtype = moveaxis(x, 0, -1), dtype.wide if method == "logpdf" else f64

    # As for the beta distribution, it is a quotient of gamma densities.
    whole = reductions.sum(alpha)
    kernels = gamma_kernel(alpha, peak_of(whole) * x, dtype)
    terms = kernels - gamma_remainder(as_tensor(alpha, dtype))
    rest = gamma_remainder(as_tensor(whole, dtype)) + (alpha.shape[0] - 1) * log(
        as_tensor(peak_of(whole), dtype)
    )
    unit = where(
        reductions.all(alpha > 0) & ~reductions.any(isnan(x), axis=-1), as_tensor(1, dtype), math.nan
    )
    is_inside = _sums_to_one(x, point) & reductions.all(x >= 0, axis=-1)
    value = where(is_inside, reductions.sum(terms, axis=-1) + rest, -math.inf) * unit

    is_regular = (is_inside & reductions.all((x > 0) | (alpha == 1), axis=-1))[..., None]
    safe = where(is_regular, x, 1)
    slopes = over(alpha - 1, safe), log(safe) + digamma_step(alpha, whole - alpha)
    by_x, by_alpha = (where(is_regular, each, 0) * unit[..., None] for each in slopes)
    like = reductions.sum(with_slopes(terms, (x, by_x), (alpha, by_alpha)), axis=-1)
    value = with_gradient_of(like, value)
    return value if method == "logpdf" else density_from(value)


@continuous_vector(_dirichlet)
def dirichlet(alpha: ArrayLike) -> Parameters:
    """The Dirichlet distribution with the vector of concentrations `alpha`.

    As in SciPy, the components are the **first** axis of `x`, and the last component may be left out. A point
    that is not on the simplex has the density 0.

    Example:
        >>> ag.stats.dirichlet.pdf([0.25, 0.25, 0.5], [1.0, 1.0, 2.0])
        Tensor(3., dtype=float32)
    """
    return (alpha,)


def _multinomial(method: str, dtype: DType, point: Any, parameters: Parameters) -> Tensor:
    x, n, p = map(wide, (point, *parameters))
    if x.ndim == 0 or p.ndim == 0 or x.shape[-1] != p.shape[-1]:
        raise ValueError(
            f"the last axes of x and p must be equally long, but the shapes are {x.shape} and {p.shape}"
        )
    common_shape(x.shape[:-1], n.shape, p.shape[:-1])
    dtype = dtype.wide if method == "logpmf" else f64

    # Independent Poisson counts, given their total
    kernels = count_kernel(x, n[..., None] * p, dtype)
    remainders = reductions.sum(count_remainder(x, dtype), axis=-1)
    value = reductions.sum(kernels, axis=-1) + (count_remainder(n, dtype) - remainders)
    is_valid = (n >= 0) & (floor(n) == n) & reductions.all(p >= 0, axis=-1) & _sums_to_one(p, parameters[1])
    unit = where(is_valid, as_tensor(1, dtype), math.nan)
    total = reductions.sum(where((x < 0) | (floor(x) < x), math.inf, x), axis=-1)
    is_outside = (total < n) | (total > n)
    value = where(is_outside, -math.inf, value) * unit

    k, vanishes = where(is_outside[..., None], 0, x), (p == 0) & (x > 0)
    is_impossible = is_outside | reductions.any(vanishes, axis=-1)
    slopes = finite_log(p) + digamma(n + 1)[..., None] - digamma(k + 1), over(k, p)
    by_x, by_p = (where(is_impossible[..., None], 0, each) * unit[..., None] for each in slopes)
    value = with_gradient_of(reductions.sum(with_slopes(kernels, (x, by_x), (p, by_p)), axis=-1), value)
    if method == "logpmf":
        return value

    # Where a probability makes the mass 0 its logarithm has no derivative, and so the product gives that.
    rest = reductions.sum(where(vanishes, 0, k * finite_log(p)) - lgamma(k + 1), axis=-1) + lgamma(n + 1)
    like = reductions.prod(pow(where(vanishes, p, 1), floor(k)), axis=-1) * exp(minimum(rest, LARGE_LOG))
    return with_gradient_of(where(is_impossible & ~is_outside & is_valid, like, exp(value)), exp(value))


@discrete_vector(_multinomial)
def multinomial(n: ArrayLike, p: ArrayLike) -> Parameters:
    """The distribution of the counts of each outcome in `n` trials.

    The outcomes are the last axis of `x` and of `p`, along which `p` must sum to 1. Other axes broadcast.

    Example:
        >>> ag.stats.multinomial.pmf([[1, 0, 1], [1, 1, 1]], 2, [0.25, 0.25, 0.5])
        Tensor([0.25, 0.  ], dtype=float32)
    """
    return n, p
