"""`choice`: random items of a tensor, with or without replacement."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from agog.frontend.dispatch.op import named_op
from agog.frontend.ops.creation import ShapeLike, zeros
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.cumulative import cumsum
from agog.frontend.ops.math.elementwise import stop_gradient
from agog.frontend.ops.math.transcendental import log
from agog.frontend.ops.promotion import as_axis, as_shape, as_tensor, require, shape_of
from agog.frontend.ops.random import key_source, randint, take_key
from agog.frontend.ops.selection.indexing import take
from agog.frontend.ops.selection.sorting import searchsorted, top_k
from agog.frontend.science.sampling.noise import Noise
from agog.frontend.tensor import Array, ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir.dtypes import f64, i64
from agog.ir.types import Shape


def choice(
    a: int | ArrayLike,
    shape: ShapeLike | None = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    *,
    key: Tensor | None = None,
) -> Tensor:
    """Random items of a tensor, or random numbers from 0 to `a - 1`.

    Args:
        a: A tensor, whose items are its slices along `axis`, or an int, which stands for `arange(a)`.
        shape: The shape of the sample, which takes the place of `axis` in the result.
        replace: Whether an item may be drawn again.
        p: A weight for each item. They need not add up to 1. By default all items are equally likely.
        axis: The axis of `a` to choose along.
        key: A key from `key` or `split`. By default it draws from the global stream.

    Raises:
        ValueError: If a weight is negative, infinite or NaN, or too few items have a chance to be drawn.

    Example:
        >>> ag.random.choice([10, 20, 30], 6, p=[0.7, 0.3, 0.0], key=ag.random.key(0))
        Tensor([10, 10, 10, 10, 10, 20], dtype=int64)
        >>> ag.random.choice(5, 3, replace=False, key=ag.random.key(0))
        Tensor([0, 1, 3], dtype=int64)
    """
    if isinstance(a, int | np.integer) or (isinstance(a, np.ndarray | Array) and not a.ndim):
        return _choice(*key_source(key), None, a, shape, replace, p, axis)
    return _choice(*key_source(key), a, 0, shape, replace, p, axis)


@named_op("choice")
def _choice(
    source: ArrayLike,
    advances: bool,
    items: ArrayLike | None,
    count: Any,
    shape: ShapeLike | None,
    replace: bool,
    p: ArrayLike | None,
    axis: int,
) -> Tensor:
    if items is not None and not shape_of(items):
        raise TypeError("`a` must be an int, or a tensor with at least one axis")
    sizes = as_shape(count) if items is None else shape_of(items)
    count, sample = sizes[as_axis(axis, len(sizes))], as_shape(() if shape is None else shape)
    key, needed = take_key(source, advances), math.prod(sample)
    if p is not None and shape_of(p) != (count,):
        raise ValueError(f"`p` needs a weight for each of {count} items, but has the shape {shape_of(p)}")
    if needed > 0 and (count == 0 or (not replace and needed > count)):
        raise ValueError(f"cannot draw {needed} of {count} items" + " without replacement" * (not replace))
    indices = _indices(traced(key), count, sample, replace, p) if needed > 0 else zeros(sample, i64)
    return indices if items is None else take(items, indices, axis=axis)


def _indices(key: Tensor, count: int, shape: Shape, replace: bool, p: ArrayLike | None) -> Tensor:
    if replace and p is None:
        return randint(0, as_tensor(count), shape, key=key)
    u = Noise(key, False, shape if replace else (count,)).uniform()
    if p is not None:
        weights = stop_gradient(as_tensor(p, f64))
        require((weights >= 0) & (weights < math.inf), "`p` has a weight that is negative, infinite or NaN")
        least = 1 if replace else math.prod(shape)
        require(reductions.sum(weights > 0) >= least, "`p` has too few weights above 0")
        if replace:
            totals = cumsum(weights / reductions.max(weights))  # It can neither overflow nor underflow.
            return searchsorted(totals, u * totals[-1])
        u = log(weights) - log(-log(u))  # The Gumbel-max trick gives the whole order of successive draws.
    return top_k(u, math.prod(shape)).indices.reshape(shape)
