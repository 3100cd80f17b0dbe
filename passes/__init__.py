"""Passes from IR to IR. `run(graph, "cse,dce")` applies some by name.

`manager.py` names the passes and lists the default pipeline: `optimize/`, then `fusion/`, then `memory/`. The
transforms, `autodiff/` and `batching.py`, run before it, on traced graphs. A pass never changes the graph
that it is given, and imports nothing of agog but `agog.ir` and other passes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

from agog.ir import Graph

__all__ = ["run"]

Passes: TypeAlias = str | Iterable[str | Callable[[Graph], Graph]]


def listed(passes: Passes) -> list[str | Callable[[Graph], Graph]]:
    """The passes as a list, from any form that `run` accepts."""
    if isinstance(passes, str):
        return [name.strip() for name in passes.split(",") if name.strip()]
    return [passes] if callable(passes) else list(passes)


def run(graph: Graph, passes: Passes, *, verify: bool = True) -> Graph:
    """Apply passes in the order given, and return the new graph. `graph` does not change.

    Args:
        graph: A graph from tracing, from `agog.ir.parse` or from other passes.
        passes: Names with commas between, or a list of names and of functions from a graph to a graph. `agog
            opt --list-passes` lists the names.
        verify: Whether to verify the result of each pass.

    Raises:
        ValueError: There is no pass of some name.
        IRError: A pass left a broken graph.

    Example:
        >>> graph = ag.function(lambda x: ag.exp(x) + ag.exp(x)).trace(ag.ones(2)).graph
        >>> [op.name for op in ag.passes.run(graph, "cse,dce").ops]
        ['ag.exp', 'ag.add']
    """
    from agog.passes.manager import run_passes

    if not isinstance(graph, Graph):
        raise TypeError(f"passes run on a Graph, not on a {type(graph).__name__}: see agog.ir.parse")
    return run_passes(graph, listed(passes), verify)
