"""Finds the line of the user's program that called into agog, for errors, warnings and profiles."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NoReturn

from agog.ir.graph import UNKNOWN, Location

_ARRAY_LIBRARIES = {"agog", "numpy", "scipy", "sklearn", "pandas", "torch", "jax", "cupy"}
_NOT_CALLERS = {*_ARRAY_LIBRARIES, "contextlib", "functools"}


class CallSite(Location):
    """A location that ran in this process. The viewer compares its `code` with the file, to detect edits."""

    code: CodeType
    callers: tuple[Location, ...] = ()  # in a staged function's trace, the user's lines that led to it

    def _replace(self, /, **changes: Any) -> Any:
        renamed = super()._replace(**changes)
        vars(renamed).update(vars(self))
        return renamed

    def __reduce__(self) -> tuple[Any, ...]:
        return Location, tuple(self)


class _Origin(threading.local):
    location: Location | None = None
    root: FrameType | None = None  # the frame that runs a staged function's body


_origin = _Origin()


class on_behalf_of:
    """In a `with` block, make `user_location` give this line, while doing work that it caused earlier.

    A queued op and an op's gradient are such work: the line that asked for them is no longer on the stack.
    """

    __slots__ = ("_location", "_outer")

    def __init__(self, location: Location | None) -> None:
        self._location = location

    def __enter__(self) -> None:
        self._outer, _origin.location = _origin.location, self._location

    def __exit__(self, *exception: object) -> None:
        _origin.location = self._outer


@contextlib.contextmanager
def noting_callers(root: FrameType) -> Iterator[None]:
    """In a `with` block, give each `user_location` the `callers` that lie between this frame and it."""
    outer, _origin.root = _origin.root, root
    try:
        yield
    finally:
        _origin.root = outer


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
    site = _site_of(frame)
    if _origin.root is not None and isinstance(site, CallSite):
        site.callers = tuple([_site_of(x) for x in _frames_inside(_origin.root) if x is not frame])
    return site


def _frames_inside(root: FrameType) -> Iterator[FrameType]:
    """The user's frames that this one has called, from the innermost out."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not root:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _NOT_CALLERS:
            yield frame
        frame = frame.f_back


def _site_of(frame: FrameType | None) -> Location:
    if frame is None:
        return UNKNOWN
    site = CallSite(frame.f_code.co_filename, frame.f_lineno)
    site.code = frame.f_code
    return site


def location_outside_libraries() -> Location:
    """As `user_location`, for code that array libraries call: the line that called NumPy, not one in it."""
    frame, _ = user_frame()
    while frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in _ARRAY_LIBRARIES:
        frame = frame.f_back
    return _site_of(frame)


def raise_at(error: BaseException, location: Location) -> NoReturn:
    """Raise an exception with a last frame at a line of the user's, whose Python is no longer running."""
    import ast

    statement = ast.parse("raise error")
    for node in (x for x in ast.walk(statement) if x._attributes):  # The parser shares `Load()`.
        vars(node).update(lineno=location.line, end_lineno=location.line, col_offset=-1, end_col_offset=-1)
    error.add_note(f"(at {location})")
    exec(compile(statement, location.file, "exec").replace(co_name="<compiled>"), {"error": error})
    raise AssertionError
