"""`repeat` and `pad`, which lengthen the axes of a tensor.

The shape of `repeat` with a tensor of counts depends on data, so that case reads the counts in Python first
(dispatch/counting.py).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from agog.frontend.dispatch.counting import NeedsCountError, counting_op, known_elements, refuse_trace
from agog.frontend.dispatch.op import named_op, op
from agog.frontend.dispatch.weak import Weak, is_int, pinned
from agog.frontend.ops.math.cumulative import cumulative_sum
from agog.frontend.ops.math.elementwise import clip, minimum
from agog.frontend.ops.promotion import as_axes, as_axis, as_tensor, as_value, own_dtype, shape_of
from agog.frontend.ops.shapes.joining import concat
from agog.frontend.ops.shapes.manipulation import broadcast_to, expand_dims, moveaxis
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import i64
from agog.ir.types import resized


def _take_unchecked(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`take` with no bounds check, for a vector of indices that are known to be valid."""
    return moveaxis(traced(ops.gather(as_value(moveaxis(x, axis, 0)), as_value(indices))), 0, axis)


def with_axis(x: ArrayLike, axis: int | None) -> tuple[Tensor, int]:
    """`x` and the checked axis. As in NumPy, None means axis 0 of the flattened `x`."""
    tensor = as_tensor(x)
    return (tensor.reshape(-1), 0) if axis is None else (tensor, as_axis(axis, tensor.ndim))


@named_op("repeat")
def _repeat_each(x: ArrayLike, counts: ArrayLike, axis: int | None, total: int) -> Tensor:
    """Repeat with one count for each slice. `total` is the sum of the counts.

    It marks where each slice's copies end. The cumulative sum of the marks is then each result's source
    index: the counts [2, 1] give the marks [0, 0, 1] and the indices [0, 0, 1].
    """
    tensor, along = with_axis(x, axis)
    ends = as_value(cumulative_sum(as_tensor(counts, i64)))
    marks = ops.stretched(ops.index_constant(0), (total + 1,))
    marks = ops.scatter(marks, ops.zeros_like(ends) + 1, ends, accumulate=True)
    return _take_unchecked(tensor, cumulative_sum(traced(marks))[:total], along)


def _repeat_by_counts(
    repeat: Callable[..., Tensor], x: Any, repeats: Any, /, axis: int | None = None
) -> Tensor:
    """What `repeat` does in Python when the counts are not one int: it reads them, to find the shape."""
    counts = known_elements(repeats)
    if counts is None:
        refuse_trace("the result of repeat", "Repeat by the greatest count, and mask the rest with ag.where")
    assert counts is not None
    if counts.size and counts.min() < 0:
        raise ValueError(f"a count cannot be negative: {counts.min()}")
    if counts.size == 1:
        return repeat(x, counts.item(), axis)
    if counts.sum(dtype=np.float64) >= 2**62:
        raise MemoryError("the counts add up to too much")
    return _repeat_each(x, repeats, axis, int(counts.sum()))


@counting_op(_repeat_by_counts)
def repeat(x: ArrayLike, repeats: ArrayLike, /, axis: int | None = None) -> Tensor:
    """Each slice along an axis, repeated several times in a row, as in NumPy.

    Args:
        x: The tensor.
        repeats: One count, or one for each slice.
        axis: The axis. With None, the elements of the flattened `x` are repeated.

    Raises:
        TraceError: If `repeats` is a traced tensor, since it gives the shape of the result.

    Example:
        >>> ag.repeat([1, 2], 2)
        Tensor([1, 1, 2, 2], dtype=int64)
        >>> ag.repeat([1, 2], [1, 3])
        Tensor([1, 2, 2, 2], dtype=int64)
    """
    tensor, along = with_axis(x, axis)
    size = tensor.shape[along]
    if not own_dtype(repeats).is_integer and 0 not in shape_of(repeats):
        raise TypeError(f"the counts must be integers, not {own_dtype(repeats)}")
    if not is_int(repeats):
        if shape_of(repeats) not in ((), (1,), (size,)):
            raise ValueError(f"needs one count or {size}, not the shape {shape_of(repeats)}")
        raise NeedsCountError
    count: Any = pinned(repeats) if isinstance(repeats, Weak) else repeats
    if count < 0:
        raise ValueError(f"a count cannot be negative: {count}")
    spread = expand_dims(tensor, along + 1)
    spread = broadcast_to(spread, resized(spread.shape, along + 1, count))
    return spread.reshape(resized(tensor.shape, along, size * count))


def _reflected(indices: Tensor, period: int, mirror: int) -> Tensor:
    """Indices that go back and forth: they repeat every `period`, and `i` is reflected to `mirror - i`."""
    return minimum(indices % period, mirror - indices % period)


# For each mode of `pad`: from indices beyond the ends of an axis of this size, the indices to copy from.
_SOURCE_INDICES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "edge": lambda indices, size: clip(indices, 0, size - 1),
    "wrap": lambda indices, size: indices % size,
    "reflect": lambda indices, size: _reflected(indices, max(1, 2 * size - 2), 2 * size - 2),
    "symmetric": lambda indices, size: _reflected(indices, 2 * size, 2 * size - 1),
}


def _widths(pad_width: Any, rank: int) -> list[list[int]]:
    """`pad_width`, in any of its forms, as a `[before, after]` pair for each axis."""
    if isinstance(pad_width, Mapping):
        by_axis = dict(zip(as_axes(tuple(pad_width), rank), pad_width.values(), strict=True))
        return [_widths(by_axis.get(axis, 0), 1)[0] for axis in range(rank)]
    widths = np.asarray(pad_width)
    if widths.size and widths.dtype.kind not in "iu":
        raise TypeError(f"the widths must be integers, not {pad_width!r}")
    if np.any(widths < 0):
        raise ValueError(f"a width cannot be negative: {pad_width}")
    try:
        pairs: list[list[int]] = np.broadcast_to(widths, (rank, 2)).tolist() if rank else []
    except ValueError:
        raise ValueError(
            f"needs one width, one pair, or a pair for each of {rank} axes: {pad_width}"
        ) from None
    return pairs


@op
def pad(
    array: ArrayLike,
    pad_width: int | Sequence[int] | Sequence[Sequence[int]] | Mapping[int, int | Sequence[int]],
    mode: str = "constant",
    *,
    constant_values: ArrayLike | None = None,
) -> Tensor:
    """`array` with more elements before and after each axis, as in NumPy.

    Args:
        array: The tensor to pad.
        pad_width: How many elements to add: one number, one `(before, after)` pair, a pair for each axis, or
            a dict from axes to numbers or pairs.
        mode: "constant", "edge", "reflect", "symmetric" or "wrap". NumPy's other modes are not supported.
        constant_values: What "constant" pads with, by default 0: one number, one pair, or a pair for each
            axis.

    Example:
        >>> ag.pad([1, 2, 3], (1, 2))
        Tensor([0, 1, 2, 3, 0, 0], dtype=int64)
        >>> ag.pad([1, 2, 3], 2, mode="reflect")
        Tensor([3, 2, 1, 2, 3, 2, 1], dtype=int64)
    """
    x = as_tensor(array)
    if mode != "constant" and mode not in _SOURCE_INDICES:
        raise ValueError(f"there is no mode {mode!r}; the modes are constant, {', '.join(_SOURCE_INDICES)}")
    if mode != "constant" and constant_values is not None:
        raise ValueError(f"the mode {mode!r} takes no constant_values")
    fill = broadcast_to(as_tensor(0 if constant_values is None else constant_values, x.dtype), (x.ndim, 2))

    def border(axis: int, side: int, width: int) -> Tensor:
        size = x.shape[axis]
        if mode == "constant":
            return broadcast_to(fill[axis, side], resized(x.shape, axis, width))
        if not size:
            raise ValueError(f"axis {axis} is empty, so only the mode 'constant' can extend it")
        indices = traced(ops.positions((width,), 0)) + (size if side else -width)
        return _take_unchecked(x, _SOURCE_INDICES[mode](indices, size), axis)

    for axis, widths in enumerate(_widths(pad_width, x.ndim)):
        before, after = ([border(axis, side, width)] if width else [] for side, width in enumerate(widths))
        x = concat([*before, x, *after], axis) if before or after else x
    return x
