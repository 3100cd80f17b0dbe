"""`matmul` and `vecdot`.

The `matmul` primitive takes only matrices with equal batch shapes, so the op reshapes vectors and broadcasts
batches around it.
"""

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
    """`x1 @ x2`: the product of matrices or vectors, as in NumPy.

    The last two axes are the matrices, and any others are a batch, which broadcasts. A vector counts as a row
    on the left and as a column on the right, and that axis is dropped from the result.

    Raises:
        ValueError: If an operand is a scalar, the inner sizes differ, or the batches do not broadcast.

    Example:
        >>> ag.matmul([[1.0, 2.0], [3.0, 4.0]], [1.0, 1.0])
        Tensor([3., 7.], dtype=float32)
    """
    dtype = common_dtype(x1, x2)
    a, b = (as_value(x, i64 if dtype is boolean else dtype) for x in (x1, x2))
    if not a.shape or not b.shape:
        raise ValueError(f"needs at least one axis on each side, not the shapes {a.shape} and {b.shape}")
    k, rows, columns = a.shape[-1], a.shape[-2:-1], b.shape[-1:] if len(b.shape) > 1 else ()
    if k != b.shape[-1 - len(columns)]:
        raise ValueError(f"the inner sizes of the shapes {a.shape} and {b.shape} differ")
    batch = common_shape(a.shape[:-2], b.shape[:-2])
    if len(b.shape) <= 2:  # Fold the batch into the rows: one matmul, and no sum in the gradient of `b`.
        a = ops.reshaped(a, (math.prod(a.shape[:-1]), k))
        b = ops.reshaped(b, (k, math.prod(columns)))
    else:
        a = ops.stretched(a, (*batch, math.prod(rows), k))
        b = ops.stretched(b, (*batch, k, *columns))
    product = traced(ops.reshaped(ops.matmul(a, b), batch + rows + columns))
    return product != 0 if dtype is boolean else product


@op
def vecdot(x1: ArrayLike, x2: ArrayLike, /, axis: int = -1) -> Tensor:
    """The dot products of vectors: `sum(conj(x1) * x2, axis)`.

    `axis` is counted in each operand, and must have the same size in both. The other axes broadcast.

    Example:
        >>> ag.vecdot([[1, 2], [3, 4]], [10, 1])
        Tensor([12, 34], dtype=int64)
    """
    dtype = common_dtype(x1, x2)
    a, b = (moveaxis(as_tensor(x, dtype), as_int(axis, "an axis"), -1) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"the shapes {shape_of(x1)} and {shape_of(x2)} differ along axis {axis}")
    return reduce(ops.reduce_max if dtype is boolean else ops.reduce_sum, as_value(conj(a) * b), -1, False)
