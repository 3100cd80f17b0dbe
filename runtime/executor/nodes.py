"""Nodes, the units of work that executors run: a call of a plan, or a call of a Python function.

To queue a node, an executor calls `take_snapshots`, `make_futures` and `claim`, and later `start` and `end`.
In sync mode it calls only `run`.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from agog.backend.system.process import now
from agog.ir.ops import HostFunction
from agog.runtime.devices.device import CPU
from agog.runtime.errors import CancelledError
from agog.runtime.executor.futures import Failure, Future, Outcome, Waiter, resolve
from agog.runtime.locations import on_behalf_of, user_location
from agog.runtime.native import loader, structs
from agog.runtime.plan import Plan
from agog.runtime.storage import Spec, Storage

CHEAP_UP_TO = 20_000  # nanoseconds of work; handing it to another thread would take longer

Results: TypeAlias = tuple[Any, ...]
Finish: TypeAlias = Callable[[Results | BaseException], None]

_ids = itertools.count(1)


class Canceller(Protocol):
    """What a node needs of a `CancellationManager`."""

    _stops: dict[Node, Callable[[], None]]  # how to stop each of its unfinished nodes

    @property
    def is_cancelled(self) -> bool: ...


class Observer(Protocol):
    """What a node needs of the profiler."""

    def step(self, node: Node) -> contextlib.AbstractContextManager[None]:
        """The scope to run the node in."""

    def saw(
        self, node: Node, start: float, end: float, times: Sequence[float] = (), table: Storage | None = None
    ) -> None:
        """Record a run. The `times` are those before, between and after the steps of its plan.

        If that has probes, they have counted into the `table`.
        """


class Node:
    """Work on some inputs, each a tensor or else an int that holds the bits of a Python scalar.

    It gives results with the `specs`, and writes the inputs numbered in `written`, which are Variables.
    """

    device = CPU
    specs: Sequence[Spec] = ()
    written: Sequence[int] = ()
    is_cheap, calls_host, may_update_in_place = False, True, False
    outcome: Outcome

    def __init__(self, name: str, inputs: Sequence[Storage | int]) -> None:
        self.name, self.inputs, self.location = name, list(inputs), user_location()
        self.sources = inputs  # the objects that it was given, where `inputs` may come to have snapshots
        self.id, self.is_abandoned = 0, False  # An abandoned node's failure is not reported.
        self.control = structs.Control()
        self.managers: tuple[Canceller, ...] = ()
        self.observer: Observer | None = None
        self._futures: list[Future] = []

    def run(self) -> Results | None:
        """Do the work on this thread. None means that nothing ran: see `loader.run`."""
        raise NotImplementedError

    def start(self, finish: Finish) -> None:
        """Begin the work, and see that `finish` is called when it is complete: now, or from any thread."""
        with on_behalf_of(self.location):
            results = self.run()
        assert results is not None, "a queued node has its inputs to itself"
        finish(results)

    def number(self) -> None:
        """Give it the next id. Ids order the nodes of all executors."""
        self.id = next(_ids)

    def obstacles(self) -> list[Outcome]:
        """The outcomes of the unfinished or failed work that its inputs come from."""
        return [found for x in self.inputs if not isinstance(x, int) and (found := resolve(x))]

    def make_futures(self, wait_for: Waiter) -> Results:
        """The pending tensors that stand for its results."""
        self.outcome = Outcome(wait_for)
        self._futures = [Future(self.outcome) for _ in self.specs]
        return tuple([each.tensor(spec) for each, spec in zip(self._futures, self.specs, strict=True)])

    def take_snapshots(self) -> bool:
        """Hold the inputs' present values, which the user may replace. False if a spec has changed."""
        self.inputs = [x if isinstance(x, int) else loader.alias(x) for x in self.inputs]
        return True

    def variables(self) -> list[Any]:
        """Those that it writes."""
        return [self.sources[number] for number in self.written]

    def claim(self, variables: Sequence[Any]) -> None:
        """Make the Variables that it writes pending, so that all later uses of them come after it."""
        self.control.is_private = True
        for number, variable in zip(self.written, variables, strict=True):
            while True:
                self.inputs[number] = cell = loader.alias(variable)
                if loader.replace(variable, cell, Future(self.outcome, cell).tensor(cell._spec)):
                    break

    def end(self, ending: Results | Failure) -> None:
        """Set its outcome, and the values of its futures."""
        if isinstance(ending, Failure):
            self.outcome.failure = ending
        else:
            for future, value in zip(self._futures, ending, strict=True):
                future.value = value
        self.outcome.is_done = True
        self.inputs, self.sources, self._futures = [], (), []

    def cancellation(self, cause: str = "") -> CancelledError:
        return CancelledError(f"{self.name} was cancelled{cause} (at {self.location})")

    def failure(self, error: BaseException) -> Failure:
        """The error, citing the line that submitted this node."""
        failure, citation = Failure(error), f"{self.name} was submitted at {self.location}"
        kept = failure.error
        if f"(at {self.location})" not in str(error):
            if len(kept.args) == 1 and str(kept) == kept.args[0]:
                kept.args = (f"{kept} ({citation})",)
            else:
                kept.add_note(citation)
        frames = traceback.walk_tb(error.__traceback__)
        if own := [x for x in frames if not str(x[0].f_globals.get("__name__")).startswith("agog.")]:
            kept.add_note("".join(["It was raised at:\n", *traceback.StackSummary.extract(own).format()]))
        return failure


class PlanNode(Node):
    """A call of a plan."""

    def __init__(self, plan: Plan, specs: tuple[Spec | None, ...], inputs: Sequence[Storage | int]) -> None:
        super().__init__(plan.graph.name, inputs)
        self.plan, self._input_specs = plan, specs
        self.device, self.specs, self.written = plan.device, plan.specs, plan.written
        self.calls_host = plan.calls_host or plan.meets_ranks
        self.may_update_in_place = bool(plan.written) and not (plan.runs_python or plan.has_loops)
        self.is_cheap = not plan.has_loops and plan.nanoseconds <= CHEAP_UP_TO and not plan.runs_python

    def take_snapshots(self) -> bool:
        super().take_snapshots()
        pairs = zip(self.inputs, self._input_specs, strict=True)
        return all(isinstance(x, int) or x._spec.resolved is spec for x, spec in pairs)

    def run(self) -> Results | None:
        plan, control = self.plan, ctypes.addressof(self.control)
        if self.observer is None:
            return loader.run(plan.address, control, self._input_specs, *self.inputs)
        plan = plan.for_profile[0] or plan
        times = [0.0] * (len(plan.labels) + 1)
        with self.observer.step(self), plan.hardware.timing(self.control, times):
            start = now()
            results = loader.run(plan.address, control, self._input_specs, *self.inputs)
        end = now()
        if results is None:
            return None
        # The clock after the last step leaves out the wait for the GIL.
        start = start if plan.hardware.is_host else times[0]  # A GPU may have had earlier work queued.
        count = len(self.specs)
        self.observer.saw(self, start, times[-1] if plan.labels else end, times, *results[count:])
        return results[:count]


class HostNode(Node):
    """An eager call of a Python function, which keeps its turn in the queue."""

    def __init__(self, function: HostFunction, inputs: Sequence[Storage]) -> None:
        super().__init__(function.name, [loader.alias(x) for x in inputs])
        self._function, self.sources = function, inputs

    def run(self) -> Results:
        if self.observer is None:
            self._function.call(self.location, *self.inputs)
            return ()
        with self.observer.step(self):
            start = now()
            self._function.call(self.location, *self.inputs)
        self.observer.saw(self, start, now())
        return ()
