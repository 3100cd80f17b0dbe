"""Stops before each instruction of chosen frames, in one thread, as a debugger would.

From Python 3.12 on this is a tool of `sys.monitoring`. Python 3.11 has only `sys.settrace`, which holds one
function at a time, so there it also passes events on to any debugger or coverage tool.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, Protocol, TypeVar

from agog.backend.system.process import at_fork

R = TypeVar("R")


class Stepper(Protocol):
    def enter(self, frame: FrameType) -> bool | None:
        """A frame starts or resumes. Return whether to step through it, or None if never through its code."""

    def step(self, frame: FrameType, offset: int) -> None:
        """The instruction at `offset` is about to run. Frames that `enter` declined may come here too."""


class _Current(threading.local):
    stepper: Any = None


current = _Current()


def _is_agogs(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("agog.")


@contextlib.contextmanager
def stepping(stepper: Stepper, running: Sequence[FrameType] = ()) -> Iterator[None]:
    """Report to `stepper` the frames that start in a `with` block, and these that are running already."""
    outer, current.stepper = current.stepper, stepper
    try:
        with _hooks():
            for frame in running:
                _join(frame)
            yield
    finally:
        current.stepper = outer


class _Monitor:
    """The hooks of `sys.monitoring`. They are the process's, and are on while any thread is stepping."""

    def __init__(self) -> None:
        self._api: Any = vars(sys)["monitoring"]
        self._tool: int | None = None
        self._users = 0
        self._codes: dict[int, CodeType] = {}
        self._new_lock()
        at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        api, events = self._api, self._api.events
        try:
            with self._lock:
                self._users += 1
                self._tool = self._claim() if self._tool is None else self._tool
                api.set_events(self._tool, events.PY_START | events.PY_RESUME)
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users and self._tool is not None:
                    while self._codes:
                        api.set_local_events(self._tool, self._codes.popitem()[1], 0)
                    api.set_events(self._tool, 0)

    def prepare_for_sharing(self) -> None:
        """CPython forgets one tool's instruction events when a second, such as pdb, asks for its own.

        It happens only once for each code object, so make it happen now, and ask again.
        """
        api, wanted = self._api, self._api.events.INSTRUCTION
        with self._lock:
            spare = next(tool for tool in reversed(range(6)) if api.get_tool(tool) is None)
            api.use_tool_id(spare, "agog")
            for code in self._codes.values():
                for tool, events in (self._tool, 0), (spare, wanted), (self._tool, wanted), (spare, 0):
                    api.set_local_events(tool, code, events)
            api.free_tool_id(spare)

    def _claim(self) -> int:
        api, events = self._api, self._api.events
        tool = 4 if api.get_tool(3) else 3  # Python reserves the others for debuggers and profilers.
        api.use_tool_id(tool, "agog")
        api.register_callback(tool, events.PY_START, self._on_start)
        api.register_callback(tool, events.PY_RESUME, self._on_start)
        api.register_callback(tool, events.INSTRUCTION, self._on_instruction)
        return tool

    def _on_start(self, code: CodeType, _: int) -> Any:
        if (stepper := current.stepper) is None:
            return None
        if _is_agogs(frame := sys._getframe(1)) or (wanted := stepper.enter(frame)) is None:
            return self._api.DISABLE
        if wanted:
            self.step_through(code)
        return None

    def step_through(self, code: CodeType) -> None:
        self._api.set_local_events(self._tool, code, self._api.events.INSTRUCTION)
        self._codes[id(code)] = code

    @staticmethod
    def _on_instruction(_: CodeType, offset: int) -> None:
        if (stepper := current.stepper) is not None:
            stepper.step(sys._getframe(1), offset)


class _Tracer:
    """The function for `sys.settrace`. `other` is the one that it displaced, or that displaced it."""

    def __init__(self) -> None:
        self.other: Any = sys.gettrace()
        self.base: FrameType | None = None

    def __call__(self, frame: FrameType, event: str, argument: object) -> Any:
        theirs = None
        if self.other is not None:
            theirs = self.other(frame, event, argument)
            self.take_back(frame.f_back)
        if (stepper := current.stepper) is not None and not _is_agogs(frame) and stepper.enter(frame):
            frame.f_trace_opcodes = True
        elif theirs is None:
            return None
        return self._for_frame(theirs)

    def _for_frame(self, theirs: Any) -> Callable[..., None]:
        def trace(frame: FrameType, event: str, argument: object) -> None:
            nonlocal theirs
            if event == "opcode":
                if (stepper := current.stepper) is not None:
                    stepper.step(frame, frame.f_lasti)
            elif theirs is not None and self.other is not None:
                theirs = theirs(frame, event, argument) or theirs
                self.take_back(frame)

        return trace

    def take_back_after_call(self, frame: FrameType) -> None:
        profiler = sys.getprofile()

        def on_event(current: FrameType, event: str, _: object) -> None:
            has_returned = event == "return" and current.f_back is frame and sys.gettrace() is not self
            if has_returned or (current is frame and event != "c_call"):
                sys.setprofile(profiler)
                self.take_back(frame)

        if profiler is None or callable(profiler):
            sys.setprofile(on_event)

    def take_back(self, frame: FrameType | None) -> None:
        """Get in front of a debugger that has just replaced or removed the hooks."""
        if sys.gettrace() is not self:
            self.other = sys.gettrace()
            sys.settrace(self)
        while frame is not None and frame is not self.base:
            is_ours = getattr(frame.f_trace, "__globals__", None) is globals()
            if not is_ours and (frame.f_trace or frame.f_trace_opcodes):
                frame.f_trace = self._for_frame(frame.f_trace)
            frame = frame.f_back


@contextlib.contextmanager
def _traced() -> Iterator[None]:
    if type(sys.gettrace()) is _Tracer:
        yield
        return
    tracer = _Tracer()
    tracer.base = sys._getframe(4)  # the frame that entered `stepping`
    sys.settrace(tracer)
    try:
        yield
    finally:
        if not was_displaced():
            sys.settrace(tracer.other)
        tracer.base = None


def _join(frame: FrameType) -> None:
    if isinstance(_hooks, _Monitor):
        _hooks.step_through(frame.f_code)
    elif isinstance(tracer := sys.gettrace(), _Tracer) and not frame.f_trace_opcodes:
        frame.f_trace, frame.f_trace_opcodes = tracer._for_frame(frame.f_trace), True


def expect_debugger(frame: FrameType) -> None:
    """The call that `frame` is about to make may start a debugger. Keep stepping once it has returned."""
    if isinstance(_hooks, _Monitor):
        _hooks.prepare_for_sharing()
    elif isinstance(tracer := sys.gettrace(), _Tracer):
        tracer.take_back_after_call(frame)


def was_displaced() -> bool:
    """Whether something has removed the hooks of a thread that is stepping, so that steps were missed."""
    return _hooks is _traced and type(sys.gettrace()) is not _Tracer


def at_full_speed(function: Callable[..., R], *args: Any) -> R:
    """Call a function in which nothing is to be stepped through. A hook slows all of Python 3.11."""
    tracer = sys.gettrace()
    if not isinstance(tracer, _Tracer) or tracer.other is not None:
        return function(*args)
    try:
        sys.settrace(None)
        return function(*args)
    finally:
        tracer.other = sys.gettrace()
        sys.settrace(tracer)


_hooks: Callable[[], contextlib.AbstractContextManager[None]] = (
    _Monitor() if sys.version_info >= (3, 12) else _traced
)
