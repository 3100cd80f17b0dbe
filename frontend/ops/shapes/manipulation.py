"""Ops that change a tensor's shape or the order of its axes.

Most give views, which share memory with their operand. Unlike in NumPy, a write to one tensor never changes
another, and `dispatch/writes.py` refuses the programs that rely on it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Literal

from agog.frontend.dispatch.op import BAD_INPUT, located, op, view_op, views_if
from agog.frontend.ops.math.elementwise import same_value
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


@views_if(lambda x, shape, copy=None: not copy)
@op
def reshape(x: ArrayLike, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Tensor:
    """The same elements, in row-major order, with a new shape.

    Args:
        x: The tensor.
        shape: The new shape. One size may be -1, and is then inferred.
        copy: True forces a copy. Otherwise the result is a view if it can be and a copy if not, even with
            `copy=False`, where NumPy raises.

    Raises:
        ValueError: If the shape has a different number of elements.

    Example:
        >>> ag.reshape(ag.arange(4), (2, -1))
        Tensor([[0, 1],
                [2, 3]], dtype=int64)
    """
    value = as_value(x)
    sizes = [as_int(size, "a size") for size in as_items(shape)]
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0:
        sizes[sizes.index(-1)] = value.type.size // rest
    if any(size < 0 for size in sizes) or math.prod(sizes) != value.type.size:
        raise ValueError(f"cannot reshape {value.shape}, which has {value.type.size!r} elements, to {shape}")
    return traced(ops.reshaped(ops.copy(value) if copy else value, tuple(sizes)))


@view_op
def permute_dims(x: ArrayLike, /, axes: Sequence[int] | None = None) -> Tensor:
    """`x` with its axes in the order `axes`, which is the reverse by default. It is NumPy's `transpose`.

    Example:
        >>> ag.permute_dims(ag.zeros((2, 3, 4)), (2, 0, 1)).shape
        (4, 2, 3)
    """
    value = as_value(x)
    order = as_axes(axes, len(value.shape))[:: -1 if axes is None else 1]
    if len(order) != len(value.shape):
        raise ValueError(f"{axes} does not list every axis of the shape {value.shape}")
    return traced(ops.transposed(value, order))


@view_op
def matrix_transpose(x: ArrayLike, /) -> Tensor:
    """`x` with its last two axes swapped. It is also `x.mT`.

    Example:
        >>> ag.matrix_transpose(ag.zeros((2, 3, 4))).shape
        (2, 4, 3)
    """
    value = as_value(x)
    if len(value.shape) < 2:
        raise ValueError(f"needs at least two axes, not the shape {value.shape}")
    return traced(ops.matrix_transpose(value))


@view_op
def moveaxis(x: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int], /) -> Tensor:
    """`x` with the `source` axes moved to `destination`, and the others left in order.

    Example:
        >>> ag.moveaxis(ag.zeros((2, 3, 4)), 0, -1).shape
        (3, 4, 2)
    """
    value = as_value(x)
    sources, destinations = (as_axes(as_items(axes), len(value.shape)) for axes in (source, destination))
    if len(sources) != len(destinations):
        raise ValueError(f"{source} and {destination} must name equally many axes")
    order = [axis for axis in range(len(value.shape)) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(position, axis)
    return traced(ops.transposed(value, order))


@view_op
def expand_dims(x: ArrayLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    """`x` with new axes of size 1, at these positions of the result.

    Example:
        >>> ag.expand_dims(ag.zeros((2, 3)), (0, -1)).shape
        (1, 2, 3, 1)
    """
    value = as_value(x)
    rank = len(value.shape) + len(as_items(axis))
    axes, sizes = as_axes(as_items(axis), rank), iter(value.shape)
    return traced(ops.reshaped(value, tuple([1 if each in axes else next(sizes) for each in range(rank)])))


@view_op
def squeeze(x: ArrayLike, /, axis: Axes = None) -> Tensor:
    """`x` without these axes, which must have size 1. By default, without every axis of size 1.

    Example:
        >>> ag.squeeze(ag.zeros((1, 3, 1)), 0).shape
        (3, 1)
    """
    value = as_value(x)
    axes = [each for each in as_axes(axis, len(value.shape)) if axis is not None or value.shape[each] == 1]
    if any(value.shape[each] != 1 for each in axes):
        raise ValueError(f"axis {axis} of the shape {value.shape} does not have size 1")
    return traced(
        ops.reshaped(value, tuple([size for each, size in enumerate(value.shape) if each not in axes]))
    )


@op
def broadcast_to(x: ArrayLike, /, shape: int | Sequence[int]) -> Tensor:
    """A view of `x` with this shape, repeated along new leading axes and along its axes of size 1.

    Example:
        >>> ag.broadcast_to([1, 2], (2, 2))
        Tensor([[1, 2],
                [1, 2]], dtype=int64)
    """
    return traced(broadcast_value(as_value(x), as_shape(shape)))


def broadcast_shapes(*shapes: int | Sequence[int]) -> Shape:
    """The shape to which these shapes all broadcast.

    Raises:
        ValueError: If there is none.

    Example:
        >>> ag.broadcast_shapes((3, 1), (4,))
        (3, 4)
    """
    try:
        return common_shape(*map(as_shape, shapes))
    except BAD_INPUT as error:
        raise located(error, "broadcast_shapes") from None


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Tensor, ...]:
    """The arrays, broadcast to one shape. Each keeps its dtype.

    Example:
        >>> [x.shape for x in ag.broadcast_arrays(ag.zeros((3, 1)), ag.zeros(4))]
        [(3, 4), (3, 4)]
    """
    tensors = list(map(same_value, arrays))
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return tuple([broadcast_to(x, shape) for x in tensors])


def meshgrid(*arrays: ArrayLike, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """Coordinate grids from vectors of coordinates, as in NumPy: one grid for each vector, all of one shape.

    Args:
        *arrays: The vectors.
        indexing: With "ij", vector `k` varies along axis `k`. With "xy", the first two axes are swapped.

    Example:
        >>> x, y = ag.meshgrid([1, 2, 3], [10, 20])
        >>> x.tolist(), y.tolist()
        ([[1, 2, 3], [1, 2, 3]], [[10, 10, 10], [20, 20, 20]])
    """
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


@view_op
def flip(x: ArrayLike, /, axis: Axes = None) -> Tensor:
    """`x` reversed along these axes, or along all.

    Example:
        >>> ag.flip([[1, 2], [3, 4]], axis=1)
        Tensor([[2, 1],
                [4, 3]], dtype=int64)
    """
    tensor = as_tensor(x)
    axes = as_axes(axis, tensor.ndim)
    return tensor[tuple([slice(None, None, -1 if each in axes else 1) for each in range(tensor.ndim)])]


@view_op
def unstack(x: ArrayLike, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along an axis, as a tuple. It undoes `stack`.

    Example:
        >>> ag.unstack([[1, 2], [3, 4]])
        (Tensor([1, 2], dtype=int64), Tensor([3, 4], dtype=int64))
    """
    return tuple(moveaxis(x, as_int(axis, "an axis"), 0))


@op
def tile(x: ArrayLike, repetitions: int | Sequence[int], /) -> Tensor:
    """Whole copies of `x`, side by side, this many times along each axis.

    As in NumPy, if `repetitions` and the shape differ in length, the shorter gets leading ones.

    Example:
        >>> ag.tile([1, 2], (2, 2))
        Tensor([[1, 2, 1, 2],
                [1, 2, 1, 2]], dtype=int64)
    """
    value, counts = as_value(x), as_shape(repetitions)
    pairs = list(itertools.zip_longest(reversed(counts), reversed(value.shape), fillvalue=1))[::-1]
    value = ops.reshaped(value, tuple([n for _, size in pairs for n in (1, size)]))
    value = ops.stretched(value, tuple([n for pair in pairs for n in pair]))
    return traced(ops.reshaped(value, tuple([count * size for count, size in pairs])))
