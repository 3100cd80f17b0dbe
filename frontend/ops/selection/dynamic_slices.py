"""Windows of a fixed size along one axis, whose start is known only when the op runs."""

from __future__ import annotations

from typing import Any

from agog.frontend.dispatch.op import op
from agog.frontend.dispatch.weak import fits, is_int
from agog.frontend.ops.promotion import as_axis, as_int, as_tensor, as_value, own_dtype, shape_of
from agog.frontend.ops.selection.indexing import checked
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import i64
from agog.ir.ops import Span
from agog.ir.types import Shape


def _checked_start(start: Any, span: Span, shape: Shape) -> Value:
    """The start as an int64, from which the span is sure to lie inside its axis."""
    extent = shape[span.axis]
    if not own_dtype(start).is_integer or shape_of(start):
        raise TypeError(f"the start must be one integer, not {own_dtype(start)} of shape {shape_of(start)}")
    if span.size > extent:
        raise IndexError(f"a window of size {span.size} does not fit axis {span.axis} of the shape {shape}")
    message = f"a window of size {span.size} at {{}} does not fit axis {span.axis} of the shape {shape}"
    if is_int(start):
        if not (fits(start, 0, extent - span.size) or fits(start, -extent, -span.size)):
            raise IndexError(message.format(start))
        return as_value(start, i64)
    if start.dtype.kind == "i":  # Only a start that fits is moved, so an error quotes the one given.
        given = as_value(start, i64)
        from_end = ops.bitwise_and(ops.less_equal(-extent, given), ops.less_equal(given, -max(1, span.size)))
        start = traced(ops.select(from_end, given + extent, given))
    return checked(as_tensor(start), extent - span.size + 1, message, wraps=False)


@op
def dynamic_slice(x: ArrayLike, start: ArrayLike, size: int, axis: int = 0) -> Tensor:
    """`size` elements along an axis, from `start`, which is an int or an integer tensor with no axes.

    A negative start counts from the end. A window that does not fit is an IndexError.
    """
    value = as_value(x)
    span = Span(as_axis(axis, len(value.shape)), as_int(size, "the size"))
    if span.size < 0:
        raise ValueError(f"the size cannot be negative: {size}")
    return traced(ops.take_slice(value, _checked_start(start, span, value.shape), spans=(span,)))


@op
def dynamic_update_slice(x: ArrayLike, update: ArrayLike, start: ArrayLike, axis: int = 0) -> Tensor:
    """A tensor like `x`, with `update` in place of the window that `dynamic_slice` would take at `start`."""
    value = as_value(x)
    part, shape, along = as_value(update, value.dtype), value.shape, as_axis(axis, len(value.shape))
    if len(part.shape) != len(shape) or part.shape != (
        *shape[:along],
        part.shape[along],
        *shape[along + 1 :],
    ):
        raise ValueError(f"the shapes {shape} and {part.shape} may differ only along axis {along}")
    span = Span(along, part.shape[along])
    return traced(ops.update_slice(value, part, _checked_start(start, span, shape), spans=(span,)))
