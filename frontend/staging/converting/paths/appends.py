"""`Appends`: what each step of a loop with a fixed count appends to lists that it does not read.

The loop fills one tensor for each leaf of an item, a row in each step. Afterwards the lists get those rows,
as values of their own. That is Python's meaning only if no item is also held elsewhere. So an item that can
be written must be new in its step or the one before, and the loop's variables must let go of it a step later.
If they hold one at all, the loop's first and last steps run in Python.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from agog.frontend.dispatch.stand_ins import SCALAR
from agog.frontend.errors import TraceError
from agog.frontend.staging.captures.kinds import is_plain
from agog.frontend.staging.captures.records import Store
from agog.frontend.staging.converting.paths.aliases import is_visible
from agog.frontend.staging.converting.paths.joins import Joined, Values
from agog.frontend.staging.converting.paths.origins import identity
from agog.frontend.staging.converting.paths.places import footprints
from agog.frontend.staging.converting.paths.regions import Region
from agog.frontend.staging.converting.paths.values import (
    NOTHING,
    Elements,
    Node,
    Number,
    Same,
    detached,
)
from agog.frontend.staging.observing.observer import call_in_footprints
from agog.frontend.tensor import Array, Tensor
from agog.ir import TensorType
from agog.runtime.native.structs import Accessor

MOST_LEAVES = 32  # in all the items of one step


class Appends:
    """The items that one step appends. Making one raises a TraceError if the loop must unroll.

    Attributes:
        are_carried: Whether the loop's variables hold an item from one step to the next.
    """

    def __init__(self, region: Region, joined: Joined, head: Values, last: Values) -> None:
        self._region, self._stores = region, region.appends
        self._items = [store.arguments[0] for store in self._stores]
        self._types = [detached(Same(item)) for item in self._items]
        self.are_carried = False
        if self._stores:
            self._require(
                len(self.leaf_types()) <= MOST_LEAVES and not any(map(self._is_used_otherwise, self._stores))
            )
            self._check_items(joined, head, last)

    def _require(self, condition: bool) -> None:
        if not condition:
            raise TraceError(f"{self._region.what} cannot collect the items of {self._stores[0].path}")

    def _is_used_otherwise(self, store: Store) -> bool:
        footprint = self._region.footprint
        source = footprint.known[id(store.target)]
        reads = (x for x in footprint.all_sources() if x.parent and x.parent.value is source.value)
        is_written = any(x.target is store.target and x.function is not list.append for x in footprint.stores)
        return (
            is_written
            or type(store.target) is not list
            or any(x.accessor is not Accessor.ATTRIBUTE for x in reads)
        )

    def _writable_parts(self) -> Iterator[Any]:
        """The tensors, cells' tensors, lists and dicts in the items."""
        for type, item in zip(self._types, self._items, strict=True):
            for part, x in type.parts(item):
                if isinstance(part, Elements) and part.form is not SCALAR:
                    self._require(not part.has_tag)
                    yield identity(x)
                elif isinstance(part, Node) and not isinstance(x, tuple):
                    self._require(id(x) not in self._region.footprint.known)
                    yield x
                elif isinstance(part, Same):
                    self._require(is_plain(x))
                else:
                    self._require(isinstance(part, Number | Elements | Node))

    def _check_items(self, joined: Joined, head: Values, last: Values) -> None:
        aliases, heads, ends = self._region.converter.aliases, joined.tensors(head), joined.tensors(last)
        successors = {id(x): end for x, end in zip(heads, ends, strict=True)}
        carried_nodes = {
            id(x) for each in (head, last) for _, type, x in joined.parts(each) if type.leaf_types()
        }
        made: list[Any] = []  # each part, as the step that made it had it
        for x in self._writable_parts():
            self._require(isinstance(x, Array) or id(x) not in carried_nodes)
            made.append(successors.get(id(x), x))
        self._require(len(set(map(id, made))) == len(made) and not any(x is None for x in made))
        for x in (x for x in made if isinstance(x, Array)):
            self._require(not is_visible(x) and id(x) not in successors and not aliases.of(x))
            holders = [
                start for start, end in zip(heads, ends, strict=True) if end is x and start is not None
            ]
            self.are_carried |= bool(holders)
            for start in holders:
                is_kept = any(end is not None and aliases.may_be_same(start, end) for end in ends)
                self._require(not is_kept and id(start) not in self._region.touched)

    @property
    def has_numbers(self) -> bool:
        return any(isinstance(part, Number) for type in self._types for part, _ in type.parts(NOTHING))

    def leaf_types(self) -> list[TensorType]:
        return [each for type in self._types for each in type.leaf_types()]

    def leaves(self) -> list[Array]:
        """Emit the tensors that carry one step's items."""
        return [x for type, item in zip(self._types, self._items, strict=True) for x in type.leaves(item)]

    def repeat(self, count: int, leaves: Sequence[Tensor]) -> None:
        """Make the appends of all the steps, given the leaves of one step after another."""
        remaining = iter(leaves)
        lists: dict[int, tuple[Any, list[Any]]] = {id(x.target): (x.target, []) for x in self._stores}
        for _ in range(count):
            for type, store in zip(self._types, self._stores, strict=True):
                lists[id(store.target)][1].append(type.build(remaining, store.path))
        for target, items in lists.values():
            call_in_footprints(footprints(), target.extend, (items,), {})
