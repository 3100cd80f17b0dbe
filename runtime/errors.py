"""The errors that the runtime adds to Python's own."""


class DeviceError(ValueError, RuntimeError):
    """A device was asked for that does not exist or cannot be used."""

    __module__ = "agog.errors"


class PlacementError(RuntimeError):
    """An op needs a tensor that lies on another device, and may not copy it."""

    __module__ = "agog.errors"


class CancelledError(RuntimeError):
    """Work was stopped by a `CancellationManager`, by Ctrl-C, or by a fork."""

    __module__ = "agog.errors"
