"""`Arithmetic`: what an algorithm needs from whoever runs it, and NumPy's version of that.

A *raw* value holds one number for each lane: it is a NumPy array, a vector in generated code, or a StableHLO
tensor. It has Python's operators, but for `==`.
"""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from agog.ir.dtypes import DType, f64
from agog.ir.graph import PRIMITIVES
from agog.ir.primitive import Primitive

Raw: TypeAlias = Any
Raws: TypeAlias = Sequence[Raw]
Orders: TypeAlias = tuple[int, ...]  # how often to differentiate in each operand


class Arithmetic(abc.ABC):
    """Computes in `dtype`, with the lanes of `like`, for a derivative that will be rounded to `result`."""

    def __init__(self, like: Raw, dtype: DType, result: DType, orders: Orders) -> None:
        self.like, self.dtype = like, dtype
        self.tolerance = 4e-15 if result is f64 else 4e-9  # A sum ends at a term this much smaller than it.
        self.indices = list(itertools.product(*(range(order + 1) for order in orders)))

    @abc.abstractmethod
    def apply(self, primitive: Primitive, *operands: Raw, **attrs: Any) -> Raw:
        """An elementwise primitive."""

    @abc.abstractmethod
    def constant(self, number: float) -> Raw:
        """That number in every lane."""

    @abc.abstractmethod
    def repeat(self, step: Callable[..., Raws], state: Raws) -> Raws:
        """`state = step(*state)`, for as long as any lane of the mask `state[0]` is set."""

    def raw(self, x: Raw | float) -> Raw:
        return self.constant(x) if type(x) in (int, float) else x

    def call(self, name: str, *operands: Raw | float) -> Raw:
        return self.apply(PRIMITIVES[f"ag.{name}"], *map(self.raw, operands))

    def muladd(self, x: Raw, factor: Raw, addend: Raw) -> Raw:
        """`x * factor + addend`, rounded once or twice."""
        return x * factor + addend

    def product_error(self, x: Raw, y: Raw) -> Raw:
        """What `x * y` loses to rounding. Each factor is split in halves, whose products are exact."""
        splitter = 2.0**27 + 1 if self.dtype is f64 else 2.0**12 + 1
        x_high, y_high = (each * splitter - (each * splitter - each) for each in (x, y))
        x_low, y_low = x - x_high, y - y_high
        error = x_high * y_high - x * y + x_high * y_low + x_low * y_high + x_low * y_low
        return self.call("select", self.call("equal", error, error), error, 0.0)  # A split may overflow.

    def where(self, mask: Raw, compute: Callable[[], Raws], otherwise: Raws) -> Raws:
        """Choose lane by lane. A target may skip `compute` if no lane needs it."""
        return [self.call("select", mask, x, y) for x, y in zip(compute(), otherwise, strict=True)]


class NumPyArithmetic(Arithmetic):
    def apply(self, primitive: Primitive, *operands: Raw, **attrs: Any) -> Raw:
        assert primitive.reference is not None
        return primitive.reference(*operands, **attrs)

    def constant(self, number: float) -> Raw:
        return np.full(np.shape(self.like), number, self.dtype.dtype)

    def repeat(self, step: Callable[..., Raws], state: Raws) -> Raws:
        while state[0].any():
            state = step(*state)
        return state
