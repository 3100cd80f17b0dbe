"""Runs both paths of a test whose value is traced, and joins them with an `ag.cond`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FrameType
from typing import Any

from agog.frontend.control.bodies import Environment, Writes, run, with_writes
from agog.frontend.dispatch.stand_ins import is_stand_in
from agog.frontend.errors import TraceError
from agog.frontend.staging.converting import raising
from agog.frontend.staging.converting.paths.aliases import is_stale
from agog.frontend.staging.converting.paths.joins import Joined, assign, readable, type_for, worded
from agog.frontend.staging.converting.paths.places import UNSET, Contents, Place, Result, Stored
from agog.frontend.staging.converting.paths.regions import Region, Site
from agog.frontend.staging.converting.paths.values import NOTHING, Same, Unsettled, join
from agog.frontend.tensor import Tensor
from agog.passes import control_builders
from agog.passes.control_builders import Values
from agog.runtime.context import context


class Fork:
    """A test whose first path is running. Call `turn` when that ends, and `join` when the second does."""

    def __init__(self, flag: Tensor, site: Site, frame: FrameType | None) -> None:
        self._site, self._result = site, Result()
        numbers, self._shown = context.trace.numbers, flag
        self._flag, self._is_data = numbers.exact(flag), numbers.bounds(flag).is_data
        self._regions = [Region(site, frame)]

    def _close(self, error: BaseException | None, value: Any) -> Region:
        (region := self._regions[-1]).close(error)
        if error is not None:
            raising.require_deferrable(error, region.what)
        elif value is not NOTHING:
            region.changes[self._result] = value
        context.trace.numbers.may_overflow |= region.trace.numbers.may_overflow
        return region

    def turn(self, frame: FrameType | None, error: BaseException | None, value: Any = NOTHING) -> None:
        """End the first path and start the second. If the first raises, the second needs no region."""
        first = self._close(error, value)
        if error is None:
            self._regions.append(Region(self._site, frame))
            return
        self._regions.clear()
        if raising.is_simple(error) and not any(op.has_effect for op in first.trace.graph.ops):
            raising.raise_later(error, self._flag)
            return
        (second := Region(self._site, None)).close()
        self._emit(Joined({}), [_raising(first, error), second], [{}, {}])

    def join(self, error: BaseException | None, value: Any = NOTHING) -> Any:
        """End the second path, and return the value of the expression. It raises if both paths did."""
        if not self._regions:
            if error is not None:
                raise error
            return value
        regions, second = self._regions, self._close(error, value)
        lost = {Contents(x) for region in regions for x in region.spoilt}
        places = [x for x in dict.fromkeys([*regions[0].changes, *second.changes]) if x not in lost]
        paths = [_values_after(regions[0], places)]
        paths.append(_values_after(second, places) if error is None else dict.fromkeys(places, NOTHING))
        if error is not None:
            _raising(second, error)
        _require_one_order(regions)
        joined, flags = Joined({}), {}  # A flag that only says which path ran is the test, or its opposite.
        for place in places:
            if {type(x[place]) for x in paths} == {bool} and paths[0][place] != paths[1][place]:
                flags[place] = self._shown if paths[0][place] else self._shown ^ True
                continue
            a, b = (Same(NOTHING) if x[place] is NOTHING else type_for(place, x[place]) for x in paths)
            joined.types[place] = worded(place, join(a, b), second.what, ("on one path", "on the other, in"))
        results = joined.build(self._emit(joined, regions, paths), self._is_data)
        joined.freeze_containers(results, paths, regions)
        self._assign(joined, results | flags, paths)
        return self._result.value

    def choose(self, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
        """Run both paths of an expression, and return its value."""
        self.turn(None, *_outcome(first))
        return self.join(*_outcome(second))

    def _emit(self, joined: Joined, regions: list[Region], paths: list[dict[Place, Any]]) -> list[Tensor]:
        for region, values in zip(regions, paths, strict=True):
            joined.finish(region, values)
        if not joined.leaf_types() and not any(op.has_effect for x in regions for op in x.graph.ops):
            return []
        writes = Writes(*regions)

        def build(given: Values, outer: Environment) -> Values:
            sides = [functools.partial(with_writes, region, (), outer, writes) for region in regions]
            return writes.commit(control_builders.emit_cond(given[0], *sides), outer)

        regions[0].converter.will_emit(has_paths=True)
        results = run("if", regions, [self._flag], build)
        regions[0].converter.aliases.note_results(results)
        return results

    def _assign(self, joined: Joined, results: dict[Place, Any], paths: list[dict[Place, Any]]) -> None:
        converter = self._regions[0].converter
        assign(results)
        for region in self._regions:
            for x in region.spoilt:
                converter.spoil(x)
        named = Joined({place: x for place, x in joined.types.items() if not isinstance(place, Contents)})
        new: list[Any] = named.tensors(results)
        for result, *olds in zip(new, *map(named.wholes, paths), strict=True):
            converter.origins.note_join(result, olds)
        aliases = converter.aliases
        others: list[list[Any]] = [[] for _ in new]
        for old in map(named.tensors, paths):
            for each, tensor in zip(others, old, strict=True):
                each += () if tensor is None else aliases.around(tensor).values()
            for i, j in aliases.pairs_in(old):
                others[i].append(new[j])
        for result, each in zip(new, others, strict=True):
            aliases.link(result, each)


def _raising(region: Region, error: BaseException) -> Region:
    with region.reopened():
        raising.raise_later(error)
    return region


def _require_one_order(regions: list[Region]) -> None:
    """The keys that both paths add to a dict get the order of the first."""
    both = (x for x in regions[0].changes if isinstance(x, Stored) and x in regions[1].changes)
    added = {x for x in both if isinstance(x.target, dict) and x.get() is UNSET}
    tables: dict[Place, int] = {x: id(x.target) for x in added}
    orders = [sorted((x for x in each.changes if x in tables), key=tables.__getitem__) for each in regions]
    for a, b in zip(*orders, strict=True):
        if a != b:
            raise TraceError(
                f"one path through {regions[0].what} adds `{a.name}` first, and the other `{b.name}`. Add "
                "the keys in one order"
            )


def _values_after(region: Region, places: list[Place]) -> dict[Place, Any]:
    values = {x: readable(x, region.changes[x] if x in region.changes else x.get()) for x in places}
    for place, x in values.items():  # A variable that holds a stale tensor is an error only if it is read.
        x = x.cell.tensor if is_stand_in(x) else x
        if type(x) is Tensor and (is_stale(x) or any(x is each for each in region.spoilt)):
            problem = f"in {region.what}, `{place.name}` may be the same tensor as one that is assigned into"
            values[place] = Unsettled(place.name, problem=f"{problem}. Copy one of them, as in y = x.copy()")
    return values


def _outcome(function: Callable[[], Any]) -> tuple[BaseException | None, Any]:
    try:
        return None, function()
    except BaseException as error:
        return error, NOTHING
