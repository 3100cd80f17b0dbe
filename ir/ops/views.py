"""Ops that only change how elements are addressed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from agog.ir import attributes as attr
from agog.ir.errors import require
from agog.ir.graph import PRIMITIVES, Operation, Value
from agog.ir.primitive import Kind, Primitive, each
from agog.ir.types import Shape, TensorType, dense_strides

AxisMap: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class View(Primitive):
    """Both rules take the operand's type and the attributes, and give None where they do not apply."""

    restride: Callable[..., Shape | None]  # the strides of the result
    follow: Callable[..., AxisMap | None]  # for each axis of the operand, the result's axis that moves it


def _in_place(x: TensorType, **_: Shape) -> AxisMap:
    return tuple([None if size == 1 else axis for axis, size in enumerate(x.shape)])


def _to_batched_shape(op: Operation, size: int, x: Value) -> Value:
    return op.primitive(x, shape=(size, *op.result.shape))


def with_batch_axis(x: Value, original: Value, size: int) -> Value:
    """`x`, which stands for `original` in a batch, with the batch's axis if it lacks one."""
    return stretched(x, (size, *original.shape))


def over_leading_axes(op: Operation, size: int, *operands: Value) -> Value:
    """The batching rule of an op that takes any further axes in front, or names its own in attributes."""
    return with_leading_axis(op, size, *operands).result


def with_leading_axis(op: Operation, size: int, *operands: Value) -> Operation:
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
    require(math.prod(shape) == x.size and min(shape, default=0) >= 0, "the size must not change")
    return TensorType(x.dtype, shape)


def _reshape_strides(x: TensorType, *, shape: Shape) -> Shape | None:
    """Carve the new axes, from the last, out of runs of old axes that are evenly spaced in memory."""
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
    return x if x.shape == shape else reshape(x, shape=shape)


def transposed(x: Value, axes: Sequence[int]) -> Value:
    return x if list(axes) == sorted(axes) else transpose(x, axes=tuple(axes))


def stretched(x: Value, shape: Shape) -> Value:
    """`x` broadcast to `shape` by NumPy's rule. New axes of size 1 are broadcast too, so that the gradient
    for a batch of one has the sum, and the kernels, that it has for any other."""
    if x.shape == shape:
        return x
    x = reshaped(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    return broadcast(x, shape=shape)


def with_unit_axes(shape: Shape, axes: Shape) -> Shape:
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def spread(reduced: Value, shape: Shape, axes: Shape) -> Value:
    """The result of a reduction, repeated along the axes that it dropped from `shape`."""
    return stretched(reshaped(reduced, with_unit_axes(shape, axes)), shape)
