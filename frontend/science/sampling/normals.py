"""Truncated and multivariate normal draws."""

from __future__ import annotations

import math
from typing import Literal

from agog.frontend.dispatch.op import named_op
from agog.frontend.ops.creation import ShapeLike
from agog.frontend.ops.dtypes import finfo
from agog.frontend.ops.linalg.factorisations import eigh
from agog.frontend.ops.linalg.matrices import cholesky
from agog.frontend.ops.math.elementwise import clip, maximum, minimum, sqrt, where, with_gradient_of
from agog.frontend.ops.math.transcendental import expm1, log, log1p
from agog.frontend.ops.promotion import as_shape, as_tensor, common_shape, floating, own_dtype, shape_of
from agog.frontend.ops.random import draw_shape, key_source
from agog.frontend.science.sampling.noise import Noise
from agog.frontend.science.sampling.parameters import finite, nan_unless, real, result_dtype
from agog.frontend.science.sampling.rejection import if_any
from agog.frontend.science.special.normal import ndtr, ndtri
from agog.frontend.tensor import ArrayLike, DTypeLike, Tensor

# Inverting `ndtr` loses too many digits for an interval that starts this far out, or is this narrow.
_FAR, _NARROW = 10.0, 1e-5


def _hazard(x: Tensor) -> Tensor:
    """The normal density over its upper tail, for x >= 10, by Laplace's continued fraction."""
    fraction = x
    for n in range(10, 0, -1):
        fraction = x + n / fraction
    return fraction


def _distance_in_tail(u: Tensor, start: Tensor, width: Tensor) -> Tensor:
    """How far past `start` the quantile `u` lies. It works in logarithms, since the tail may underflow."""

    def decay(distance: Tensor) -> Tensor:
        return distance * (start + distance * 0.5) + log(_hazard(start + distance) / rate)

    rate = _hazard(start)
    target = -log1p(u * expm1(-decay(minimum(width, _FAR))))
    linear = target / rate
    distance = 2 * linear / (1 + sqrt(1 + 2 * linear / rate))  # as if the hazard grew with slope 1
    for _ in range(2):  # Newton's method
        distance = distance - (decay(distance) - target) / _hazard(start + distance)
    return distance


def _truncated_quantile(u: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """The quantile `u` of the normal distribution on an interval whose middle is not below 0."""

    def with_tails() -> list[Tensor]:
        start = maximum(lower, _FAR / 2)  # It keeps the formula finite where it is not used.
        return [where(is_far, lower + _distance_in_tail(u, start, width), near)]

    width, is_far = upper - lower, lower >= _FAR
    # The density underflows past 40, so these limits change nothing, but keep infinity out of the gradient.
    first, last = clip(lower, -40, _FAR + 1), minimum(upper, 40)
    inverted = -ndtri((1 - u) * ndtr(-first) + u * ndtr(-last))
    sliver = minimum(width, 2 * _NARROW)  # Across it the density is linear.
    near = where(
        width < _NARROW, first + sliver * u * (1 - (1 - u) * sliver * (first + last) * 0.25), inverted
    )
    return if_any(is_far, with_tails, lambda: [near])[0]


def truncated_normal(
    lower: ArrayLike,
    upper: ArrayLike,
    shape: ShapeLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    key: Tensor | None = None,
) -> Tensor:
    """Random floats from the standard normal distribution, cut off below `lower` and above `upper`.

    The interval may be unbounded, very narrow or far out in a tail. The draws have gradients in both bounds.
    Where `lower` is above `upper`, or either is NaN, the draw is NaN. The other arguments are as for `gamma`.

    Example:
        >>> ag.random.truncated_normal([-1.0, 50.0], [1.0, ag.inf], key=ag.random.key(0)).numpy().round(2)
        array([ 0.06, 50.01], dtype=float32)
    """
    return _truncated_normal(*key_source(key), lower, upper, shape, dtype)


@named_op("truncated_normal")
def _truncated_normal(
    source: ArrayLike,
    advances: bool,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: ShapeLike | None,
    dtype: DTypeLike | None,
) -> Tensor:
    chosen = result_dtype(dtype, lower, upper)
    u = Noise(source, advances, draw_shape(shape, lower, upper)).uniform()
    low, high = real(lower), real(upper)
    is_valid = (low <= high) & (low < math.inf) & (high > -math.inf)
    low, high = nan_unless(is_valid, low), nan_unless(is_valid, high)
    flips = high < -low
    x = _truncated_quantile(where(flips, 1 - u, u), where(flips, -high, low), where(flips, -low, high))
    x = where(flips, -x, x)
    # Rounding may leave the interval, but the gradient is that of the exact quantile.
    return as_tensor(with_gradient_of(x, clip(x, low, high)), chosen)


def multivariate_normal(
    mean: ArrayLike,
    cov: ArrayLike,
    shape: ShapeLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    method: Literal["cholesky", "eigh", "svd"] = "cholesky",
    key: Tensor | None = None,
) -> Tensor:
    """Random vectors from the multivariate normal distribution. They have gradients in `mean` and `cov`.

    Args:
        mean: The means, of shape `(..., n)`.
        cov: The covariance matrices, of shape `(..., n, n)`. Only their symmetric part counts.
        shape: The shape of the batch, so that the result has the shape `(*shape, n)`. By default, that of the
            parameters.
        dtype: A real float dtype. By default that of the parameters, or the default float if they have none.
        method: "cholesky" gives NaN unless `cov` is positive definite. "eigh", or "svd" as in NumPy, is
            slower, and takes a singular one too.
        key: A key from `key` or `split`. By default it draws from the global stream.

    Example:
        >>> cov = [[1.0, 0.99], [0.99, 1.0]]
        >>> ag.random.multivariate_normal([0.0, 10.0], cov, 2, key=ag.random.key(0)).numpy().round(1)
        array([[ 0.5, 10.4],
               [-0.7,  9.4]], dtype=float32)
    """
    return _multivariate_normal(*key_source(key), mean, cov, shape, dtype, method)


def _square_root(cov: ArrayLike, method: str) -> Tensor:
    """For each matrix, an `L` with `L @ L.mT == cov`, or NaN if there is none."""
    matrices = finite(cov)
    if method == "cholesky":
        return cholesky(matrices)
    if method not in ("eigh", "svd"):
        raise ValueError(f"`method` is 'cholesky', 'eigh' or 'svd', not {method!r}")
    values, vectors = eigh((matrices + matrices.mT) * 0.5)
    rounding = values[..., -1:] * matrices.shape[-1] * finfo(floating(own_dtype(cov))).eps
    roots = where(values <= 0, 0, sqrt(where(values <= 0, 1, values)))
    return vectors * nan_unless(values >= -rounding, roots)[..., None, :]


@named_op("multivariate_normal")
def _multivariate_normal(
    source: ArrayLike,
    advances: bool,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: ShapeLike | None,
    dtype: DTypeLike | None,
    method: str,
) -> Tensor:
    vectors, matrices = shape_of(mean), shape_of(cov)
    if not vectors or matrices[-2:] != vectors[-1:] * 2:
        raise ValueError(f"needs the shapes (..., n) and (..., n, n), not {vectors} and {matrices}")
    chosen, root = result_dtype(dtype, mean, cov), _square_root(cov, method)
    batch = common_shape(vectors[:-1], matrices[:-2]) if shape is None else as_shape(shape)
    z = Noise(source, advances, draw_shape((*batch, vectors[-1]), mean, root[..., 0])).normal(chosen.wide)
    root = root.astype(chosen.wide)
    deviation = z @ root.mT if root.ndim == 2 else (root @ z[..., None])[..., 0]
    return as_tensor(finite(mean) + deviation, chosen)
