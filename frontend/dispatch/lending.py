"""Lends NumPy's arrays to a call: the plan uses their memory, with no copy, and keeps none of it.

The fast path does the same in `runtime/native/fast_path/ndarrays.py`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from agog.frontend.conversion import from_numpy, layout_of
from agog.frontend.tensor import Tensor
from agog.runtime.context import context
from agog.runtime.devices.device import ANYWHERE
from agog.runtime.native import loader
from agog.runtime.storage import Spec, spec_of

LENT_CLASSES = np.ndarray, np.memmap


def leaf_for(x: Any) -> Tensor:
    """A leaf for NumPy data. It is a copy if it may be read after the call, or be shown to a callback."""
    may_be_kept = context.trace is not None or context.is_async or context.listeners or context.interposer
    tensor: Tensor | None = loader.lend(x) if type(x) in LENT_CLASSES and not may_be_kept else None
    return from_numpy(x) if tensor is None else tensor


def _lent_spec(array: np.ndarray[Any, Any]) -> Spec | None:
    type = layout_of(array)
    return type and spec_of(type, ANYWHERE, "to write" if array.flags.writeable else "to read")


loader.set_object(loader.state, "find_lent_spec", loader.immortal(_lent_spec))
