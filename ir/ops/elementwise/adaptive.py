"""Markers for loops that choose their own steps. Each gives zeros, and matters only to a derivative."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from agog.ir import attributes as attr
from agog.ir.dtypes import boolean, f64, i64
from agog.ir.errors import name_for, require
from agog.ir.graph import Graph, Operation, Value
from agog.ir.ops.effects import all_ops
from agog.ir.ops.elementwise.arithmetic import FLOATS, check_index, convert, elementwise
from agog.ir.ops.reductions import reduce_sum
from agog.ir.ops.views import stretched
from agog.ir.primitive import Kind, Primitive
from agog.ir.types import TensorType

# (error, size, atol, rtol): zeros. Forward mode raises them to `|error| / (|atol| + rtol * |size|)` on the
# tangents of the first three. So a loop that chooses its steps by this keeps all its tangents accurate.
tangent_error = elementwise("tangent_error", 4, FLOATS, lambda x, *_: np.zeros_like(x), is_exact=False)


def is_adaptive(graph: Graph) -> bool:
    return any(op.primitive is tangent_error for op in all_ops(graph))


def _no_derivative_type(x: TensorType, where: TensorType, *, order: int, message: str) -> TensorType:
    require(x.dtype.is_float and where == TensorType(boolean, x.shape), "needs floats and a mask")
    return x


def _refuse(op: Operation, index: int, g: Value) -> Value | None:
    if (order := op.attrs["order"]) > 1:
        return g * no_derivative(*op.operands, order=order - 1, message=op.attrs["message"])
    fails = convert(op.operands[1], dtype=i64)
    check_index(fails, size=1, wraps=False, message=op.attrs["message"], raises=name_for(ValueError))
    return None


# (x, where): zeros. If any of the mask is set, their derivative of this `order` in `x` raises a ValueError.
no_derivative: Primitive = Primitive(
    "ag.no_derivative",
    Kind.ELEMENTWISE,
    _no_derivative_type,
    lambda x, where, order, message: np.zeros_like(x),
    _refuse,
    attributes={"order": attr.INTEGER, "message": attr.STRING},
)


def refusing_derivatives(
    values: Sequence[Value], sources: Sequence[Value], where: Value, message: str, order: int
) -> list[Value]:
    """The values. If `where` is true, their derivative of this order in the `sources` is an error."""
    wide = (convert(x, dtype=f64) for x in sources if x.dtype.is_inexact)
    first, *rest = (reduce_sum(x, axes=tuple(range(len(x.shape)))) if x.shape else x for x in wide)
    zero = no_derivative(sum(rest, first), where, order=order, message=message)
    return [x - stretched(convert(zero, dtype=x.dtype), x.shape) for x in values]
