"""Loop-invariant code motion."""

from __future__ import annotations

from agog.ir import ops
from agog.ir.graph import Graph, Operation, cursor
from agog.ir.primitive import Kind
from agog.passes.control_builders import Values
from agog.passes.rewriting import Renaming, rewrite_graph

_FREE = Kind.SOURCE, Kind.VIEW  # They run no kernel, and inside a region they can still fuse.


def hoist_invariants(graph: Graph) -> Graph:
    """Compute before a loop what would be the same at every step."""
    if not any(map(ops.is_loop, graph.ops)):
        return graph
    return rewrite_graph(graph, lambda op: _hoist(op) if ops.is_loop(op) else None)


def _hoist(loop: Operation) -> Values | None:
    body, count = loop.attrs["body"], ops.carried(loop)
    outside = {
        x: loop.operands[at]
        for at, x in enumerate(body.inputs)
        if (body.outputs[at] is x if at < count else not ops.is_sequence(loop, at))
    }
    new, operands, inside = Graph(body.name, body.inputs), list(loop.operands), Renaming()
    for op in body.ops:
        # A loop that never runs must neither fail nor hang.
        can_move = not op.has_effect and op.primitive.kind is not Kind.CONTROL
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
