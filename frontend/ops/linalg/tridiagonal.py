"""Tridiagonal systems, by elimination with partial pivoting: a scan down the rows, and one back up."""

from __future__ import annotations

from agog.frontend.dispatch.op import op
from agog.frontend.ops.creation import arange, zeros_like
from agog.frontend.ops.linalg.matrices import rounded
from agog.frontend.ops.math.elementwise import where
from agog.frontend.ops.promotion import as_tensor, as_value, common_dtype, common_shape, inexact
from agog.frontend.ops.shapes.joining import concat
from agog.frontend.ops.shapes.manipulation import broadcast_to, moveaxis
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.passes.control_builders import Values, emit_scan


@op
def tridiagonal_solve(dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike) -> Tensor:
    """The `x` with `A @ x == b`, for a tridiagonal `A`, in time that is linear in its size.

    It exchanges rows as `solve` does, so `A` need not be diagonally dominant. A singular one gives infinities
    or NaN.

    Args:
        dl: Shape `(..., M)`, with `dl[i] == A[i, i - 1]`. `dl[0]` is not read.
        d: The diagonal, of shape `(..., M)`.
        du: Shape `(..., M)`, with `du[i] == A[i, i + 1]`. `du[-1]` is not read.
        b: One vector of shape `(M,)`, or matrices of shape `(..., M, K)`.

    Example:
        >>> ag.linalg.tridiagonal_solve([0.0, 1.0], [0.0, 1.0], [2.0, 0.0], [4.0, 3.0])
        Tensor([1., 2.], dtype=float32)
    """
    dtype = inexact(common_dtype(dl, d, du, b))
    *diagonals, right = (as_tensor(as_tensor(x, dtype), dtype.wide) for x in (dl, d, du, b))
    shapes = [x.shape for x in (*diagonals, right)]
    sides = right[:, None] if right.ndim == 1 else right
    if not all(shapes) or any(x.shape[-1] != sides.shape[-2] for x in diagonals):
        raise ValueError(
            f"needs diagonals like (..., M), and a right-hand side like (M,) or (..., M, K), not {shapes}"
        )
    size, own = sides.shape[-2], common_shape(*shapes[:3])
    full = (*common_shape(own[:-1], sides.shape[:-2]), *sides.shape[-2:])
    x = broadcast_to(sides, full)
    if size:
        diagonals[2] = where(arange(size) < size - 1, diagonals[2], 0)
        rows = [moveaxis(each, -2, 0) for each in (*(broadcast_to(y, own)[..., None] for y in diagonals), x)]
        x = moveaxis(_solve(rows), 0, -2)
    return rounded(x[..., 0] if right.ndim == 1 else x, dtype)


def _solve(rows: list[Tensor]) -> Tensor:
    """Each of the three diagonals and the right-hand side has the rows on its first axis."""
    size = rows[0].shape[0]
    # A last row of zeros is never chosen as the pivot, and so pushes out the one before it.
    later = [as_value(concat([x[1:], zeros_like(x[:1])])) for x in rows]
    _, triangle = emit_scan(_eliminate, [as_value(x[0]) for x in rows[1:]], later, size)
    _, (x,) = emit_scan(_substitute, [as_value(zeros_like(rows[3][0]))] * 2, triangle, size, reverse=True)
    return traced(x)


def _eliminate(held: Values, following: Values) -> tuple[Values, Values]:
    """One step of elimination. Of two rows, the one that starts with the larger element becomes a row of U.

    It cancels the first element of the other, whose rest is carried to the next step.
    """
    first, second, side = map(traced, held)
    pairs = list(zip((first, second, zeros_like(first), side), map(traced, following), strict=True))
    is_exchanged = abs(pairs[0][1]) > abs(first)
    top = [where(is_exchanged, new, old) for old, new in pairs]
    other = [where(is_exchanged, old, new) for old, new in pairs]
    factor = other[0] / top[0]
    rest = [as_value(x - factor * y) for x, y in zip(other[1:], top[1:], strict=True)]
    return rest, list(map(as_value, top))


def _substitute(known: Values, row: Values) -> tuple[Values, Values]:
    (near, far), (pivot, second, third, side) = map(traced, known), map(traced, row)
    x = as_value((side - third * far - second * near) / pivot)
    return [x, known[0]], [x]
