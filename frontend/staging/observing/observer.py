"""Steps through the user's code while it is traced, and tells each open `Footprint` what it does.

A staged function has one footprint, and each body of a loop, a branch or a `vmap` inside it has another. Code
in `ag.init_scope()` or in an op callback is passed over, as is whatever logging or an import calls.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

from agog.frontend.dispatch.host_numbers import moving_parts, pinned, with_numbers
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.numpy_hooks import involves_numpy
from agog.frontend.staging.captures import callbacks
from agog.frontend.staging.captures.footprint import Footprint
from agog.frontend.staging.captures.kinds import Kind, is_plain, kind_of, label_of
from agog.frontend.staging.captures.libraries import claim, is_library, package_of
from agog.frontend.staging.captures.notes import converted
from agog.frontend.staging.observing import arrays, attributes, calls, handlers
from agog.frontend.staging.observing.callees import Call
from agog.frontend.staging.observing.escapes import Reader, escape, expose
from agog.frontend.staging.observing.steps import Step
from agog.frontend.staging.observing.unrolling import PythonLoop
from agog.runtime.collector import held_off
from agog.runtime.context import context
from agog.runtime.python import stepping
from agog.runtime.python.frames import Frame
from agog.runtime.python.instructions import Instruction, height_under_exit, instructions_of, variable_count

_PASSED_OVER = {"logging", "warnings", "importlib", "_frozen_importlib", "traceback"}
_NO_RESULT = "store_global", "store_name", "store_cell", "store_attribute", "store_item", "delete_item"


class _Running:
    """A frame that is being stepped through."""

    def __init__(self, frame: FrameType) -> None:
        self.instructions = instructions_of(frame.f_code)
        self.last: Instruction | None = None
        self.afters: list[Callable[[Any], Any]] = []  # of the last instruction
        self.reader: Reader | None = None  # if that is a call of code that is not observed
        self.offset = -1  # of the last instruction
        self.loops: dict[int, PythonLoop] = {}  # by the offset that they jump back to


class Observer:
    """Observes one outermost trace, in one thread."""

    def __init__(self) -> None:
        self.footprints: list[Footprint] = []  # the outermost first
        self.running: dict[int, _Running] = {}  # by the id of the frame
        self._base = sys._getframe(3)  # the frame that entered `observing`
        self._was_muted = context.is_muted
        self._outermost = context.trace.outermost

    @property
    def is_active(self) -> bool:
        trace = context.trace
        return (
            trace is not None
            and trace.outermost is self._outermost
            and (self._was_muted or not context.muted[0])
        )

    def callers(self, frame: FrameType | None) -> Iterator[FrameType]:
        """The frames from this one out to the body that is being traced."""
        while frame is not None and frame is not self._base:
            yield frame
            frame = frame.f_back

    def _is_observed(self, frame: FrameType) -> bool:
        return id(frame) in self.running and not is_library(frame.f_globals.get("__name__"))

    def enter(self, frame: FrameType) -> bool | None:
        if is_library(frame.f_globals.get("__name__")):
            return None
        before = self.running.pop(id(frame), None)
        for caller in self.callers(frame.f_back):
            if self._is_observed(caller):
                break
            if package_of(caller.f_globals.get("__name__")) in _PASSED_OVER:
                return False
        running = self.running[id(frame)] = _Running(frame)
        if before and before.instructions is running.instructions and before.offset <= frame.f_lasti:
            running.loops = before.loops  # A generator resumes.
        if self.is_active and frame.f_code.co_name != "<module>":
            stopped = Frame(frame)
            first = stopped.variable(0) if frame.f_code.co_argcount else None
            for footprint in self.footprints:
                attributes.enter_function(footprint, stopped.function, first)
        return True

    def step(self, frame: FrameType, offset: int) -> None:
        running = self.running.get(id(frame))
        if running is None:
            return
        if offset < running.offset and self.is_active:
            if (loop := running.loops.get(offset)) and loop.graph is context.trace.graph:
                loop.note_step(context.trace)
            else:
                running.loops[offset] = PythonLoop(frame, running.offset, context.trace)
        running.offset = offset
        if (last := running.last) is not None:
            afters, running.afters, running.last, running.reader = running.afters, [], None, None
            if afters and offset == last.next:
                _finish(Frame(frame, last.next_height), last, afters)
        converter = context.trace and context.trace.converter
        if converter is not None and converter.has_unsettled:
            converter.after_load(frame, offset)
        instruction = running.instructions.get(offset)
        if instruction is not None and (self.is_active or instruction.kind == "make_function"):
            running.last, stopped = instruction, Frame(frame, instruction.height)
            if self._outermost.own_shadows is not None:
                library.ndarrays().routing.guard(stopped, instruction)
            if instruction.kind == "leave":
                self._leave(frame, stopped[-1])
                return
            if has_arrays := self.is_active and involves_numpy(stopped, instruction):
                library.ndarrays().routing.route(stopped, instruction)
            if converter is not None and converter.takes_over(stopped, instruction):
                return
            for footprint in self.footprints:
                step = Step(footprint, stopped, instruction)
                if (after := step.observe()) is not None:
                    running.afters.append(after)
                running.reader = running.reader or step.reader
            if converter is not None:
                converter.substitute(stopped, instruction)
            if has_arrays:
                library.ndarrays().iterators.follow_shadows(stopped, instruction)
            return
        for footprint in self.footprints:
            footprint.has_effects |= instruction is not None
        if instruction is not None and instruction.kind.startswith(("store", "call")):
            stopped = Frame(frame, instruction.height)  # What is stored here is never undone.
            for at in range(-instruction.operands, 0):
                if moving_parts(stopped[at]):
                    stopped[at] = with_numbers(stopped[at], pinned)

    def read(self, values: Iterable[Any]) -> None:
        """agog's code says that it reads these trees."""
        if self.is_active:
            for footprint in self.footprints:
                escape(footprint, values, Reader.AGOG)

    def calls_back(self, function: Any) -> None:
        """A host callback was just traced."""
        if self.is_active:
            callbacks.order_before(self.footprints[0], function)
            self.may_raise("a callback", Exception)

    def may_raise(self, name: str, error: type[BaseException]) -> None:
        """An op that was just traced may raise this error when it runs."""
        if context.trace is None or context.trace.outermost is not self._outermost:
            return
        for frame in self.callers(sys._getframe()):
            if self._is_observed(frame):
                last = self.running[id(frame)].last
                below = last.height - last.operands if last else height_under_exit(frame)
                stack = Frame(frame, below).top(below - variable_count(frame.f_code))
                if handlers.catches(frame, stack, error):
                    self.footprints[-1].refuse(
                        f"would catch the {error.__name__} that {name} may raise, but that is raised only "
                        "when the compiled code runs",
                        "Catch it around the call, or test the values first and choose with ag.where",
                    )

    def _leave(self, frame: FrameType, x: Any) -> None:
        """A frame returns or yields `x`. If that goes to code which is not observed, it escapes."""
        above = (
            self.running[id(each)].reader for each in self.callers(frame.f_back) if self._is_observed(each)
        )
        if not is_plain(x) and (reader := next(above, None)) is not None:
            for footprint in self.footprints:
                escape(footprint, [x], reader)


def _finish(frame: Frame, instruction: Instruction, afters: list[Callable[[Any], Any]]) -> None:
    """Call the `afters` with the result of an instruction. Each may return a value to replace it."""
    position = -instruction.operands if instruction.kind == "load_global" else -1
    for after in afters:
        if instruction.kind in _NO_RESULT or instruction.kind == "load_method":
            after(frame.top(2) if instruction.kind == "load_method" else None)
        else:
            shown = after(result := frame[position])
            if shown is not None and shown is not result:
                frame[position] = shown


@contextlib.contextmanager
def observing(footprint: Footprint) -> Iterator[None]:
    """Record in a footprint what the user's code does in a `with` block. A trace must be open."""
    outer = stepping.current.stepper
    observer = outer if outer is not None and outer.is_active else Observer()
    observer.footprints.append(footprint)
    footprint.trace = context.trace
    try:
        with held_off(), contextlib.nullcontext() if observer is outer else stepping.stepping(observer):
            yield
            if stepping.was_displaced():
                footprint.refuse(
                    "calls sys.settrace, which hides from agog what it does", "Do that outside it"
                )
    finally:
        observer.footprints.pop()
        footprint.trace = None
        footprint.finish()
        arrays.keep_arguments_apart(footprint)


def call_observed(footprint: Footprint, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a function from outside, which need not be the user's own: it may be a layer, or a wrapper."""
    claim(getattr(function, "__module__", None))
    owner = getattr(function, "__self__", function) if kind_of(function) is Kind.METHOD else function
    footprint.root(owner, label_of(owner))
    expose(footprint, owner)
    with observing(footprint):
        return call_in_footprints([footprint], function, args, kwargs)


def call_in_footprints(
    footprints: Sequence[Footprint], function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Make a call on the user's behalf, as if their own instruction made it."""
    call = Call(function, [*args, *kwargs.values()], bool(kwargs), lambda old, new: False, {})
    afters = [calls.observe(footprint, call)[0] for footprint in footprints]
    result = converted(function)(*args, **kwargs)
    for after in filter(None, afters):
        result = result if (shown := after(result)) is None else shown
    return result
