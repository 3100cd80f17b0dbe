"""The code of each elementwise primitive, on one element or one vector of them, for every target.

`RULES` maps a primitive to a function from builder Values to a Value. A new elementwise op adds a row.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

from agog.backend import math
from agog.backend.builder import Value
from agog.backend.math import gamma, logarithm
from agog.ir import ops
from agog.ir.dtypes import DType, f32, f64, u32, u64
from agog.ir.primitive import Primitive


def _sign(x: Value) -> Value:
    if x.dtype.is_float:
        return (x > 0).select(1, (x < 0).select(-1, (x == 0).select(0, x)))
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _extreme(plain: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """Make `Value.maximum` or `Value.minimum` give NaN if either operand is NaN."""

    def rule(x: Value, y: Value) -> Value:
        if not x.dtype.is_float:
            return plain(x, y)
        if x.lanes == y.lanes == 1:  # LLVM makes the other form a branch on the data, which is mispredicted.
            return plain(x, (x != x).select(x, y))
        return (x != x).select(x, plain(x, y))

    return rule


def _quotient(x: Value, y: Value) -> Value:
    """`x // y`, truncated. No CPU has a vector instruction for it, so it divides in floats that are exact."""
    x, y = x.unify(y)
    if x.lanes == 1 or not x.k.machine.has_simd:
        return x // y
    wide = f32 if x.dtype.bits <= 16 else f64
    a, b = x.astype(wide), y.astype(wide)
    if x.dtype.bits < 64:
        return (a / b).astype(x.dtype)
    quotient = x.k.local(x.dtype, (a / b).astype(x.dtype), x.lanes)
    with x.k.when((abs(a).maximum(abs(b)) >= 2.0**52).any(), likely=False):
        quotient.value = x // y
    result: Value = quotient.value
    return result


def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Python's `divmod`. An integer divided by zero gives (0, 0)."""
    if x.dtype.is_float:
        rest = math.fmod(x, y)
        quotient = (x - rest) / y
    else:
        negates = y == -1 if x.dtype.kind == "i" else y != y
        divisor = ((y == 0) | negates).select(1, y)  # The hardware traps on 0, and on INT_MIN / -1.
        truncated = _quotient(x, divisor)
        quotient, rest = (y == 0).select(0, negates.select(-x, truncated)), x - truncated * divisor
    overshot = (rest != 0) & ((rest < 0) ^ (y < 0))
    quotient, rest = overshot.select(quotient - 1, quotient), overshot.select(rest + y, rest)
    if not x.dtype.is_float:
        return quotient, rest
    whole = quotient.floor()  # The quotient is whole but for rounding.
    whole = (quotient - whole > 0.5).select(whole + 1, whole)
    whole = (quotient == 0).select(whole.copysign(x / y), whole)
    return (y == 0).select(x / y, whole), (rest == 0).select(rest.copysign(y), rest)


def _power(x: Value, y: Value) -> Value:
    if x.dtype.is_float:
        return math.pow(x, y)
    k, (x, y) = x.k, x.unify(y)
    result, square = k.local(x.dtype, 1, x.lanes), k.local(x.dtype, x, x.lanes)
    bits = k.local(x.dtype, (y < 0).select(y & 1, y), x.lanes)
    with k.repeat() as loop:
        loop.leave_if(~(bits.value != 0).any())
        result.value = (bits.value & 1 != 0).select(result.value * square.value, result.value)
        square.value *= square.value
        bits.value >>= 1
    return ((y < 0) & (abs(x) != 1)).select(0, result.value)


def _shift(move: Callable[[Value, Value], Value], x: Value, by: Value) -> Value:
    """A shift that gives 0 for a count that is negative, or is the width or more.

    Without the mask, LLVM drops the test on a GPU, where a shift heeds only 32 bits of the count.
    """
    return (by.as_bits("uint") >= x.dtype.bits).select(0, move(x, by & x.dtype.bits - 1))


def _shift_right(x: Value, by: Value) -> Value:
    if x.dtype.kind == "i":
        return x >> by.as_bits("uint").minimum(x.dtype.bits - 1).as_bits()
    return _shift(operator.rshift, x, by)


def _convert(x: Value, *, dtype: DType) -> Value:
    """`astype`, except that a float that becomes an integer saturates, and NaN gives 0."""
    if not (x.dtype.is_float and dtype.is_integer):
        return x.astype(dtype)
    x, (low, high) = x.astype(f32) if x.dtype.is_half else x, dtype.limits
    inside = ((x > low) & (x < high + 1)).select(x, 0).astype(dtype)
    return (x >= high + 1).select(high, (x <= low).select(low, inside))


def _threefry(key: Value, counter: Value) -> Value:
    words = ((word >> shift).astype(u32) for word in (key, counter) for shift in (0, 32))
    x0, x1 = ops.threefry_rounds(*words)
    return x1.astype(u64) << 32 | x0.astype(u64)


def _threefry_if(key: Value, counter: Value, flag: Value) -> Value:
    bits = key.k.local(u64, 0, max(key.lanes, counter.lanes, flag.lanes))
    with key.k.when(flag.any(), likely=False):
        bits.value = flag.select(_threefry(key, counter), 0)
    found: Value = bits.value
    return found


def _special(*operands: Value, name: str, orders: tuple[int, ...]) -> Value:
    from agog.backend.math.special import emit_special

    return emit_special(RULES, operands, name, orders)


RULES: dict[Primitive, Callable[..., Value]] = {
    ops.copy: lambda x: x,
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.divide: operator.truediv,
    ops.floor_divide: lambda x, y: _divmod(x, y)[0],
    ops.remainder: lambda x, y: _divmod(x, y)[1],
    ops.power: _power,
    ops.negative: operator.neg,
    ops.sign: _sign,
    ops.absolute: abs,
    ops.sqrt: Value.sqrt,
    ops.floor: Value.floor,
    ops.ceil: Value.ceil,
    ops.trunc: Value.trunc,
    ops.rint: Value.rint,
    ops.copysign: Value.copysign,
    ops.maximum: _extreme(Value.maximum),
    ops.minimum: _extreme(Value.minimum),
    ops.equal: operator.eq,
    ops.not_equal: operator.ne,
    ops.less: operator.lt,
    ops.less_equal: operator.le,
    ops.bitwise_and: operator.and_,
    ops.bitwise_or: operator.or_,
    ops.bitwise_xor: operator.xor,
    ops.invert: operator.invert,
    ops.shift_left: lambda x, by: _shift(operator.lshift, x, by),
    ops.shift_right: _shift_right,
    ops.select: Value.select,
    ops.convert: _convert,
    ops.threefry: _threefry,
    ops.threefry_if: _threefry_if,
    ops.exp: math.exp,
    ops.exp2: math.exp2,
    ops.expm1: math.expm1,
    ops.log: math.log,
    ops.log1p: math.log1p,
    ops.log2: math.log2,
    ops.log10: math.log10,
    ops.sin: math.sin,
    ops.cos: math.cos,
    ops.tan: math.tan,
    ops.asin: math.asin,
    ops.acos: math.acos,
    ops.atan: math.atan,
    ops.atan2: math.atan2,
    ops.sinh: math.sinh,
    ops.cosh: math.cosh,
    ops.tanh: math.tanh,
    ops.gate_tanh: math.tanh,
    ops.asinh: math.asinh,
    ops.acosh: math.acosh,
    ops.atanh: math.atanh,
    ops.erf: math.erf,
    ops.erfc: math.erfc,
    ops.lgamma: gamma.lgamma,
    ops.digamma: gamma.digamma,
    ops.polygamma: gamma.polygamma,
    ops.gamma_kernel: logarithm.gamma_kernel,
    ops.hypot: math.hypot,
    ops.special: _special,
}


def scattered(how: str | None, old: Callable[[], Value], update: Value) -> Value:
    """What a scatter stores: the update, or that combined with the old element by the primitive `how`."""
    return update if how in (None, "set") else RULES[getattr(ops, how)](old(), update)
