"""Liveness of the values of Variables, for bufferization: which writes can be skipped, and which old
values need a copy."""

from __future__ import annotations

from agog.ir import ops
from agog.ir.graph import Graph, Value
from agog.ir.primitive import Kind
from agog.passes.analysis.effects import variable_results
from agog.passes.memory.inplace import ViewRoots


def dead_writes(graph: Graph) -> set[Value]:
    """The results of the writes that nobody can observe, because another write follows
    before anything can fail."""
    dead: set[Value] = set()
    recent: set[Value] = set()
    for op in graph.ops:
        if op.primitive is ops.assign:
            dead.update(recent.intersection(op.operands[:1]))
            recent.add(op.result)
        elif recent and (op.has_effect or op.primitive.kind is Kind.CONTROL):
            recent.clear()
    return dead


def read_after_write(graph: Graph) -> set[Value]:
    """The old values of Variables that are read after the Variable is written, and so need a copy."""
    roots = ViewRoots(graph)
    replaced: set[Value] = set()
    late: set[Value] = set()
    repeats: set[tuple[Value, ...]] = set()  # the operands of the writes that only repeat those of a region
    for op in graph.ops:
        written, results = [0] if op.primitive is ops.assign else [], {}
        if op.primitive.kind is Kind.CONTROL:
            results = variable_results(op)
            written = list(results.values())
            replaced.update(op.operands[at] for at in written)
        if op.primitive is not ops.assign or op.operands not in repeats:
            late |= replaced.intersection(roots[x] for at, x in enumerate(op.operands) if at not in written)
        replaced.update([op.operands[at] for at in written], [op.results[at] for at in results])
        repeats.update((op.operands[operand], op.results[at]) for at, operand in results.items())
    return late | replaced.intersection(roots[x] for x in graph.outputs)
