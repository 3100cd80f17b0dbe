"""Queries about a graph's side effects, and a rewrite that strips them so that the graph can be run again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind
from agog.passes.optimize.inline import inline_calls, visited


def final_values(graph: Graph) -> dict[int, Value]:
    """Maps the input position of each Variable that the graph writes to its last value. Calls must be
    inlined.

    A write in a region is always repeated after that region's op, so regions need no search.
    """
    writes = [op for op in graph.ops if op.primitive is ops.assign]
    current = {value: number for number, value in enumerate(graph.inputs)} if writes else {}
    for op in writes:
        current[op.result] = current.pop(op.operands[0])
    return {number: value for value, number in current.items() if value.op is not None}


def variable_results(op: Operation) -> dict[int, int]:
    """For each Variable that the op's regions write, maps the position of the result that holds its last
    value to the position of its operand."""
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


def inputs_used_after(graph: Graph, function: ops.HostFunction, returned: int = 0) -> set[int]:
    """The positions of the inputs that the graph may read or write once it has called a host function.

    The call may be in a region. All that a loop around it uses counts, because of the next iteration. So do
    the first `returned` outputs.
    """

    def is_call(op: Operation) -> bool:
        return op.primitive is ops.host_call and op.attrs["function"] is function

    graph = inline_calls(graph)
    inputs = {value: number for number, value in enumerate(graph.inputs)}
    used: list[Value] | None = None
    for op in graph.ops:
        if op.primitive is ops.assign and op.operands[0] in inputs:
            inputs[op.result] = inputs[op.operands[0]]
        if used is not None:
            used += op.operands
        elif is_call(op):
            used = []
        elif regions := [x for x in op.regions if any(map(is_call, ops.all_ops(x)))]:
            inside = [at for region in regions for at in inputs_used_after(region, function)]
            used = list(op.operands) if ops.is_loop(op) else [op.operands[at] for at in inside]
    return {inputs[x] for x in [*(used or ()), *graph.outputs[:returned]] if x in inputs}


def is_observable(graph: Graph) -> bool:
    """Whether running the graph twice would show: it writes a Variable, calls the host or has a collective.

    An index check does not count, since it passes or fails in the same way each time.
    """
    return any(op.primitive.is_observable for op in ops.all_ops(graph))


def communicates(graph: Graph) -> bool:
    return any(isinstance(op.primitive, ops.Collective) for op in ops.all_ops(graph))


def unobservable(graph: Graph) -> Graph:
    """A graph with the same outputs and gradients that writes no Variable and calls no host function.

    Backward passes recompute with it. Collectives that give a result have to stay. They get a new label, so
    that one rank's recomputation can match only another rank's.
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

    return visited(graph, visit)
