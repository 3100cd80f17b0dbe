"""Lowers the ops with run-time lengths (`ir/ops/extents.py`), so that no later pass sees them.

`narrow` makes those inside loops cost their real lengths, and `expand_extents` makes the rest work on their
whole bounds. The modules that do the work load only when a graph has such an op.
"""

from __future__ import annotations

from collections.abc import Sequence

from agog.ir import Graph, Operation, Value, ops
from agog.passes.optimize.inline import visited

MAX_BATCHED_WINDOW = 1024  # elements


def has_extents(graph: Graph) -> bool:
    return any(isinstance(op.primitive, ops.ExtentOp) for op in ops.all_ops(graph))


def narrow(graph: Graph, is_repeated: bool = False) -> Graph:
    """Inside loops, turn reductions, products and updates of run-time length into loops over that length.

    Each new loop computes single elements of its operands, so the padded tensors are never built. Outside any
    loop the ops stay, since vectors over the bound are faster there, unless `is_repeated` says that the graph
    itself will run many times. Anywhere, an `x[mask]` that is only reduced or written back becomes a select.
    The result can still be differentiated and batched.

    Before:

        func (%0: tensor<i64>, %1: tensor<i64>, %2: tensor<9xi64>) {
          %3 = ag.for %0, %0, %1, %2 {carries = 1, reverse = false} : tensor<i64>
            region (%4: tensor<i64>, %5: tensor<i64>, %6: tensor<i64>, %7: tensor<9xi64>) {
              %8 = ag.mask %7, %5 {axes = [0], fill = 0} : tensor<9xi64>
              %9 = ag.reduce_sum %8 {axes = [0]} : tensor<i64>
              %10 = ag.add %4, %9 : tensor<i64>
              return %10
            }
          return %3
        }

    After:

        func (%0: tensor<i64>, %1: tensor<i64>, %2: tensor<9xi64>) {
          %3 = ag.for %0, %0, %1, %2 {carries = 1, reverse = false} : tensor<i64>
            region (%4: tensor<i64>, %5: tensor<i64>, %6: tensor<i64>, %7: tensor<9xi64>) {
              %8 = ag.constant {value = 0} : tensor<i64>
              %9 = ag.constant {value = 0} : tensor<i64>
              %10 = ag.for %8, %9, %5, %7 {carries = 1, reverse = false} : tensor<i64>
                region (%11: tensor<i64>, %12: tensor<i64>, %13: tensor<i64>, %14: tensor<9xi64>) {
                  %15 = ag.slice %14, %12 {spans = [{axis = 0, size = 1, step = 1}]} : tensor<1xi64>
                  %16 = ag.reshape %15 {shape = []} : tensor<i64>
                  %17 = ag.add %11, %16 : tensor<i64>
                  return %17
                }
              %18 = ag.add %4, %10 : tensor<i64>
              return %18
            }
          return %3
        }
    """
    if not has_extents(graph):
        return graph
    from agog.passes.extents.regions import narrowed

    return narrowed(graph, is_repeated)


def narrow_for_batching(graph: Graph, mapped: int) -> Graph:
    """Prepare for `vmap` over the first `mapped` inputs, after which each member would cost the whole bound.

    So loops are narrowed now, and so is all the rest if a long window differs between the members.
    """
    if not has_extents(graph):
        return graph
    differing, is_long = set(graph.inputs[:mapped]), False
    for op in graph.ops:
        differing.update(() if differing.isdisjoint(op.operands) else op.results)
        if op.primitive is ops.window and not differing.isdisjoint(op.operands[1:]):
            is_long |= op.result.type.size > MAX_BATCHED_WINDOW
    return narrow(graph, is_repeated=is_long)


def expand_extents(graph: Graph) -> Graph:
    """Replace each op with run-time lengths by selects and gathers on its whole bound.

    Before:

        func (%0: tensor<9xf32>, %1: tensor<i64>) {
          %2 = ag.mask %0, %1 {axes = [0], fill = 0.0} : tensor<9xf32>
          return %2
        }

    After:

        func (%0: tensor<9xf32>, %1: tensor<i64>) {
          %2 = ag.iota {shape = [9], steps = [1]} : tensor<9xi64>
          %3 = ag.reshape %1 {shape = [1]} : tensor<1xi64>
          %4 = ag.broadcast %3 {shape = [9]} : tensor<9xi64>
          %5 = ag.less %2, %4 : tensor<9xi1>
          %6 = ag.constant {value = 0.0} : tensor<9xf32>
          %7 = ag.select %5, %0, %6 : tensor<9xf32>
          return %7
        }
    """
    if not has_extents(graph):
        return graph
    return visited(graph, _expanded)


def _expanded(op: Operation, operands: Sequence[Value]) -> Sequence[Value] | None:
    """This also enters the region of an `ag.vjp`, which is safe because the formulas preserve derivatives."""
    if op.regions:
        return ops.emit_like(op, operands, list(map(expand_extents, op.regions))).results
    return [op.primitive.formula(*operands, **op.attrs)] if isinstance(op.primitive, ops.ExtentOp) else None
