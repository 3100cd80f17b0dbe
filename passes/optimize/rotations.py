"""Unrolls a loop that swaps its arrays, so that each is back in its own buffer at the end of a step."""

from __future__ import annotations

import math

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value
from agog.passes.control_builders import Values, emit_for
from agog.passes.memory.inplace import input_versions
from agog.passes.optimize.inline import inline
from agog.passes.rewriting import rewrite_graph

LEAST_BYTES = 2048  # A smaller array costs less to copy than the longer code does to compile.
MOST_STEPS = 3
MOST_OPS = 1000  # in all the steps together


def unroll_rotations(graph: Graph) -> Graph:
    """Join the steps of a counted loop that swaps large arrays, until they are back in their places.

    `old, new = new, old` then copies nothing. The steps that are left over run in the loop as it was.

    Before:

        func (%0: tensor<512xf32>, %1: tensor<512xf32>, %2: tensor<i64>, %3: tensor<i64>) {
          %4, %5 = ag.for %0, %1, %2, %3 {carries = 2, reverse = false} : tensor<512xf32>, tensor<512xf32>
            region (%6: tensor<512xf32>, %7: tensor<512xf32>, %8: tensor<i64>, %9: tensor<i64>) {
              return %7, %6
            }
          return %4, %5
        }

    After this pass and `dce`:

        func (%0: tensor<512xf32>, %1: tensor<512xf32>, %2: tensor<i64>, %3: tensor<i64>) {
          %4 = ag.maximum %3, %2 : tensor<i64>
          %5 = ag.subtract %4, %2 : tensor<i64>
          %6 = ag.constant {value = 0} : tensor<i64>
          %7 = ag.maximum %5, %6 : tensor<i64>
          %8 = ag.constant {value = 2} : tensor<i64>
          %9 = ag.floor_divide %7, %8 : tensor<i64>
          %10 = ag.constant {value = 0} : tensor<i64>
          %11, %12 = ag.for %0, %1, %10, %9 {carries = 2, reverse = false} : tensor<512xf32>, tensor<512xf32>
            region (%13: tensor<512xf32>, %14: tensor<512xf32>, %15: tensor<i64>, %16: tensor<i64>) {
              return %13, %14
            }
          %17 = ag.constant {value = 2} : tensor<i64>
          %18 = ag.multiply %9, %17 : tensor<i64>
          %19 = ag.add %2, %18 : tensor<i64>
          %20, %21 = ag.for %11, %12, %19, %3 {carries = 2, reverse = false} : tensor<512xf32>,
          tensor<512xf32>
            region (%22: tensor<512xf32>, %23: tensor<512xf32>, %24: tensor<i64>, %25: tensor<i64>) {
              return %23, %22
            }
          return %20, %21
        }
    """
    return rewrite_graph(graph, _unrolled) if any(op.primitive is ops.for_loop for op in graph.ops) else graph


def _period(loop: Operation) -> int:
    """After how many steps each array that trades places with others is where it started."""
    body, period = loop.attrs["body"], 1
    versions, carried = input_versions(body), body.outputs[: ops.carried(loop)]
    sources = {at: versions.get(x) for at, x in enumerate(carried) if x.type.nbytes >= LEAST_BYTES}
    for start in sources:
        at, length = sources[start], 1
        while at is not None and at != start and length <= len(sources):
            at, length = sources.get(at), length + 1
        period = math.lcm(period, length if at == start else 1)
    return period


def _unrolled(op: Operation) -> Values | None:
    if op.primitive is not ops.for_loop or not 1 < (period := _period(op)) <= MOST_STEPS:
        return None
    body, count, is_reversed = op.attrs["body"], ops.carried(op), op.attrs["reverse"]
    if period * sum(1 for _ in ops.all_ops(body)) > MOST_OPS:
        return None
    lower, upper, *others = op.operands[count:]
    rounds = ops.floor_divide(ops.maximum(ops.maximum(upper, lower) - lower, 0), period)

    def step(index: Value, state: Values) -> Values:
        return inline(body, [*state, index, upper, *others])

    def one_round(number: Value, state: Values) -> Values:
        for done in (number * period + each for each in range(period)):
            state = step(upper - 1 - done if is_reversed else lower + done, state)
        return state

    state = emit_for(ops.index_constant(0), rounds, one_round, op.operands[:count])
    rest = (lower, upper - rounds * period) if is_reversed else (lower + rounds * period, upper)
    return emit_for(*rest, step, state, is_reversed)
