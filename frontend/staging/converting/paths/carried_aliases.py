"""Finds which tensors a loop's variables may be at any step, and refuses a write that would miss one of them.

A loop carries each variable's tensor apart. `a, b = b, a` keeps them apart in Python too. But after
`best = x`, the next step's `x[i] = 0` would reach `best`.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from agog.frontend.errors import TraceError
from agog.frontend.staging.converting.paths.aliases import is_visible
from agog.frontend.staging.converting.paths.joins import Joined, Values
from agog.frontend.staging.converting.paths.places import Place
from agog.frontend.staging.converting.paths.regions import Region
from agog.frontend.staging.converting.paths.values import may_be_written
from agog.frontend.tensor import Array


class CarriedAliases:
    """The tensors are numbered in the order in which they are carried.

    `first` has the values before the loop, `head` those that its body found, and `last` those that it left.
    """

    def __init__(
        self, joined: Joined, region: Region, first: Values, head: Values, last: Values, surely_runs: bool
    ) -> None:
        self._joined, self._region, self._surely_runs = joined, region, surely_runs
        self._aliases = aliases = region.converter.aliases
        self._unchanged = {place for place in head if last[place] is head[place]}
        self._places = [place for place, type, _ in joined.parts(head) if may_be_written(type)]
        starts, self._heads, ends = map(joined.tensors, (first, head, last))
        before, after = ([{} if x is None else aliases.around(x) for x in each] for each in (starts, ends))
        # After a step, each tensor may be these of the step's start, and these from outside the loop.
        self._sources = [{k for k, x in enumerate(self._heads) if id(x) in each} for each in after]
        self._outside = [{at: x for at, x in each.items() if is_visible(x)} for each in after]
        self._pairs, self._before, self._first_pairs = (
            aliases.pairs_in(ends),
            before,
            aliases.pairs_in(starts),
        )
        while self._spreads():
            pass

    def _at_any_step(self, number: int) -> Mapping[int, Array]:
        return self._before[number] | self._outside[number]

    def _spreads(self) -> bool:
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
        """Call it once the region has its outputs."""
        region, graph = self._region, self._region.trace.graph
        operands = {*graph.outputs, *(x for op in graph.ops for x in op.operands)}
        inputs = dict(zip(map(id, region.trace.arguments), graph.inputs, strict=False))
        used = {k for k, x in enumerate(self._heads) if inputs.get(id(x)) in operands}
        captured, written = set(map(id, region.captures)), self._written()
        pairs = self._pairs | self._first_pairs
        for k, place in enumerate(self._places):
            is_shared = any((k, j) in pairs for j in used) or not captured.isdisjoint(self._at_any_step(k))
            is_reached = not region.touched.isdisjoint(self._at_any_step(k))
            if (k in written and is_shared) or (k in used and is_reached):
                raise self._error(f"`{place.name}`")
            for x in self._at_any_step(k).values() if k in written else ():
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
        for k in written:
            for x in self._at_any_step(k).values():
                self._region.converter.spoil(x)
        for k, x in enumerate(new):
            if self._places[k] not in kept:
                others = self._outside[k] if self._surely_runs else self._at_any_step(k)
                self._aliases.link(x, others.values())
        for i, j in self._pairs if self._surely_runs else self._pairs | self._first_pairs:
            self._aliases.link(new[i], [new[j]])
        return kept
