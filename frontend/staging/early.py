"""Computes a traced value while its trace is still open, as the initial value of a Variable needs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from agog.frontend.errors import TraceError
from agog.frontend.program import Program
from agog.frontend.tensor import Array
from agog.frontend.tracing import Trace
from agog.ir import Graph, ops
from agog.passes.inline import inline_calls
from agog.runtime.context import context


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Step out of any trace and any tape."""
    trace, tapes = context.trace, context.tapes
    context.switch(None, ())
    try:
        yield
    finally:
        context.switch(trace, tapes)


def compute_now(x: Array) -> Array:
    """An eager tensor with the value that `x` has in the call that is being traced."""
    return _compute(x, context.trace)


def _compute(x: object, trace: Trace | None) -> Array:
    if not isinstance(x, Array):
        raise TraceError("a Variable's initial value depends on an argument that is only a TensorSpec")
    if trace is None:
        return x
    from agog.passes.cleanup import eliminate_dead_code
    from agog.passes.rewriting import rewrite_graph

    wanted = trace.value_of(x)
    graph = inline_calls(trace.graph.with_ops(trace.graph.ops, [wanted]))
    # The writes so far count for the value, but the call itself will make them.
    graph = eliminate_dead_code(
        rewrite_graph(graph, lambda op: op.operands[1] if op.primitive is ops.assign else None)
    )
    used = {*graph.outputs, *(operand for op in graph.ops for operand in op.operands)}
    sources = {
        value: source for value, source in zip(graph.inputs, trace.sources, strict=True) if value in used
    }
    leaves = [_compute(source, trace.parent) for source in sources.values()]
    graph = Graph("initial", list(sources)).with_ops(graph.ops, graph.outputs)
    with eagerly():
        result: Array = Program(graph, (), None, is_staged=False)(leaves)
    return result
