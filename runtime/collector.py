"""Pauses Python's garbage collector while agog is imported, and while the compiler runs.

Both make a great many small objects that live on. The collector would traverse them again and again, and free
next to nothing.
"""

from __future__ import annotations

import gc
import os
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_is_paused = False


def without_collections(work: Callable[[], T]) -> T:
    """Call `work` with the collector off.

    Only the call that turned it off turns it on again, as soon as it returns. So threads whose calls overlap
    cannot keep it off for ever.
    """
    global _is_paused
    if not gc.isenabled():
        return work()
    try:
        _is_paused = True
        gc.disable()
        return work()
    finally:
        gc.enable()
        _is_paused = False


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
    global _is_paused
    if _is_paused:
        gc.enable()
        _is_paused = False


os.register_at_fork(after_in_child=_resume_in_child)
