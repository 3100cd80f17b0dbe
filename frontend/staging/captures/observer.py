"""Steps through the user's code while it is traced, and tells each open `Footprint` what each instruction does.

A staged function has one footprint, and each body of a loop, a branch or a `vmap` inside it has another. Code in
`ag.init_scope()` or in an op callback is passed over, as is whatever logging or an import calls.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from agog.frontend.dispatch.host_numbers import HostNumber, current, is_scalar, moving_parts, with_numbers
from agog.frontend.staging.captures import arrays, attributes, callbacks, calls, containers, handlers, unseen
from agog.frontend.staging.captures.escapes import Reader, escape
from agog.frontend.staging.captures.footprint import After, Footprint
from agog.frontend.staging.captures.kinds import MAPPINGS, MISSING, Kind, base_of, is_plain, kind_of, lookup
from agog.frontend.staging.captures.libraries import is_library, is_users, package_of
from agog.frontend.tensor import Array, Tensor
from agog.runtime.context import context
from agog.runtime.native.structs import Accessor
from agog.runtime.python import stepping
from agog.runtime.python.frames import NULL, Frame
from agog.runtime.python.instructions import Instruction, instructions_of, variable_count

_PASSED_OVER = {"logging", "warnings", "importlib", "_frozen_importlib", "traceback"}
_NO_RESULT = "store_global", "store_name", "store_cell", "store_attribute", "store_item", "delete_item"


class _Running:
    """A frame that is being stepped through."""

    def __init__(self, frame: FrameType) -> None:
        self.instructions = instructions_of(frame.f_code)
        self.last: Instruction | None = None
        self.afters: list[Callable[[Any], Any]] = []  # of the last instruction
        self.reader: Reader | None = None  # if that is a call of code that is not observed


class Observer:
    """Observes one outermost trace, in one thread."""

    def __init__(self) -> None:
        self.footprints: list[Footprint] = []  # the outermost first
        self.running: dict[int, _Running] = {}  # by the id of the frame
        self._base, self._was_muted = sys._getframe(3), context.is_muted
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

    def enter(self, frame: FrameType) -> bool:
        if is_library(frame.f_globals.get("__name__")):
            return False
        self.running.pop(id(frame), None)
        for caller in self.callers(frame.f_back):
            if self._is_observed(caller):
                break
            if package_of(caller.f_globals.get("__name__")) in _PASSED_OVER:
                return False
        self.running[id(frame)] = _Running(frame)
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
        if (last := running.last) is not None:
            afters, running.afters, running.last, running.reader = running.afters, [], None, None
            if afters and offset == last.next:
                _finish(Frame(frame, last.next_height), last, afters)
        instruction = running.instructions.get(offset)
        if instruction is not None and (self.is_active or instruction.kind == "make_function"):
            running.last, handler = instruction, _HANDLERS[instruction.kind]
            for footprint in self.footprints:
                step = _Step(self, footprint, Frame(frame, instruction.height), instruction, running)
                if (after := handler(step, *step.operands())) is not None:
                    running.afters.append(after)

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

    def may_raise(self, name: str, error: type[Exception]) -> None:
        """An op that was just traced may raise this error when it runs."""
        for frame in self.callers(sys._getframe()):
            if self.is_active and self._is_observed(frame) and (last := self.running[id(frame)].last):
                below = last.height - last.count
                stack = Frame(frame, below).top(below - variable_count(frame.f_code))
                if handlers.catches(frame, stack, error):
                    self.footprints[-1].refuse(
                        f"would catch the {error.__name__} that {name} may raise, but that is raised only when "
                        "the compiled code runs",
                        "Catch it around the call, or test the values first and choose with ag.where",
                    )

    def reader_above(self, frame: FrameType) -> Reader | None:
        """How the code to which a frame returns may read the result, if that code is not observed."""
        above = (self.running[id(x)] for x in self.callers(frame.f_back) if self._is_observed(x))
        return next((each.reader for each in above), None)


def _finish(frame: Frame, instruction: Instruction, afters: list[Callable[[Any], Any]]) -> None:
    """Give the result of an instruction to those who wait for it, and put their answer in its place."""
    position = -instruction.count if instruction.kind == "load_global" else -1
    for after in afters:
        if instruction.kind in _NO_RESULT or instruction.kind == "load_method":
            after(frame.top(2) if instruction.kind == "load_method" else None)
        else:
            shown = after(result := frame[position])
            if shown is not None and shown is not result:
                frame[position] = shown


class _Step:
    """One instruction that is about to run. Each method handles the kind of instruction with its name."""

    def __init__(
        self,
        observer: Observer,
        footprint: Footprint,
        frame: Frame,
        instruction: Instruction,
        running: _Running,
    ) -> None:
        self._observer, self._footprint, self._frame = observer, footprint, frame
        self._instruction, self._running, self._name = instruction, running, instruction.name

    def operands(self) -> list[Any]:
        return [] if self._instruction.kind == "load_global" else self._frame.top(self._instruction.count)

    def _replace(self, old: Any, new: Any) -> bool:
        positions = [at for at in range(-self._instruction.count, 0) if self._frame[at] is old]
        for at in positions:
            self._frame[at] = new
        return bool(positions)

    def _escape(self, reader: Reader, *values: Any) -> None:
        escape(self._footprint, values, reader)

    # Names and attributes

    def load_global(self) -> After:
        return attributes.load_global(self._footprint, self._frame.python.f_globals, self._name)

    def store_global(self, value: Any = MISSING) -> After:
        return attributes.store_global(self._footprint, self._frame.python.f_globals, self._name, value)

    def load_name(self) -> After:
        """In the body of a class, or in code that `eval` runs."""
        return None if self._name in self._frame.python.f_locals else self.load_global()

    def store_name(self, value: Any = MISSING) -> After:
        frame = self._frame.python
        is_outside = frame.f_locals is frame.f_globals and id(frame.f_globals) in self._footprint.known
        return self.store_global(value) if is_outside else None

    def load_cell(self) -> After:
        return attributes.load_cell(self._footprint, self._frame.variable(self._instruction.number))

    def store_cell(self, value: Any = MISSING) -> After:
        return attributes.store_cell(self._footprint, self._frame.variable(self._instruction.number), value)

    def load_attribute(self, x: Any) -> After:
        return calls.load_attribute(self._footprint, x, self._name)

    def load_method(self, x: Any) -> After:
        """It leaves a function and `x` if it can, and otherwise the attribute and an empty slot."""
        after, name = self.load_attribute(x), self._name
        if after is None:
            return None
        return lambda pair: after(
            getattr(x, name) if all(y is not NULL for y in pair) else pair[pair[0] is NULL]
        )

    def load_inherited(self, _: object, cls: type, x: Any) -> After:
        return attributes.load_inherited(self._footprint, cls, x, self._name)

    def store_attribute(self, *operands: Any) -> After:
        value, x = (MISSING, *operands)[-2:]
        return attributes.store(self._footprint, x, self._name, value)

    def make_function(self) -> After:
        fresh = self._footprint.fresh
        return lambda function: fresh.setdefault(id(function), function)

    # Items

    def _key(self, parts: tuple[Any, ...]) -> Any:
        return parts[0] if len(parts) == 1 else slice(*parts)

    def _use_current_key(self, parts: tuple[Any, ...]) -> None:
        """The footprint knows how the key changes, so running the instruction must not pin it."""
        for at, part in enumerate(parts, -len(parts)):
            if moving_parts(part):
                self._frame[at] = with_numbers(part, current)

    def load_item(self, x: Any, *parts: Any) -> After:
        footprint, key, kind = self._footprint, self._key(parts), kind_of(x)
        source = footprint.known.get(id(x))
        if issubclass(type(x), Array) or type(x).__module__.startswith("agog."):
            return self._escape(Reader.AGOG, x, key)
        if is_users(lookup(type(x), "__getitem__")):
            return None
        if not is_plain(key) and not issubclass(type(x), MAPPINGS):
            self._escape(Reader.BUILTIN, key)
        if source is None or kind is Kind.FIXED:
            return None
        if kind not in (Kind.CONTAINER, Kind.NUMPY):
            if hasattr(type(x), "keys") and is_plain(key) and kind is Kind.FOREIGN:
                return footprint.expect(source, Accessor.ITEM, containers.fixed_key(footprint, key))
            return self._escape(Reader.LIBRARY, x)
        after = (arrays if kind is Kind.NUMPY else containers).load(footprint, source, key)
        self._use_current_key(parts)
        return after

    def store_item(self, value: Any, x: Any, *parts: Any) -> After:
        footprint, key, kind = self._footprint, self._key(parts), kind_of(x)
        source = footprint.known.get(id(x))
        if issubclass(type(x), Array) or type(x).__module__.startswith("agog."):
            return self._escape(Reader.AGOG, x, key, value)
        if is_users(lookup(type(x), "__delitem__" if value is MISSING else "__setitem__")):
            return None
        if kind is Kind.CONTAINER:
            if type(key) is slice:
                self._escape(Reader.ITEMS, value)
            after = source and containers.store(footprint, source, key, value)
        elif (
            kind is Kind.NUMPY and source and is_plain(key) and (is_scalar(value) or isinstance(value, Array))
        ):
            after, self._frame[-self._instruction.count] = arrays.store(footprint, source, key, value)
        else:
            return self._escape(Reader.LIBRARY, x, key, value)
        if source is not None:
            self._use_current_key(parts)
        return after

    def delete_item(self, x: Any, key: Any) -> After:
        return self.store_item(MISSING, x, key)

    def contains(self, item: Any, x: Any) -> After:
        source, is_container = self._footprint.known.get(id(x)), kind_of(x) is Kind.CONTAINER
        is_hashed = is_container and (issubclass(type(x), MAPPINGS) or base_of(x) is set)
        if is_hashed and source is not None and not is_users(lookup(type(x), "__contains__")):
            containers.contains(self._footprint, source, item)
        elif not is_hashed:
            self._escape(Reader.BUILTIN, item, x)
        if is_container and (source is None or not is_hashed) and id(item) in self._footprint.known:
            self._footprint.compared.add(type(item))
        return None

    def test(self, x: Any) -> After:
        if type(x) is bool or (source := self._footprint.known.get(id(x))) is None:
            return None
        methods = [lookup(type(x), name) for name in ("__bool__", "__len__")]
        if all(method is MISSING for method in methods) or any(map(is_users, methods)):
            return None
        if kind_of(x) is Kind.CONTAINER:
            return containers.test(self._footprint, source)
        return self._escape(Reader.ITEMS, x)

    def iterate(self, x: Any) -> After:
        if is_users(lookup(type(x), "__iter__")):
            return None
        source = self._footprint.known.get(id(x))
        if source is not None and kind_of(x) is Kind.FOREIGN and not hasattr(type(x), "keys"):
            self._footprint.refuse(f"loops over {source.path}, a {type(x).__name__}", unseen.OUTSIDE)
            return None
        return self._escape(Reader.ITEMS, x)

    def unpack(self, x: Any) -> After:
        source = self._footprint.known.get(id(x))
        if source is None or kind_of(x) is not Kind.CONTAINER:
            return self.iterate(x)
        self._frame[-1] = containers.unpacked(self._footprint, source)
        return None

    def match(self, subject: Any, *_: Any) -> After:
        return self._escape(Reader.LIBRARY, subject)

    # Operators and calls

    def operate(self, *operands: Any) -> After:
        footprint, x = self._footprint, operands[0]
        if any(issubclass(type(each), Array) for each in operands):
            footprint.updates_in_place |= self._name.endswith("=") and type(x) is Tensor
            return self._escape(
                Reader.AGOG, *(calls.as_numpy(footprint, each, self._replace) for each in operands)
            )
        is_in_place = self._name.endswith("=")
        source = footprint.known.get(id(x))
        if self._name == "+=" and source is not None and type(x) is list:
            if (after := containers.call_method(footprint, source, "extend", [operands[1]])) is not False:
                return after  # type: ignore[return-value]
        if is_in_place and source is not None and kind_of(x) is Kind.CONTAINER:
            containers.read_all(footprint, source, may_change=True)
        is_shallow = self._name in ("+", "+=", "*", "|") and kind_of(x) is Kind.CONTAINER
        is_fresh_list = is_in_place and source is None and type(x) is list
        self._escape(Reader.ITEMS if is_shallow else Reader.BUILTIN, *operands[is_fresh_list:])
        if len(operands) == 2 and all(id(each) in footprint.known for each in operands):
            footprint.compared.add(type(x))  # `==` on objects compares identities.
        return None

    def identify(self, a: Any, b: Any) -> After:
        footprint = self._footprint
        sources = [footprint.source_behind(x) for x in (a, b)]
        if sources[0] is not None and sources[1] is not None:
            self._frame[-2], self._frame[-1] = sources[0].value, sources[1].value
            footprint.require_identity(sources[0], sources[1])
        return None

    def format(self, x: Any, *_: Any) -> After:
        """Text that is being made for `print` or a logger is output, and the trace does not depend on it."""
        if is_plain(x) and type(x) is not HostNumber:
            return None
        below = self._frame.top(self._instruction.height - variable_count(self._frame.python.f_code))
        if any(map(unseen.is_output, below)):
            self._replace(x, current(x))
        else:
            self._escape(Reader.BUILTIN, x)
        return None

    def call(self, *operands: Any) -> After:
        given = operands[: len(operands) - self._instruction.number]
        function, *args = [x for x in given if x is not NULL]
        return self._call(function, args, bool(self._name), self._replace)

    def call_unpacked(self, *operands: Any) -> After:
        function, positional, *named = [x for x in operands if x is not NULL]
        self.iterate(positional)
        args = list(positional) if type(positional) in (tuple, list) else []

        def replace(old: Any, new: Any) -> bool:
            at = 2 - self._instruction.count
            is_given = any(x is old for x in args)
            if is_given:
                self._frame[at] = tuple([new if x is old else x for x in self._frame[at]])
            return is_given or self._replace(old, new)

        keywords = list(dict.values(named[0])) if named else []
        return self._call(function, [*args, *keywords], bool(keywords), replace)

    def _call(
        self, function: Any, args: list[Any], has_keywords: bool, replace: Callable[[Any, Any], bool]
    ) -> After:
        frame = self._frame.python
        if function is breakpoint or (
            unseen.is_output(function) and unseen.home_of(function) in unseen.DEBUGGERS
        ):
            stepping.expect_debugger(frame)
        call = calls.Call(function, args, has_keywords, replace, frame.f_globals)
        after, self._running.reader = calls.observe(self._footprint, call)
        return after

    def leave(self, x: Any) -> After:
        if not is_plain(x) and (reader := self._observer.reader_above(self._frame.python)) is not None:
            self._escape(reader, x)
        return None


_HANDLERS: dict[str, Callable[..., After]] = vars(_Step)  # type: ignore[assignment]


@contextlib.contextmanager
def observing(footprint: Footprint) -> Iterator[None]:
    """Record in a footprint what the user's code does in a `with` block. A trace must be open."""
    outer = stepping.current.stepper
    observer = outer if outer is not None and outer.is_active else Observer()
    observer.footprints.append(footprint)
    try:
        with contextlib.nullcontext() if observer is outer else stepping.stepping(observer):
            yield
            if stepping.was_displaced():
                footprint.refuse(
                    "calls sys.settrace, which hides from agog what it does", "Do that outside it"
                )
    finally:
        observer.footprints.pop()
        footprint.finish()
