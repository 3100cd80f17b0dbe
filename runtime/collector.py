"""Pauses Python's garbage collector while agog is imported, while the compiler runs, and during a trace.

The first two make a great many small objects that live on. The collector would traverse them again and again,
and free next to nothing. In a trace, the finalisers and `gc.callbacks` that it runs would seem to be part of
the body.
"""

from __future__ import annotations

import contextlib
import gc
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from agog.backend.system.process import at_fork

T = TypeVar("T")

_is_paused = False
_holders: set[int] = set()  # the threads that are in `held_off`


def without_collections(work: Callable[[], T]) -> T:
    """Call `work` with the collector off.

    Only the call that turned it off turns it on again, as soon as it returns or no thread is in `held_off`.
    So threads whose calls overlap cannot keep it off for ever.
    """
    global _is_paused
    if not gc.isenabled():
        return work()
    try:
        _is_paused = True
        gc.disable()
        return work()
    finally:
        _resume()


@contextlib.contextmanager
def held_off() -> Iterator[None]:
    """Keep the collector off for all of a `with` block, even if another thread's pause ends meanwhile."""
    global _is_paused
    if (thread := threading.get_ident()) in _holders:
        yield
        return
    try:
        _holders.add(thread)
        if gc.isenabled():
            _is_paused = True
            gc.disable()
        yield
    finally:
        _holders.discard(thread)
        _resume()


def _resume() -> None:
    global _is_paused
    if _is_paused and not _holders:
        _is_paused = False
        gc.enable()


def import_without_collections(name: str) -> None:
    """Import a module, and move all objects into the oldest generation, which is seldom traversed."""

    def load() -> None:
        __import__(name)
        if not gc.get_freeze_count():  # Unfreezing moves all objects there, and traverses none.
            gc.freeze()
            gc.unfreeze()

    without_collections(load)


def _resume_in_child() -> None:
    """The thread that would have ended the pause stayed with the parent."""
    _holders.intersection_update([threading.get_ident()])
    _resume()


at_fork(after_in_child=_resume_in_child)
