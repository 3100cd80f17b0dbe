"""Decides what a trace assumes about each capture, and builds the guards that check it.

A value that the function itself changes, such as a counter of its traces, gets no guard: each trace would
invalidate the one before. Those values are found by comparing the capture analyses from before and after the
trace.
"""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from agog.frontend.dispatch.statics import static_key
from agog.frontend.errors import TraceError
from agog.frontend.staging.captures.analysis import CaptureAnalysis
from agog.frontend.staging.captures.capture import MAX_ITEMS, Capture, Kind, entries_of
from agog.frontend.staging.captures.guards import Guard, apply_accessor, show, weak_reference
from agog.frontend.tensor import Array
from agog.frontend.tracing import Trace, symbol_of
from agog.runtime.native.structs import Accessor


def guards_for(trace: Trace, before: CaptureAnalysis, after: CaptureAnalysis) -> list[Guard]:
    """The guards of a trace: on its captures, and on the tensors and arrays whose elements Python read."""
    writer, changes = _Writer(), _OwnChanges(trace, before, after)
    for capture in after.captures:
        if capture.is_used and not changes.includes(capture):
            _assume(capture, trace, writer)
        if (
            capture.kind is Kind.CONTAINER
            and not capture.is_fresh
            and after.deferred.is_bound_to(capture.value)
        ):
            writer.same(capture)
    for x, value in trace.concretized:
        if isinstance(x, Array):
            concretized = Capture(None, Accessor.ROOT, None, "tensor", x, Kind.TENSOR)
            writer.satisfies(concretized, functools.partial(_has_memory_of, value))
        elif np.array_equal(x, value, equal_nan=True):
            concretized = Capture(None, Accessor.ROOT, None, "an array that gives a shape", x, Kind.NUMPY)
            writer.satisfies(concretized, functools.partial(_has_elements, _elements(x)))
    return writer.guards


def frozen_numbers(before: CaptureAnalysis, after: CaptureAnalysis) -> list[str]:
    """The paths of the numbers that the function both changes and reads. The compiled code does neither."""
    old = {x.slot: x.value for x in before.captures if _is_number(x)}
    read = (x for x in after.captures if x.is_read and _is_number(x) and x.slot in old)
    return list({x.slot: x.path for x in read if static_key(x.value) != static_key(old[x.slot])}.values())


def _is_number(capture: Capture) -> bool:
    """A bool is left out: a flag such as `is_built` is meant to change once."""
    x = capture.value
    return capture.kind is Kind.PLAIN and isinstance(x, numbers.Number) and not isinstance(x, bool)


def _assume(capture: Capture, trace: Trace, writer: _Writer) -> None:
    """Add the guards for one capture, by its kind."""
    x = capture.value
    if capture.kind is Kind.PLAIN and capture.is_fresh and capture.parent is not None:
        # Each access gives a new object, and the fast path compares addresses. So it must call a test.
        writer.satisfies(capture.parent, functools.partial(_gives, capture.accessor, capture.key, x), capture)
    elif capture.kind is Kind.PLAIN:
        writer.equal(capture)
    elif capture.kind is Kind.CONTAINER and not capture.is_fresh:
        writer.same(Capture(capture, Accessor.TYPE, None, f"type({capture.path})", type(x), Kind.OBJECT))
        if capture.entries is not None and (isinstance(x, set) or len(x) > MAX_ITEMS):
            writer.satisfies(capture, functools.partial(_has_entries, capture.entries))
    elif capture.kind is not Kind.METHOD and not capture.is_fresh:
        writer.same(capture)
        # Ops read an array on each call, but what NumPy or Python computed from it is a constant.
        if capture.element_reads and capture.element_reads > _times_captured(x, trace):
            writer.satisfies(capture, functools.partial(_has_elements, _elements(x)))


class _OwnChanges:
    """Finds the captures that the function changed while it was traced. Ask about parents before children."""

    def __init__(self, trace: Trace, before: CaptureAnalysis, after: CaptureAnalysis) -> None:
        self._trace, self._names = trace, after.names
        self._old_values = {capture.slot: capture.value for capture in before.captures}
        self._old_entries = {id(x.value): x.entries for x in before.captures if x.entries is not None}
        self._changed_containers: set[Capture] = set()

    def includes(self, capture: Capture) -> bool:
        x = capture.value
        old = self._old_values.get(capture.slot)
        if capture.kind is Kind.TENSOR and (symbol := symbol_of(x)) and symbol.scope is self._trace.scope:
            if any(old is source for source in self._trace.sources):
                raise TraceError(
                    f"{self._trace.scope.name} reads {capture.path} and rebinds it to a traced value, which "
                    "later calls would not see. Keep it in an ag.Variable, or pass it in and return it"
                )
            return True
        if capture.kind is Kind.PLAIN:
            # A value that takes the place of None is lazy state, which stays as it is from now on.
            return self._is_in_log(capture) or (old is not None and static_key(old) != static_key(x))
        if capture.kind is Kind.CONTAINER:
            entries = self._old_entries.get(id(x))
            was_edited = entries is not None and not _has_entries(entries, x)
            if was_edited or (type(old) is type(x) and old is not x) or self._is_in_log(capture):
                self._changed_containers.add(capture)
        return capture in self._changed_containers

    def _is_in_log(self, capture: Capture) -> bool:
        """Whether it is in a container that the function changes, like a log, and the code never names it."""
        is_named = capture.is_named or (isinstance(capture.key, str) and capture.key in self._names)
        return capture.parent in self._changed_containers and not is_named


class _Writer:
    """Builds the list of guards. It holds only the tests, and the accesses that lead to the tested values."""

    def __init__(self) -> None:
        self.guards: list[Guard] = []
        self._numbers: dict[Capture, int] = {}

    def same(self, capture: Capture) -> None:
        if capture.parent is not None:
            guard = self.guards[self._reach(capture)]
            guard.test, guard.expected, guard.shown = (
                "same",
                weak_reference(capture.value),
                show(capture.value),
            )

    def equal(self, capture: Capture) -> None:
        guard, value = self.guards[self._reach(capture)], capture.value
        guard.test, guard.expected, guard.shown = "equal", lambda: value, show(value)

    def satisfies(self, capture: Capture, test: Callable[[Any], bool], about: Capture | None = None) -> None:
        source, about = self._reach(capture), about or capture
        self.guards.append(
            Guard(Accessor.CALL, source, test, about.path, "equal", lambda: True, show(about.value))
        )

    def _reach(self, capture: Capture) -> int:
        """The index of the guard that reads this capture.

        It is added if need be, after those of its parents.
        """
        if capture not in self._numbers:
            source = 0 if capture.parent is None else self._reach(capture.parent)
            key = (
                weak_reference(capture.value)
                if capture.parent is None and capture.key is None
                else capture.key
            )
            self._numbers[capture] = len(self.guards)
            self.guards.append(Guard(capture.accessor, source, key, capture.path))
        return self._numbers[capture]


def _times_captured(array: np.ndarray[Any, Any], trace: Trace) -> int:
    return sum(np.may_share_memory(array, captured.array) for captured in trace.numpy_captures.values())


def _gives(accessor: Accessor, key: Any, expected: Any, x: Any) -> bool:
    return bool(static_key(apply_accessor(accessor, x, key)) == static_key(expected))


def _has_memory_of(old: Array, x: Array) -> bool:
    return x._address == old._address and x._spec is old._spec


def _has_entries(old: list[Any], container: Any) -> bool:
    now = entries_of(container)
    return len(now) == len(old) and all(map(operator.is_, now, old))


def _elements(x: np.ndarray[Any, Any]) -> tuple[Any, ...]:
    # Take one element along each broadcast axis, which may be very long.
    distinct = tuple([slice(None) if stride else slice(1) for stride in x.strides])
    return x.shape, x.dtype, np.asarray(x)[(*distinct, ...)].tobytes()


def _has_elements(old: tuple[Any, ...], x: np.ndarray[Any, Any]) -> bool:
    return _elements(x) == old
