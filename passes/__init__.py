"""Passes from IR to IR. `run(graph, "cse,dce")` applies some by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

from agog.ir import Graph

__all__ = ["run"]

Passes: TypeAlias = str | Iterable[str | Callable[[Graph], Graph]]


def listed(passes: Passes) -> list[str | Callable[[Graph], Graph]]:
    if isinstance(passes, str):
        return [name.strip() for name in passes.split(",") if name.strip()]
    return [passes] if callable(passes) else list(passes)


def run(graph: Graph, passes: Passes, *, verify: bool = True) -> Graph:
    """Apply passes and return the new graph; `graph` does not change. They are names with commas between, or
    a list of names and of functions from a graph to a graph."""
    from agog.passes.manager import run_passes

    if not isinstance(graph, Graph):
        raise TypeError(f"passes run on a Graph, not on a {type(graph).__name__}: see agog.ir.parse")
    return run_passes(graph, listed(passes), verify)
