"""Puts the figures of a run into the docs: the whole table, and a chart of the headline rows."""

from __future__ import annotations

import re
import statistics
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.harness import FIGURES_HEADER, Row
from benchmarks.npbench import FIRST_CALL

DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- python -m benchmarks --record -->", "<!-- end -->"
NPBENCH_START = "<!-- python -m benchmarks --npbench FOLDER --record -->"

# Each label, and the workload whose first row it shows.
HEADLINES = {
    "a + b on 2\u00d72": "`a + b`, 2x2",
    "Training step of a small MLP, eager": "Eager SGD step, MLP 64-128-10, batch 32",
    "The same step, staged": "The same step, staged",
    "Import and first op": "Import and first op, warm cache",
    "ODE by RK4": "RK4, 10,000 float64 steps, with a vector: every state",
    "Its gradient": "Gradient of RK4, 10,000 float64 steps, with a vector: every state",
    "A triangular update, element by element": "Scalar nest: a triangular update, size 1,000",
    "NUTS on logistic regression, 2000\u00d725": "NUTS on logistic regression, 2000x25: one gradient",
    "Softmax, 4096\u00d71024": "Softmax, 4096x1024",
    "Matrix product, 1024\u00d71024": "`a @ b`, 1024x1024 and 1024x1024",
    "distilgpt2, one token": "distilgpt2: one token after 128",
    "ResNet-18, one image": "ResNet-18, one image",
}

# Each family of rows that has a geometric mean, and a pattern for "workload | peer".
FAMILIES = {
    "matrix products": r"^`a(\.T)? @ b(\.T)?`, \S+ and ",
    "scalar nests": r"^Scalar nest.*Numba$",
    "gradients beside Numba's value": r"Numba's value$",
}


def record(machine: str, rows: Sequence[Row], docs: Path = DOCS) -> None:
    means = (
        f"{label}, {statistics.geometric_mean(ratios):.2f}x"
        for label, pattern in FAMILIES.items()
        if (ratios := [row.ratio for row in rows if re.search(pattern, f"{row.workload} | {row.peer}")])
    )
    table = "\n".join([FIGURES_HEADER, *(row.figures() for row in rows)])
    _replace(docs, START, machine, table, f"Geometric means: {'; '.join(means)}.")
    shown = {label: next(row for row in rows if row.workload == name) for label, name in HEADLINES.items()}
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}):
        _chart(machine.partition(";")[0], shown).savefig(docs / "images/speed.svg", metadata={"Date": None})


def record_npbench(machine: str, rows: Sequence[Row], docs: Path = DOCS) -> None:
    """Each program has one line, for its calls and its first call."""
    calls = [row for row in rows if not row.workload.endswith(FIRST_CALL)]
    firsts = {row.workload.removesuffix(FIRST_CALL): row for row in rows if row not in calls}
    lines = [
        "| Program | agog | Peer | Its time | Ratio | First call | Numba's | Ratio |",
        "|---|--:|---" + "|--:" * 5 + "|",
    ]
    for row in calls:
        first = firsts.get(row.workload)
        _, ours, _, *theirs = first.cells() if first else [""] * 5
        lines.append(f"| {' | '.join([*row.cells(), ours, *theirs])} |")
    means = (statistics.geometric_mean(row.ratio for row in each) for each in (calls, firsts.values()))
    summary = "Geometric means: calls, {:.2f}x; first calls, {:.2f}x.".format(*means)
    _replace(docs, NPBENCH_START, machine, "\n".join(lines), summary)


def _replace(docs: Path, start: str, *paragraphs: str) -> None:
    page = docs / "performance.md"
    before, _, rest = page.read_text("utf-8").partition(start)
    page.write_text("\n\n".join([before + start, *paragraphs, rest[rest.index(END) :]]), "utf-8")


def _chart(machine: str, rows: dict[str, Row]) -> Figure:
    figure = Figure((8, 1 + 0.3 * len(rows)), layout="constrained")
    axes, ratios = figure.subplots(), [row.ratio for row in rows.values()]
    colours = ["#2a7ab9" if ratio >= 1 else "#c8553d" for ratio in ratios]
    axes.barh(list(rows), [ratio - 1 for ratio in ratios], left=1, color=colours)
    for place, row in enumerate(rows.values()):
        axes.text(
            1.06 * max(row.ratio, 1),
            place,
            f"{row.ratio:.{int(row.ratio < 10)}f}\u00d7 {row.peer}",
            va="center",
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.9 * min(1, *ratios), 3 * max(ratios)))
    axes.set_xlabel(f"Times faster than the peer, on a log scale ({machine})")
    axes.xaxis.set_major_formatter("{x:g}\u00d7")
    axes.invert_yaxis()
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    return figure
