"""`Rolling`: traces the body of a loop until the types that it leaves are those that it found, and emits it.

The first guess carries the variables that the source assigns. Each run shows what else changes, such as an
attribute, and which Python numbers meet a tensor and take its dtype.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from agog.frontend.control import arithmetic
from agog.frontend.control.bodies import Environment, Writes, run
from agog.frontend.control.bounds import MOST_STEPS, Bounds
from agog.frontend.dispatch.host_numbers import current, pinned
from agog.frontend.errors import TraceError
from agog.frontend.staging.converting import raising
from agog.frontend.staging.converting.branches import truth
from agog.frontend.staging.converting.converter import Converter, Rolled
from agog.frontend.staging.converting.fork import Fork
from agog.frontend.staging.converting.instructions import is_run_time
from agog.frontend.staging.converting.paths.appends import Appends
from agog.frontend.staging.converting.paths.carried_aliases import CarriedAliases
from agog.frontend.staging.converting.paths.joins import Joined, assign, readable, type_for, worded
from agog.frontend.staging.converting.paths.places import UNSET, Contents, Local, Place, Stored
from agog.frontend.staging.converting.paths.regions import Region, Site, variables_of
from agog.frontend.staging.converting.paths.values import (
    NOTHING,
    Conflict,
    Elements,
    Lengths,
    Maybe,
    Number,
    Same,
    Type,
    Unsettled,
    as_counters,
    join,
    narrowed,
    opened,
)
from agog.frontend.staging.converting.sequences import ENDLESS, Rows
from agog.frontend.tensor import Array, Tensor
from agog.ir import TensorType, Value, ops
from agog.ir.dtypes import boolean, i64
from agog.ir.ops import INDEX
from agog.passes import control_builders
from agog.passes.autodiff.unused_paths import has_branch
from agog.passes.control_builders import Values
from agog.runtime.context import context

MOST_RUNS = 16
MOST_IN_PYTHON = 10_000  # steps of a loop on Python numbers alone
MOST_FOR_BIG_INTS = 1_000  # steps of a loop that unrolls so that its ints may pass 64 bits


class BetterInPythonError(Exception):
    """The loop could be rolled, but it is short, and Python's own numbers are exact and known."""


class FirstStepDiffersError(Exception):
    """A variable has one type before a step and another after it, as one that starts as None does."""


def _is_array(start: Same) -> bool:
    """An array that changes its shape in the first step usually does so in each."""
    return isinstance(type := opened(start), Elements) and bool(type.type.shape)


class Rolling:
    """The steps of a loop from `position` on. `going` says whether the first of them runs.

    Attributes:
        is_attempt: Whether the loop's bounds are Python's.
        may_unroll: Whether it can still do so, since nothing has been emitted.
        stop: The position of the step that it leaves to Python, if it leaves the last.
    """

    def __init__(
        self,
        site: Site,
        frame: FrameType,
        rows: Rows | None,
        position: int,
        going: Any,
        is_attempt: bool,
        may_peel: bool = False,
    ) -> None:
        self._site, self._going, self._converter = site, going, context.trace.converter
        self.is_attempt = self.may_unroll = is_attempt
        self._rows, self._position, self._may_peel = rows, position, may_peel
        self.stop: int | None = None
        self._bounds: tuple[Any, ...] = ()
        self._item: Callable[[Any], Any] = lambda index: None
        if rows is not None:
            *bounds, self._item = rows.indices(position)
            self._bounds = tuple(bounds)
        is_counted = rows is not None and rows.is_static and current(rows.length) != ENDLESS
        self._count = current(rows.length) - position if rows is not None and is_counted else None
        self.is_endless = self._count is None
        self._surely_runs = going is True and (rows is None or rows.is_static)
        variables = variables_of(frame).items()
        set_here = [place for name, place in variables if name in site.assigned and name not in site.dead]
        self._first = {place: readable(place, place.get()) for place in set_here}
        guesses = {place: as_counters(Same(x)) for place, x in self._first.items()}
        self._joined = Joined({place: x for place, x in guesses.items() if not isinstance(x, Same)})
        self._runs, self._has_narrowed = 0, False
        self._woken: list[Any] = []

    def start(self, frame: FrameType) -> Callable[[], Any]:
        """Open a region for the body. Returns what computes the step's item."""
        converter: Converter = self._converter
        self._runs += 1
        self._counts = converter.steps, converter.unrolled_steps
        known = list(map(arithmetic.bounds_of, self._bounds))
        first = self._joined.tensors(self._first)
        region = self._region = Region(self._site, frame, self.is_attempt)
        with context.scope({"is_muted": True}):
            self._head = self._joined.build(map(region.trace.argument, self._joined.leaf_types()))
            index = region.trace.argument(INDEX)
        for place in self._head:
            if isinstance(place, Stored):
                region.footprint.root(place.target, place.name.rpartition(".")[0] or place.name)
        assign(self._head)
        for new, old in zip(self._joined.tensors(self._head), first, strict=True):
            if new is not None:
                converter.origins.note_join(new, ())
                if old is not None:
                    converter.aliases.protect(new, old)
        self._joined.freeze_copies(self._head, region)
        if not known:
            return lambda: None
        low, high = known
        bounds = Bounds(
            low.low, max(low.low, min(high.high - 1, low.high + MOST_STEPS)), low.is_data or high.is_data
        )
        return functools.partial(self._item, region.trace.numbers.shown(index, bounds))

    def finish(self, error: BaseException | None, going: Any) -> bool:
        """The body has ended. Returns whether the loop has been emitted. If not, the body must run again."""
        region, converter = self._region, self._converter
        self._inner_steps = converter.steps - self._counts[0]
        converter.steps, size = self._counts[0], converter.unrolled_steps
        converter.unrolled_steps = self._counts[1]
        try:
            region.close(error)
        except TraceError:
            if self._carries_arrays():
                self._woken += region.woken
                return False
            raise
        finally:
            if self.is_attempt and region.footprint.refusal is not None:  # It may have used up an iterator.
                converter.unrolled.add(self._site.key)
        if error is not None:
            if self.is_attempt:
                raise error
            self._raise_if_it_runs(error)
            return True
        last = self._last_values()
        self._woken += region.woken
        if self._retypes(last) or region.woken:  # The step may have read an array's first elements.
            return False
        aliases = CarriedAliases(self._joined, region, self._first, self._head, last, self._surely_runs)
        is_counted = going is True and self._going is True
        appends = self._appends(last, is_counted)
        if self.is_attempt and not self._is_worth_rolling(last, going, appends):
            return False
        with region.reopened():
            items, flag = appends.leaves(), arithmetic.exact(going, boolean)
        contents = [place for place in region.changes if isinstance(place, Contents)]
        self._joined.finish(region, last, [*(place.tensor for place in contents), *items, flag])
        aliases.check()
        self.may_unroll = False
        leaves = self._emit([place.tensor for place in contents], appends.leaf_types(), is_counted)
        count = len(self._joined.leaf_types()) + len(contents)
        self._assign(leaves[:count], contents, last, aliases)
        if region.appends:
            appends.repeat(self._count or 0, leaves[count:])
        converter.unrolled_steps = size + 1
        converter.updates += 1
        return True

    def _appends(self, last: dict[Place, Any], is_counted: bool) -> Appends:
        """A loop that appends needs a fixed count, and may have to leave its last step to Python."""
        appends, rows, count = Appends(self._region, self._joined, self._head, last), self._rows, self._count
        if not self._region.appends:
            return appends
        if not is_counted or rows is None or count is None or (appends.are_carried and not self._position):
            raise TraceError(f"this step of {self._region.what} cannot collect what it appends")
        pinned(rows.length)
        if appends.are_carried and self.stop is None:
            self._bounds, self._count = (self._bounds[0], self._bounds[1] - 1), count - 1
            self.stop = self._position + self._count
        return appends

    def _carries_arrays(self) -> bool:
        """The first guess lets a step write to the very arrays that it found. If that fails, carry them."""
        arrays = [place for place, x in self._first.items() if isinstance(x, np.ndarray)]
        if self._runs > 1 or self._region.footprint.refusal is not None:
            return False
        self._joined.types.update({place: opened(Same(self._first[place])) for place in arrays})
        return bool(arrays)

    def give_up(self) -> None:
        """The attempt has failed, so NumPy's own arrays have the right elements again."""
        for shadow in (*self._woken, *self._region.woken):
            shadow.is_live = False

    def _raise_if_it_runs(self, error: BaseException) -> None:
        raising.require_deferrable(error, self._region.what)
        runs = truth(self._bounds[0] < self._bounds[1]) & self._going if self._bounds else self._going
        if runs is True:
            raise error
        if runs is not False:
            Fork(runs, Site(self._site.keyword), None).turn(None, error)

    def _last_values(self) -> dict[Place, Any]:
        """What the step has left in each place that is carried, or must be."""
        changes = {place: x for place, x in self._region.changes.items() if not isinstance(place, Contents)}
        for place in changes.keys() - self._first.keys():
            self._first[place] = readable(place, place.get())
        unchanged = {place: self._first[place] for place in self._head}
        return {place: readable(place, x) for place, x in (unchanged | changes).items()}

    def _retypes(self, last: dict[Place, Any]) -> bool:
        """Widen the types to hold what the step has left. Returns whether any has changed."""
        types, has_changed = self._joined.types, False
        for place, x in last.items():
            old, start, new = types.get(place), Same(self._first[place]), type_for(place, x)
            found = join(old or start, new, is_loop=True)
            if isinstance(found, Conflict) and not isinstance(old, Conflict) and self._runs < MOST_RUNS // 2:
                found = join(start, new, is_loop=True)  # A number may have taken a dtype too early.
            is_new_conflict = isinstance(found, Conflict) and place.is_variable and not found.problem
            if self._may_peel and is_new_conflict and not _is_array(start):
                raise FirstStepDiffersError
            found = worded(place, found, self._region.what, ("before a step", "after one, in"))
            if self.is_attempt:
                self._require_exact(place, found)
            if found != (old or start):
                types[place], has_changed = found, True
                if self._runs >= MOST_RUNS:
                    raise TraceError(
                        f"`{place.name}` grows with every step of {self._region.what}, whose length is "
                        "known only at run time. Assign into a tensor that has room for all the values"
                    )
        return has_changed

    def _require_exact(self, place: Place, type: Type) -> None:
        """A loop that can unroll is rolled only if no variable loses its value or its class."""
        for part, _ in type.parts(NOTHING):
            is_lost = isinstance(part, Conflict) and isinstance(place, Local)
            if is_lost or isinstance(part, Lengths):
                raise TraceError(f"`{place.name}` cannot be carried")

    def _is_worth_rolling(self, last: dict[Place, Any], going: Any, appends: Appends) -> bool:
        """False if the body must first run again. Raises BetterInPythonError if the loop should unroll."""
        trace, types = self._region.trace, self._joined.types
        count = self._count or self._position + 1  # A `while` has shown only that many.
        parts = [(type, x) for _, type, x in self._joined.parts(self._first) if type.leaf_types()]
        is_python_only = len(trace.sources) == len(trace.arguments) and not any(
            is_run_time(x) or (isinstance(type, Elements) and type.form is None) for type, x in parts
        )
        if is_python_only and (self._region.appends or count * (1 + self._inner_steps) <= MOST_IN_PYTHON):
            raise BetterInPythonError
        if trace.numbers.may_overflow and not self._has_narrowed:
            self._has_narrowed, old = True, dict(types)
            for place in types:
                types[place] = narrowed(old[place], join(Same(self._first[place]), Same(last[place])))
            if types != old:
                return False
        if trace.numbers.may_overflow and count <= MOST_FOR_BIG_INTS:
            raise BetterInPythonError
        if self.is_endless and going is True:
            raise TraceError("the loop would never end")
        context.trace.numbers.may_overflow |= trace.numbers.may_overflow
        steps = (self._count or 1) * (1 + self._inner_steps)
        gives_numbers = any(isinstance(type, Number | Maybe) for type, _ in parts) or appends.has_numbers
        self._converter.rolled[self._site.key] = Rolled(steps, gives_numbers)
        self._converter.steps += steps
        return True

    def _emit(self, contents: list[Array], items: list[TensorType], is_counted: bool) -> list[Tensor]:
        """Emit the loop, and return its results, with the rows of each stack in that stack's place.

        Its state is the carried leaves, the tensors that it assigns into, a stack for each leaf of the
        `items` that it appends, and its Variables.
        """
        stacks = [ops.stacked(type, self._count or 0) for type in items]
        end = len(self._joined.leaf_types()) + len(contents)
        region, count, writes = self._region, len(self._joined.leaf_types()), Writes(self._region)
        with context.scope({"is_muted": True}):
            bounds = [arithmetic.exact(x, i64) for x in self._bounds or (0, 0)]
            arguments = [arithmetic.exact(self._going, boolean), *bounds, *self._joined.leaves(self._first)]

        def build(given: Values, outer: Environment) -> Values:
            going, lower, upper, *first = given

            def step(index: Value, state: Values) -> Values:
                own, inner = writes.split(state, outer)
                inner.update(zip(map(id, contents), own[count:end], strict=True))
                *outputs, flag = region.emit([*own[:count], index], inner)
                pairs = zip(own[end:], outputs[end:], strict=True)
                filled = [control_builders.with_row(stack, index - lower, x) for stack, x in pairs]
                return flag, *outputs[:end], *filled, *writes.of(inner)

            def within(flag: Value, index: Value) -> Value:
                return ops.bitwise_and(flag, ops.less(index, upper)) if self._bounds else flag

            def following(state: Values) -> Values:
                flag, *rest = step(state[1], state[2:])
                index = state[1] + 1 if self._bounds else state[1]
                return within(flag, index), index, *rest

            empty = [ops.constant(type=type, value=0) for type in stacks]
            state = [*first, *(outer[id(x)] for x in contents), *empty, *writes.of(outer)]
            if is_counted and self._bounds:
                last = control_builders.emit_for(lower, upper, lambda i, x: step(i, x)[1:], state)
            else:
                last = control_builders.emit_while([within(going, lower), lower, *state], following)[2:]
            own = writes.commit(last, outer)
            numbers = map(ops.index_constant, range(stacks[0].shape[0] if stacks else 0))
            return [*own[:end], *(control_builders.row(x, number) for number in numbers for x in own[end:])]

        least_steps = (self._count or 1 if is_counted else 1) if self._surely_runs else 0
        self._converter.will_emit(has_branch(region.graph) or not least_steps, least_steps)
        results = run(self._site.keyword, [region], arguments, build)
        self._converter.aliases.note_results(results)
        return results

    def _assign(
        self, leaves: list[Tensor], contents: list[Contents], last: dict[Place, Any], aliases: CarriedAliases
    ) -> None:
        count = len(leaves) - len(contents)
        results = self._joined.build(leaves[:count], is_data=not self.is_attempt)
        paths = [last] if self._surely_runs else [last, self._first]
        self._joined.freeze_containers(results, paths, [self._region])
        assign(dict(zip(contents, leaves[count:], strict=True)))
        kept = aliases.link(results)
        for place, x in results.items():
            is_set = self._surely_runs and isinstance(x, Unsettled) and not x.problem
            if is_set and not isinstance(last[place], Unsettled) and last[place] is not UNSET:
                results[place] = x.value
        assign({place: x for place, x in results.items() if place not in kept})
        for x in self._region.spoilt:
            self._converter.spoil(x)
