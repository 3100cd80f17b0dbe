"""The passes by name, and the order in which they take a traced graph down to buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from agog.ir import Graph, verify
from agog.ir.errors import IRError
from agog.passes.boundary import Boundary
from agog.passes.bufferize import bufferize
from agog.passes.cleanup import eliminate_common_subexpressions, eliminate_dead_code
from agog.passes.epilogues import attach_epilogues
from agog.passes.fuse import fuse
from agog.passes.inline import inline_calls
from agog.passes.loops import hoist_invariants, lower_control
from agog.passes.lower import lower
from agog.passes.memory import plan_memory
from agog.passes.rewriting import everywhere
from agog.passes.simplify import fold, simplify
from agog.passes.updates import order_updates
from agog.passes.views import hoist_slices, sink_reshapes

PASSES: dict[str, Callable[[Graph], Graph]] = {
    "inline": lambda graph: everywhere(inline_calls)(inline_calls(graph)),
    "fold": everywhere(fold),
    "simplify": everywhere(simplify),
    "hoist-invariants": everywhere(hoist_invariants),
    "cse": everywhere(eliminate_common_subexpressions),
    "dce": eliminate_dead_code,
    "lower-control": everywhere(lower_control),
    "hoist-slices": everywhere(hoist_slices),
    "sink-reshapes": everywhere(sink_reshapes),
    "order-updates": everywhere(order_updates),
    "lower": everywhere(lower),
    "fuse": everywhere(fuse),
    "epilogues": everywhere(attach_epilogues),
}

PIPELINE = {
    "optimized": ("inline", "simplify", "hoist-invariants", "cse", "dce"),
    "fused": (
        "lower-control",
        "hoist-slices",
        "sink-reshapes",
        "order-updates",
        "lower",
        "dce",
        "fuse",
        "epilogues",
    ),
}

# Whether `stages` verifies after each pass. The tests turn it on.
always_verify = False


def _checked(name: str, graph: Graph, check: bool) -> Graph:
    if check:
        try:
            verify(graph)
        except IRError as error:
            raise IRError(f"the pass {name!r} left a broken graph: {error}") from None
    return graph


def run_passes(graph: Graph, names: Sequence[str], check: bool) -> Graph:
    for name in names:
        if name not in PASSES:
            raise ValueError(f"there is no pass {name!r}; the passes are {', '.join(PASSES)}")
        graph = _checked(name, PASSES[name](graph), check)
    return graph


def stages(graph: Graph, boundary: Boundary) -> Iterator[tuple[str, Graph]]:
    """Each stage's name and graph, from "traced" to "buffers"."""
    yield "traced", _checked("trace", graph, always_verify)
    for stage, names in PIPELINE.items():
        graph = run_passes(graph, names, always_verify)
        yield stage, graph
    graph = _checked("bufferize", bufferize(graph, boundary), always_verify)
    yield "buffers", _checked("memory", plan_memory(graph, boundary.donated), always_verify)
