"""`Bounds`: what a trace knows of a Python number whose value it does not know.

An int is held in 64 bits, and must raise OverflowError past them. Its bounds let most arithmetic do without
that check.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

LEAST, GREATEST = -(1 << 63), (1 << 63) - 1
MOST_STEPS = 1 << 53  # No loop runs for longer: it would take a month at the least.
_STRIDE = 1 << 8  # An int that changes by no more than this in a step is taken for a counter.


class Bounds(NamedTuple):
    """The least and the greatest value of an int, and whether the number comes from a tensor's elements."""

    low: int = LEAST
    high: int = GREATEST
    is_data: bool = False

    def is_within(self, other: Bounds, margin: int = 0) -> bool:
        return other.low - margin <= self.low and self.high <= other.high + margin

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def hull(self, other: Bounds) -> Bounds:
        return Bounds(min(self.low, other.low), max(self.high, other.high), self.is_data or other.is_data)

    def clamped(self) -> Bounds:
        """The bounds after a check that the number fits."""
        return self._replace(low=max(self.low, LEAST), high=min(self.high, GREATEST))

    def widened(self) -> Bounds:
        """Bounds that hold at every step of a loop, if they still do after one step."""
        return (COUNTER if self.is_within(COUNTER, _STRIDE) else ANY)._replace(is_data=self.is_data)


ANY, DATA = Bounds(), Bounds(is_data=True)
COUNTER = Bounds(-MOST_STEPS * _STRIDE, MOST_STEPS * _STRIDE)


def of_result(name: str, *operands: Bounds) -> Bounds:
    """The bounds of what the operator with this op's name gives for ints, as Python computes it."""
    a, b = operands[0], operands[-1]
    low, high = _limits(name, a, b)
    return Bounds(low, high, a.is_data or b.is_data)


def _limits(name: str, a: Bounds, b: Bounds) -> tuple[int, int]:
    match name:
        case "add" | "subtract" | "multiply":
            return _at_corners(getattr(operator, name[:3]), a, b)
        case "bitwise_left_shift" | "bitwise_right_shift":
            shift = operator.lshift if name == "bitwise_left_shift" else operator.rshift
            return _at_corners(shift, a, Bounds(min(max(b.low, 0), 64), min(max(b.high, 0), 64)))
        case "floor_divide":
            return _at_corners(operator.floordiv, a, b) if b.low > 0 else (-a.magnitude, a.magnitude)
        case "remainder":
            return min(b.low + 1, 0), max(b.high - 1, 0)
        case "pow":
            most = max(a.magnitude, 1) ** min(max(b.high, 0), 64)
            return 0 if a.low >= 0 else -most, most
        case "negative":
            return -a.high, -a.low
        case "abs":
            return 0, a.magnitude
        case "bitwise_invert":
            return ~a.high, ~a.low
        case "bitwise_and" if masks := [x.high for x in (a, b) if x.low >= 0]:
            return 0, min(masks)
        case "bitwise_and" | "bitwise_or" | "bitwise_xor":
            bits = min(max(a.magnitude, b.magnitude).bit_length(), 63)
            return 0 if min(a.low, b.low) >= 0 else -(1 << bits), (1 << bits) - 1
    return a.low, a.high


def _at_corners(function: Callable[[int, int], int], a: Bounds, b: Bounds) -> tuple[int, int]:
    values = [function(x, y) for x in a[:2] for y in b[:2]]
    return min(values), max(values)
