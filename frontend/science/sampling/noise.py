"""The random bits of a sampler, and the uniform and normal numbers that it makes of them.

From the top, the 64 bits of a counter hold: its range (see `frontend/ops/random.py`), which of the sampler's
variates it is for, the number of the attempt, and the element's flat index.
"""

from __future__ import annotations

import math
from typing import Any

from agog.frontend.dispatch.weak import Weak
from agog.frontend.ops.math.elementwise import sqrt
from agog.frontend.ops.math.transcendental import cos, log
from agog.frontend.ops.promotion import as_value, common_dtype, floating
from agog.frontend.ops.random import SECOND, float_dtype, take_key
from agog.frontend.tensor import DTypeLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import DType, f32, f64, i32, u64
from agog.ir.types import Shape, dense_strides

NEXT_ATTEMPT, _NEXT_VARIATE = 1 << 44, 1 << 58


class Noise:
    """The source of one draw of this shape. It takes one key, however many variates it is asked for."""

    def __init__(self, source: Any, advances: bool, shape: Shape) -> None:
        self._key, self.shape, self._first = take_key(source, advances), shape, 0

    def counters(self) -> Tensor:
        """An int64 for each element, for a variate that is independent of the earlier ones."""
        counters = traced(ops.iota(shape=self.shape, steps=dense_strides(self.shape))) + self._first
        self._first += _NEXT_VARIATE
        return counters

    def bits(self, counters: Tensor) -> tuple[Tensor, Tensor]:
        """Two uint64 for each counter. One that is not used costs nothing."""
        key, first = ops.stretched(self._key, counters.shape), as_value(counters, u64)
        return traced(ops.threefry(key, first)), traced(ops.threefry(key, first + SECOND))

    def uniform(self) -> Tensor:
        return open_uniform(self.bits(self.counters())[0], f64)

    def normal(self, dtype: DType) -> Tensor:
        return standard_normal(*self.bits(self.counters()), dtype)


def short_uniform(bits: Tensor, dtype: DType) -> Tensor:
    """Uniform on (0, 1), from the top 31 bits. In float32 it may round up to 1."""
    return ((bits >> 33).astype(i32).astype(dtype) + 0.5) * 2.0**-31


def open_uniform(bits: Tensor, dtype: DType) -> Tensor:
    """As `short_uniform`, but with 52 bits for float64. It converts them as two int32, which vectorises."""
    if dtype is f32:
        return short_uniform(bits, f32)
    high, low = (part.astype(i32).astype(f64) for part in (bits >> 33, bits >> 12 & 2**21 - 1))
    return high * 2.0**-31 + (low + 0.5) * 2.0**-52


def standard_normal(first: Tensor, second: Tensor, dtype: DType) -> Tensor:
    """The Box-Muller transform. It leaves the lower half of `second` unused."""
    return sqrt(-2 * log(open_uniform(first, dtype))) * cos(2 * math.pi * short_uniform(second, dtype))


def result_dtype(dtype: DTypeLike | None, *parameters: Tensor | Weak | Any) -> DType:
    """The dtype of a draw of floats: the one asked for, or else that of its parameters."""
    promoted = floating(common_dtype(*parameters))
    return promoted if dtype is None else float_dtype(dtype)
