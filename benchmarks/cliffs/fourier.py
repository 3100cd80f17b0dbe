"""Fourier transforms: short, in a loop, in two dimensions, real, of awkward sizes, and long."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch

import agog as ag
from benchmarks.harness import PAUSE, Goal, Statement, Workload, normal, shape_text

STEPS = 1000


def _signal(shape: tuple[int, ...], is_complex: bool = True) -> Any:
    real, imag = normal((2, *shape))
    return real + 1j * imag if is_complex else real


def _contenders(x: Any, repeats: int = 1, **functions: Callable[[Any], Any]) -> dict[str, Statement]:
    converters = {"agog": ag.asarray, "NumPy": np.array, "PyTorch": torch.tensor, "JAX": jax.device_put}
    return {
        name: Statement(
            "f(x)" + ".block_until_ready()" * (name == "JAX"),
            {"f": jax.jit(f) if name == "JAX" else f, "x": converters[name](x)},
            pause=PAUSE * (x.size > 10_000),
            repeats=repeats,
        )
        for name, f in functions.items()
    }


def _transform(name: str, shape: tuple[int, ...]) -> dict[str, Statement]:
    modules = {"agog": ag.fft, "NumPy": np.fft, "PyTorch": torch.fft, "JAX": jax.numpy.fft}
    functions = {library: getattr(module, name) for library, module in modules.items()}
    return _contenders(_signal(shape, name != "rfft"), **functions)


def _loop() -> dict[str, Statement]:
    def in_numpy(x: Any) -> Any:
        for _ in range(STEPS):
            x = np.fft.fft(x) * 0.0625
        return x

    return _contenders(
        _signal((256,)),
        STEPS,
        agog=ag.function(lambda x: ag.fori_loop(0, STEPS, lambda _, x: ag.fft.fft(x) * 0.0625, x)),
        NumPy=in_numpy,
        JAX=lambda x: jax.lax.fori_loop(0, STEPS, lambda _, x: jax.numpy.fft.fft(x) * 0.0625, x),
    )


def workloads() -> Iterator[Workload]:
    two, three = ("NumPy", "JAX"), ("NumPy", "PyTorch", "JAX")
    yield Workload("`fft` of 256, each step of a loop", _loop, [Goal(two, 1, 2)], max_rounds=5)
    for name, shape, goal in (
        ("fft", (256,), Goal(two, 1, 2)),
        ("fft2", (512, 512), Goal(two, 0.8, 2)),
        ("rfft", (100, 2205), Goal(three, 0.5, 1)),
        ("fft", (100, 1009), Goal(three, 0.5, 1)),
        ("fft", (1 << 20,), Goal(three, 0.5, 1)),
    ):
        prepare = functools.partial(_transform, name, shape)
        yield Workload(f"`{name}` of {shape_text(shape)}", prepare, [goal], max_rounds=3)
