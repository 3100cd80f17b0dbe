"""Keeps the order between a body's stores and a host callback that could read them.

Stores are made after the plan has run, and callbacks run in it. So a store that comes before such a callback
is made before the plan instead. If that cannot be done, as when the plan computes the value, it is refused.
"""

from __future__ import annotations

from types import CellType
from typing import Any

from agog.frontend.staging.captures.footprint import Footprint, Store
from agog.frontend.staging.captures.kinds import Kind, kind_of
from agog.frontend.staging.captures.reach import Reach
from agog.frontend.staging.captures.replay import is_assignment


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
