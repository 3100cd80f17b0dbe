"""How long a user waits for a first result."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.harness import Contender, Goal, NewProcess, Workload

FIRST_OP = {
    "agog": "import agog as ag; a = ag.asarray([1.0, 2.0]); result = (a + a).numpy()[1]",
    "PyTorch": "import torch; a = torch.tensor([1.0, 2.0]); result = (a + a).numpy()[1]",
    "JAX": "import jax.numpy as jnp; a = jnp.asarray([1.0, 2.0]); result = (a + a).__array__()[1]",
}


def _first_op(is_warm: bool) -> dict[str, Contender]:
    return {name: NewProcess(work, is_warm=is_warm) for name, work in FIRST_OP.items()}


def _first_step(is_warm: bool) -> dict[str, Contender]:
    setups = {"agog": "agog_step(is_staged=True)", "JAX": "jax_step()"}
    return {
        name: NewProcess("result = step()", f"from benchmarks import mlp; step = mlp.{call}", is_warm=is_warm)
        for name, call in setups.items()
    }


def workloads() -> Iterator[Workload]:
    both, only_jax = ("PyTorch", "JAX"), ("JAX",)
    yield Workload("Import and first op, warm cache", lambda: _first_op(True), [Goal(both, 4, 8)], 5)
    yield Workload("Import and first op, empty cache", lambda: _first_op(False), [Goal(both, 0.8, 2)], 5)
    yield Workload(
        "First staged step, only the core cached", lambda: _first_step(False), [Goal(only_jax, 1.2, 3)], 5
    )
    yield Workload("First staged step, warm cache", lambda: _first_step(True), [Goal(only_jax, 5, 20)], 5)
