"""The arrays that the sweep's calls name. Most have about `n * n` elements, and floats are float32."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

SIZES = {"tiny": 4, "middling": 64, "large": 1024}


@functools.cache
def operands(n: int) -> dict[str, Any]:
    draw, order = np.random.default_rng(n), {4: 4, 64: 32, 1024: 256}[n]

    def normal(*shape: int) -> Any:
        return draw.standard_normal(shape, np.float32)

    def definite(*shape: int) -> Any:
        x = normal(*shape) / np.float32(4 * shape[-1] ** 0.5)
        return x @ x.mT + np.eye(shape[-1], dtype=np.float32)

    return {
        "a": normal(n, n),
        "b": normal(n, n),
        "z": normal(n, n) + 1j * normal(n, n),
        "positive": 1 + abs(normal(n, n)),
        "small": np.tanh(normal(n, n)) * 0.9,
        "share": draw.uniform(0.01, 0.99, (n, n)).astype(np.float32),
        "near_one": 1 + normal(n, n) / 100,
        "i": draw.integers(0, 1000, (n, n), np.int32),
        "j": draw.integers(0, 16, (n, n), np.int32),
        "mask": normal(n, n) > 0,
        "other_mask": normal(n, n) > 0,
        "flat": normal(n * n),
        "v": normal(n),
        "short": normal(8),
        "ordered": np.sort(normal(n)),
        "labels": draw.integers(0, n * n // 4, n * n),
        "rows": draw.integers(0, n, n),
        "columns": draw.integers(0, n, (n, n)),
        "triples": normal(n * n // 4, 3),
        "two_by_two": normal(2, 2),
        "square": normal(order, order),
        "definite": definite(order, order),
        "pivots": np.arange(order, dtype=np.int32),
        "batch": definite(max(2, n * n // 128), 4, 4),
        "images": normal(max(1, n // 32), 8, order // 4 + 3 & -2, order // 4 + 3 & -2),
        "filters": normal(16, 8, 3, 3),
        "heads": normal(1, 4, n, min(n, 64)),
    }
