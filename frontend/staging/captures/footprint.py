"""`Footprint`: the values that a body has read from outside, and the changes that it has made there.

An object is *outside* if it existed before the call. Such an object can reach the body only by being read
from another, so it has a `Source`. An object with none was made by the body, and what happens to it is not
recorded.
"""

from __future__ import annotations

import contextlib
import enum
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from types import ModuleType
from typing import Any, Literal, TypeAlias

from agog.frontend.dispatch.host_numbers import HostNumber, HostProgram, can_vary, current, pinned
from agog.frontend.dispatch.statics import goes_by_identity, static_key
from agog.frontend.errors import TraceError
from agog.frontend.staging.captures.guards import ACCESSORS, Guard, WeakKey, is_equal, show, weak_reference
from agog.frontend.staging.captures.kinds import (
    MISSING,
    NATIVE_METHODS,
    Kind,
    is_plain,
    is_plain_with_attributes,
    kind_of,
    namespace,
)
from agog.frontend.staging.captures.records import ArrayWrite, Edits, LateRead, Source, Store
from agog.frontend.tensor import Array
from agog.runtime.locations import user_location
from agog.runtime.native.structs import Accessor, Test

# Runs once an instruction has succeeded. It gets the result, and returns what the body is to see instead.
After: TypeAlias = Callable[[Any], Any] | None

# The same for a call, or False if it is not one whose meaning is known.
Modelled: TypeAlias = After | Literal[False]

LOCK_OUTSIDE = "Take the lock around the call, or keep the state in an ag.Variable"
_BY_KEY = Accessor.ITEM, Accessor.CONTAINS
_TWO_PATHS = "stores a value by one path and reads it by another"


class Footprint:
    """What one run of a body has read and written.

    Args:
        name: The function, for messages.
        program: Records the arithmetic on the numbers that change.
        changing: The paths of the numbers that have been seen to change. They are passed at run time.
    """

    def __init__(self, name: str, program: HostProgram, changing: Collection[str] = ()) -> None:
        self.name, self.program, self.changing = name, program, set(changing)
        self.sources: list[Source] = []  # each after its parent and its twin
        self.stores: list[Store] = []
        self.known: dict[int, Source] = {}  # the first source of each outside object, by its id
        self.stand_ins: dict[int, tuple[Any, Source]] = {}  # what the body gets for a part of an argument
        self.fresh: dict[int, Any] = {}  # the functions and classes that the body made
        self.edits: dict[int, Edits] = {}  # by the id of the holder; for attributes, that is the `__dict__`
        self.converted: list[Source] = []  # the arguments that the body gets as tensors of its own
        self.array_writes: list[ArrayWrite] = []
        self.arrays_given: Counter[Source] = Counter()  # how often each went to agog's code
        self.callbacks: list[tuple[Any, int]] = []  # each host callback, and how many stores came before it
        self.late_reads: list[LateRead] = []
        self.locks: dict[int, Source] = {}  # those that it took, by their ids
        self.held_locks: list[Source] = []
        self.early_stores: set[int] = set()  # the ids of the stores that a callback must see
        self.rewinds: list[Callable[[], object]] = []  # They put back the random generators that it used.
        self.loans: list[Callable[[], object]] = []  # They take stand-ins for numbers out of containers.
        self.at_end: list[Callable[[], None]] = []  # They find the changes that no instruction showed.
        self.updated_numbers: set[str] = set()  # the paths at which the body stored a number
        self.compared: set[type] = set()  # the classes of the objects whose identities the body compared
        self.refusal: TraceError | None = None
        self.why_once = ""  # If it is not empty, the trace can serve only the call that was traced.
        self.has_effects = False  # It ran code that may do more than guards and stores show, such as print.
        self.has_changing_arrays = False  # It got a stand-in for an array, since that had changed.
        self.trace: Any = None  # the one that its body's ops go to, while it is open
        self.sees_hidden_variables = False  # agog's code may have used Variables that have no source.
        self._slots: dict[tuple[Any, ...], Source] = {}
        self._stored: set[int] = set()  # the ids of the tensors and the mutable values in the stores
        self._count = 0

    # Reading

    def source_of(self, x: Any) -> Source | None:
        """The source of an outside object. A class or a module is outside however the body came by it."""
        if id(x) not in self.known and issubclass(type(x), type | ModuleType) and id(x) not in self.fresh:
            return self.root(x, x.__name__)
        if id(x) not in self.known and is_plain_with_attributes(x):
            found = next((each for each in self.sources if each.value is x), None)
            if issubclass(type(x), enum.Enum):
                self.known[id(x)] = self.root(x, str(x))
            elif found is not None:
                self.known[id(x)], found.test = found, Test.SAME
        return self.known.get(id(x))

    def source_behind(self, x: Any) -> Source | None:
        """The source of an outside object, or of the part of an argument that `x` stands for."""
        return self.stand_ins[id(x)][1] if id(x) in self.stand_ins else self.known.get(id(x))

    def require_identity(self, a: Source, b: Source) -> None:
        """Guard on whether two sources are one object."""
        if a is not b and not all(x.test is Test.SAME or x.accessor is Accessor.ROOT for x in (a, b)):
            self.program.mentioned |= {a.name, b.name}
            self.program.require(f"{a.name} {'is' if a.value is b.value else 'is not'} {b.name}")

    def root(self, x: Any, path: str) -> Source:
        """The source of an object that is found by its identity, and not by a path."""
        return self.known.get(id(x)) or self.assume(None, Accessor.ROOT, None, path, x)

    def assume(
        self,
        parent: Source | None,
        accessor: Accessor,
        key: Any,
        path: str,
        value: Any,
        is_hidden: bool = False,
    ) -> Source:
        """A source that needs no test, since the call's key or its parent's identity settles it.

        With `is_hidden` the body never gets the value itself, unless that is a Variable.
        """
        source = self._new(parent, accessor, key, path)
        source.value, source.test = value, Test.NONE
        self.sources.append(source)
        if kind_of(value) is Kind.FIXED:
            self.known.setdefault(id(value), source)
        elif not is_hidden and not is_plain(value):
            self._identify(source, Test.NONE)
        return source

    def derive(self, parent: Source, function: Callable[[Any], Any], value: Any, path: str = "") -> Source:
        """A source for a function of another, such as its keys, from which guards can go on to read."""
        return self.assume(parent, Accessor.CALL, function, path or parent.path, value, is_hidden=True)

    def expect(self, parent: Source, accessor: Accessor, key: Any, path: str = "") -> After:
        """Note an access that an instruction is about to make. If it raises, the guard is that it does."""
        source = self._slot(parent, accessor, key, path)

        def after(value: Any) -> Any:
            shown = self.shown(self._found(source, value, can_vary=True))
            return value if type(value) is HostNumber else shown

        return after

    def read_argument(
        self, parent: Source | None, accessor: Accessor, key: Any, path: str, value: Any
    ) -> Source:
        """Note an argument, or a part of one, that is not in the call's key."""
        return self._found(self._new(parent, accessor, key, path), value, can_vary=True)

    def require_equal(self, source: Source, function: Callable[[Any], Any]) -> None:
        """Guard on the value of a function of a source, whatever that value holds."""
        result = self._new(source, Accessor.CALL, function, source.path)
        result.value, result.test = function(source.value), Test.EQUAL
        self.sources.append(result)

    def read(
        self, parent: Source, accessor: Accessor, key: Any, value: Any = MISSING, path: str = ""
    ) -> Source:
        """Note an access whose result reaches the body as it is. Without a `value`, make the access."""
        source = self._slot(parent, accessor, key, path)
        if value is MISSING:
            try:
                value = ACCESSORS[accessor](parent.value, key)
            except Exception:
                return source
        source = self._found(source, value, can_vary=False)
        if source.is_number:
            self.program.pinned.add(source.name)
        return source

    def read_moving(self, parent: Source, key: Any, moving_key: Any, value: Any) -> Any:
        """Note that a tensor or an array was read by a key with numbers that change, and return it."""
        source = self._new(parent, Accessor.ITEM, key, path_of(parent.path, Accessor.ITEM, key))
        self._found(source, value, can_vary=False).moving_key = moving_key
        return value

    def note_late_read(self, source: Source, accessor: Accessor = Accessor.ITEM, key: Any = MISSING) -> None:
        """Note a read, whether or not it needs a guard, in case a callback before it writes there."""
        if self.callbacks:
            path = source.path if key is MISSING else path_of(source.path, accessor, key)
            self.late_reads.append(LateRead(source.value, accessor, key, path, user_location()))

    def satisfies(self, source: Source, test: Callable[[Any], bool]) -> None:
        """Guard on a predicate of a source."""
        self.read(source, Accessor.CALL, test, True, source.path).about = show(source.value)

    def shown(self, source: Source) -> Any:
        """What the body is to see for a source: its value, with `HostNumber`s for numbers that change."""
        x = source.value
        if source.is_number:
            return self.program.number(x, source.name)
        if issubclass(type(x), tuple) and not namespace(x) and self.has_changing_items(source):
            return tuple.__new__(type(x), self._shown_items(source))
        return x

    def has_changing_items(self, source: Source) -> bool:
        starts = f"{source.path}["
        return source.path in self.changing or any(path.startswith(starts) for path in self.changing)

    def _shown_items(self, source: Source) -> Iterator[Any]:
        self.read(source, Accessor.LENGTH, None)
        for at, x in enumerate(source.value):
            item = self._slot(source, Accessor.ITEM, at, "")
            if source.path in self.changing:
                self.changing.add(item.path)
            yield self.shown(self._found(item, x, can_vary=True))

    def pin(self, x: Any) -> None:
        """The trace depends on which object `x` is, or on its value if it is a number."""
        source = self.known.get(id(pinned(x)))
        while source is not None and source.parent is not None and not self._is_stable(source):
            source = source.parent
        if source is not None and source.accessor is not Accessor.ROOT:
            source.test = Test.SAME

    @staticmethod
    def _is_stable(source: Source) -> bool:
        """Whether its access gives one object each time, unlike a slice of an array."""
        assert source.parent is not None
        access, owner = ACCESSORS[source.accessor], source.parent.value
        with contextlib.suppress(Exception):
            return access(owner, source.key) is access(owner, source.key)
        return True

    def _new(self, parent: Source | None, accessor: Accessor, key: Any, path: str) -> Source:
        self._count += 1
        return Source(parent, accessor, key, path, f"v{self._count}")

    def _slot(self, parent: Source, accessor: Accessor, key: Any, path: str) -> Source:
        slot = parent, accessor, key if type(key) is str else static_key(key)
        if slot not in self._slots:
            self._slots[slot] = self._new(parent, accessor, key, path or path_of(parent.path, accessor, key))
        return self._slots[slot]

    def _found(self, source: Source, x: Any, *, can_vary: bool) -> Source:
        """Give a source its value and its test. If it had another value, a new source is returned."""
        kind = kind_of(x)
        if source.value is not MISSING:
            is_method = kind is Kind.METHOD and x == source.value
            if current(x) is source.value or is_method or (is_plain(x) and is_equal(source.value, x)):
                return source
            source = self._new(source.parent, source.accessor, source.key, source.path)
        if type(x) is HostNumber:
            if x.program is self.program:
                self.run_once(_TWO_PATHS)
            x, can_vary = x.value, False
        source.value = x
        self.sources.append(source)
        if id(x) in self._stored and id(x) not in self.known:
            source.test = Test.NONE
            self.run_once(_TWO_PATHS)
            return source
        if can_vary and source.path in self.changing and is_plain(x):
            source.test = Test.TYPE if _fits(x) or type(x) is tuple else Test.EQUAL
        elif is_plain(x):
            source.test = Test.SAME if issubclass(type(x), bool | type(None) | enum.Enum) else Test.EQUAL
        elif kind is Kind.METHOD:
            self._method(source)
        else:
            self._identify(source, Test.SAME if kind is Kind.FIXED else Test.TYPE)
        return source

    def _identify(self, source: Source, test: Test) -> None:
        first = self.known.setdefault(id(source.value), source)
        is_alias = first is not source and test is not Test.SAME
        source.test, source.twin = (Test.ALIAS, first) if is_alias else (test, None)

    def _method(self, source: Source) -> None:
        method, holder = source.value, source.parent
        source.test = Test.TYPE
        self.read(source, Accessor.ATTRIBUTE, _function_of(method), path=source.path)
        is_of_holder = holder is not None and holder.value is method.__self__
        if not is_of_holder or source.key in namespace(method.__self__):
            self.read(source, Accessor.ATTRIBUTE, "__self__", path=f"{source.path}.__self__")

    # Writing

    def edits_of(self, holder: Any) -> Edits:
        if id(holder) not in self.edits:
            self.edits[id(holder)] = Edits(holder)
        return self.edits[id(holder)]

    def store(
        self, function: Any, target: Any, arguments: tuple[Any, ...], undo: Callable[[], object], path: str
    ) -> None:
        self.stores.append(Store(function, target, arguments, undo, path, user_location()))
        if self.held_locks:  # Other threads would see the store while it is traced, before it is undone.
            self.refuse(f"changes {path} while it holds {self.held_locks[-1].path}", LOCK_OUTSIDE)
        self._stored.update(
            id(x) for x in arguments if kind_of(x) not in (Kind.PLAIN, Kind.FIXED) and not is_plain(x)
        )
        if arguments and (can_vary(current(arguments[-1])) or type(arguments[-1]) is tuple):
            self.updated_numbers.add(path)

    def refuse(self, what: str, cure: str) -> None:
        """Note a reason why no trace can stand in for the body. It is raised once the body has returned."""
        self.refusal = self.refusal or TraceError(f"{self.name} {what} (at {user_location()}). {cure}")

    def run_once(self, why: str) -> None:
        self.why_once = self.why_once or f"{why} (at {user_location()})"

    def checkpoint(self) -> Callable[[], None]:
        """A function that forgets the stores made from now on, which someone else will have undone."""
        counts, stored = (len(self.stores), len(self.array_writes)), set(self._stored)
        edits = {at: (set(x.keys), x.appended, x.is_rearranged) for at, x in self.edits.items()}

        def forget() -> None:
            del self.stores[counts[0] :], self.array_writes[counts[1] :]
            self._stored = stored
            for at, x in self.edits.items():
                x.keys, x.appended, x.is_rearranged = edits.get(at, (set(), 0, False))

        return forget

    # Ending

    def finish(self) -> None:
        while self.at_end:
            self.at_end.pop()()

    def undo(self) -> None:
        """Put back what the stores replaced."""
        for undo in (*(store.undo for store in reversed(self.stores)), *self.loans):
            with contextlib.suppress(Exception):  # Another thread may have removed it.
                undo()
        self.loans.clear()

    def rewind(self) -> None:
        """Put the random generators back, so that another run of the body draws the same numbers."""
        while self.rewinds:
            self.rewinds.pop()()

    def release(self) -> None:
        """Let go of the values that the body made."""
        for held in self.stores, self.stand_ins, self.fresh, self.edits, self.array_writes, self.callbacks:
            held.clear()
        self.late_reads.clear()

    def all_sources(self) -> list[Source]:
        """The `sources`, and then those whose access raised."""
        return [*self.sources, *(x for x in self._slots.values() if x.value is MISSING)]

    def guards(self, needed: Iterable[Source]) -> tuple[list[Guard], dict[Source, int]]:
        """A guard for each source that has a test, is `needed` or leads to one that is; and their indices."""
        sources = self.all_sources()
        kept = {*needed, *(x for x in sources if x.test is not Test.NONE)}
        for x in reversed(sources):
            if x in kept:
                kept.update(each for each in (x.parent, x.twin) if each is not None)
        numbers = {x: number for number, x in enumerate(x for x in sources if x in kept)}
        return [self._guard(x, numbers) for x in numbers], numbers

    def _guard(self, x: Source, numbers: dict[Source, int]) -> Guard:
        test = Test.EQUAL if x.is_number and x.name in self.program.pinned else x.test
        expected: Any = None
        match test:
            case Test.SAME:
                expected = weak_reference(x.value)
            case Test.EQUAL:
                expected = x.value
            case Test.TYPE:
                expected = type(x.value)
            case Test.ALIAS if x.twin is not None:
                expected = numbers[x.twin]
        key = weak_reference(x.value) if x.accessor is Accessor.ROOT else x.key
        if x.accessor in _BY_KEY and _is_hashed_by_identity(key) and type(key).__weakrefoffset__:
            key = WeakKey(key)
        shown = x.about or ("nothing" if x.value is MISSING else show(x.value))
        return Guard(x.accessor, numbers[x.parent] if x.parent else 0, key, test, expected, x.path, shown)


def _is_hashed_by_identity(x: Any) -> bool:
    return issubclass(type(x), Array) or goes_by_identity(x)


def _fits(x: Any) -> bool:
    return can_vary(x) and (type(x) is not int or -(1 << 63) <= x < 1 << 63)


def _function_of(method: Any) -> str:
    return "__qualname__" if issubclass(type(method), NATIVE_METHODS) else "__func__"


def path_of(parent: str, accessor: Accessor, key: Any) -> str:
    """The code that makes an access. Globals have an empty parent."""
    if accessor is Accessor.ATTRIBUTE:
        return f"{parent}.{key}"
    if accessor is Accessor.ITEM:
        return f"{parent}[{show(key)}]" if parent else str(key)
    if accessor is Accessor.CONTAINS:
        return f"{show(key)} in {parent or 'globals()'}"
    return f"len({parent})" if accessor is Accessor.LENGTH else parent
