"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import math
from typing import Any, overload

from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.counting import counting_op
from agog.frontend.dispatch.op import op
from agog.frontend.dispatch.weak import Weak, equals, fits, is_int, pinned
from agog.frontend.ops.promotion import (
    REALS_ONLY,
    aligned,
    as_floats,
    as_inexact,
    as_int,
    as_tensor,
    as_value,
    common_dtype,
    common_shape,
    inexact,
    own_dtype,
    shape_of,
)
from agog.frontend.ops.selection.masks import nonzero
from agog.frontend.tensor import Array, ArrayLike, DTypeLike, Tensor
from agog.frontend.tracing import ask_for, traced
from agog.ir import ops
from agog.ir.dtypes import boolean, c128, f64, i8, u64
from agog.ir.primitive import Primitive
from agog.runtime.devices.device import Device, find_device

MAX_MULTIPLIED = 16  # Up to this exponent a complex power is a product, so that 1j ** 2 is exactly -1.


def _apply(primitive: Primitive, *operands: Any) -> Tensor:
    return traced(primitive(*aligned(common_dtype(*operands), *operands)))


def on_floats(primitive: Primitive, *operands: Any) -> Tensor:
    return traced(primitive(*aligned(inexact(common_dtype(*operands)), *operands)))


def _on_numbers(primitive: Primitive, *operands: Any) -> Tensor:
    """Bools count as int8, as in NumPy."""
    dtype = common_dtype(*operands)
    return traced(primitive(*aligned(i8 if dtype is boolean else dtype, *operands)))


def _on_bools(primitive: Primitive, *operands: Any) -> Tensor:
    return traced(primitive(*aligned(boolean, *operands)))


def _is_mixed(x1: Any, x2: Any) -> bool:
    return own_dtype(x1).is_complex != own_dtype(x2).is_complex


def _mixed(primitive: Primitive, x1: Any, x2: Any) -> Tensor:
    """Arithmetic on a complex and a real operand. A zero for the missing part would make NaN of inf."""
    dtype, shape = common_dtype(x1, x2), common_shape(shape_of(x1), shape_of(x2))
    is_left = own_dtype(x1).is_complex
    z, other = (x1, x2) if is_left else (x2, x1)
    real, imag = ops.parts_of(ops.stretched(as_value(z, dtype), shape))
    number = ops.stretched(as_value(other, dtype.part), shape)
    if primitive in (ops.multiply, ops.divide):
        imag = primitive(imag, number)
    elif primitive is ops.subtract and not is_left:
        imag = -imag
    return traced(ops.from_parts(primitive(real, number) if is_left else primitive(number, real), imag))


def _parts(z: Any) -> tuple[Tensor, Tensor]:
    real, imag = ops.parts_of(as_value(z))
    return traced(real), traced(imag)


def _from_parts(real: Tensor, imag: Tensor) -> Tensor:
    return traced(ops.from_parts(as_value(real), as_value(imag)))


def _require_numbers(*operands: Any) -> None:
    if common_dtype(*operands) is boolean:
        raise TypeError("this is not defined for bools: use ~ or ^, or cast them with ag.astype")


def _require_bits(*operands: Any) -> None:
    if common_dtype(*operands).is_inexact:
        raise TypeError(f"needs integers or bools, not {' and '.join(str(own_dtype(x)) for x in operands)}")


def _compare(primitive: Primitive, x1: Any, x2: Any) -> Tensor:
    """Where promotion would lose part of an integer, compare in a way that does not."""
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


def _mirrored(primitive: Primitive, x1: Any, x2: Any) -> Tensor:
    common_shape(shape_of(x1), shape_of(x2))  # so that an error has the shapes in the caller's order
    return _compare(primitive, x2, x1)


def _rounded(primitive: Primitive, x: Any) -> Tensor:
    return _apply(primitive, x) if own_dtype(x).is_inexact else as_tensor(x)


@op
def identity(x: ArrayLike, /) -> Tensor:
    """A new tensor with the value of `x`. It shares the memory."""
    value = as_value(x)
    return traced(ops.reshape(value, shape=value.shape))


@op
def copy(x: ArrayLike, /) -> Tensor:
    """The value of `x`, in memory of its own."""
    return _apply(ops.copy, x)


@op
def to_device(x: ArrayLike, device: Device | str, /) -> Tensor:
    """The value of `x` on a device."""
    ask_for(find_device(device))
    return identity(x)


@op
def stop_gradient(x: ArrayLike, /) -> Tensor:
    """The value of `x`, through which no gradient flows."""
    return _apply(ops.stop_gradient, x)


@op
def astype(
    x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: Device | str | None = None
) -> Tensor:
    """`x` converted to `dtype`. A float saturates at an integer's limits, and NaN becomes 0."""
    ask_for(device)
    chosen = as_dtype(dtype)
    return _apply(ops.copy, x) if copy and chosen is own_dtype(x) else as_tensor(x, chosen)


@op
def add(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 + x2`."""
    if _is_mixed(x1, x2):
        return _mixed(ops.add, x1, x2)
    return _apply(ops.bitwise_or if common_dtype(x1, x2) is boolean else ops.add, x1, x2)


@op
def subtract(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 - x2`."""
    _require_numbers(x1, x2)
    return (_mixed if _is_mixed(x1, x2) else _apply)(ops.subtract, x1, x2)


@op
def multiply(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 * x2`."""
    if _is_mixed(x1, x2):
        return _mixed(ops.multiply, x1, x2)
    return _apply(ops.bitwise_and if common_dtype(x1, x2) is boolean else ops.multiply, x1, x2)


@op
def divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 / x2`. Integers give the default float."""
    if _is_mixed(x1, x2) and own_dtype(x1).is_complex:
        return _mixed(ops.divide, x1, x2)
    return on_floats(ops.divide, x1, x2)


@op
def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 // x2`, rounded down. An integer divided by 0 gives 0."""
    return _on_numbers(ops.floor_divide, x1, x2)


@op
def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 % x2`, with the sign of `x2`. For integers, `x % 0` is 0."""
    return _on_numbers(ops.remainder, x1, x2)


def _whole_power(x: Tensor, n: int) -> Tensor:
    if n < 0:
        return _whole_power(1 / x, -n)
    if n == 1:
        return x
    return _whole_power(x, n - 1) * x if n % 2 else _whole_power(x * x, n // 2)


@op
def pow(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 ** x2`. An integer raised to a tensor of negative integers is truncated towards 0."""
    dtype = common_dtype(x1, x2)
    if not dtype.is_inexact and is_int(x2) and fits(x2, -math.inf, -1):
        raise ValueError("an integer cannot be raised to a negative power: make the base a float")
    if isinstance(x1, Array) and dtype is not boolean:
        x = as_tensor(x1, dtype)
        if (
            dtype.is_complex
            and is_int(x2)
            and fits(x2, -MAX_MULTIPLIED, MAX_MULTIPLIED)
            and not fits(x2, 0, 0)
        ):
            return _whole_power(x, as_int(pinned(x2) if isinstance(x2, Weak) else x2, "the exponent"))
        if dtype.is_complex and equals(x2, 0.5):
            return sqrt(x)
        if equals(x2, 2):
            return x * x
        if equals(x2, 3):
            return x * x * x
        if dtype.is_float and equals(x2, -1):
            return 1 / x
        if dtype.is_float and equals(x2, 0.5):
            return where(x == -math.inf, math.inf, sqrt(x) + 0.0)  # the two cases in which pow is not sqrt
    return _on_numbers(ops.power, x1, x2)


@op
def negative(x: ArrayLike, /) -> Tensor:
    """`-x`."""
    _require_numbers(x)
    return _apply(ops.negative, x)


@op
def positive(x: ArrayLike, /) -> Tensor:
    """`+x`."""
    _require_numbers(x)
    return as_tensor(x)


@op
def abs(x: ArrayLike, /) -> Tensor:
    """The absolute value. That of a complex number is real, and has the gradient 0 at 0."""
    if own_dtype(x).is_complex:
        return on_floats(ops.hypot, *_parts(x))
    return as_tensor(x) if own_dtype(x) is boolean else _apply(ops.absolute, x)


@op
def sign(x: ArrayLike, /) -> Tensor:
    """-1, 0 or 1; NaN for NaN. A complex number gives `x / abs(x)`, or 0."""
    _require_numbers(x)
    if own_dtype(x).is_complex:
        size = stop_gradient(maximum(*map(abs, _parts(x))))  # The norm itself may overflow.
        scaled = as_tensor(x) / where(size == 0, 1, size)
        return where(size == 0, 0, scaled / where(size == 0, 1, abs(scaled)))
    return _apply(ops.sign, x)


@op
def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The magnitude of `x1` with the sign of `x2`."""
    return on_floats(ops.copysign, x1, x2)


@op
def square(x: ArrayLike, /) -> Tensor:
    """`x * x`."""
    return _on_numbers(ops.multiply, x, x)


@op
def reciprocal(x: ArrayLike, /) -> Tensor:
    """`1 / x`."""
    return 1 / as_inexact(x)


@op
def sqrt(x: ArrayLike, /) -> Tensor:
    """The square root."""
    return on_floats(ops.sqrt, x)


@op
def rsqrt(x: ArrayLike, /) -> Tensor:
    """`1 / sqrt(x)`."""
    return 1 / sqrt(x)


@op
def floor(x: ArrayLike, /) -> Tensor:
    """The greatest whole number that is not above `x`."""
    return _rounded(ops.floor, x)


@op
def ceil(x: ArrayLike, /) -> Tensor:
    """The least whole number that is not below `x`."""
    return _rounded(ops.ceil, x)


@op
def trunc(x: ArrayLike, /) -> Tensor:
    """`x` rounded towards 0."""
    return _rounded(ops.trunc, x)


@op
def round(x: ArrayLike, /) -> Tensor:
    """The nearest whole number, with halves going to the even one. Complex numbers are rounded by parts."""
    if own_dtype(x).is_complex:
        return _from_parts(*map(round, _parts(x)))
    return _rounded(ops.rint, x)


@op
def maximum(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The greater, or NaN if either is. A tie shares the gradient."""
    return _apply(ops.maximum, x1, x2)


@op
def minimum(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The lesser, or NaN if either is. A tie shares the gradient."""
    return _apply(ops.minimum, x1, x2)


@op
def clip(x: ArrayLike, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Tensor:
    """`x`, limited to the range from `min` to `max`."""
    result = as_tensor(x)
    if result.dtype.is_complex:
        raise TypeError(REALS_ONLY)
    least, greatest = result.dtype.limits if result.dtype.is_integer else (-math.inf, math.inf)
    if min is not None and not (is_int(min) and fits(min, -math.inf, least)):
        result = maximum(result, min)
    if max is not None and not (is_int(max) and fits(max, greatest, math.inf)):
        result = minimum(result, max)
    return result


@overload
def where(condition: ArrayLike, /) -> tuple[Tensor, ...]: ...
@overload
def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Tensor: ...
@counting_op(lambda _, condition, *absent: nonzero(condition))
def where(condition: ArrayLike, x1: ArrayLike | None = None, x2: ArrayLike | None = None, /) -> Any:
    """`x1` where the condition holds, else `x2`. Both are computed. With neither, `nonzero(condition)`."""
    if x1 is None and x2 is None:
        return nonzero(condition)
    if x1 is None or x2 is None:
        raise ValueError("needs both x1 and x2, or neither")
    shape = common_shape(shape_of(condition), shape_of(x1), shape_of(x2))
    values = as_value(condition, boolean), *aligned(common_dtype(x1, x2), x1, x2)
    return traced(ops.select(*(ops.stretched(value, shape) for value in values)))


@op
def equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 == x2`."""
    return _compare(ops.equal, x1, x2)


@op
def not_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 != x2`."""
    return _compare(ops.not_equal, x1, x2)


@op
def less(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 < x2`."""
    return _compare(ops.less, x1, x2)


@op
def less_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 <= x2`."""
    return _compare(ops.less_equal, x1, x2)


@op
def greater(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 > x2`."""
    return _mirrored(ops.less, x1, x2)


@op
def greater_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 >= x2`."""
    return _mirrored(ops.less_equal, x1, x2)


@op
def isnan(x: ArrayLike, /) -> Tensor:
    """Whether each element is NaN."""
    return _apply(ops.not_equal, x, x)


@op
def isinf(x: ArrayLike, /) -> Tensor:
    """Whether each element is an infinity, or has one as a part."""
    if own_dtype(x).is_complex:
        return logical_or(*map(isinf, _parts(x)))
    return abs(as_floats(x)) == math.inf


@op
def isfinite(x: ArrayLike, /) -> Tensor:
    """Whether each element is neither NaN nor an infinity."""
    if own_dtype(x).is_complex:
        return logical_and(*map(isfinite, _parts(x)))
    return abs(as_floats(x)) < math.inf


@op
def signbit(x: ArrayLike, /) -> Tensor:
    """Whether the sign bit is set, as it is for -0.0."""
    return copysign(1.0, as_floats(x)) < 0


@op
def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether both are not zero."""
    return _on_bools(ops.bitwise_and, x1, x2)


@op
def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether either is not zero."""
    return _on_bools(ops.bitwise_or, x1, x2)


@op
def logical_xor(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether exactly one is not zero."""
    return _on_bools(ops.bitwise_xor, x1, x2)


@op
def logical_not(x: ArrayLike, /) -> Tensor:
    """Whether each element is zero."""
    return _on_bools(ops.invert, x)


@op
def bitwise_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 & x2`."""
    _require_bits(x1, x2)
    return _apply(ops.bitwise_and, x1, x2)


@op
def bitwise_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 | x2`."""
    _require_bits(x1, x2)
    return _apply(ops.bitwise_or, x1, x2)


@op
def bitwise_xor(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 ^ x2`."""
    _require_bits(x1, x2)
    return _apply(ops.bitwise_xor, x1, x2)


@op
def bitwise_invert(x: ArrayLike, /) -> Tensor:
    """`~x`."""
    _require_bits(x)
    return _apply(ops.invert, x)


@op
def bitwise_left_shift(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 << x2`. A shift by the width or more gives 0."""
    _require_bits(x1, x2)
    return _on_numbers(ops.shift_left, x1, x2)


@op
def bitwise_right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 >> x2`. A shift by the width or more gives 0, or -1 for a negative number."""
    _require_bits(x1, x2)
    return _on_numbers(ops.shift_right, x1, x2)
