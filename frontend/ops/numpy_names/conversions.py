"""NumPy's ways to make a tensor of something, and to ask about its shape or dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.op import BAD_INPUT, located
from agog.frontend.dispatch.padded import Padded
from agog.frontend.ops import promotion
from agog.frontend.ops.creation import DeviceLike, asarray
from agog.frontend.ops.math import elementwise
from agog.frontend.ops.operands import composed_op, locates_errors
from agog.frontend.ops.shapes.manipulation import expand_dims
from agog.frontend.tensor import Array, ArrayLike, DTypeLike, Tensor
from agog.ir.dtypes import DType, bf16


def _check_order(order: str | None) -> None:
    if order not in ("C", "F", "A", "K", None):
        raise ValueError(f"the order is 'C', 'F', 'A' or 'K', not {order!r}")


def array(
    object: Any,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    device: DeviceLike = None,
) -> Tensor:
    """`asarray`, but it copies by default, and adds leading axes up to the rank `ndmin`.

    `order` has no effect, since agog chooses the layout in memory.

    Example:
        >>> ag.array([1, 2], ndmin=2)
        Tensor([[1, 2]], dtype=int64)
    """
    try:  # `locates_errors` would take as long as a small copy.
        _check_order(order)
        x = asarray(object, dtype, device=device, copy=copy)
        if ndmin <= 0 or ndmin <= x.ndim:
            return x
        return elementwise.copy(expand_dims(x, tuple(range(ndmin - x.ndim))))
    except BAD_INPUT as error:
        raise located(error, "array") from None


@composed_op
def copy(a: ArrayLike, order: str | None = "K") -> Tensor:
    """A tensor with the same elements, in memory of its own. `order` has no effect.

    Example:
        >>> ag.copy([1, 2])
        Tensor([1, 2], dtype=int64)
    """
    _check_order(order)
    return elementwise.copy(a)


def ascontiguousarray(a: Any, dtype: DTypeLike | None = None) -> Tensor:
    """A copy in row-major order, with at least one axis.

    Example:
        >>> ag.ascontiguousarray(3)
        Tensor([3], dtype=int64)
    """
    if type(a) is Tensor and dtype is None and a.ndim:
        return elementwise.copy(a)
    return array(a, dtype, ndmin=1)


def _shaped(a: Any) -> Any:
    return a if isinstance(a, Array | Padded | np.ndarray | np.generic) else asarray(a)


def shape(a: ArrayLike) -> tuple[int, ...]:
    """The size of each axis of a tensor, or of what `asarray` takes.

    Example:
        >>> ag.shape([[1, 2, 3]])
        (1, 3)
    """
    return tuple(_shaped(a).shape)


def ndim(a: ArrayLike) -> int:
    """The number of axes of a tensor, or of what `asarray` takes.

    Example:
        >>> ag.ndim([[1, 2, 3]])
        2
    """
    return int(_shaped(a).ndim)


@locates_errors
def size(a: ArrayLike, axis: int | tuple[int, ...] | None = None) -> int:
    """The number of elements, in all or along some axes.

    Example:
        >>> ag.size([[1, 2, 3], [4, 5, 6]], 1)
        3
    """
    sizes, count = shape(a), 1
    for each in promotion.as_axes(axis, len(sizes)):
        count = count * sizes[each]
    return count


def _scalar_type(x: Any) -> type:
    if isinstance(x, type) and issubclass(x, np.generic):
        return x
    dtype = as_dtype(x)
    return _BFloat16 if dtype is bf16 else dtype.dtype.type


class _BFloat16(np.floating[Any]):
    """Stands for bfloat16 among NumPy's scalar types."""


@locates_errors
def issubdtype(arg1: DTypeLike, arg2: DTypeLike) -> bool:
    """Whether the first dtype is the second, or belongs to it if that is a class such as `np.floating`.

    Example:
        >>> ag.issubdtype(ag.float32, np.floating)
        True
    """
    return issubclass(_scalar_type(arg1), _scalar_type(arg2))


@locates_errors
def promote_types(type1: DTypeLike, type2: DTypeLike) -> DType:
    """The dtype to which two dtypes promote, by the rules of `result_type`.

    Example:
        >>> print(ag.promote_types(ag.int8, ag.uint8))
        int16
    """
    return promotion.promote_types(as_dtype(type1), as_dtype(type2))
