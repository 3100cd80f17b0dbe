"""Decides what becomes of the Python stores in the body of a loop, a branch, a `vmap` or a checkpoint.

Such a body is traced once however often it runs, so its stores are made once. That is right if the body runs
exactly once, or if running it again would change nothing. Any other store is refused.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from agog.frontend.dispatch.host_numbers import HostProgram, can_vary, current
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.stand_ins import StandIn
from agog.frontend.errors import TraceError
from agog.frontend.staging.captures import guards, libraries
from agog.frontend.staging.captures.footprint import Footprint
from agog.frontend.staging.captures.guards import Guard
from agog.frontend.staging.captures.kinds import is_plain, label_of, lookup
from agog.frontend.staging.captures.records import Store
from agog.frontend.staging.captures.replay import is_assignment, is_traced
from agog.frontend.staging.observing import arrays
from agog.frontend.staging.observing.escapes import expose, reachable
from agog.frontend.staging.observing.observer import observing
from agog.frontend.staging.observing.unseen import THREADS
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import Trace, TraceScope, symbol_of
from agog.runtime.native.structs import Accessor, Test
from agog.runtime.python import stepping


class Replaceable(tuple[Any, ...]):
    """What a body is given, if its guards are to let other objects take the places of these."""

    def as_arguments(self) -> dict[str, Any]:
        """For `guards.check`."""
        return {"given": self}


def _place(store: Store) -> tuple[int, str] | None:
    return (
        (id(store.target), store.arguments[0])
        if is_assignment(store) and type(store.arguments[0]) is str
        else None
    )


def _fills_a_cached_property(store: Store) -> bool:
    is_cached = type(lookup(type(store.target), store.arguments[0])) is functools.cached_property
    return is_cached and store.function is object.__setattr__


class BodyStores:
    """The stores of one run of a body. `given` has its function, and what that is passed without a copy."""

    def __init__(self, trace: Trace, given: Iterable[Any]) -> None:
        self._trace, self.footprint = trace, Footprint(f"the body of {trace.scope.name}", HostProgram(None))
        self._has_outer = hasattr(stepping.current.stepper, "footprints")
        self._arguments, holder = dict[str, Any](), None
        if type(given) is Replaceable:  # They are items, since a staged function may write to an argument.
            self._arguments = given.as_arguments()
            holder = self.footprint.assume(None, Accessor.ARGUMENT, "given", "", given, is_hidden=True)
        for at, x in enumerate(given):
            if callable(x):
                libraries.claim(getattr(x, "__module__", None))
            path = label_of(x) if callable(x) else "an argument"
            if holder is not None:
                source = self.footprint.read(holder, Accessor.ITEM, at, x, path)
                if libraries.is_users(x):  # Its code and its cells are guarded when it runs.
                    source.test = Test.TYPE
                    if id(x.__globals__) not in self.footprint.known:  # As a root, guards would keep it.
                        self.footprint.assume(source, Accessor.ATTRIBUTE, "__globals__", "", x.__globals__)
            elif not is_plain(x) and not isinstance(x, Array):
                self.footprint.root(x, path)
            expose(self.footprint, x)

    @contextlib.contextmanager
    def observed(self, may_repeat: bool) -> Iterator[None]:
        try:
            with observing(self.footprint), self._converting():
                yield
        except BaseException:
            self.undo()
            raise
        if self.footprint.why_once.startswith(THREADS):
            self.footprint.refuse(THREADS, "Do that outside it, or in ag.debug.callback")
        if may_repeat and self.footprint.refusal is not None and not self._trace.created:
            self.undo()
            raise self.footprint.refusal

    def _converting(self) -> contextlib.AbstractContextManager[None]:
        """Outside a staged function too, the body's own control flow may be on traced values."""
        is_first = self._trace.parent is None
        return library.converter().converting(self._trace) if is_first else contextlib.nullcontext()

    def undo(self) -> None:
        if not self._has_outer:  # Otherwise the staged function undoes them.
            self.footprint.undo()

    def any(self) -> bool:
        return bool(self.footprint.stores)

    def _tensors_in(self, store: Store) -> list[Tensor]:
        found = filter(is_traced, reachable(self.footprint, store.arguments))
        return [x for x in found if (symbol := symbol_of(x)) and symbol.scope is self._trace.scope]

    def tensors(self) -> list[Tensor]:
        """The tensors of the body's own trace that it stored outside."""
        return list({id(x): x for store in self.footprint.stores for x in self._tensors_in(store)}.values())

    def _lasting(self) -> list[Store]:
        """The stores, but for those to a place that gets back what was read there, such as a flag."""
        stores = self.footprint.stores
        final = {_place(store): (None, *store.arguments)[-1] for store in stores}
        for x in self.footprint.sources:
            place = (id(x.parent.value), x.key) if x.parent and type(x.key) is str else None
            if place is not None and place in final and final[place] is x.value and not can_vary(x.value):
                del final[place]
        return [store for store in stores if _place(store) in final]

    def are_repeatable(self, surely_runs: bool) -> bool:
        """Whether a second run of the body would read what this one did. Raises if a store cannot be kept."""
        for store in self._lasting():
            is_lazy_state = self._trace.created and not any(
                can_vary(current(x)) for x in store.arguments[-1:]
            )
            is_harmless = is_assignment(store) and (surely_runs or _fills_a_cached_property(store))
            if self._tensors_in(store) or not (is_lazy_state or is_harmless):
                raise self.error(store)
        if not self.footprint.stores or self._trace.created:
            return True
        return type(guards.check(self.footprint.guards(())[0], self._arguments)) is list

    def guards(self) -> list[Guard]:
        """The guards for a graph that holds the very tensors and arrays which the body read."""
        arrays.finish(self.footprint, ())
        for source in list(self.footprint.known.values()):
            if isinstance(source.value, Array | np.ndarray | StandIn):
                self.footprint.pin(source.value)
        return self.footprint.guards(())[0]

    def error(self, store: Store | None = None) -> TraceError:
        store = store or self.footprint.stores[0]
        self.undo()
        return TraceError(
            f"{self.footprint.name} changes {store.path} (at {store.location}), but its Python code runs "
            "only once, to be traced. Pass the value in and return it, keep it in an ag.Variable, or use "
            "ag.debug.callback"
        )


@contextlib.contextmanager
def observed_late(trace: Trace, rule: Any, owner: TraceScope) -> Iterator[None]:
    """Observe a gradient rule that is traced apart from its function, whose trace gets the rule's guards."""
    if (observer := stepping.current.stepper) is not None and observer.is_active:
        yield
        return
    stores = BodyStores(trace, [rule])
    with stores.observed(may_repeat=True):
        yield
    stores.are_repeatable(surely_runs=False)
    owner.add_guards(stores.guards())
