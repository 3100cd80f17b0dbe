"""Slices of a static size along one axis, whose start may be a tensor. Unlike `x[a:b]`, they must fit."""

from __future__ import annotations

from typing import Any

from agog.frontend.dispatch.op import op, view_op
from agog.frontend.dispatch.weak import fits, is_int
from agog.frontend.ops.promotion import as_axis, as_int, as_tensor, as_value, own_dtype, shape_of
from agog.frontend.ops.selection.indexing import checked_indices
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import i64
from agog.ir.ops import Span
from agog.ir.sizes import is_size
from agog.ir.types import Shape, resized


def _checked_start(start: Any, span: Span, shape: Shape) -> Value:
    """The start as an int64 value, checked so that the slice lies inside its axis.

    A Python int is checked during the trace, and a tensor when the op runs.
    """
    extent = shape[span.axis]
    if not own_dtype(start).is_integer or shape_of(start):
        raise TypeError(f"the start must be one integer, not {own_dtype(start)} of shape {shape_of(start)}")
    if span.size > extent:
        raise IndexError(f"a window of size {span.size} does not fit axis {span.axis} of the shape {shape}")
    if any(map(is_size, (span.size, *shape))):  # A check can show only one symbolic size.
        message = f"a window at {{}} does not fit axis {span.axis}, where it has {{size}} possible starts"
    else:
        message = f"a window of size {span.size} at {{}} does not fit axis {span.axis} of the shape {shape}"
    if is_int(start):
        if not (fits(start, 0, extent - span.size) or fits(start, -extent, -span.size)):
            raise IndexError(message.format(start))
        return as_value(start, i64)
    if start.dtype.kind == "i":
        # Wrap a negative start only if it fits, so that an error quotes the original.
        given = as_value(start, i64)
        from_end = ops.bitwise_and(ops.less_equal(-extent, given), ops.less_equal(given, -max(1, span.size)))
        start = traced(ops.select(from_end, given + extent, given))
    return checked_indices(as_tensor(start), extent - span.size + 1, message, wraps=False)


@view_op
def dynamic_slice(x: ArrayLike, start: ArrayLike, size: int, axis: int = 0) -> Tensor:
    """`size` consecutive elements along an axis, from a start that may be a tensor.

    Args:
        x: The tensor to slice.
        start: An int, or a scalar integer tensor. A negative one counts from the end.
        size: The size of the slice, as an int.
        axis: The axis to slice.

    Raises:
        IndexError: If the slice does not fit the axis. NumPy would shorten it, and JAX would move it.

    Example:
        >>> ag.dynamic_slice(ag.arange(6), ag.asarray(3), 2)
        Tensor([3, 4], dtype=int64)
    """
    value = as_value(x)
    span = Span(as_axis(axis, len(value.shape)), as_int(size, "the size"))
    if span.size < 0:
        raise ValueError(f"the size cannot be negative: {size}")
    return traced(ops.take_slice(value, _checked_start(start, span, value.shape), spans=(span,)))


@op
def dynamic_update_slice(x: ArrayLike, update: ArrayLike, start: ArrayLike, axis: int = 0) -> Tensor:
    """A tensor like `x`, with `update` written along an axis from a start that may be a tensor.

    Args:
        x: The tensor to update. It does not change.
        update: The new elements. Its shape is that of `x`, except along the axis.
        start: An int, or a scalar integer tensor. A negative one counts from the end.
        axis: The axis along which `start` counts.

    Raises:
        IndexError: If the update does not fit the axis.

    Example:
        >>> ag.dynamic_update_slice(ag.arange(6), [0, 0], ag.asarray(3))
        Tensor([0, 1, 2, 0, 0, 5], dtype=int64)
    """
    value = as_value(x)
    part, shape, along = as_value(update, value.dtype), value.shape, as_axis(axis, len(value.shape))
    if len(part.shape) != len(shape) or part.shape != resized(shape, along, part.shape[along]):
        raise ValueError(f"the shapes {shape} and {part.shape} may differ only along axis {along}")
    span = Span(along, part.shape[along])
    return traced(ops.update_slice(value, part, _checked_start(start, span, shape), spans=(span,)))
