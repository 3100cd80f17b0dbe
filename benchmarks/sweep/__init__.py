"""Every public op, eagerly at three sizes, beside the fastest of NumPy or SciPy, PyTorch and jitted JAX."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import jax.scipy.special
import numpy as np
import scipy
import torch

import agog as ag
from benchmarks.harness import PAUSE, Goal, Statement, Workload
from benchmarks.sweep.calls import MODULES, SPELLINGS, UNCOMPARED, calls
from benchmarks.sweep.operands import SIZES, operands

SAMPLE_SECONDS = 0.003
THREADED_SAMPLE_SECONDS = 0.012
LIBRARIES: dict[str, tuple[Any, Any]] = {
    "agog": (ag, ag.asarray),
    "NumPy": (np, np.array),
    "PyTorch": (torch, torch.tensor),
    "JAX": (jax.numpy, jax.numpy.asarray),
}


@functools.cache
def _names(library: str, n: int) -> dict[str, Any]:
    xp, convert = LIBRARIES[library]
    others = {"xp": xp, "n": n, "jax": jax, "F": torch.nn.functional, "generator": np.random.default_rng(0)}
    return others | {"scipy": scipy} | {name: convert(x) for name, x in operands(n).items()}


def _statement(library: str, text: str, n: int) -> Statement:
    names = _names(library, n)
    for ours, theirs in MODULES.get(library, {}).items():
        text = text.replace(ours, theirs)
    if library == "JAX":
        used = ", ".join(x for x in compile(text, "", "eval").co_names if x in operands(n))
        names = names | {"f": jax.jit(eval(f"lambda {used}: {text}", names))}
        text = f"jax.block_until_ready(f({used}))"
    if n == SIZES["large"]:
        return Statement(text, names, pause=PAUSE, sample=THREADED_SAMPLE_SECONDS)
    return Statement(text, names, sample=SAMPLE_SECONDS)


def _agree(ours: Any, theirs: Any, is_compared: bool) -> bool:
    """Of several results, the first counts."""
    a, b = (np.asarray(x[0] if isinstance(x, tuple | list) else x) for x in (ours, theirs))
    if a.shape != b.shape or not is_compared:
        return a.shape == b.shape
    a, b = a.astype(complex), b.astype(complex)
    return bool(np.isclose(a, b, 1e-3, 1e-3 * np.abs(a).max(initial=0)).mean() > 0.999)


def _contenders(name: str, text: str, n: int) -> dict[str, Statement]:
    """agog, and each peer that has the op and means the same by it."""
    found = {"agog": _statement("agog", text, n)}
    ours, is_compared = found["agog"].result(), not any(word in text for word in UNCOMPARED)
    for peer, spellings in SPELLINGS.items():
        try:
            with warnings.catch_warnings(action="error", category=DeprecationWarning):
                statement = _statement(peer, spellings.get(name, text), n)
                if _agree(ours, statement.result(), is_compared):
                    found[peer] = statement
        except (AttributeError, TypeError, ValueError, IndexError, RuntimeError, DeprecationWarning):
            continue
    assert len(found) > 1, f"no peer agrees with agog on {text}"
    return found


def workloads() -> Iterator[Workload]:
    for size, n in SIZES.items():
        for name, text in calls().items():
            prepare, goal = functools.partial(_contenders, name, text, n), Goal(tuple(SPELLINGS), 0.5, 1)
            yield Workload(f"`{name}`, {size}", prepare, [goal], max_rounds=3, unchecked=tuple(LIBRARIES))
