"""Cotangent accumulation: sums the gradients that reach each value during a backward pass.

The gradient of `x[i]` arrives as a small update to a tensor of zeros. Adding all of that tensor would make
each iteration of a loop cost as much as the whole of `x`. So the update is applied to the sum directly.
"""

from __future__ import annotations

from agog.ir import ops
from agog.ir.graph import Operation, Value


class Accumulator:
    """The sum so far of the gradients of each value."""

    def __init__(self) -> None:
        self._sums: dict[Value, Value] = {}
        self._parts: dict[Value, list[Operation]] = {}  # sparse updates that have no sum to go in yet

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
        """Remove and return the sum, with every sparse update applied."""
        self.get(value)
        return self.take_whole(value)

    def take_whole(self, value: Value) -> Value | None:
        """Remove and return the sum, unless only sparse updates have arrived. The caller adds to it and
        passes it to `add`."""
        return self._sums.pop(value, None)

    def _add_pending_parts(self, value: Value, total: Value) -> None:
        for padding in self._parts.pop(value, ()):
            total = _with_part(total, padding)
        self._sums[value] = total


def widened_sum(total: Value, gradient: Value) -> Value:
    """The sum of a float32 total and a half-precision gradient, which stays sparse if it was."""
    if (padding := _padding(gradient)) is None:
        return total + ops.convert(gradient, dtype=total.dtype)
    return _with_part(total, padding)


def _padding(x: Value) -> Operation | None:
    """The op that made `x` by writing an update into zeros, if one did."""
    op = x.made_by(ops.update_slice) or x.made_by(ops.scatter)
    if op is None or not x.shape or not op.attrs.get("accumulate", True):
        return None
    return op if ops.constant_value(op.operands[0]) == 0 else None


def _with_part(total: Value, padding: Operation) -> Value:
    _, part, *place = padding.operands
    if part.dtype is not total.dtype:
        part = ops.convert(part, dtype=total.dtype)
    if padding.primitive is ops.update_slice:
        part = ops.take_slice(total, *place, **padding.attrs) + part
    return padding.primitive(total, part, *place, **padding.attrs)
