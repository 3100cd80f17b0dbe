"""Keeps track of which objects may be the same after a run-time branch or loop.

After `y = a if c else b`, Python's `y` is `a` or `b`, and a write to it reaches that one. In a trace it is
a third tensor. So a write to one makes the other stale, and a write to such a list or dict is
refused.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from agog.frontend.dispatch.views import NumpyArguments, Stale, make_stale, stands_for_numpy
from agog.frontend.dispatch.writes import require_own
from agog.frontend.errors import TraceError
from agog.frontend.staging.captures.kinds import children_of
from agog.frontend.tensor import Array
from agog.frontend.tracing import Symbol
from agog.runtime.context import context
from agog.runtime.locations import user_location
from agog.runtime.native import loader


def is_visible(x: Array) -> bool:
    """Whether `x` is from the current trace or from outside it, and not from a region that has ended."""
    owner = loader.owner_of(x) if x._spec.device is None else None
    return not isinstance(owner, Symbol) or bool(context.trace.can_see(owner))


def is_stale(x: Array) -> bool:
    return x._spec.device is None and isinstance(loader.owner_of(x), Stale)


class _Container(NamedTuple):
    """A container that must go on holding these `items`. `what` names its variable and the statement."""

    node: Any
    items: tuple[Any, ...]
    what: str


class Aliases:
    """The tensors that may be one object, and the containers that must not change, in one run of a body."""

    def __init__(self) -> None:
        self._others: dict[int, dict[int, Array]] = {}  # symmetric, by id
        self._containers: dict[int, _Container] = {}
        self._tapes: dict[int, tuple[Any, ...]] = {}  # by the `_id` of a result
        self.were_taped = False  # whether a tape has recorded a run-time branch or loop
        self._unwritable = NumpyArguments()

    # Tensors

    def of(self, x: Array) -> list[Array]:
        """The other tensors and Variables that `x` may be."""
        return list(self._others.get(id(x), {}).values())

    def around(self, x: Array) -> dict[int, Array]:
        return {id(x): x} | self._others.get(id(x), {})

    def may_be_same(self, x: Array, y: Array) -> bool:
        return x is y or id(y) in self._others.get(id(x), ())

    def link(self, new: Array, others: Iterable[Array]) -> None:
        for other in others:
            if other is not new and is_visible(other) and not is_stale(other):
                self._others.setdefault(id(new), {})[id(other)] = other
                self._others.setdefault(id(other), {})[id(new)] = new
                self.protect(new, other)

    def protect(self, new: Array, other: Array) -> None:
        """Plain Python's `+=` writes to a Variable or a NumPy array, so refuse it on what may be one."""
        if other._marks or stands_for_numpy(other):
            self._unwritable.protect(new)

    def pairs_in(self, tensors: Sequence[Array | None]) -> set[tuple[int, int]]:
        """The positions of those that may be the same, in both orders."""
        given = [(at, x) for at, x in enumerate(tensors) if x is not None]
        return {(i, j) for (i, x), (j, y) in itertools.permutations(given, 2) if self.may_be_same(x, y)}

    @staticmethod
    def may_lose(x: Array) -> None:
        """A write may miss `x`. Tell the shadows, in case it holds the elements of a NumPy array."""
        if (shadows := context.trace.outermost.own_shadows) is not None:
            shadows.may_lose(x)

    def require_writable(self, x: Array) -> None:
        self.may_lose(x)
        if not is_stale(x):
            require_own(x, context.trace)

    @staticmethod
    def spoil(x: Array, region: Any) -> None:
        """A write may or may not have reached `x`. `region` is the innermost that is open, if one is."""
        if is_visible(x) and not is_stale(x):
            require_own(x, context.trace)
            if region is not None:
                region.will_write(x)
            make_stale(x, user_location(), is_by_alias=True)

    def note_results(self, results: Sequence[Array]) -> None:
        """To a tape these are the results of one op, though in Python one may be computed from another."""
        for tape in context.tapes:
            watched = [x for x in results if x.dtype.is_inexact and loader.is_watched((tape,), x)]
            self.were_taped |= bool(watched)
            for x in watched if len(watched) > 1 else ():
                self._tapes[x._id] = *self._tapes.get(x._id, ()), tape

    def was_joined_on(self, tape: object, x: object) -> bool:
        return isinstance(x, Array) and tape in self._tapes.get(x._id, ())

    # Containers

    def freeze(self, nodes: Iterable[Any], what: str) -> None:
        for node in nodes:
            self._containers.setdefault(id(node), _Container(node, children_of(node), what))

    def is_frozen(self, node: object) -> bool:
        return id(node) in self._containers

    def check_containers(self) -> None:
        for node, items, what in list(self._containers.values()):
            if len(now := children_of(node)) != len(items) or not all(map(operator.is_, now, items)):
                cls = type(node).__name__
                raise TraceError(
                    f"{what} is one of several {cls}s, and one of those is changed afterwards. The change "
                    f"would not reach the other names for it. Change a copy, or make a new {cls}"
                )

    def accept_containers(self) -> None:
        """Take the containers' items as they are now, after a region's stores have been undone."""
        self._containers = {at: x._replace(items=children_of(x.node)) for at, x in self._containers.items()}
