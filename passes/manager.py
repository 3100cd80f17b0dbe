"""The pass manager: the passes by name, and the default pipeline from a traced graph down to buffers.

A pass is a function from a graph to a graph. The first sentence of its docstring goes in the reference and in
`agog opt --list-passes`, and the tests check the IR that the docstring shows before and after. `order.py` has
the rules that the pipeline's order must meet.
"""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from agog.ir import Graph, ops, verify
from agog.ir.errors import IRError
from agog.passes.complexes import interleave, lower_ffts, split_complex
from agog.passes.extents import expand_extents, narrow
from agog.passes.fusion.convolutions import lower_convolutions, unfold_convolutions
from agog.passes.fusion.epilogues import attach_epilogues
from agog.passes.fusion.fuse import fuse
from agog.passes.fusion.lower import lower
from agog.passes.fusion.lower_control import lower_control
from agog.passes.fusion.siblings import fuse_siblings
from agog.passes.fusion.sorts import lower_sorts
from agog.passes.fusion.views import hoist_slices, sink_reshapes
from agog.passes.lower_vjps import lower_vjps, pair_loops
from agog.passes.memory.buffer_reuse import plan_memory
from agog.passes.memory.bufferize import bufferize
from agog.passes.memory.calling_convention import Boundary
from agog.passes.memory.inplace import order_updates
from agog.passes.optimize.cse import eliminate_common_subexpressions
from agog.passes.optimize.dce import eliminate_dead_code
from agog.passes.optimize.inline import expand, inline_calls
from agog.passes.optimize.licm import hoist_invariants
from agog.passes.optimize.loops import canonicalize_loops
from agog.passes.optimize.panels import pack_weights
from agog.passes.optimize.rotations import unroll_rotations
from agog.passes.optimize.selects import drop_hidden_selects
from agog.passes.optimize.simplify import fold, simplify
from agog.passes.optimize.slices import merge_slices
from agog.passes.optimize.upcast import upcast
from agog.passes.rewriting import everywhere

Pass: TypeAlias = Callable[[Graph], Graph]
Watcher: TypeAlias = Callable[[str, Graph, float], None]  # gets each pass's name, result and seconds

PASSES: dict[str, Pass] = {
    "inline": everywhere(inline_calls),
    "expand": everywhere(expand),
    "pair-loops": everywhere(pair_loops),
    "narrow": narrow,
    "expand-extents": expand_extents,
    "split-complex": split_complex,
    "fold": everywhere(fold),
    "simplify": everywhere(simplify),
    "canonicalize-loops": canonicalize_loops,
    "merge-slices": everywhere(merge_slices),
    "hoist-invariants": everywhere(hoist_invariants),
    "cse": everywhere(eliminate_common_subexpressions),
    "drop-selects": everywhere(drop_hidden_selects),
    "dce": eliminate_dead_code,
    "lower-vjps": lower_vjps,
    "pack-weights": everywhere(pack_weights),
    "unroll-rotations": everywhere(unroll_rotations),
    "lower-control": everywhere(lower_control),
    "lower-ffts": lower_ffts,
    "lower-convolutions": everywhere(lower_convolutions),
    "unfold-convolutions": everywhere(unfold_convolutions),
    "lower-sorts": everywhere(lower_sorts),
    "widen": everywhere(upcast),
    "hoist-slices": everywhere(hoist_slices),
    "sink-reshapes": everywhere(sink_reshapes),
    "order-updates": everywhere(order_updates),
    "lower": everywhere(lower),
    "fuse": everywhere(fuse),
    "epilogues": everywhere(attach_epilogues),
    "fuse-siblings": everywhere(fuse_siblings),
}

# What runs on a traced graph ahead of a user's own passes, and so before any transform of it.
BEFORE_TRANSFORMS = ("inline",)

# The passes that make each stage from the one before. The last stage, "buffers", also depends on the strides
# of a call, so `stages` runs its passes itself.
PIPELINE = {
    "optimized": (
        "inline",
        "expand",
        "pair-loops",
        "narrow",
        "expand-extents",
        "split-complex",
        "simplify",
        "canonicalize-loops",
        "merge-slices",
        "hoist-invariants",
        "cse",
        "drop-selects",
        "dce",
    ),
    "fused": (
        "lower-vjps",
        "pack-weights",
        "unroll-rotations",
        "lower-control",
        "lower-ffts",
        "lower-convolutions",
        "unfold-convolutions",
        "lower-sorts",
        "widen",
        "hoist-slices",
        "sink-reshapes",
        "order-updates",
        "lower",
        "dce",
        "fuse",
        "epilogues",
        "fuse-siblings",
    ),
}
GRAPH_STAGES = "traced", *PIPELINE, "buffers"

# The passes of the pipeline that only one kind of target runs.
CPU_ONLY = "pack-weights", "lower-convolutions"
ACCELERATOR_ONLY = "unfold-convolutions", "lower-sorts"

# Whether `stages` verifies after each pass. The tests turn it on.
always_verify = False


def passes_of(stage: str, on_host: bool = True) -> list[str]:
    """The passes that make a stage of `PIPELINE`, for the CPU or for an accelerator."""
    return [name for name in PIPELINE[stage] if name not in (ACCELERATOR_ONLY if on_host else CPU_ONLY)]


def summary(apply: Callable[..., object]) -> str:
    """The first sentence of a docstring, on one line."""
    return " ".join((inspect.getdoc(apply) or "").split()).partition(". ")[0].removesuffix(".")


def all_passes() -> dict[str, Pass]:
    """`PASSES`, and those on scalar code, which only a program with a loop or a branch has to load."""
    from agog.passes.scalar.pipeline import SCALAR_PASSES

    return PASSES | SCALAR_PASSES


def find_pass(each: str | Pass) -> tuple[str, Pass]:
    """A pass and its name, from either."""
    if callable(each):
        return getattr(each, "__name__", type(each).__name__), each
    if not isinstance(each, str):
        raise TypeError(f"a pass is a name, or a function from a graph to a graph, not {each!r}")
    known = PASSES if each in PASSES else all_passes()
    if each not in known:
        import difflib  # A first op need not load it.

        guess = "".join(f" Did you mean {x}?" for x in difflib.get_close_matches(each, known, 1))
        raise ValueError(f"there is no pass {each!r}; the passes are {', '.join(known)}.{guess}")
    return each, known[each]


def _apply(name: str, apply: Pass, graph: Graph, check: bool, watch: Watcher | None) -> Graph:
    began = time.perf_counter()
    result = apply(graph)
    seconds = time.perf_counter() - began
    if not isinstance(result, Graph):
        raise TypeError(f"the pass {name!r} must return a graph, not {type(result).__name__}")
    if check:
        try:
            verify(result)
        except IRError as error:
            raise IRError(f"the pass {name!r} left a broken graph: {error}") from None
    if watch is not None:
        watch(name, result, seconds)
    return result


def run_passes(
    graph: Graph, passes: Iterable[str | Pass], check: bool, watch: Watcher | None = None
) -> Graph:
    """Apply passes in order. With `check`, verify the result of each."""
    for name, apply in list(map(find_pass, passes)):
        graph = _apply(name, apply, graph, check, watch)
    return graph


def stage_of(graph: Graph) -> str:
    """The earliest stage that a graph can be at, judging by its dialects."""
    dialects = {op.name.partition(".")[0] for op in ops.all_ops(graph)}
    if dialects & {"buffer", "scalar"} or any(x.type.strides is not None for x in graph.inputs):
        return "buffers"
    return "fused" if "kernel" in dialects else "traced"


def stages(
    graph: Graph,
    boundary: Boundary,
    watch: Watcher | None = None,
    first: str | None = None,
    on_host: bool = True,
) -> Iterator[tuple[str, Graph]]:
    """Compile a graph, yielding each stage's name and graph, from `first` (by default
    its own) to "buffers"."""

    def share_memory(buffers: Graph) -> Graph:
        return interleave(plan_memory(buffers, boundary.donated, boundary.in_place))

    first = first or stage_of(graph)
    yield first, _apply("trace", lambda same: same, graph, always_verify, None)
    for stage in list(PIPELINE)[GRAPH_STAGES.index(first) :]:
        graph = run_passes(graph, passes_of(stage, on_host), always_verify, watch)
        yield stage, graph
    if first != "buffers":
        graph = _apply("bufferize", lambda x: bufferize(x, boundary), graph, always_verify, watch)
        yield "buffers", _apply("memory", share_memory, graph, always_verify, watch)
