"""Finds the line of the user's program that led here."""

from __future__ import annotations

import sys
from types import FrameType

from agog.ir.graph import UNKNOWN, Location


def user_frame() -> tuple[FrameType | None, int]:
    """The innermost frame that is not agog's, and its `stacklevel` as the caller would give it."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame is not None and str(frame.f_globals.get("__name__")).startswith("agog."):
        frame, level = frame.f_back, level + 1
    return frame, level


def user_location() -> Location:
    frame, _ = user_frame()
    return UNKNOWN if frame is None else Location(frame.f_code.co_filename, frame.f_lineno)
