"""The errors that agog adds to those that NumPy would raise."""

from agog.frontend.errors import TraceError
from agog.ir.errors import IRError

__all__ = ["IRError", "TraceError"]
