"""NumPy's other ways to join tensors, and to insert and delete slices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.counting import NeedsCountError, counting_op, known_elements
from agog.frontend.dispatch.op import named_op, on_extents, op
from agog.frontend.dispatch.padded import Padded, refusal
from agog.frontend.dispatch.weak import MovingSlice, pinned
from agog.frontend.ops.creation import arange, asarray, ones, zeros
from agog.frontend.ops.math.cumulative import cumsum
from agog.frontend.ops.math.elementwise import copy, where
from agog.frontend.ops.numpy_names.views import ravel, with_rank
from agog.frontend.ops.operands import as_integers, composed_op, converted, locates_errors, promoted, rank_of
from agog.frontend.ops.promotion import as_axis, as_tensor, as_value, kind_order, own_dtype
from agog.frontend.ops.selection.indexing import checked_indices, out_of_bounds, take
from agog.frontend.ops.selection.sorting import stable_order
from agog.frontend.ops.shapes.joining import concat, stack
from agog.frontend.ops.shapes.manipulation import broadcast_to, expand_dims, moveaxis
from agog.frontend.ops.shapes.repeating import with_axis
from agog.frontend.tensor import Array, ArrayLike, DTypeLike, Index, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import boolean, i64
from agog.ir.types import resized


def _parts(tup: Any, rank: int, dtype: DTypeLike | None = None) -> list[Tensor]:
    if type(tup) is Padded:
        raise refusal("a loop over its rows")
    if not isinstance(tup, list | tuple | Array):
        raise TypeError(f"expected a list or tuple of tensors, not {type(tup).__name__}")
    parts = promoted(*tup)
    if dtype is not None:
        if kind_order(chosen := as_dtype(dtype)) < kind_order(parts[0].dtype):
            raise TypeError(f"cannot join {parts[0].dtype} as {chosen}: cast with ag.astype")
        # Python's floats are promoted with that dtype, and so are rounded only once.
        parts = [converted(x, chosen) for x in promoted(as_tensor(False, chosen), *tup)[1:]]
    return [with_rank(x, rank) for x in parts]


@composed_op
def hstack(tup: Sequence[ArrayLike], *, dtype: DTypeLike | None = None) -> Tensor:
    """The tensors joined along axis 1, or end to end if they are vectors or scalars.

    Example:
        >>> ag.hstack([[1, 2], 3])
        Tensor([1, 2, 3], dtype=int64)
    """
    parts = _parts(tup, 1, dtype)
    return concat(parts, int(parts[0].ndim > 1))


@composed_op
def vstack(tup: Sequence[ArrayLike], *, dtype: DTypeLike | None = None) -> Tensor:
    """The tensors joined along axis 0. A vector counts as a row.

    Example:
        >>> ag.vstack([[1, 2], [3, 4]]).tolist()
        [[1, 2], [3, 4]]
    """
    return concat(_parts(tup, 2, dtype), 0)


@composed_op
def dstack(tup: Sequence[ArrayLike]) -> Tensor:
    """The tensors joined along axis 2, after `atleast_3d`.

    Example:
        >>> ag.dstack([[1, 2], [3, 4]]).tolist()
        [[[1, 3], [2, 4]]]
    """
    return concat(_parts(tup, 3), 2)


@composed_op
def column_stack(tup: Sequence[ArrayLike]) -> Tensor:
    """The tensors joined along axis 1. A vector counts as a column.

    Example:
        >>> ag.column_stack([[1, 2], [3, 4]]).tolist()
        [[1, 3], [2, 4]]
    """
    return concat([expand_dims(x, 1) if x.ndim == 1 else x for x in _parts(tup, 1)], 1)


def _layout(x: Any, blocks: list[Any]) -> tuple[Any, int]:
    """The nested lists as tuples with None for each block, and their depth. It appends the blocks."""
    if isinstance(x, tuple):
        raise TypeError("the blocks are arranged in lists, not in tuples")
    if not isinstance(x, list):
        blocks.append(x)
        return None, 0
    found = [_layout(item, blocks) for item in x]
    if len(depths := {depth for _, depth in found}) != 1:
        raise ValueError("every block must be equally deep in lists, and no list may be empty")
    return tuple([layout for layout, _ in found]), depths.pop() + 1


@on_extents("composed")
@named_op("block")
def _block(blocks: Sequence[ArrayLike], layout: Any, depth: int) -> Tensor:
    rank, remaining = max(depth, *map(rank_of, blocks)), iter(promoted(*blocks))

    def joined(part: Any, axis: int) -> Tensor:
        if part is not None:
            return concat([joined(item, axis + 1) for item in part], axis)
        x = next(remaining)
        return expand_dims(x, tuple(range(rank - x.ndim)))

    return joined(layout, -depth) if depth else copy(next(remaining))


@locates_errors
def block(arrays: ArrayLike) -> Tensor:
    """One tensor from nested lists of blocks. The innermost lists are joined along the last axis.

    Example:
        >>> ag.block([[ag.eye(2, dtype=int), ag.zeros((2, 1), int)], [7, 8, 9]]).tolist()
        [[1, 0, 0], [0, 1, 0], [7, 8, 9]]
    """
    blocks: list[Any] = []
    layout, depth = _layout(arrays, blocks)
    return _block(blocks, layout, depth)


@composed_op
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Tensor:
    """`arr` and then `values`, joined along an axis. With no axis both are flattened.

    Example:
        >>> ag.append([1, 2], 3)
        Tensor([1, 2, 3], dtype=int64)
    """
    return concat([arr, values], axis)


def _chosen(obj: Any, size: int) -> range | None:
    """The indices that `obj` chooses, if it is a slice."""
    if isinstance(obj, MovingSlice):
        obj = slice(pinned(obj.start), pinned(obj.start) + obj.length, obj.step)
    return range(size)[obj] if isinstance(obj, slice) else None


def _as_operand(obj: Any) -> Any:
    """In an index, a tuple of ints is not yet one operand."""
    return (stack(obj) if obj else zeros(0, i64)) if type(obj) is tuple else obj


@op
def insert(arr: ArrayLike, obj: Index, values: ArrayLike, axis: int | None = None) -> Tensor:
    """`arr` with `values` inserted before some indices along an axis, or in the flattened `arr`.

    `obj` is an int, a slice or a vector of ints, which may be traced. Several values may go before one int.

    Raises:
        IndexError: If an index is out of bounds.

    Example:
        >>> ag.insert([1, 2, 3], [1, 3], 0)
        Tensor([1, 0, 2, 3, 0], dtype=int64)
    """
    x, along = with_axis(arr, axis)
    size, new = x.shape[along], as_tensor(values, x.dtype)
    if (chosen := _chosen(obj, size)) is not None:
        obj = arange(chosen.start, chosen.stop, chosen.step)
    if own_dtype(obj := _as_operand(obj)) is boolean:
        raise TypeError("the indices must be integers, not bools: for a mask, pass ag.flatnonzero(mask)")
    if (places := as_integers(obj, "the indices")).ndim > 1:
        raise ValueError(f"the indices must be a scalar or a vector, not the shape {places.shape}")
    count = places.size
    if count == 1:
        new = expand_dims(new, tuple(range(x.ndim - new.ndim)))
        new = new if places.ndim else moveaxis(new, 0, along)
        count = new.shape[along]
    message = f"an index is out of bounds for axis {along} with size {size}"
    places = traced(checked_indices(where(places < 0, places + size, places), size + 1, message, wraps=False))
    places = broadcast_to(places.reshape(-1), count)
    # Each element of the result is read from the old slices and then the new ones, laid end to end.
    order = stable_order(places)
    sources = zeros(size + count, i64).at[places[order] + arange(count)].set(order + 1)
    sources = where(sources > 0, sources + size, cumsum(sources == 0)) - 1
    return take(concat([x, broadcast_to(new, resized(x.shape, along, count))], along), sources, along)


def _delete_several(_: Callable[..., Tensor], arr: Any, obj: Any, axis: int | None = None) -> Tensor:
    """Indices may repeat, so the shape depends on them. If a trace cannot know them, the result is padded."""
    x = ravel(arr) if axis is None else asarray(arr)
    along = as_axis(axis or 0, x.ndim)
    size, known = x.shape[along], known_elements(obj)
    if known is None:
        kept: Any = ones(size, boolean).at[asarray(obj)].set(False)
    else:
        kept = np.ones(size, bool)
        kept[known if known.size else []] = False
    return x[*[slice(None)] * along, kept]


@counting_op(_delete_several)
def delete(arr: ArrayLike, obj: Index, axis: int | None = None) -> Tensor:
    """`arr` without the slices at some indices along an axis, or the flattened `arr` without some elements.

    `obj` is an int, a slice, a vector of ints or a mask. If a vector or a mask is traced, the length of the
    result is known only at run time, as that of `x[mask]` is.

    Raises:
        IndexError: If an index is out of bounds.

    Example:
        >>> ag.delete([10, 20, 30], 1)
        Tensor([10, 30], dtype=int64)
    """
    x, along = with_axis(arr, axis)
    size = x.shape[along]
    if (chosen := _chosen(obj, size)) is not None:
        flags = ones(size, boolean).at[arange(chosen.start, chosen.stop, chosen.step)].set(False)
        return take(x, traced(ops.true_first(as_value(flags)))[: size - len(chosen)], along)
    index = as_tensor(_as_operand(obj))
    if index.dtype is boolean and index.shape != (size,):
        raise ValueError(f"a mask must be a vector of size {size}, not the shape {index.shape}")
    if index.dtype is boolean or as_integers(index, "the indices").size != 1:
        raise NeedsCountError
    place = traced(checked_indices(index.reshape(()), size, out_of_bounds("{}", along, size)))
    kept = arange(max(size - 1, 0))
    return take(x, kept + (kept >= place), along)
