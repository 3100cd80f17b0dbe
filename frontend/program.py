"""Programs: the slow path's half of every call. An op, a staged function and a backward pass are each one.

Eagerly a program runs a plan; in a trace it joins the graph; under a tape it also leaves an entry.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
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
from agog.runtime.callee import Callee, Recording, Route
from agog.runtime.context import context, settings
from agog.runtime.counters import counters
from agog.runtime.devices import CPU
from agog.runtime.locations import user_location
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
        self._rules: Bounded[tuple[int, ...], Rule | None] = Bounded(MAX_PLANS)

    def __call__(self, arguments: Iterable[Leaf], remember: Callable[[Route], None] | None = None) -> Any:
        """`remember` gets what the fast path needs to repeat the call."""
        leaves = [*arguments, *(x if isinstance(x, Array) else from_numpy(x) for x in self.captures)]
        active = context.tapes
        rule = self._rule(leaves, active) if active else None
        graph = self.graph if rule is None else rule.forward
        if context.trace is not None:
            results = self._stage(context.trace, graph, leaves)
        else:
            results = self._run(graph, rule, leaves, remember)
        visible = len(self.graph.outputs)
        if rule is not None:
            rule.record(active, leaves, results[:visible], results[visible:])
        return results[0] if self.rebuild is None else self.rebuild(*results[:visible])

    def _rule(self, leaves: Sequence[Leaf], active: Sequence[tapes.Tape]) -> Rule | None:
        watched = tuple(
            [at for at, x in enumerate(leaves) if isinstance(x, Array) and tapes.is_watched(active, x)]
        )
        if not watched:
            return None
        try:
            return self._rules[watched]
        except KeyError:
            from agog.passes.autodiff import Differentiation

        differentiation = Differentiation(self.graph, watched)
        rule = Rule(differentiation, watched, self.is_staged) if differentiation.differentiable else None
        self._rules[watched] = rule
        return rule

    def _run(
        self,
        graph: Graph,
        rule: Rule | None,
        leaves: Sequence[Leaf],
        remember: Callable[[Route], None] | None,
    ) -> Sequence[Tensor]:
        settings.fix()
        counters.slow_path_calls += 1
        inputs = [x if isinstance(x, Array) else x.word if x.data is None else x.data for x in leaves]
        for x in inputs:
            if isinstance(x, Array) and (symbol := symbol_of(x)):
                raise escape_error(symbol)
        specs = tuple([x._spec if isinstance(x, Array) else None for x in inputs])
        plan = self._plans.get((rule, specs))
        if plan is None:
            strides = tuple([() if spec is None else spec.strides for spec in specs])
            boundary = Boundary(
                strides, tuple([at for at, spec in enumerate(specs) if spec is None]), self._donated
            )
            plan = self._plans[rule, specs] = make_plan(graph, boundary, CPU, self.is_staged)
        if remember is not None:
            recording = None if rule is None else rule.recording
            remember(
                Route(plan, range(len(leaves)), self.rebuild, recording, self.captures, (), (), [specs], [])
            )
        return context.executor.execute(plan, inputs)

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


class Rule:
    """How a program goes on a tape, and how gradients come back through the entry."""

    def __init__(self, differentiation: Differentiation, watched: Sequence[int], is_staged: bool) -> None:
        self._differentiation, self._watched, self._is_staged = differentiation, watched, is_staged
        self.forward, self._outputs = differentiation.forward, differentiation.differentiable
        numbers = {value: number for number, value in enumerate(self.forward.inputs)}
        self._saved = [numbers.get(value, -1) for value in differentiation.saved]
        # Where the ids of the inputs end in an entry, and where those of the outputs do.
        self.inputs_end = 1 + len(watched)
        self.outputs_end = self.inputs_end + len(self._outputs)
        self._pullbacks: dict[tuple[bool, ...], tuple[Callee, list[int]]] = {}

    @property
    def recording(self) -> Recording:
        return Recording(self, self._watched, self._outputs, self._saved)

    def record(
        self,
        active: Sequence[tapes.Tape],
        leaves: Sequence[Any],
        visible: Sequence[Tensor],
        saved: Sequence[Tensor],
    ) -> None:
        for tensor, number in zip(saved, self._saved, strict=True):
            if number >= 0 and isinstance(leaves[number], Array) and leaves[number]._id is not None:
                tensor._id = leaves[number]._id
        results = [*visible, *saved]
        tapes.record(
            active, self, [leaves[at] for at in self._watched], [results[at] for at in self._outputs], saved
        )

    def pull(
        self, saved: Sequence[Tensor], arriving: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> Iterable[tuple[int, Tensor]]:
        """From the outputs' gradients that exist, those of the wanted inputs, each with its position."""
        given = [gradient for gradient in arriving if gradient is not None]
        key = (*wanted, *[gradient is not None for gradient in arriving])
        pullback, positions = self._pullbacks.get(key) or self._make_pullback(key)
        return zip(positions, pullback(*saved, *given), strict=True)

    def _make_pullback(self, key: tuple[bool, ...]) -> tuple[Callee, list[int]]:
        wanted = [number for number, flag in zip(self._watched, key, strict=False) if flag]
        given = [
            number for number, flag in zip(self._outputs, key[len(self._watched) :], strict=True) if flag
        ]
        backward = self._differentiation.backward(given, wanted)
        program = Program(backward.graph, tuple(backward.externals), as_tuple, is_staged=self._is_staged)
        position = {number: at for at, number in enumerate(self._watched)}
        self._pullbacks[key] = _Pullback(program), [position[number] for number in backward.produces]
        return self._pullbacks[key]


class _Pullback(Callee):
    """A backward program is called like any other, so an outer tape records it and a trace takes it in."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self._program = program

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._program(args, functools.partial(self._remember, args, kwargs))
