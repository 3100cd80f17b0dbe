"""Checks a graph that the tracer did not make, from IR text or a user's pass, before it is compiled.

The verifier checks only SSA form and types. The passes also rely on the invariants here, which tracing
guarantees.
"""

from __future__ import annotations

from agog.ir import Graph, Operation, TensorType, Value, ops, verify
from agog.ir.errors import IRError
from agog.ir.primitive import Kind
from agog.ir.sizes.substitution import sizes_in
from agog.passes.analysis.effects import final_values, variable_results
from agog.passes.optimize.inline import inline_calls
from agog.passes.rewriting import everywhere


def validate_input(graph: Graph) -> None:
    """Raise IRError unless the graph is all in the `ag` dialect, and the writes to each Variable form one
    chain.

    Each `ag.assign` must take the result of the one before. A write in a region must be returned from it, and
    repeated by an `ag.assign` after the region's op.
    """
    verify(graph)
    for op in ops.all_ops(graph):
        is_public = op.name.startswith("ag.") and op.primitive is not ops.external
        if not (is_public or isinstance(op.primitive, ops.Composite)):
            raise IRError(f"{op.location}: {op.name} cannot run from outside: only the ag dialect can")
    values = [*graph.inputs, *(x for op in ops.all_ops(graph) for x in op.results)]
    if any(x.type != TensorType(x.dtype, x.shape) for x in values):
        raise IRError(f"@{graph.name} has buffers, but only tensors can run from outside")
    _check_symbols(graph)
    _check_writes(everywhere(inline_calls)(graph))


def _check_symbols(graph: Graph) -> None:
    """A call gives each symbol its value through the shape of an input, and all other sizes follow."""
    if not (used := sizes_in(graph)):
        return
    given = {size.number for size in sizes_in([x.shape for x in graph.inputs])}
    if given != {size.number for size in used[0].symbols.inputs}:
        raise IRError(
            f"each symbol of @{graph.name} must be a size of an input, and no such size may be computed"
        )


def _check_writes(graph: Graph) -> None:
    latest = set(graph.inputs)
    due: dict[Value, Value] = {}  # for each variable that a region has written, the result with its value
    for op in graph.ops:
        if op.primitive is ops.assign and (not due or due.get(op.operands[0]) is op.operands[1]):
            if op.operands[0] not in latest:
                raise IRError(
                    f"{op.location}: ag.assign must write an input, or the result of its last write"
                )
            due.pop(op.operands[0], None)
            latest ^= {op.operands[0], op.result}
        elif op.has_effect and due:
            break
        elif op.primitive.kind is Kind.CONTROL:
            for region in op.regions:
                _check_writes(region)
            written = {at for region in op.regions for at in final_values(region)}
            found = {op.operands[at]: op.results[result] for result, at in variable_results(op).items()}
            if len(found) < len(written) or written & ops.deciding_positions(op):
                raise _not_repeated(op)
            due |= found
    for result in due.values():
        assert result.op is not None
        raise _not_repeated(result.op)


def _not_repeated(op: Operation) -> IRError:
    return IRError(
        f"{op.location}: {op.name} writes a variable, so it must take the variable's latest value, give its "
        "last value as a result (carried, in a loop), and be followed by an ag.assign of that result"
    )
