"""The diagonals and triangles of matrices: reading them, making them, and their indices."""

from __future__ import annotations

from agog.frontend.dispatch.op import op, view_op, views_if
from agog.frontend.dispatch.padded import Padded
from agog.frontend.ops.creation import arange, asarray, ones, tril, triu
from agog.frontend.ops.linalg import matrices
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.elementwise import copy, where
from agog.frontend.ops.operands import locates_errors
from agog.frontend.ops.promotion import as_int, as_shape, as_tensor, as_value, shape_of
from agog.frontend.ops.selection.masks import unravelled
from agog.frontend.ops.shapes.manipulation import moveaxis, tile
from agog.frontend.ops.shapes.repeating import pad
from agog.frontend.tensor import Array, ArrayLike, DTypeLike, Out, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import boolean, i32


@view_op
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonals of the matrices on two axes, as a new last axis. A positive `offset` is above the main.

    Example:
        >>> ag.diagonal([[1, 2], [3, 4]], 1)
        Tensor([2], dtype=int64)
    """
    if len(shape_of(a)) < 2:
        raise ValueError(f"needs at least two axes, not the shape {shape_of(a)}")
    return matrices.diagonal(moveaxis(a, (axis1, axis2), (-2, -1)), offset=offset)


@op
def trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> Tensor:
    """The sum of each `diagonal`. `dtype` is as in `sum`.

    Example:
        >>> ag.trace([[1, 2], [3, 4]])
        Tensor(5, dtype=int64)
    """
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype=dtype)


@views_if(lambda v, k=0: len(shape_of(v)) == 2)
@op
def diag(v: ArrayLike, k: int = 0) -> Tensor:
    """The diagonal `k` of a matrix, or for a vector, the square matrix that has it as that diagonal.

    Example:
        >>> ag.diag([1, 2]).tolist()
        [[1, 0], [0, 2]]
    """
    if len(shape_of(v)) not in (1, 2):
        raise ValueError(f"needs a vector or a matrix, not the shape {shape_of(v)}")
    return diagonal(v, k) if len(shape_of(v)) == 2 else diagflat(v, k)


@op
def diagflat(v: ArrayLike, k: int = 0) -> Tensor:
    """The square matrix that has the flattened `v` as its diagonal `k`, and zeros elsewhere.

    Example:
        >>> ag.diagflat([[7]], 1).tolist()
        [[0, 7], [0, 0]]
    """
    row = pad(as_tensor(v).reshape(-1), (max(as_int(k, "k"), 0), max(-k, 0)))
    places = arange(row.size, dtype=i32)  # With int64, comparing them would take longer than the stores.
    return where(places[:, None] + k == places, row, False)


@op
def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """An `N` by `M` matrix with ones on and below the diagonal `k`, and zeros above it.

    Example:
        >>> ag.tri(2, dtype=int).tolist()
        [[1, 0], [1, 1]]
    """
    return tril(ones((N, N if M is None else M), dtype), k)


def _triangle(n: int, k: int, m: int | None, is_lower: bool) -> tuple[Tensor, Tensor]:
    rows, columns = as_shape((n, n if m is None else m))
    flags = (tril if is_lower else triu)(ones((rows, columns), boolean), k)
    lower = sum(min(max(row + k + is_lower, 0), columns) for row in range(rows))
    places = traced(ops.true_first(as_value(flags.reshape(-1))))
    row, column = unravelled(places[: lower if is_lower else flags.size - lower], (rows, columns))
    return row, column


@op
def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, Tensor]:
    """The rows and columns of the elements on and below the diagonal `k` of an `n` by `m` matrix.

    Example:
        >>> [x.tolist() for x in ag.tril_indices(2)]
        [[0, 1, 1], [0, 0, 1]]
    """
    return _triangle(n, k, m, is_lower=True)


@op
def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, Tensor]:
    """The rows and columns of the elements on and above the diagonal `k` of an `n` by `m` matrix.

    Example:
        >>> [x.tolist() for x in ag.triu_indices(3, 1)]
        [[0, 0, 1], [1, 2, 2]]
    """
    return _triangle(n, k, m, is_lower=False)


@op
def diag_indices(n: int, ndim: int = 2) -> tuple[Tensor, ...]:
    """The index of the main diagonal of a tensor that has `ndim` axes of size `n`.

    Example:
        >>> [x.tolist() for x in ag.diag_indices(2)]
        [[0, 1], [0, 1]]
    """
    return tuple([copy(arange(as_int(n, "n"))) for _ in range(ndim)])


@locates_errors
def fill_diagonal(a: Array, val: ArrayLike, wrap: bool = False) -> None:
    """Write `val` along the main diagonal of a tensor or a Variable, in place. A short `val` is repeated.

    With `wrap`, the diagonal of a tall matrix starts again after each gap of one row.

    Example:
        >>> x = ag.zeros((2, 2), int)
        >>> ag.fill_diagonal(x, 5)
        >>> x.tolist()
        [[5, 0], [0, 5]]
    """
    if not isinstance(a, Array) or isinstance(val, Padded):
        raise TypeError(f"changes a tensor of a fixed shape or a Variable, not {type(a).__name__}")
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"needs a matrix, or more axes that have one size, not the shape {a.shape}")
    index: tuple[Tensor, ...] = (arange(min(a.shape)),) * a.ndim
    if wrap and a.ndim == 2 and a.shape[0] > a.shape[1]:
        index = divmod(arange(0, a.size, a.shape[1] + 1), a.shape[1])
    values, count = asarray(val, a.dtype).reshape(-1), len(index[0])
    if values.size:
        a[index] = tile(values, -(-count // values.size))[:count]
