"""Matrix products of many shapes, beside two BLAS libraries."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import agog as ag
from benchmarks.harness import PAUSE, Goal, Statement, Workload, normal, shape_text

# The shapes as stored, the expression, and the dtype.
PRODUCTS: list[tuple[tuple[int, ...], tuple[int, ...], str, Any]] = [
    *(((n, n), (n, n), "a @ b", np.float32) for n in (64, 256, 1024, 2048)),
    ((333, 517), (517, 129), "a @ b", np.float32),
    ((512, 512), (512, 512), "a.T @ b", np.float32),
    ((512, 512), (512, 512), "a @ b.T", np.float32),
    ((32, 128, 64), (32, 64, 128), "a @ b", np.float32),
    ((2048, 2048), (2048,), "a @ b", np.float32),
    ((2048,), (2048, 2048), "a @ b", np.float32),
    ((1024, 1024), (1024, 1024), "a @ b", np.float64),
]


def _product(
    a_shape: tuple[int, ...], b_shape: tuple[int, ...], text: str, dtype: Any
) -> dict[str, Statement]:
    a, b = normal(a_shape, dtype), normal(b_shape, dtype)[::-1].copy()
    converters: dict[str, Any] = {"agog": ag.asarray, "OpenBLAS": np.array, "PyTorch": torch.tensor}
    return {name: Statement(text, {"a": to(a), "b": to(b)}, pause=PAUSE) for name, to in converters.items()}


def workloads() -> Iterator[Workload]:
    for a, b, text, dtype in PRODUCTS:
        name = f"`{text}`, {shape_text(a)} and {shape_text(b)}{', float64' * (dtype is np.float64)}"
        yield Workload(
            name, functools.partial(_product, a, b, text, dtype), [Goal(("OpenBLAS", "PyTorch"), 0.7, 1.1)]
        )
