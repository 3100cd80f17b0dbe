"""Puts loops and branches into the form that range analysis and the undo log understand best."""

from __future__ import annotations

from collections.abc import Sequence

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind
from agog.passes.control_builders import Values, region, types_of
from agog.passes.loop_forms import progression, scan_as_for, while_as_for
from agog.passes.optimize.inline import inline
from agog.passes.optimize.simplify import fold
from agog.passes.rewriting import rewrite_graph, zeros


def canonicalize_loops(graph: Graph) -> Graph:
    """Make counted loops of while loops that count, and of scans over `ag.arange`.

    It also copies constant numbers into the regions that use them, and stops carrying values that never
    change.

    Before:

        func (%0: tensor<i64>, %1: tensor<i64>, %2: tensor<f32>) {
          %3 = ag.less %0, %1 : tensor<i1>
          %4, %5, %6 = ag.while %3, %0, %2, %1 : tensor<i1>, tensor<i64>, tensor<f32>
            region (%7: tensor<i1>, %8: tensor<i64>, %9: tensor<f32>, %10: tensor<i64>) {
              %11 = ag.constant {value = 1} : tensor<i64>
              %12 = ag.add %8, %11 : tensor<i64>
              %13 = ag.less %12, %10 : tensor<i1>
              %14 = ag.sin %9 : tensor<f32>
              return %13, %12, %14
            }
          return %6
        }

    After this pass and `dce`:

        func (%0: tensor<i64>, %1: tensor<i64>, %2: tensor<f32>) {
          %3 = ag.for %2, %0, %1 {carries = 1, reverse = false} : tensor<f32>
            region (%4: tensor<f32>, %5: tensor<i64>, %6: tensor<i64>) {
              %7 = ag.sin %4 : tensor<f32>
              return %7
            }
          return %3
        }
    """
    if not any(op.primitive.kind is Kind.CONTROL for op in graph.ops):
        return graph
    graph = rewrite_graph(fold(rewrite_graph(graph, _counted)), _with_simpler_regions)
    return rewrite_graph(graph, _without_unchanged)


def _counted(op: Operation) -> Values | None:
    if op.primitive is ops.scan:
        sequences = (x for at, x in enumerate(op.operands) if ops.is_sequence(op, at))
        return scan_as_for(op, op.operands, zeros) if any(map(progression, sequences)) else None
    return while_as_for(op) if op.primitive is ops.while_loop else None


def with_constants(graph: Graph, known: Sequence[Value | None]) -> Graph:
    """Copy into a region the values of its inputs that are `known`: scalar constants, and each `ag.arange`
    that it uses only as the sequence of a scan."""
    uses = ((op, at, x) for op in graph.ops for at, x in enumerate(op.operands))
    whole = {x for op, at, x in uses if op.primitive is not ops.scan or not ops.is_sequence(op, at)}

    def made_here(x: Value | None, inner: Value) -> Value | None:
        if x and not x.shape and (constant := x.made_by(ops.constant)):
            return ops.constant(**constant.attrs)
        terms = x and inner not in whole and progression(x)
        return ops.positions(inner.shape, 0) * terms[1] + terms[0] if terms else None

    def build(inputs: Values) -> Values:
        made = map(made_here, known, graph.inputs)
        return inline(graph, [own or x for own, x in zip(made, inputs, strict=True)])

    return fold(region(types_of(graph.inputs), build))


def _with_simpler_regions(op: Operation) -> Values | None:
    if op.primitive.kind is not Kind.CONTROL:
        return None
    invariant = set(ops.invariant_positions(op))
    known = [x if at in invariant else None for at, x in enumerate(op.operands)]
    return ops.emit_like(
        op, op.operands, [canonicalize_loops(with_constants(x, known)) for x in op.regions]
    ).results


def _without_unchanged(op: Operation) -> Values | None:
    if op.primitive is ops.cond:
        sources = [
            [dict(zip(x.inputs, op.operands, strict=True)).get(y) for y in x.outputs] for x in op.regions
        ]
        same = {at: x for at, (x, y) in enumerate(zip(*sources, strict=True)) if x and x is y}
        results = op.primitive.emit(*op.operands, **op.attrs).results
        return [same.get(at, x) for at, x in enumerate(results)]
    if not ops.is_loop(op):
        return None
    body, first = op.attrs["body"], int(op.primitive is ops.while_loop)
    unchanged = [at for at in range(first, ops.carried(op)) if body.outputs[at] is body.inputs[at]]
    if not unchanged:
        return None
    order = [*(at for at in range(len(op.operands)) if at not in unchanged), *unchanged]
    outputs = [x for at, x in enumerate(body.outputs) if at not in unchanged]
    new = Graph(body.name, [body.inputs[at] for at in order]).with_ops(body.ops, outputs)
    carries = ops.carried(op) - len(unchanged)
    changing = iter(ops.emit_like(op, [op.operands[at] for at in order], [new], carries).results)
    return [op.operands[at] if at in unchanged else next(changing) for at in range(len(op.results))]
