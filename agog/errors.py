"""The errors that agog adds to those that NumPy would raise."""

from agog.frontend.errors import NumericsError, TraceError
from agog.ir.errors import IRError
from agog.runtime.errors import CancelledError, DeviceError, PlacementError

__all__ = ["CancelledError", "DeviceError", "IRError", "NumericsError", "PlacementError", "TraceError"]
