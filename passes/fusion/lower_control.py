"""Lowers control flow to `ag.for`, `ag.while` and `ag.cond`, the forms that bufferization handles."""

from __future__ import annotations

from agog.ir import kernel, ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.types import TensorType
from agog.passes.analysis.effects import final_values
from agog.passes.control_builders import Values
from agog.passes.loop_forms import scan_as_for
from agog.passes.optimize.inline import inline
from agog.passes.rewriting import rewrite_graph


def lower_control(graph: Graph) -> Graph:
    """Inline checkpoints, and turn scans into counted loops.

    Before:

        func (%0: tensor<9xf32>) {
          %1 = ag.scan %0 {carries = 0, length = 9, reverse = false} : tensor<9xf32>
            region (%2: tensor<f32>) {
              %3 = ag.exp %2 : tensor<f32>
              return %3
            }
          return %1
        }

    After this pass and `dce`:

        func (%0: tensor<9xf32>) {
          %1 = kernel.empty : tensor<9xf32>
          %2 = ag.constant {value = 0} : tensor<i64>
          %3 = ag.constant {value = 9} : tensor<i64>
          %4 = ag.for %1, %2, %3, %0 {carries = 1, reverse = false} : tensor<9xf32>
            region (%5: tensor<9xf32>, %6: tensor<i64>, %7: tensor<i64>, %8: tensor<9xf32>) {
              %9 = ag.slice %8, %6 {spans = [{axis = 0, size = 1, step = 1}]} : tensor<1xf32>
              %10 = ag.reshape %9 {shape = []} : tensor<f32>
              %11 = ag.exp %10 : tensor<f32>
              %12 = ag.reshape %11 {shape = [1]} : tensor<1xf32>
              %13 = ag.update_slice %5, %12, %6 {spans = [{axis = 0, size = 1, step = 1}]} : tensor<9xf32>
              return %13
            }
          return %4
        }
    """
    if not any(op.primitive in (ops.scan, ops.checkpoint) for op in graph.ops):
        return graph

    # Inlining makes the `ag.assign` that follows a checkpoint redundant. This maps the last value that the
    # checkpoint gave a Variable to the value before, to recognise that write.
    written: dict[Value, Value] = {}

    def rule(op: Operation) -> Values | None:
        if op.primitive is ops.checkpoint:
            body, renamed = op.attrs["body"], dict[Value, Value]()
            results = inline(body, op.operands, renamed=renamed)
            written.update((renamed[x], op.operands[at]) for at, x in final_values(body).items())
            return results
        if op.primitive is ops.assign and written.get(op.operands[1]) is op.operands[0]:
            return op.operands[1:]
        return scan_as_for(op, op.operands, _unwritten) if op.primitive is ops.scan else None

    return rewrite_graph(graph, rule)


def _unwritten(type: TensorType) -> Value:
    return kernel.empty(type=type)
