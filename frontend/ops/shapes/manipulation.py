"""Ops that rearrange elements. Most are views, and move no data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Literal

from agog.frontend.dispatch.op import BAD_INPUT, located, op
from agog.frontend.ops.math.elementwise import identity
from agog.frontend.ops.promotion import (
    as_axes,
    as_int,
    as_items,
    as_shape,
    as_tensor,
    as_value,
    broadcast_value,
    common_shape,
)
from agog.frontend.tensor import ArrayLike, Axes, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.types import Shape


@op
def reshape(x: ArrayLike, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Tensor:
    """The same elements, in row-major order, with a new shape. One size may be -1."""
    value = as_value(x)
    sizes = [as_int(size, "a size") for size in as_items(shape)]
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0:
        sizes[sizes.index(-1)] = value.type.size // rest
    if min(sizes, default=0) < 0 or math.prod(sizes) != value.type.size:
        raise ValueError(f"cannot reshape {value.shape}, which has {value.type.size} elements, to {shape}")
    return traced(ops.reshaped(ops.copy(value) if copy else value, tuple(sizes)))


@op
def permute_dims(x: ArrayLike, /, axes: Sequence[int] | None = None) -> Tensor:
    """`x` with its axes in the order `axes`, which is the reverse by default."""
    value = as_value(x)
    order = as_axes(axes, len(value.shape))[:: -1 if axes is None else 1]
    if len(order) != len(value.shape):
        raise ValueError(f"{axes} does not list every axis of the shape {value.shape}")
    return traced(ops.transposed(value, order))


@op
def matrix_transpose(x: ArrayLike, /) -> Tensor:
    """`x` with its last two axes swapped."""
    value = as_value(x)
    if len(value.shape) < 2:
        raise ValueError(f"needs at least two axes, not the shape {value.shape}")
    return traced(ops.matrix_transpose(value))


@op
def moveaxis(x: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int], /) -> Tensor:
    """`x` with the `source` axes moved to `destination`, and the others left in order."""
    value = as_value(x)
    sources, destinations = (as_axes(as_items(axes), len(value.shape)) for axes in (source, destination))
    if len(sources) != len(destinations):
        raise ValueError(f"{source} and {destination} must name equally many axes")
    order = [axis for axis in range(len(value.shape)) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return traced(ops.transposed(value, order))


@op
def expand_dims(x: ArrayLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    """`x` with new axes of size 1, at these positions of the result."""
    value = as_value(x)
    rank = len(value.shape) + len(as_items(axis))
    axes, sizes = as_axes(as_items(axis), rank), iter(value.shape)
    return traced(ops.reshaped(value, tuple([1 if each in axes else next(sizes) for each in range(rank)])))


@op
def squeeze(x: ArrayLike, /, axis: Axes = None) -> Tensor:
    """`x` without these axes of size 1, or without all such."""
    value = as_value(x)
    axes = [each for each in as_axes(axis, len(value.shape)) if axis is not None or value.shape[each] == 1]
    if any(value.shape[each] != 1 for each in axes):
        raise ValueError(f"axis {axis} of the shape {value.shape} does not have size 1")
    return traced(
        ops.reshaped(value, tuple([size for each, size in enumerate(value.shape) if each not in axes]))
    )


@op
def broadcast_to(x: ArrayLike, /, shape: int | Sequence[int]) -> Tensor:
    """`x` repeated along new leading axes, and along its axes of size 1."""
    return traced(broadcast_value(as_value(x), as_shape(shape)))


def broadcast_shapes(*shapes: int | Sequence[int]) -> Shape:
    """The shape to which these all broadcast."""
    try:
        return common_shape(*map(as_shape, shapes))
    except BAD_INPUT as error:
        raise located(error, "broadcast_shapes") from None


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Tensor, ...]:
    """The arrays, broadcast to one shape."""
    tensors = list(map(identity, arrays))
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return tuple([broadcast_to(x, shape) for x in tensors])


def meshgrid(*arrays: ArrayLike, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """The vectors, each broadcast along an axis of its own. With "xy" the first two swap places."""
    try:
        if indexing not in ("xy", "ij"):
            raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
        axes = list(range(len(arrays)))
        if indexing == "xy":
            axes[:2] = axes[:2][::-1]
        shapes = ([-1 if each == axis else 1 for each in range(len(axes))] for axis in axes)
        return broadcast_arrays(*map(reshape, arrays, shapes))
    except BAD_INPUT as error:
        raise located(error, "meshgrid") from None


@op
def flip(x: ArrayLike, /, axis: Axes = None) -> Tensor:
    """`x` reversed along these axes, or along all."""
    tensor = as_tensor(x)
    axes = as_axes(axis, tensor.ndim)
    return tensor[tuple([slice(None, None, -1 if each in axes else 1) for each in range(tensor.ndim)])]


@op
def unstack(x: ArrayLike, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along an axis."""
    return tuple(moveaxis(x, as_int(axis, "an axis"), 0))


@op
def tile(x: ArrayLike, repetitions: int | Sequence[int], /) -> Tensor:
    """Whole copies of `x`, side by side, this many times along each axis."""
    value, counts = as_value(x), as_shape(repetitions)
    pairs = list(itertools.zip_longest(reversed(counts), reversed(value.shape), fillvalue=1))[::-1]
    value = ops.reshaped(value, tuple([n for _, size in pairs for n in (1, size)]))
    value = ops.stretched(value, tuple([n for pair in pairs for n in pair]))
    return traced(ops.reshaped(value, tuple([count * size for count, size in pairs])))
