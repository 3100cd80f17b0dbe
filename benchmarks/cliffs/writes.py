"""Eager writes, reads into Python, and expressions with large temporaries."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import agog as ag
from benchmarks.harness import Goal, Statement, Workload, normal

STEPS = 64


def _replay(buffer: Any, new: Any) -> Any:
    for step in range(STEPS):
        row = buffer[step]
        buffer[step + STEPS] = new
    return row


def _set_elements(x: Any, _: Any) -> Any:
    for step in range(STEPS):
        x[step & 3, 1] = 1.5
    return x


def _add_to_elements(x: Any, _: Any) -> Any:
    for step in range(STEPS // 2):
        x[step & 3, 1] += 1.0
        x[step & 3, 1] -= 1.0
    return x


def _set_slices(x: Any, row: Any) -> Any:
    for step in range(STEPS):
        x[step & 1 : (step & 1) + 2] = row
    return x


def _index_by_lists(x: Any, _: Any) -> Any:
    for step in range(STEPS):
        chosen = x[[step & 3, 0]]
    return chosen


def _branch_on_elements(_: Any, row: Any) -> float:
    total = 0.0
    for step in range(STEPS):
        if row[step & 3]:
            total += float(row[step & 3])
    return total


def _contenders(
    text: str, shapes: dict[str, tuple[int, ...]], ours: Any, **names: Any
) -> dict[str, Statement]:
    converters: dict[str, Any] = {"agog": ours, "NumPy": np.array, "PyTorch": torch.tensor}
    return {
        library: Statement(
            text,
            names | {name: convert(normal(shape)) for name, shape in shapes.items()},
            repeats=STEPS if names else 1,
        )
        for library, convert in converters.items()
    }


def _loop(name: str, f: Callable[..., Any], shape: tuple[int, int], ours: Any = ag.asarray) -> Workload:
    prepare = functools.partial(_contenders, "f(x, row)", {"x": shape, "row": shape[1:]}, ours, f=f)
    return Workload(name, prepare, [Goal(("NumPy", "PyTorch"), 0.5, 1)], max_rounds=10)


def workloads() -> Iterator[Workload]:
    yield _loop("A write to a Variable of 64 MB, with a row held", _replay, (1 << 18, 64), ag.Variable)
    yield _loop("`x[i, j] = 1.5`, 4x4", _set_elements, (4, 4))
    yield _loop("`x[i, j] += 1.0`, 4x4", _add_to_elements, (4, 4))
    yield _loop("`x[i : i + 2] = row`, 4x4", _set_slices, (4, 4))
    yield _loop("`x[[i, j]]`, 4x4", _index_by_lists, (4, 4))
    yield _loop("`bool(x[i])` and `float(x[i])`", _branch_on_elements, (4, 4))
    sizes: dict[str, tuple[int, ...]] = dict.fromkeys("ab", (1 << 22,))
    yield Workload(
        "Eager `(a * b + 2.0 * a) * b - 1.0`, 4M elements",
        functools.partial(_contenders, "(a * b + 2.0 * a) * b - 1.0", sizes, ag.asarray),
        [Goal(("NumPy", "PyTorch"), 0.9, 1.5)],
        max_rounds=10,
    )
