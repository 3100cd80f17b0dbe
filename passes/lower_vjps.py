"""Turns each `ag.vjp` into code: with an undo log for agog's own targets, and with pure ops for an export.

The autodiff that these passes use loads only when a graph has such an op.
"""

from __future__ import annotations

from collections.abc import Callable

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value
from agog.passes.complexes import split_complex
from agog.passes.control_builders import Values
from agog.passes.loop_forms import scan_as_for
from agog.passes.optimize.cse import eliminate_common_subexpressions
from agog.passes.optimize.dce import eliminate_dead_code
from agog.passes.optimize.inline import expand, inline, inline_calls
from agog.passes.optimize.licm import hoist_for_gradients, hoist_invariants
from agog.passes.optimize.loops import canonicalize_loops, with_constants
from agog.passes.optimize.simplify import simplify
from agog.passes.optimize.slices import merge_slices
from agog.passes.optimize.upcast import upcast
from agog.passes.rewriting import everywhere, rewrite_graph, zeros


def pair_loops(graph: Graph) -> Graph:
    """Make an `ag.primal` of each loop that a later `ag.vjp` differentiates, so that the loop runs only once.

    Before:

        func (%0: tensor<f32>, %1: tensor<i64>, %2: tensor<i64>) {
          %3 = ag.for %0, %1, %2 {carries = 1, reverse = false} : tensor<f32>
            region (%4: tensor<f32>, %5: tensor<i64>, %6: tensor<i64>) {
              %7 = ag.sin %4 : tensor<f32>
              return %7
            }
          %8 = ag.vjp %0, %1, %2, %3 {given = [0], wanted = [0]} : tensor<f32>
            region (%9: tensor<f32>, %10: tensor<i64>, %11: tensor<i64>) {
              %12 = ag.for %9, %10, %11 {carries = 1, reverse = false} : tensor<f32>
                region (%13: tensor<f32>, %14: tensor<i64>, %15: tensor<i64>) {
                  %16 = ag.sin %13 : tensor<f32>
                  return %16
                }
              return %12
            }
          return %8
        }

    After:

        func (%0: tensor<f32>, %1: tensor<i64>, %2: tensor<i64>) {
          %3 = ag.primal %0, %1, %2 : tensor<f32>
            region (%4: tensor<f32>, %5: tensor<i64>, %6: tensor<i64>) {
              %7 = ag.for %4, %5, %6 {carries = 1, reverse = false} : tensor<f32>
                region (%8: tensor<f32>, %9: tensor<i64>, %10: tensor<i64>) {
                  %11 = ag.sin %8 : tensor<f32>
                  return %11
                }
              return %7
            }
          %12 = ag.vjp %0, %1, %2, %3 {given = [0], wanted = [0]} : tensor<f32>
            region (%13: tensor<f32>, %14: tensor<i64>, %15: tensor<i64>) {
              %16 = ag.for %13, %14, %15 {carries = 1, reverse = false} : tensor<f32>
                region (%17: tensor<f32>, %18: tensor<i64>, %19: tensor<i64>) {
                  %20 = ag.sin %17 : tensor<f32>
                  return %20
                }
              return %16
            }
          return %12
        }
    """
    if not any(op.primitive is ops.vjp for op in graph.ops):
        return graph
    graph = eliminate_common_subexpressions(graph)  # A backward pass may have computed the operands again.
    regions = [(_inputs_of(op), op.attrs["body"]) for op in graph.ops if op.primitive is ops.vjp]
    found = [
        next((x for inputs, x in regions if inputs == op.operands and _holds(x, op)), None)
        for op in graph.ops
    ]
    paired = iter(found)

    def rule(op: Operation) -> Values | None:
        body = next(paired)
        return body and ops.primal.emit(*op.operands, body=body).results[: len(op.results)]

    return rewrite_graph(graph, rule)


def _inputs_of(op: Operation) -> Values:
    return op.operands[: len(op.attrs["body"].inputs)]


def _holds(region: Graph, loop: Operation) -> bool:
    """Whether a region runs just this loop on its inputs, and gives the loop's results first."""
    if not ops.is_loop(loop):
        return False
    alone = Graph("", region.inputs).with_ops([copy := loop.copy(tuple(region.inputs))], copy.results)
    return str(alone) == str(region.with_ops(region.ops, region.outputs[: len(loop.results)]))


def lower_vjps(graph: Graph) -> Graph:
    """Replace each `ag.vjp` by a loop that writes an undo log, and a loop that reads it backwards.

    It then optimises the new code.

    Before:

        func (%0: tensor<f32>, %1: tensor<f32>) {
          %2 = ag.vjp %0, %1 {given = [0], wanted = [0]} : tensor<f32>
            region (%3: tensor<f32>) {
              %4 = ag.constant {value = 0} : tensor<i64>
              %5 = ag.constant {value = 9} : tensor<i64>
              %6 = ag.for %3, %4, %5 {carries = 1, reverse = false} : tensor<f32>
                region (%7: tensor<f32>, %8: tensor<i64>, %9: tensor<i64>) {
                  %10 = ag.sin %7 : tensor<f32>
                  return %10
                }
              return %6
            }
          return %2
        }

    After:

        func (%0: tensor<f32>, %1: tensor<f32>) {
          %2 = ag.constant {value = 0} : tensor<i64>
          %3 = ag.constant {value = 9} : tensor<i64>
          %4 = ag.for %0, %2, %3 {carries = 1, reverse = false} : tensor<f32>
            region (%5: tensor<f32>, %6: tensor<i64>, %7: tensor<i64>) {
              %8 = ag.sin %5 : tensor<f32>
              stack.push %5
              return %8
            }
          %9 = ag.for %1, %2, %3 {carries = 1, reverse = true} : tensor<f32>
            region (%10: tensor<f32>, %11: tensor<i64>, %12: tensor<i64>) {
              %13 = stack.pop : tensor<f32>
              %14 = ag.cos %13 : tensor<f32>
              %15 = ag.multiply %10, %14 : tensor<f32>
              return %15
            }
          return %9
        }
    """
    return _lowered(graph, _with_undo_logs)


def rematerialise_vjps(graph: Graph) -> Graph:
    """Replace each `ag.vjp` by pure ops, which run each step again from snapshots of the whole state."""
    return _lowered(graph, lambda each: rewrite_graph(each, _with_snapshots))


def _has_vjps(graph: Graph) -> bool:
    return any(op.primitive in (ops.vjp, ops.primal) for op in ops.all_ops(graph))


def _lowered(graph: Graph, lower: Callable[[Graph], Graph]) -> Graph:
    if not _has_vjps(graph):
        return graph
    while _has_vjps(graph):  # The region of a higher derivative holds further `ag.vjp` ops.
        graph = everywhere(lower)(graph)
    graph = everywhere(simplify)(split_complex(everywhere(inline_calls)(graph)))
    for apply in hoist_invariants, eliminate_common_subexpressions:
        graph = everywhere(apply)(graph)
    return eliminate_dead_code(graph)


def _with_snapshots(op: Operation) -> Values | None:
    from agog.passes.autodiff.control_flow import emit_pure_vjp

    if op.primitive is ops.primal:
        return inline(op.attrs["body"], op.operands)
    return emit_pure_vjp(op) if op.primitive is ops.vjp else None


def _partners(graph: Graph) -> dict[Operation, Operation]:
    """Maps each `ag.primal` to the `ag.vjp` that will read its undo log.

    The logs share one stack, so a pair is made only if that log is on top when the `ag.vjp` runs.
    """
    found, waiting = {}, list[Operation]()
    for op in graph.ops:
        if op.primitive is ops.primal:
            waiting.append(op)
        elif op.primitive is ops.vjp:
            same = (
                at
                for at, x in enumerate(waiting)
                if x.operands == _inputs_of(op) and str(x.regions) == str(op.regions)
            )
            if (at := next(same, None)) is not None:
                found[waiting[at]] = op
                del waiting[at:]
    return found


def _with_undo_logs(graph: Graph) -> Graph:
    from agog.passes.analysis.ranges import ranges_in
    from agog.passes.autodiff.accumulate import or_zeros
    from agog.passes.autodiff.undo_log import Analyses, Reversal

    partners, originals = _partners(graph), iter(graph.ops)
    logged: dict[Operation, tuple[Reversal, dict[Value, Value]]] = {}

    def reversal_of(vjp: Operation, inputs: Values) -> tuple[Reversal, Graph]:
        body = _prepared(vjp.attrs["body"], inputs)
        known = {*body.inputs, *(x for op in body.ops if op.operands for x in op.results)}
        return Reversal(
            body, vjp.attrs["given"], vjp.attrs["wanted"], known, {}, Analyses(ranges_in(body))
        ), body

    def rule(op: Operation) -> Values | None:
        original = next(originals)
        values: dict[Value, Value]
        if op.primitive is ops.primal:
            if original not in partners:
                return inline(_optimised(op.attrs["body"], op.operands), op.operands)
            reversal, body = reversal_of(partners[original], op.operands)
            logged[partners[original]] = reversal, (values := reversal.emit_forward(op.operands))
            return [values[x] for x in body.outputs]
        if op.primitive is not ops.vjp:
            return None
        inputs = _inputs_of(op)
        if original in logged:
            reversal, values = logged[original]
        else:
            reversal, _ = reversal_of(op, inputs)
            values = reversal.emit_forward(inputs)  # If it pushes nothing, little or none of it is live.
        found, _ = reversal.emit_backward(op.operands[len(inputs) :], (), values)
        return or_zeros(found, op.attrs["wanted"], inputs)

    return rewrite_graph(graph, rule)


def _optimised(body: Graph, operands: Values) -> Graph:
    """The region of an `ag.vjp` or an `ag.primal`, after the optimisations that preserve derivatives.

    The pipeline does not enter these regions, so nothing has optimised them yet.
    """
    known = [None if x.dtype.is_inexact else x for x in operands]  # Even a constant may need a gradient.
    return canonicalize_loops(with_constants(everywhere(expand)(body), known))


def _prepared(body: Graph, operands: Values) -> Graph:
    """As `_optimised`, and ready for the undo log: scans become counted loops, and repeated, invariant and
    dead work is removed."""

    def counted(op: Operation) -> Values | None:
        return scan_as_for(op, op.operands, zeros) if op.primitive is ops.scan else None

    body = everywhere(lambda graph: rewrite_graph(graph, counted))(_optimised(body, operands))
    for apply in upcast, merge_slices, hoist_for_gradients, eliminate_common_subexpressions:
        body = everywhere(apply)(body)
    return eliminate_dead_code(body)
