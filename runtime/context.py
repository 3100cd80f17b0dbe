"""The settings of the process, and the state of each thread."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass
from typing import Any

from agog.ir.dtypes import DType, f32
from agog.runtime.executor import SyncExecutor
from agog.runtime.native import loader
from agog.runtime.tapes import Tape

MAX_THREADS = 1024


@dataclass
class Settings:
    """They are fixed by the first op, since plans depend on them."""

    threads: int | None = None
    default_float: DType = f32
    uses_fast_path: bool = os.environ.get("AGOG_FAST_PATH") != "0"
    are_fixed: bool = False

    def fix(self) -> None:
        if not self.are_fixed:
            loader.state.workers.wanted = (self.threads or _default_threads()) - 1
            self.are_fixed = True


def _default_threads() -> int:
    if given := os.environ.get("AGOG_THREADS"):
        if not given.strip().isdecimal() or not 1 <= int(given) <= MAX_THREADS:
            raise ValueError(f"AGOG_THREADS must be a number from 1 to {MAX_THREADS}, not {given!r}")
        return int(given)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ThreadContext(threading.local):
    """A new thread starts from the defaults."""

    def __init__(self) -> None:
        self.trace: Any = None  # the front end's, while ops go into a graph
        self.tapes: tuple[Tape, ...] = ()
        self.executor = SyncExecutor()

    def switch(self, trace: Any, tapes: tuple[Tape, ...]) -> None:
        """Set both, and tell the fast path."""
        self.trace, self.tapes = trace, tapes
        if trace is not None:
            loader.set_mode(None)
        elif tapes:
            loader.set_mode(tapes)
        else:
            loader.set_mode()


settings = Settings()
context = ThreadContext()
