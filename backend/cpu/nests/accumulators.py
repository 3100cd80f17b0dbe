"""How the CPU's kernels combine the terms of a reduction, and in which order."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence

from agog.backend.builder import Builder, Value
from agog.backend.nests.spec import BodyNode
from agog.backend.scalar import RULES
from agog.ir import ops


class Combiner:
    """One reduction of a body. `plain` is `combine`, except that a maximum or minimum may lose a NaN."""

    def __init__(self, node: BodyNode) -> None:
        assert node.by is not None
        self.term, self.result_dtype = node.operands[0], node.dtype
        self.combine, self.identity = RULES[node.by.combine], node.by.identity(node.dtype)
        self.dtype = node.by.accumulator(node.dtype)
        self.is_extreme = self.dtype.is_float and not node.by.rounds
        extreme = Value.maximum if node.by is ops.reduce_max else Value.minimum
        self.plain = extreme if self.is_extreme else self.combine

    def of_short_row(self, terms: Sequence[Value], lanes: int) -> Value:
        """Combine the terms of a row, given one by one, in the order of the inner-axis kernel.

        That kernel deals them to the `lanes` of an `Accumulator`, or in its tail to half of those, and then
        combines the lanes in a tree. The same order gives the same bits.
        """
        totals, whole = dict[int, Value](), len(terms) & -lanes
        for at, term in enumerate(each.astype(self.dtype) for each in terms):
            lane = at % (lanes if at < whole else lanes // 2)
            totals[lane] = self.plain(term, totals[lane]) if lane in totals else term
        while lanes := lanes // 2:
            for lane in range(lanes, len(totals)):
                totals[lane - lanes] = self.plain(totals[lane - lanes], totals.pop(lane))
        total = totals[0]
        if self.is_extreme:
            return _has_nan(terms).select(math.nan, total)
        return self.combine(total, total.constant(self.identity)).astype(self.result_dtype)  # -0.0 becomes 0.


class Accumulator:
    """A vector of partial totals, in registers.

    A maximum or minimum tracks NaNs in a second vector, so that each step depends on one instruction only. If
    the lanes are `of_one_total`, that is half as long, since one comparison finds the NaNs of two registers.
    """

    def __init__(self, k: Builder, total: Combiner, start: Value, of_one_total: bool = False) -> None:
        self._total, self._lanes = total, k.local(total.dtype, start, start.lanes)
        self._flags = start.lanes // 2 if of_one_total else start.lanes
        self._nans = k.local(total.dtype, 0, self._flags) if total.is_extreme else None

    def take(self, term: Value) -> None:
        term = term.astype(self._total.dtype).splat(self._lanes.value.lanes)
        self._lanes.value = self._total.plain(term, self._lanes.value)
        if self._nans is not None:
            parts = (term.shuffle(range(at, at + self._flags)) for at in range(0, term.lanes, self._flags))
            self._nans.value = _has_nan(parts).select(math.nan, self._nans.value)

    @property
    def value(self) -> Value:
        lanes: Value = self._lanes.value
        if self._nans is None:
            return lanes
        nans: Value = self._nans.value.shuffle([lane % self._flags for lane in range(lanes.lanes)])
        return (nans != nans).select(nans, lanes)

    def over_lanes(self) -> Value:
        """The total of the lanes."""
        total: Value = self._lanes.value.reduce(self._total.plain)
        return total if self._nans is None else _has_nan([self._nans.value]).any().select(math.nan, total)


def _has_nan(vectors: Iterable[Value]) -> Value:
    """The lanes in which any of them is NaN."""
    return functools.reduce(operator.or_, (x != x for x in vectors))
