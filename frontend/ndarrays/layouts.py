"""Follows the strides that NumPy would give an array, since they decide whether a reshape is a view."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from agog.ir.types import Shape, canonical_strides, dense_strides


def as_order(order: Any) -> str | None:
    """An `order` argument as a capital letter, since NumPy takes either case."""
    if order is None:
        return None
    if (letter := str(order).upper()) not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    return letter


def is_static(shape: tuple[Any, ...]) -> bool:
    return all(isinstance(size, int) for size in shape)


def slowest_first(strides: Shape) -> list[int]:
    """The axes that move in memory, the slowest first."""
    return sorted(
        (axis for axis, stride in enumerate(strides) if stride), key=lambda axis: -abs(strides[axis])
    )


def follows_c_order(strides: Shape | None) -> bool:
    return strides is not None and slowest_first(strides) == sorted(slowest_first(strides))


def _common_order(operands: list[Shape | None], rank: int) -> list[int] | None:
    """The order of axes in memory that the operands share, or None. Vectors and numbers have no say."""
    orders = set()
    for strides in operands:
        if strides is None or len(slowest_first(strides)) > 1:
            if strides is None or len(strides) != rank:
                return None
            orders.add(tuple(slowest_first(strides)))
    return list(orders.pop()) if len(orders) == 1 else None


def in_order_of(shape: Shape, operands: Iterable[Shape | None], is_elementwise: bool) -> Shape | None:
    """The strides of a new array. NumPy keeps its operands' order, where they have one."""
    others = list(operands)
    if sum(size > 1 for size in shape) < 2 or all(map(follows_c_order, others)):
        return dense_strides(shape)
    order = _common_order(others, len(shape)) if is_elementwise else None
    if order is None or sorted(order) != [axis for axis, size in enumerate(shape) if size > 1]:
        return None
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return canonical_strides(shape, tuple(strides))


def is_contiguous(shape: Shape, strides: Shape | None) -> bool:
    return strides == dense_strides(shape)
