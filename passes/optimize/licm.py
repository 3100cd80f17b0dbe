"""Loop-invariant code motion, for every kind of loop."""

from __future__ import annotations

from agog.ir import ops
from agog.ir.graph import Graph, Operation, cursor
from agog.ir.primitive import Kind
from agog.passes.control_builders import Values
from agog.passes.rewriting import Renaming, rewrite_graph

# These run no kernel, and can fuse with their users. So the loop keeps its own copy of them.
_FREE = Kind.SOURCE, Kind.VIEW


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
    return rewrite_graph(graph, lambda op: _hoist(op) if ops.is_loop(op) else None)


def _hoist(loop: Operation) -> Values | None:
    body, count = loop.attrs["body"], ops.carried(loop)
    unchanged = [at for at in range(count) if body.outputs[at] is body.inputs[at]]
    outside = {body.inputs[at]: loop.operands[at] for at in [*unchanged, *ops.invariant_positions(loop)]}
    new, operands, inside = Graph(body.name, body.inputs), list(loop.operands), Renaming()
    for op in body.ops:
        # A loop that never runs must neither fail nor hang.
        can_move = not op.has_effect and not op.regions
        if is_invariant := can_move and all(x in outside for x in op.operands):
            cursor.append(moved := op.copy(tuple([outside[x] for x in op.operands])))
            outside.update(zip(op.results, moved.results, strict=True))
        if is_invariant and op.primitive.kind not in _FREE:
            inside.replace(op.results, [new.add_input(x.type) for x in op.results])
            operands += moved.results
        else:
            with new:
                inside.keep(op)
    new.outputs = list(inside.of(body.outputs))
    return ops.emit_like(loop, operands, [new]).results if len(operands) > len(loop.operands) else None
