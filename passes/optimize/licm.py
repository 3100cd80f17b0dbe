"""Loop-invariant code motion, for every kind of loop."""

from __future__ import annotations

from collections.abc import Callable

from agog.ir import ops
from agog.ir.graph import Graph, Operation, cursor
from agog.ir.primitive import Kind
from agog.passes.control_builders import Values, emit_cond
from agog.passes.rewriting import Renaming, rewrite_graph

SMALL = 8  # elements. The gradient of a value up to this size is cheap to compute in each iteration.


def hoist_invariants(graph: Graph) -> Graph:
    """Move loop-invariant operations out of loops.

    Effects and control flow stay inside, since a loop that takes no iteration must neither fail nor hang.

    Before:

        func (%0: tensor<f32>, %1: tensor<f32>) {
          %2 = ag.scan %0, %1 {carries = 1, length = 9, reverse = false} : tensor<f32>
            region (%3: tensor<f32>, %4: tensor<f32>) {
              %5 = ag.exp %4 : tensor<f32>
              %6 = ag.multiply %3, %5 : tensor<f32>
              return %6
            }
          return %2
        }

    After this pass and `dce`:

        func (%0: tensor<f32>, %1: tensor<f32>) {
          %2 = ag.exp %1 : tensor<f32>
          %3 = ag.scan %0, %2 {carries = 1, length = 9, reverse = false} : tensor<f32>
            region (%4: tensor<f32>, %5: tensor<f32>) {
              %6 = ag.multiply %4, %5 : tensor<f32>
              return %6
            }
          return %3
        }
    """
    if not any(map(ops.is_loop, graph.ops)):
        return graph
    return rewrite_graph(graph, lambda op: _hoist(op, _is_free) if ops.is_loop(op) else None)


def hoist_for_gradients(graph: Graph) -> Graph:
    """Hoist from the `ag.for` and `ag.while` ops of a graph that is yet to be differentiated.

    The gradient of a large invariant value, or of a view, is then passed back once and not in each iteration.
    If the loop takes no iteration that gradient is 0, which must not meet an infinite derivative. So
    arithmetic moves only as far as a branch that tests for that.
    """

    def rule(loop: Operation) -> Values | None:
        if not ops.is_loop(loop):
            return None
        with Graph() as trial:
            _hoist(loop, _is_broadcast)
        moved = [op for op in trial.ops[:-1] if not _is_broadcast(op)]
        if not any(x.dtype.is_inexact and x.type.size > SMALL for op in moved for x in op.results):
            return None

        def hoisted() -> Values:
            return _hoist(loop, _is_broadcast) or ()

        is_counted = loop.primitive is ops.for_loop
        lower, upper = map(ops.constant_value, ops.bounds_of(loop)) if is_counted else (None, None)
        if all(map(_is_free, moved)) or (lower is not None and upper is not None and lower < upper):
            return hoisted()
        runs = ops.less(*ops.bounds_of(loop)) if is_counted else loop.operands[0]
        return emit_cond(runs, hoisted, lambda: loop.operands[: len(loop.results)])

    return rewrite_graph(graph, rule)


def _is_free(op: Operation) -> bool:
    """Whether it runs no kernel, and can fuse with its users."""
    return op.primitive.kind in (Kind.SOURCE, Kind.VIEW)


def _is_broadcast(op: Operation) -> bool:
    return op.primitive.kind is Kind.SOURCE or op.primitive is ops.broadcast


def _hoist(loop: Operation, is_repeated: Callable[[Operation], bool]) -> Values | None:
    """Emit the invariant ops, and the loop. It keeps its own copy of those that `is_repeated` picks."""
    body, count = loop.attrs["body"], ops.carried(loop)
    unchanged = [at for at in range(count) if body.outputs[at] is body.inputs[at]]
    outside = {body.inputs[at]: loop.operands[at] for at in [*unchanged, *ops.invariant_positions(loop)]}
    new, operands, inside = Graph(body.name, body.inputs), list(loop.operands), Renaming()
    for op in body.ops:
        can_move = not op.has_effect and not op.regions
        if is_invariant := can_move and all(x in outside for x in op.operands):
            cursor.append(moved := op.copy(tuple([outside[x] for x in op.operands])))
            outside.update(zip(op.results, moved.results, strict=True))
        if is_invariant and not is_repeated(op):
            inside.replace(op.results, [new.add_input(x.type) for x in op.results])
            operands += moved.results
        else:
            with new:
                inside.keep(op)
    new.outputs = list(inside.of(body.outputs))
    return ops.emit_like(loop, operands, [new]).results if len(operands) > len(loop.operands) else None
