"""What a call costs when there is next to nothing to compute."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numba
import numpy as np
import torch

import agog as ag
from benchmarks import mlp
from benchmarks.harness import Goal, Statement, Workload

A, B = np.random.default_rng(0).random((2, 2, 2), np.float32)
OPS_PER_TAPE = 1000

# As agog, NumPy and PyTorch spell it.
OPS = {
    "a + b": ("a + b",) * 3,
    "a @ b": ("a @ b",) * 3,
    "a * 2.0": ("a * 2.0",) * 3,
    "exp(a)": ("ag.exp(a)", "np.exp(a)", "torch.exp(a)"),
    "sum(a, axis=0)": ("ag.sum(a, axis=0)", "a.sum(axis=0)", "a.sum(dim=0)"),
    "identity(a)": ("ag.identity(a)", "a.copy()", "a.clone()"),
    "a[0]": ("a[0]",) * 3,
}


def _op(spellings: tuple[str, ...]) -> dict[str, Statement]:
    converters: dict[str, Any] = {"agog": ag.asarray, "NumPy": np.array, "PyTorch": torch.tensor}
    return {
        name: Statement(text, {"ag": ag, "np": np, "torch": torch, "a": convert(A), "b": convert(B)})
        for (name, convert), text in zip(converters.items(), spellings, strict=True)
    }


def _taped() -> dict[str, Statement]:
    """Both sides pay for freeing what they recorded."""

    def products(a: Any, b: Any) -> Any:
        for _ in range(OPS_PER_TAPE):
            product = a @ b
        return product

    def on_a_tape(a: ag.Tensor, b: ag.Tensor) -> Any:
        with ag.GradientTape() as tape:
            tape.watch([a, b])
            return products(a, b)

    ours = {"f": on_a_tape, "a": ag.asarray(A), "b": ag.asarray(B)}
    theirs = {
        "f": products,
        "a": torch.tensor(A, requires_grad=True),
        "b": torch.tensor(B, requires_grad=True),
    }
    return {
        name: Statement("f(a, b)", names, repeats=OPS_PER_TAPE)
        for name, names in (("agog", ours), ("PyTorch", theirs))
    }


def _staged_add() -> dict[str, Statement]:
    ours = {"f": ag.function(lambda a, b: a + b), "a": ag.asarray(A), "b": ag.asarray(B)}
    theirs = {"f": jax.jit(lambda a, b: a + b), "a": jax.device_put(A), "b": jax.device_put(B)}
    return {"agog": Statement("f(a, b)", ours), "JAX": Statement("f(a, b).block_until_ready()", theirs)}


def _staged_add_of_arrays() -> dict[str, Statement]:
    stagers: dict[str, Any] = {"agog": ag.function, "Numba": numba.njit}
    return {
        name: Statement("f(a, b)", {"f": stage(lambda a, b: a + b), "a": A, "b": B})
        for name, stage in stagers.items()
    }


class _Adam:
    """Adam as people write it, with a count, moments and a rate that are Python state."""

    def __init__(self, parameters: list[Any]) -> None:
        self.parameters, self.t, self.rate = parameters, 0, 0.01
        self.m: list[Any] = [0.0] * len(parameters)
        self.v: list[Any] = [0.0] * len(parameters)

    def step(self, gradients: list[Any]) -> Any:
        self.t += 1
        for at, g in enumerate(gradients):
            self.m[at] = 0.9 * self.m[at] + 0.1 * g
            self.v[at] = 0.999 * self.v[at] + 0.001 * g * g
            m, v = self.m[at] / (1 - 0.9**self.t), self.v[at] / (1 - 0.999**self.t)
            self.parameters[at] = self.parameters[at] - self.rate * m / (v**0.5 + 1e-8)
        return self.parameters[0]


def _adam() -> dict[str, Statement]:
    """The peers store nothing: they are passed the state, and return the next."""

    def pure(state: tuple[Any, ...], gradients: list[Any]) -> tuple[Any, ...]:
        adam = _Adam([])
        adam.t, adam.parameters, adam.m, adam.v = state[0], *map(list, state[1:])
        adam.step(gradients)
        return adam.t, adam.parameters, adam.m, adam.v

    def tensors(convert: Callable[[Any], Any], start: np.ndarray) -> list[Any]:
        return [convert(start + at) for at in range(4)]

    def peer(step: Callable[..., Any], convert: Callable[[Any], Any], wait: str) -> Statement:
        gradients, zeros = tensors(convert, B), [convert(0 * A) for _ in range(4)]
        state = convert(np.float32(0)), tensors(convert, A), zeros, zeros
        for _ in range(3):
            state = step(state, gradients)
        return Statement(
            f"step(state, gradients)[1][0]{wait}", {"step": step, "state": state, "gradients": gradients}
        )

    step, gradients = ag.function(_Adam(tensors(ag.asarray, A)).step), tensors(ag.asarray, B)
    for _ in range(3):
        step(gradients)
    return {
        "agog": Statement("step(gradients)", {"step": step, "gradients": gradients}),
        "agog with no stores": peer(ag.function(pure), ag.asarray, ""),
        "JAX": peer(jax.jit(pure), jax.device_put, ".block_until_ready()"),
    }


def _steps(**steps: Callable[[], Any]) -> dict[str, Statement]:
    for step in steps.values():
        for _ in range(10):  # so that the losses that are compared depend on the updates
            step()
    return {name: Statement("step()", {"step": step}, pause=0.05) for name, step in steps.items()}


def workloads() -> Iterator[Workload]:
    for name, spellings in OPS.items():
        numpy = Goal(("NumPy",), 1, None) if name == "a[0]" else Goal(("NumPy",), 3, 6)
        yield Workload(
            f"`{name}`, 2x2", functools.partial(_op, spellings), [numpy, Goal(("PyTorch",), 10, 25)]
        )
    yield Workload("`a @ b` while a tape records", _taped, [Goal(("PyTorch",), 10, 20)])
    yield Workload("Calling a staged `a + b`", _staged_add, [Goal(("JAX",), 20, 60)])
    yield Workload("The same on NumPy's arrays", _staged_add_of_arrays, [Goal(("Numba",), 0.8, 2)])
    yield Workload(
        "Staged Adam on Python state, 4 tensors",
        _adam,
        [Goal(("JAX",), 5, 10), Goal(("agog with no stores",), 0.3, 0.5)],
    )
    yield Workload(
        "Eager SGD step, MLP 64-128-10, batch 32",
        lambda: _steps(agog=mlp.agog_step(is_staged=False), PyTorch=mlp.torch_step()),
        [Goal(("PyTorch",), 4, 12)],
    )
    yield Workload(
        "The same step, staged",
        lambda: _steps(agog=mlp.agog_step(is_staged=True), JAX=mlp.jax_step()),
        [Goal(("JAX",), 2, 4)],
    )
