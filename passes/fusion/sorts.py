"""Lowers the sorts for which only the CPU has a kernel."""

from __future__ import annotations

from collections.abc import Callable

from agog.ir import Graph, Value, ops
from agog.ir.dtypes import i64
from agog.ir.primitive import Primitive
from agog.passes.rewriting import rewrite_graph


def lower_sorts(graph: Graph) -> Graph:
    """Off the CPU, turn `ag.true_first` into a scatter, and `ag.argsort_uniform` into `ag.argsort`.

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
    rules: dict[Primitive, Callable[[Value], Value]] = {
        ops.true_first: _scattered,
        ops.argsort_uniform: ops.argsort,
    }
    return rewrite_graph(
        graph, lambda op: rules[op.primitive](*op.operands) if op.primitive in rules else None
    )


def _scattered(flags: Value) -> Value:
    shape, last = flags.shape, len(flags.shape) - 1
    ones, indices = ops.convert(flags, dtype=i64), ops.positions(shape, last)
    seen, count = ops.cumulative_sum(ones, axis=last, reverse=False), ops.reduce_sum(ones, axes=(last,))
    # The false ones get distinct targets too, so that no two writes of the scatter collide.
    targets = ops.select(flags, seen - 1, ops.spread(count, shape, (last,)) + indices - seen)
    rows = [ops.positions(shape, axis) for axis in range(last)]
    return ops.scatter(ops.zeros_like(indices), indices, *rows, targets, accumulate=False)
