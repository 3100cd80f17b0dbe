"""Gathers a profile's page: the panes of its functions, with time and memory beside lines and kernels."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from agog.frontend.viewer.lineage import Lineage, is_control
from agog.frontend.viewer.panes import Panes
from agog.frontend.viewer.places import Places
from agog.frontend.viewer.rows import ANY_GROUP, Row, RowMark, types_text
from agog.frontend.viewer.sources import Sources, place_text
from agog.ir import buffer, ops
from agog.ir.sizes import example_of
from agog.ir.sizes.substitution import map_sizes
from agog.runtime.compile.linker import label_of
from agog.runtime.devices.hardware import HOST
from agog.runtime.profiling import accounting
from agog.runtime.profiling.costs import Cause, Cost, ProfiledFunction
from agog.runtime.profiling.records import Profile

MOST_COMPILED = 8  # functions, the slowest, whose stages are shown. Each is compiled again for that.
MOST_INPUTS = 4  # in a title

_FOLDERS = re.compile(r"(?<=\bat )(?:[A-Za-z]:)?[/\\][^:\n]*[/\\](?=[^:\n]*:\d)")  # as in "at /a/b.py:3"


def gather(profile: Profile) -> dict[str, Any]:
    """The data of a profile's page."""
    panes, runs, causes = Panes(HOST.target), profile._runs[:], profile.causes
    functions = list(map(_with_fixed_sizes, accounting.functions(runs, ())))
    titles, eager = list(_titles(functions)), [cost for _, cost in accounting.eager_ops(runs)]
    lineages = {
        at: panes.add(x.graph, x.graph, x.boundary, titles[at] if len(functions) > 1 else "")
        for at, x in enumerate(functions[:MOST_COMPILED])
        if x.device.startswith("cpu")
    }
    traced = [op.location for x in functions for op in ops.all_ops(x.graph)]
    places = Places(panes.numbering, traced, [*(x.site for x in runs), *(x.location for x in causes)])

    kernels, rows = accounting.all_kernels(runs, functions), panes.rows["kernels"]
    for at, x in enumerate(functions):
        own = [*sorted(x.kernels, key=lambda cost: cost.number or 0), accounting.overhead(x)]
        rows += _kernel_rows(titles[at], own, lineages.get(at), places)
    rows += _kernel_rows("eager ops", eager, None, places)
    for location in dict.fromkeys(part.location for kernel in kernels for part in kernel.parts):
        places.of_op(location)  # The source must have the line of each.
    warned = [(cause, places.on_line(cause.location)) for cause in causes]

    sources = panes.sources()
    for cause, origins in warned:
        kinds = dict.fromkeys(x.kind for x in causes if x.location[:2] == cause.location[:2])
        sources.row_of[origins[0]].update({"note": ", ".join(kinds), "is_warning": True})
    panes.rows["slowest"] = list(_line_rows(kernels, places, sources))
    return {
        "name": "profile",
        "seconds": sum(cost.seconds for cost in kernels),
        "counts": {"calls": sum(x.calls for x in functions), "ops": sum(x.runs for x in eager)},
        "modules": list(_module_rows(kernels, places)),
        "causes": [_advice(cause, origins, sources) for cause, origins in warned],
        **panes.data(sources),
    }


def _with_fixed_sizes(function: ProfiledFunction) -> ProfiledFunction:
    """Symbolic sizes get the values of the first call."""
    graph, boundary = map_sizes((function.graph, function.boundary), example_of)
    return function._replace(graph=graph, boundary=boundary)


def _titles(functions: Sequence[ProfiledFunction]) -> Iterator[str]:
    """The traces of one function are told apart by the types of their inputs."""
    counts = collections.Counter(x.name for x in functions)
    for x in functions:
        inputs = types_text(x.graph.inputs[:MOST_INPUTS]) + ", ..." * (len(x.graph.inputs) > MOST_INPUTS)
        yield f"{x.name}({inputs})" if counts[x.name] > 1 else x.name


def _marks(origins: Iterable[int], group: int = ANY_GROUP) -> list[RowMark]:
    return [(origin, group) for origin in dict.fromkeys(origins)]


def _timed(row: Row, cost: Cost) -> Row:
    row.update({"seconds": cost.seconds, "backward": cost.backward_seconds})
    row.update({"bytes": cost.bytes, "runs": cost.runs})
    return row


def _kernel_rows(title: str, kernels: list[Cost], lineage: Lineage | None, places: Places) -> Iterator[Row]:
    if kernels:
        seconds = sum(cost.seconds for cost in kernels)
        yield {"text": title, "is_heading": True, "seconds": seconds, "span": len(kernels)}
    steps = dict(enumerate(buffer.all_steps(lineage.graphs["buffers"]))) if lineage else {}
    for cost in kernels:
        where, names = cost.location.module or place_text(cost.location), cost.name.replace("+", ", ")
        row = _timed({"text": f"{'    ' * (cost.loop is not None)}{where}  {names}"}, cost)
        # With fixed sizes a function may compile to other steps than it ran, so the name must agree too.
        op = None if cost.number is None else steps.get(cost.number)
        if lineage and op in lineage.numbers and label_of(op) == cost.name:
            row["group"] = group = lineage.numbers[op]
            row["note"], row["marks"] = lineage.groups[group].kernel_names, lineage.marks(op, group)
            if is_control(op):
                row["marks"] += _marks(at for part in cost.parts for at in places.of_op(part.location))
        else:  # Mark one origin for each part. An unrolled loop has an equal one for each of its steps.
            row["marks"] = _marks((places.of_op(part.location)[0] for part in cost.parts), places.new_group())
        yield row


def _line_rows(kernels: list[Cost], places: Places, sources: Sources) -> Iterator[Row]:
    """The lines, the slowest first. Their rows in the source get the same figures."""
    modules = collections.defaultdict(list)
    for cost in accounting.totals(kernels, lambda x: (x.file, x.line, x.module)):
        modules[cost.location[:2]].append(cost)
    for cost in accounting.totals(kernels, accounting.KEYS["line"]):
        origins, (slowest, *others) = places.on_line(cost.location), modules[cost.location[:2]]
        source = _timed(sources.row_of[origins[0]], cost)
        text = f"{place_text(sources.places[origins[0]])}  {source['text'].strip()}"
        row = _timed({"text": text, "marks": _marks(origins)}, cost)
        if source.get("is_warning"):
            row.update({"note": source["note"], "is_warning": True})
        elif slowest.location.module and 2 * slowest.seconds > cost.seconds:
            row["note"] = "mostly " * bool(others) + slowest.location.module
        yield row


def _module_rows(kernels: list[Cost], places: Places) -> Iterator[Row]:
    origins: dict[str, list[int]] = collections.defaultdict(list)
    for location in dict.fromkeys(part.location for kernel in kernels for part in kernel.parts):
        origins[location.module] += places.of_op(location)
    for cost in accounting.totals(kernels, accounting.KEYS["module"]) if any(origins) else ():
        module = cost.location.module
        text = f"{module or '(in no module)'}  {cost.name.replace('+', ', ')}"
        yield _timed({"text": text, "marks": _marks(origins[module])}, cost)


def _advice(cause: Cause, origins: Sequence[int], sources: Sources) -> dict[str, Any]:
    return {
        "kind": cause.kind,
        "place": f"{cause.function}, {place_text(sources.places[origins[0]])}",
        "problem": _FOLDERS.sub("", cause.problem),
        "cure": _FOLDERS.sub("", cause.cure),
        "times": cause.times,
        "seconds": cause.seconds,
        "marks": _marks(origins),
    }
