"""Where derivatives can flow: forwards from some values, and backwards to them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from agog.ir import ops
from agog.ir.graph import Operation, Value
from agog.ir.primitive import Kind
from agog.passes.analysis.reachability import Reachability, Reached


def numbers_in(values: Sequence[Value], chosen: Iterable[Value]) -> set[int]:
    chosen = chosen if isinstance(chosen, set | dict) else set(chosen)
    return {number for number, value in enumerate(values) if value in chosen}


def differentiable_operands(op: Operation) -> Sequence[Value]:
    if op.primitive is ops.custom_gradient:
        return op.operands[len(op.results) :]
    if op.primitive.aliases_variable:
        return op.operands[:1]
    has_body = op.primitive.kind is Kind.CONTROL or isinstance(op.primitive, ops.Composite)
    return op.operands if has_body or op.primitive.has_gradient else ()


def active_values(sources: Iterable[Value], block: Sequence[Operation]) -> set[Value]:
    """The values through which a gradient can reach one of `sources`."""
    active = set(sources)
    for op in block:
        if active.isdisjoint(differentiable_operands(op)):
            continue
        if op.primitive.kind is Kind.CONTROL:
            active.update(op.results[at] for at in forwards(op, numbers_in(op.operands, active)).outputs)
        else:
            active.update(result for result in op.results if result.dtype.is_inexact)
    return active


def _reachability(op: Operation) -> Reachability:
    return Reachability(op, differentiable_operands, lambda x: x.dtype.is_inexact)


def forwards(op: Operation, operands: set[int]) -> Reached:
    """The inputs of the op's regions that vary with these operands at some step, and the results that do."""
    return _reachability(op).forwards(operands)


def sources_of(values: Iterable[Value], block: Sequence[Operation]) -> list[Value]:
    """The float and complex values from outside `block` that gradients of `values` would flow to."""
    reached = dict.fromkeys(values)
    for op in reversed(block):
        if not (results := numbers_in(op.results, reached)):
            continue
        operands = differentiable_operands(op)
        if op.primitive.kind is Kind.CONTROL:
            operands = [op.operands[at] for at in sorted(backwards(op, results).inputs)]
        reached.update((x, None) for x in operands if x.dtype.is_inexact)
        for at in results:
            del reached[op.results[at]]
    return list(reached)


def backwards(op: Operation, results: set[int]) -> Reached:
    """The operands that gradients of these results reach, and the outputs of the op's regions that have a
    gradient at some step."""
    return _reachability(op).backwards(results)
