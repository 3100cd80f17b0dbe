"""A profile's events as a table for people, and as a trace for Perfetto."""

from __future__ import annotations

import collections
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from agog.runtime.profiling.events import Event

MAX_NAME = 60  # characters in the table


def summary_table(events: Sequence[Event]) -> str:
    calls = {event.node_id: event for event in events if event.kind != "kernel"}
    totals: dict[tuple[str, str], list[float]] = collections.defaultdict(list)
    kernels: dict[tuple[str, str], dict[str, list[float]]] = collections.defaultdict(dict)
    for event in events:
        call = calls.get(event.node_id, event)
        if event.kind == "kernel":
            kernels[call.name, call.device].setdefault(event.name, []).append(event.duration)
        else:
            totals[call.name, call.device].append(event.duration)
    whole = sum(map(sum, totals.values()))

    def row(name: str, device: str, durations: list[float]) -> tuple[str, ...]:
        total, shown = sum(durations), name if len(name) <= MAX_NAME else name[: MAX_NAME - 3] + "..."
        mean, share = total / len(durations), total / whole if whole else 0
        return shown, device, str(len(durations)), f"{total * 1e3:.3f}", f"{mean * 1e6:.1f}", f"{share:.1%}"

    def rows() -> Iterator[tuple[str, ...]]:
        yield "Op", "Device", "Calls", "Total (ms)", "Mean (us)", "Share"
        for (name, device), durations in sorted(totals.items(), key=lambda item: -sum(item[1])):
            yield row(name, device, durations)
            for kernel, times in sorted(kernels[name, device].items(), key=lambda item: -sum(item[1])):
                yield row(f"  {kernel}", device, times)

    table = list(rows())
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(cells, "<<>>>>", widths, strict=True))
        for cells in table
    )


def chrome_trace(events: Sequence[Event]) -> str:
    """There is a track for each thread and device. Times are in microseconds."""
    tracks: dict[tuple[str, int], int] = {}
    records: list[dict[str, Any]] = []
    for event in events:
        track = tracks.setdefault((f"{event.thread} on {event.device}", event.thread_id), len(tracks) + 1)
        # Whole nanoseconds, so that rounding cannot make a kernel stick out of its call.
        start, end = (round(seconds * 1e9) for seconds in (event.start, event.start + event.duration))
        details = {
            name: getattr(event, name) for name in ("op_type", "device", "node_id", "step_id", "location")
        }
        when = {"ts": start / 1e3, "dur": (end - start) / 1e3, "pid": os.getpid(), "tid": track}
        records.append({"name": event.name, "cat": event.kind, "ph": "X", **when, "args": details})
    for (name, _), track in tracks.items():
        where = {"ts": 0, "pid": os.getpid(), "tid": track}
        records.append({"name": "thread_name", "ph": "M", **where, "args": {"name": name}})
    return json.dumps({"traceEvents": records, "displayTimeUnit": "ns"})
