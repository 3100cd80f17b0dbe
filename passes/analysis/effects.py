"""What a graph does beside giving its outputs: the variables that it writes, and how to leave that out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind
from agog.passes.optimize.inline import inline


def final_values(graph: Graph) -> dict[int, Value]:
    """The last value of each variable that a graph with no calls writes, by the number of its input.

    A write in a region is always repeated after that region's op, so regions need no search.
    """
    writes = [op for op in graph.ops if op.primitive is ops.assign]
    current = {value: number for number, value in enumerate(graph.inputs)} if writes else {}
    for op in writes:
        current[op.result] = current.pop(op.operands[0])
    return {number: value for value, number in current.items() if value.op is not None}


def variable_results(op: Operation) -> dict[int, int]:
    """For each variable that the op's regions write: the result that is its last value, and its operand."""
    finals, found = [final_values(region) for region in op.regions], {}
    for at in sorted(set[int]().union(*finals)):
        last = [final.get(at, region.inputs[at]) for final, region in zip(finals, op.regions, strict=True)]
        numbers: Iterable[int] = reversed(range(len(op.results)))
        if ops.is_loop(op):  # It must carry the variable.
            numbers = [at] if at < ops.carried(op) else []
        for number in numbers:
            if all(region.outputs[number] is x for region, x in zip(op.regions, last, strict=True)):
                found[number] = at
                break
    return found


def is_observable(graph: Graph) -> bool:
    """Whether running it twice would show: it writes a variable, calls the host or meets the other ranks.
    A check may repeat."""
    return any(op.primitive.is_observable for op in ops.all_ops(graph))


def communicates(graph: Graph) -> bool:
    return any(isinstance(op.primitive, ops.Collective) for op in ops.all_ops(graph))


def unobservable(graph: Graph) -> Graph:
    """A graph with the same outputs and gradients, that writes no variable and calls no host function.

    Collectives have to stay. They get a label of their own, so that a repeat can meet only another repeat.
    """
    if not is_observable(graph):
        return graph

    def visit(op: Operation, operands: Sequence[Value]) -> Sequence[Value] | None:
        if op.primitive is ops.assign:
            return [ops.stand_in(*operands)]
        if op.primitive.kind is Kind.CONTROL:
            return ops.emit_like(op, operands, list(map(unobservable, op.regions))).results
        if op.primitive.is_observable and not op.results:
            return ()
        if isinstance(op.primitive, ops.Collective):
            return op.primitive.emit(
                *operands, **op.attrs | {"label": f"a repeat of {op.attrs['label']}"}
            ).results
        return None

    with Graph(graph.name, graph.inputs) as result:
        result.outputs = inline(graph, graph.inputs, visit=visit)
    return result
