"""The base class of ops and staged functions, and its dispatch cache.

Calling a `Callee` enters the native core (`native/fast_path/dispatch.py`), which turns the arguments into a
key and looks for it in a hash table. On a hit it runs the entry's plan with no Python code at all. On a miss
it calls `_miss`, the slow path, which may add an entry with `_remember`. This file builds those tables.
"""

from __future__ import annotations

import array
import ctypes
import sys
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agog.runtime.native import loader, structs
from agog.runtime.native.arena import Arena, packer
from agog.runtime.native.classes import CALL, SIZE, WORD, enable_vectorcall, native_class
from agog.runtime.native.structs import MAX_SKIPPED, Role
from agog.runtime.plan import Plan
from agog.runtime.tapes import Recording

if TYPE_CHECKING:
    from agog.runtime.compile.templates import Template

MAX_ENTRIES = 1024
_NEXT = structs.Entry.next.offset
_pack_entry = packer(structs.Entry)
_VECTORCALL = loader.address("call_callee")

# For each type that the fast path has no code for: None to key its objects by identity, or a function
# from an object and its role to what stands for it in the key.
expanders: dict[type, Callable[[Any, int], Any] | None] = loader.immortal({})
loader.set_object(loader.state, "expanders", expanders)
# Never freed, since another thread may be making a key with one.
_keyword_lists: dict[tuple[str, ...], tuple[str, ...]] = {}


@dataclass
class DispatchEntry:
    """What the fast path needs to repeat a call. See `native.structs.Entry` for most of the fields.

    The key and the guards compare objects by address, so no other object may take such an address while the
    entry exists. An object is therefore either `held` alive, or `observed` through a weak reference, which
    drops the callee's entries when it dies.
    """

    plan: Plan
    inputs: Sequence[int]
    rebuild: Callable[..., Any] | None
    recording: Recording | None
    captures: tuple[Any, ...]
    limits: Sequence[int]
    guards: Sequence[int]
    held: list[object]
    observed: list[object]
    inputs_now: list[tuple[Any, Any]]  # each tensor of this call, and the spec that the plan is for
    views: Sequence[tuple[int, int]] = ()  # as in `native.structs.Entry`
    passed: Sequence[int] = ()
    prologue: Callable[..., Any] | None = None
    passed_now: tuple[Any, ...] = ()  # the leaves that this call got from the guards or the prologue
    template: Template | None = None  # the one that the plan was made from, which serves other sizes
    numbers: Sequence[int] = ()  # the call's static ints, in the order in which the template reads them
    # If set, only the template gets an entry, so that these sizes can later get a plan of their own.
    is_provisional: bool = False

    def limits_for(self, template: Template | None) -> Sequence[int]:
        """The limits of the plan's entry, or of the template's, which checks those of ints itself."""
        if template is None:
            return self.limits
        return [x for at, x in enumerate(self.limits) if self.limits[at - at % 3] not in template.scalars]

    def depend_on(self, x: object) -> None:
        """Note that the entry has the address of `x`, which is observed if possible, and otherwise held."""
        (self.observed if type(x).__weakrefoffset__ else self.held).append(x)


class _NativeEntry:
    """Owns one `structs.Entry`, and keeps the next in its chain alive for any lookup in progress."""

    def __init__(
        self, entry: DispatchEntry, words: array.array[int], passed_leaves: int, template: Template | None
    ) -> None:
        self.entry, self.arena = entry, Arena()
        self.next: _NativeEntry | None = None
        self.watches: list[object] = []
        add, recording = self.arena.add, entry.recording
        limits = entry.limits_for(template)
        self.hash, length = words[-2:]
        self.address = add(
            _pack_entry(
                owner=id(self),
                next=0,
                hash=self.hash,
                key=add(words),
                key_length=length,
                limit_count=len(limits) // 3,
                limits=add(limits),
                guard_count=len(entry.guards) // len(structs.Guard._fields_),
                guards=add(entry.guards),
                passed_count=len(entry.passed),
                passed=add(entry.passed),
                passed_leaves=passed_leaves,
                prologue=id(entry.prologue) if entry.prologue else 0,
                captures=id(entry.captures) if entry.captures else 0,
                plan=0 if template else entry.plan.address,
                template=template.address if template else 0,
                inputs=add(entry.inputs),
                rebuild=id(entry.rebuild) if entry.rebuild else 0,
                recording=recording.address if recording else 0,
                view_count=len(entry.views),
                views=add([number for pair in entry.views for number in pair]),
            )
        )

    def point_to(self, following: _NativeEntry | None) -> None:
        ctypes.c_int64.from_address(self.address + _NEXT).value = following.address if following else 0
        self.next = following


class _Table:
    """A hash table with chaining, newest first. An insertion is one store, so readers need no lock."""

    def __init__(self, size: int) -> None:
        self.buckets = array.array("q", bytes(8 * size))
        self.heads: dict[int, _NativeEntry] = {}
        self.count = 0
        self.general: set[Hashable] = set()  # what identifies each entry that has a template

    def insert(self, native: _NativeEntry) -> None:
        bucket = native.hash >> 40 & len(self.buckets) - 1
        native.point_to(self.heads.get(bucket))
        # No call or jump comes between these two stores, so no other thread runs there.
        self.heads[bucket], self.buckets[bucket] = native, native.address
        self.count += 1


@native_class(
    structs.Callee,
    {CALL: ctypes.cast(ctypes.pythonapi.PyVectorcall_Call, ctypes.c_void_p).value or 0},
    [
        ("_vectorcall", WORD, "vectorcall", False),
        ("_buckets", WORD, "buckets", False),
        ("_bucket_mask", WORD, "bucket_mask", False),
        ("_roles", WORD, "roles", False),
        ("_names", WORD, "names", False),
        ("_skipped", WORD, "skipped", False),
        ("__vectorcalloffset__", SIZE, "vectorcall", True),
    ],
)
class _NativeCallee:
    _vectorcall: int
    _buckets: int
    _bucket_mask: int
    _roles: int
    _names: int
    _skipped: int

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


class Callee(_NativeCallee):
    """Calling it runs a plan that `_remember` stored for such arguments, or else calls `_miss`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        enable_vectorcall(cls)

    def __init__(self, names: Sequence[str] = (), roles: Sequence[Role] = ()) -> None:
        self._parameter_names = tuple(map(sys.intern, names))
        self._names = id(self._parameter_names)
        self._roles = sum(role << 2 * number for number, role in enumerate(roles))
        self._vectorcall = _VECTORCALL
        self._table: _Table | None = None

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def _forget(self, *_: object) -> None:
        """Drop every entry. The slow path still has the plans, and adds entries again as they are needed."""
        self._buckets, self._table = 0, None

    def _skip(self, positions: Iterable[int], keywords: Iterable[str]) -> None:
        """Leave these arguments out of keys from now on, unless they are tensors. It must have no roles."""
        names = _keyword_lists.setdefault(key := tuple(map(sys.intern, keywords)), key)
        mask = sum(1 << at for at in positions) | bool(names) << MAX_SKIPPED
        self._buckets, self._table, self._names, self._skipped = 0, None, id(names), mask

    def _remember(self, args: Sequence[Any], kwargs: dict[str, Any], entry: DispatchEntry) -> None:
        """Add an entry for calls with such arguments, if the native core can make a key of them."""
        further, template = (*entry.passed_now, *entry.captures), entry.template
        keys = {
            each: loader.describe(self, tuple(kwargs), further, each is not None, *args, *kwargs.values())
            for each in dict.fromkeys([template, template if entry.is_provisional else None])
        }
        if any(x._spec is not spec for x, spec in entry.inputs_now):
            return
        passed, observed, callee = len(entry.passed_now), entry.observed, weakref.ref(self)
        entry.inputs_now, entry.passed_now, entry.observed = [], (), []
        for each, key in keys.items():
            if key is None:
                continue
            words, table, name = array.array("q", key), self._table, None
            if each is not None:
                numbers = words[-3 - words[-3] : -3].tolist()
                name = each, words[: -3 - len(numbers)].tobytes(), *entry.limits_for(each)
                if numbers != list(entry.numbers) or (table is not None and name in table.general):
                    continue
            native = _NativeEntry(entry, words, passed, each)
            native.watches = [weakref.ref(x, lambda _: _forget(callee())) for x in observed]
            if table is None or table.count >= len(table.buckets):
                table = self._grown(table)
            table.insert(native)
            table.general.add(name)

    def _grown(self, old: _Table | None) -> _Table:
        """A new table: a larger one with the old entries, or an empty one if that would pass the limit."""
        size = 8 if old is None else 2 * len(old.buckets)
        table = _Table(min(size, MAX_ENTRIES))
        if old is not None and size <= MAX_ENTRIES:
            table.general = set(old.general)
            for head in list(old.heads.values()):
                for native in reversed(_chain(head)):
                    table.insert(native)
        address, mask = table.buckets.buffer_info()[0], len(table.buckets) - 1
        if self._table is old:  # Otherwise they were dropped meanwhile, and must not come back.
            self._buckets, self._bucket_mask, self._table = address, mask, table
        return table


def _chain(native: _NativeEntry | None) -> list[_NativeEntry]:
    entries = []
    while native is not None:
        entries.append(native)
        native = native.next
    return entries


def _forget(callee: Callee | None) -> None:
    if callee is not None:
        callee._forget()
