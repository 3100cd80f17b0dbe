"""Runs an op that has no kernel, such as a complex SVD, by calling its NumPy reference."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from agog.ir.graph import PRIMITIVES
from agog.runtime.storage import HostMemory, Storage


def fallback_step(name: str, attrs: Mapping[str, Any]) -> Callable[..., None]:
    """The function of a plan's step for this op.

    It takes the operands and then the results, which it fills. All are in the host's memory: a GPU's plan has
    other steps that download and upload them.
    """
    compute = PRIMITIVES[name].reference
    assert compute is not None
    attrs = {key: tuple(x) if isinstance(x, list) else x for key, x in attrs.items()}  # JSON has no tuples.
    count = attrs.pop("arity")
    views: dict[int, tuple[Any, Any]] = {}

    def view(at: int, x: Storage) -> Any:
        """Making a view costs as much as a small op, and the memory pool mostly gives the same buffers."""
        key, array = views.get(at, (None, None))
        if key != (x._address, x._spec):
            memory = HostMemory(x, is_read_only=at < count)
            del memory.held  # The view is used only while a tensor is at that address.
            key, array = views[at] = (x._address, x._spec), np.asarray(memory)
        return array

    @np.errstate(all="ignore")
    def step(*tensors: Storage) -> None:
        arrays = list(map(view, range(len(tensors)), tensors))
        found = compute(*arrays[:count], **attrs)
        for target, array in zip(arrays[count:], found if isinstance(found, tuple) else [found], strict=True):
            target[...] = array

    return step
