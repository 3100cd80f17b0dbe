"""The errors that the runtime adds to Python's own."""

from typing import NoReturn

from agog.runtime.locations import user_location


class DeviceError(ValueError, RuntimeError):
    """A device was asked for that does not exist or cannot be used."""

    __module__ = "agog.errors"


class PlacementError(RuntimeError):
    """An op needs a tensor that lies on another device, and may not copy it."""

    __module__ = "agog.errors"


class CancelledError(RuntimeError):
    """Work was stopped by a `CancellationManager`, by Ctrl-C, or by a fork."""

    __module__ = "agog.errors"


def raise_memory_error(size: int) -> NoReturn:
    raise MemoryError(f"cannot allocate {size:,} bytes for a tensor (at {user_location()})")
