"""Finds the function for each step of a plan that calls back into Python.

There are three kinds: a user's `ag.host_call`, an op that falls back to NumPy, and a collective. A
`SerialisedPlan` cannot hold a function, so it has the host call's number in the graph, or the op's name.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from agog.backend.forks import cached_property
from agog.ir import Graph, Operation, ops
from agog.ir.graph import PRIMITIVES, Location
from agog.passes.analysis.effects import inputs_used_after
from agog.runtime.arrays import tensor_of, to_stored
from agog.runtime.compile.serialised_plan import StepData
from agog.runtime.executor.host_callbacks import callback_step
from agog.runtime.host_fallback import fallback_step
from agog.runtime.locations import user_location
from agog.runtime.native.structs import StepKind
from agog.runtime.storage import Storage, spec_of


class PythonSteps:
    """The Python steps of one graph's plan. `saved` is as for `planner.make_plan`."""

    def __init__(self, graph: Graph, is_staged: bool, saved: int) -> None:
        self._graph, self._is_staged, self._returned = graph, is_staged, len(graph.outputs) - saved

    @cached_property
    def _host_calls(self) -> list[Operation]:
        return [op for op in ops.all_ops(self._graph) if op.primitive is ops.host_call]

    def function_for(self, step: StepData, is_inner: bool) -> Callable[..., None]:
        """The function that the runner calls with the step's operands. An inner step is one in a region."""
        if _is_collective(step):
            from agog.runtime.distributed.calls import collective_step

            assert step.fallback is not None
            return collective_step(*step.fallback)
        if step.fallback is not None:
            return fallback_step(*step.fallback)
        op = self._host_calls[step.host]
        call = op.attrs["function"].call
        call = functools.partial(_call_on_copies, call) if is_inner else call
        call = (
            functools.partial(call, op.location) if self._is_staged else functools.partial(_call_here, call)
        )
        if step.kind != StepKind.CALLBACK:
            return call
        used_later = functools.partial(inputs_used_after, self._graph, op.attrs["function"], self._returned)
        return callback_step(call, self._graph.name, step.variables, functools.cache(used_later))


def meets_ranks(steps: Sequence[StepData]) -> bool:
    """Whether any of them is a collective, in a job of more than one rank."""
    if not any(map(_is_collective, steps)):
        return False
    from agog.runtime.distributed.job import job

    return job().size > 1


def _is_collective(step: StepData) -> bool:
    return step.fallback is not None and isinstance(PRIMITIVES[step.fallback[0]], ops.Collective)


def _call_here(function: Callable[..., None], *tensors: object) -> None:
    """An eager op's plan serves every line that calls the op, so the line is found at each call."""
    function(user_location(), *tensors)


def _call_on_copies(function: Callable[..., None], location: Location, *tensors: Storage) -> None:
    """A region's buffers are overwritten by its next iteration, and the function may keep its arguments."""
    function(location, *(tensor_of(to_stored(x), spec_of(x._spec.type, x._spec.device)) for x in tensors))
