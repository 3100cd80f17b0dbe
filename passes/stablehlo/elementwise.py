"""StableHLO rules for the exact elementwise ops: arithmetic, comparisons, bits and casts."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from agog.ir import ops
from agog.ir.dtypes import DType, boolean, named, u32, u64
from agog.passes.stablehlo.builder import HloValue, Rules, apply, count, emit


def is_nan(x: HloValue) -> HloValue:
    return x.differs(x)


def copysign(x: HloValue, sign: HloValue) -> HloValue:
    return (sign.bitcast(named(f"int{x.dtype.bits}")) < 0).select(-(size := abs(x)), size)


def _sign(x: HloValue) -> HloValue:
    if x.dtype.kind == "u":
        return x.differs(0).astype(x.dtype)
    return x.equals(0).select(0, apply("sign", x))  # StableHLO keeps the sign of a zero.


def _extreme(
    name: str, beats: Callable[[HloValue, HloValue], HloValue], x: HloValue, y: HloValue
) -> HloValue:
    """StableHLO puts -0.0 below 0.0. In agog they tie, and the second operand wins."""
    return (beats(x, y) | is_nan(x)).select(x, y) if x.dtype.is_float else apply(name, x, y)


def _overshoots(rest: HloValue, y: HloValue) -> HloValue:
    """Whether rounding the quotient towards zero has rounded it up."""
    return rest.differs(0) & ((rest < 0) ^ (y < 0))


def _safe_divisor(y: HloValue) -> HloValue:
    """1 in place of 0 and -1, by which an integer division may be undefined."""
    return (y.equals(0) | y.equals(-1) if y.dtype.kind == "i" else y.equals(0)).select(1, y)


def _floor_divide(x: HloValue, y: HloValue) -> HloValue:
    if x.dtype.is_float:
        rest, plain = x % y, x / y
        quotient = (x - rest) / y
        quotient = _overshoots(rest, y).select(quotient - 1, quotient)
        whole = apply("floor", quotient)  # The quotient is whole but for rounding.
        whole = (quotient - whole > 0.5).select(whole + 1, whole)
        return y.equals(0).select(plain, quotient.equals(0).select(copysign(whole, plain), whole))
    divisor = _safe_divisor(y)
    quotient = x / divisor
    if x.dtype.kind == "i":
        quotient = y.equals(-1).select(-x, _overshoots(x % divisor, y).select(quotient - 1, quotient))
    return y.equals(0).select(0, quotient)


def _remainder(x: HloValue, y: HloValue) -> HloValue:
    rest = x % (y if x.dtype.is_float else _safe_divisor(y))
    if x.dtype.kind != "u":
        rest = _overshoots(rest, y).select(rest + y, rest)
    return copysign(rest, y) if x.dtype.is_float else rest


def _power(x: HloValue, y: HloValue) -> HloValue:
    if x.dtype.is_float:
        return apply("power", x, y)

    def step(_: HloValue, result: HloValue, square: HloValue, bits: HloValue) -> list[HloValue]:
        return [(bits & 1).differs(0).select(result * square, result), square * square, bits >> 1]

    length = x.dtype.bits if y.known is None else y.known.bit_length()
    result, _, _ = count(length, step, [x.like(1), x, y])
    # A negative exponent truncates, which leaves something only of the bases 1 and -1.
    return ((y < 0) & abs(x).differs(1)).select(0, result) if x.dtype.kind == "i" else result


def _shift(shift: Callable[[HloValue, HloValue], HloValue], x: HloValue, by: HloValue) -> HloValue:
    is_inside = (by >= 0) & (by < x.dtype.bits)
    shifted = shift(x, is_inside.select(by, x.dtype.bits - 1))
    return shifted if shift is operator.rshift and x.dtype.kind == "i" else is_inside.select(shifted, 0)


def _convert(x: HloValue, *, dtype: DType) -> HloValue:
    x = x.astype(x.dtype.wide)
    if dtype is boolean:
        return x.differs(0)
    if not (x.dtype.is_float and dtype.is_integer):
        return x.astype(dtype)
    low, high = dtype.limits
    inside = ((x > low) & (x < float(high + 1))).select(x, 0).astype(dtype)
    return (x >= float(high + 1)).select(high, (x <= low).select(low, inside))


def _threefry(key: HloValue, counter: HloValue) -> HloValue:
    words = ((half & 0xFFFFFFFF).astype(u32) for x in (key, counter) for half in (x, x >> 32))
    x0, x1 = ops.threefry_rounds(*words)
    return x1.astype(u64) << 32 | x0.astype(u64)


RULES: Rules = {
    ops.copy: lambda x: x,
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.divide: operator.truediv,
    ops.floor_divide: _floor_divide,
    ops.remainder: _remainder,
    ops.power: _power,
    ops.negative: operator.neg,
    ops.sign: _sign,
    ops.absolute: lambda x: x if x.dtype.kind == "u" else abs(x),
    ops.sqrt: partial(apply, "sqrt"),
    ops.floor: partial(apply, "floor"),
    ops.ceil: partial(apply, "ceil"),
    ops.trunc: lambda x: (x < 0).select(apply("ceil", x), apply("floor", x)),
    ops.rint: partial(apply, "round_nearest_even"),
    ops.copysign: copysign,
    ops.maximum: partial(_extreme, "maximum", operator.gt),
    ops.minimum: partial(_extreme, "minimum", operator.lt),
    ops.equal: HloValue.equals,
    ops.not_equal: HloValue.differs,
    ops.less: operator.lt,
    ops.less_equal: operator.le,
    ops.bitwise_and: operator.and_,
    ops.bitwise_or: operator.or_,
    ops.bitwise_xor: operator.xor,
    ops.invert: operator.invert,
    ops.shift_left: partial(_shift, operator.lshift),
    ops.shift_right: partial(_shift, operator.rshift),
    ops.select: HloValue.select,
    ops.convert: _convert,
    ops.threefry: _threefry,
    ops.threefry_if: lambda key, counter, flag: _threefry(key, counter) * flag.astype(u64),
    ops.from_parts: lambda x, y: emit("complex", [x, y], x.type._replace(dtype=x.dtype.complex)),
    ops.real_part: lambda z: emit("real", [z], z.type._replace(dtype=z.dtype.part)),
    ops.imag_part: lambda z: emit("imag", [z], z.type._replace(dtype=z.dtype.part)),
}
