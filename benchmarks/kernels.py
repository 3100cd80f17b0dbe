"""How fast the generated loops are on large tensors."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import torch

import agog as ag
from benchmarks.harness import PAUSE, Goal, Statement, Workload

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


def _normal(shape: tuple[int, ...], dtype: Any = np.float32) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, dtype)


def _gelu() -> dict[str, Statement]:
    def formula(tanh: Any) -> Any:
        return lambda x: 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    x = _normal((1 << 22,))
    return {
        "agog": Statement("f(x)", {"f": ag.function(formula(ag.tanh)), "x": ag.asarray(x)}, pause=PAUSE),
        "JAX": Statement(
            "f(x).block_until_ready()",
            {"f": jax.jit(formula(jax.numpy.tanh)), "x": jax.device_put(x)},
            pause=PAUSE,
        ),
        "torch.compile": Statement(
            "f(x)", {"f": torch.compile(formula(torch.tanh)), "x": torch.tensor(x)}, pause=PAUSE
        ),
    }


def _softmax() -> dict[str, Statement]:
    x = _normal((4096, 1024))
    return {
        "agog": Statement("f(x)", {"f": ag.nn.softmax, "x": ag.asarray(x)}, pause=PAUSE),
        "JAX": Statement(
            "f(x).block_until_ready()", {"f": jax.jit(jax.nn.softmax), "x": jax.device_put(x)}, pause=PAUSE
        ),
        "PyTorch": Statement("f(x, -1)", {"f": torch.softmax, "x": torch.tensor(x)}, pause=PAUSE),
    }


def _product(
    a_shape: tuple[int, ...], b_shape: tuple[int, ...], text: str, dtype: Any
) -> dict[str, Statement]:
    a, b = _normal(a_shape, dtype), _normal(b_shape, dtype)[::-1].copy()
    converters: dict[str, Any] = {"agog": ag.asarray, "OpenBLAS": np.array, "PyTorch": torch.tensor}
    return {name: Statement(text, {"a": to(a), "b": to(b)}, pause=PAUSE) for name, to in converters.items()}


def workloads() -> Iterator[Workload]:
    yield Workload("Staged tanh-GELU, 4M elements", _gelu, [Goal(("JAX", "torch.compile"), 1, None)])
    yield Workload("Softmax, 4096x1024", _softmax, [Goal(("JAX", "PyTorch"), 1.5, None)])
    for a, b, text, dtype in PRODUCTS:
        shapes = " and ".join("x".join(map(str, shape)) for shape in (a, b))
        name = f"`{text}`, {shapes}{', float64' * (dtype is np.float64)}"
        yield Workload(
            name, functools.partial(_product, a, b, text, dtype), [Goal(("OpenBLAS", "PyTorch"), 0.7, 1.1)]
        )
