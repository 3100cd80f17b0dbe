"""The CUDA backend against PyTorch, on the first GPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import agog as ag
from benchmarks import mlp
from benchmarks.harness import Goal, Statement, Workload

DEVICE = "cuda"
SHAPE = 16384, 4096  # 256 MB, far more than a GPU's cache
MATRIX = 4096, 4096


def _gelu(xp: Any, x: Any) -> Any:
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


# As agog and PyTorch spell it.
FUSED: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "tanh-GELU": (functools.partial(_gelu, ag), functools.partial(_gelu, torch)),
    "softmax": (lambda x: ag.nn.softmax(x), lambda x: torch.softmax(x, -1)),
    "layer norm": (lambda x: ag.nn.layer_norm(x), lambda x: torch.nn.functional.layer_norm(x, x.shape[-1:])),
    "sum of each row": (lambda x: x.sum(1),) * 2,
    "sum of each column": (lambda x: x.sum(0),) * 2,
    "sum of squares": (lambda x: (x * x).sum(),) * 2,
}


def _contenders(text: str, peer: str, ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Statement]:
    return {
        "agog": Statement(text, ours, wait=ag.async_wait),
        peer: Statement(text, theirs, wait=torch.cuda.synchronize),
    }


def _operands(shape: tuple[int, ...], names: str, dtype: str = "float32") -> list[dict[str, Any]]:
    rng = np.random.default_rng(0)
    arrays = {name: rng.standard_normal(shape, np.float32) for name in names}
    return [
        {name: ag.asarray(x, dtype, device=DEVICE) for name, x in arrays.items()},
        {name: torch.tensor(x).to(DEVICE, getattr(torch, dtype)) for name, x in arrays.items()},
    ]


def _step() -> dict[str, Statement]:
    steps = mlp.agog_step(is_staged=True, device=DEVICE), mlp.torch_step(DEVICE)
    for step in steps * 10:  # so that the losses that are compared depend on the updates
        step()
    return _contenders("step()", "PyTorch", *({"step": step} for step in steps))


def _fused(name: str) -> dict[str, Statement]:
    (ours, theirs), (f, g) = _operands(SHAPE, "x"), FUSED[name]
    return _contenders(
        "f(x)", "torch.compile", ours | {"f": ag.function(f)}, theirs | {"f": torch.compile(g)}
    )


def _product(dtype: str) -> dict[str, Statement]:
    return _contenders("a @ b", "cuBLAS", *_operands(MATRIX, "ab", dtype))


def _require_near(ours: np.ndarray, theirs: np.ndarray) -> None:
    np.testing.assert_allclose(ours, theirs, 0, 0.01 * np.abs(ours).max())


def workloads() -> Iterator[Workload]:
    torch.set_float32_matmul_precision("highest")  # no TF32, as in agog
    small = lambda: _contenders("a + b", "PyTorch", *_operands((2, 2), "ab"))  # noqa: E731
    yield Workload(f"`a + b`, 2x2, on {torch.cuda.get_device_name()}", small, [Goal(("PyTorch",), 1.5, 3)])
    yield Workload("Staged SGD step, MLP 64-128-10, batch 32", _step, [Goal(("PyTorch",), 3, 10)])
    for name in FUSED:
        title = f"Staged {name}, {SHAPE[0]}x{SHAPE[1]}"
        yield Workload(title, functools.partial(_fused, name), [Goal(("torch.compile",), 0.9, None)])
    title = f"`a @ b`, {MATRIX[0]}x{MATRIX[1]}"
    yield Workload(title, functools.partial(_product, "float32"), [Goal(("cuBLAS",), 0.7, 1)])
    in_halves = functools.partial(_product, "bfloat16")
    yield Workload(f"{title}, bfloat16", in_halves, [Goal(("cuBLAS",), 0.4, 1)], compare=_require_near)
