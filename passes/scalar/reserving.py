"""Makes room on the plan's stack ahead of the pushes, so that a push is only a store."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from agog.ir import ops, scalar, stack
from agog.ir.graph import Graph, Operation
from agog.passes.control_builders import Values
from agog.passes.scalar.rewriting import Rewriter, inner_ops, is_loop

# After one of these, it is not known how much room is left.
_BARRIERS = scalar.steps, scalar.poll, stack.seek


def reserve_stack(graph: Graph) -> Graph:
    """Add a `scalar.reserve` before each run of pushes, or before a whole counted loop of them.

    It must follow `insert-polls`. A loop with no poll is short then, so its pushes need little room.

    Before:

        func (%0: tensor<i64>, %1: tensor<i64>, %2: tensor<f64>) {
          scalar.for %0, %1 {reverse = false}
            region (%3: tensor<i64>) {
              stack.push %2
              return
            }
          return
        }

    After:

        func (%0: tensor<i64>, %1: tensor<i64>, %2: tensor<f64>) {
          %3 = ag.maximum %0, %1 : tensor<i64>
          %4 = ag.subtract %3, %0 : tensor<i64>
          %5 = ag.constant {value = 8} : tensor<i64>
          %6 = ag.multiply %4, %5 : tensor<i64>
          scalar.reserve %6
          scalar.for %0, %1 {reverse = false}
            region (%7: tensor<i64>) {
              stack.push %2
              return
            }
          return
        }
    """
    if not _pushed(ops.all_ops(graph)):
        return graph
    return _Reserver(graph).run(graph)


def _pushed(block: Iterable[Operation]) -> int:
    return sum(op.operands[0].type.nbytes for op in block if op.primitive is stack.push)


def _is_barrier(op: Operation) -> bool:
    return any(is_loop(x) or x.primitive in _BARRIERS for x in (op, *inner_ops(op)))


class _Reserver(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._before: dict[Operation, int] = {}  # the bytes to reserve there. For a loop, for each iteration.
        self._plan(graph)

    def _plan(self, graph: Graph) -> None:
        for is_barrier, group in itertools.groupby(graph.ops, _is_barrier):
            run = list(group)
            if not is_barrier:
                self._before[run[0]] = _pushed(x for op in run for x in (op, *inner_ops(op)))
                continue
            for op in run:
                if op.primitive is scalar.for_loop and not any(map(_is_barrier, op.attrs["body"].ops)):
                    self._before[op] = _pushed(inner_ops(op))
                else:
                    for region in op.regions:
                        self._plan(region)

    def visit(self, op: Operation, operands: Values) -> Values:
        if size := self._before.get(op):
            if op.primitive is scalar.for_loop:
                lower, upper = operands[:2]
                scalar.reserve.emit((ops.maximum(lower, upper) - lower) * size)
            else:
                scalar.reserve.emit(ops.index_constant(size))
        return super().visit(op, operands)
