"""The ops behind a ufunc's `reduce`, `accumulate` and `outer`. Each takes the name of the ufunc."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.op import op
from agog.frontend.ops.creation import full
from agog.frontend.ops.math import cumulative, reductions
from agog.frontend.ops.math.elementwise import where
from agog.frontend.ops.operands import composed_op, converted, promoted, rank_of
from agog.frontend.ops.promotion import as_axes, as_axis, as_tensor
from agog.frontend.ops.shapes.joining import concat, stack
from agog.frontend.ops.shapes.manipulation import expand_dims, moveaxis
from agog.frontend.ops.ufuncs import UFUNCS
from agog.frontend.tensor import ArrayLike, Axes, DTypeLike, Out, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import boolean

# The associative ufuncs, each with its result for no elements, if it has one.
_IDENTITIES: dict[str, float | None] = {
    **dict.fromkeys(["add", "bitwise_or", "bitwise_xor", "logical_or", "logical_xor", "hypot"], 0),
    **dict.fromkeys(["multiply", "logical_and"], 1),
    **dict.fromkeys(["logaddexp", "logaddexp2"], -math.inf),
    **dict.fromkeys(["maximum", "minimum", "fmax", "fmin"]),
    "bitwise_and": -1,
}
_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "add": reductions.sum,
    "multiply": reductions.prod,
    "maximum": reductions.max,
    "minimum": reductions.min,
    "logical_and": reductions.all,
    "logical_or": reductions.any,
    "logaddexp": reductions.logsumexp,
}


def _operand(array: Any, name: str, dtype: DTypeLike | None) -> Tensor:
    """The elements to fold, in the dtype of the result."""
    if name not in _IDENTITIES and name != "subtract":
        raise TypeError(f"{name} is not associative. Fold with a loop or with ag.scan")
    x = converted(array, None if dtype is None else as_dtype(dtype))
    if name in ("add", "multiply") and dtype is None:
        return converted(x, reductions.as_accumulator(as_tensor(False, x.dtype), None).dtype)
    sample = as_tensor(False, x.dtype)
    return converted(x, UFUNCS[name](sample, sample).dtype)


def _as_terms(rows: Tensor) -> Tensor:
    """For `subtract`: the first row, and the negatives of the others."""
    return where(traced(ops.positions(rows.shape, 0)) == 0, rows, -rows)


def _pairwise(combine: Callable[..., Tensor], rows: Tensor) -> Tensor:
    """Fold axis 0, which must not be empty, by halving it again and again."""
    half, is_odd = divmod(len(rows), 2)
    if not half:
        return rows[0]
    total = _pairwise(combine, combine(rows[:half], rows[half : 2 * half]))
    return combine(total, rows[-1]) if is_odd else total


def _running(combine: Callable[..., Tensor], rows: Tensor) -> Tensor:
    """A parallel scan of axis 0. That of adjacent pairs gives the results at the odd indices."""
    half, is_odd = divmod(len(rows), 2)
    if not half:
        return rows
    odd = _running(combine, combine(rows[: 2 * half : 2], rows[1::2]))
    even = concat([rows[:1], combine(odd[: half - 1 + is_odd], rows[2::2])])
    pairs = stack([even[:half], odd], 1).reshape(2 * half, *rows.shape[1:])
    return concat([pairs, even[-1:]]) if is_odd else pairs


def _reduced(x: Tensor, name: str, axes: tuple[int, ...]) -> Tensor:
    if name in _REDUCTIONS:
        return converted(_REDUCTIONS[name](x, axes), x.dtype)
    rows = moveaxis(as_tensor(x), axes, tuple(range(len(axes))))
    rows = rows.reshape(math.prod(rows.shape[: len(axes)]), *rows.shape[len(axes) :])
    if len(rows):
        return _pairwise(UFUNCS[name], rows)
    if (identity := _IDENTITIES[name]) is None:
        raise ValueError(f"{name} has no result for no elements: pass `initial`")
    return full(rows.shape[1:], as_tensor(as_tensor(identity), x.dtype))


@composed_op
def reduce(
    array: ArrayLike,
    initial: ArrayLike | None,
    name: str,
    axis: Axes,
    dtype: DTypeLike | None,
    keepdims: bool,
    out: Out = None,
) -> Tensor:
    x = _operand(array, name, dtype)
    axes = as_axes(None if not x.ndim and axis in (0, -1) else axis, x.ndim)
    if name == "subtract" and initial is None:
        if len(axes) != 1 or not as_tensor(x).shape[axes[0]]:
            raise ValueError("subtract reduces one axis, which must have elements")
        found = _reduced(_as_terms(moveaxis(x, axes[0], 0)), "add", (0,))
    elif initial is None:
        found = _reduced(x, name, axes)
    elif rank_of(initial):
        raise ValueError("`initial` must be a scalar")
    elif all(as_tensor(x).shape[each] for each in axes):
        rest = _reduced(x, "add" if name == "subtract" else name, axes)
        found = UFUNCS[name](as_tensor(initial, x.dtype), rest)
    else:
        found = full([size for at, size in enumerate(x.shape) if at not in axes], initial, x.dtype)
    return expand_dims(found, axes) if keepdims else found


@op
def accumulate(array: ArrayLike, name: str, axis: int, dtype: DTypeLike | None, out: Out = None) -> Tensor:
    x = _operand(array, name, dtype)
    along = as_axis(axis, x.ndim)
    if name in ("add", "multiply") and x.dtype is not boolean:
        return (cumulative.cumsum if name == "add" else cumulative.cumprod)(x, along, x.dtype)
    rows = moveaxis(x, along, 0)
    if name == "subtract":
        return moveaxis(cumulative.cumsum(_as_terms(rows), 0, x.dtype), 0, along)
    return moveaxis(_running(UFUNCS[name], rows), 0, along)


@composed_op
def outer(x1: ArrayLike, x2: ArrayLike, name: str, out: Out = None) -> Tensor:
    if not rank_of(x1) or not rank_of(x2):
        return UFUNCS[name](x1, x2)
    a, b = promoted(x1, x2)
    return UFUNCS[name](expand_dims(a, tuple(range(a.ndim, a.ndim + b.ndim))), b)
