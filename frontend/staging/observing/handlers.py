"""Refuses an op that may raise when the graph runs, if an `except` around it would have caught that.

By then the body's Python has ended, so its handler could not run.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
from collections.abc import Iterable
from types import FrameType
from typing import Any

from agog.runtime.python.instructions import handlers_at


def catches(frame: FrameType, stack: Iterable[Any], error: type[BaseException]) -> bool:
    """Whether a frame would catch and swallow an error of this class, or of a subclass, where it is now."""
    caught = [_named(frame, names) for names in handlers_at(frame.f_code, frame.f_lasti)]
    for held in stack:  # A `with` block keeps its manager on the stack, alone or in a bound method.
        manager = held.__self__ if type(held).__name__ == "method" else held
        if type(manager) is contextlib.suppress:
            caught.append(vars(manager)["_exceptions"])
    classes = [cls for each in caught for cls in (each if type(each) is tuple else [each])]
    return any(issubclass(error, cls) or error is Exception for cls in classes if _is_an_error(cls))


def _is_an_error(cls: object) -> bool:
    return cls is BaseException or (isinstance(cls, type) and issubclass(cls, Exception))


def _named(frame: FrameType, names: list[str]) -> Any:
    """What a clause catches. If it is in a local, it could be anything."""
    first = frame.f_globals.get(names[0], vars(builtins).get(names[0]))
    if first is None:
        return BaseException
    return functools.reduce(lambda owner, name: getattr(owner, name, None), names[1:], first)
