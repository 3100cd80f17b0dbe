"""`ag.configure` and `ag.debug.stats`."""

from __future__ import annotations

import dataclasses

from agog.frontend.conversion import as_dtype
from agog.frontend.tensor import DTypeLike
from agog.runtime.context import MAX_THREADS, settings
from agog.runtime.counters import counters
from agog.runtime.native import loader


def configure(*, threads: int | None = None, default_float: DTypeLike | None = None) -> None:
    """Set how many threads a kernel may use, and the dtype of Python floats. Call it before the first op."""
    if threads is not None and (type(threads) is not int or not 1 <= threads <= MAX_THREADS):
        raise ValueError(f"threads must be an int from 1 to {MAX_THREADS}, not {threads!r}")
    dtype = settings.default_float if default_float is None else as_dtype(default_float)
    if not dtype.is_float:
        raise ValueError(f"default_float must be a float dtype, not {dtype}")
    changes = dtype is not settings.default_float or threads not in (None, loader.state.workers.wanted + 1)
    if settings.are_fixed and changes:
        raise RuntimeError("ag.configure must be called before the first op")
    settings.threads, settings.default_float = threads or settings.threads, dtype


def stats() -> dict[str, int]:
    """Counters for this process.

    `kernels_compiled`: runs of LLVM on a kernel. `disk_cache_hits`: entries read from the disk cache.
    `slow_path_calls`: calls that ran through Python. `live_bytes`: memory that tensors hold now.
    `allocated_bytes`: all that they were ever given, pooled or fresh.
    """
    state = loader.state
    return dataclasses.asdict(counters) | {
        "live_bytes": state.live_bytes,
        "allocated_bytes": state.allocated_bytes,
    }
