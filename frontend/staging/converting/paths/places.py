"""The places that a path through a branch or a loop can change, and that the op then carries."""

from __future__ import annotations

import gc
from collections.abc import Callable, Hashable, Iterable
from types import CellType
from typing import Any

from agog.frontend.staging.captures.footprint import After, Footprint
from agog.frontend.staging.captures.kinds import holder_of, namespace
from agog.frontend.staging.captures.records import Store
from agog.frontend.staging.captures.replay import is_assignment
from agog.frontend.staging.observing import assignments, attributes, containers
from agog.frontend.tensor import Array
from agog.runtime.context import context
from agog.runtime.native import loader
from agog.runtime.python import stepping
from agog.runtime.python.frames import NULL, Frame

UNSET = NULL  # the value of a place that has none


def footprints() -> list[Footprint]:
    found: list[Footprint] = stepping.current.stepper.footprints
    return found


class Place:
    """`get` and `set` count as the body's own read and store. Equal places have equal `key`s.

    Attributes:
        name: What messages call it.
        is_variable: Whether only loads of a variable can read it, so that it may hold an `Unsettled`.
    """

    key: Hashable
    name: str
    is_variable = False

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self.key == other.key


class Local(Place):
    """A variable of the frame that runs the statement."""

    is_variable = True

    def __init__(self, frame: Frame, number: int, name: str) -> None:
        self._frame, self.key, self._number, self.name = frame, number, number, name

    def get(self) -> Any:
        return self._frame.variable(self._number)

    def set(self, value: Any) -> None:
        self._frame.set_variable(self._number, value)


class Result(Place):
    """The value of a conditional expression, an `and` or an `or`."""

    key, name, value = "result", "the value", UNSET

    def get(self) -> Any:
        return self.value

    def set(self, value: Any) -> None:
        self.value = value


class Contents(Place):
    """The elements of a tensor that is assigned into. Its value is the tensor itself."""

    def __init__(self, tensor: Array) -> None:
        self.tensor, self.key, self.name = tensor, ("contents", id(tensor)), "a tensor"

    def get(self) -> Array:
        return self.tensor

    def set(self, value: Array) -> None:
        context.trace.converter.will_write(self.tensor)
        become(self.tensor, value)


def become(x: Array, value: Array) -> None:
    loader.become(x, value)
    x._id = value._id


def snapshot(x: Array) -> Array:
    """Another object for what `x` is now."""
    old: Array = loader.alias(x)
    old._id = x._id
    return old


def _note_absent(footprint: Footprint, source: Any, key: Any) -> After:
    containers.contains(footprint, source, key)
    return None


class Stored(Place):
    """An attribute, an item, a global or a closure variable. `function(target, part, value)` sets it."""

    def __init__(self, function: Callable[..., Any], target: Any, part: Any, name: str) -> None:
        self._function, self.target, self.name = function, target, name
        self._is_item = function.__name__ == "__setitem__"
        self._part = part % len(target) if self._is_item and isinstance(target, list) else part
        self.key = id(target if self._is_item else holder_of(target)), self._part
        self.is_variable = type(target) is CellType and id(target) not in footprints()[0].known

    @staticmethod
    def of(store: Store) -> Stored | None:
        """The place that a store sets, if that is all that it does."""
        if not is_assignment(store) or not isinstance(store.arguments[0], Hashable):
            return None
        if store.function.__name__ == "__setitem__" and not isinstance(store.target, list | dict):
            return None
        return Stored(store.function, store.target, store.arguments[0], store.path)

    @staticmethod
    def in_cell(cell: CellType, name: str) -> Stored:
        return Stored(setattr, cell, "cell_contents", name)

    def get(self) -> Any:
        x, part = self.target, self._part
        if self._is_item and isinstance(x, dict) and not dict.__contains__(x, part):
            self._observed(lambda each, source: _note_absent(each, source, part))
            return UNSET
        if type(x) is CellType:
            afters = self._observed(lambda each, _: attributes.load_cell(each, x))
            value = next(iter(gc.get_referents(x)), UNSET)
        elif self._is_item:
            afters = self._observed(lambda each, source: containers.load(each, source, part))
            value = (dict if isinstance(x, dict) else list).__getitem__(x, part)
        else:
            afters = self._observed(lambda each, _: attributes.load(each, x, part))
            value = namespace(x)[part] if part in namespace(x) else getattr(x, part, UNSET)
        for after in () if value is UNSET else afters:
            value = value if (shown := after(value)) is None else shown
        return value

    def set(self, value: Any) -> None:
        x, part = self.target, self._part
        if type(x) is CellType:
            afters = self._observed(lambda each, _: assignments.store_cell(each, x, value))
        elif self._is_item:
            afters = self._observed(lambda each, source: containers.store(each, source, part, value))
        else:
            by = getattr(self._function, "__objclass__", None)
            afters = self._observed(lambda each, _: assignments.store(each, x, part, value, by))
        self._function(x, part, value)
        for after in afters:
            after(None)

    def _observed(self, observe: Callable[[Footprint, Any], After]) -> Iterable[Callable[[Any], Any]]:
        sources = ((each, each.source_of(self.target)) for each in footprints())
        return [after for each, source in sources if source and (after := observe(each, source))]
