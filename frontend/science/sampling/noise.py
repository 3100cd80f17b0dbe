"""The random bits of a sampler, and the uniform and normal numbers that it makes of them.

From the top, the 64 bits of a counter hold: its range (see `frontend/ops/random.py`), which of the sampler's
variates it is for, the number of the attempt, and the element's flat index.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

from agog.frontend.ops.math.elementwise import sqrt
from agog.frontend.ops.math.transcendental import cos, log
from agog.frontend.ops.promotion import as_value
from agog.frontend.ops.random import SECOND, take_key
from agog.frontend.tensor import Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import DType, f32, f64, i32, u64
from agog.ir.types import Shape, dense_strides

NEXT_ATTEMPT, _NEXT_VARIATE = 1 << 44, 1 << 58


class Noise:
    """The source of one draw of this shape. It takes one key, however many variates it is asked for."""

    def __init__(self, source: Any, advances: bool, shape: Shape) -> None:
        self._key, self.shape = take_key(source, advances), shape
        self._variates = itertools.count(0, _NEXT_VARIATE)

    def next_variate(self) -> int:
        """The first counter of a variate that is independent of the earlier ones."""
        return next(self._variates)

    def counters(self) -> Tensor:
        """An int64 for each element of the next variate."""
        return traced(ops.iota(shape=self.shape, steps=dense_strides(self.shape))) + self.next_variate()

    def bits(self, counters: Tensor) -> tuple[Tensor, Tensor]:
        """Two uint64 for each counter. One that is not used costs nothing."""
        key, first = ops.stretched(self._key, counters.shape), as_value(counters, u64)
        return traced(ops.threefry(key, first)), traced(ops.threefry(key, first + SECOND))

    def uniform(self) -> Tensor:
        return open_uniform(self.bits(self.counters())[0], f64)

    def normal(self, dtype: DType) -> Tensor:
        return standard_normal(*self.bits(self.counters()), dtype)


def open_uniform(bits: Tensor, dtype: DType) -> Tensor:
    """Uniform on (0, 1), from the top 52 bits. float32 takes 31, and may round up to 1.

    It converts them as int32, for which processors have vector instructions.
    """
    rest = 0.5 if dtype is f32 else ((bits >> 12 & 2**21 - 1).astype(i32).astype(f64) + 0.5) * 2.0**-21
    return ((bits >> 33).astype(i32).astype(dtype) + rest) * 2.0**-31


def standard_normal(radius_bits: Tensor, angle_bits: Tensor, dtype: DType) -> Tensor:
    """The Box-Muller transform."""
    angle = ((angle_bits >> 33).astype(i32).astype(dtype) + 0.5) * (math.pi * 2.0**-31)
    return sqrt(-2 * log(open_uniform(radius_bits, dtype))) * cos(angle)


def threshold(first: Tensor, second: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    """A uniform number to compare a chance with, and a close upper bound on it.

    The bound takes only the lowest 8 bits of `first`. So a squeeze needs one hash, and not two.
    """
    leading = (first.astype(i32) & 255).astype(dtype)
    return (leading + open_uniform(second, dtype)) * 2.0**-8, (leading + 1) * 2.0**-8
