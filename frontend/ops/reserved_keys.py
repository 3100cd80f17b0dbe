"""Keeps other threads off the random numbers that a trace has used for the initial values of its Variables.

Those values are computed during the trace, from the stream's next keys. The stream itself advances only when
the call runs, after it has been compiled. Until then any other thread would draw the same keys.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

import numpy as np

from agog.frontend.tensor import Array
from agog.runtime.arrays import tensor_of, to_stored
from agog.runtime.context import context
from agog.runtime.executor import writers
from agog.runtime.executor.futures import DONE, Future, resolved_value
from agog.runtime.native import loader
from agog.runtime.storage import Storage

RESERVED_KEYS = np.uint64(1 << 40)  # more than one trace can draw


class _Reserved(Future):
    """The stream's state: as it was for the thread that is tracing, and further on for any other."""

    def __init__(self, state: Storage) -> None:
        self.outcome, self._state, self._thread = DONE, state, threading.current_thread()

    @property
    def value(self) -> Storage:  # type: ignore[override]
        if threading.current_thread() is self._thread:
            return self._state
        skipped: Storage = tensor_of(np.add(to_stored(self._state), RESERVED_KEYS), self._state._spec)
        return skipped


def reserving(stream: Storage, compute: Callable[[], Array]) -> Array:
    """Compute an initial value. If an open trace has drawn from the stream, reserve the keys that it drew."""

    def compute_and_reserve() -> Array:
        value, state = compute(), resolved_value(stream)
        loader.become(stream, _Reserved(state).tensor(state._spec))
        return value

    trace = context.trace
    while trace is not None:
        if any(x is stream for x in trace.sources):
            return writers.while_holding("Variable", [stream], compute_and_reserve)
        trace = trace.parent
    return compute()
