"""Draws that are a shifted and scaled formula of one uniform number."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from agog.frontend.dispatch.op import named_op
from agog.frontend.ops.creation import ShapeLike
from agog.frontend.ops.math.elementwise import copysign, minimum
from agog.frontend.ops.math.transcendental import log
from agog.frontend.ops.promotion import as_tensor
from agog.frontend.ops.random import draw_shape, key_source
from agog.frontend.science.sampling.noise import Noise
from agog.frontend.science.sampling.parameters import finite, positive, result_dtype
from agog.frontend.tensor import Array, ArrayLike, DTypeLike, Tensor
from agog.ir.dtypes import u64

F = TypeVar("F", bound=Callable[..., Tensor])


def _family(name: str, standard: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    """The op of a family, from the formula of its member with location 0 and scale 1."""

    @named_op(name)
    def draw(
        source: ArrayLike,
        advances: bool,
        loc: ArrayLike,
        scale: ArrayLike,
        shape: ShapeLike | None,
        dtype: DTypeLike | None,
    ) -> Tensor:
        chosen = result_dtype(dtype, loc, scale)
        noise = Noise(source, advances, draw_shape(shape, loc, scale))
        return as_tensor(finite(loc) + positive(scale, or_zero=True) * standard(noise.uniform()), chosen)

    return draw


_exponential = _family("exponential", lambda u: -log(u))
_gumbel = _family("gumbel", lambda u: -log(-log(u)))
_laplace = _family("laplace", lambda u: copysign(log(2 * minimum(u, 1 - u)), u - 0.5))


def _is_shape(x: object) -> bool:
    """An integer tensor counts, since in a compiled loop it may stand for an int. A key does not."""
    if isinstance(x, Array):
        return not x.ndim and x.dtype.is_integer and x.dtype is not u64
    return isinstance(x, tuple | int | np.integer)


def _shape_may_stand_alone(sampler: F) -> F:
    """Take a lone int or tuple as the shape, as `normal` and JAX do. Any other call is read as NumPy's."""

    @functools.wraps(sampler)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        if len(args) == 1 and _is_shape(args[0]) and "shape" not in kwargs:
            return sampler(shape=args[0], **kwargs)
        return sampler(*args, **kwargs)

    return cast(F, call)


@_shape_may_stand_alone
def exponential(
    scale: ArrayLike = 1.0,
    shape: ShapeLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    key: Tensor | None = None,
) -> Tensor:
    """Random floats from the exponential distribution whose mean is `scale`. They have a gradient in it.

    An int or a tuple that is the only positional argument is the shape, as for `normal`. So `exponential(3)`
    gives three draws, and `exponential(3.0)` gives one with the mean 3.

    Args:
        scale: The mean, which is 1 over the rate. Where it is negative, infinite or NaN, the draw is NaN.
        shape: The shape of the result, to which the parameters broadcast. By default, their own.
        dtype: A real float dtype. By default that of the parameters, or the default float if they have none.
        key: A key from `key` or `split`. By default it draws from the global stream.

    Example:
        >>> ag.random.exponential(10.0, 3, key=ag.random.key(0)).numpy().round(1)
        array([ 6.3,  7.3, 11.7], dtype=float32)
    """
    return _exponential(*key_source(key), 0.0, scale, shape, dtype)


@_shape_may_stand_alone
def gumbel(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    shape: ShapeLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    key: Tensor | None = None,
) -> Tensor:
    """Random floats from the Gumbel distribution of maxima, whose mode is `loc`.

    They have gradients in `loc` and `scale`. The other arguments, and a lone shape, are as for `exponential`.

    Example:
        >>> ag.random.gumbel(100.0, 2.0, 3, key=ag.random.key(0)).numpy().round(1)
        array([100.9, 100.6,  99.7], dtype=float32)
    """
    return _gumbel(*key_source(key), loc, scale, shape, dtype)


@_shape_may_stand_alone
def laplace(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    shape: ShapeLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    key: Tensor | None = None,
) -> Tensor:
    """Random floats from the Laplace distribution, whose mean is `loc`.

    They have gradients in `loc` and `scale`. The other arguments, and a lone shape, are as for `exponential`.

    Example:
        >>> ag.random.laplace(100.0, 2.0, 3, key=ag.random.key(0)).numpy().round(1)
        array([100.1,  99.9,  99. ], dtype=float32)
    """
    return _laplace(*key_source(key), loc, scale, shape, dtype)
