"""Products of vectors and matrices."""

from __future__ import annotations

import math

from agog.frontend.dispatch.op import op
from agog.frontend.ops.math.complexes import conj
from agog.frontend.ops.math.reductions import reduce
from agog.frontend.ops.promotion import as_int, as_tensor, as_value, common_dtype, common_shape, shape_of
from agog.frontend.ops.shapes.manipulation import moveaxis
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import boolean, i64


@op
def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 @ x2`: the product of matrices or vectors, broadcast over any leading axes."""
    dtype = common_dtype(x1, x2)
    a, b = (as_value(x, i64 if dtype is boolean else dtype) for x in (x1, x2))
    if not a.shape or not b.shape:
        raise ValueError(f"needs at least one axis on each side, not the shapes {a.shape} and {b.shape}")
    depth, rows, columns = a.shape[-1], a.shape[-2:-1], b.shape[-1:] if len(b.shape) > 1 else ()
    if depth != b.shape[-1 - len(columns)]:
        raise ValueError(f"the inner sizes of the shapes {a.shape} and {b.shape} differ")
    batch = common_shape(a.shape[:-2], b.shape[:-2])
    if len(b.shape) <= 2:  # One tall product, whose gradient needs no sum over a batch either.
        a = ops.reshaped(a, (math.prod(a.shape[:-1]), depth))
        b = ops.reshaped(b, (depth, math.prod(columns)))
    else:
        a = ops.stretched(a, (*batch, math.prod(rows), depth))
        b = ops.stretched(b, (*batch, depth, *columns))
    product = traced(ops.reshaped(ops.matmul(a, b), batch + rows + columns))
    return product != 0 if dtype is boolean else product


@op
def vecdot(x1: ArrayLike, x2: ArrayLike, /, axis: int = -1) -> Tensor:
    """The dot products of the vectors along an axis of each operand, broadcast over the other axes.

    Those of `x1` are conjugated.
    """
    dtype = common_dtype(x1, x2)
    a, b = (moveaxis(as_tensor(x, dtype), as_int(axis, "an axis"), -1) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"the shapes {shape_of(x1)} and {shape_of(x2)} differ along axis {axis}")
    return reduce(ops.reduce_max if dtype is boolean else ops.reduce_sum, as_value(conj(a) * b), -1, False)
