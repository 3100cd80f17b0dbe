"""What a graph from outside must meet before it is compiled, beyond what the verifier checks."""

from __future__ import annotations

from agog.ir import Graph, Operation, TensorType, Value, ops, verify
from agog.ir.errors import IRError
from agog.ir.primitive import Kind
from agog.passes.effects import final_values
from agog.passes.inline import inline_calls
from agog.passes.rewriting import everywhere


def admit(graph: Graph) -> None:
    """Raise IRError unless it is all in the `ag` dialect, and its writes form one chain for each variable."""
    verify(graph)
    for op in ops.all_ops(graph):
        is_public = op.name.startswith("ag.") and op.primitive is not ops.external
        if not (is_public or isinstance(op.primitive, ops.Composite)):
            raise IRError(f"{op.location}: {op.name} cannot run from outside: only the ag dialect can")
    values = [*graph.inputs, *(x for op in ops.all_ops(graph) for x in op.results)]
    if any(x.type != TensorType(x.dtype, x.shape) for x in values):
        raise IRError(f"@{graph.name} has buffers, but only tensors can run from outside")
    _check_writes(everywhere(inline_calls)(graph))


def _check_writes(graph: Graph) -> None:
    latest = set(graph.inputs)
    due: dict[Value, Operation] = {}  # for each variable that a region has written, that region's op
    for op in graph.ops:
        if op.primitive is ops.assign:
            old, new = op.operands
            if old not in latest:
                raise IRError(
                    f"{op.location}: ag.assign must write an input, or the result of its last write"
                )
            if (writer := due.pop(old, None)) and not _gives_back(writer, old, new):
                raise _not_repeated(writer)
            latest.remove(old)
            latest.add(op.result)
        elif op.has_effect and due:
            break
        elif op.primitive.kind is Kind.CONTROL:
            for region in op.regions:
                _check_writes(region)
            for at in {at for region in op.regions for at in final_values(region)}:
                if op.operands[at] not in latest or op.operands[at] in due:
                    raise _not_repeated(op)
                due[op.operands[at]] = op
    if due:
        raise _not_repeated(next(iter(due.values())))


def _gives_back(op: Operation, old: Value, new: Value) -> bool:
    """Whether `new` is the result in which the op's regions give the last value of the variable `old`."""
    written = [final_values(region) for region in op.regions]
    at = next(at for each in written for at in each if op.operands[at] is old)
    if new.op is not op or (ops.is_steered(op) and at == 0):
        return False
    number = op.results.index(new)
    if ops.is_loop(op) and not at == number < ops.carried(op):
        return False
    return all(
        x.outputs[number] is each.get(at, x.inputs[at]) for x, each in zip(op.regions, written, strict=True)
    )


def _not_repeated(op: Operation) -> IRError:
    return IRError(
        f"{op.location}: {op.name} writes a variable, so it must take the variable's latest value, give its "
        "last value as a result (carried, in a loop), and be followed by an ag.assign of that result"
    )
