"""What each kind of instruction reads and writes, given its operands."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from agog.frontend.dispatch.host_numbers import (
    HostNumber,
    can_vary,
    current,
    is_scalar,
    moving_parts,
    pinned,
    with_numbers,
)
from agog.frontend.dispatch.op import Op
from agog.frontend.dispatch.padded import Padded
from agog.frontend.dispatch.stand_ins import StandIn
from agog.frontend.staging.captures.footprint import After, Footprint
from agog.frontend.staging.captures.kinds import MAPPINGS, MISSING, Kind, base_of, is_plain, kind_of, lookup
from agog.frontend.staging.captures.libraries import Watched, is_users
from agog.frontend.staging.observing import (
    arrays,
    assignments,
    attributes,
    calls,
    containers,
    known_calls,
    threads,
    unseen,
)
from agog.frontend.staging.observing.callees import Call
from agog.frontend.staging.observing.escapes import INERT, Reader, escape
from agog.frontend.tensor import Array, At
from agog.runtime.native.structs import Accessor
from agog.runtime.python import stepping
from agog.runtime.python.frames import NULL, Frame
from agog.runtime.python.instructions import Instruction, variable_count

FORMATTERS = str, repr, format, str.format, str.join


def _is_agogs(x: Any) -> bool:
    """Whether it is a tensor, or another of agog's objects that can be indexed, such as `x.at`."""
    return issubclass(type(x), Array | At | Padded | StandIn | Watched) and not is_users(
        lookup(type(x), "__getitem__")
    )


def _is_weak(x: Any) -> bool:
    return issubclass(type(x), weakref.WeakKeyDictionary | weakref.WeakSet)


def test(footprint: Footprint, x: Any) -> None:
    """The body asks whether `x` is true."""
    if type(x) is bool or (source := footprint.known.get(id(x))) is None:
        return
    methods = [lookup(type(x), name) for name in ("__bool__", "__len__")]
    if all(method is MISSING for method in methods) or any(map(is_users, methods)):
        return
    if kind_of(x) is Kind.CONTAINER:
        containers.test(footprint, source)
    else:
        escape(footprint, [x], Reader.ITEMS)


def iterate(footprint: Footprint, x: Any) -> None:
    if not is_users(lookup(type(x), "__iter__")):
        unseen.check_loop(footprint, x)
        escape(footprint, [x], Reader.ITEMS)


def feeds_output(frame: Frame, instruction: Instruction) -> bool:
    """Whether the innermost call that waits for an instruction's result is of `print` or a logger."""
    count = instruction.height - variable_count(frame.python.f_code)
    waiting = frame.top(count)[: count - instruction.operands]
    callees = (x for x in reversed(waiting) if callable(x) and not known_calls.is_among(x, FORMATTERS))
    return unseen.is_output(callee := next(callees, None)) and not unseen.gives_an_answer(callee)


class Step:
    """One instruction that is about to run. Each kind of instruction has the method with its name.

    Such a method gets the operands, and may return a function to call with the result.

    Attributes:
        reader: After a call of code that is not observed, how it may read what the user's code returns to it.
    """

    def __init__(self, footprint: Footprint, frame: Frame, instruction: Instruction) -> None:
        self._footprint, self._frame, self._instruction = footprint, frame, instruction
        self._name = instruction.name
        self.reader: Reader | None = None

    def observe(self) -> After:
        kind, count = self._instruction[:2]
        after: After = getattr(self, kind)(*self._frame.top(0 if kind == "load_global" else count))
        return after

    def _replace(self, old: Any, new: Any) -> bool:
        positions = [at for at in range(-self._instruction.operands, 0) if self._frame[at] is old]
        for at in positions:
            self._frame[at] = new
        return bool(positions)

    def _escape(self, reader: Reader, *values: Any) -> None:
        escape(self._footprint, values, reader)

    # Names and attributes

    def load_global(self) -> After:
        return attributes.load_global(self._footprint, self._frame.python.f_globals, self._name)

    def store_global(self, value: Any = MISSING) -> After:
        return assignments.store_global(self._footprint, self._frame.python.f_globals, self._name, value)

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
        return assignments.store_cell(self._footprint, self._frame.variable(self._instruction.number), value)

    def load_attribute(self, x: Any) -> After:
        return known_calls.load_attribute(self._footprint, x, self._name)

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
        return assignments.store(self._footprint, x, self._name, value)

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
        if _is_agogs(x):
            self._escape(Reader.AGOG, x, key)
            return None
        if is_users(lookup(type(x), "__getitem__")):
            return None
        if not is_plain(key) and (source is None or not issubclass(type(x), MAPPINGS)):
            self._escape(Reader.BUILTIN, key)
        if type(x) is memoryview:
            arrays.read_buffer(footprint, x)
        if source is None or kind is Kind.FIXED:
            return None
        if kind not in (Kind.CONTAINER, Kind.NUMPY):
            if hasattr(type(x), "keys") and (is_plain(key) or _is_weak(x)) and kind is Kind.FOREIGN:
                return footprint.expect(source, Accessor.ITEM, containers.fixed_key(footprint, key))
            self._escape(Reader.LIBRARY, x)
            return None
        after = (arrays.load if kind is Kind.NUMPY else containers.load)(footprint, source, key)
        self._use_current_key(parts)
        return after

    def store_item(self, value: Any, x: Any, *parts: Any) -> After:
        footprint, key, kind = self._footprint, self._key(parts), kind_of(x)
        source = footprint.known.get(id(x))
        if _is_agogs(x):
            self._escape(Reader.AGOG, x, key, value)
            return None
        if is_users(lookup(type(x), "__delitem__" if value is MISSING else "__setitem__")):
            return None
        is_one_value = is_scalar(value) or isinstance(value, Array)
        if kind is Kind.CONTAINER:
            if type(key) is slice:
                self._escape(Reader.ITEMS, value)
            elif source is None:
                self._escape(Reader.BUILTIN, key)
            after = containers.store(footprint, source, key, value) if source else None
        elif kind is Kind.NUMPY and source and is_plain(key) and is_one_value:
            after, self._frame[-self._instruction.operands] = arrays.store(footprint, source, key, value)
        else:
            self._escape(Reader.LIBRARY, x, key, value)
            return None
        if source is not None:
            self._use_current_key(parts)
        return after

    def delete_item(self, x: Any, key: Any) -> After:
        return self.store_item(MISSING, x, key)

    def contains(self, item: Any, x: Any) -> After:
        if type(item) is HostNumber and type(x) is frozenset and is_plain(x):
            self._frame[-2] = item.value
            item.program.record(item.value in x, "{} in {}", item, x)
            return None
        source, is_container = self._footprint.known.get(id(x)), kind_of(x) is Kind.CONTAINER
        is_hashed = is_container and (issubclass(type(x), MAPPINGS) or base_of(x) is set)
        if is_hashed and source is not None and not is_users(lookup(type(x), "__contains__")):
            containers.contains(self._footprint, source, item)
        elif source is not None and (_is_weak(x) or (x is os.environ and is_plain(item))):
            self._footprint.read(source, Accessor.CONTAINS, containers.fixed_key(self._footprint, item))
        else:
            self._escape(Reader.BUILTIN, item, None if is_hashed else x)
        return None

    def build_set(self, *items: Any) -> After:
        self._escape(Reader.BUILTIN, *items)
        return None

    def build_dict(self, *keys_and_values: Any) -> After:
        return self.build_set(*keys_and_values[::2])

    def enter_context(self, x: Any) -> After:
        threads.take(self._footprint, x)
        return None

    def test(self, x: Any) -> After:
        test(self._footprint, x)
        return None

    def iterate(self, x: Any) -> After:
        iterate(self._footprint, x)
        return None

    def match(self, subject: Any, *_: Any) -> After:
        self._escape(Reader.LIBRARY, subject)
        return None

    # Operators and calls

    def operate(self, *operands: Any) -> After:
        footprint, x = self._footprint, operands[0]
        if (type(x) is str and self._formats_output(operands)) or INERT.issuperset(map(type, operands)):
            return None
        if any(issubclass(type(each), Array | Padded | StandIn) for each in operands):
            self._escape(Reader.AGOG, *(calls.as_numpy(footprint, each, self._replace) for each in operands))
            return None
        is_in_place = self._name.endswith("=")
        source = footprint.known.get(id(x))
        if is_in_place and kind_of(x) is Kind.CONTAINER:  # A stand-in would make `*=` return a new list.
            self._frame[-1] = pinned(operands[1])
        if (
            self._name == "+="
            and source is not None
            and type(x) is list
            and type(operands[1]) in (list, tuple)
        ):
            return containers.extend(footprint, source, operands[1])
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
        if a is not b and can_vary(current(a)) and can_vary(current(b)):
            self._frame[-2], self._frame[-1] = pinned(a), pinned(b)
        sources = [footprint.source_behind(x) for x in (a, b)]
        if sources[0] is not None and sources[1] is not None:
            self._frame[-2], self._frame[-1] = sources[0].value, sources[1].value
            footprint.require_identity(sources[0], sources[1])
        return None

    def _formats_output(self, operands: Iterable[Any]) -> bool:
        """Whether this makes text of numbers for `print` or a logger. If so, they are not pinned."""
        numbers = [x for x in operands if moving_parts(x)]
        if not numbers or not feeds_output(self._frame, self._instruction):
            return False
        for x in numbers:
            self._replace(x, with_numbers(x, current))
        return True

    def format(self, x: Any, *_: Any) -> After:
        if not self._formats_output([x]):
            self._escape(Reader.BUILTIN, x)
        return None

    def call(self, *operands: Any) -> After:
        given = operands[: len(operands) - self._instruction.number]
        function, *args = [x for x in given if x is not NULL]
        if known_calls.is_among(function, FORMATTERS) and self._formats_output(args):
            return None
        if unseen.is_clock(function) and feeds_output(self._frame, self._instruction):
            return None
        if type(function) is Op and INERT.issuperset(map(type, args)):
            return None
        return self._call(function, args, bool(self._name), self._replace)

    def call_unpacked(self, *operands: Any) -> After:
        function, positional, *named = [x for x in operands if x is not NULL]
        self.iterate(positional)
        args = list(positional) if type(positional) in (tuple, list) else []

        def replace(old: Any, new: Any) -> bool:
            at = 2 - self._instruction.operands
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
        call = Call(function, args, has_keywords, replace, frame.f_globals)
        after, self.reader = calls.observe(self._footprint, call)
        return after
