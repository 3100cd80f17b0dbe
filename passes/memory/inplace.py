"""Prepares for in-place updates, by making every read of the old tensor finish before the update.

`buffer_reuse.py` can then give the updated tensor the old one's buffer.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind
from agog.passes.analysis.effects import variable_results
from agog.passes.rewriting import rewrite_graph


class ViewRoots(dict[Value, Value]):
    """Maps each value to the one whose memory it lies in: itself, unless it is a view."""

    def __init__(self, graph: Graph) -> None:
        for op in graph.ops:
            if op.primitive.kind is Kind.VIEW:
                self[op.result] = self[op.operands[0]]

    def __missing__(self, x: Value) -> Value:
        return x

    def updated_by(self, op: Operation) -> list[Value]:
        return [self[op.operands[at]] for at in replaced_operands(op).values()]


def replaced_operands(op: Operation) -> dict[int, int]:
    """Maps the position of each result that is a new version of an operand, and could reuse its
    memory, to that operand's position."""
    if op.primitive.updates_part:
        return {0: 0}
    if op.primitive is not ops.cond:
        return {at: at for at in range(ops.carried(op))}
    found = variable_results(op)
    taken = {0, *found.values()}
    for branch in op.regions:
        numbers = input_versions(branch)
        for at, output in enumerate(branch.outputs):
            if at not in found and (number := numbers.get(output, 0)) not in taken:
                found[at] = number
                taken.add(number)
    return found


def input_versions(graph: Graph) -> dict[Value, int]:
    """For each value that is an input, or a later version of one: the number of that input."""
    numbers = {x: at for at, x in enumerate(graph.inputs)}
    for op in graph.ops:
        for result, operand in ({0: 0} if op.primitive is ops.assign else replaced_operands(op)).items():
            if op.operands[operand] in numbers:
                numbers[op.results[result]] = numbers[op.operands[operand]]
    return numbers


def order_updates(graph: Graph) -> Graph:
    """Delay each update until its result is needed, and copy the slices of the tensor that it updates.

    A slice is a view, so without the copy it would keep the whole old tensor alive.

    Before:

        func (%0: tensor<100xf32>, %1: tensor<1xf32>, %2: tensor<i64>) {
          %3 = ag.update_slice %0, %1, %2 {spans = [{axis = 0, size = 1, step = 1}]} : tensor<100xf32>
          %4 = ag.slice %0, %2 {spans = [{axis = 0, size = 1, step = 1}]} : tensor<1xf32>
          return %3, %4
        }

    After:

        func (%0: tensor<100xf32>, %1: tensor<1xf32>, %2: tensor<i64>) {
          %3 = ag.slice %0, %2 {spans = [{axis = 0, size = 1, step = 1}]} : tensor<1xf32>
          %4 = ag.copy %3 : tensor<1xf32>
          %5 = ag.update_slice %0, %1, %2 {spans = [{axis = 0, size = 1, step = 1}]} : tensor<100xf32>
          return %5, %4
        }
    """
    roots = ViewRoots(graph)
    updated = {x for op in graph.ops for x in roots.updated_by(op)}
    if not any(op.primitive.reads_part and roots[op.operands[0]] in updated for op in graph.ops):
        return graph
    parts = {
        op.results[0]
        for op in graph.ops
        if op.primitive is ops.take_slice and (whole := roots[op.result]) in updated
        if op.result.type.size < whole.type.size
    }
    parts -= {op.operands[0] for op in graph.ops if op.primitive is ops.take_slice}
    ordered = _delayed(graph.ops, graph.outputs)
    is_part = iter([not parts.isdisjoint(op.results) for op in ordered])

    def detach(op: Operation) -> Value | None:
        return ops.copy(ops.take_slice(*op.operands, **op.attrs)) if next(is_part) else None

    return rewrite_graph(graph.with_ops(ordered), detach)


def _delayed(block: Sequence[Operation], outputs: Sequence[Value]) -> list[Operation]:
    """The ops, with each update moved down to just before the first use of its result."""
    ordered: list[Operation] = []
    waiting: dict[Value, Operation] = {}

    def release(needed: Iterable[Value]) -> None:
        for value in needed:
            stack = [waiting.pop(value)] if value in waiting else []
            while stack:
                earlier = next((x for x in stack[-1].operands if x in waiting), None)
                if earlier is None:
                    ordered.append(stack.pop())
                else:
                    stack.append(waiting.pop(earlier))

    for op in block:
        if op.primitive.updates_part:
            waiting[op.result] = op
        else:
            release(op.operands)
            ordered.append(op)
    release(outputs)
    return ordered
