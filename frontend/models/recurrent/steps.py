"""The arithmetic of one step of each kind of recurrence, on matrices with a row for each sequence.

A step takes the input's share of its gates, which `Recurrence.of_inputs` computes for all steps at once. It
returns the next state, and the activations that its derivative reads.
"""

from __future__ import annotations

from typing import NamedTuple

from agog.frontend.ops.creation import arange
from agog.frontend.ops.math.elementwise import where
from agog.frontend.ops.promotion import as_value
from agog.ir import Value, ops
from agog.passes.control_builders import Values

GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}  # by PyTorch's names for the modes


def part(x: Value, axis: int, start: int, size: int) -> Value:
    return ops.take_slice(x, ops.index_constant(start), spans=(ops.Span(axis, size),))


def _affine(x: Value, weight: Value, bias: Value | None = None) -> Value:
    y = ops.matmul(x, ops.matrix_transpose(weight))
    return y if bias is None else y + ops.stretched(bias, y.shape)


def _gate(half_tanh: Value) -> Value:
    """`sigmoid(x)`, from `tanh(x / 2)`, which cannot overflow."""
    return half_tanh * 0.5 + 0.5


class Recurrence(NamedTuple):
    """One direction of one layer. Its parameters have PyTorch's names and layouts."""

    mode: str
    weight_ih: Value
    weight_hh: Value
    bias_ih: Value | None = None
    bias_hh: Value | None = None
    weight_hr: Value | None = None

    def of_inputs(self, x: Value) -> Value:
        """The part of the gates that does not depend on the state."""
        bias = self.bias_ih
        if bias is not None and self.bias_hh is not None and self.mode != "GRU":
            bias = bias + self.bias_hh
        return _affine(x, self.weight_ih, bias)

    def step(self, given: Value, state: Values) -> tuple[Values, Values]:
        if self.mode == "GRU":
            return self._gru(given, state[0])
        total = given + _affine(state[0], self.weight_hh)
        if self.mode == "LSTM":
            return self._lstm(total, state[1])
        if self.mode == "RNN_TANH":
            return [ops.gate_tanh(total)], []
        return [ops.select(ops.less_equal(total, 0), 0, total)], []

    def _lstm(self, total: Value, cell: Value) -> tuple[Values, Values]:
        """All four gates are one `tanh`, which then runs inside the product's kernel, on all its threads."""
        size = cell.shape[1]
        scales = as_value(where(arange(4 * size) // size == 2, 1.0, 0.5), total.dtype)
        gates = ops.gate_tanh(total * ops.stretched(scales, total.shape))
        i, f, g, o = (part(gates, 1, at * size, size) for at in range(4))
        cell = _gate(f) * cell + _gate(i) * g
        hidden = _gate(o) * (squashed := ops.gate_tanh(cell))
        hidden = hidden if self.weight_hr is None else _affine(hidden, self.weight_hr)
        return [hidden, cell], [gates, squashed]

    def _gru(self, given: Value, hidden: Value) -> tuple[Values, Values]:
        size, own = hidden.shape[1], _affine(hidden, self.weight_hh, self.bias_hh)
        gates = ops.gate_tanh((part(given, 1, 0, 2 * size) + part(own, 1, 0, 2 * size)) * 0.5)
        reset, update = (_gate(part(gates, 1, start, size)) for start in (0, size))
        recalled = part(own, 1, 2 * size, size)
        new = ops.gate_tanh(part(given, 1, 2 * size, size) + reset * recalled)
        return [new + update * (hidden - new)], [gates, recalled, new]
