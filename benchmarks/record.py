"""Puts the figures of a run into the docs: a row for each family of workloads, and a chart of a few."""

from __future__ import annotations

import re
import statistics
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.harness import Row, ratio_text
from benchmarks.npbench import FIRST_CALL

DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- python -m benchmarks --record -->", "<!-- end -->"
HEADER = "| Workloads | Peers | Count | Mean | The worst | Its ratio |\n|---|---|--:|--:|---|--:|"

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

# Each family's label, its group, and a pattern for "workload | peer". A row goes to the first that it fits.
FAMILIES = (
    ("Every op, tiny", "sweep", ", tiny "),
    ("Every op, middling", "sweep", ", middling "),
    ("Every op, large", "sweep", ", large "),
    ("Ops on 2x2 tensors", "overhead", "2x2 . NumPy"),
    ("The same, and under a tape", "overhead", "2x2|tape"),
    ("Python state in a staged step", "overhead", "no stores"),
    ("Staged calls, and small training steps", "overhead", ""),
    ("Import and first op", "latency", "Import"),
    ("A first staged step", "latency", ""),
    ("Eager ops on a new size", "sizes", "each call"),
    ("Staged steps on a new length", "sizes", ""),
    ("Op callbacks", "runtime", "TorchDispatchMode"),
    ("Ops after or beside slow modes", "runtime", ""),
    ("Sums", "kernels", "sum"),
    ("Elementwise ops, softmax and layer norm", "kernels", ""),
    ("Matrix products", "products", ""),
    ("Gradients of RK4", "programs", "Gradient"),
    ("RK4 and NUTS", "programs", ""),
    ("Scalar nests", "loops", "^Scalar nest.*Numba$"),
    ("Loops that depend on data", "loops", "Numba$"),
    ("Gradients of loops, beside the value alone", "loops", "Numba's value"),
    ("Gradients of loops", "loops", "gradient"),
    ("`vmap` of loops", "loops", ""),
    ("NPBench, first calls", "npbench", FIRST_CALL),
    ("NPBench", "npbench", ""),
    ("Fourier transforms", "cliffs", "fft"),
    ("Small factorisations", "cliffs", "Kalman|slogdet|eigvalsh"),
    ("Sorting, selecting and scattering", "cliffs", "sort|top_k|argmax|Scatter"),
    ("Long attention", "cliffs", "attention"),
    ("Eager transforms", "cliffs", "of 7 ops"),
    ("Writes, conversions and temporaries", "cliffs", ""),
    ("Special functions", "library", "special"),
    ("Log densities", "library", "stats"),
    ("Random draws", "library", "random"),
    ("Jacobians and `odeint`", "library", "Jacobian|odeint"),
    ("LSTM training steps", "library", "LSTM"),
    ("U-Net training steps, and convolutions", "library", ""),
    ("distilgpt2 and ResNet-18", "models", ""),
    ("Scaling: time and memory for ten times the work", "scaling", ""),
)


def record(machine: str, groups: Mapping[str, Sequence[Row]], docs: Path = DOCS) -> None:
    families: dict[str, list[Row]] = {label: [] for label, _, _ in FAMILIES}
    for group, rows in groups.items():
        for row in rows:
            text = f"{row.workload} | {row.peer}"
            label = next(x for x, own, pattern in FAMILIES if own == group and re.search(pattern, text))
            families[label].append(row)
    table = "\n".join([HEADER, *(_summary(label, rows) for label, rows in families.items() if rows)])
    page = docs / "performance.md"
    before, _, rest = page.read_text("utf-8").partition(START)
    parts = before + START, machine, table, _slowest(groups["sweep"]), rest[rest.index(END) :]
    page.write_text("\n\n".join(parts), "utf-8")
    every = [row for rows in groups.values() for row in rows]
    shown = {label: next(row for row in every if row.workload == name) for label, name in HEADLINES.items()}
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}):
        _chart(machine.partition(";")[0], shown).savefig(docs / "images/speed.svg", metadata={"Date": None})


def _summary(label: str, rows: Sequence[Row]) -> str:
    worst, peers = min(rows, key=lambda row: row.ratio), ", ".join(sorted({row.peer for row in rows}))
    mean = ratio_text(statistics.geometric_mean(row.ratio for row in rows))
    return f"| {label} | {peers} | {len(rows)} | {mean} | {worst.workload} | {ratio_text(worst.ratio)} |"


def _slowest(sweep: Sequence[Row]) -> str:
    slow = [
        f"{row.workload} ({row.ratio:.2f}x)" for row in sorted(sweep, key=lambda x: x.ratio) if not row.is_met
    ]
    mean = statistics.geometric_mean(row.ratio for row in sweep)
    text = f"The mean of all {len(sweep):,} calls of every op is {mean:.2f}x, and {len(slow)} are under 0.5x"
    return textwrap.fill(f"{text}: {'; '.join(slow)}.", 120, break_on_hyphens=False)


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
