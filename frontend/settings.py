"""`ag.configure`, `ag.release_memory` and `ag.debug.stats`."""

from __future__ import annotations

import dataclasses

from agog.frontend.conversion import as_dtype
from agog.frontend.tensor import DTypeLike
from agog.runtime.context import MAX_THREADS, settings
from agog.runtime.devices.device import MAX_CPUS, cpu_count, offer_cpus, open_gpus
from agog.runtime.devices.hardware import HOST
from agog.runtime.native import loader
from agog.runtime.profiling.counters import counters


def configure(
    *,
    threads: int | None = None,
    cpu_devices: int | None = None,
    default_float: DTypeLike | None = None,
    log_placement: bool | None = None,
) -> None:
    """Change the settings of the process. All but the last must be set before the first op.

    `threads`: how many a kernel may use. `cpu_devices`: how many logical CPUs there are, from "cpu:0" on.
    `default_float`: the dtype of Python floats. `log_placement`: whether each call tells stderr its device.
    """
    for name, count, most in ("threads", threads, MAX_THREADS), ("cpu_devices", cpu_devices, MAX_CPUS):
        if count is not None and (type(count) is not int or not 1 <= count <= most):
            raise ValueError(f"{name} must be an int from 1 to {most}, not {count!r}")
    dtype = settings.default_float if default_float is None else as_dtype(default_float)
    if not dtype.is_float:
        raise ValueError(f"default_float must be a float dtype, not {dtype}")
    if dtype.is_half:
        raise ValueError(
            f"default_float must be float32 or float64: in {dtype}, Python floats and the means "
            "of integers would lose most of their digits. Give `dtype=` where tensors are made"
        )
    changes = dtype is not settings.default_float or threads not in (None, loader.state.workers.wanted + 1)
    if settings.are_fixed and (changes or cpu_devices not in (None, cpu_count())):
        raise RuntimeError("ag.configure must be called before the first op")
    settings.threads, settings.default_float = threads or settings.threads, dtype
    if cpu_devices is not None:
        offer_cpus(cpu_devices)
    if log_placement is not None:
        settings.logs_placement = bool(log_placement)
        settings.publish()


def release_memory() -> None:
    """Give back the memory that agog keeps for future tensors, on every device. It does that unasked when
    its own allocations fail, so this is for the sake of other libraries."""
    for hardware in HOST, *open_gpus():
        loader.empty_pool(hardware.heap)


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
