"""`Region`: one run of an arm of a branch, or of a loop's body, in the user's own frame.

Its ops go to a trace of its own. A footprint of its own notes its stores, and they are undone when it ends,
as are the frame's variables and the tensors that it assigned into. What they held is left in `changes`.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Hashable, Iterator
from types import CellType, FrameType, FunctionType
from typing import Any, NamedTuple

from agog.frontend.control import loop_numbers
from agog.frontend.control.bodies import TracedBody
from agog.frontend.dispatch.host_numbers import HostProgram
from agog.frontend.dispatch.stand_ins import StandIn
from agog.frontend.errors import TraceError
from agog.frontend.staging.captures.callbacks import may_read
from agog.frontend.staging.captures.footprint import Footprint
from agog.frontend.staging.captures.kinds import Kind, is_plain, kind_of
from agog.frontend.staging.captures.reach import Reach
from agog.frontend.staging.captures.records import Store
from agog.frontend.staging.converting.converter import Converter
from agog.frontend.staging.converting.paths.aliases import is_stale
from agog.frontend.staging.converting.paths.places import (
    UNSET,
    Contents,
    Local,
    Place,
    Stored,
    become,
    footprints,
    snapshot,
)
from agog.frontend.staging.converting.syntax.nodes import HELPER
from agog.frontend.staging.observing import attributes
from agog.frontend.staging.observing.escapes import expose
from agog.frontend.staging.observing.unseen import THREADS
from agog.frontend.tensor import Array
from agog.frontend.tracing import Trace, symbol_of
from agog.runtime.context import context
from agog.runtime.locations import user_location
from agog.runtime.python.frames import Frame
from agog.runtime.python.instructions import variable_names

MAX_DEPTH = 100  # of regions in one another. A recursion that a tensor ends would have no end.


class Site(NamedTuple):
    """What the source says of a statement.

    Attributes:
        keyword: "if", "for" or "while".
        key: Tells it from every other.
        dead: The variables that are not read after its paths join, until they are set again.
        assigned: Those that it sets.
        flag: For a loop, the variable that says whether it goes on, if it has one.
        yields: Whether it has a `yield`.
    """

    keyword: str
    key: Hashable = None
    dead: frozenset[str] = frozenset()
    assigned: frozenset[str] = frozenset()
    flag: str | None = None
    yields: bool = False


def variables_of(frame: FrameType | None) -> dict[str, Place]:
    if frame is None:
        return {}
    raw, code = Frame(frame), frame.f_code
    cells = {*code.co_cellvars, *code.co_freevars}
    return {
        name: Stored.in_cell(x, name)
        if name in cells and type(x := raw.variable(at)) is CellType
        else Local(raw, at, name)
        for at, name in enumerate(variable_names(code))
    }


class Region(TracedBody):
    """One path, which is open once it is made. With no `frame` it is an expression, and sets no variable.

    Attributes:
        what: The statement, for messages.
        is_attempt: Whether it is the body of a loop that can unroll instead.
        changes: The last value in each live place that it changed.
        appends: Its appends to lists, if it is an attempt. In any other region they are refused.
        touched: The ids of the tensors and Variables that it wrote or made stale.
        spoilt: The tensors from outside it that it made stale.
        woken: The shadows that became live while it ran, for NumPy arrays from outside it.
    """

    def __init__(self, site: Site, frame: FrameType | None, is_attempt: bool = False) -> None:
        self.converter: Converter = context.trace.converter
        self.what, self.is_attempt = f"the `{site.keyword}` at {user_location()}", is_attempt
        self._check_can_open(site)
        self.changes: dict[Place, Any] = {}
        self.appends: list[Store] = []
        self.touched: set[int] = set()
        self.spoilt: list[Array] = []
        self.woken: list[Any] = []
        self._contents: dict[int, tuple[Array, Array]] = {}  # each tensor from outside, and its other value
        variables = variables_of(frame)
        self._dead = {
            place for name, place in variables.items() if name in site.dead or name.startswith(HELPER)
        }
        self._locals = [(place, place.get()) for place in variables.values() if type(place) is Local]
        self._forgets = [each.checkpoint() for each in footprints()]
        self._callbacks = len(footprints()[0].callbacks)
        self.footprint = Footprint(f"the body of {self.what}", HostProgram(None))
        self._note_outside(frame, variables)
        outer, self._name_scope = loop_numbers.of_trace(), context.name_scope
        super().__init__(Trace(context.trace.scope.name))
        self.trace.numbers, self.trace.region = loop_numbers.LoopNumbers(outer), self
        self.trace.__enter__()
        context.name_scope = self._name_scope
        self.converter.regions.append(self)
        footprints().append(self.footprint)
        self.footprint.trace = self.trace

    def _check_can_open(self, site: Site) -> None:
        if site.yields:
            raise self.converter.refusal(
                f"{self.what} has a `yield`, so it cannot depend on a value that is known only at run time. "
                "Compute the value under it, and yield after it"
            )
        if len(self.converter.regions) >= MAX_DEPTH:
            raise self.converter.refusal(_too_deep(self.what))

    def _note_outside(self, frame: FrameType | None, variables: dict[str, Place]) -> None:
        """All that the frame holds was there before the region."""
        held = [(place.name, x) for place, x in self._locals]
        held += [(name, place.target) for name, place in variables.items() if isinstance(place, Stored)]
        for name, x in held:
            x = x.__self__ if kind_of(x) is Kind.METHOD else x
            if (
                x is not UNSET
                and not name.startswith(HELPER)
                and not is_plain(x)
                and not issubclass(type(x), Array | StandIn)
            ):
                self.footprint.root(x, name)
                expose(self.footprint, x)
        if frame is not None and type(function := Frame(frame).function) is FunctionType:
            attributes.enter_function(self.footprint, function, None)

    def will_write(self, x: Array) -> None:
        self.touched.add(id(x))
        symbol = None if x._marks else symbol_of(x)
        if symbol is not None and symbol.scope is not self.trace.scope and self.trace.can_see(symbol):
            self._contents.setdefault(id(x), (x, snapshot(x)))

    def _swap_contents(self) -> None:
        for key, (x, other) in self._contents.items():
            self._contents[key] = x, snapshot(x)
            become(x, other)

    def close(self, error: BaseException | None = None) -> None:
        """End it, with the exception that ended its Python, if one did. Raises if it cannot be compiled."""
        try:
            self.footprint.finish()
            if self.trace.swallowed is not None and isinstance(error, Exception | None):
                raise self.trace.swallowed from None
            if isinstance(error, RecursionError):
                raise TraceError(_too_deep(self.what)) from None
            if self.footprint.why_once.startswith(THREADS):
                self.footprint.refuse(THREADS, "Do that outside it, or in ag.debug.callback")
            if self.footprint.refusal is not None:
                raise self.footprint.refusal
            if error is None:
                self.converter.aliases.check_containers()
                self._find_changes()
        finally:
            self.abandon()

    def abandon(self) -> None:
        """End it, and undo all that it did."""
        self.converter.regions.pop()
        if self.footprint in (open_ones := footprints()):
            open_ones.remove(self.footprint)
        self.footprint.undo()
        for forget in self._forgets:
            forget()
        for place, value in self._locals:
            place.set(value)
        self._locals.clear()
        self._swap_contents()
        self.converter.aliases.accept_containers()
        self.trace.swallowed = self.trace.region = None
        self.trace.__exit__()

    def _find_changes(self) -> None:
        changes: dict[Place, Any] = {
            place: new for place, old in self._locals if (new := place.get()) is not old
        }
        reach = Reach(each for each, _ in footprints()[0].callbacks[self._callbacks :])
        for store in self.footprint.stores:
            if type(store.target) is CellType:
                place: Stored | None = Stored.in_cell(store.target, store.path)
                value = next(iter(gc.get_referents(store.target)), UNSET)
            else:
                place, value = Stored.of(store), store.arguments[-1] if store.arguments else None
            if place is None and not (self.is_attempt and store.function is list.append):
                raise TraceError(
                    f"{self.what} runs on values that are known only at run time, so it cannot carry the "
                    f"change to {store.path} (at {store.location}). Assign into a tensor that has room for "
                    "all the values, as in out[i] = x, or use ag.debug.callback"
                )
            if may_read(reach, store):
                raise TraceError(
                    f"{self.what} changes {store.path} (at {store.location}), and has a callback that may "
                    "use it. Pass the value to the callback as an argument"
                )
            if place is None:
                self.appends.append(store)
            else:
                changes[place] = value
        self.changes = {place: value for place, value in changes.items() if place not in self._dead}
        for x, _ in self._contents.values():
            if is_stale(x):
                self.spoilt.append(x)
            else:
                self.changes[Contents(x)] = x

    @contextlib.contextmanager
    def reopened(self) -> Iterator[None]:
        """Add ops to the end of its trace, with the tensors as it left them."""
        self._swap_contents()
        try:
            with self.trace, context.scope({"is_muted": True}):
                context.name_scope = self._name_scope
                yield
        finally:
            self._swap_contents()


def _too_deep(what: str) -> str:
    return (
        f"{what} is nested in too many run-time branches, as in a recursion that only a tensor's value ends. "
        "Write that as a `while` loop"
    )
