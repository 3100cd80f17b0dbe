"""Elementwise comparisons, and tests for NaN, infinity and the sign bit. All give bools."""

from __future__ import annotations

import math
from typing import Any

from agog.frontend.dispatch.op import op
from agog.frontend.dispatch.weak import fits, is_int
from agog.frontend.ops.math.elementwise import abs, complex_parts, copysign, on_promoted, where
from agog.frontend.ops.math.logic import logical_and, logical_or
from agog.frontend.ops.promotion import (
    aligned,
    as_floats,
    as_value,
    common_dtype,
    common_shape,
    own_dtype,
    shape_of,
)
from agog.frontend.ops.ufuncs import ufunc
from agog.frontend.tensor import Array, ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import c128, f64, u64
from agog.ir.primitive import Primitive


def _compare(primitive: Primitive, x1: Any, x2: Any) -> Tensor:
    """Emit a comparison that is exact even where promotion would round or wrap an integer.

    Those cases are a Python int outside the tensor's dtype, uint64 against a signed dtype, and integers
    against a Python float.
    """
    dtype, operands = common_dtype(x1, x2), (x1, x2)
    tensors = [x.dtype for x in operands if isinstance(x, Array)]
    if dtype.is_integer and tensors:
        for side, x in enumerate(operands):
            if is_int(x) and not fits(x, *dtype.limits):  # It is above or below every element.
                is_below = fits(x, -math.inf, -1)
                ordered = primitive is ops.not_equal or (
                    primitive is not ops.equal and is_below == (side == 0)
                )
                return traced(ops.stretched(as_value(ordered), shape_of(operands[1 - side])))
    elif u64 in tensors and any(each.kind == "i" for each in tensors):
        is_negative = (x1 if x1.dtype.kind == "i" else x2) < 0
        ordered = primitive is ops.not_equal or (primitive is not ops.equal and x1.dtype.kind == "i")
        return where(is_negative, ordered, traced(primitive(*aligned(u64, x1, x2))))
    elif dtype.is_inexact and not any(each.is_inexact for each in tensors):
        dtype = c128 if dtype.is_complex else f64
    return traced(primitive(*aligned(dtype, x1, x2)))


def _compare_swapped(primitive: Primitive, x1: Any, x2: Any) -> Tensor:
    """`_compare` with its operands swapped, since the IR has only `less` and `less_equal`."""
    common_shape(shape_of(x1), shape_of(x2))  # so that an error has the shapes in the caller's order
    return _compare(primitive, x2, x1)


@ufunc
def equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 == x2`.

    Example:
        >>> ag.equal([1, 2, 3], 2)
        Tensor([False,  True, False], dtype=bool)
    """
    return _compare(ops.equal, x1, x2)


@ufunc
def not_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 != x2`.

    Example:
        >>> ag.not_equal([1, 2, 3], 2)
        Tensor([ True, False,  True], dtype=bool)
    """
    return _compare(ops.not_equal, x1, x2)


@ufunc
def less(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 < x2`.

    Example:
        >>> ag.less([1, 2, 3], 2)
        Tensor([ True, False, False], dtype=bool)
    """
    return _compare(ops.less, x1, x2)


@ufunc
def less_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 <= x2`.

    Example:
        >>> ag.less_equal([1, 2, 3], 2)
        Tensor([ True,  True, False], dtype=bool)
    """
    return _compare(ops.less_equal, x1, x2)


@ufunc
def greater(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 > x2`.

    Example:
        >>> ag.greater([1, 2, 3], 2)
        Tensor([False, False,  True], dtype=bool)
    """
    return _compare_swapped(ops.less, x1, x2)


@ufunc
def greater_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 >= x2`.

    Example:
        >>> ag.greater_equal([1, 2, 3], 2)
        Tensor([False,  True,  True], dtype=bool)
    """
    return _compare_swapped(ops.less_equal, x1, x2)


@op
def isnan(x: ArrayLike, /) -> Tensor:
    """Whether each element is NaN.

    Example:
        >>> ag.isnan([1.0, ag.inf, ag.nan])
        Tensor([False, False,  True], dtype=bool)
    """
    return on_promoted(ops.not_equal, x, x)


@op
def isinf(x: ArrayLike, /) -> Tensor:
    """Whether each element is infinite. A complex number is if either of its parts is.

    Example:
        >>> ag.isinf([1.0, ag.inf, ag.nan])
        Tensor([False,  True, False], dtype=bool)
    """
    if own_dtype(x).is_complex:
        return logical_or(*map(isinf, complex_parts(x)))
    return abs(as_floats(x)) == math.inf


@op
def isfinite(x: ArrayLike, /) -> Tensor:
    """Whether each element is neither NaN nor an infinity.

    Example:
        >>> ag.isfinite([1.0, ag.inf, ag.nan])
        Tensor([ True, False, False], dtype=bool)
    """
    if own_dtype(x).is_complex:
        return logical_and(*map(isfinite, complex_parts(x)))
    return abs(as_floats(x)) < math.inf


@op
def signbit(x: ArrayLike, /) -> Tensor:
    """Whether the sign bit is set, as it is for -0.0.

    Example:
        >>> ag.signbit([1.0, -0.0, -1.0])
        Tensor([False,  True,  True], dtype=bool)
    """
    return copysign(1.0, as_floats(x)) < 0
