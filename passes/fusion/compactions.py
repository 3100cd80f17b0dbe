"""Lowers `ag.true_first` for the targets that have no kernel for it."""

from __future__ import annotations

from agog.ir import Graph, Value, ops
from agog.ir.dtypes import i64
from agog.passes.rewriting import rewrite_graph


def lower_compactions(graph: Graph) -> Graph:
    """Turn each `ag.true_first` into a cumulative sum and a scatter, for a target with no kernel for it.

    Before:

        func (%0: tensor<9xi1>) {
          %1 = ag.true_first %0 : tensor<9xi64>
          return %1
        }

    After:

        func (%0: tensor<9xi1>) {
          %1 = ag.convert %0 {dtype = i64} : tensor<9xi64>
          %2 = ag.iota {shape = [9], steps = [1]} : tensor<9xi64>
          %3 = ag.cumulative_sum %1 {axis = 0, reverse = false} : tensor<9xi64>
          %4 = ag.reduce_sum %1 {axes = [0]} : tensor<i64>
          %5 = ag.constant {value = 1} : tensor<9xi64>
          %6 = ag.subtract %3, %5 : tensor<9xi64>
          %7 = ag.reshape %4 {shape = [1]} : tensor<1xi64>
          %8 = ag.broadcast %7 {shape = [9]} : tensor<9xi64>
          %9 = ag.add %8, %2 : tensor<9xi64>
          %10 = ag.subtract %9, %3 : tensor<9xi64>
          %11 = ag.select %0, %6, %10 : tensor<9xi64>
          %12 = ag.constant {value = 0} : tensor<9xi64>
          %13 = ag.scatter %12, %2, %11 {accumulate = false} : tensor<9xi64>
          return %13
        }
    """
    if not any(op.primitive is ops.true_first for op in graph.ops):
        return graph
    return rewrite_graph(
        graph, lambda op: _scattered(*op.operands) if op.primitive is ops.true_first else None
    )


def _scattered(flags: Value) -> Value:
    shape, last = flags.shape, len(flags.shape) - 1
    ones, indices = ops.convert(flags, dtype=i64), ops.positions(shape, last)
    seen, count = ops.cumulative_sum(ones, axis=last, reverse=False), ops.reduce_sum(ones, axes=(last,))
    # The false ones get distinct targets too, so that no two writes of the scatter collide.
    targets = ops.select(flags, seen - 1, ops.spread(count, shape, (last,)) + indices - seen)
    rows = [ops.positions(shape, axis) for axis in range(last)]
    return ops.scatter(ops.zeros_like(indices), indices, *rows, targets, accumulate=False)
