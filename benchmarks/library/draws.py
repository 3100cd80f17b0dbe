"""A million draws from the gamma, beta, Poisson and binomial distributions, against NumPy's `Generator`."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import agog as ag
from benchmarks.harness import Goal, Statement, Workload

COUNT = 1_000_000

# A range stands for an array of parameters, one for each draw. Floats are drawn in float64, as NumPy's are.
DRAWS: list[tuple[Any, ...]] = [
    ("gamma", 2.5),
    ("gamma", (0.5, 5.0)),
    ("beta", 2.0, 3.0),
    ("poisson", 4.0),
    ("poisson", (0.0, 100.0)),
    ("binomial", 1000, 0.3),
    ("binomial", 100, (0.0, 1.0)),
]


def _contenders(name: str, *parameters: Any) -> dict[str, Statement]:
    generator = np.random.default_rng(0)
    arrays = [generator.uniform(*x, COUNT) if isinstance(x, tuple) else x for x in parameters]
    tensors = [ag.asarray(x) if isinstance(x, np.ndarray) else x for x in arrays]
    dtype = ag.float64 if name in ("gamma", "beta") else ag.int64
    ours = functools.partial(getattr(ag.random, name), *tensors, COUNT, dtype=dtype)
    theirs = functools.partial(getattr(generator, name.replace("gamma", "standard_gamma")), *arrays, COUNT)
    return {"agog": Statement("draw()", {"draw": ours}), "NumPy": Statement("draw()", {"draw": theirs})}


def _require_same_moments(ours: np.ndarray, theirs: np.ndarray) -> None:
    np.testing.assert_allclose([ours.mean(), ours.std()], [theirs.mean(), theirs.std()], 0.01)


def workloads() -> Iterator[Workload]:
    for name, *parameters in DRAWS:
        shown = ", ".join(f"{x[0]:g} to {x[1]:g}" if isinstance(x, tuple) else f"{x:g}" for x in parameters)
        yield Workload(
            f"`random.{name}` of {shown}, a million draws",
            functools.partial(_contenders, name, *parameters),
            [Goal(("NumPy",), 1, 3)],
            compare=_require_same_moments,
        )
