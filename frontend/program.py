"""Programs: the slow path's half of every call. An op, a staged function and a backward pass are each one.

Eagerly a program runs a plan; in a trace it joins the graph; under a tape it also leaves an entry.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, TypeAlias

from agog.frontend.conversion import from_numpy
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import Trace, escape_error, symbol_of, traced
from agog.frontend.weak import Weak
from agog.ir import Graph, Value, ops
from agog.ir.graph import cursor
from agog.passes.boundary import Boundary
from agog.passes.inline import inline, inline_calls
from agog.runtime import tapes
from agog.runtime.bounded import Bounded
from agog.runtime.callee import Callee, Route
from agog.runtime.context import context
from agog.runtime.counters import counters
from agog.runtime.devices import CPU
from agog.runtime.locations import user_location
from agog.runtime.native import loader
from agog.runtime.plan import Plan, make_plan

if TYPE_CHECKING:
    from agog.passes.autodiff import Differentiation

MAX_PLANS = 64  # of one program: one for each choice of strides, and of inputs to watch

Leaf: TypeAlias = Array | Weak


def as_tuple(*results: Tensor) -> tuple[Tensor, ...]:
    return results


class Program:
    """A graph whose inputs are a call's leaves and then the `captures`.

    `rebuild` makes the call's result from the graph's outputs, and is None if that is the one output.
    A program `is_staged` if it comes from a user's function.
    """

    def __init__(
        self,
        graph: Graph,
        captures: tuple[Any, ...],
        rebuild: Callable[..., Any] | None,
        *,
        is_staged: bool,
        donated: int | None = None,
    ) -> None:
        self.graph, self.captures, self.rebuild = graph, captures, rebuild
        self.is_staged, self._donated = is_staged, donated
        self._plans: Bounded[tuple[Any, ...], Plan] = Bounded(MAX_PLANS)
        self._variants: Bounded[tuple[int, ...], _Taped | None] = Bounded(MAX_PLANS)

    def __call__(self, arguments: Iterable[Leaf], remember: Callable[[Route], None] | None = None) -> Any:
        """`remember` gets what the fast path needs to repeat the call."""
        leaves = [*arguments, *(x if isinstance(x, Array) else from_numpy(x) for x in self.captures)]
        active = context.tapes
        taped = self._taped(leaves, active) if active else None
        graph = self.graph if taped is None else taped.forward
        if context.trace is not None:
            results = self._stage(context.trace, graph, leaves)
        else:
            results = self._run(graph, taped, leaves, remember)
        if taped is not None:
            taped.recording.record(active, leaves, results)
        return results[0] if self.rebuild is None else self.rebuild(*results[: len(self.graph.outputs)])

    def _taped(self, leaves: Sequence[Leaf], active: tuple[tapes.Tape, ...]) -> _Taped | None:
        watched = tuple(
            [at for at, x in enumerate(leaves) if isinstance(x, Array) and loader.is_watched(active, x)]
        )
        if not watched:
            return None
        try:
            return self._variants[watched]
        except KeyError:
            from agog.passes.autodiff import Differentiation

        differentiation = Differentiation(self.graph, watched)
        taped = _Taped(differentiation, watched, self.is_staged) if differentiation.differentiable else None
        self._variants[watched] = taped
        return taped

    def _run(
        self,
        graph: Graph,
        taped: _Taped | None,
        leaves: Sequence[Leaf],
        remember: Callable[[Route], None] | None,
    ) -> Sequence[Tensor]:
        counters.slow_path_calls += 1
        inputs = [x if isinstance(x, Array) else x.word if x.data is None else x.data for x in leaves]
        for x in inputs:
            if isinstance(x, Array) and (symbol := symbol_of(x)):
                raise escape_error(symbol)
        specs = tuple([x._spec if isinstance(x, Array) else None for x in inputs])
        plan = self._plans.get((taped, specs))
        if plan is None:
            strides = tuple([() if spec is None else spec.strides for spec in specs])
            boundary = Boundary(
                strides, tuple([at for at, spec in enumerate(specs) if spec is None]), self._donated
            )
            plan = self._plans[taped, specs] = make_plan(graph, boundary, CPU, self.is_staged)
        if remember is not None:
            recording = None if taped is None else taped.recording
            now = [(x, spec) for x, spec in zip(inputs, specs, strict=True) if spec is not None]
            numbers = range(len(leaves))
            remember(Route(plan, numbers, self.rebuild, recording, self.captures, (), (), [specs], [], now))
        results = context.executor.execute(plan, specs, inputs)
        return self._run(graph, taped, leaves, None) if results is None else results

    def _stage(self, trace: Trace, graph: Graph, leaves: Sequence[Leaf]) -> Sequence[Tensor]:
        cursor.location = user_location()
        operands = [_operand(trace, x) for x in leaves]
        body, written = _with_final_values(graph)
        if self.is_staged:
            values: Sequence[Value] = ops.call.emit(*operands, body=body).results
        else:
            values = inline(body, operands, cursor.location)
        for number, value in zip(written, values[len(graph.outputs) :], strict=True):
            variable = leaves[number]
            assert isinstance(variable, Array)
            trace.write(variable, value)
        return [traced(value) for value in values[: len(graph.outputs)]]


def _operand(trace: Trace, x: Leaf) -> Value:
    if isinstance(x, Array):
        return trace.value_of(x)
    return ops.constant(type=x.type, value=x.number) if x.data is None else trace.value_of(x.data)


def _with_final_values(graph: Graph) -> tuple[Graph, list[int]]:
    """The graph, also returning the last value of each variable that it writes; and their numbers."""
    graph = inline_calls(graph)
    writes = [op for op in graph.ops if op.primitive is ops.assign]
    if not writes:
        return graph, []
    current = {value: number for number, value in enumerate(graph.inputs)}
    for op in writes:
        current[op.result] = current.pop(op.operands[0])
    final = {value: number for value, number in current.items() if value.op is not None}
    return graph.with_ops(graph.ops, [*graph.outputs, *final]), list(final.values())


class _Taped:
    """A program as it runs under a tape, with some of its inputs watched."""

    def __init__(self, differentiation: Differentiation, watched: Sequence[int], is_staged: bool) -> None:
        self.forward, outputs = differentiation.forward, differentiation.differentiable
        numbers = {value: number for number, value in enumerate(self.forward.inputs)}

        def make_pullback(wanted: bytes, given: bytes) -> tapes.Pullback:
            backward = differentiation.backward(
                list(compress(outputs, given)), list(compress(watched, wanted))
            )
            program = Program(backward.graph, tuple(backward.externals), as_tuple, is_staged=is_staged)
            position = {number: at for at, number in enumerate(watched)}
            return _Pullback(program), tuple([position[number] for number in backward.produces])

        saved = [numbers.get(value, -1) for value in differentiation.saved]
        self.recording = tapes.Recording(watched, outputs, saved, make_pullback)


class _Pullback(Callee):
    """A backward program is called like any other, so an outer tape records it and a trace takes it in."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self._program = program

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._program(args, functools.partial(self._remember, args, kwargs))
