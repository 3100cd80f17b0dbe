"""The entries of a `Footprint`: where a value came from, and what was done to an object."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agog.frontend.dispatch.host_numbers import can_vary
from agog.frontend.staging.captures.kinds import MISSING
from agog.ir.graph import Location
from agog.runtime.native.structs import Accessor, Test


@dataclass(eq=False, repr=False)
class Source:
    """A value from outside, the access that gives it from its `parent`, and what a trace needs of it.

    `name` stands for the value in generated Python. If `key` is the current value of numbers that change,
    those are in `moving_key`, which becomes None once the host program makes the access in a guard's place.
    """

    parent: Source | None
    accessor: Accessor
    key: Any
    path: str
    name: str
    value: Any = MISSING
    test: Test = Test.FAILS
    twin: Source | None = None  # for ALIAS
    moving_key: Any = MISSING
    about: str = ""  # what a message shows in place of the value

    @property
    def is_number(self) -> bool:
        """Whether it is a number that is passed at run time."""
        return self.test is Test.TYPE and can_vary(self.value)


class Store(NamedTuple):
    """A change to an outside object, which `function(target, *arguments)` makes again."""

    function: Callable[..., Any]
    target: Any
    arguments: tuple[Any, ...]
    undo: Callable[[], object]
    path: str
    location: Location


class ArrayWrite(NamedTuple):
    """An assignment into a NumPy array. `region` is a view that covers the elements which it wrote."""

    source: Source
    region: Any
    key: Any
    value: Any
    location: Location


class LateRead(NamedTuple):
    """A read that comes after a host callback, though a call makes it before. A MISSING key reads all."""

    holder: Any
    accessor: Accessor
    key: Any
    path: str
    location: Location


@dataclass
class Edits:
    """What the body has done to the items of one container, or to the attributes of one object."""

    holder: Any
    keys: set[Any] = field(default_factory=set)  # those that it stored, or that are guarded already
    original: Any = None  # the entries of a container, or a copy of an array, from before any store
    is_guarded: bool = False  # Guards cover the whole holder, as it was before the call.
    has_loans: bool = False  # Some of its numbers may be passed at run time, and so are not guarded.
    appended: int = 0
    is_rearranged: bool = False  # It is not known which of the original entries are left, or where.
    moving_keys: list[Any] = field(default_factory=list)
    may_change_unseen: bool = False  # Code that is not observed may edit it, so it is compared at the end.
