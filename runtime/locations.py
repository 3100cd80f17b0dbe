"""Finds the line of the user's program that called into agog, for errors, warnings and profiles."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from types import FrameType

from agog.ir.graph import UNKNOWN, Location

_ARRAY_LIBRARIES = {"agog", "numpy", "scipy", "sklearn", "pandas", "torch", "jax", "cupy"}


class _Origin(threading.local):
    location: Location | None = None


_origin = _Origin()


@contextlib.contextmanager
def on_behalf_of(location: Location | None) -> Iterator[None]:
    """Make `user_location` give this line, while doing work that it caused earlier.

    A queued op and an op's gradient are such work: the line that asked for them is no longer on the stack.
    """
    outer, _origin.location = _origin.location, location
    try:
        yield
    finally:
        _origin.location = outer


def user_frame() -> tuple[FrameType | None, int]:
    """The innermost frame that is not agog's, and its `stacklevel` as the caller would give it."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(("agog.", "contextlib")):
        frame, level = frame.f_back, level + 1
    return frame, level


def user_location() -> Location:
    if _origin.location is not None:
        return _origin.location
    frame, _ = user_frame()
    return UNKNOWN if frame is None else Location(frame.f_code.co_filename, frame.f_lineno)


def location_outside_libraries() -> Location:
    """As `user_location`, for code that array libraries call: the line that called NumPy, not one in it."""
    frame, _ = user_frame()
    while frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in _ARRAY_LIBRARIES:
        frame = frame.f_back
    return UNKNOWN if frame is None else Location(frame.f_code.co_filename, frame.f_lineno)
