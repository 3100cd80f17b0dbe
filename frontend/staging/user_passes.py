"""Checks and runs the `passes` that a user gives to `ag.function`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from agog.ir import Graph
from agog.ir.errors import IRError
from agog.passes.analysis.effects import final_values
from agog.passes.optimize.inline import inline_calls

Passes: TypeAlias = Sequence[Callable[[Graph], Graph]]


def checked(passes: Passes) -> tuple[Any, ...]:
    """The user's passes, as a tuple. Only functions are accepted, not the names of built-in passes.

    The built-in passes run later anyway, and some of them would lose gradients if they ran this early.
    """
    given = tuple([passes] if callable(passes) else passes)
    if not all(map(callable, given)):
        raise TypeError(f"passes is a list of functions from a graph to a graph, not {passes!r}")
    return given


def rewritten(graph: Graph, passes: Sequence[Any]) -> Graph:
    """Run the user's passes.

    They run once, on the traced graph, so gradients and callers see their result.
    """
    from agog.passes.manager import BEFORE_TRANSFORMS, run_passes
    from agog.passes.validate_input import validate_input

    result = run_passes(graph, [*BEFORE_TRANSFORMS, *passes], check=True)
    validate_input(result)
    for side, old, new in ("inputs", graph.inputs, result.inputs), ("outputs", graph.outputs, result.outputs):
        if [x.type for x in old] != [x.type for x in new]:
            raise IRError(f"the passes of {graph.name} must keep the types of its {side}")
    if not final_values(inline_calls(result)).keys() <= final_values(inline_calls(graph)).keys():
        raise IRError(f"the passes of {graph.name} made it write an input that is not a Variable it wrote")
    return result
