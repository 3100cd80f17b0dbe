"""Type promotion, broadcasting and argument checks, for the bodies of ops.

IR primitives are strict: the operands of an elementwise one have one dtype and one shape. The functions here
convert what a user passes into that form. An operand is a tensor, a Python number, or a `Weak`: a Python
number whose value is supplied at run time. Those that return a `Value` or a `Tensor` emit IR, and so need a
trace.
"""

from __future__ import annotations

import operator
from typing import Any

from numpy.exceptions import AxisError

from agog.frontend.dispatch.padded import Padded, refusal
from agog.frontend.dispatch.weak import Weak, fits, is_int
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import traced, value_of
from agog.ir import Value, ops
from agog.ir.dtypes import BY_NAME, DType, boolean, f32, f64, i64
from agog.ir.sizes import is_size
from agog.ir.types import Shape, TensorType
from agog.runtime.context import context, settings

_KIND_ORDER = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}

REALS_ONLY = "this is not defined for complex numbers: take ag.real, ag.imag or ag.abs first"


def promote_types(a: DType, b: DType) -> DType:
    """The Array API's promotion table, extended: an integer or a bool with a float gives that float."""
    if a.is_inexact and b.is_inexact and (a.is_complex or b.is_complex):
        return promote_types(a.part, b.part).complex
    if a.is_half and b.is_half and a is not b:
        return f32
    if _KIND_ORDER[a.kind] != _KIND_ORDER[b.kind]:
        return max(a, b, key=lambda dtype: _KIND_ORDER[dtype.kind])
    if a.kind == b.kind:
        return a if a.bits >= b.bits else b
    signed, unsigned = (a, b) if a.kind == "i" else (b, a)
    return BY_NAME.get(f"int{max(signed.bits, 2 * unsigned.bits)}", f64)


def kind_order(dtype: DType) -> int:
    """The rank of a dtype's kind in promotion: bool, then integer, float and complex."""
    return _KIND_ORDER[dtype.kind]


def own_dtype(x: Any) -> DType:
    """The dtype that an operand has, or would have alone."""
    if isinstance(x, Array):
        return x.dtype
    if isinstance(x, complex) or (isinstance(x, Weak) and x.type.dtype.is_complex):
        return settings.default_float.complex
    if isinstance(x, Weak | int | float):
        return boolean if isinstance(x, bool) else i64 if is_int(x) else settings.default_float
    if isinstance(x, Padded):
        raise refusal("this operand")
    raise TypeError(f"expected a tensor, a NumPy array, a number or a list, not {type(x).__name__}")


def common_dtype(*operands: Any) -> DType:
    """The dtype to which the operands promote.

    Python numbers are weak: one counts only if it is of a higher kind than every tensor. So an int8 tensor
    with `1` gives int8, and with `1.0` the default float.
    """
    dtype = boolean
    for x in operands:
        if isinstance(x, Array):
            dtype = promote_types(dtype, x.dtype)
    for x in operands:
        dtype = with_number(dtype, own_dtype(x))
    return dtype


def with_number(dtype: DType, number: DType) -> DType:
    """The promotion of a dtype with a Python number, whose own dtype is `number`.

    A complex number keeps a float's precision: float64 with `1j` gives complex128.
    """
    if kind_order(number) <= kind_order(dtype):
        return dtype
    return dtype.complex if dtype.is_float else number


def floating(dtype: DType) -> DType:
    """The result dtype of a function of real numbers: integers and bools become the default float."""
    if dtype.is_complex:
        raise TypeError(REALS_ONLY)
    return inexact(dtype)


def inexact(dtype: DType) -> DType:
    """As `floating`, for a function that also takes complex numbers."""
    return dtype if dtype.is_inexact else settings.default_float


def as_value(x: Any, dtype: DType | None = None) -> Value:
    """An operand as an IR value, converted to `dtype` if one is given."""
    own = own_dtype(x)
    dtype = dtype or own
    if is_int(x) and dtype.is_integer and not fits(x, *dtype.limits):
        raise OverflowError(f"the Python integer {x} is out of bounds for {dtype}")
    if own.is_complex and dtype.kind not in "bc":
        raise TypeError(f"a cast from {own} to {dtype} would lose the imaginary part: use ag.real or ag.abs")
    if isinstance(x, Array | Weak):
        value = value_of(x if isinstance(x, Array) else x.tensor)
    elif isinstance(x, complex):
        value = ops.from_parts(as_value(x.real, f64), x.imag)
    elif is_size(x):
        value = ops.index_constant(x)
    elif dtype.is_inexact or isinstance(x, float):
        value = ops.constant(type=TensorType(dtype if dtype.is_inexact else f64, ()), value=float(x))
    else:
        value = ops.constant(type=TensorType(dtype, ()), value=bool(x) if dtype is boolean else int(x))
    return value if value.dtype is dtype else ops.convert(value, dtype=dtype)


def as_tensor(x: Any, dtype: DType | None = None) -> Tensor:
    """As `as_value`, but wrapped in a traced tensor, which has operators and methods."""
    return traced(as_value(x, dtype))


def as_floats(x: Any) -> Tensor:
    return as_tensor(x, floating(own_dtype(x)))


def as_wide_floats(x: Any) -> Tensor:
    """As `as_floats`, but float16 and bfloat16 become float32."""
    return as_tensor(x, floating(own_dtype(x)).wide)


def as_inexact(x: Any) -> Tensor:
    return as_tensor(x, inexact(own_dtype(x)))


def shape_of(x: Any) -> Shape:
    return x.shape if isinstance(x, Array) else x.type.shape if isinstance(x, Weak) else ()


def common_shape(*shapes: Shape) -> Shape:
    """The shape to which these all broadcast."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1 and result[axis] not in (1, size):
                raise ValueError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast")
            result[axis] = result[axis] if size == 1 else size
    return tuple(result)


def broadcast_value(value: Value, shape: Shape) -> Value:
    aligned = zip(reversed(value.shape), reversed(shape), strict=False)
    if len(value.shape) > len(shape) or any(old not in (1, new) for old, new in aligned):
        raise ValueError(f"cannot broadcast the shape {value.shape} to {shape}")
    return ops.stretched(value, shape)


def aligned(dtype: DType, *operands: Any) -> list[Value]:
    """The operands converted to `dtype` and broadcast to one shape, for an elementwise primitive."""
    shape = common_shape(*map(shape_of, operands))
    return [ops.stretched(as_value(x, dtype), shape) for x in operands]


def require_zero(number: Value, message: str, error: type[Exception] = ValueError) -> None:
    """Emit a check that raises ValueError or IndexError when the op runs, unless every element is 0.

    The element that fails takes the place of a `{}` in the message.
    """
    kind = {"is_value": True} if error is ValueError else {}
    named = f"{context.trace.scope.name}: {message}"
    ops.check_index(number, size=1, wraps=False, message=named, **kind)


def require(holds: Tensor | Value, message: str, error: type[Exception] = ValueError) -> None:
    """As `require_zero`, unless every one of these bools is true."""
    flags = holds if isinstance(holds, Value) else as_value(holds)
    require_zero(ops.convert(ops.invert(flags), dtype=i64), message, error)


def as_int(x: Any, what: str) -> int:
    if isinstance(x, bool) or not hasattr(x, "__index__"):
        raise TypeError(f"{what} must be an integer, not {x!r}")
    return x if is_size(x) else operator.index(x)


def as_items(x: Any) -> tuple[Any, ...]:
    """A list or a tuple as a tuple, and anything else as a tuple of one item."""
    return tuple(x) if isinstance(x, list | tuple) else (x,)


def as_shape(shape: Any) -> Shape:
    sizes = tuple([as_int(size, "a size") for size in as_items(shape)])
    if any(size < 0 for size in sizes):
        raise ValueError(f"a shape cannot have a negative size: {sizes}")
    return sizes


def as_axis(axis: Any, rank: int) -> int:
    if not -rank <= (axis := int(as_int(axis, "an axis"))) < rank:
        raise AxisError(f"axis {axis} is out of bounds for a tensor of rank {rank}")
    return int(axis % rank)


def as_axes(axes: Any, rank: int) -> Shape:
    """The axes as non-negative numbers, in the order given. None means all of them."""
    if axes is None:
        return tuple(range(rank))
    result = tuple([as_axis(axis, rank) for axis in as_items(axes)])
    if len(set(result)) != len(result):
        raise ValueError(f"an axis is repeated in {axes}")
    return result
