"""Passes from IR to IR. `run(graph, "cse,dce")` applies some by name."""

from __future__ import annotations

from agog.ir import Graph

__all__ = ["run"]


def run(graph: Graph, passes: str, *, verify: bool = True) -> Graph:
    """Apply passes, named with commas between, and return the new graph. `graph` does not change."""
    from agog.passes.manager import run_passes

    return run_passes(graph, [name.strip() for name in passes.split(",") if name.strip()], verify)
