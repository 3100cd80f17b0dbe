"""Activity analysis: finds the values that derivatives flow through.

A value is *active* if it is a float or complex number that depends differentiably on one of the chosen
inputs. Autodiff emits nothing for the others.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from agog.ir import ops
from agog.ir.graph import Operation, Value
from agog.ir.primitive import Kind
from agog.passes.analysis.reachability import Reachability, Reached


def numbers_in(values: Sequence[Value], chosen: Iterable[Value]) -> set[int]:
    """The positions in `values` of those that are among `chosen`."""
    chosen = chosen if isinstance(chosen, set | dict) else set(chosen)
    return {number for number, value in enumerate(values) if value in chosen}


def differentiable_operands(op: Operation) -> Sequence[Value]:
    """The operands that a gradient of the op's results can flow to."""
    if op.primitive is ops.custom_gradient:
        return op.operands[len(op.results) :]
    if op.primitive.aliases_variable:
        return op.operands[:1]
    has_body = op.regions or isinstance(op.primitive, ops.Composite)
    return op.operands if has_body or op.primitive.has_gradient else ()


def active_values(sources: Iterable[Value], block: Sequence[Operation]) -> set[Value]:
    """`sources`, and the values of `block` that depend differentiably on them."""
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
    """Given the active operands of a control-flow op: the region inputs that are active in some iteration,
    and the active results."""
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
    """Given the results of a control-flow op that have gradients: the operands that those reach, and the
    region outputs that have a gradient in some iteration."""
    return _reachability(op).backwards(results)


def gradient_paths(op: Operation, watched: set[int], arriving: Iterable[int]) -> tuple[list[int], list[int]]:
    """Given the active operands of a control-flow op and its results that have gradients: the operands that
    get a gradient in some iteration, and those of the results that contribute to one."""
    inputs, results = forwards(op, watched)
    given = sorted(results.intersection(arriving))
    return sorted(inputs & backwards(op, set(given)).inputs), given
