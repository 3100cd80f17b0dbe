"""Keeps the order between a body's stores and a host callback that could read them.

Stores are made after the plan has run, and callbacks run in it. So a store that comes before such a callback
is made before the plan instead. If that cannot be done, as when the plan computes the value, it is refused.
Reads are all made before the plan, so a call fails if a callback has changed what the body read after it.
"""

from __future__ import annotations

import contextlib
import gc
import inspect
from collections.abc import Iterator, Sequence
from types import CellType, CodeType
from typing import Any

from agog.frontend.errors import TraceError
from agog.frontend.staging.captures.footprint import Footprint
from agog.frontend.staging.captures.guards import is_equal
from agog.frontend.staging.captures.kinds import MISSING, Kind, entries_of, is_plain, kind_of, slots_of
from agog.frontend.staging.captures.libraries import is_users
from agog.frontend.staging.captures.reach import Reach
from agog.frontend.staging.captures.records import LateRead, Store
from agog.frontend.staging.captures.replay import is_assignment
from agog.runtime.native.structs import Accessor
from agog.runtime.python.instructions import instructions_of

# The names through which code can set an attribute or a global that it does not name in an assignment.
_SETTERS = "setattr", "__setattr__", "vars", "__dict__", "globals", "train", "eval"


def order_before(footprint: Footprint, callback: Any) -> None:
    """The body has just added a callback to the graph."""
    earlier = footprint.callbacks
    footprint.callbacks = [*earlier, (callback, len(footprint.stores))]
    if not footprint.stores:
        return
    reach = Reach([callback])
    for at, store in enumerate(footprint.stores):
        if not may_read(reach, store):
            continue
        overtakes = may_read(Reach(each for each, count in earlier if count <= at), store)
        if overtakes or any(kind_of(x) is not Kind.PLAIN for x in store.arguments):
            footprint.refuse(
                f"changes {store.path} at {store.location}, and then adds a callback that may use it",
                "Pass the value to the callback as an argument, or make the change in the callback",
            )
        footprint.early_stores.add(id(store))


def may_read(reach: Reach, store: Store) -> bool:
    is_named = is_assignment(store) and type(store.arguments[0]) is str and type(store.target) is not CellType
    return (not is_named or store.arguments[0] in reach.names) and reach.includes(store.target)


def reads_to_watch(footprint: Footprint) -> list[LateRead]:
    """The reads that come after a callback, of places that a callback can reach."""
    reach, found = Reach(each for each, _ in footprint.callbacks), dict[str, LateRead]()
    assigned = {name for x in reach.values.values() if is_users(x) for name in _assigned_in(x.__code__)}
    for read in footprint.late_reads:
        if _may_write(reach, assigned, read) and reach.includes(read.holder):
            footprint.pin(read.holder)
            found.setdefault(f"{id(read.holder)} {read.path}", read)
    return list(found.values())


def _assigned_in(code: CodeType) -> Iterator[str]:
    yield from (x.name for x in instructions_of(code).values() if x.kind.startswith("store"))
    for inner in code.co_consts:
        yield from _assigned_in(inner) if isinstance(inner, CodeType) else ()


def _may_write(reach: Reach, assigned: set[str], read: LateRead) -> bool:
    """Whether code that mentions `reach.names`, and has statements that set `assigned`, could write there."""
    is_global = type(read.holder) is dict and "__builtins__" in read.holder and read.key is not MISSING
    if read.accessor is not Accessor.ATTRIBUTE and not is_global:
        return True
    return read.key in assigned or not reach.names.isdisjoint(_SETTERS)


def _contents(read: LateRead) -> Sequence[Any]:
    x, key = read.holder, read.key
    if read.accessor is Accessor.CELL:
        return gc.get_referents(x)
    if read.accessor is Accessor.ATTRIBUTE:
        return [getattr(x, key) if key in slots_of(x) else inspect.getattr_static(x, key, None)]
    if kind_of(x) is Kind.NUMPY:
        return [x.tobytes()]
    return [dict.get(x, key, MISSING)] if key is not MISSING and isinstance(x, dict) else entries_of(x)


@contextlib.contextmanager
def watching(name: str, reads: Sequence[LateRead]) -> Iterator[None]:
    """Raise if the callbacks that run in a `with` block change what one of these reads found."""
    before = list(map(_contents, reads))
    yield
    for read, old in zip(reads, before, strict=True):
        new = _contents(read)
        if len(old) != len(new) or not all(map(_is_same, old, new)):
            raise TraceError(
                f"{name} reads {read.path} (at {read.location}) after a callback that changes it, but it is "
                "read when the call starts. Read it before the callback, or keep it in an ag.Variable"
            )


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (is_plain(a) and is_equal(a, b))
