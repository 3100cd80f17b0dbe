"""Elementwise arithmetic, rounding, comparisons, logic and casts.

Most ops here promote and broadcast their operands, and emit one primitive. Tensors' operators call them
(dispatch/operators.py).
"""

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

MAX_UNROLLED_POWER = 16  # Up to this exponent a complex power is a product, so that 1j ** 2 is exactly -1.


def _apply(primitive: Primitive, *operands: Any) -> Tensor:
    """Emit a primitive on the operands, promoted and broadcast."""
    return traced(primitive(*aligned(common_dtype(*operands), *operands)))


def on_floats(primitive: Primitive, *operands: Any) -> Tensor:
    """As `_apply`, but integers and bools become the default float."""
    return traced(primitive(*aligned(inexact(common_dtype(*operands)), *operands)))


def _on_numbers(primitive: Primitive, *operands: Any) -> Tensor:
    """As `_apply`, but bools become int8, as in NumPy."""
    dtype = common_dtype(*operands)
    return traced(primitive(*aligned(i8 if dtype is boolean else dtype, *operands)))


def _on_bools(primitive: Primitive, *operands: Any) -> Tensor:
    return traced(primitive(*aligned(boolean, *operands)))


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


def _round_with(primitive: Primitive, x: Any) -> Tensor:
    return _apply(primitive, x) if own_dtype(x).is_inexact else as_tensor(x)


@op
def identity(x: ArrayLike, /) -> Tensor:
    """A new tensor with the value of `x`, which shares its memory. Unlike NumPy's, this is not `eye`.

    Given a Variable, it takes a snapshot that later writes leave alone.

    Example:
        >>> v = ag.Variable([1, 2])
        >>> before = ag.identity(v)
        >>> v[0] = 9
        >>> before
        Tensor([1, 2], dtype=int64)
    """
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
    """The value of `x`, which differentiation treats as a constant.

    Example:
        >>> ag.grad(lambda x: x * ag.stop_gradient(x))(ag.asarray(3.0))
        Tensor(3., dtype=float32)
    """
    return _apply(ops.stop_gradient, x)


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
    return _apply(ops.copy, x) if copy and chosen is own_dtype(x) else as_tensor(x, chosen)


@op
def add(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 + x2`. Integers wrap on overflow, and bools give their logical or.

    Example:
        >>> ag.add([1, 2], 10)
        Tensor([11, 12], dtype=int64)
    """
    if _is_mixed(x1, x2):
        return _complex_with_real(ops.add, x1, x2)
    return _apply(ops.bitwise_or if common_dtype(x1, x2) is boolean else ops.add, x1, x2)


@op
def subtract(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 - x2`. As in NumPy, two bools are a TypeError.

    Example:
        >>> ag.subtract([1, 2], 10)
        Tensor([-9, -8], dtype=int64)
    """
    _require_numbers(x1, x2)
    return (_complex_with_real if _is_mixed(x1, x2) else _apply)(ops.subtract, x1, x2)


@op
def multiply(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 * x2`. Integers wrap on overflow, and bools give their logical and.

    Example:
        >>> ag.multiply([1, 2], 10)
        Tensor([10, 20], dtype=int64)
    """
    if _is_mixed(x1, x2):
        return _complex_with_real(ops.multiply, x1, x2)
    return _apply(ops.bitwise_and if common_dtype(x1, x2) is boolean else ops.multiply, x1, x2)


@op
def divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 / x2`. Integers give the default float, where NumPy gives float64.

    Example:
        >>> ag.divide([1, 2], 4)
        Tensor([0.25, 0.5 ], dtype=float32)
    """
    if _is_mixed(x1, x2) and own_dtype(x1).is_complex:
        return _complex_with_real(ops.divide, x1, x2)
    return on_floats(ops.divide, x1, x2)


@op
def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 // x2`: the quotient, rounded down. An integer divided by 0 gives 0. Its gradient is 0.

    Example:
        >>> ag.floor_divide([7, -7], 2)
        Tensor([ 3, -4], dtype=int64)
    """
    return _on_numbers(ops.floor_divide, x1, x2)


@op
def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 % x2`, with the sign of `x2`. For integers, `x % 0` is 0.

    Example:
        >>> ag.remainder([7, -7], 3)
        Tensor([1, 2], dtype=int64)
    """
    return _on_numbers(ops.remainder, x1, x2)


def _integer_power(x: Tensor, n: int) -> Tensor:
    if n < 0:
        return _integer_power(1 / x, -n)
    if n == 1:
        return x
    return _integer_power(x, n - 1) * x if n % 2 else _integer_power(x * x, n // 2)


@op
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
        if dtype.is_float and equals(x2, 0.5):
            return where(x == -math.inf, math.inf, sqrt(x) + 0.0)  # pow differs from sqrt at -inf and -0.0
    return _on_numbers(ops.power, x1, x2)


@op
def negative(x: ArrayLike, /) -> Tensor:
    """`-x`. As in NumPy, bools are a TypeError.

    Example:
        >>> ag.negative([1, -2])
        Tensor([-1,  2], dtype=int64)
    """
    _require_numbers(x)
    return _apply(ops.negative, x)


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
        return on_floats(ops.hypot, *_parts(x))
    return as_tensor(x) if own_dtype(x) is boolean else _apply(ops.absolute, x)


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
        size = stop_gradient(maximum(*map(abs, _parts(x))))  # Scale first, or abs(x) could overflow.
        scaled = as_tensor(x) / where(size == 0, 1, size)
        return where(size == 0, 0, scaled / where(size == 0, 1, abs(scaled)))
    return _apply(ops.sign, x)


@op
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
    return _on_numbers(ops.multiply, x, x)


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
def round(x: ArrayLike, /) -> Tensor:
    """`x` rounded to the nearest whole number, with ties going to the even one. Its gradient is 0.

    It takes no `decimals`, unlike NumPy's. The two parts of a complex number are rounded separately.

    Example:
        >>> ag.round([0.5, 1.5, 2.7])
        Tensor([0., 2., 3.], dtype=float32)
    """
    if own_dtype(x).is_complex:
        return _from_parts(*map(round, _parts(x)))
    return _round_with(ops.rint, x)


@op
def maximum(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The greater of each pair of elements, or NaN if either is. In a tie each gets half of the gradient.

    Example:
        >>> ag.maximum([1, 5], 3)
        Tensor([3, 5], dtype=int64)
    """
    return _apply(ops.maximum, x1, x2)


@op
def minimum(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The lesser of each pair of elements, or NaN if either is. In a tie each gets half of the gradient.

    Example:
        >>> ag.minimum([1, 5], 3)
        Tensor([1, 3], dtype=int64)
    """
    return _apply(ops.minimum, x1, x2)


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


@op
def equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 == x2`.

    Example:
        >>> ag.equal([1, 2, 3], 2)
        Tensor([False,  True, False], dtype=bool)
    """
    return _compare(ops.equal, x1, x2)


@op
def not_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 != x2`.

    Example:
        >>> ag.not_equal([1, 2, 3], 2)
        Tensor([ True, False,  True], dtype=bool)
    """
    return _compare(ops.not_equal, x1, x2)


@op
def less(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 < x2`.

    Example:
        >>> ag.less([1, 2, 3], 2)
        Tensor([ True, False, False], dtype=bool)
    """
    return _compare(ops.less, x1, x2)


@op
def less_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 <= x2`.

    Example:
        >>> ag.less_equal([1, 2, 3], 2)
        Tensor([ True,  True, False], dtype=bool)
    """
    return _compare(ops.less_equal, x1, x2)


@op
def greater(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 > x2`.

    Example:
        >>> ag.greater([1, 2, 3], 2)
        Tensor([False, False,  True], dtype=bool)
    """
    return _compare_swapped(ops.less, x1, x2)


@op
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
    return _apply(ops.not_equal, x, x)


@op
def isinf(x: ArrayLike, /) -> Tensor:
    """Whether each element is infinite. A complex number is if either of its parts is.

    Example:
        >>> ag.isinf([1.0, ag.inf, ag.nan])
        Tensor([False,  True, False], dtype=bool)
    """
    if own_dtype(x).is_complex:
        return logical_or(*map(isinf, _parts(x)))
    return abs(as_floats(x)) == math.inf


@op
def isfinite(x: ArrayLike, /) -> Tensor:
    """Whether each element is neither NaN nor an infinity.

    Example:
        >>> ag.isfinite([1.0, ag.inf, ag.nan])
        Tensor([ True, False, False], dtype=bool)
    """
    if own_dtype(x).is_complex:
        return logical_and(*map(isfinite, _parts(x)))
    return abs(as_floats(x)) < math.inf


@op
def signbit(x: ArrayLike, /) -> Tensor:
    """Whether the sign bit is set, as it is for -0.0.

    Example:
        >>> ag.signbit([1.0, -0.0, -1.0])
        Tensor([False,  True,  True], dtype=bool)
    """
    return copysign(1.0, as_floats(x)) < 0


@op
def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether both elements are true. Any number but 0 counts as true.

    Example:
        >>> ag.logical_and([True, True, False], [True, False, False])
        Tensor([ True, False, False], dtype=bool)
    """
    return _on_bools(ops.bitwise_and, x1, x2)


@op
def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether either element is true. Any number but 0 counts as true.

    Example:
        >>> ag.logical_or([True, True, False], [True, False, False])
        Tensor([ True,  True, False], dtype=bool)
    """
    return _on_bools(ops.bitwise_or, x1, x2)


@op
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


@op
def bitwise_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 & x2`, of integers or bools.

    Example:
        >>> ag.bitwise_and([5, 6], 3)
        Tensor([1, 2], dtype=int64)
    """
    _require_bits(x1, x2)
    return _apply(ops.bitwise_and, x1, x2)


@op
def bitwise_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 | x2`, of integers or bools.

    Example:
        >>> ag.bitwise_or([5, 6], 3)
        Tensor([7, 7], dtype=int64)
    """
    _require_bits(x1, x2)
    return _apply(ops.bitwise_or, x1, x2)


@op
def bitwise_xor(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 ^ x2`, of integers or bools.

    Example:
        >>> ag.bitwise_xor([5, 6], 3)
        Tensor([6, 5], dtype=int64)
    """
    _require_bits(x1, x2)
    return _apply(ops.bitwise_xor, x1, x2)


@op
def bitwise_invert(x: ArrayLike, /) -> Tensor:
    """`~x`, of integers or bools. It is NumPy's `invert`.

    Example:
        >>> ag.bitwise_invert([0, 5])
        Tensor([-1, -6], dtype=int64)
    """
    _require_bits(x)
    return _apply(ops.invert, x)


@op
def bitwise_left_shift(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 << x2`. A shift by the dtype's number of bits, or more, gives 0.

    Example:
        >>> ag.bitwise_left_shift([1, 3], 2)
        Tensor([ 4, 12], dtype=int64)
    """
    _require_bits(x1, x2)
    return _on_numbers(ops.shift_left, x1, x2)


@op
def bitwise_right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 >> x2`. A shift by the dtype's number of bits, or more, gives 0, or -1 for a negative number.

    Example:
        >>> ag.bitwise_right_shift([12, -12], 2)
        Tensor([ 3, -3], dtype=int64)
    """
    _require_bits(x1, x2)
    return _on_numbers(ops.shift_right, x1, x2)
