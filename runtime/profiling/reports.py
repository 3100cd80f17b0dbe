"""A profile as tables for people, and as a trace for Perfetto."""

from __future__ import annotations

import collections
import json
import linecache
import os
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from agog.ir.graph import Location
from agog.runtime.profiling import accounting
from agog.runtime.profiling.causes import size_text
from agog.runtime.profiling.costs import Cause, Cost, ProfiledFunction
from agog.runtime.profiling.events import Event, _Run

MAX_TEXT = 60  # characters of a name or of a source line
WIDTH = 100  # of a paragraph

_DETAILS = "op_type", "device", "node_id", "step_id", "location", "module", "bytes"
_NUMBERS = {"Calls", "Runs", "Total (ms)", "Mean (us)", "Backward (ms)", "Share", "Memory"}


def _short(text: str) -> str:
    return text if len(text) <= MAX_TEXT else text[: MAX_TEXT - 3] + "..."


def _place(location: Location) -> str:
    return f"{os.path.basename(location.file)}:{location.line}"


def _source(location: Location) -> str:
    return _short(linecache.getline(location.file, location.line).strip())


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Align the cells. A column whose cells are all empty is left out."""
    columns = [column for column in zip(header, *rows, strict=True) if not rows or any(column[1:])]
    aligned = [
        [(cell.rjust if column[0] in _NUMBERS else cell.ljust)(width) for cell in column]
        for column in columns
        for width in [max(map(len, column))]
    ]
    return "\n".join(map("  ".join, zip(*aligned, strict=True)))


def _share(seconds: float, whole: float) -> str:
    return f"{seconds / whole if whole else 0:.1%}"


def table_of_costs(costs: Sequence[Cost], by: str) -> str:
    whole = sum(cost.seconds for cost in costs)

    def cells(cost: Cost) -> dict[str, str]:
        return {
            "Line": _place(cost.location),
            "Module": cost.location.module or "(none)" * (by == "module"),
            "Kernel": _short(cost.name),
            "Runs": str(cost.runs),
            "Total (ms)": f"{cost.seconds * 1e3:.3f}",
            "Backward (ms)": f"{cost.backward_seconds * 1e3:.3f}" if cost.backward_seconds else "",
            "Share": _share(cost.seconds, whole),
            "Memory": size_text(cost.bytes),
            "Source": _source(cost.location),
        }

    after = {"line": ["Module", "Source"], "module": ["Line"], "kernel": ["Line", "Module"]}[by]
    header = [by.title(), "Runs", "Total (ms)", "Backward (ms)", "Share", "Memory", *after]
    return _table(header, [[row[name] for name in header] for row in map(cells, costs)])


def table_of_calls(runs: Sequence[_Run], functions: Sequence[ProfiledFunction]) -> str:
    """A row for each name and device. Kernels are under the function or the loop that runs them."""
    calls: dict[tuple[str, str], list[Cost]] = collections.defaultdict(list)
    compiled: dict[tuple[str, str], list[ProfiledFunction]] = collections.defaultdict(list)
    for device, cost in accounting.eager_ops(runs):
        calls[cost.name, device].append(cost)
    for x in functions:
        calls[x.name, x.device].append(Cost(x.name, x.location, x.calls, x.seconds, 0, 0))
        compiled[x.name, x.device].append(x)
    whole = sum(run.call.duration for run in runs)

    def row(name: str, device: str, count: int, seconds: float, location: Location) -> list[str]:
        times = f"{seconds * 1e3:.3f}", f"{seconds / count * 1e6:.1f}", _share(seconds, whole)
        return [_short(name), device, str(count), *times, _place(location), location.module]

    def rows() -> Iterator[list[str]]:
        for (name, device), costs in sorted(calls.items(), key=lambda item: -sum(x.seconds for x in item[1])):
            total = accounting.total(costs)
            yield row(name, device, sum(cost.runs for cost in costs), total.seconds, total.location)
            steps = [[outer, *inner] for outer, inner in accounting.steps(compiled[name, device])]
            for outer, *inner in sorted(steps, key=lambda step: -sum(x.seconds for x in step)):
                total = accounting.total([outer, *inner])
                yield row(f"  {outer.name}", device, outer.runs, total.seconds, total.location)
                yield from (row(f"    {x.name}", device, x.runs, x.seconds, x.location) for x in inner)

    header = "Op", "Device", "Calls", "Total (ms)", "Mean (us)", "Share", "Line", "Module"
    return _table(header, list(rows()))


def paragraph(cause: Cause) -> str:
    times = "once" if cause.times == 1 else f"{cause.times} times"
    times = f"about {cause.times} steps" if cause.kind == "unrolled loop" else times
    amount = f"{times}, {cause.seconds * 1e3:.3f} ms" if cause.seconds else times
    heading = f"{_place(cause.location)}: {cause.kind} in {cause.function} ({amount})"
    text = textwrap.wrap(f"{cause.problem}. {cause.cure}.", WIDTH)
    return "\n    ".join(filter(None, [heading, _source(cause.location), *text]))


def chrome_trace(events: Sequence[Event]) -> str:
    """There is a track for each thread and device. Times are in microseconds."""
    tracks: dict[tuple[str, int], int] = {}
    records: list[dict[str, Any]] = []
    for event in events:
        track = tracks.setdefault((f"{event.thread} on {event.device}", event.thread_id), len(tracks) + 1)
        # Whole nanoseconds, so that rounding cannot make a kernel stick out of its call.
        start, end = (round(seconds * 1e9) for seconds in (event.start, event.start + event.duration))
        details = {name: getattr(event, name) for name in _DETAILS}
        when = {"ts": start / 1e3, "dur": (end - start) / 1e3, "pid": os.getpid(), "tid": track}
        records.append({"name": event.name, "cat": event.kind, "ph": "X", **when, "args": details})
    for (name, _), track in tracks.items():
        where = {"ts": 0, "pid": os.getpid(), "tid": track}
        records.append({"name": "thread_name", "ph": "M", **where, "args": {"name": name}})
    return json.dumps({"traceEvents": records, "displayTimeUnit": "ns"})
