"""Sorting, selecting and scattering; and attention over a long sequence."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import agog as ag
from benchmarks.harness import Goal, Workload, normal
from benchmarks.kernels import Contenders, calls


def _sort() -> Contenders:
    return calls([normal((1_000_000,))], agog=ag.sort, NumPy=np.sort)


def _top_k() -> Contenders:
    return calls([normal((16, 50_000))], agog=lambda x: ag.top_k(x, 50)[0], PyTorch=lambda x: x.topk(50)[0])


def _argmax() -> Contenders:
    return calls([normal((100_000, 10))], **dict.fromkeys(["agog", "JAX"], lambda x: x.argmax(1)))


def _scatter_add() -> Contenders:
    def add(table: Any, rows: Any, values: Any) -> Any:
        return table.at[rows].add(values)

    rows = np.random.default_rng(0).integers(0, 10_000, 100_000, np.int32)
    return calls([normal((10_000, 64)), rows, normal((100_000, 64))], agog=ag.function(add), JAX=add)


def _attention() -> Contenders:
    def theirs(x: Any) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    return calls(
        [normal((1, 2, 4096, 64))], agog=lambda x: ag.nn.attention(x, x, x, causal=True), PyTorch=theirs
    )


def workloads() -> Iterator[Workload]:
    yield Workload("`sort` of a million", _sort, [Goal(("NumPy",), 0.8, 1.5)])
    yield Workload("`top_k`, 50 of 16x50,000", _top_k, [Goal(("PyTorch",), 1, 1.5)])
    yield Workload("`argmax` of 100,000 rows of 10", _argmax, [Goal(("JAX",), 1, 2)])
    yield Workload("Scatter-add of 100,000 rows of 64", _scatter_add, [Goal(("JAX",), 1, 2)])
    yield Workload("Causal attention, 4,096 positions", _attention, [Goal(("PyTorch",), 0.5, 1)])
