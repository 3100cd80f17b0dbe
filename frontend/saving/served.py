"""The sizes that the graphs of a saved function serve between them, as specs and in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from agog.frontend.saving.coverage import HUGE
from agog.frontend.staging.signature import TensorSpec
from agog.ir import Graph
from agog.ir.sizes.symbols import bounds_of


def _column(graphs: Sequence[Graph], number: int, axis: int) -> list[Any]:
    return [graph.inputs[number].shape[axis] for graph in graphs]


def _only(sizes: Sequence[Any]) -> int | None:
    return sizes[0] if all(type(x) is int and x == sizes[0] for x in sizes) else None


def specs_of(graphs: Sequence[Graph], count: int) -> list[TensorSpec]:
    """The specs of the first `count` inputs, with None for each size that may vary."""
    return [
        TensorSpec([_only(_column(graphs, number, axis)) for axis in range(len(x.shape))], x.dtype)
        for number, x in enumerate(graphs[0].inputs[:count])
    ]


def described(graphs: Sequence[Graph], paths: Sequence[str], refused: Sequence[TensorSpec]) -> str:
    """Such as "x.shape[0] from 1 to 512, y.shape[0] equal to x.shape[0]", for a call that no graph serves."""
    parts, labels, is_explained = [], dict[str, tuple[str, Any]](), False
    for number, (path, spec) in enumerate(zip(paths, specs_of(graphs, len(paths)), strict=True)):
        for axis in (axis for axis, size in enumerate(spec.shape) if size is None):
            sizes, label = _column(graphs, number, axis), f"{path}.shape[{axis}]"
            first, size = labels.setdefault(repr(sizes), (label, given := refused[number].shape[axis]))
            is_explained |= size != given or not any(
                low <= size <= high for low, high in map(bounds_of, sizes)
            )
            parts.append(f"{label} {_ranges(sizes) if first == label else f'equal to {first}'}")
    return ", ".join(parts) + (
        "" if is_explained else ", except where the original raised an error or was not tried"
    )


def _ranges(sizes: Sequence[Any]) -> str:
    merged: list[list[Any]] = []
    for low, high in sorted(map(bounds_of, sizes)):
        if merged and low <= merged[-1][1] + 1:
            merged[-1][1] = max(merged[-1][1], high)
        else:
            merged.append([low, high])
    return " or ".join(
        f"of {low}" if low == high else f"from {low} " + ("up" if high >= HUGE else f"to {high}")
        for low, high in merged
    )
