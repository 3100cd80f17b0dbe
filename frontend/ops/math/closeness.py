"""Comparisons with a tolerance."""

from __future__ import annotations

from agog.frontend.dispatch.op import op
from agog.frontend.ops.math.comparisons import isfinite, isnan
from agog.frontend.ops.math.reductions import all
from agog.frontend.ops.promotion import as_tensor, common_dtype, promote_types
from agog.frontend.tensor import Array, ArrayLike, Tensor
from agog.ir.dtypes import f64


@op
def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, for each pair of elements, as in NumPy.

    An infinity is close only to itself. NaN is close to nothing, or with `equal_nan` to another NaN.

    Example:
        >>> ag.isclose([1.0, 2.0], [1.000001, 2.1])
        Tensor([ True, False], dtype=bool)
    """
    dtype = common_dtype(a, b)
    if not any(isinstance(each, Array) and each.dtype.is_inexact for each in (a, b)):
        dtype = promote_types(dtype, f64)  # The default float would round integers and Python's floats.
    x, y = as_tensor(a, dtype.wide), as_tensor(b, dtype.wide)
    close = (abs(x - y) <= abs(y) * rtol + atol) & isfinite(y) | (x == y)
    return close | isnan(x) & isnan(y) if equal_nan else close


@op
def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `isclose` holds for every pair of elements.

    The result is a scalar tensor, where NumPy's is a Python bool, so that it can be traced.

    Example:
        >>> ag.allclose([1.0, 2.0], [1.000001, 2.0])
        Tensor(True, dtype=bool)
    """
    return all(isclose(a, b, rtol, atol, equal_nan))
