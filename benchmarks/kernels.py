"""How fast the generated loops are: elementwise work, normalisations, reductions and transposes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch

import agog as ag
from benchmarks.harness import PAUSE, Goal, Statement, Workload, normal, shape_text

Shape = tuple[int, ...]
Contenders = dict[str, Statement]

MATRIX = 4096, 1024
NEIGHBOURS = (16384, 100), (64, 50257)
ELEMENTWISE = "a + b", "xp.exp(a)", "a * b + 2.0 * a"
EAGER: dict[str, tuple[Any, Callable[..., Any]]] = {
    "agog": (ag, ag.asarray),
    "NumPy": (np, np.array),
    "PyTorch": (torch, torch.tensor),
}


def calls(arrays: list[Any], **functions: Callable[..., Any]) -> Contenders:
    """Each library's function, on its own copy of the arrays."""
    contenders = {}
    for name, function in functions.items():
        convert = jax.device_put if name == "JAX" else EAGER[name][1]
        names = {"f": jax.jit(function) if name == "JAX" else function, "xs": [*map(convert, arrays)]}
        contenders[name] = Statement("f(*xs)" + ".block_until_ready()" * (name == "JAX"), names, pause=PAUSE)
    return contenders


def _gelu() -> Contenders:
    def formula(tanh: Any) -> Any:
        return lambda x: 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    ours, compiled = ag.function(formula(ag.tanh)), torch.compile(formula(torch.tanh))
    contenders = calls([normal((1 << 22,))], agog=ours, JAX=formula(jax.numpy.tanh), PyTorch=compiled)
    contenders["torch.compile"] = contenders.pop("PyTorch")
    return contenders


def _softmax(shape: Shape) -> Contenders:
    return calls([normal(shape)], agog=ag.nn.softmax, JAX=jax.nn.softmax, PyTorch=lambda x: x.softmax(-1))


def _layer_norm(shape: Shape) -> Contenders:
    def in_jax(x: Any, weight: Any, bias: Any) -> Any:
        return jax.nn.standardize(x, epsilon=1e-5) * weight + bias

    def in_torch(x: Any, weight: Any, bias: Any) -> Any:
        return torch.layer_norm(x, weight.shape, weight, bias)

    arrays = [normal(shape), normal(shape[-1:]), normal(shape[-1:])[::-1].copy()]
    return calls(arrays, agog=ag.nn.layer_norm, JAX=in_jax, PyTorch=in_torch)


def _everywhere(function: Callable[..., Any], *shapes: Shape) -> Contenders:
    arrays = [normal(shape) + number for number, shape in enumerate(shapes)]
    return calls(arrays, **dict.fromkeys([*EAGER, "JAX"], function))


def _elementwise(text: str, size: int) -> Contenders:
    a, b = normal((2, size))
    return {
        name: Statement(text, {"xp": xp, "a": convert(a), "b": convert(b)}, pause=PAUSE * (size > 10_000))
        for name, (xp, convert) in EAGER.items()
    }


def workloads() -> Iterator[Workload]:
    yield Workload("Staged tanh-GELU, 4M elements", _gelu, [Goal(("JAX", "torch.compile"), 1, None)])
    for name, prepare in ("Softmax", _softmax), ("Layer norm", _layer_norm):
        for shape in MATRIX, *NEIGHBOURS:
            goal = Goal(("JAX", "PyTorch"), 1.5, None)
            yield Workload(f"{name}, {shape_text(shape)}", functools.partial(prepare, shape), [goal])
    goals = [Goal(("NumPy", "PyTorch", "JAX"), 0.9, 1.5)]
    for shape in MATRIX, NEIGHBOURS[0]:
        for axis in 0, 1, None:
            prepare = functools.partial(_everywhere, lambda x, axis=axis: x.sum(axis), shape)
            yield Workload(f"`sum(a, axis={axis})`, {shape_text(shape)}", prepare, goals)
    for shape in MATRIX, (1000, 1000):
        prepare = functools.partial(_everywhere, lambda a, b: a.T + b, shape, shape[::-1])
        yield Workload(f"`a.T + b`, {shape_text(shape)}", prepare, goals)
    for text in ELEMENTWISE:
        for size in 100, 10_000, 100_000, 1_000_000, 10_000_000:
            name = f"Eager `{text.removeprefix('xp.')}`, {size:,} elements"
            yield Workload(
                name, functools.partial(_elementwise, text, size), [Goal(("NumPy", "PyTorch"), 0.9, 2)]
            )
