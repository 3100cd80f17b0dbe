"""Keeps a host callback in step with the call that runs it, where both use the same Variable.

- A loop keeps the Variables that it writes in buffers of its own. While a callback runs, they show the values
  in those buffers.
- A call reads each input once, at its start, and a queued call when it is submitted. So a callback may not
  write what such a call has yet to use.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

from agog.runtime.arrays import tensor_of, to_stored
from agog.runtime.executor import writers
from agog.runtime.executor.executor import nodes_of_this_thread
from agog.runtime.executor.futures import DONE, Future
from agog.runtime.locations import user_location
from agog.runtime.native import loader
from agog.runtime.storage import Spec, Storage


class _LoopValue(Future):
    """A Variable's value in a paused loop. It is copied out of the loop's buffer when it is first read."""

    __slots__ = ("__weakref__", "_buffer", "_copies", "_spec")

    def __init__(self, buffer: Storage, spec: Spec) -> None:
        self.outcome, self._buffer, self._spec = DONE, buffer, spec
        # Two threads may each make a copy. Only the first is sure to be done before the loop goes on.
        self._copies: list[Storage] = []

    @property
    def value(self) -> Storage:  # type: ignore[override]
        if not self._copies:
            self._copies.append(tensor_of(to_stored(self._buffer), self._spec))
        return self._copies[0]


class _Shown:
    """Has a Variable show a `_LoopValue`, until `end`. If that never comes, the loop's own commit ends it."""

    __slots__ = ("_future", "_old", "_pending", "_variable")

    def __init__(self, variable: Any, buffer: Storage) -> None:
        old = loader.alias(variable)
        future = _LoopValue(buffer, old._spec.resolved)
        self._variable, self._old, self._future = variable, old, weakref.ref(future)
        self._pending = future.tensor(old._spec)
        loader.become(variable, self._pending)

    def end(self) -> None:
        """The loop is about to overwrite its buffer. A Variable that was read keeps the copy."""
        loader.replace(self._variable, self._pending, self._old)
        del self._pending
        if (future := self._future()) is not None:  # A snapshot of the Variable has yet to be read.
            loader.replace(self._variable, self._old, future.value)


def callback_step(
    call: Callable[..., None], name: str, shown: Sequence[int], used_later: Callable[[], Collection[int]]
) -> Callable[..., None]:
    """The function of a plan's step of the kind CALLBACK, which passes `call` the callback's own operands.

    `shown` is `StepData.variables`. The other two are as in `writers.Caller`.
    """
    callers = writers.callers

    def step(inputs: tuple[Storage | None, ...], *tensors: Storage) -> None:
        thread, count = loader.thread_number(), len(tensors) - len(shown)
        outer = callers.get(thread, ())
        current = list(map(_Shown, map(inputs.__getitem__, shown), tensors[count:])) if shown else ()
        try:
            callers[thread] = *outer, (name, inputs, used_later)
            call(*tensors[:count])
        finally:
            callers[thread] = outer
            if not outer:
                del callers[thread]
            for each in current:
                each.end()

    return step


def refuse_unseen_write(name: str, written: Sequence[Any]) -> None:
    """In a host callback: raise if work that comes after it would miss this write."""
    started, queued = nodes_of_this_thread()
    wanted = {id(x): x for x in written}
    given = {id(x): id(y) for node in started for x, y in zip(node.inputs, node.sources, strict=False)}
    readers = [(node.name, id(x)) for node in queued for x in node.sources]
    for caller, leaves, used_later in writers.callers.get(loader.thread_number(), ()):
        inputs = [given.get(id(x), id(x)) for x in leaves]
        if not wanted.keys().isdisjoint(inputs):
            readers += [(caller, inputs[number]) for number in used_later()]
    for reader, x in readers:
        if x in wanted:
            raise RuntimeError(
                f"{name} cannot write {writers.named(wanted[x])} in a host callback (at {user_location()}), "
                f"because {reader} uses it after the callback, and would miss the write. {writers.CURE}"
            )
