"""Turns elements into the items that are sorted, and sorted items into the result.

A network is not stable, so items that compare equal must be identical. For `argsort` an item holds its index.
For `sort` every zero is 0.0 and every NaN an infinity, until `restore_ties` puts the real ones back.
"""

from __future__ import annotations

import math

from agog.backend.builder import Builder, Pointer, Value
from agog.backend.cpu.custom_kernels.sorting.networks import Item
from agog.backend.cpu.spec import CustomKernelCode
from agog.ir import ops
from agog.ir.dtypes import DType, i32, i64, u64


def _signed(x: Value) -> Value:
    """An int32 or an int64 that has the order of `x`."""
    if x.dtype.bits < 32:
        return x.astype(i32)
    if not x.dtype.is_float:
        return x if x.dtype.kind == "i" else x.as_bits() ^ x.as_bits().dtype.limits[0]
    bits = (x + 0.0).as_bits()
    greatest = bits.dtype.limits[1]
    return (x != x).select(greatest, bits ^ (bits >> x.dtype.bits - 1 & greatest))


class Keys:
    """An item is `words` numbers of the `dtype`. None is greater than that with each word `greatest`."""

    def __init__(self, code: CustomKernelCode) -> None:
        element, self.gives_order = code.dtype, code.primitive is ops.argsort
        self.result = i64 if self.gives_order else element
        self.dtype: DType = i32 if self.result.bits < 32 else self.result
        self.words = 2 if self.gives_order and element.bits == 64 else 1
        self.greatest = math.inf if self.dtype.is_float else self.dtype.limits[1]

    def encode(self, x: Value, index: Value) -> Item:
        if not self.gives_order:
            return ((x != x).select(math.inf, x + 0.0) if x.dtype.is_float else x.astype(self.dtype),)
        return (_signed(x), index) if self.words == 2 else (_signed(x).astype(i64) << 32 | index,)

    def decode(self, item: Item) -> Value:
        return item[0] & 0xFFFFFFFF if self.gives_order and self.words == 1 else item[-1].astype(self.result)


def restore_ties(k: Builder, source: Pointer, step: Value, result: Pointer, count: Value) -> None:
    """Overwrite the zeros and the last infinities of a sorted row with its zeros and NaNs, in their order."""
    low, span = k.local(i64, 0), k.local(i64, count)
    with k.repeat() as search:
        search.leave_if(span.value <= 1)
        half = span.value >> 1
        low.value += (result[low.value + half - 1] < 0).select(half, 0)
        span.value -= half
    with k.loop(0, (result[low.value] == 0).select(count, 0)) as at:
        is_zero = (x := source[at * step]) == 0
        k.choose(is_zero, result + low.value, k.array(u64, 1).to(x.dtype))[0] = x
        low.value += is_zero.astype(i64)
    end = k.local(i64, count)
    with k.loop(0, (result[count - 1] == math.inf).select(count, 0)) as at:
        x = source[(count - 1 - at) * step]
        with k.when(x != x):
            end.value -= 1
            result[end.value] = x
