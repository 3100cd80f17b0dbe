"""NumPy's products outside the standard, composed of `matmul`, `tensordot` and `multiply`."""

from __future__ import annotations

from agog.frontend.dispatch.op import op
from agog.frontend.ops.creation import zeros_like
from agog.frontend.ops.linalg import matrices
from agog.frontend.ops.math.contractions import tensordot
from agog.frontend.ops.math.products import matmul, vecdot
from agog.frontend.ops.numpy_names.views import ravel
from agog.frontend.ops.operands import composed_op, promoted
from agog.frontend.ops.shapes.joining import concat
from agog.frontend.ops.shapes.manipulation import expand_dims, moveaxis
from agog.frontend.tensor import ArrayLike, Out, Tensor


@composed_op
def dot(a: ArrayLike, b: ArrayLike, out: Out = None) -> Tensor:
    """The sums of products over the last axis of `a` and the last but one of `b`, or its only one.

    For vectors and matrices that is `a @ b`. If either is a scalar, it is `a * b`.

    Example:
        >>> ag.dot([1, 2], [3, 4])
        Tensor(11, dtype=int64)
    """
    x, y = promoted(a, b)
    if not x.ndim or not y.ndim:
        return x * y
    return matmul(x, y) if y.ndim <= 2 else tensordot(x, y, (-1, -2))


@composed_op
def vdot(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """The dot product of the flattened operands, of which the first is conjugated.

    Example:
        >>> ag.vdot([[1, 2]], [3, 4])
        Tensor(11, dtype=int64)
    """
    x, y = promoted(a, b)
    return vecdot(ravel(x), ravel(y))


@composed_op
def inner(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """The sums of products over the last axis of both. If either is a scalar, it is `a * b`.

    Example:
        >>> ag.inner([[1, 2]], [[3, 4], [5, 6]])
        Tensor([[11, 17]], dtype=int64)
    """
    x, y = promoted(a, b)
    return dot(x, y.mT if x.ndim and y.ndim > 1 else y)


@composed_op
def outer(a: ArrayLike, b: ArrayLike, out: Out = None) -> Tensor:
    """The matrix of all products of an element of `a` and one of `b`, which are both flattened.

    Example:
        >>> ag.outer([1, 2], [3, 4]).tolist()
        [[3, 4], [6, 8]]
    """
    x, y = map(ravel, promoted(a, b))
    return expand_dims(x, 1) * y


@op
def kron(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The Kronecker product: blocks of `b`, each scaled by an element of `a`.

    Example:
        >>> ag.kron([1, 10], [1, 2])
        Tensor([ 1,  2, 10, 20], dtype=int64)
    """
    x, y = promoted(a, b)
    rank = max(x.ndim, y.ndim)
    coarse, fine = ((1,) * (rank - each.ndim) + each.shape for each in (x, y))
    scales = x.reshape([n for size in coarse for n in (size, 1)])
    blocks = scales * y.reshape([n for size in fine for n in (1, size)])
    return blocks.reshape([m * n for m, n in zip(coarse, fine, strict=True)])


@op
def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """The cross products of vectors of size 3, or of size 2, whose third element counts as 0.

    `axisa`, `axisb` and `axisc` are the axes of the vectors in `a`, `b` and the result, and `axis` sets all
    three. If both have size 2, the result has only the third element of each product.

    Example:
        >>> ag.cross([1, 0, 0], [0, 1, 0])
        Tensor([0, 0, 1], dtype=int64)
    """
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = promoted(a, b)
    x, y = moveaxis(x, axisa, -1), moveaxis(y, axisb, -1)
    if not (sizes := {int(x.shape[-1]), int(y.shape[-1])}) <= {2, 3}:
        raise ValueError(f"needs vectors of size 2 or 3, not {x.shape[-1]} and {y.shape[-1]}")
    if sizes == {2}:
        return x[..., 0] * y[..., 1] - x[..., 1] * y[..., 0]
    x, y = (each if each.shape[-1] == 3 else concat([each, zeros_like(each[..., :1])], -1) for each in (x, y))
    return moveaxis(matrices.cross(x, y), -1, axisc)
