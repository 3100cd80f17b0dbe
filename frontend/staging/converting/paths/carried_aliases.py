"""Finds which tensors a loop's variables may be at any step, and refuses a write that would miss one of them.

A loop carries each variable's tensor apart. `a, b = b, a` keeps them apart in Python too. But after
`best = x`, the next step's `x[i] = 0` would reach `best`.

Variables that only trade their arrays form a *ring*. It loses none of them, so the caller's arrays may be
among them: after the loop, each gets the elements of the variable that has its tag.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from agog.frontend.errors import TraceError
from agog.frontend.ops.math.elementwise import where
from agog.frontend.staging.converting.instructions import as_tensor
from agog.frontend.staging.converting.paths.aliases import is_visible
from agog.frontend.staging.converting.paths.joins import Joined, Values
from agog.frontend.staging.converting.paths.places import Place
from agog.frontend.staging.converting.paths.regions import Region
from agog.frontend.staging.converting.paths.values import Same, may_be_written
from agog.frontend.staging.converting.syntax.jumps import RESULT
from agog.frontend.tensor import Array


class CarriedAliases:
    """The aliases among a loop's tensors, which are numbered in the order in which they are carried.

    `first` has the values before the loop, `head` those that its body found, and `last` those that it left.
    """

    def __init__(
        self, joined: Joined, region: Region, first: Values, head: Values, last: Values, surely_runs: bool
    ) -> None:
        self._joined, self._region, self._surely_runs = joined, region, surely_runs
        self._aliases = aliases = region.converter.aliases
        carried = (place for place in head if not isinstance(joined.types[place], Same))
        self._unchanged = {place for place in carried if last[place] is head[place]}
        self._places = [place for place, type, _ in joined.parts(head) if may_be_written(type)]
        starts, self._heads, ends = map(joined.tensors, (first, head, last))
        before, after = ([{} if x is None else aliases.around(x) for x in each] for each in (starts, ends))
        # After a step, each tensor may be these of the step's start, and these from outside the loop.
        self._sources = [{k for k, x in enumerate(self._heads) if id(x) in each} for each in after]
        self._origins, self._starts = region.converter.origins, joined.wholes(first)
        for sources, x in zip(self._sources, ends, strict=True):  # An inner loop has made its own stale.
            found = self._origins.resolved(x) or ()
            sources.update(k for k, each in enumerate(self._heads) if id(each) in found)
        self._before, self._outside = (
            [{at: x for at, x in each.items() if is_visible(x)} for each in tables]
            for tables in (before, after)
        )
        self._pairs, self._first_pairs = aliases.pairs_in(ends), aliases.pairs_in(starts)
        while self._spreads():
            pass
        self._ring = self._find_ring(joined.wholes(last))

    def _find_ring(self, ends: list[Array | None]) -> list[int]:
        """The tensors that are written, and all that they trade places with."""
        numbers, found = {id(x): k for k, x in enumerate(self._heads)}, set[int]()
        pairs = self._pairs | self._first_pairs
        for written in self._written():
            ring = [written]
            for k in ring:
                sources = self._origins.resolved(ends[k])
                if sources is None or sources - numbers.keys() or not self._origins.resolved(self._starts[k]):
                    break
                ring += sorted({numbers[at] for at in sources}.difference(ring))
            else:  # Each holds one of the last step's, and no two hold the same, so all are still held.
                found.update(ring if pairs.isdisjoint(itertools.permutations(ring, 2)) else ())
        return sorted(found)

    def _arrays_in_ring(self) -> dict[int, Any]:
        """The origins that are NumPy's arrays, by the ids of their tensors."""
        tensors = {at: x for k in self._ring for at, x in self._at_any_step(k).items() if not x._marks}
        return {at: origin for at, x in tensors.items() if (origin := self._origins.get(x)) is not None}

    def _at_any_step(self, number: int) -> Mapping[int, Array]:
        return self._before[number] | self._outside[number]

    def _spreads(self) -> bool:
        """Propagate the aliases through one more step of the loop. Returns whether any is new."""
        size = len(self._pairs) + sum(map(len, self._outside))
        flowing = [(i, sources) for i, sources in enumerate(self._sources) if sources]
        for i, sources in flowing:
            found = {at: x for k in sources for at, x in self._at_any_step(k).items()}
            for j, others in enumerate(self._outside):
                is_shared = not found.keys().isdisjoint(others) and not self._sources[j]
                if i != j and is_shared:
                    self._pairs |= {(i, j), (j, i)}
            self._outside[i] = self._outside[i] | found
        pairs = self._pairs | self._first_pairs
        for (i, ours), (j, theirs) in itertools.permutations(flowing, 2):
            if not pairs.isdisjoint(itertools.product(ours, theirs)):
                self._pairs.add((i, j))
        return len(self._pairs) + sum(map(len, self._outside)) > size

    def _written(self) -> list[int]:
        return [k for k, x in enumerate(self._heads) if id(x) in self._region.touched]

    def check(self) -> None:
        """Refuse a write that would miss an alias. The region must have its outputs by now."""
        region, graph = self._region, self._region.trace.graph
        operands = {*graph.outputs, *(x for op in graph.ops for x in op.operands)}
        inputs = dict(zip(map(id, region.trace.arguments), graph.inputs, strict=False))
        used = {k for k, x in enumerate(self._heads) if inputs.get(id(x)) in operands}
        used -= {k for k in used if self._places[k].name == RESULT}  # No step follows a `return`.
        captured, written = set(map(id, region.captures)), self._written()
        pairs, arrays = self._pairs | self._first_pairs, self._arrays_in_ring()
        for k, place in enumerate(self._places):
            is_shared = any((k, j) in pairs for j in used) or not captured.isdisjoint(self._at_any_step(k))
            is_reached = not region.touched.isdisjoint(self._at_any_step(k))
            if (k in written and is_shared) or (k in used and is_reached):
                raise self._error(f"`{place.name}`")
            for at, x in self._at_any_step(k).items() if k in written else ():
                if k in self._ring and at in arrays:
                    arrays[at].value.cell.owner.before_write()
                else:
                    self._aliases.require_writable(x)
        if any(id(x) in captured for x in region.spoilt):
            raise self._error("a tensor from before it")

    def _error(self, name: str) -> TraceError:
        return TraceError(
            f"in {self._region.what}, {name} may be the same tensor as another, and one of them is assigned "
            "into. Give one of them a copy, as in y = x.copy()"
        )

    def link(self, results: Values) -> set[Place]:
        """Relate the loop's results. Returns the places that keep their own values, which no step changed."""
        new: list[Any] = self._joined.tensors(results)
        written = self._written()
        kept = self._unchanged - {self._places[k] for k in written}
        arrays = self._arrays_in_ring()
        for k in written:
            for at, x in self._at_any_step(k).items():
                if at not in arrays:
                    self._region.converter.spoil(x)
        self._write_back(arrays, results)
        for k, x in enumerate(new):
            starts = [self._starts[j] for j in self._ring]
            self._origins.note_join(x, starts if k in self._ring else [None])
            if self._places[k] not in kept:
                others = self._outside[k] if self._surely_runs else self._at_any_step(k)
                self._aliases.link(x, others.values())
        for i, j in self._pairs if self._surely_runs else self._pairs | self._first_pairs:
            self._aliases.link(new[i], [new[j]])
        return kept

    def _write_back(self, arrays: dict[int, Any], results: Values) -> None:
        values = [x for _, type, x in self._joined.parts(results) if may_be_written(type)]
        for at, (number, array) in arrays.items():
            array.cell.prepare_to_write()
            elements = array.cell.read()
            for k in (k for k in self._ring if at in self._at_any_step(k)):
                elements = where(self._origins.tag_of(values[k]) == number, as_tensor(values[k]), elements)
            array.cell.write(elements)
