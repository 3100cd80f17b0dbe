"""Views: ops that change how elements are addressed and move no data. Also the default batching rule."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from agog.ir import attributes as attr
from agog.ir.errors import require
from agog.ir.graph import PRIMITIVES, Operation, Value
from agog.ir.primitive import Kind, Primitive, each
from agog.ir.types import Shape, TensorType, dense_strides

# An indexing map: for each axis of a tensor, the loop (or result axis) that indexes it, or None if its size
# is 1.
AxisMap: TypeAlias = tuple[int | None, ...]


class View(Primitive, kw_only=True):
    """An op that can be a change of strides. Both rules take the operand's type and the attributes.

    `restride` gives the result's strides, or None if the operand must be copied first. `follow` gives the
    axis of the result that indexes each axis of the operand, which lets a loop nest read through the view, or
    None if there is no such map.
    """

    restride: Callable[..., Shape | None]
    follow: Callable[..., AxisMap | None]


def _in_place(x: TensorType, **_: Shape) -> AxisMap:
    return tuple([None if size == 1 else axis for axis, size in enumerate(x.shape)])


def _to_batched_shape(op: Operation, size: int, x: Value) -> Value:
    return op.primitive(x, shape=(size, *op.result.shape))


def with_batch_axis(x: Value, original: Value, size: int) -> Value:
    """`x`, the batched counterpart of `original`, broadcast along the batch axis if it lacks one."""
    return stretched(x, (size, *original.shape))


def over_leading_axes(op: Operation, size: int, *operands: Value) -> Value:
    """The default batching rule: apply the same op with the batch axis in front of every operand.

    It suits an op that accepts extra leading axes, or that names its axes in `AXIS` and `AXES` attributes.
    """
    return with_leading_axis(op, size, *operands).result


def with_leading_axis(op: Operation, size: int, *operands: Value) -> Operation:
    """`over_leading_axes` for any number of results. Returns the new operation."""
    attrs = dict(op.attrs)
    for name, kind in op.primitive.attributes.items():
        if kind is attr.AXIS:
            attrs[name] += 1
        elif kind is attr.AXES:
            attrs[name] = tuple([axis + 1 for axis in attrs[name]])
    return op.primitive.emit(
        *[with_batch_axis(x, each, size) for x, each in zip(operands, op.operands, strict=True)], **attrs
    )


def _reshape_type(x: TensorType, *, shape: Shape) -> TensorType:
    require(math.prod(shape) == x.size and all(size >= 0 for size in shape), "the size must not change")
    return TensorType(x.dtype, shape)


def _reshape_strides(x: TensorType, *, shape: Shape) -> Shape | None:
    """Strides for a reshape with no copy, or None. Axes can merge only if they are evenly spaced."""
    if x.is_dense:
        return dense_strides(shape)
    old = [(size, stride) for size, stride in zip(x.shape, x.layout, strict=True) if size != 1]
    strides, left, step = [], 1, 0
    for size in reversed(shape):
        if left == 1 and size != 1:
            left, step = old.pop()
        while left % size:
            more, stride = old.pop()
            if stride != left * step:
                return None
            left *= more
        strides.append(step)
        left, step = left // size, step * size
    return tuple(reversed(strides))


def _reshape_axes(x: TensorType, *, shape: Shape) -> AxisMap | None:
    if [size for size in x.shape if size != 1] != [size for size in shape if size != 1]:
        return None
    kept = (axis for axis, size in enumerate(shape) if size != 1)
    return tuple([None if size == 1 else next(kept) for size in x.shape])


# The same elements, in row-major order, in another shape.
reshape: View = View(
    "ag.reshape",
    Kind.VIEW,
    _reshape_type,
    lambda x, shape: x.reshape(shape),
    each(lambda g, r, x, shape: reshape(g, shape=x.shape)),
    is_linear=True,
    batching=_to_batched_shape,
    restride=_reshape_strides,
    follow=_reshape_axes,
    attributes={"shape": attr.INTEGERS},
)


def inverse(axes: Sequence[int]) -> Shape:
    """The inverse of a permutation."""
    return tuple(axes.index(axis) for axis in range(len(axes)))


def _transpose_type(x: TensorType, *, axes: Shape) -> TensorType:
    require(sorted(axes) == list(range(len(x.shape))), "needs a permutation of the axes")
    return TensorType(x.dtype, tuple([x.shape[axis] for axis in axes]))


# Axis `i` of the result is axis `axes[i]` of the operand.
transpose: View = View(
    "ag.transpose",
    Kind.VIEW,
    _transpose_type,
    np.transpose,
    each(lambda g, r, x, axes: transpose(g, axes=inverse(axes))),
    is_linear=True,
    batching=lambda op, size, x: transpose(x, axes=(0, *(axis + 1 for axis in op.attrs["axes"]))),
    restride=lambda x, axes: tuple([x.layout[axis] for axis in axes]),
    follow=lambda x, axes: tuple([None if n == 1 else axes.index(axis) for axis, n in enumerate(x.shape)]),
    attributes={"axes": attr.INTEGERS},
)


def _broadcast_type(x: TensorType, *, shape: Shape) -> TensorType:
    fits = all(old in (1, new) and new >= 0 for old, new in zip(x.shape, shape, strict=False))
    require(fits and len(shape) == len(x.shape), "may only stretch axes of size 1")
    return TensorType(x.dtype, shape)


def _unbroadcast(g: Value, r: Value, x: Value, *, shape: Shape) -> Value:
    """It finds `reduce_sum` by name, since that op's module imports this one."""
    stretched = tuple(axis for axis, size in enumerate(x.shape) if size == 1)
    return reshaped(PRIMITIVES["ag.reduce_sum"](g, axes=stretched), x.shape)


# Repeats the axes of size 1. The rank stays the same.
broadcast = View(
    "ag.broadcast",
    Kind.VIEW,
    _broadcast_type,
    np.broadcast_to,
    each(_unbroadcast),
    is_linear=True,
    batching=_to_batched_shape,
    restride=lambda x, shape: x.layout,
    follow=_in_place,
    attributes={"shape": attr.INTEGERS},
)

# Its operand, with no gradient.
stop_gradient = View(
    "ag.stop_gradient",
    Kind.VIEW,
    lambda x: x,
    lambda x: x,
    batching=over_leading_axes,
    restride=lambda x: x.layout,
    follow=_in_place,
)


def reshaped(x: Value, shape: Shape) -> Value:
    """`reshape`, which emits nothing if the shape is the same."""
    return x if x.shape == shape else reshape(x, shape=shape)


def transposed(x: Value, axes: Sequence[int]) -> Value:
    """`transpose`, which emits nothing if the order is the same."""
    return x if list(axes) == sorted(axes) else transpose(x, axes=tuple(axes))


def swap_first_axes(x: Value) -> Value:
    return transpose(x, axes=(1, 0, *range(2, len(x.shape))))


def stretched(x: Value, shape: Shape) -> Value:
    """`x` broadcast to `shape` by NumPy's rule.

    It emits a broadcast even if the new axes all have size 1. The gradient for a batch of one then has the
    same sum, and so the same kernels, as for any other batch.
    """
    if x.shape == shape:
        return x
    x = reshaped(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    return broadcast(x, shape=shape)


def with_unit_axes(shape: Shape, axes: Shape) -> Shape:
    """`shape`, with size 1 at these axes."""
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def spread(reduced: Value, shape: Shape, axes: Shape) -> Value:
    """The result of a reduction, repeated along the axes that it dropped from `shape`."""
    return stretched(reshaped(reduced, with_unit_axes(shape, axes)), shape)
