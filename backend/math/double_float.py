"""Double-float arithmetic: a number as the sum of two floats, for the steps that need twice the precision."""

from __future__ import annotations

from dataclasses import dataclass

from agog.backend.builder import Value


@dataclass(frozen=True)
class Pair:
    """`high + low`, where `low` is of the size of a few roundings of `high`."""

    high: Value
    low: Value

    @staticmethod
    def sum(larger: Value, smaller: Value) -> Pair:
        """The exact sum. `larger` must be zero or no smaller in magnitude."""
        high = larger + smaller
        return Pair(high, (larger - high) + smaller)

    @staticmethod
    def product(a: Value, b: Value) -> Pair:
        """The exact product."""
        high = a * b
        return Pair(high, a.fma(b, -high))

    def __add__(self, smaller: Pair | Value) -> Pair:
        """The sum, on the same condition as `sum`."""
        if isinstance(smaller, Value):
            total = Pair.sum(self.high, smaller)
            return Pair(total.high, total.low + self.low)
        return Pair(self.high, self.low + smaller.low) + smaller.high

    def __mul__(self, other: Pair | Value) -> Pair:
        if isinstance(other, Value):
            product = Pair.product(self.high, other)
            return Pair(product.high, self.low.muladd(other, product.low))
        product = self * other.high
        return Pair(product.high, self.high.muladd(other.low, product.low))
