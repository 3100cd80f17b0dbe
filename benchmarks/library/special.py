"""How fast the special functions are, called eagerly on a million elements."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import jax
import jax.scipy.special
import numpy as np
import scipy.special

import agog as ag
from benchmarks.harness import PAUSE, Goal, Statement, Workload

COUNT = 1_000_000
SHAPE, UNIT = (0.5, 10.0), (0.0, 1.0)

# The range of each operand
RANGES = {
    "gammaln": [(0.0, 20.0)],
    "log_ndtr": [(-10.0, 10.0)],
    "ndtri": [UNIT],
    "i0e": [(0.0, 20.0)],
    "betaln": [SHAPE, SHAPE],
    "gammainc": [SHAPE, (0.0, 20.0)],
    "betainc": [SHAPE, SHAPE, UNIT],
}
SLOW_IN_JAX = "gammainc", "betainc"  # It is behind SciPy on these, and would take most of the run's time.


def _contenders(name: str, peers: tuple[str, ...]) -> dict[str, Statement]:
    generator = np.random.default_rng(0)
    arrays = [generator.uniform(*bounds, COUNT).astype(np.float32) for bounds in RANGES[name]]
    libraries = {
        "agog": ("f(*xs)", getattr(ag.special, name), ag.asarray),
        "SciPy": ("f(*xs)", getattr(scipy.special, name), np.array),
        "JAX": ("f(*xs).block_until_ready()", jax.jit(getattr(jax.scipy.special, name)), jax.device_put),
    }
    return {
        library: Statement(text, {"f": function, "xs": [*map(convert, arrays)]}, pause=PAUSE)
        for library, (text, function, convert) in libraries.items()
        if library in ("agog", *peers)
    }


def workloads() -> Iterator[Workload]:
    for name in RANGES:
        peers = ("SciPy",) if name in SLOW_IN_JAX else ("SciPy", "JAX")
        prepare, goals = functools.partial(_contenders, name, peers), [Goal(peers, 1.5, 5)]
        yield Workload(f"`special.{name}`, a million elements", prepare, goals, max_rounds=5)
