"""The gamma distribution, and those that are made of it: beta, Dirichlet and Student's t."""

from __future__ import annotations

import math
from typing import NamedTuple

from agog.frontend.dispatch.op import named_op
from agog.frontend.ops.creation import ShapeLike, ones, zeros
from agog.frontend.ops.dtypes import finfo
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.elementwise import abs, maximum, minimum, rsqrt, sqrt, stop_gradient, where
from agog.frontend.ops.math.transcendental import exp, log, log1p
from agog.frontend.ops.promotion import aligned, as_shape, as_tensor, shape_of
from agog.frontend.ops.random import draw_shape, key_source
from agog.frontend.science.sampling.noise import Noise, standard_normal, threshold
from agog.frontend.science.sampling.parameters import positive, result_dtype
from agog.frontend.science.sampling.rejection import Attempt, first_accepted, if_any
from agog.frontend.tensor import ArrayLike, DTypeLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import DType, f64

_LEAST_SHAPE = 1e-300  # The logarithm of a uniform number over this is still finite.


class Gammas(NamedTuple):
    """Draws of `base * exp(boost)`, in float64. For a small shape that underflows, and these parts do not.

    `factor` is `exp(boost)`. Only `base` has a gradient, which is that of the whole draw.
    """

    base: Tensor
    boost: Tensor
    factor: Tensor


def _attempt(first: Tensor, second: Tensor, d: Tensor) -> Attempt:
    """Marsaglia and Tsang (2000): propose d (1 + t)³, where t = x / sqrt(9 d) for a normal x. It gives t.

    The chance to accept is the exponential of 3 d (log(1 + t) - t + t²/2 - t³/3). Those terms cancel for a
    large d, where the rest of the logarithm's series takes their place. The squeeze bounds that rest.
    """
    x = standard_normal(first, first >> 8 << 44 | 1 << 43, d.dtype)  # The angle has bits 8 to 27.
    v, bound = threshold(first, second, d.dtype)
    t = x * rsqrt(9 * d)
    square = t * t
    series = square * (-1 / 4 + t * (1 / 5 - t * (1 / 6)))
    direct = (log1p(t) - t) / square + (1 / 2 - t * (1 / 3))
    chance = exp(x * x * (1 / 3) * where(abs(t) < finfo(d.dtype).eps ** (1 / 6), series, direct))
    return Attempt(t, x * x * square >= 12 * (1 - bound) * minimum(1 + t, 1), (t <= -1) | (chance < v))


def draw_gammas(noise: Noise, a: Tensor, dtype: DType) -> Gammas:
    """Draws for the shapes `a`, which are NaN or finite and not negative, with enough digits for `dtype`.

    For a shape below 1, it draws for `a + 1` and multiplies by a uniform number to the power `1 / a`.
    """

    def boosted() -> tuple[Tensor, Tensor]:
        boost = where(is_small, log(noise.uniform()) * (1 / fixed), 0)
        return boost, exp(boost)

    a = maximum(a, _LEAST_SHAPE)
    fixed = stop_gradient(a)
    is_small = fixed < 1
    d = where(is_small, fixed + 2 / 3, fixed - 1 / 3)
    root = 1 + first_accepted(_attempt, noise, dtype.wide, d.astype(dtype.wide)).astype(f64)
    boost, factor = if_any(is_small, boosted, lambda: (zeros(noise.shape, f64), ones(noise.shape, f64)))
    return Gammas(traced(ops.gamma_draw(*aligned(f64, d * (root * root * root), a, boost))), boost, factor)


def gamma(
    a: ArrayLike, shape: ShapeLike | None = None, *, dtype: DTypeLike | None = None, key: Tensor | None = None
) -> Tensor:
    """Random floats from the gamma distribution with scale 1. For another scale, multiply the result.

    The draws have a gradient in `a`. For a small `a` many of them underflow to 0, which `loggamma` avoids.

    Args:
        a: The shape parameter. Where it is negative, infinite or NaN, the draw is NaN.
        shape: The shape of the result, to which `a` broadcasts. By default, its own.
        dtype: A real float dtype. By default that of the parameters, or the default float if they have none.
        key: A key from `key` or `split`. By default it draws from the global stream.

    Example:
        >>> ag.random.gamma([0.5, 5.0, 500.0], key=ag.random.key(0)).numpy().round(1)
        array([  0.9,   5.6, 533.4], dtype=float32)
    """
    return _gamma(*key_source(key), a, shape, dtype)


@named_op("gamma")
def _gamma(
    source: ArrayLike, advances: bool, a: ArrayLike, shape: ShapeLike | None, dtype: DTypeLike | None
) -> Tensor:
    chosen, noise = result_dtype(dtype, a), Noise(source, advances, draw_shape(shape, a))
    drawn = draw_gammas(noise, positive(a, or_zero=True), chosen)
    return as_tensor(drawn.base * drawn.factor, chosen)


def loggamma(
    a: ArrayLike, shape: ShapeLike | None = None, *, dtype: DTypeLike | None = None, key: Tensor | None = None
) -> Tensor:
    """The logarithms of the draws of `gamma`, which are accurate even where those underflow.

    Example:
        >>> ag.random.loggamma(0.001, 3, key=ag.random.key(0)).numpy().round()
        array([ -542., -1047., -1694.], dtype=float32)
    """
    return _loggamma(*key_source(key), a, shape, dtype)


@named_op("loggamma")
def _loggamma(
    source: ArrayLike, advances: bool, a: ArrayLike, shape: ShapeLike | None, dtype: DTypeLike | None
) -> Tensor:
    chosen, noise = result_dtype(dtype, a), Noise(source, advances, draw_shape(shape, a))
    shapes = positive(a, or_zero=True)
    drawn = draw_gammas(noise, shapes, chosen)
    return as_tensor(where(shapes == 0, -math.inf, log(drawn.base) + drawn.boost), chosen)


def beta(
    a: ArrayLike,
    b: ArrayLike,
    shape: ShapeLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    key: Tensor | None = None,
) -> Tensor:
    """Random floats from the beta distribution, whose mean is `a / (a + b)`. They have gradients in both.

    Where `a` or `b` is not positive and finite, the draw is NaN. The other arguments are those of `gamma`.

    Example:
        >>> ag.random.beta(2.0, [2.0, 200.0], key=ag.random.key(0)).numpy().round(2)
        array([0.66, 0.01], dtype=float32)
    """
    return _beta(*key_source(key), a, b, shape, dtype)


@named_op("beta")
def _beta(
    source: ArrayLike,
    advances: bool,
    a: ArrayLike,
    b: ArrayLike,
    shape: ShapeLike | None,
    dtype: DTypeLike | None,
) -> Tensor:
    chosen, noise = result_dtype(dtype, a, b), Noise(source, advances, draw_shape(shape, a, b))
    x, y = (draw_gammas(noise, positive(each), chosen) for each in (a, b))
    lead = x.boost - y.boost
    lesser = exp(-abs(lead)) * 0.5  # Halves cannot overflow when they are added.
    first, second = x.base * where(lead < 0, lesser, 0.5), y.base * where(lead < 0, 0.5, lesser)
    return as_tensor(first / (first + second), chosen)


def dirichlet(
    alpha: ArrayLike,
    shape: ShapeLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    key: Tensor | None = None,
) -> Tensor:
    """Random vectors from the Dirichlet distribution. Each sums to 1, and has a gradient in `alpha`.

    Args:
        alpha: The concentrations, of shape `(..., n)`. If one is negative, infinite or NaN, or if all are 0,
            that vector is NaN.
        shape: The shape of the batch, so that the result has the shape `(*shape, n)`. By default, that of
            `alpha`.
        dtype: A real float dtype. By default that of `alpha`, or the default float if it has none.
        key: A key from `key` or `split`. By default it draws from the global stream.

    Example:
        >>> ag.random.dirichlet([1.0, 2.0, 7.0], 2, key=ag.random.key(0)).numpy().round(2)
        array([[0.12, 0.15, 0.73],
               [0.16, 0.4 , 0.44]], dtype=float32)
    """
    return _dirichlet(*key_source(key), alpha, shape, dtype)


@named_op("dirichlet")
def _dirichlet(
    source: ArrayLike, advances: bool, alpha: ArrayLike, shape: ShapeLike | None, dtype: DTypeLike | None
) -> Tensor:
    if not shape_of(alpha) or shape_of(alpha)[-1] == 0:
        raise ValueError(f"`alpha` needs a last axis that is not empty, but has the shape {shape_of(alpha)}")
    chosen, shapes = result_dtype(dtype, alpha), positive(alpha, or_zero=True)
    whole = draw_shape(None if shape is None else (*as_shape(shape), shapes.shape[-1]), alpha)
    drawn = draw_gammas(Noise(source, advances, whole), shapes, chosen)
    boost = where(shapes == 0, -math.inf, drawn.boost)
    weights = drawn.base * exp(boost - reductions.max(boost, -1, keepdims=True))
    weights = weights / shapes.shape[-1]  # Their sum cannot overflow.
    return as_tensor(weights / reductions.sum(weights, -1, keepdims=True), chosen)


def t(
    df: ArrayLike,
    shape: ShapeLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    key: Tensor | None = None,
) -> Tensor:
    """Random floats from Student's t distribution with `df` degrees of freedom. They have a gradient in `df`.

    Where `df` is not positive and finite, the draw is NaN. The other arguments are those of `gamma`.

    Example:
        >>> ag.random.t(3.0, 3, key=ag.random.key(0)).numpy().round(2)
        array([ 0.24,  0.96, -0.3 ], dtype=float32)
    """
    return _t(*key_source(key), df, shape, dtype)


@named_op("t")
def _t(
    source: ArrayLike, advances: bool, df: ArrayLike, shape: ShapeLike | None, dtype: DTypeLike | None
) -> Tensor:
    chosen, noise = result_dtype(dtype, df), Noise(source, advances, draw_shape(shape, df))
    half = positive(df) * 0.5
    drawn = draw_gammas(noise, half, chosen)
    return as_tensor(noise.normal(chosen.wide) * sqrt(half / drawn.base) * exp(-0.5 * drawn.boost), chosen)
