"""Makes a length from the `shape` of a `Padded`, and a number computed from one, act as Python's would.

A check that runs with the function can raise only ValueError or IndexError. So ValueError takes the place of
Python's ZeroDivisionError and OverflowError.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from agog.frontend.dispatch.op import named_op
from agog.frontend.dispatch.padded import Padded
from agog.frontend.ops.extents import sizes
from agog.frontend.ops.promotion import as_tensor, as_value, promote_types
from agog.frontend.tensor import Array, ArrayLike, Tensor
from agog.ir import ops
from agog.ir.dtypes import BY_NAME, DType, boolean, f64, i64
from agog.runtime.context import context

_DIVIDING = {"divide", "floor_divide", "remainder"}
_LOGICAL = {"bitwise_and", "bitwise_or", "bitwise_xor"}

# The ops whose result has the common dtype of their operands, even if that is an integer.
_PROMOTING = {
    *("add", "subtract", "multiply", "floor_divide", "remainder", "pow", "maximum", "minimum", "clip"),
    *("where", "bitwise_left_shift", "bitwise_right_shift", *_LOGICAL),
}


@named_op("shape")
def _cast(number: ArrayLike, dtype: DType) -> Tensor:
    if dtype.is_integer and dtype is not i64:
        value, (low, high) = as_value(number), dtype.limits
        fits = ops.equal(ops.minimum(ops.maximum(value, low), min(high, i64.limits[1])), value)
        sizes.require_zero(ops.select(fits, 0, value), f"the integer {{}} is out of bounds for {dtype}")
    return as_tensor(number, dtype)


@named_op("shape")
def _require_divisor(number: ArrayLike) -> None:
    sizes.require(as_value(number, boolean), "division by zero, in arithmetic on a length")


def cast_length(number: Tensor, name: str, operands: Sequence[Any]) -> Tensor:
    """An int64 number as an operand of the op with this name. It takes the dtype of the other integers."""
    values = operands[1:] if name == "where" else operands
    dtypes = [x.dtype for x in values if isinstance(x, Array | Padded)]
    from_numpy = (x.dtype for x in values if isinstance(x, np.ndarray | np.generic))
    dtypes += [BY_NAME.get(each.name, f64) for each in from_numpy]
    dtype = functools.reduce(promote_types, dtypes, boolean)
    if name not in _PROMOTING or not dtype.is_integer or dtype is i64:
        return number
    with context.scope({"is_muted": True}):
        return _cast(number, dtype)


def as_in_python(name: str, numbers: Sequence[Any]) -> list[Any]:
    """The operands with which the op of this name gives what Python's operator does for these numbers."""
    last = numbers[-1]
    is_reciprocal = name == "pow" and isinstance(last, int | float) and last < 0

    def converted(x: Any) -> Any:
        if not isinstance(x, Tensor) or x.dtype.is_inexact:
            return x
        if is_reciprocal:
            return _cast(x, f64)
        return x if x.dtype is i64 or name in _LOGICAL else _cast(x, i64)

    with context.scope({"is_muted": True}):
        if is_reciprocal:
            _require_divisor(numbers[0])
        elif name in _DIVIDING and (isinstance(last, Tensor) or last == 0):
            _require_divisor(last)
        return list(map(converted, numbers))
