"""agog's own exceptions. Where NumPy would raise a built-in one, such as ValueError, so does agog."""

from agog.frontend.errors import NumericsError, TraceError
from agog.ir.errors import IRError
from agog.runtime.errors import CancelledError, DeviceError, PlacementError

__all__ = ["CancelledError", "DeviceError", "IRError", "NumericsError", "PlacementError", "TraceError"]
