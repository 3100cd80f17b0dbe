"""Integer range analysis: the least and the greatest value that each integer or bool can have.

A range holds for every element of a tensor. Arithmetic wraps, so a result that might overflow gets the whole
range of its dtype. Bounds checks are removed on the strength of this, so no rule may be optimistic.
"""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

from agog.ir import ops, scalar
from agog.ir.dtypes import boolean
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind, Primitive
from agog.ir.sizes import is_size
from agog.ir.sizes.symbols import bounds_of

_MODERATE = 1 << 30


class Range(NamedTuple):
    """Both ends are included."""

    low: int
    high: int

    def within(self, low: int, high: int) -> bool:
        return low <= self.low and self.high <= high

    def union(self, other: Range) -> Range:
        return Range(min(self.low, other.low), max(self.high, other.high))


def _exactly(number: int) -> Range:
    """The range of a constant. For a symbolic size, it adds a guard that the size is within `_MODERATE`, and
    gives the bounds of its symbols."""
    if is_size(number) and -_MODERATE <= number <= _MODERATE:
        low, high = bounds_of(number)
        return Range(max(low, -_MODERATE), min(high, _MODERATE))
    return Range(int(number), int(number))


def _at_corners(function: Callable[[int, int], int]) -> Callable[[Range, Range], Range]:
    """The rule for a function that is monotonic in each operand."""

    def rule(x: Range, y: Range) -> Range:
        corners = [int(function(a, b)) for a, b in itertools.product(x, y)]
        return Range(min(corners), max(corners))

    return rule


def _and(x: Range, y: Range) -> Range | None:
    if x.within(0, 1) and y.within(0, 1):
        return Range(x.low & y.low, x.high & y.high)
    masks = [each.high for each in (x, y) if each.low >= 0]
    return Range(0, min(masks)) if masks else None


def _shift_right(x: Range, by: Range) -> Range | None:
    return _at_corners(operator.rshift)(x, by) if by.within(0, 63) else None


def _clamp(x: Range, extent: Range, low: Range, high: Range) -> Range:
    inside = x if x.low >= 0 else Range(low.low, high.high)
    return _at_corners(min)(_at_corners(max)(inside, low), high)


def _check(x: Range, size: Range, *_: Range) -> Range:
    return Range(max(x.low, 0), min(x.high if x.low >= 0 else size.high, size.high - 1))


_RULES: dict[Primitive, Callable[..., Range | None]] = {
    ops.add: _at_corners(operator.add),
    ops.subtract: _at_corners(operator.sub),
    ops.multiply: _at_corners(operator.mul),
    ops.minimum: _at_corners(min),
    ops.maximum: _at_corners(max),
    ops.less: _at_corners(operator.lt),
    ops.less_equal: _at_corners(operator.le),
    ops.floor_divide: lambda x, y: _at_corners(operator.floordiv)(x, y) if y.low > 0 else None,
    ops.remainder: lambda x, y: Range(0, y.high - 1) if y.low > 0 else None,
    ops.negative: lambda x: Range(-x.high, -x.low),
    ops.absolute: lambda x: Range(0, max(-x.low, x.high)),
    ops.bitwise_and: _and,
    ops.shift_right: _shift_right,
    ops.select: lambda _, x, y: x.union(y),
    ops.convert: lambda x: x,
    ops.copy: lambda x: x,
    scalar.shuffle: lambda *parts: parts[0].union(parts[-1]),
    scalar.clamp: _clamp,
    scalar.check: _check,
}


class Ranges(dict[Value, Range]):
    """The ranges that are known. Any other value may be anything that its dtype holds."""

    def __missing__(self, x: Value) -> Range:
        return Range(*map(int, x.dtype.limits))

    def infer(self, op: Operation) -> None:
        """Record the range of an op's result, from those of its operands."""
        if len(op.results) != 1 or any(x.dtype.is_inexact for x in (*op.operands, op.result)):
            return
        found = None
        if op.primitive is ops.constant:
            found = _exactly(op.attrs["value"])
        elif op.primitive is ops.check_index:
            found = _check(self[op.operands[0]], _exactly(op.attrs["size"]))
        elif rule := _RULES.get(op.primitive):
            found = rule(*[self[x] for x in op.operands])
        if found and found.low <= found.high and found.within(*self.__missing__(op.result)):
            self[op.result] = found

    def set_index(self, index: Value, lower: Value, upper: Value) -> None:
        """Record the range of a counted loop's index. If the loop never runs, any range is right."""
        low = self[lower].low
        self[index] = Range(low, max(low, self[upper].high - 1))

    def most_steps(self, lower: Value, upper: Value) -> int:
        """The most iterations that a counted loop with these bounds can take."""
        return max(0, self[upper].high - self[lower].low)

    @contextlib.contextmanager
    def assuming(self, flag: Value, truth: bool) -> Iterator[None]:
        """In the `with` block, the values that a scalar flag compares have the ranges that it implies."""
        before: dict[Value, Range] = {}
        for small, gap, large in _orderings(flag, truth):
            (a, b), (c, d) = self[small], self[large]
            for x, new in (small, Range(a, min(b, d - gap))), (large, Range(max(c, a + gap), d)):
                if new.low <= new.high:
                    before.setdefault(x, self[x])
                    self[x] = new
        yield
        self.update(before)


def ranges_in(graph: Graph, ranges: Ranges | None = None) -> Ranges:
    """The ranges of the values of a graph in the `ag` dialect, and of those in its regions."""
    ranges = Ranges() if ranges is None else ranges
    for op in graph.ops:
        ranges.infer(op)
        for region in op.regions if op.primitive.kind is Kind.CONTROL else ():
            passed = ((region.inputs[at], op.operands[at]) for at in ops.invariant_positions(op))
            ranges.update((inner, ranges[outer]) for inner, outer in passed if outer in ranges)
            if op.primitive is ops.for_loop:
                ranges.set_index(region.inputs[ops.carried(op)], *ops.bounds_of(op))
            ranges_in(region, ranges)
    return ranges


def _orderings(flag: Value, truth: bool) -> Iterator[tuple[Value, int, Value]]:
    """Facts of the form `small + gap <= large` that hold where the flag has this value."""
    pending, seen = [(flag, truth)], set()
    while pending:
        flag, truth = fact = pending.pop()
        if fact in seen or (op := flag.op) is None:
            continue
        seen.add(fact)
        if op.primitive is ops.invert:
            pending.append((op.operands[0], not truth))
        elif op.primitive is (ops.bitwise_and if truth else ops.bitwise_or) and flag.dtype is boolean:
            pending += [(x, truth) for x in op.operands]
        elif op.primitive in (ops.less, ops.less_equal) and op.operands[0].dtype.is_integer:
            x, y = op.operands if truth else op.operands[::-1]
            yield x, int((op.primitive is ops.less) == truth), y
