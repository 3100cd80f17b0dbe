"""Runs plans that hold collectives.

Every rank must run its collectives in the same order, whichever executors they were submitted to. So such a
plan always runs as a `CollectiveNode`, which waits for the earlier ones.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from agog.ir.graph import PRIMITIVES
from agog.runtime.context import context
from agog.runtime.distributed.group import NO_STEP, Intent, ProcessGroup
from agog.runtime.distributed.job import job
from agog.runtime.distributed.transfers import TRANSFERS
from agog.runtime.executor.futures import Failure, Outcome, Waiter
from agog.runtime.executor.nodes import Node, PlanNode, Results
from agog.runtime.host_fallback import fallback_step
from agog.runtime.locations import user_location
from agog.runtime.native import loader
from agog.runtime.plan import Plan
from agog.runtime.storage import Spec, Storage

if TYPE_CHECKING:
    from mpi4py.MPI import Request


class _Running(threading.local):
    node: CollectiveNode | None = None


_running = _Running()


class CollectiveNode(PlanNode):
    """A call of a plan with collectives. While it is queued, it is also in its group's `queued`."""

    def __init__(self, plan: Plan, specs: tuple[Spec | None, ...], inputs: Sequence[Storage | int]) -> None:
        super().__init__(plan, specs, inputs)
        group = job().group
        assert group is not None
        self.group: ProcessGroup = group
        self._step = NO_STEP
        self._is_in_callback = context.host_depth > 0  # Then it shares the turn of the enclosing call.

    def submit(self, execute: Callable[[Node], Results | None]) -> Results | None:
        """Hand it to `execute`. If that raises, the other ranks learn of it at the next collective."""
        try:
            return execute(self)
        except BaseException:
            self.group.has_lost_work = True
            raise

    def obstacles(self) -> list[Outcome]:
        ahead = [
            first.outcome for first in self.group.queued[:1] if first is not self and not self._is_in_callback
        ]
        return super().obstacles() + ahead

    def make_futures(self, wait_for: Waiter) -> Results:
        results = super().make_futures(wait_for)
        self.group.queued.append(self)
        return results

    def end(self, ending: Results | Failure) -> None:
        self.group.has_lost_work |= isinstance(ending, Failure)
        if self in self.group.queued:
            self.group.queued.remove(self)
        super().end(ending)

    def run(self) -> Results | None:
        outer, _running.node = _running.node, self
        try:
            return super().run()
        finally:
            _running.node = outer

    def meet(self, action: str, transfers: Iterable[Request]) -> None:
        """Run one collective with the other ranks, or raise if they are about to do something else."""
        place = f"at {self.location}"
        if self.plan.is_staged:
            self._step, place = self._step or self.group.ops + 1, f"in {self.name}, called {place}"
        if disagreement := self.group.meet(Intent(action, place, self._step), transfers, self._poll):
            raise RuntimeError(f"{disagreement} (at {self.location})")

    def _poll(self) -> None:
        if self.control.must_stop:
            raise self.cancellation(" while it waited for the other ranks")


def collective_step(name: str, attrs: Mapping[str, Any]) -> Callable[..., None]:
    """The function of a plan's step for a collective. It is called as that of `fallback_step` is.

    A plan may come from the disk cache or from text, so its sizes and ranks are checked against the job here.
    """
    size, short_name = job().size, name.removeprefix("ag.")
    options = {key: x for key, x in attrs.items() if key not in ("arity", "label")}
    if options.get("size", size) != size or options.get("root", 0) >= size:
        raise ValueError(f"{name} has {options}, but the number of ranks is {size} (at {user_location()})")
    if size == 1:
        return fallback_step(name, attrs)
    label, transfer = attrs["label"], TRANSFERS.get(PRIMITIVES[name])
    action = (
        short_name + (f" rank {options['root']}" if "root" in options else "") + (label and f" of {label}")
    )

    def step(*tensors: Storage) -> None:
        node = _running.node
        assert node is not None, "a plan with collectives runs only as a node"
        if transfer is None:
            return node.meet(action, ())
        x, result = tensors
        dtype, sent = x._spec.dtype, f"{x._spec.dtype}{list(x._spec.shape)}"
        flat = np.ascontiguousarray(loader.show(x, False)).reshape(-1), loader.show(result, True).reshape(-1)
        requests = transfer(node.group.communicator, dtype, *flat, **options)
        return node.meet(action if label.endswith(sent) else f"{action}, sent as {sent}", requests)

    return step
