"""Follows the strides that NumPy would give an array, since they decide whether a reshape is a view."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from agog.ir.types import Shape, canonical_strides, dense_strides


def is_static(shape: tuple[Any, ...]) -> bool:
    return all(type(size) is int for size in shape)


def _order(strides: Shape) -> list[int]:
    """The axes that move in memory, the slowest first."""
    return sorted(
        (axis for axis, stride in enumerate(strides) if stride), key=lambda axis: -abs(strides[axis])
    )


def follows_c_order(strides: Shape | None) -> bool:
    return strides is not None and _order(strides) == sorted(_order(strides))


def in_order_of(shape: Shape, operands: Iterable[Shape | None], is_elementwise: bool) -> Shape | None:
    """The strides of a new array. NumPy keeps its operands' order, where they have one."""
    others = list(operands)
    if sum(size > 1 for size in shape) < 2 or all(map(follows_c_order, others)):
        return dense_strides(shape)
    moving = [axis for axis, size in enumerate(shape) if size > 1]
    orders = [x and len(x) == len(shape) and _order(x) for x in others if x is None or len(_order(x)) > 1]
    if (
        not is_elementwise
        or not orders[0]
        or sorted(orders[0]) != moving
        or orders.count(orders[0]) < len(orders)
    ):
        return None
    strides, step = [0] * len(shape), 1
    for axis in reversed(orders[0]):
        strides[axis], step = step, step * shape[axis]
    return canonical_strides(shape, tuple(strides))


def is_contiguous(shape: Shape, strides: Shape | None) -> bool:
    return strides == dense_strides(shape)
