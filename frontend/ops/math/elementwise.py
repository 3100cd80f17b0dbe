"""Elementwise arithmetic, rounding, casts and `where`.

Most ops here promote and broadcast their operands, and emit one primitive. Tensors' operators call them
(dispatch/operators.py).
"""

from __future__ import annotations

import math
from typing import Any, cast, overload

import numpy as np

from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.counting import counting_op
from agog.frontend.dispatch.op import F, Op, located, named_op, op
from agog.frontend.dispatch.weak import Weak, equals, fits, is_int, pinned
from agog.frontend.ops.promotion import (
    REALS_ONLY,
    aligned,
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
from agog.frontend.ops.ufuncs import ufunc
from agog.frontend.tensor import Array, ArrayLike, DTypeLike, Out, Tensor
from agog.frontend.tracing import ask_for, traced
from agog.ir import ops
from agog.ir.dtypes import boolean, f32, f64, i8
from agog.ir.primitive import Primitive
from agog.runtime.devices.device import Device, find_device

MAX_UNROLLED_POWER = 16  # Up to this exponent a complex power is a product, so that 1j ** 2 is exactly -1.


def on_promoted(primitive: Primitive, *operands: Any) -> Tensor:
    """Emit a primitive on the operands, promoted and broadcast."""
    return traced(primitive(*aligned(common_dtype(*operands), *operands)))


def on_floats(primitive: Primitive, *operands: Any) -> Tensor:
    """As `on_promoted`, but integers and bools become the default float."""
    return traced(primitive(*aligned(inexact(common_dtype(*operands)), *operands)))


def on_numbers(primitive: Primitive, *operands: Any) -> Tensor:
    """As `on_promoted`, but bools become int8, as in NumPy."""
    dtype = common_dtype(*operands)
    return traced(primitive(*aligned(i8 if dtype is boolean else dtype, *operands)))


def with_gradient_of(like: Tensor, value: Tensor) -> Tensor:
    """`value`, with the derivatives of `like`. Only what those derivatives need of `like` is computed."""
    return traced(ops.stand_in(as_value(like), as_value(value)))


def with_slopes(value: Tensor, *pairs: tuple[Tensor, Tensor]) -> Tensor:
    """`value`, with these partial derivatives. Each pair is an operand, and the slope with respect to it.

    Higher derivatives are those of the slopes. A slope may be wider than `value`, and is computed only for an
    operand that is differentiated.
    """
    terms = []
    for x, slope in pairs:
        term = ops.scale_gradient(*aligned(slope.dtype, x, slope, value)[:2])
        terms.append(as_tensor(traced(term), value.dtype))
    return with_gradient_of(sum(terms[1:], terms[0]), value)


def _is_mixed(x1: Any, x2: Any) -> bool:
    return own_dtype(x1).is_complex != own_dtype(x2).is_complex


def _complex_with_real(primitive: Primitive, x1: Any, x2: Any) -> Tensor:
    """Arithmetic on one complex and one real operand, part by part.

    Promoting the real one would give it an imaginary part of 0, and `0 * inf` is NaN.
    """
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


def complex_parts(z: Any) -> tuple[Tensor, Tensor]:
    real, imag = ops.parts_of(as_value(z))
    return traced(real), traced(imag)


def with_kink(x: Tensor, at_zero: Tensor) -> Tensor:
    """`x`, marked as the operand of a norm, which has a kink where it is 0.

    Where `at_zero` is true, the norm's second derivatives are then NaN. They would otherwise be 0, wrongly.
    """
    if x.dtype.is_complex:
        return _from_parts(*(with_kink(part, at_zero) for part in complex_parts(x)))
    value = as_value(x)
    return traced(ops.kink(value, value, ops.stretched(as_value(at_zero), x.shape), of="value"))


def hypotenuse(x1: Any, x2: Any) -> Tensor:
    """The body of `hypot`, and of the `abs` of a complex number."""
    if (dtype := inexact(common_dtype(x1, x2))).is_complex:
        raise TypeError(REALS_ONLY)
    x, y = map(traced, aligned(dtype, x1, x2))
    at_zero = (x == 0) & (y == 0)
    return on_floats(ops.hypot, with_kink(x, at_zero), with_kink(y, at_zero))


def _from_parts(real: Tensor, imag: Tensor) -> Tensor:
    return traced(ops.from_parts(as_value(real), as_value(imag)))


def _require_numbers(*operands: Any) -> None:
    if common_dtype(*operands) is boolean:
        raise TypeError("this is not defined for bools: use ~ or ^, or cast them with ag.astype")


def _round_with(primitive: Primitive, x: Any) -> Tensor:
    return on_promoted(primitive, x) if own_dtype(x).is_inexact else as_tensor(x)


class _Identity(Op):
    """The type of `identity`, which refuses an int, as in NumPy's `identity(3)`.

    An op's body cannot tell a NumPy int from a tensor of rank 0. So a call on a scalar is checked here, and
    is never cached.
    """

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or kwargs or getattr(args[0], "ndim", 0) > 0:
            return super()._miss(*args, **kwargs)
        (x,) = args
        if isinstance(x, int | np.integer) and not isinstance(x, bool):
            cure = f"For a unit matrix write ag.eye({x}), and for a scalar ag.asarray({x})"
            raise located(TypeError(f"this is not NumPy's. {cure}"), "identity")
        return same_value(x)


def _identity_op(body: F) -> F:
    return cast(F, _Identity(body))


@_identity_op
def identity(x: ArrayLike, /) -> Tensor:
    """A new tensor with the value of `x`, which shares its memory. For NumPy's `identity`, use `eye`.

    Given a Variable, it takes a snapshot that later writes leave alone.

    Raises:
        TypeError: If `x` is an int of Python or NumPy, which in NumPy is the size of a unit matrix.

    Example:
        >>> v = ag.Variable([1, 2])
        >>> before = ag.identity(v)
        >>> v[0] = 9
        >>> before
        Tensor([1, 2], dtype=int64)
    """
    return same_value(x)


@named_op("identity")
def same_value(x: ArrayLike, /) -> Tensor:
    value = as_value(x)
    return traced(ops.reshape(value, shape=value.shape))


@op
def copy(x: ArrayLike, /) -> Tensor:
    """The value of `x`, in memory of its own."""
    return on_promoted(ops.copy, x)


@op
def to_device(x: ArrayLike, device: Device | str, /) -> Tensor:
    """The value of `x` on a device."""
    ask_for(find_device(device))
    return same_value(x)


@op
def stop_gradient(x: ArrayLike, /) -> Tensor:
    """The value of `x`, which differentiation treats as a constant.

    Example:
        >>> ag.grad(lambda x: x * ag.stop_gradient(x))(ag.asarray(3.0))
        Tensor(3., dtype=float32)
    """
    return on_promoted(ops.stop_gradient, x)


@op
def astype(
    x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: Device | str | None = None
) -> Tensor:
    """`x` converted to `dtype`.

    A float that becomes an integer is truncated towards 0 and saturates at the integer's limits, and NaN
    becomes 0. NumPy leaves the last two cases undefined.

    Args:
        x: The tensor to convert.
        dtype: The dtype of the result.
        copy: If False, and `x` has this dtype already, the result shares its memory.
        device: The device of the result.

    Raises:
        TypeError: If `x` is complex and `dtype` is an integer or a real float. Take `ag.real` first.

    Example:
        >>> ag.astype([-1.7, 300.0, ag.nan], ag.int8)
        Tensor([ -1, 127,   0], dtype=int8)
    """
    ask_for(device)
    chosen = as_dtype(dtype)
    return on_promoted(ops.copy, x) if copy and chosen is own_dtype(x) else as_tensor(x, chosen)


@ufunc
def add(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 + x2`. Integers wrap on overflow, and bools give their logical or.

    Example:
        >>> ag.add([1, 2], 10)
        Tensor([11, 12], dtype=int64)
    """
    if _is_mixed(x1, x2):
        return _complex_with_real(ops.add, x1, x2)
    return on_promoted(ops.bitwise_or if common_dtype(x1, x2) is boolean else ops.add, x1, x2)


@ufunc
def subtract(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 - x2`. As in NumPy, two bools are a TypeError.

    Example:
        >>> ag.subtract([1, 2], 10)
        Tensor([-9, -8], dtype=int64)
    """
    _require_numbers(x1, x2)
    return (_complex_with_real if _is_mixed(x1, x2) else on_promoted)(ops.subtract, x1, x2)


@ufunc
def multiply(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 * x2`. Integers wrap on overflow, and bools give their logical and.

    Example:
        >>> ag.multiply([1, 2], 10)
        Tensor([10, 20], dtype=int64)
    """
    if _is_mixed(x1, x2):
        return _complex_with_real(ops.multiply, x1, x2)
    return on_promoted(ops.bitwise_and if common_dtype(x1, x2) is boolean else ops.multiply, x1, x2)


@ufunc
def divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 / x2`. Integers give the default float, where NumPy gives float64.

    Example:
        >>> ag.divide([1, 2], 4)
        Tensor([0.25, 0.5 ], dtype=float32)
    """
    if _is_mixed(x1, x2) and own_dtype(x1).is_complex:
        return _complex_with_real(ops.divide, x1, x2)
    return on_floats(ops.divide, x1, x2)


@ufunc
def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 // x2`: the quotient, rounded down. An integer divided by 0 gives 0. Its gradient is 0.

    Example:
        >>> ag.floor_divide([7, -7], 2)
        Tensor([ 3, -4], dtype=int64)
    """
    return on_numbers(ops.floor_divide, x1, x2)


@ufunc
def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 % x2`, with the sign of `x2`. For integers, `x % 0` is 0.

    Example:
        >>> ag.remainder([7, -7], 3)
        Tensor([1, 2], dtype=int64)
    """
    return on_numbers(ops.remainder, x1, x2)


def _integer_power(x: Tensor, n: int) -> Tensor:
    if n < 0:
        return _integer_power(1 / x, -n)
    if n == 1:
        return x
    return _integer_power(x, n - 1) * x if n % 2 else _integer_power(x * x, n // 2)


@ufunc
def pow(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 ** x2`. It is NumPy's `power`.

    An integer raised to a tensor of negative integers is truncated towards 0, where NumPy raises. At a base
    of 0 the gradient is the true derivative, where that is finite.

    Raises:
        ValueError: If the base is an integer and the exponent is a negative Python int.

    Example:
        >>> ag.pow([2, 3], 2)
        Tensor([4, 9], dtype=int64)
    """
    dtype = common_dtype(x1, x2)
    if not dtype.is_inexact and is_int(x2) and fits(x2, -math.inf, -1):
        raise ValueError("an integer cannot be raised to a negative power: make the base a float")
    if isinstance(x1, Array) and dtype is not boolean:
        x = as_tensor(x1, dtype)
        if (
            dtype.is_complex
            and is_int(x2)
            and fits(x2, -MAX_UNROLLED_POWER, MAX_UNROLLED_POWER)
            and not fits(x2, 0, 0)
        ):
            return _integer_power(x, as_int(pinned(x2) if isinstance(x2, Weak) else x2, "the exponent"))
        if dtype.is_complex and equals(x2, 0.5):
            return sqrt(x)
        if equals(x2, 2):
            return x * x
        if equals(x2, 3):
            return x * x * x
        if dtype.is_float and equals(x2, -1):
            return 1 / x
        if dtype is f32 and equals(x2, -2):
            inverse = 1 / as_tensor(x, f64)  # Two roundings in float32 would cost more than an ulp.
            return as_tensor(inverse * inverse, f32)
        if dtype.is_float and equals(x2, 0.5):
            return where(x == -math.inf, math.inf, sqrt(x) + 0.0)  # pow differs from sqrt at -inf and -0.0
    return on_numbers(ops.power, x1, x2)


@op
def negative(x: ArrayLike, /) -> Tensor:
    """`-x`. As in NumPy, bools are a TypeError.

    Example:
        >>> ag.negative([1, -2])
        Tensor([-1,  2], dtype=int64)
    """
    _require_numbers(x)
    return on_promoted(ops.negative, x)


@op
def positive(x: ArrayLike, /) -> Tensor:
    """`+x`.

    Example:
        >>> ag.positive([1, -2])
        Tensor([ 1, -2], dtype=int64)
    """
    _require_numbers(x)
    return as_tensor(x)


@op
def abs(x: ArrayLike, /) -> Tensor:
    """The absolute value, which for a complex number is real. Its gradient at 0 is 0.

    Example:
        >>> ag.abs([1, -2])
        Tensor([1, 2], dtype=int64)
    """
    if own_dtype(x).is_complex:
        return hypotenuse(*complex_parts(x))
    return as_tensor(x) if own_dtype(x) is boolean else on_promoted(ops.absolute, x)


@op
def sign(x: ArrayLike, /) -> Tensor:
    """-1, 0 or 1 by the sign of `x`, and NaN for NaN. For real numbers its gradient is 0.

    A complex number gives `x / abs(x)`, or 0 at 0.

    Example:
        >>> ag.sign([-2, 0, 3])
        Tensor([-1,  0,  1], dtype=int64)
    """
    _require_numbers(x)
    if own_dtype(x).is_complex:
        size = stop_gradient(maximum(*map(abs, complex_parts(x))))  # Scale first, or abs(x) could overflow.
        scaled = as_tensor(x) / where(size == 0, 1, size)
        return where(size == 0, 0, scaled / where(size == 0, 1, abs(scaled)))
    return on_promoted(ops.sign, x)


@ufunc
def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The magnitude of `x1` with the sign of `x2`.

    Example:
        >>> ag.copysign([1.0, 2.0], [-5.0, 5.0])
        Tensor([-1.,  2.], dtype=float32)
    """
    return on_floats(ops.copysign, x1, x2)


@op
def square(x: ArrayLike, /) -> Tensor:
    """`x * x`.

    Example:
        >>> ag.square([2, -3])
        Tensor([4, 9], dtype=int64)
    """
    return on_numbers(ops.multiply, x, x)


@op
def reciprocal(x: ArrayLike, /) -> Tensor:
    """`1 / x`. Integers give the default float, where NumPy divides them as integers.

    Example:
        >>> ag.reciprocal([2, 4])
        Tensor([0.5 , 0.25], dtype=float32)
    """
    return 1 / as_inexact(x)


@op
def sqrt(x: ArrayLike, /) -> Tensor:
    """The square root, which is NaN for a negative real number. Its gradient at 0 is infinite.

    Example:
        >>> ag.sqrt([4.0, 9.0])
        Tensor([2., 3.], dtype=float32)
    """
    return on_floats(ops.sqrt, x)


@op
def rsqrt(x: ArrayLike, /) -> Tensor:
    """`1 / sqrt(x)`.

    Example:
        >>> ag.rsqrt([4.0, 16.0])
        Tensor([0.5 , 0.25], dtype=float32)
    """
    return 1 / sqrt(x)


@op
def floor(x: ArrayLike, /) -> Tensor:
    """`x` rounded down, in its own dtype. Its gradient is 0.

    Example:
        >>> ag.floor([1.5, -1.5])
        Tensor([ 1., -2.], dtype=float32)
    """
    return _round_with(ops.floor, x)


@op
def ceil(x: ArrayLike, /) -> Tensor:
    """`x` rounded up, in its own dtype. Its gradient is 0.

    Example:
        >>> ag.ceil([1.5, -1.5])
        Tensor([ 2., -1.], dtype=float32)
    """
    return _round_with(ops.ceil, x)


@op
def trunc(x: ArrayLike, /) -> Tensor:
    """`x` rounded towards 0, in its own dtype. Its gradient is 0.

    Example:
        >>> ag.trunc([1.5, -1.5])
        Tensor([ 1., -1.], dtype=float32)
    """
    return _round_with(ops.trunc, x)


@op
def round(x: ArrayLike, /, decimals: int = 0, out: Out = None) -> Tensor:
    """`x` rounded to some decimal places, with ties going to the even digit. Its gradient is 0.

    A negative `decimals` rounds to tens, hundreds and so on. The two parts of a complex number are rounded
    separately.

    Example:
        >>> ag.round([0.5, 1.5, 2.6])
        Tensor([0., 2., 3.], dtype=float32)
        >>> ag.round([1.234, 15.0], 1)
        Tensor([ 1.2, 15. ], dtype=float32)
    """
    dtype, places = own_dtype(x), as_int(decimals, "decimals")
    if dtype.is_complex:
        return _from_parts(*(round(part, places) for part in complex_parts(x)))
    if places == 0 or (places > 0 and not dtype.is_float):
        return _round_with(ops.rint, x)
    floats = stop_gradient(as_tensor(x, dtype if dtype.is_float else f64))
    scale = float(f"1e{places}".replace("-", ""))
    whole = round(floats * scale if places > 0 else floats / scale)
    if places > 0:  # A number that overflows when it is scaled has no such decimals.
        return where(abs(whole) < math.inf, whole / scale, floats)
    return as_tensor(where(whole == 0, whole, whole * scale), dtype)


@ufunc
def maximum(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The greater of each pair of elements, or NaN if either is. In a tie each gets half of the gradient.

    Example:
        >>> ag.maximum([1, 5], 3)
        Tensor([3, 5], dtype=int64)
    """
    return on_promoted(ops.maximum, x1, x2)


@ufunc
def minimum(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The lesser of each pair of elements, or NaN if either is. In a tie each gets half of the gradient.

    Example:
        >>> ag.minimum([1, 5], 3)
        Tensor([1, 3], dtype=int64)
    """
    return on_promoted(ops.minimum, x1, x2)


@op
def clip(x: ArrayLike, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Tensor:
    """`x`, limited to the range from `min` to `max`. A bound of None is no limit.

    It is `minimum(maximum(x, min), max)`, and promotes like that. So an element that is exactly at a bound
    gets half of the gradient, and the bound gets the other half.

    Example:
        >>> ag.clip([-5, 1, 5], 0, 3)
        Tensor([0, 1, 3], dtype=int64)
    """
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
    """`x1` where `condition` is true, and `x2` elsewhere. With only a condition, `nonzero(condition)`.

    Both `x1` and `x2` are computed, and differentiated. The one that is not chosen gets a gradient of 0,
    which becomes NaN if its own derivative is NaN or infinite there. To avoid that, make its input safe too:
    `where(x > 0, sqrt(where(x > 0, x, 1)), 0)`.

    Example:
        >>> x = ag.asarray([-1, 2, -3])
        >>> ag.where(x > 0, x, 0)
        Tensor([0, 2, 0], dtype=int64)
    """
    if x1 is None and x2 is None:
        return nonzero(condition)
    if x1 is None or x2 is None:
        raise ValueError("needs both x1 and x2, or neither")
    shape = common_shape(shape_of(condition), shape_of(x1), shape_of(x2))
    values = as_value(condition, boolean), *aligned(common_dtype(x1, x2), x1, x2)
    return traced(ops.select(*(ops.stretched(value, shape) for value in values)))
