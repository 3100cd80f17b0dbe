"""Conversions to and from float16 and bfloat16 ("halves"). A Value holds a half's 16 bits as an integer.

Every conversion goes through float32. For one that the machine has no instruction for, LLVM would call a
library function, and end the process on not finding it. So those are written out in integer arithmetic.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from agog.backend.builder.layout import register_type, vector_type
from agog.backend.builder.text import Raw
from agog.ir.dtypes import DType, bf16, f16, f32, f64, i32, u16

if TYPE_CHECKING:
    from agog.backend.builder.values import Value

_INFINITY = 0x7F80_0000
_QUIET = 0x0040_0000
_REBIAS = (127 - 15) << 23


def convert(x: Value, dtype: DType) -> Value:
    """`x` as `dtype`, where either is a half. A result is rounded once, to nearest with ties to even."""
    if x.dtype.is_half:
        return _widen(x).astype(dtype)
    single = _to_odd_float32(x, dtype)
    if x.k.machine.can_convert(dtype):
        narrow = x.k.ir.cast("fptrunc", _fenced(single).raw, _native_type(dtype, x.lanes))
        return _value(x, x.k.ir.cast("bitcast", narrow, register_type(dtype, x.lanes)), dtype)
    return (_float16_bits(single) if dtype is f16 else _bfloat16_bits(single)).astype(u16).bitcast(dtype)


def _native_type(dtype: DType, lanes: int) -> str:
    return vector_type("half" if dtype is f16 else "bfloat", lanes)


def _value(like: Value, raw: Raw, dtype: DType) -> Value:
    return type(like)(like.k, raw, dtype, like.lanes)


def _fenced(x: Value) -> Value:
    """Stop LLVM from merging conversions into arithmetic on halves, which would be a library call."""
    return x.like(x.k.intrinsic("arithmetic.fence", x.raw.type, [x.raw], [x.raw.type]))


def _widen(x: Value) -> Value:
    if x.dtype is f16 and x.k.machine.can_convert(f16):
        narrow = x.k.ir.cast("bitcast", x.raw, _native_type(f16, x.lanes))
        wide = x.k.ir.cast("fpext", narrow, register_type(f32, x.lanes))
        return _fenced(_value(x, wide, f32))
    bits = x.bitcast(u16).astype(i32)
    if x.dtype is bf16:
        return (bits << 16).bitcast(f32)
    size = bits & 0x7FFF
    subnormal = (size.astype(f32) * 2.0**-24).as_bits()
    special = size << 13 | (size > 0x7C00).select(size.constant(_INFINITY | _QUIET), _INFINITY)
    magnitude = (size < 0x400).select(subnormal, (size < 0x7C00).select((size << 13) + _REBIAS, special))
    return (magnitude | (bits & 0x8000) << 16).bitcast(f32)


def _to_odd_float32(x: Value, half: DType) -> Value:
    """`x` as a float32, by rounding to odd, so that rounding that to a half gives what one rounding would."""
    if x.dtype is f32 or x.dtype.bits <= 16 or (x.dtype.is_integer and half is f16):
        return x.astype(f32)  # An integer that float32 cannot hold is infinite in float16.
    wide = x.astype(f64)
    if x.dtype.is_integer and x.dtype.bits == 64:
        odd = (x >> 11 | (x & 0x7FF != 0).astype(x.dtype)) << 11
        wide = (abs(wide) < 2.0**53).select(wide, odd.astype(f64))
    single = wide.astype(f32)
    back = single.astype(f64)
    toward_zero = single.as_bits() - (abs(back) > abs(wide)).astype(i32)
    return (toward_zero | (back != wide).astype(i32)).bitcast(f32)


def _bfloat16_bits(x: Value) -> Value:
    bits = x.as_bits("uint")
    return (x != x).select(bits | _QUIET, bits + 0x7FFF + (bits >> 16 & 1)) >> 16


def _float16_bits(x: Value) -> Value:
    magnitude = abs(x)
    size = magnitude.as_bits()
    normal = (size - _REBIAS + 0xFFF + (size >> 13 & 1)) >> 13
    # The last place of a float32 near 0.5 is float16's least subnormal, so this sum does the rounding.
    subnormal = (magnitude + 0.5).as_bits() - 0x3F00_0000
    finite = (magnitude < 2.0**-14).select(subnormal, normal.minimum(0x7C00))
    return (x != x).select(size >> 13 & 0x3FF | 0x7E00, finite) | (x.as_bits() >> 16 & 0x8000)
