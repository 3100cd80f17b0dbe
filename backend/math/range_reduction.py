"""Argument reduction for sin, cos and tan: x = n π/2 + r with |r| about π/4 at most, for any x."""

from __future__ import annotations

import ctypes
import math

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.backend.math.double_float import Pair
from agog.backend.math.floats import BIAS, FRACTION_BITS, nearest
from agog.ir.dtypes import f32, f64, i64, u64

# π/2 as a sum, and the largest argument for which three terms are enough.
_HALF_PI_PARTS = {
    f32: (1.5707964, -4.371139e-08, -1.7151245e-15),
    f64: (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33),
}
_MODERATE = {f32: 2.0**17, f64: 2.0**40}

# The binary digits of 2/π. One word comes before the point, so that a window can start there.
_TWO_OVER_PI = (
    0x0000000000000000, 0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561,
    0xB7246E3A424DD2E0, 0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484, 0xE99C7026B45F7E41,
    0x3991D639835339F4, 0x9C845F8BBDF9283B, 0x1FF897FFDE05980F, 0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7,
    0x4F463F669E5FEA2D, 0x7527BAC7EBE5F17B, 0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B6BAB,
)  # fmt: skip
_POINT = 64


def reduce_angle(x: Value) -> tuple[Value, Value]:
    """r, and an integer whose two low bits are those of n. `x` must not be negative."""
    k, lanes = x.k, x.lanes
    n, quadrant = nearest(x, 2 / math.pi)
    r = x
    for part in _HALF_PI_PARTS[x.dtype]:
        r = n.fma(-part, r)

    angles, quadrants = k.local(x.dtype, r, lanes), k.local(quadrant.dtype, quadrant, lanes)
    huge = x > _MODERATE[x.dtype]
    with k.when(huge.any(), likely=False):
        slow_angles, slow_quadrants = k.array(f64, lanes), k.array(u64, lanes)
        slow_angles.store(0, huge.select(x, _MODERATE[x.dtype]).astype(f64))
        with k.loop(0, lanes) as lane:
            slow_quadrants[lane] = _reduce_huge(k, slow_angles + lane)
        angles.value = huge.select(slow_angles.load(0, lanes).astype(x.dtype), r)
        quadrants.value = huge.select(slow_quadrants.load(0, lanes).astype(quadrant.dtype), quadrant)
    return angles.value, quadrants.value


@routine(u64, ctypes.POINTER(ctypes.c_double))
def _reduce_huge(k: Builder, angle: Pointer) -> Value:
    """Replace an angle of at least 1 by r, and return n (Payne and Hanek's method).

    The angle is an integer times a power of two. Early digits of 2/π add only multiples of 4 to the
    product and late ones add too little to matter, so a window of 192 digits is enough.
    """
    x, fraction = angle.load(), FRACTION_BITS[f64]
    bits = x.as_bits("uint")
    integer = bits & ((1 << fraction) - 1) | (1 << fraction)
    start = (bits >> fraction) + (_POINT - 2 - BIAS[f64] - fraction)
    words, shift = k.table(u64, _TWO_OVER_PI) + (start >> 6), start & 63
    first, second, third = (words[i] << shift | words[i + 1] >> 1 >> (63 - shift) for i in range(3))

    # x 2/π modulo 4, with two bits before the point and 126 after it.
    partial = integer * second
    low = partial + _multiply_high(integer, third)
    high: Value = integer * first + _multiply_high(integer, second) + (low < partial).astype(u64)

    # Read as signed, the bits after the point are the distance to the nearest n. Each piece converts exactly.
    top = ((high << 2).astype(i64) >> 11).astype(f64) * 2.0**-53
    middle = ((high & 511) << 44 | low >> 20).astype(f64) * 2.0**-106
    bottom = (low & ((1 << 20) - 1)).astype(f64) * 2.0**-126
    distance = Pair.sum(top, middle)
    r = Pair(distance.high, distance.low + bottom) * Pair(*map(x.constant, _HALF_PI_PARTS[f64][:2]))
    angle[0] = (x < math.inf).select(r.high + r.low, math.nan)
    return (high + (1 << 61)) >> 62


def _multiply_high(a: Value, b: Value) -> Value:
    """The upper 64 bits of the product."""
    mask = (1 << 32) - 1
    inner = (a >> 32) * (b & mask) + ((a & mask) * (b & mask) >> 32)
    outer = (a & mask) * (b >> 32) + (inner & mask)
    return (a >> 32) * (b >> 32) + (inner >> 32) + (outer >> 32)
