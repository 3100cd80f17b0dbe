"""Ops that rearrange elements. All but the last few are views, and move no data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from agog.frontend.op import op
from agog.frontend.ops.promotion import (
    as_axes,
    as_axis,
    as_int,
    as_shape,
    as_tensor,
    as_value,
    broadcast_shapes,
    broadcast_value,
    common_dtype,
)
from agog.frontend.tensor import Array, ArrayLike, Axes, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops


@op
def reshape(x: ArrayLike, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Tensor:
    """The same elements, in row-major order, with a new shape. One size may be -1."""
    value = as_value(x)
    sizes = [as_int(size, "a size") for size in (shape if isinstance(shape, Sequence) else [shape])]
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0:
        sizes[sizes.index(-1)] = value.type.size // rest
    if min(sizes, default=0) < 0 or math.prod(sizes) != value.type.size:
        raise ValueError(f"cannot reshape {value.shape}, which has {value.type.size} elements, to {shape}")
    return traced(ops.reshaped(value, tuple(sizes)))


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
    sources, destinations = (as_axes(axes, len(value.shape)) for axes in (source, destination))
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
    rank = len(value.shape) + (len(axis) if isinstance(axis, Sequence) else 1)
    axes, sizes = as_axes(axis if isinstance(axis, Sequence) else [axis], rank), iter(value.shape)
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


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Tensor, ...]:
    """The arrays, broadcast to one shape."""
    from agog.frontend.ops.creation import asarray

    tensors = list(map(asarray, arrays))
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return tuple([broadcast_to(x, shape) for x in tensors])


@op
def flip(x: ArrayLike, /, axis: Axes = None) -> Tensor:
    """`x` reversed along these axes, or along all."""
    tensor = as_tensor(x)
    axes = as_axes(axis, tensor.ndim)
    return tensor[tuple([slice(None, None, -1 if each in axes else 1) for each in range(tensor.ndim)])]


@op
def unstack(x: ArrayLike, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along an axis."""
    return tuple(moveaxis(x, axis, 0))


def _parts(arrays: Any) -> list[Value]:
    from agog.frontend.ops.creation import asarray

    if not isinstance(arrays, Sequence | Array) or isinstance(arrays, str):
        raise TypeError(f"expected a list or tuple of tensors, not {type(arrays).__name__}")
    parts = [asarray(x) if isinstance(x, Sequence) else x for x in arrays]
    if not parts:
        raise ValueError("needs at least one tensor")
    dtype = common_dtype(*parts)
    return [as_value(x, dtype) for x in parts]


@op
def concat(arrays: Sequence[ArrayLike], /, axis: int | None = 0) -> Tensor:
    """The arrays joined along an existing axis. With `axis=None` they are flattened first."""
    parts = [ops.reshaped(x, (x.type.size,)) if axis is None else x for x in _parts(arrays)]
    along = as_axis(axis or 0, len(parts[0].shape))
    for a, b in itertools.pairwise(x.shape for x in parts):
        if len(a) != len(b) or a[:along] != b[:along] or a[along + 1 :] != b[along + 1 :]:
            raise ValueError(f"the shapes {a} and {b} differ in more than axis {along}")
    return traced(ops.concat(*parts, axis=along))


@op
def stack(arrays: Sequence[ArrayLike], /, axis: int = 0) -> Tensor:
    """The arrays, which have one shape, joined along a new axis."""
    parts = _parts(arrays)
    if len(shapes := {x.shape: None for x in parts}) > 1:
        raise ValueError(f"the shapes must all be the same, not {' and '.join(map(str, shapes))}")
    return concat([expand_dims(traced(x), as_int(axis, "an axis")) for x in parts], axis)


@op
def tile(x: ArrayLike, repetitions: int | Sequence[int], /) -> Tensor:
    """Whole copies of `x`, side by side, this many times along each axis."""
    value, counts = as_value(x), as_shape(repetitions)
    pairs = list(itertools.zip_longest(reversed(counts), reversed(value.shape), fillvalue=1))[::-1]
    value = ops.reshaped(value, tuple([n for _, size in pairs for n in (1, size)]))
    value = ops.stretched(value, tuple([n for pair in pairs for n in pair]))
    return traced(ops.reshaped(value, tuple([count * size for count, size in pairs])))


@op
def roll(x: ArrayLike, /, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """`x` with its elements moved along axes; those that leave one end come back at the other."""
    tensor = as_tensor(x)
    if axis is None:
        total = sum(shift) if isinstance(shift, Sequence) else shift
        return reshape(roll(reshape(tensor, -1), total, 0), tensor.shape)
    axes = [as_axis(each, tensor.ndim) for each in (axis if isinstance(axis, Sequence) else [axis])]
    shifts = shift if isinstance(shift, Sequence) else [shift] * len(axes)
    if len(shifts) != len(axes):
        raise ValueError(f"the shifts {shift} do not match the axes {axis}")
    for along, by in zip(axes, shifts, strict=True):
        cut, before = -as_int(by, "a shift") % max(1, tensor.shape[along]), (slice(None),) * along
        tensor = concat([tensor[*before, cut:], tensor[*before, :cut]], along)
    return tensor
