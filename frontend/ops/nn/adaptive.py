"""Adaptive poolings, whose windows follow from the size of the result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from agog.frontend.dispatch.op import op
from agog.frontend.ops.creation import zeros
from agog.frontend.ops.math.elementwise import where
from agog.frontend.ops.nn.windows import image_shape, per_axis
from agog.frontend.ops.promotion import as_floats, as_items, as_tensor, as_value
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops

OutputSize: TypeAlias = int | Sequence[int | None] | None


def places(count: int) -> Tensor:
    return traced(ops.positions((count,), 0))


def taken(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The elements at these indices along an axis. An index outside it takes the nearest edge."""
    others = [each for each in range(x.ndim) if each != axis]
    found = ops.gather(ops.transposed(as_value(x), (axis, *others)), as_value(indices))
    new = range(indices.ndim)
    rest = range(indices.ndim, len(found.shape))
    return traced(ops.transposed(found, (*rest[:axis], *new, *rest[axis:])))


def along(x: Tensor, axis: int, like: Tensor) -> Tensor:
    """`x` with trailing axes of size 1, so that its last axis broadcasts along this axis of `like`."""
    return x.reshape((*x.shape, *[1] * (like.ndim - axis - 1)))


def adaptive_pool(by: ops.Reduction, rank: int, x: Tensor, output_size: OutputSize) -> Tensor:
    extents, given = image_shape(x, rank)[-rank:], as_items(output_size)
    given = given * rank if len(given) == 1 else given
    if len(given) == rank:
        given = tuple([old if new is None else new for old, new in zip(extents, given, strict=True)])
    counts, first = per_axis(given, rank, "output_size", 0), x.ndim - rank
    if 0 in extents:
        raise ValueError(f"images of the shape {x.shape} have nothing to pool")
    if 0 in counts:
        return zeros((*x.shape[:first], *counts), x.dtype)
    sizes = [extent // count for extent, count in zip(extents, counts, strict=True)]
    if all(size * count == extent for size, count, extent in zip(sizes, counts, extents, strict=True)):
        split = x.reshape((*x.shape[:first], *(n for pair in zip(counts, sizes, strict=True) for n in pair)))
        y = traced(by(as_value(split), axes=tuple(range(first + 1, split.ndim, 2))))
        return y / math.prod(sizes) if by.rounds else y
    areas: Tensor | int = 1
    for number, (extent, count) in enumerate(zip(extents, counts, strict=True)):
        axis, starts = first + 2 * number, places(count) * extent // count
        lengths = ((places(count) + 1) * extent + (count - 1)) // count - starts
        taps = places(min(extent, -(-extent // count) + 1))[:, None]
        x = taken(x, starts + taps, axis)
        x = where(along(taps < lengths, axis + 1, x), x, as_tensor(by.identity(x.dtype.part), x.dtype))
        areas = areas * lengths.reshape((count, *[1] * (rank - number - 1)))
    y = traced(by(as_value(x), axes=tuple(range(first, x.ndim, 2))))
    return y / areas if by.rounds else y


@op
def adaptive_avg_pool1d(x: ArrayLike, output_size: OutputSize) -> Tensor:
    """`adaptive_avg_pool2d` along one axis: `x` is `(batch, channels, length)`.

    Example:
        >>> ag.nn.adaptive_avg_pool1d([[1.0, 3.0, 5.0]], 2)
        Tensor([[2., 4.]], dtype=float32)
    """
    return adaptive_pool(ops.reduce_sum, 1, as_floats(x), output_size)


@op
def adaptive_avg_pool2d(x: ArrayLike, output_size: OutputSize) -> Tensor:
    """The mean of each of a given number of windows, which cover an image.

    Of `m` windows along an axis of `n` elements, number `i` reaches from `floor(i * n / m)` up to
    `ceil((i + 1) * n / m)`.

    Args:
        x: Images of shape `(batch, channels, height, width)`, or one image with no batch axis.
        output_size: The size of the result: one int, or a pair. None keeps the size of an axis.

    Example:
        >>> ag.nn.adaptive_avg_pool2d([[[1.0, 2.0, 4.0], [3.0, 6.0, 8.0]]], (1, 2))
        Tensor([[[3., 5.]]], dtype=float32)
    """
    return adaptive_pool(ops.reduce_sum, 2, as_floats(x), output_size)


@op
def adaptive_avg_pool3d(x: ArrayLike, output_size: OutputSize) -> Tensor:
    """`adaptive_avg_pool2d` along three axes: `x` is `(batch, channels, depth, height, width)`.

    Example:
        >>> ag.nn.adaptive_avg_pool3d(ag.ones((1, 4, 4, 6)), 2).shape
        (1, 2, 2, 2)
    """
    return adaptive_pool(ops.reduce_sum, 3, as_floats(x), output_size)


@op
def adaptive_max_pool1d(x: ArrayLike, output_size: OutputSize) -> Tensor:
    """`adaptive_max_pool2d` along one axis: `x` is `(batch, channels, length)`.

    Example:
        >>> ag.nn.adaptive_max_pool1d([[1.0, 3.0, 5.0]], 2)
        Tensor([[3., 5.]], dtype=float32)
    """
    return adaptive_pool(ops.reduce_max, 1, as_tensor(x), output_size)


@op
def adaptive_max_pool2d(x: ArrayLike, output_size: OutputSize) -> Tensor:
    """The greatest element of each of a given number of windows, which cover an image.

    Of `m` windows along an axis of `n` elements, number `i` reaches from `floor(i * n / m)` up to
    `ceil((i + 1) * n / m)`.

    Args:
        x: Images of shape `(batch, channels, height, width)`, or one image with no batch axis.
        output_size: The size of the result: one int, or a pair. None keeps the size of an axis.

    Example:
        >>> ag.nn.adaptive_max_pool2d([[[1.0, 2.0, 4.0], [3.0, 6.0, 8.0]]], (1, 2))
        Tensor([[[6., 8.]]], dtype=float32)
    """
    return adaptive_pool(ops.reduce_max, 2, as_tensor(x), output_size)


@op
def adaptive_max_pool3d(x: ArrayLike, output_size: OutputSize) -> Tensor:
    """`adaptive_max_pool2d` along three axes: `x` is `(batch, channels, depth, height, width)`.

    Example:
        >>> ag.nn.adaptive_max_pool3d(ag.ones((1, 4, 4, 6)), 2).shape
        (1, 2, 2, 2)
    """
    return adaptive_pool(ops.reduce_max, 3, as_tensor(x), output_size)
