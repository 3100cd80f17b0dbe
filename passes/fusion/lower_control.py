"""Lowers control flow to `ag.while` and `ag.cond`, the two forms that bufferization handles."""

from __future__ import annotations

from agog.ir import kernel, ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.types import TensorType
from agog.passes import control_builders
from agog.passes.analysis.effects import final_values
from agog.passes.control_builders import Values
from agog.passes.loop_forms import for_as_while
from agog.passes.optimize.inline import inline
from agog.passes.rewriting import rewrite_graph


def lower_control(graph: Graph) -> Graph:
    """Inline checkpoints, and turn scans into while loops.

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
          %4 = ag.less %2, %3 : tensor<i1>
          %5, %6, %7 = ag.while %4, %2, %1, %0 : tensor<i1>, tensor<i64>, tensor<9xf32>
            region (%8: tensor<i1>, %9: tensor<i64>, %10: tensor<9xf32>, %11: tensor<9xf32>) {
              %12 = ag.slice %11, %9 {spans = [{axis = 0, size = 1, step = 1}]} : tensor<1xf32>
              %13 = ag.reshape %12 {shape = []} : tensor<f32>
              %14 = ag.exp %13 : tensor<f32>
              %15 = ag.reshape %14 {shape = [1]} : tensor<1xf32>
              %16 = ag.update_slice %10, %15, %9 {spans = [{axis = 0, size = 1, step = 1}]} : tensor<9xf32>
              %17 = ag.constant {value = 1} : tensor<i64>
              %18 = ag.add %9, %17 : tensor<i64>
              %19 = ag.constant {value = 9} : tensor<i64>
              %20 = ag.less %18, %19 : tensor<i1>
              return %20, %18, %16
            }
          return %7
        }
    """
    if not any(op.primitive in (ops.scan, ops.checkpoint, ops.for_loop) for op in graph.ops):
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
        if op.primitive is ops.for_loop:
            return for_as_while(op, op.operands)
        return _as_while(op) if op.primitive is ops.scan else None

    return rewrite_graph(graph, rule)


def _at_least_one_row(type: TensorType) -> TensorType:
    return type._replace(shape=(type.shape[0] or 1, *type.shape[1:]))


def _with_a_row(sequence: Value) -> Value:
    """Pad an empty sequence to one row, which is never read. A scan of length 0 then
    lowers like any other."""
    type = _at_least_one_row(sequence.type)
    if type == sequence.type:
        return sequence
    if (number := ops.constant_value(sequence)) is not None:
        return ops.constant(type=type, value=number)
    cut = sequence.made_by(ops.take_slice)  # as are the results of another such scan
    return cut.operands[0] if cut and cut.operands[0].type == type else kernel.empty(type=type)


def _as_while(op: Operation) -> Values:
    body, count, length = op.attrs["body"], ops.carried(op), op.attrs["length"]

    given = [_with_a_row(x) if ops.is_sequence(op, at) else x for at, x in enumerate(op.operands)]

    def step(state: Values) -> Values:
        done, carries, stacks = state[0], state[1 : 1 + count], state[1 + count :]
        number = length - 1 - done if op.attrs["reverse"] else done

        def read(x: Value, like: Value) -> Value:
            return x if x.type == like.type else control_builders.row(x, number)

        outputs = inline(body, [*carries, *map(read, given[count:], body.inputs[count:])])
        stacks = [
            control_builders.with_row(x, number, y) for x, y in zip(stacks, outputs[count:], strict=True)
        ]
        return done + 1, *outputs[:count], *stacks

    stacks = [kernel.empty(type=_at_least_one_row(x.type)) for x in op.results[count:]]
    start = [ops.index_constant(0), *op.operands[:count], *stacks]
    _, *results = control_builders.repeat_while(lambda state: ops.less(state[0], length), step, start)
    if not length:
        results[count:] = [ops.take_slice(x, start[0], spans=(ops.Span(0, 0),)) for x in results[count:]]
    return results
