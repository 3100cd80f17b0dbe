"""Runs an op that has no kernel, such as a complex SVD, by calling its NumPy reference."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from agog.ir.graph import PRIMITIVES
from agog.runtime.native import loader
from agog.runtime.storage import Storage


def fallback_step(name: str, attrs: Mapping[str, Any]) -> Callable[..., None]:
    """The function of a plan's step for this op.

    It takes the operands and then the results, which it fills. All are in the host's memory: a GPU's plan has
    other steps that download and upload them.
    """
    compute = PRIMITIVES[name].reference
    assert compute is not None
    attrs = {key: tuple(x) if isinstance(x, list) else x for key, x in attrs.items()}  # JSON has no tuples.
    count = attrs.pop("arity")

    @np.errstate(all="ignore")
    def step(*tensors: Storage) -> None:
        found = compute(*(loader.show(x, False) for x in tensors[:count]), **attrs)
        for x, array in zip(tensors[count:], found if isinstance(found, tuple) else [found], strict=True):
            loader.show(x, True)[...] = array

    return step
