"""The CUDA backend against PyTorch, on the first GPU.

On the simulator it is a rehearsal: the shapes are small, PyTorch runs on the CPU, results are compared as
usual, and the times mean nothing.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

import agog as ag
from agog.runtime.devices.device import find_device
from benchmarks import mlp
from benchmarks.harness import Goal, Statement, Workload, normal, shape_text

DEVICE = "cuda"
GPU = find_device(DEVICE).hardware.description
IS_SIMULATED = GPU.startswith("Simulated")
THEIR_DEVICE = "cpu" if IS_SIMULATED else DEVICE
LARGE = 16384, 4096  # 256 MB of float32, far more than a GPU's cache
COMPILED, CUBLAS, EAGER = "torch.compile", "cuBLAS", "PyTorch"
if IS_SIMULATED:
    COMPILED, CUBLAS, EAGER = (f"{name} on the CPU" for name in (COMPILED, EAGER, EAGER))
FUSED, OTHER = Goal((COMPILED,), 0.9, None), Goal((EAGER,), 0.5, 1)


class Case(NamedTuple):
    """One function as agog and PyTorch spell it, and the shapes of its operands. agog's is staged."""

    title: str
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    shapes: Sequence[tuple[int, ...]]
    goal: Goal
    dtype: str = "float32"


def has_peer() -> bool:
    return IS_SIMULATED or torch.cuda.is_available()


def _gelu(xp: Any, x: Any) -> Any:
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def _our_rnn(xs: Any, w: Any) -> Any:
    return ag.scan(lambda h, x: (ag.tanh(h @ w / 20 + x), None), xs[0], xs)[0]


def _their_rnn(xs: Any, w: Any) -> Any:
    return functools.reduce(lambda h, x: torch.tanh(h @ w / 20 + x), xs, xs[0])


def _cases() -> Iterator[Case]:
    softmax = ag.nn.softmax, lambda x: torch.softmax(x, -1)
    layer_norm = ag.nn.layer_norm, lambda x: F.layer_norm(x, x.shape[-1:])
    yield Case("tanh-GELU", functools.partial(_gelu, ag), functools.partial(_gelu, torch), [LARGE], FUSED)
    yield Case("`x + row`", lambda x, y: x + y, lambda x, y: x + y, [LARGE, LARGE[1:]], FUSED)
    for shape, dtype in (LARGE, "float32"), ((65536, 768), "float32"), (LARGE, "bfloat16"):
        yield Case("Softmax", *softmax, [shape], FUSED, dtype)
        yield Case("Layer norm", *layer_norm, [shape], FUSED, dtype)
    yield Case("Softmax", *softmax, [(1024, 50257)], FUSED)
    yield Case("Sum of each row", lambda x: x.sum(1), lambda x: x.sum(1), [LARGE], FUSED)
    yield Case("Sum of each column", lambda x: x.sum(0), lambda x: x.sum(0), [LARGE], FUSED)
    yield Case("Sum of squares", lambda x: (x * x).sum(), lambda x: (x * x).sum(), [LARGE], FUSED)
    for dtype, must in ("float32", 0.7), ("bfloat16", 0.4):
        for m, k, n in (4096, 4096, 4096), (1024, 1024, 1024), (1, 4096, 4096):
            yield Case("`a @ b`", ag.matmul, torch.matmul, [(m, k), (k, n)], Goal((CUBLAS,), must, 1), dtype)
    yield Case("An RNN by `scan`", _our_rnn, _their_rnn, [(200, 32, 128), (128, 128)], OTHER)
    yield Case("Cumulative sum of rows", lambda x: ag.cumsum(x, 1), lambda x: x.cumsum(1), [LARGE], OTHER)
    yield Case("Sort", ag.sort, lambda x: x.sort()[0], [(1 << 22,)], OTHER)
    convolutions = functools.partial(ag.nn.conv2d, padding=1), functools.partial(F.conv2d, padding=1)
    yield Case("Convolution", *convolutions, [(32, 64, 56, 56), (64, 64, 3, 3)], OTHER)
    for dtype in "float32", "bfloat16":
        shapes = [(8, 12, 512, 64)] * 3
        yield Case("Attention", ag.nn.attention, F.scaled_dot_product_attention, shapes, OTHER, dtype)


def _contenders(text: str, peer: str, ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Statement]:
    return {
        "agog": Statement(text, ours, wait=ag.async_wait),
        peer: Statement(text, theirs, wait=getattr(torch, THEIR_DEVICE).synchronize),
    }


_normal = functools.cache(normal)


def _operands(shapes: Sequence[tuple[int, ...]], dtype: str) -> tuple[list[Any], list[Any]]:
    arrays = [np.roll(_normal(shape), at) for at, shape in enumerate(shapes)]
    return (
        [ag.asarray(x, dtype, device=DEVICE) for x in arrays],
        [torch.tensor(x).to(THEIR_DEVICE, getattr(torch, dtype)) for x in arrays],
    )


def _small_op() -> dict[str, Statement]:
    return _contenders("a + b", EAGER, *({"a": a, "b": b} for a, b in _operands([(2, 2)] * 2, "float32")))


def _step(is_staged: bool) -> dict[str, Statement]:
    steps = mlp.agog_step(is_staged, DEVICE), mlp.torch_step(THEIR_DEVICE)
    for step in steps * 10:  # so that the losses that are compared depend on the updates
        step()
    return _contenders("step()", EAGER, *({"step": step} for step in steps))


def _prepare(case: Case) -> dict[str, Statement]:
    (peer,), (ours, theirs) = case.goal.peers, _operands(case.shapes, case.dtype)
    backend = "eager" if IS_SIMULATED else "inductor"  # which on a CPU would need a C++ compiler
    compiled = torch.compile(case.theirs, dynamic=False, backend=backend) if peer == COMPILED else case.theirs
    return _contenders(
        "f(*xs)", peer, {"f": ag.function(case.ours), "xs": ours}, {"f": compiled, "xs": theirs}
    )


def _require_near(tolerance: float, ours: np.ndarray, theirs: np.ndarray) -> None:
    """As a share of the largest result. NumPy's own assertion takes seconds on such arrays."""
    error, largest = np.abs(ours - theirs).max(), np.abs(ours).max()
    assert ours.shape == theirs.shape and error <= tolerance * largest, f"{error} apart, of {largest}"


def _shrunk(case: Case) -> Case:
    """Equal sizes stay equal, so that the operands still fit each other."""
    shapes = [tuple(min(size, 2 * size.bit_length()) for size in shape) for shape in case.shapes]
    return case._replace(shapes=shapes)


def _workloads() -> Iterator[Workload]:
    yield Workload(f"`a + b`, 2x2, on {GPU}", _small_op, [Goal((EAGER,), 1.5, 3)])
    yield Workload("Eager SGD step, MLP 64-128-10, batch 32", lambda: _step(False), [Goal((EAGER,), 1.5, 3)])
    yield Workload("The same step, staged", lambda: _step(True), [Goal((EAGER,), 3, 10)])
    for case in map(_shrunk, _cases()) if IS_SIMULATED else _cases():
        is_half = case.dtype == "bfloat16"
        title = f"{case.title}, {' and '.join(map(shape_text, case.shapes[:2]))}{', bfloat16' * is_half}"
        compare = functools.partial(_require_near, 0.02 if is_half else 1e-4)
        yield Workload(title, functools.partial(_prepare, case), [case.goal], compare=compare)


def _rehearsed(workload: Workload) -> Workload:
    goals = [Goal(goal.peers, 0, None) for goal in workload.goals]
    return dataclasses.replace(workload, name=f"Simulated: {workload.name}", goals=goals, max_rounds=1)


def workloads() -> Iterator[Workload]:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False  # as in agog
    return map(_rehearsed, _workloads()) if IS_SIMULATED else _workloads()
