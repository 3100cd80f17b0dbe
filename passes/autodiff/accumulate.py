"""Sums the gradients that reach each value during a backward pass.

The gradient of a part of a tensor comes padded with zeros. Only the part is added, so a step of a loop that
touches a few elements does no work on the others.
"""

from __future__ import annotations

from agog.ir import ops
from agog.ir.graph import Operation, Value


class Accumulator:
    def __init__(self) -> None:
        self._sums: dict[Value, Value] = {}
        self._parts: dict[Value, list[Operation]] = {}  # They wait for a whole gradient to be added to.

    def add(self, value: Value, gradient: Value) -> None:
        total, padding = self._sums.get(value), _padding(gradient)
        if padding is None:
            self._add_pending_parts(value, gradient if total is None else total + gradient)
        elif total is None:
            self._parts.setdefault(value, []).append(padding)
        else:
            self._sums[value] = _with_part(total, padding)

    def get(self, value: Value) -> Value | None:
        """The sum so far, if any gradient has arrived."""
        if parts := self._parts.get(value):
            self._add_pending_parts(value, parts.pop(0).result)
        return self._sums.get(value)

    def take(self, value: Value) -> Value | None:
        self.get(value)
        return self.take_whole(value)

    def take_whole(self, value: Value) -> Value | None:
        """Remove the sum so far, unless there are only parts. The caller adds to it, and gives it back."""
        return self._sums.pop(value, None)

    def _add_pending_parts(self, value: Value, total: Value) -> None:
        for padding in self._parts.pop(value, ()):
            total = _with_part(total, padding)
        self._sums[value] = total


def _padding(x: Value) -> Operation | None:
    """The op that made `x` by putting a part into zeros, if one did."""
    op = x.made_by(ops.update_slice) or x.made_by(ops.scatter)
    if op is None or not x.shape or not op.attrs.get("accumulate", True):
        return None
    return op if ops.constant_value(op.operands[0]) == 0 else None


def _with_part(total: Value, padding: Operation) -> Value:
    _, part, *place = padding.operands
    if padding.primitive is ops.update_slice:
        part = ops.take_slice(total, *place, **padding.attrs) + part
    return padding.primitive(total, part, *place, **padding.attrs)
