"""Programs: the slow path's half of every call. An op, a staged function and a backward pass are each one.

Eagerly a program runs a plan; in a trace it joins the graph; under a tape it also leaves an entry.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from agog.frontend.callbacks import Callback, as_input, fire
from agog.frontend.conversion import from_numpy
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import Trace, escape_error, location_of, symbol_of, traced
from agog.frontend.transfers import transfer
from agog.frontend.weak import Weak
from agog.ir import Graph, Value, ops
from agog.ir.graph import cursor
from agog.passes.boundary import Boundary
from agog.passes.effects import final_values
from agog.passes.inline import inline, inline_calls
from agog.passes.tidying import drop_unused, spread_constants
from agog.runtime import placement, tapes
from agog.runtime.bounded import Bounded
from agog.runtime.callee import Callee, Route
from agog.runtime.context import context
from agog.runtime.counters import counters
from agog.runtime.devices import CPU, Device, devices
from agog.runtime.execution import run_plan
from agog.runtime.native import loader
from agog.runtime.plan import Plan, make_plan
from agog.runtime.profiles import one_step

if TYPE_CHECKING:
    from agog.frontend.gradients.pullbacks import Taped

MAX_PLANS = 64  # of one program: one for each choice of strides, and of inputs to watch

Leaf: TypeAlias = Array | Weak
Remember: TypeAlias = Callable[[Route], None] | None  # gets what the fast path needs to repeat a call


def as_tuple(*results: Tensor) -> tuple[Tensor, ...]:
    return results


class Program:
    """A graph whose inputs are a call's leaves and then the `captures`.

    `rebuild` makes the call's result from the graph's outputs, and is None if that is the one output.
    A program `is_staged` if it comes from a user's function. With a `request` it runs on that device.
    If its `sizes_vary`, it shares its kernels with programs that differ from it only in their sizes.
    """

    def __init__(
        self,
        graph: Graph,
        captures: tuple[Any, ...],
        rebuild: Callable[..., Any] | None,
        *,
        is_staged: bool,
        donated: int | None = None,
        request: placement.Request | None = None,
        sizes_vary: bool = False,
    ) -> None:
        self.graph, self.captures, self.rebuild = graph, captures, rebuild
        self.is_staged, self._donated, self._request = is_staged, donated, request
        self.sizes_vary = sizes_vary
        self._plans: Bounded[tuple[Any, ...], Plan] = Bounded(MAX_PLANS)
        self._variants: Bounded[tuple[int, ...], Taped | None] = Bounded(MAX_PLANS)

    def __call__(self, arguments: Iterable[Leaf], remember: Remember = None) -> Any:
        return self._rebuilt(self._outputs(arguments, remember))

    def call_with_callbacks(
        self, listeners: Sequence[Callback], arguments: Sequence[Array], attrs: tuple[Any, ...]
    ) -> Any:
        """Call it as one op."""
        with context.scope({"is_muted": True}):
            inputs = tuple(map(as_input, arguments))
            outputs = tuple(self._outputs(arguments, None))
            return self._rebuilt(fire(listeners, self.graph.name, inputs, attrs, outputs))

    def _rebuilt(self, outputs: Sequence[Tensor]) -> Any:
        return outputs[0] if self.rebuild is None else self.rebuild(*outputs)

    def _outputs(self, arguments: Iterable[Leaf], remember: Remember) -> Sequence[Tensor]:
        leaves = [*arguments, *(x if isinstance(x, Array) else from_numpy(x) for x in self.captures)]
        if context.trace is not None:
            return self._call(leaves, CPU, None)
        for x in leaves:
            tensor = x if isinstance(x, Array) else x.data
            if tensor is not None and (symbol := symbol_of(tensor)):
                raise escape_error(symbol)
        if len(devices()) == 1:
            return self._call(leaves, CPU, remember)
        specs = [x._spec if isinstance(x, Array) else None for x in leaves]
        device = placement.choose_device(self.graph.name, specs, self._written, self._request)
        misplaced = [x for x in leaves if isinstance(x, Array) and placement.is_misplaced(x._spec, device)]
        if not misplaced:
            return self._call(leaves, device, remember)
        if self._request is None or not self._request.is_transfer:
            for x in misplaced:
                placement.allow_copy(self.graph.name, x._spec, device)
        with one_step():
            moved = {id(x): transfer(x, device) for x in {id(x): x for x in misplaced}.values()}
            return self._call([moved.get(id(x), x) for x in leaves], device, None)

    @functools.cached_property
    def _written(self) -> list[int]:
        return _with_final_values(self.graph)[1]

    def _call(self, leaves: Sequence[Leaf], device: Device, remember: Remember) -> Sequence[Tensor]:
        active, trace = context.tapes, context.trace
        taped = self._taped(leaves, active) if active else None
        if trace is not None:
            results = self._stage(trace, self.graph if taped is None else taped.forward, leaves)
        else:
            results = self._run(taped, leaves, device, remember)
        if taped is not None:
            recording = taped.recording_here() if trace or context.keeps_origins else taped.recording
            recording.record(active, leaves, results)
        return results[: len(self.graph.outputs)]

    def _taped(self, leaves: Sequence[Leaf], active: tuple[tapes.Tape, ...]) -> Taped | None:
        watched = tuple(
            [at for at, x in enumerate(leaves) if isinstance(x, Array) and loader.is_watched(active, x)]
        )
        if not watched:
            return None
        try:
            return self._variants[watched]
        except KeyError:
            from agog.frontend.gradients.pullbacks import Taped
            from agog.passes.autodiff import Differentiation

        differentiation = Differentiation(self.graph, watched)
        taped = None
        if differentiation.differentiable:
            taped = Taped(differentiation, watched, self.is_staged, self.sizes_vary)
        self._variants[watched] = taped
        return taped

    def _run(
        self, taped: Taped | None, leaves: Sequence[Leaf], device: Device, remember: Remember
    ) -> Sequence[Tensor]:
        counters.slow_path_calls += 1
        inputs = [x if isinstance(x, Array) else x.word if x.data is None else x.data for x in leaves]
        specs = tuple([x._spec.settled if isinstance(x, Array) else None for x in inputs])
        plan = self._plans.get((taped, specs, device))
        if plan is None:
            strides = tuple([() if spec is None else spec.strides for spec in specs])
            scalars = tuple([at for at, spec in enumerate(specs) if spec is None])
            graph = self.graph if taped is None else taped.forward
            boundary = Boundary(strides, scalars, self._donated, self.sizes_vary)
            plan = make_plan(graph, boundary, device, self.is_staged)
            self._plans[taped, specs, device] = plan
        if remember is not None and context.may_take_fast_path:
            recording = None if taped is None else taped.recording
            now = [(x, spec) for x, spec in zip(inputs, specs, strict=True) if spec is not None]
            numbers = range(len(leaves))
            remember(Route(plan, numbers, self.rebuild, recording, self.captures, (), (), [specs], [], now))
        results = run_plan(plan, specs, inputs)
        return self._run(taped, leaves, device, None) if results is None else results

    def _stage(self, trace: Trace, graph: Graph, leaves: Sequence[Leaf]) -> Sequence[Tensor]:
        if self._request is not None:
            trace.ask_for(*self._request)
        cursor.location = location_of(graph.name)
        first, operands = len(trace.graph.ops), [_operand(trace, x) for x in leaves]
        body, written = _with_final_values(graph)
        values = self._emit(body, operands)
        if not self.is_staged:
            drop_unused(trace.graph, first, values)
        for number, value in zip(written, values[len(graph.outputs) :], strict=True):
            variable = leaves[number]
            assert isinstance(variable, Array)
            trace.write(variable, value)
        return [traced(value) for value in values[: len(graph.outputs)]]

    def _emit(self, body: Graph, operands: Sequence[Value]) -> Sequence[Value]:
        if self.is_staged:
            return ops.call.emit(*operands, body=body).results
        return inline(body, operands, cursor.location, spread_constants)


def _operand(trace: Trace, x: Leaf) -> Value:
    if isinstance(x, Array):
        return trace.value_of(x)
    return ops.constant(type=x.type, value=x.number) if x.data is None else trace.value_of(x.data)


def _with_final_values(graph: Graph) -> tuple[Graph, list[int]]:
    """The graph, also returning the last value of each variable that it writes; and their numbers."""
    graph = inline_calls(graph)
    final = final_values(graph)
    return graph.with_ops(graph.ops, [*graph.outputs, *final.values()]) if final else graph, list(final)


class ProgramCallee(Callee):
    """Puts the fast path in front of a program that takes tensors alone."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self._program = program

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._program(args, functools.partial(self._remember, args, kwargs))
