"""Elementwise ops whose results are exact or correctly rounded, and so the same on every target.

They are arithmetic, comparisons, bit operations, `select`, `convert`, the index check and the random-bit
generator. In a derivative rule, `g` is the gradient of the result `r`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from agog.ir import attributes as attr
from agog.ir import halves
from agog.ir.dtypes import DType, boolean, i64, u64
from agog.ir.errors import IRError, error_named, require
from agog.ir.graph import Operation, Value
from agog.ir.ops.creation import zeros_like
from agog.ir.primitive import Kind, Primitive, each
from agog.ir.types import TensorType

# Sets of dtypes, as strings of NumPy's kind codes.
FLOATS, INTEGERS, NUMBERS, BITS, ANY = "f", "iu", "iuf", "biu", "biuf"
COMPLEX = "c"  # None of the sets above has it.


def elementwise(
    name: str,
    arity: int,
    kinds: str,
    reference: Callable[..., Any],
    *rules: Callable[..., Value] | None,
    returns: DType | None = None,
    is_exact: bool = True,
    **traits: Any,
) -> Primitive:
    """Define `ag.<name>`, whose operands all have one type, with a dtype of one of these `kinds`.

    `reference` computes it in NumPy. `rules` has a derivative `rule(g, r, *operands)` for each operand, or is
    empty if there is no gradient. `returns` is the result's dtype, if that is not the operands'. Pass
    `is_exact=False` unless every target gives the reference's bits, since exact ops are constant-folded.
    """

    def infer(*types: TensorType) -> TensorType:
        if len(types) != arity or types.count(types[0]) != arity or types[0].dtype.kind not in kinds:
            raise IRError(f"needs {arity} operands of one type, of the kinds {kinds!r}")
        return types[0] if returns is None else TensorType(returns, types[0].shape)

    derivative = each(*rules) if rules else None
    multiplies = COMPLEX in kinds and any(rule not in (_same, _negated) for rule in rules)
    return Primitive(
        f"ag.{name}",
        Kind.ELEMENTWISE,
        infer,
        reference,
        derivative,
        is_exact,
        multiplies_complex=multiplies,
        **traits,
    )


def _same(g: Value, *_: Value) -> Value:
    return g


def _negated(g: Value, *_: Value) -> Value:
    return -g


def _flat(g: Value, *_: Value) -> Value:
    return zeros_like(g)


def _share(g: Value, loses: Value, ties: Value) -> Value:
    """The gradient of one operand of a maximum or minimum: all if it wins, and half if it ties."""
    return select(ties, g * 0.5, select(loses, 0, g))


def _extreme(beats: Any) -> Callable[[Any, Any], Any]:
    """NumPy leaves the sign of maximum(0.0, -0.0) to the machine. Here the second operand wins a tie."""
    return lambda x, y: np.where(beats(x, y) | (x != x), x, y)


copy = elementwise("copy", 1, ANY + COMPLEX, np.copy, _same, is_exact=False, accepts_halves=True)
add = elementwise("add", 2, NUMBERS + COMPLEX, np.add, _same, _same, is_partwise=True)
subtract = elementwise("subtract", 2, NUMBERS + COMPLEX, np.subtract, _same, _negated, is_partwise=True)
multiply = elementwise(
    "multiply", 2, NUMBERS + COMPLEX, np.multiply, lambda g, r, x, y: g * y, lambda g, r, x, y: g * x
)
divide = elementwise(
    "divide", 2, FLOATS + COMPLEX, np.divide, lambda g, r, x, y: g / y, lambda g, r, x, y: -(g / y * r)
)
floor_divide = elementwise("floor_divide", 2, NUMBERS, np.floor_divide, _flat, _flat)
remainder = elementwise(
    "remainder", 2, NUMBERS, np.remainder, _same, lambda g, r, x, y: -g * floor_divide(x, y)
)
negative = elementwise("negative", 1, NUMBERS + COMPLEX, np.negative, _negated, is_partwise=True)
sign = elementwise("sign", 1, NUMBERS, np.sign, _flat)
absolute = elementwise("abs", 1, NUMBERS, np.abs, lambda g, r, x: g * sign(x))
sqrt = elementwise("sqrt", 1, FLOATS + COMPLEX, np.sqrt, lambda g, r, x: g * 0.5 / r)
floor = elementwise("floor", 1, FLOATS, np.floor, _flat)
ceil = elementwise("ceil", 1, FLOATS, np.ceil, _flat)
trunc = elementwise("trunc", 1, FLOATS, np.trunc, _flat)
rint = elementwise("round", 1, FLOATS, np.rint, _flat)
copysign = elementwise("copysign", 2, FLOATS, np.copysign, lambda g, r, x, y: g * sign(x) * sign(r), _flat)
maximum = elementwise(
    "maximum",
    2,
    ANY,
    _extreme(np.greater),
    lambda g, r, x, y: _share(g, less(x, y), equal(x, y)),
    lambda g, r, x, y: _share(g, less(y, x), equal(x, y)),
)
minimum = elementwise(
    "minimum",
    2,
    ANY,
    _extreme(np.less),
    lambda g, r, x, y: _share(g, less(y, x), equal(x, y)),
    lambda g, r, x, y: _share(g, less(x, y), equal(x, y)),
)

equal: Primitive = elementwise("equal", 2, ANY + COMPLEX, np.equal, returns=boolean)
not_equal = elementwise("not_equal", 2, ANY + COMPLEX, np.not_equal, returns=boolean)
less: Primitive = elementwise("less", 2, ANY, np.less, returns=boolean)
less_equal = elementwise("less_equal", 2, ANY, np.less_equal, returns=boolean)

bitwise_and = elementwise("and", 2, BITS, np.bitwise_and)
bitwise_or = elementwise("or", 2, BITS, np.bitwise_or)
bitwise_xor = elementwise("xor", 2, BITS, np.bitwise_xor)
invert = elementwise("not", 1, BITS, np.invert)
shift_left = elementwise("shift_left", 2, INTEGERS, np.left_shift)
shift_right = elementwise("shift_right", 2, INTEGERS, np.right_shift)


def _select_type(condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
    require(x == y and condition == TensorType(boolean, x.shape), "needs bools and two values of one type")
    return x


# (condition, x, y): x where the condition holds, and y elsewhere.
select: Primitive = Primitive(
    "ag.select",
    Kind.ELEMENTWISE,
    _select_type,
    np.where,
    each(None, lambda g, r, c, x, y: select(c, g, 0), lambda g, r, c, x, y: select(c, 0, g)),
    is_exact=True,
    accepts_halves=True,
)


def _convert(x: Any, *, dtype: DType) -> Any:
    """As `astype`, but a float saturates at an integer's limits, and NaN becomes 0."""
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        x = x.real
    if dtype.is_half:
        return halves.nearest(x, dtype)
    if x.dtype.kind != "f" or not dtype.is_integer:
        return x.astype(dtype.dtype)
    low, high = dtype.limits
    inside = np.where((x > low) & (x < high + 1), x, 0).astype(dtype.dtype)
    return np.where(x >= high + 1, dtype.dtype.type(high), np.where(x <= low, dtype.dtype.type(low), inside))


# A cast. A float saturates at an integer's limits, and NaN becomes 0. A complex number gives its real part.
convert: Primitive = Primitive(
    "ag.convert",
    Kind.ELEMENTWISE,
    lambda x, *, dtype: TensorType(dtype, x.shape),
    _convert,
    each(lambda g, r, x, dtype: convert(g, dtype=x.dtype)),
    is_exact=True,
    is_linear=True,
    attributes={"dtype": attr.DTYPE},
    accepts_halves=True,
)


def _check_index_type(
    index: TensorType, *, size: int, wraps: bool, message: str, is_value: bool = False, raises: str = ""
) -> TensorType:
    require(index.dtype is i64 and size >= 0, "needs int64 indices and a size")
    return index


def _check_index(
    index: Any, *, size: int, wraps: bool, message: str, is_value: bool = False, raises: str = ""
) -> Any:
    outside = index[(index < (-size if wraps else 0)) | (index >= size)]
    if outside.size and raises:
        raise error_named(raises, message)
    if outside.size:
        raise (ValueError if is_value else IndexError)(message.replace("{}", str(outside[0])))
    return np.where(index < 0, index + size, index)


# Gives indices in [0, size), counting negative ones from the end if `wraps` is set. Any other index
# raises IndexError, or with `is_value` ValueError, with that index in place of the {} in the message. With
# `raises` it is the exception of that name, with the message as it stands.
check_index = Primitive(
    "ag.check_index",
    Kind.ELEMENTWISE,
    _check_index_type,
    _check_index,
    has_effect=True,
    attributes={
        "size": attr.INTEGER,
        "wraps": attr.BOOLEAN,
        "message": attr.STRING,
        "is_value": attr.optional(attr.BOOLEAN),
        "raises": attr.optional(attr.STRING),
    },
)


def error_class(check: Operation) -> type[BaseException]:
    """What an `ag.check_index` raises if it fails."""
    default = "ValueError" if check.attrs.get("is_value") else "IndexError"
    return type(error_named(check.attrs.get("raises", default), ""))


_THREEFRY_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_THREEFRY_PARITY = 0x1BD11BDA
_Word = TypeVar("_Word", bound=Any)


def threefry_rounds(k0: Any, k1: Any, x0: _Word, x1: _Word) -> tuple[_Word, _Word]:
    """The cipher, on the halves of a key and a counter: any uint32 values that have Python's operators."""
    keys = k0, k1, k0 ^ k1 ^ _THREEFRY_PARITY
    x0, x1 = x0 + k0, x1 + k1
    for group in range(1, 6):
        for rotation in _THREEFRY_ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = (x1 << rotation | x1 >> 32 - rotation) ^ x0
        x0, x1 = x0 + keys[group % 3], x1 + (keys[(group + 1) % 3] + group)
    return x0, x1


def _threefry_type(key: TensorType, counter: TensorType) -> TensorType:
    require(key == counter and key.dtype is u64, "needs two uint64 operands of one shape")
    return key


def _threefry(key: Any, counter: Any) -> Any:
    words: list[Any] = [np.asarray(x >> shift).astype(np.uint32) for x in (key, counter) for shift in (0, 32)]
    x0, x1 = threefry_rounds(*words)
    return x1.astype(np.uint64) << 32 | x0


# Threefry-2x32-20 (Salmon et al., 2011): 64 random bits from a uint64 key and counter, low words first.
threefry = Primitive("ag.threefry", Kind.ELEMENTWISE, _threefry_type, _threefry, is_exact=True)


# (key, counter, flag): `threefry` where the flag is true, and elsewhere 0. It is fast if few are true.
threefry_if = Primitive(
    "ag.threefry_if",
    Kind.ELEMENTWISE,
    lambda key, counter, flag: _select_type(flag, _threefry_type(key, counter), key),
    lambda key, counter, flag: _threefry(key, counter) * flag,
    is_exact=True,
)
