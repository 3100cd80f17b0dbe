"""Elementwise logical and bitwise ops. They share primitives: a logical op is the bitwise one on bools."""

from __future__ import annotations

from typing import Any

from agog.frontend.dispatch.op import op
from agog.frontend.ops.math.elementwise import on_numbers, on_promoted
from agog.frontend.ops.promotion import (
    aligned,
    common_dtype,
    own_dtype,
)
from agog.frontend.ops.ufuncs import ufunc
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import boolean
from agog.ir.primitive import Primitive


def _on_bools(primitive: Primitive, *operands: Any) -> Tensor:
    return traced(primitive(*aligned(boolean, *operands)))


def _require_bits(*operands: Any) -> None:
    if common_dtype(*operands).is_inexact:
        raise TypeError(f"needs integers or bools, not {' and '.join(str(own_dtype(x)) for x in operands)}")


@ufunc
def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether both elements are true. Any number but 0 counts as true.

    Example:
        >>> ag.logical_and([True, True, False], [True, False, False])
        Tensor([ True, False, False], dtype=bool)
    """
    return _on_bools(ops.bitwise_and, x1, x2)


@ufunc
def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether either element is true. Any number but 0 counts as true.

    Example:
        >>> ag.logical_or([True, True, False], [True, False, False])
        Tensor([ True,  True, False], dtype=bool)
    """
    return _on_bools(ops.bitwise_or, x1, x2)


@ufunc
def logical_xor(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether exactly one of the two elements is true. Any number but 0 counts as true.

    Example:
        >>> ag.logical_xor([True, True, False], [True, False, False])
        Tensor([False,  True, False], dtype=bool)
    """
    return _on_bools(ops.bitwise_xor, x1, x2)


@op
def logical_not(x: ArrayLike, /) -> Tensor:
    """Whether each element is false, or 0.

    Example:
        >>> ag.logical_not([True, False])
        Tensor([False,  True], dtype=bool)
    """
    return _on_bools(ops.invert, x)


@ufunc
def bitwise_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 & x2`, of integers or bools.

    Example:
        >>> ag.bitwise_and([5, 6], 3)
        Tensor([1, 2], dtype=int64)
    """
    _require_bits(x1, x2)
    return on_promoted(ops.bitwise_and, x1, x2)


@ufunc
def bitwise_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 | x2`, of integers or bools.

    Example:
        >>> ag.bitwise_or([5, 6], 3)
        Tensor([7, 7], dtype=int64)
    """
    _require_bits(x1, x2)
    return on_promoted(ops.bitwise_or, x1, x2)


@ufunc
def bitwise_xor(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 ^ x2`, of integers or bools.

    Example:
        >>> ag.bitwise_xor([5, 6], 3)
        Tensor([6, 5], dtype=int64)
    """
    _require_bits(x1, x2)
    return on_promoted(ops.bitwise_xor, x1, x2)


@op
def bitwise_invert(x: ArrayLike, /) -> Tensor:
    """`~x`, of integers or bools. It is NumPy's `invert`.

    Example:
        >>> ag.bitwise_invert([0, 5])
        Tensor([-1, -6], dtype=int64)
    """
    _require_bits(x)
    return on_promoted(ops.invert, x)


@ufunc
def bitwise_left_shift(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 << x2`. A shift by the dtype's number of bits, or more, gives 0.

    Example:
        >>> ag.bitwise_left_shift([1, 3], 2)
        Tensor([ 4, 12], dtype=int64)
    """
    _require_bits(x1, x2)
    return on_numbers(ops.shift_left, x1, x2)


@ufunc
def bitwise_right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 >> x2`. A shift by the dtype's number of bits, or more, gives 0, or -1 for a negative number.

    Example:
        >>> ag.bitwise_right_shift([12, -12], 2)
        Tensor([ 3, -3], dtype=int64)
    """
    _require_bits(x1, x2)
    return on_numbers(ops.shift_right, x1, x2)
