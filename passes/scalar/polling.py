"""Decides where a loop stops to look for Ctrl-C, so that its innermost loops need not."""

from __future__ import annotations

import math

from agog.ir import ops, scalar
from agog.ir.dtypes import u64
from agog.ir.graph import Graph, Operation, Value
from agog.passes.analysis.ranges import Ranges
from agog.passes.control_builders import Values
from agog.passes.scalar.rewriting import Rewriter, emit_for, emit_while, inner_ops, is_loop

OP_NANOSECONDS = 0.3
LONGEST_SILENCE = 2_000_000  # nanoseconds that an inner loop may take with no poll of its own
NEGLIGIBLE = 2_000  # nanoseconds. Such a loop may be counted as always taking its longest.
USUAL_STEPS = 10  # of a loop whose length is not known
STRIP = 1 << 12  # iterations of an innermost loop between two polls


def insert_polls(graph: Graph) -> Graph:
    """Add a poll to each loop that might run for long.

    An inner loop that is known to be short adds its time to the poll of the loop around it, or polls once
    when it ends. Any other innermost counted loop is strip-mined, and polls once for each strip.

    Before:

        func (%0: tensor<i1>, %1: tensor<f64>) {
          %2 = scalar.while %0, %1 : tensor<f64>
            region (%3: tensor<f64>) {
              %4 = ag.multiply %3, %3 : tensor<f64>
              %5 = ag.less %4, %1 : tensor<i1>
              return %5, %4
            }
          return %2
        }

    After:

        func (%0: tensor<i1>, %1: tensor<f64>) {
          %2 = scalar.while %0, %1 : tensor<f64>
            region (%3: tensor<f64>) {
              %4 = ag.multiply %3, %3 : tensor<f64>
              %5 = ag.less %4, %1 : tensor<i1>
              %6 = ag.constant {value = 1} : tensor<i64>
              scalar.poll %6
              return %5, %4
            }
          return %2
        }
    """
    return _Poller(graph).run(graph)


def time_of(op: Operation) -> float:
    """Roughly the nanoseconds that an op takes, apart from its regions."""
    return ops.constant_value(op.operands[0]) or 0 if op.primitive is scalar.steps else OP_NANOSECONDS


def expected_time(graph: Graph, ranges: Ranges | None = None) -> float:
    """A guess at the nanoseconds that scalar code takes, before it has polls."""
    ranges, total = Ranges() if ranges is None else ranges, 0.0
    for op in graph.ops:
        ranges.infer(op)
        steps = _most_steps(op, ranges) if is_loop(op) else 1
        each = max((expected_time(x, ranges) for x in op.regions), default=time_of(op))
        total += each * (steps if steps < 1 << 40 else USUAL_STEPS)
    return total


def _most_steps(loop: Operation, ranges: Ranges) -> float:
    """A bound on a loop's iterations. It also records the range of its index."""
    if loop.primitive is scalar.while_loop:
        return math.inf
    ranges.set_index(loop.attrs["body"].inputs[0], *loop.operands[:2])
    return ranges.most_steps(*loop.operands[:2])


class _Poller(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._ranges = Ranges()
        self._polling: dict[Operation, int] = {}  # each loop that polls, with the time of one iteration
        self._short: set[Operation] = set()  # those of them that need only poll when they end
        self._time(graph, is_in_loop=False)

    def _time(self, graph: Graph, is_in_loop: bool) -> float:
        """Roughly the nanoseconds that a region takes, apart from the loops in it that poll."""
        total = 0.0
        for op in graph.ops:
            self._ranges.infer(op)
            if is_loop(op):
                total += self._time_of_loop(op, is_in_loop)
            else:
                total += max((self._time(x, is_in_loop) for x in op.regions), default=time_of(op))
        return total

    def _time_of_loop(self, loop: Operation, is_inner: bool) -> float:
        body, steps = loop.attrs["body"], _most_steps(loop, self._ranges)
        each = self._time(body, is_in_loop=True) + OP_NANOSECONDS
        # An outermost loop always polls, so that one kernel serves every number of steps.
        if is_inner and steps * each <= LONGEST_SILENCE:
            if steps * each <= NEGLIGIBLE or all(x.made_by(ops.constant) for x in loop.operands[:2]):
                return steps * each
            self._short.add(loop)  # Its bound may be far above its usual length, as for a sparse row.
        self._polling[loop] = math.ceil(min(each, 1e12))
        return OP_NANOSECONDS

    def inline(self, graph: Graph, arguments: Values, nanoseconds: int = 0) -> Values:
        outputs = super().inline(graph, arguments)
        if nanoseconds:
            scalar.poll.emit(ops.index_constant(nanoseconds))
        return outputs

    def visit(self, op: Operation, operands: Values) -> Values:
        if (each := self._polling.get(op)) is None:
            return super().visit(op, operands)
        body = op.attrs["body"]
        if op in self._short:
            results, (lower, upper) = super().visit(op, operands), operands[:2]
            scalar.poll.emit((ops.maximum(lower, upper) - lower) * each)
            return results
        if op.primitive is scalar.while_loop:
            return emit_while(operands[0], lambda state: self.inline(body, state, each), operands[1:])
        if not any(is_loop(x) or x.primitive is scalar.steps for x in inner_ops(op)):
            return self._strip_mined(op, each, *operands)
        lower, upper, *state = operands
        return emit_for(
            lower, upper, lambda i, x: self.inline(body, [i, *x], each), state, op.attrs["reverse"]
        )

    def _strip_mined(self, loop: Operation, each: int, lower: Value, upper: Value, *state: Value) -> Values:
        body, is_reversed = loop.attrs["body"], loop.attrs["reverse"]

        def strip(carried: Values) -> Values:
            at, *state = carried
            left = ops.convert(at - lower if is_reversed else upper - at, dtype=u64)
            size = ops.convert(ops.minimum(left, STRIP), dtype=at.dtype)
            low, high = (at - size, at) if is_reversed else (at, at + size)
            following = emit_for(low, high, lambda i, x: self.inline(body, [i, *x]), state, is_reversed)
            scalar.poll.emit(size * each)
            return ops.less(STRIP, left), low if is_reversed else high, *following

        return emit_while(ops.less(lower, upper), strip, [upper if is_reversed else lower, *state])[1:]
