"""NumPy's other ways to reshape, transpose, flip and split a tensor. All give views."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from agog.frontend.dispatch.op import Op, on_extents, view_op, views_if
from agog.frontend.ops.operands import converted, rank_of
from agog.frontend.ops.promotion import as_axes, as_axis, as_int, shape_of
from agog.frontend.ops.shapes.joining import split
from agog.frontend.ops.shapes.manipulation import expand_dims, flip, moveaxis, permute_dims, reshape
from agog.frontend.tensor import ArrayLike, Tensor


def is_column_major(order: str | None) -> bool:
    if order not in ("C", "F", None):
        raise ValueError(f"the order is 'C' or 'F', not {order!r}: a tensor's layout in memory is not fixed")
    return order == "F"


@on_extents("composed")
@view_op
def ravel(a: ArrayLike, order: str = "C") -> Tensor:
    """The elements as a vector, in row-major order, or with the order "F" in column-major order.

    Example:
        >>> ag.ravel([[1, 2], [3, 4]], "F")
        Tensor([1, 3, 2, 4], dtype=int64)
    """
    x = permute_dims(a) if is_column_major(order) else converted(a)
    return x if x.ndim == 1 else reshape(x, -1)


@on_extents("composed")
@view_op
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Tensor:
    """`a` with two axes swapped.

    Example:
        >>> ag.swapaxes(ag.ones((2, 3, 4)), 0, -1).shape
        (4, 3, 2)
    """
    order = list(range(rank_of(a)))
    first, second = as_axis(axis1, len(order)), as_axis(axis2, len(order))
    order[first], order[second] = second, first
    return permute_dims(a, order)


@on_extents("composed")
@view_op
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Tensor:
    """`a` with an axis moved to just before the one that is now at `start`. See also `moveaxis`.

    Example:
        >>> ag.rollaxis(ag.ones((2, 3, 4)), 2).shape
        (4, 2, 3)
    """
    rank = rank_of(a)
    source, before = as_axis(axis, rank), rank if start == rank else as_axis(start, rank)
    return moveaxis(a, source, before - (source < before))


def _at_least(a: ArrayLike, rank: int) -> ArrayLike:
    if rank_of(a) < rank:
        raise ValueError(f"needs a tensor of rank {rank} or more, not {rank_of(a)}")
    return a


@on_extents("composed")
@view_op
def fliplr(m: ArrayLike) -> Tensor:
    """`m` reversed along axis 1.

    Example:
        >>> ag.fliplr([[1, 2]])
        Tensor([[2, 1]], dtype=int64)
    """
    return flip(_at_least(m, 2), 1)


@on_extents("composed")
@view_op
def flipud(m: ArrayLike) -> Tensor:
    """`m` reversed along axis 0.

    Example:
        >>> ag.flipud([1, 2])
        Tensor([2, 1], dtype=int64)
    """
    return flip(_at_least(m, 1), 0)


@on_extents("composed")
@view_op
def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """`m` after `k` quarter turns, each from the first of the two `axes` towards the second.

    Example:
        >>> ag.rot90([[1, 2], [3, 4]]).tolist()
        [[2, 4], [1, 3]]
    """
    if len(plane := as_axes(axes, rank_of(m))) != 2:
        raise ValueError(f"needs two axes, not {axes}")
    turns = as_int(k, "k") % 4
    flipped = flip(m, ((), plane[1:], plane, plane[:1])[turns])
    return swapaxes(flipped, *plane) if turns % 2 else flipped


def with_rank(a: ArrayLike, rank: int) -> Tensor:
    """`a` with axes of size 1 up to this rank, where `atleast_1d`, `atleast_2d` and `atleast_3d` put them."""
    missing = rank - rank_of(a)
    axes = (*range(missing - 1), -1) if rank == 3 else tuple(range(missing))
    return expand_dims(a, axes if missing > 0 else ())


def _padding_to(rank: int) -> Callable[..., Any]:
    def body(a: ArrayLike) -> Tensor:
        return with_rank(a, rank)

    one = on_extents("composed")(views_if(lambda a: True)(Op(body, f"atleast_{rank}d")))
    return lambda arrays: one(arrays[0]) if len(arrays) == 1 else tuple(map(one, arrays))


_VECTORS, _MATRICES, _CUBOIDS = map(_padding_to, (1, 2, 3))


def atleast_1d(*arys: ArrayLike) -> Any:
    """The tensor, or a vector if it is a scalar. Several tensors give a tuple.

    Example:
        >>> ag.atleast_1d(3).shape
        (1,)
    """
    return _VECTORS(arys)


def atleast_2d(*arys: ArrayLike) -> Any:
    """The tensor, with leading axes of size 1 up to rank 2. Several tensors give a tuple.

    Example:
        >>> ag.atleast_2d([1, 2, 3]).shape
        (1, 3)
    """
    return _MATRICES(arys)


def atleast_3d(*arys: ArrayLike) -> Any:
    """As `atleast_2d`, and then with a last axis of size 1 if the rank is still below 3.

    Example:
        >>> ag.atleast_3d([1, 2, 3]).shape
        (1, 3, 1)
    """
    return _CUBOIDS(arys)


@view_op
def array_split(ary: ArrayLike, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """As `split`, but a number of sections need not divide the axis. The first ones are then one longer.

    Example:
        >>> [part.tolist() for part in ag.array_split(ag.arange(5), 2)]
        [[0, 1, 2], [3, 4]]
    """
    if isinstance(indices_or_sections, Sequence):
        return split(ary, indices_or_sections, axis)
    if (count := as_int(indices_or_sections, "the number of sections")) <= 0:
        raise ValueError(f"the number of sections must be larger than 0, not {count}")
    size, longer = divmod(shape_of(ary)[as_axis(axis, rank_of(ary))], count)
    return split(ary, list(itertools.accumulate(size + (at < longer) for at in range(count - 1))), axis)


@view_op
def hsplit(ary: ArrayLike, indices_or_sections: int | Sequence[int]) -> list[Tensor]:
    """`split` along axis 1, or along a vector.

    Example:
        >>> ag.hsplit(ag.ones((2, 4)), 2)[0].shape
        (2, 2)
    """
    return split(_at_least(ary, 1), indices_or_sections, int(rank_of(ary) > 1))


@view_op
def vsplit(ary: ArrayLike, indices_or_sections: int | Sequence[int]) -> list[Tensor]:
    """`split` along axis 0, of a tensor of rank 2 or more.

    Example:
        >>> ag.vsplit(ag.ones((2, 4)), 2)[0].shape
        (1, 4)
    """
    return split(_at_least(ary, 2), indices_or_sections, 0)


@view_op
def dsplit(ary: ArrayLike, indices_or_sections: int | Sequence[int]) -> list[Tensor]:
    """`split` along axis 2.

    Example:
        >>> ag.dsplit(ag.ones((2, 3, 4)), 2)[0].shape
        (2, 3, 2)
    """
    return split(_at_least(ary, 3), indices_or_sections, 2)
