"""NumPy's elementwise functions outside the standard, as formulas of other ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from agog.frontend.dispatch.op import on_extents, op
from agog.frontend.ops.dtypes import finfo
from agog.frontend.ops.math import elementwise, reductions
from agog.frontend.ops.math.comparisons import equal, isinf, isnan, signbit
from agog.frontend.ops.math.elementwise import complex_parts, stop_gradient, where, with_gradient_of
from agog.frontend.ops.math.transcendental import log1p, sin
from agog.frontend.ops.operands import composed_op, elementwise_op, promoted
from agog.frontend.ops.promotion import (
    as_floats,
    as_inexact,
    as_tensor,
    as_value,
    common_dtype,
    floating,
    own_dtype,
    shape_of,
)
from agog.frontend.ops.ufuncs import ufunc
from agog.frontend.tensor import ArrayLike, Out, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import boolean, c128, f64
from agog.ir.sizes import same_shape

SINC_SERIES_LIMIT = 0.25  # Nearer to 0, the derivative of sin(y) / y would lose its digits.


def _signs(x: Tensor) -> Tensor:
    """1 or -1. Unlike `abs(x)`, `x * _signs(x)` has a slope at 0."""
    return where(signbit(x), as_tensor(-1, x.dtype), 1)


@elementwise_op
def fabs(x: ArrayLike, /, out: Out = None) -> Tensor:
    """The absolute value of real numbers, as floats.

    Example:
        >>> ag.fabs([-1, 2])
        Tensor([1., 2.], dtype=float32)
    """
    return abs(as_floats(x))


@elementwise_op
def rint(x: ArrayLike, /, out: Out = None) -> Tensor:
    """As `round`, but integers become floats.

    Example:
        >>> ag.rint([0.5, 1.5])
        Tensor([0., 2.], dtype=float32)
    """
    return elementwise.round(as_inexact(x))


@elementwise_op
def cbrt(x: ArrayLike, /, out: Out = None) -> Tensor:
    """The real cube root. Its gradient at 0 is infinite.

    Example:
        >>> ag.cbrt([-8, 27])
        Tensor([-2.,  3.], dtype=float32)
    """
    dtype, wide = floating(own_dtype(x)), as_tensor(x, f64)
    size = wide * _signs(wide)
    rough = size ** (1 / 3)
    # A third is not a float, which matters for large exponents. One step of Newton's method mends that.
    root = where((size == 0) | isinf(size), size, rough - (rough - size / (rough * rough)) / 3)
    return as_tensor(with_gradient_of(rough, root) * _signs(wide), dtype)


@elementwise_op
def exp2(x: ArrayLike, /, out: Out = None) -> Tensor:
    """2 to the power `x`.

    Example:
        >>> ag.exp2([-1, 3])
        Tensor([0.5, 8. ], dtype=float32)
    """
    power = as_inexact(x)
    return 2**power if power.dtype.is_complex else traced(ops.exp2(as_value(power)))


@elementwise_op
def deg2rad(x: ArrayLike, /, out: Out = None) -> Tensor:
    """An angle in degrees, converted to radians. It is also `radians`.

    Example:
        >>> ag.deg2rad(180)
        Tensor(3.1415927, dtype=float32)
    """
    return as_floats(x) * (math.pi / 180)


@elementwise_op
def rad2deg(x: ArrayLike, /, out: Out = None) -> Tensor:
    """An angle in radians, converted to degrees. It is also `degrees`.

    Example:
        >>> ag.rad2deg(ag.pi)
        Tensor(180., dtype=float32)
    """
    return as_floats(x) * (180 / math.pi)


@elementwise_op
def sinc(x: ArrayLike) -> Tensor:
    """`sin(pi * x) / (pi * x)`, which is 1 at 0.

    Example:
        >>> ag.sinc([0.0, 0.5])
        Tensor([1.        , 0.63661975], dtype=float32)
    """
    angle = as_inexact(x) * math.pi
    is_small = abs(angle) < SINC_SERIES_LIMIT
    small, large = where(is_small, angle, 0), where(is_small, 1, angle)
    series: Any = 0
    for n in range(6, -1, -1):
        series = 1 / math.factorial(2 * n + 1) - series * small * small
    return where(is_small, series, sin(large) / large)


@elementwise_op
def isposinf(x: ArrayLike, out: Out = None) -> Tensor:
    """Whether each element is positive infinity.

    Example:
        >>> ag.isposinf([ag.inf, -ag.inf])
        Tensor([ True, False], dtype=bool)
    """
    return as_floats(x) == math.inf


@elementwise_op
def isneginf(x: ArrayLike, out: Out = None) -> Tensor:
    """Whether each element is negative infinity.

    Example:
        >>> ag.isneginf([ag.inf, -ag.inf])
        Tensor([False,  True], dtype=bool)
    """
    return as_floats(x) == -math.inf


@elementwise_op
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Tensor:
    """`x` with numbers in place of NaN and the infinities, by default 0 and the largest finite ones.

    Raises:
        ValueError: If `copy` is False, which in NumPy changes `x`.

    Example:
        >>> ag.nan_to_num([ag.nan, ag.inf], posinf=9)
        Tensor([0., 9.], dtype=float32)
    """
    if not copy:
        raise ValueError("copy=False is not supported: use the result, or pass out=x")
    tensor = as_tensor(x)
    if tensor.dtype.is_complex:
        parts = (nan_to_num(part, copy, nan, posinf, neginf) for part in complex_parts(tensor))
        return traced(ops.from_parts(*map(as_value, parts)))
    if not tensor.dtype.is_float:
        return elementwise.copy(tensor)
    limits, found = finfo(tensor.dtype), tensor
    for flags, given, default in (
        (isnan(tensor), nan, 0),
        (isposinf(tensor), posinf, limits.max),
        (isneginf(tensor), neginf, limits.min),
    ):
        found = where(flags, as_tensor(default if given is None else given, tensor.dtype), found)
    return found


@on_extents("elementwise")
@ufunc
def fmax(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """As `maximum`, but a number wins over NaN.

    Example:
        >>> ag.fmax([1.0, ag.nan], 0)
        Tensor([1., 0.], dtype=float32)
    """
    a, b = promoted(x1, x2)
    return elementwise.maximum(where(isnan(a), b, a), where(isnan(b), a, b))


@on_extents("elementwise")
@ufunc
def fmin(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """As `minimum`, but a number wins over NaN.

    Example:
        >>> ag.fmin([-1.0, ag.nan], 0)
        Tensor([-1.,  0.], dtype=float32)
    """
    a, b = promoted(x1, x2)
    return elementwise.minimum(where(isnan(a), b, a), where(isnan(b), a, b))


@on_extents("elementwise")
@ufunc
def fmod(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The remainder that has the sign of `x1`, as in C. For integers, `fmod(x, 0)` is 0.

    Example:
        >>> ag.fmod([-7, 7], 3)
        Tensor([-1,  1], dtype=int64)
    """
    a, b = promoted(x1, x2)
    if a.dtype.is_inexact:
        return a * _signs(as_floats(a)) % abs(b) * _signs(a)
    rest = a % b
    return where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


@on_extents("elementwise")
@ufunc
def float_power(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 ** x2` in float64, or in complex128.

    Example:
        >>> ag.float_power(2, [-1, 40])
        Tensor([5.00000000e-01, 1.09951163e+12], dtype=float64)
    """
    dtype = c128 if common_dtype(x1, x2).is_complex else f64
    return as_tensor(x1, dtype) ** as_tensor(x2, dtype)


@on_extents("elementwise")
@ufunc
def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The step function of `x1`: 0 below 0, 1 above it, and `x2` at it.

    Example:
        >>> ag.heaviside([-2, 0, 2], 0.5)
        Tensor([0. , 0.5, 1. ], dtype=float32)
    """
    a, b = (as_tensor(x, floating(common_dtype(x1, x2))) for x in (x1, x2))
    return where(a == 0, b, where(isnan(a), stop_gradient(a), as_tensor(a > 0, a.dtype)))


@on_extents("elementwise")
@ufunc
def logaddexp2(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`log2(2**x1 + 2**x2)`, without overflow.

    Example:
        >>> ag.logaddexp2(3, 3)
        Tensor(4., dtype=float32)
    """
    a, b = (as_tensor(x, floating(common_dtype(x1, x2))) for x in (x1, x2))
    high, low = where(a > b, a, b), where(a > b, b, a)
    return high + log1p(exp2(where((a == b) & isinf(a), 0, low - high))) / math.log(2)


@composed_op
def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Tensor, Tensor]:
    """`x1 // x2` and `x1 % x2`.

    Example:
        >>> ag.divmod(7, 2)
        (Tensor(3, dtype=int64), Tensor(1, dtype=int64))
    """
    return elementwise.floor_divide(x1, x2), elementwise.remainder(x1, x2)


@composed_op
def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Tensor:
    """For each element, the choice for the first condition that holds there, or else `default`.

    Example:
        >>> x = ag.arange(4)
        >>> ag.select([x < 1, x < 3], [10, x], -1)
        Tensor([10,  1,  2, -1], dtype=int64)
    """
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(
            f"needs conditions, and a choice for each, not {len(condlist)} and {len(choicelist)}"
        )
    conditions = promoted(*condlist)
    if conditions[0].dtype is not boolean:
        raise TypeError(f"the conditions must be bools, not {conditions[0].dtype}")
    *choices, found = promoted(*choicelist, default)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        found = where(condition, choice, found)
    return found


@op
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Tensor:
    """Whether two tensors have the same shape and elements. The result is a scalar tensor.

    Example:
        >>> ag.array_equal([1, 2], [1.0, 2.0])
        Tensor(True, dtype=bool)
    """
    if not same_shape(shape_of(a1), shape_of(a2)):
        return as_tensor(False)
    return reductions.all(equal(a1, a2) | isnan(a1) & isnan(a2) if equal_nan else equal(a1, a2))
