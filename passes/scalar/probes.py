"""Adds the probes with which a profile sees inside a loop or branch. Only a profiled call runs such code.

To read a clock for each line would take longer than most lines do, and would keep LLVM from vectorising. So
the probes count how often each *block* of straight-line code runs, which for a counted loop takes one
addition before it starts. They read the clock only around a call of another kernel (an inner step), and
around a loop that is about to run for long. No probe touches the program's values, so results are unchanged.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from agog.ir import ops, scalar
from agog.ir.graph import Graph, Operation, Value
from agog.passes.control_builders import Values, region, types_of
from agog.passes.scalar.polling import OP_NANOSECONDS, expected_time
from agog.passes.scalar.rewriting import Rewriter, emit_if

TIMED_FROM = 4_000  # nanoseconds that a loop is expected to take, beside which two readings cost little

# A block's counters: how often it ran, how many of those runs were timed, and their nanoseconds.
RUNS, TIMED_RUNS, NANOSECONDS = range(COUNTERS := 3)


class Block(NamedTuple):
    """The `ops` that run together and the `blocks` inside them, or else the inner step numbered `step`."""

    counter: int  # the index of its first counter
    ops: list[Operation]
    blocks: list[Block]
    step: int | None


class Prober(Rewriter):
    """Adds probes to one kernel. They use words `first` up to `end` of the table in the plan's `slot`."""

    def __init__(self, slot: int, first: int) -> None:
        super().__init__()
        self._slot, self.end = slot, first + COUNTERS
        self.root = self._block = Block(first, [], [], None)

    def run(self, graph: Graph) -> Graph:
        with Graph(graph.name, graph.inputs) as result:
            scalar.probes.emit(ops.index_constant(self._slot))
            start = scalar.clock()
            self.inline(graph, graph.inputs)
            _count_timed(self.root, ops.index_constant(1), scalar.clock() - start)
            _count(self.root, RUNS, ops.index_constant(1))
        return result

    def _new_block(self, step: int | None = None) -> Block:
        self._block.blocks.append(block := Block(self.end, [], [], step))
        self.end += COUNTERS
        return block

    def visit(self, op: Operation, operands: Values) -> Values:
        if op.primitive is scalar.steps:
            return self._steps(op, *operands)
        self._block.ops.append(op)
        if op.primitive is scalar.for_loop:
            return self._counted_loop(op, operands)
        return super().visit(op, operands)

    def _rewritten(self, graph: Graph) -> Graph:
        """The body of a `while`, or an arm of a branch."""
        return self._region(graph, self._new_block(), counts_itself=True)

    def _region(self, graph: Graph, block: Block, counts_itself: bool) -> Graph:
        def body(inputs: Values) -> Values:
            if counts_itself:
                _count(block, RUNS, ops.index_constant(1))
            return self.inline(graph, inputs)

        outer, self._block = self._block, block
        result = region(types_of(graph.inputs), body)
        self._block = outer
        return result

    def _counted_loop(self, loop: Operation, operands: Values) -> Values:
        block, (lower, upper, *_) = self._new_block(), operands
        body = self._region(loop.attrs["body"], block, counts_itself=False)
        steps = ops.maximum(lower, upper) - lower
        _count(block, RUNS, steps)
        least = math.ceil(TIMED_FROM / (OP_NANOSECONDS + expected_time(loop.attrs["body"])))
        low, high = map(ops.constant_value, (lower, upper))
        if type(low) is type(high) is int and high - low < least:
            return ops.emit_like(loop, operands, [body]).results
        is_long = ops.less_equal(ops.index_constant(least), steps)
        (start,) = emit_if(is_long, lambda: [scalar.clock()], lambda: [steps])
        results = ops.emit_like(loop, operands, [body]).results
        emit_if(is_long, lambda: _count_timed(block, steps, scalar.clock() - start), lambda: ())
        return results

    def _steps(self, op: Operation, nanoseconds: Value) -> Values:
        start, first = scalar.clock(), op.attrs["first"]
        for number in range(first, first + op.attrs["count"]):
            scalar.steps.emit(nanoseconds, first=number, count=1)
            block, end = self._new_block(number), scalar.clock()
            _count(block, RUNS, ops.index_constant(1))
            _count(block, NANOSECONDS, end - start)
            start = end
        return ()


def _count(block: Block, counter: int, amount: Value) -> None:
    scalar.count.emit(amount, counter=block.counter + counter)


def _count_timed(block: Block, runs: Value, nanoseconds: Value) -> Values:
    _count(block, TIMED_RUNS, runs)
    _count(block, NANOSECONDS, nanoseconds)
    return ()
