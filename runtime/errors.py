"""The exceptions that the runtime raises beside Python's own. `ag.errors` exports the classes."""

from typing import NoReturn

from agog.runtime.locations import user_location


class DeviceError(ValueError, RuntimeError):
    """A device does not exist, cannot be used, or has failed.

    Example:
        >>> try:
        ...     ag.ones(2, device="abacus")
        ... except ag.errors.DeviceError as error:
        ...     print(str(error).partition(".")[0])
        ones: there is no device 'abacus'
    """

    __module__ = "agog.errors"


class PlacementError(RuntimeError):
    """An op needs a tensor that lies on another device, and may not copy it.

    Either the device policy forbids the copy, or one call writes Variables on several devices.
    """

    __module__ = "agog.errors"


class CancelledError(RuntimeError):
    """Work was stopped by a `CancellationManager`, by Ctrl-C, or by a fork.

    Example:
        >>> manager = ag.CancellationManager()
        >>> manager.cancel()
        >>> try:
        ...     with manager.scope():
        ...         ag.ones(2) + 1
        ... except ag.errors.CancelledError:
        ...     print("cancelled")
        cancelled
    """

    __module__ = "agog.errors"


def raise_memory_error(size: int) -> NoReturn:
    raise MemoryError(f"cannot allocate {size:,} bytes for a tensor (at {user_location()})")
