"""Log densities of a million elements, with parameters that are numbers."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.scipy.stats
import numpy as np
import scipy.stats

import agog as ag
from benchmarks.harness import PAUSE, Goal, Statement, Workload

SIZE = 1_000_000
CALLS = {
    "norm.logpdf": (0.1, 2.0),
    "t.logpdf": (3.5,),
    "gamma.logpdf": (2.5,),
    "beta.logpdf": (2.5, 1.5),
    "poisson.logpmf": (4.5,),
    "nbinom.logpmf": (2.5, 0.3),
}


def _contenders(call: str) -> dict[str, Statement]:
    rng, (name, method) = np.random.default_rng(0), call.split(".")
    x = rng.poisson(5, SIZE) if method == "logpmf" else rng.uniform(0.01, 0.99, SIZE).astype(np.float32)

    def statement(function: Any, data: Any, suffix: str = "") -> Statement:
        return Statement(
            "f(x, *parameters)" + suffix, {"f": function, "x": data, "parameters": CALLS[call]}, pause=PAUSE
        )

    ours, in_scipy, in_jax = (
        getattr(getattr(each, name), method) for each in (ag.stats, scipy.stats, jax.scipy.stats)
    )
    return {
        "agog": statement(ours, ag.asarray(x)),
        "SciPy": statement(in_scipy, x),
        "JAX": statement(jax.jit(in_jax), jax.device_put(x), ".block_until_ready()"),
    }


def workloads() -> Iterator[Workload]:
    for call in CALLS:
        prepare, goal = functools.partial(_contenders, call), Goal(("SciPy", "JAX"), 1.5, 5)
        yield Workload(f"`stats.{call}`, a million elements", prepare, [goal], max_rounds=5)
