"""Makes a traced graph into one that IR text describes completely, or refuses it.

Text holds no Python, so it would lose a host call, a custom gradient's rule, and the body of a user's op.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from agog.frontend.errors import TraceError
from agog.ir import Graph, Operation, Value, ops
from agog.ir.graph import Location
from agog.ir.primitive import Kind
from agog.passes.analysis.activity import backwards, differentiable_operands, numbers_in
from agog.passes.optimize.inline import expand, inline, inline_calls
from agog.passes.rewriting import everywhere


def refusal(name: str, problem: str, location: object, cure: str) -> TraceError:
    return TraceError(f"{name} cannot be saved, because it {problem} (at {location}). {cure}")


def needs_python(op: Operation) -> bool:
    """Whether the op depends on the Python process that traced it, so that no saved function has one."""
    is_own = op.primitive in (ops.host_call, ops.custom_gradient)
    return is_own or isinstance(op.primitive, ops.Collective | ops.Composite)


def portable(graph: Graph) -> Graph:
    """A graph with the same results, effects and gradients, in which no op `needs_python`."""
    has_own_ops = any(isinstance(op.primitive, ops.Composite) for op in ops.all_ops(graph))
    graph = everywhere(expand if has_own_ops else inline_calls)(graph)
    for op in ops.all_ops(graph):
        _check(graph.name, op)
    if (custom := _rule_in_reach(graph, graph.outputs)) is not None:
        raise refusal(
            graph.name,
            f"has the custom gradient of {custom.attrs['rule'].name}, whose rule is Python code",
            custom.location,
            "If it needs no gradient once it is loaded, return its results through ag.stop_gradient",
        )
    return _without_rules_and_folders(graph)


def _check(name: str, op: Operation) -> None:
    if op.primitive is ops.host_call:
        called = op.attrs["function"].name
        if called == "raise":
            problem, cure = "raises an error that Python must make", "Give the error a constant message"
        else:
            problem, cure = f"calls Python for `{called}`", "Do that outside the function"
        raise refusal(name, problem, op.location, cure)
    if isinstance(op.primitive, ops.Collective):
        problem = f"has the collective {op.name}, and its trace is for one rank of this job"
        raise refusal(name, problem, op.location, "Save the part that computes, and communicate around it")


def _rule_in_reach(graph: Graph, outputs: Iterable[Value]) -> Operation | None:
    """An `ag.custom_gradient` that the gradients of these outputs could reach."""
    reached = {x for x in outputs if x.dtype.is_inexact}
    for op in reversed(graph.ops):
        if not (results := numbers_in(op.results, reached)):
            continue
        if op.primitive is ops.custom_gradient:
            return op
        operands = differentiable_operands(op)
        if op.primitive.kind is Kind.CONTROL:
            inside = backwards(op, results)
            operands = [op.operands[at] for at in inside.inputs]
            for region in op.regions:
                if found := _rule_in_reach(region, [region.outputs[at] for at in inside.outputs]):
                    return found
        reached.update(x for x in operands if x.dtype.is_inexact)
    return None


def _without_rules_and_folders(graph: Graph) -> Graph:
    """Drop the custom gradients, which no gradient reaches, and the folders in locations.

    A saved function is passed on to others, and should not show them the paths on this machine.
    """

    def visit(op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        if op.primitive is ops.custom_gradient:
            return operands[: len(op.results)]
        copy, (file, line, name, module) = op.copy(tuple(operands)), op.location
        copy.location = Location(os.path.basename(file), line, name, module)
        copy.attrs = {
            key: _without_rules_and_folders(x) if isinstance(x, Graph) else x for key, x in op.attrs.items()
        }
        result.ops.append(copy)
        return copy.results

    with Graph(graph.name, graph.inputs) as result:
        result.outputs = inline(graph, graph.inputs, visit=visit)
    return result
