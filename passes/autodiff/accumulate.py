"""Cotangent accumulation: sums the gradients that reach each value during a backward pass.

The gradient of `x[i]` arrives as a small update to a tensor of zeros. Adding all of that tensor would make
each iteration of a loop cost as much as the whole of `x`. So the update is applied to the sum directly.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value
from agog.passes.control_builders import Values
from agog.passes.rewriting import converted

Gradients: TypeAlias = Mapping[int, Value]  # by the number of an input or an output

SMALL = 8  # elements. A backward pass saves a value up to this size whole, even if only a part of it changed.
MANY_ROWS = 32  # The gradients of more rows than this become one concat, which `merge-slices` may remove.


class Accumulator:
    """The sum so far of the gradients of each value."""

    def __init__(self) -> None:
        self._sums: dict[Value, Value] = {}
        self._parts: dict[Value, list[Operation]] = {}  # sparse updates that have no sum to go in yet

    def add(self, value: Value, gradient: Value) -> None:
        total, update = self._sums.get(value), _sparse_update(gradient)
        if update is None:
            self._add_pending_parts(value, gradient if total is None else total + gradient)
        elif total is None:
            self._parts.setdefault(value, []).append(update)
        else:
            self._sums[value] = _with_part(total, update)

    def get(self, value: Value) -> Value | None:
        """The sum so far, if any gradient has arrived."""
        if parts := self._parts.get(value):
            self._add_pending_parts(value, _as_concat(parts) or parts.pop(0).result)
        return self._sums.get(value)

    def take(self, value: Value) -> Value | None:
        """Remove and return the sum, with every sparse update applied."""
        self.get(value)
        return self._sums.pop(value, None)

    def take_invariants(self, op: Operation, wanted: Sequence[int]) -> Gradients:
        """Remove and return the sums for the wanted invariant operands of a control-flow op.

        Its backward pass adds to them, so a region that reads a few elements does no work on the others. An
        operand that has had only sparse updates is left out.
        """
        positions = (at for at in ops.invariant_positions(op) if at in wanted)
        return {at: total for at in positions if (total := self._sums.pop(op.operands[at], None))}

    def _add_pending_parts(self, value: Value, total: Value) -> None:
        parts = self._parts.pop(value, [])
        if (whole := _as_concat(parts)) is not None:
            total = total + whole
        for update in parts:
            total = _with_part(total, update)
        self._sums[value] = total


def or_zeros(gradients: Gradients, numbers: Sequence[int], like: Values) -> list[Value]:
    return [gradients.get(at) or ops.zeros_like(like[at]) for at in numbers]


def returning_inputs(body: Graph, invariant: Sequence[int]) -> Graph:
    """The body, with these inputs as extra outputs.

    The gradient accumulated so far for each then seeds the body's backward pass. An iteration that reads a
    few elements of the input therefore adds to only those.
    """
    return body.with_ops(body.ops, [*body.outputs, *(body.inputs[at] for at in invariant)])


class LoopCotangents:
    """The gradients that a loop's backward pass carries from one iteration to the next.

    `outputs` maps the position of each such operand to the output of the body that its gradient seeds. An
    iteration replaces that gradient by the gradient of the body's input. The exception is an invariant
    operand in half precision, where a long sum would stop growing. Its gradient seeds nothing, and is summed
    in float32.
    """

    def __init__(self, op: Operation, outputs: Mapping[int, int]) -> None:
        self._operands, self._outputs = op.operands, outputs
        self._widened = {at for at in ops.invariant_positions(op) if op.operands[at].dtype.is_half}
        self.seeded = [output for at, output in outputs.items() if at not in self._widened]

    @classmethod
    def of(cls, loop: Operation, wanted: Sequence[int]) -> LoopCotangents:
        """For a body that gives what it carries, and then returns the invariant inputs that are wanted."""
        count = ops.carried(loop)
        returned = {at: count + number for number, at in enumerate(at for at in wanted if at >= count)}
        return cls(loop, {at: returned.get(at, at) for at in wanted})

    def first(self, start: Gradients) -> Values:
        values = zip(self._outputs, or_zeros(start, list(self._outputs), self._operands), strict=True)
        return [ops.convert(x, dtype=x.dtype.wide) if at in self._widened else x for at, x in values]

    def seeds(self, state: Values) -> dict[int, Value]:
        pairs = zip(self._outputs.items(), state, strict=True)
        return {output: x for (at, output), x in pairs if at not in self._widened}

    def next(self, state: Values, found: Gradients) -> Values:
        values = zip(self._outputs, state, or_zeros(found, list(self._outputs), self._operands), strict=True)
        return [_widened_sum(total, x) if at in self._widened else x for at, total, x in values]

    def gradients(self, state: Values) -> dict[int, Value]:
        return {
            at: ops.convert(x, dtype=self._operands[at].dtype) if at in self._widened else x
            for at, x in zip(self._outputs, state, strict=True)
        }


def _widened_sum(total: Value, gradient: Value) -> Value:
    """The sum of a float32 total and a half-precision gradient, which stays sparse if it was."""
    if (update := _sparse_update(gradient)) is None:
        return total + ops.convert(gradient, dtype=total.dtype)
    return _with_part(total, update)


def _sparse_update(x: Value) -> Operation | None:
    """The op that made `x` by writing an update into zeros, if one did."""
    op = x.made_by(ops.update_slice) or x.made_by(ops.scatter)
    if op is None or not x.shape or not op.attrs.get("accumulate", True):
        return None
    return op if ops.constant_value(op.operands[0]) == 0 else None


def _as_concat(parts: list[Operation]) -> Value | None:
    """If these are many updates of different rows, remove them, and return their sum as one concat."""
    if len(parts) <= MANY_ROWS:
        return None
    size, rows = parts[0].result.shape[0], dict[int, Value]()
    if size > len(parts) + MANY_ROWS:
        return None
    for op in parts:
        is_row = op.primitive is ops.update_slice and op.attrs["spans"] == (ops.Span(0, 1, 1),)
        start = ops.constant_value(op.operands[2]) if is_row else None
        if start is None or not 0 <= start < size or int(start) in rows:  # A key cannot be a symbol.
            return None
        rows[int(start)] = op.operands[1]
    zero = ops.zeros_like(parts[0].operands[1])
    parts.clear()
    return ops.concat(*(rows.get(at, zero) for at in range(size)), axis=0)


def _with_part(total: Value, update: Operation) -> Value:
    """`total + update.result`, computed on only the elements that the sparse update writes."""
    _, part, *place = update.operands
    part = converted(part, total.dtype)
    if update.primitive is ops.update_slice:
        part = ops.take_slice(total, *place, **update.attrs) + part
    return update.primitive(total, part, *place, **update.attrs)
