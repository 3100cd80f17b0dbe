"""How samplers read their parameters. They read them in float64, whatever the dtype of the draw."""

from __future__ import annotations

import math

from agog.frontend.ops.math.elementwise import abs, where
from agog.frontend.ops.promotion import as_tensor, common_dtype, floating, own_dtype, shape_of
from agog.frontend.ops.random import float_dtype
from agog.frontend.tensor import ArrayLike, DTypeLike, Tensor
from agog.ir.dtypes import DType, f64, u64


def result_dtype(dtype: DTypeLike | None, *parameters: ArrayLike) -> DType:
    """The dtype of a draw of floats: the one asked for, or else that of its parameters."""
    promoted = floating(common_dtype(*parameters))
    return promoted if dtype is None else float_dtype(dtype)


def nan_unless(is_valid: Tensor, x: Tensor) -> Tensor:
    """`x`, with NaN for its value and its gradient where it is not valid."""
    return x * where(is_valid, as_tensor(1, x.dtype), math.nan)


def real(parameter: ArrayLike) -> Tensor:
    if own_dtype(parameter) is u64 and not shape_of(parameter):  # JAX takes the key first.
        raise TypeError(
            "a parameter is a uint64 scalar, as a key is. Pass a key as key=, or cast the parameter"
        )
    return as_tensor(parameter, f64)


def finite(parameter: ArrayLike) -> Tensor:
    x = real(parameter)
    return nan_unless(abs(x) < math.inf, x)


def positive(parameter: ArrayLike, or_zero: bool = False) -> Tensor:
    x = real(parameter)
    return nan_unless((x >= 0 if or_zero else x > 0) & (x < math.inf), x)
