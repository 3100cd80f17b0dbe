"""Evaluates a traced value while its trace is still open.

A Variable that is made in a staged function needs its initial value at once. So the ops that the value
depends on are cut out of the trace, and run on the arguments of the call that is being traced.
"""

from __future__ import annotations

from agog.frontend.dispatch.program import Program, as_tuple
from agog.frontend.errors import TraceError
from agog.frontend.staging.captures.notes import note_once
from agog.frontend.tensor import Array
from agog.frontend.tracing import Trace
from agog.ir import Graph, Value, ops
from agog.ir.graph import Operation
from agog.passes.analysis.effects import unobservable
from agog.passes.optimize.inline import inline_calls
from agog.runtime.context import UNSEEN, context


def compute_now(x: Array) -> Array:
    """An eager tensor with the value that `x` has in the call that is being traced."""
    note_once("makes a Variable")
    return _compute(x, context.trace)


def _compute(x: object, trace: Trace | None) -> Array:
    if not isinstance(x, Array):
        raise TraceError(
            "a Variable's initial value depends on an argument that has no value yet: a TensorSpec, the "
            "state of a loop, or what a transform passes in"
        )
    if trace is None:
        return x
    needed = _needed_ops(trace, wanted := trace.value_of(x))
    # Cache the values of the writes too, or each draw from the random stream would redo all earlier ones.
    written = [op.result for op in needed if op.primitive is ops.assign]
    graph = _without_writes(
        Graph("initial", [*trace.graph.inputs, *trace.computed]).with_ops(needed, [wanted, *written])
    )
    used = {*graph.outputs, *(operand for op in graph.ops for operand in op.operands)}
    leaves = {value: tensor for value, tensor in trace.computed.items() if value in used}
    for value, source in zip(trace.graph.inputs, trace.sources, strict=True):
        if value in used:
            leaves[value] = _compute(source, trace.parent)
    graph = Graph(graph.name, list(leaves)).with_ops(graph.ops, graph.outputs)
    with context.scope(UNSEEN):
        results: tuple[Array, ...] = Program(graph, (), as_tuple, is_staged=False)(leaves.values())
    trace.computed.update(zip(written, results[1:], strict=True))
    return results[0]


def _needed_ops(trace: Trace, wanted: Value) -> list[Operation]:
    values, needed = {wanted}, []
    for op in reversed(trace.graph.ops):
        if any(result in values and result not in trace.computed for result in op.results):
            values.update(op.operands)
            needed.append(op)
    return needed[::-1]


def _without_writes(graph: Graph) -> Graph:
    """The graph without its writes and host calls, which the real call will make.

    Written values still flow.
    """
    from agog.passes.optimize.dce import eliminate_dead_code

    return eliminate_dead_code(unobservable(inline_calls(graph)))
