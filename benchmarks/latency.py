"""How long a user waits for a first result."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import agog as ag
from benchmarks.harness import Contender, Goal, NewProcess, Workload

FIRST_OP = {
    "agog": "import agog as ag; a = ag.asarray([1.0, 2.0]); result = (a + a).numpy()[1]",
    "PyTorch": "import torch; a = torch.tensor([1.0, 2.0]); result = (a + a).numpy()[1]",
    "JAX": "import jax.numpy as jnp; a = jnp.asarray([1.0, 2.0]); result = (a + a).__array__()[1]",
}


class NewShapes:
    """Times `a + a` on shapes that have not been seen, after one that has."""

    def __init__(self, convert: Callable[[Any], Any], wait: Callable[[Any], Any]) -> None:
        self._convert, self._wait, self._rows = convert, wait, itertools.count(3)

    def result(self) -> Any:
        a = self._convert(np.ones((2, 7), np.float32))
        return self._wait(a + a)

    def seconds(self) -> float:
        arrays = [self._wait(self._convert(np.ones((next(self._rows), 7), np.float32))) for _ in range(20)]
        compiled, began = ag.debug.stats()["kernels_compiled"], time.perf_counter()
        for a in arrays:
            self._wait(a + a)
        elapsed = time.perf_counter() - began
        if ag.debug.stats()["kernels_compiled"] != compiled:
            raise AssertionError("a new shape ran LLVM")
        return elapsed / len(arrays)


def _first_op(is_warm: bool) -> dict[str, Contender]:
    return {name: NewProcess(work, is_warm=is_warm) for name, work in FIRST_OP.items()}


def _first_step(is_warm: bool) -> dict[str, Contender]:
    setups = {"agog": "agog_step(is_staged=True)", "JAX": "jax_step()"}
    return {
        name: NewProcess("result = step()", f"from benchmarks import mlp; step = mlp.{call}", is_warm=is_warm)
        for name, call in setups.items()
    }


def _new_shapes() -> dict[str, Contender]:
    return {
        "agog": NewShapes(ag.asarray, lambda x: x),
        "JAX": NewShapes(jax.device_put, jax.block_until_ready),
    }


def workloads() -> Iterator[Workload]:
    both, only_jax = ("PyTorch", "JAX"), ("JAX",)
    yield Workload("Import and first op, warm cache", lambda: _first_op(True), [Goal(both, 4, 8)], 5)
    yield Workload("Import and first op, empty cache", lambda: _first_op(False), [Goal(both, 0.8, 2)], 5)
    yield Workload(
        "First staged step, only the core cached", lambda: _first_step(False), [Goal(only_jax, 1.2, 3)], 5
    )
    yield Workload("First staged step, warm cache", lambda: _first_step(True), [Goal(only_jax, 5, 20)], 5)
    yield Workload("A known eager op on a new shape", _new_shapes, [Goal(only_jax, 30, 300)])
