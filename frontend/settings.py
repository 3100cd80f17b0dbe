"""Settings and counters of the whole process: `ag.configure`, `ag.release_memory` and `ag.debug.stats`."""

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
    """Change the settings of the process. A setting that is None stays as it is.

    Args:
        threads: How many threads a kernel may use.
        cpu_devices: How many logical CPU devices there are, named from "cpu:0" on.
        default_float: The dtype that Python floats become: float32, the default, or float64.
        log_placement: Whether each call prints its device to stderr.

    Raises:
        RuntimeError: If any setting but `log_placement` is changed after the first op.

    Example:
        >>> ag.configure(default_float=ag.float32, log_placement=False)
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
    """Free the memory that agog has pooled for future tensors, on every device.

    agog does this by itself when one of its allocations fails. Call it to make room for other libraries.

    Example:
        >>> x = ag.asarray(np.ones(1000))
        >>> del x
        >>> ag.release_memory()
    """
    for hardware in HOST, *open_gpus():
        loader.empty_pool(hardware.heap)


def stats() -> dict[str, int]:
    """Return this process's counters, by name.

    - `kernels_compiled`: how many kernels LLVM has compiled.
    - `disk_cache_hits`: how many entries were read from the disk cache.
    - `slow_path_calls`: how many calls were dispatched by Python, and not by the native fast path.
    - `live_bytes`: the memory that tensors hold now.
    - `allocated_bytes`: all the memory that tensors were ever given, whether pooled or fresh.

    Example:
        >>> before = ag.debug.stats()["allocated_bytes"]
        >>> x = ag.asarray(np.ones(1000, np.float32))
        >>> ag.debug.stats()["allocated_bytes"] - before >= 4000
        True
    """
    state = loader.state
    return dataclasses.asdict(counters) | {
        "live_bytes": state.live_bytes,
        "allocated_bytes": state.allocated_bytes,
    }
