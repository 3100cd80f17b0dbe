"""Gives a Python int that a trace does not know the dtype of the integer tensors that it meets."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from agog.frontend.control.bounds import Bounds
from agog.frontend.control.checks import raise_if
from agog.frontend.control.matching import as_operand
from agog.frontend.dispatch.padded import Padded
from agog.frontend.ops.promotion import promote_types
from agog.frontend.tensor import Array, Tensor
from agog.ir.dtypes import BY_NAME, DType, boolean, f64, i64
from agog.runtime.context import context

# The ops whose result has the common dtype of their operands, even if that is an integer.
_PROMOTING = {
    *("add", "subtract", "multiply", "floor_divide", "remainder", "pow", "maximum", "minimum", "clip"),
    *("where", "bitwise_left_shift", "bitwise_right_shift", "bitwise_and", "bitwise_or", "bitwise_xor"),
}


def cast_number(number: Tensor, bounds: Bounds, name: str, operands: Sequence[Any]) -> Tensor:
    """An int64 number as an operand of the op with this name. It takes the dtype of the other integers."""
    values = operands[1:] if name == "where" else operands
    dtypes = [x.dtype for x in values if isinstance(x, Array | Padded)]
    from_numpy = (x.dtype for x in values if isinstance(x, np.ndarray | np.generic))
    dtypes += [BY_NAME.get(each.name, f64) for each in from_numpy]
    dtype = functools.reduce(promote_types, dtypes, boolean)
    return as_integer(number, bounds, dtype, name) if name in _PROMOTING else number


def as_integer(number: Tensor, bounds: Bounds, dtype: DType, name: str) -> Tensor:
    """An int64 number in this dtype, if that is an integer's. One that does not fit is an OverflowError."""
    if not dtype.is_integer or dtype is i64:
        return number
    with context.scope({"is_muted": True}):
        if not bounds.is_within(Bounds(*dtype.limits)):
            low, high = dtype.limits[0], min(dtype.limits[1], i64.limits[1])
            message = f"a Python integer is out of bounds for {dtype}"
            raise_if((number < low) | (number > high), OverflowError, message, name)
        return as_operand(number, dtype)
