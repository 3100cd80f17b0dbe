"""The settings of the process (`settings`), and the state of each thread (`context`).

Scopes such as `ag.device`, tapes and traces all work by changing `context`. The native fast path cannot read
it, so each change is mirrored into one thread-local value, the *mode* (see `native/fast_path/modes.py`).
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from agog.backend.system.cores import core_count
from agog.ir.dtypes import DType, f32
from agog.runtime.devices.device import Device
from agog.runtime.executor.executor import Executor
from agog.runtime.executor.nodes import Canceller
from agog.runtime.native import loader
from agog.runtime.plan import Plan
from agog.runtime.profiling.records import Profile
from agog.runtime.tapes import Tape

MAX_THREADS = 1024

Policy: TypeAlias = Literal["explicit", "warn", "silent", "silent_for_int32"]


@dataclass
class Settings:
    """What holds for all threads. The first op fixes the first three fields, since plans depend on them."""

    threads: int | None = None
    default_float: DType = f32
    uses_fast_path: bool = os.environ.get("AGOG_FAST_PATH") != "0"
    are_fixed: bool = False
    logs_placement: bool = False
    run_metadata: Profile | None = None  # while it is being collected
    profiles: set[Profile] = field(default_factory=set)  # those of all threads, for a quick test
    neighbours: int = 1  # the ranks that run on this one's cores, itself among them

    def fix(self) -> None:
        """Mark them as fixed, and size the thread pool."""
        if not self.are_fixed:
            self._count_workers()
            self.are_fixed = True

    def share_cores(self, neighbours: int) -> None:
        """Divide the cores among this many ranks. That is safe after the first op too."""
        self.neighbours = neighbours
        if self.are_fixed:
            self._count_workers()

    def _count_workers(self) -> None:
        loader.state.workers.wanted = (self.threads or default_threads()) - 1

    def publish(self) -> None:
        """Tell the fast path whether Python must see every call, in every thread."""
        loader.state.is_all_slow = self.logs_placement or self.run_metadata is not None


def default_threads() -> int:
    if given := os.environ.get("AGOG_THREADS"):
        if not given.strip().isdecimal() or not 1 <= int(given) <= MAX_THREADS:
            raise ValueError(f"AGOG_THREADS must be a number from 1 to {MAX_THREADS}, not {given!r}")
        return int(given)
    return max(1, core_count() // settings.neighbours)


class ThreadContext(threading.local):
    """The state of one thread, which starts from the defaults.

    Change it through `scope`, `update` or `switch`, which keep the fast path's mode up to date.
    """

    def __init__(self) -> None:
        self.trace: Any = None  # the front end's, while ops go into a graph
        self.tapes: tuple[Tape, ...] = ()
        self.deferral: Any = None  # the front end's, while watched tensors may be converted
        self.interposer: Any = None  # the front end's, which sees each call and read in a custom gradient
        self.transform: Any = None  # the front end's, while a transform such as `grad` runs a function
        self.shadows: Any = None  # the front end's, once a watched value is written into a NumPy array
        self.has_floats = False  # whether a running transform has made tensors of Python's floats
        self.callbacks: tuple[Callable[..., Any], ...] = ()
        self.muted = [False]  # The fast path looks into this list, so changing the item is enough.
        self.keeps_origins = False  # whether a tape's entries remember their source lines
        self.name_scope = ""
        self.module = ""  # the path of the module that is running, in a trace or a profile
        self.module_paths: Any = None  # the front end's, with the paths of the modules that may be called
        self.runs_eagerly = False  # whether staged functions run op by op
        self.device: Device | None = None
        self.policy: Policy = "silent"
        self.executor = self._own_executor = Executor(asynchronous=False)
        self.is_async = False
        self.managers: tuple[Canceller, ...] = ()
        self.profiles: tuple[Profile, ...] = ()
        self.step_id: int | None = None  # inside a call that runs several programs
        self.host_depth = 0  # how many host calls this thread is inside

        # These follow from those above.
        self.needs_nodes = False  # The executor must see each call.
        self._scopes: int | None = None  # for the fast path's keys

    @property
    def is_muted(self) -> bool:
        """Whether it is inside a callback, or doing agog's own work."""
        return self.muted[0]

    @is_muted.setter
    def is_muted(self, is_muted: bool) -> None:
        self.muted[0] = is_muted

    @property
    def listeners(self) -> tuple[Callable[..., Any], ...]:
        """The callbacks that fire now."""
        return () if self.muted[0] else self.callbacks

    def update(self, changes: Mapping[str, Any]) -> None:
        for name, value in changes.items():
            setattr(self, name, value)
        is_managed = self.managers or self.profiles or self.executor is not self._own_executor
        self.needs_nodes = bool(self.is_async or is_managed)
        device = 0 if self.device is None else 1 + self.device.number
        # These flags go into the key, because each sends some calls to the slow path: writes to Variables in
        # a host call, some operators on NumPy's arrays with `has_floats`, and staged calls that run eagerly.
        flags = 4 * self.has_floats + 2 * bool(self.host_depth) + self.runs_eagerly
        self._scopes = 8 * device + flags or None
        self.switch(self.trace, self.tapes)

    def switch(self, trace: Any, tapes: tuple[Tape, ...]) -> None:
        """Set the trace and the tapes, and recompute the mode."""
        self.trace, self.tapes = trace, tapes
        if trace is not None or self.needs_nodes or self.keeps_origins or self.interposer:
            loader.set_mode(False)
        elif tapes or self._scopes or self.callbacks:
            loader.set_mode((tapes, self._scopes, self.muted if self.callbacks else None))
        else:
            loader.set_mode(None)

    def may_take_fast_path(self, plan: Plan) -> bool:
        is_checked = plan.meets_ranks or (plan.written and self.host_depth) or self.interposer
        return settings.uses_fast_path and not (self.needs_nodes or self.keeps_origins or is_checked)

    @contextlib.contextmanager
    def scope(self, changes: Mapping[str, Any] | Callable[[], Mapping[str, Any]]) -> Iterator[None]:
        """Set attributes inside a `with` block. If `changes` is a function, it is called on entry."""
        made = changes() if callable(changes) else changes
        before = {name: getattr(self, name) for name in made}
        try:
            self.update(made)
            yield
        finally:
            self.update(before)


# The changes that hide what runs from traces, tapes and callbacks.
UNSEEN: Mapping[str, Any] = {"trace": None, "tapes": (), "is_muted": True}

settings = Settings()
context = ThreadContext()
