"""The subcommands that compile IR text: `agog opt` prints a stage, and `agog view` writes a web page."""

from __future__ import annotations

import contextlib
import os
import sys
from argparse import Namespace
from collections.abc import Iterator

from agog.frontend.cli.files import Failure, Misuse, load, name_of, read_graph, write
from agog.ir import Graph
from agog.ir.sizes.substitution import sizes_in
from agog.ir.text.printer import to_text
from agog.passes import listed
from agog.passes.manager import (
    PIPELINE,
    Pass,
    Watcher,
    all_passes,
    find_pass,
    passes_of,
    run_passes,
    stage_of,
    summary,
)
from agog.passes.memory.calling_convention import Boundary
from agog.passes.validate_input import validate_input
from agog.runtime.compile.listings import STAGES, listing
from agog.runtime.devices.hardware import HOST

FORMATS = *STAGES, "dot"


def _pass(name: str) -> str | Pass:
    module, _, attribute = name.rpartition(":")
    try:
        if not module:
            return find_pass(name)[0]
        found: Pass = getattr(load(module), attribute)
        find_pass(found)
    except (AttributeError, TypeError, ValueError) as error:
        raise Misuse(f"agog: {error}") from None
    return found


def prepared(options: Namespace, watch: Watcher | None = None) -> tuple[Graph, bytes]:
    """Read the input and run the requested passes. Returns the resulting graph and the input's text."""
    for module in options.load:
        load(module)
    passes = [_pass(str(name)) for name in listed(options.passes)]
    graph, text = read_graph(options.file)
    if sizes_in(graph) and (passes or options.command == "view" or options.emit):
        raise Failure("agog: text with symbolic sizes can be checked and printed, but not compiled")
    with reporting(graph):
        if stage_of(graph) == "traced":
            validate_input(graph)
        return run_passes(graph, passes, check=True, watch=watch), text


@contextlib.contextmanager
def reporting(graph: Graph) -> Iterator[None]:
    """Turn the compiler's errors about this graph into a `Failure`.

    In the lower dialects, `kernel` and `buffer`, the verifier does not check all that the passes assume. So
    for a graph that is already lowered, any exception is reported as an error in the input.
    """
    blamed = (ValueError, MemoryError, OverflowError) if stage_of(graph) == "traced" else (Exception,)
    try:
        yield
    except blamed as error:
        raise Failure(f"agog: error: {error or type(error).__name__}") from None


def boundary_of(graph: Graph) -> Boundary:
    return Boundary(tuple([x.type.layout for x in graph.inputs]))


def _list_passes() -> None:
    for name, apply in all_passes().items():
        print(f"{name:20}{summary(apply)}")
    for stage in PIPELINE:
        verb = "runs" if stage == "optimized" else "goes on with"
        print(f"\n--emit {stage} {verb} {','.join(passes_of(stage))}")


def opt(options: Namespace) -> None:
    if options.list_passes:
        return _list_passes()
    timings: list[tuple[str, float, int]] = []

    def watch(name: str, graph: Graph, seconds: float) -> None:
        timings.append((name, seconds, len(graph.ops)))
        if options.print_after_all:
            print(f"// after {name}\n{to_text(graph, locations=options.locations)}", file=sys.stderr)

    graph, _ = prepared(options, watch)
    with reporting(graph):
        stage = options.emit or stage_of(graph)
        if stage == "dot":
            text = graph.to_dot()
        else:
            text = listing(graph, boundary_of(graph), stage, options.locations, watch)
    write(options.output, text)
    if options.timing:
        print(f"{'pass':20}{'ms':>10}{'ops after':>12}", file=sys.stderr)
        for name, seconds, count in timings:
            print(f"{name:20}{1e3 * seconds:10.3f}{count:12}", file=sys.stderr)
        print(f"{'total':20}{1e3 * sum(seconds for _, seconds, _ in timings):10.3f}", file=sys.stderr)


def view(options: Namespace) -> None:
    from agog.frontend.viewer.page import page
    from agog.frontend.viewer.panes import gather
    from agog.frontend.viewer.sources import IRText

    graph, text = prepared(options)
    modified = os.path.getmtime(options.file) if os.path.isfile(options.file) else None
    given = IRText(name_of(options.file), text.decode(errors="replace"), modified)
    with reporting(graph):
        html = page(gather(graph, graph, boundary_of(graph), HOST.target, given))
    write(options.output, html)
