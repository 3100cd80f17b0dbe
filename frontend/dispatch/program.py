"""`Program`: a traced graph and its compiled plans. Ops, staged functions and backward passes all run as one.

Called eagerly, a program chooses a device, compiles a plan for its inputs' strides, and runs that. Called in
a trace, it adds its graph to the trace. In both cases, a tape that watches an input records the call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from agog.backend.forks import cached_property
from agog.frontend.debugging.callbacks import Callback, as_input, fire
from agog.frontend.dispatch.lending import leaf_for
from agog.frontend.dispatch.weak import Weak, input_for
from agog.frontend.gradients.conversions import ConvertedInput, allow_conversion
from agog.frontend.staging.captures.notes import note_error
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import Trace, escape_error, location_of, symbol_of, traced
from agog.frontend.transfers import migrate, transfer
from agog.ir import Graph, Value, ops
from agog.ir.graph import cursor
from agog.ir.sizes import Symbols
from agog.ir.types import Shape
from agog.passes.analysis.effects import final_values
from agog.passes.memory.calling_convention import Boundary
from agog.passes.optimize.inline import inline, inline_calls
from agog.passes.optimize.trace_cleanup import drop_unused, spread_constants
from agog.runtime import tapes
from agog.runtime.bounded import Bounded
from agog.runtime.callee import Callee, DispatchEntry
from agog.runtime.compile.planner import make_plan
from agog.runtime.context import context
from agog.runtime.devices import device as devices
from agog.runtime.devices import placement
from agog.runtime.devices.device import CPU, Device
from agog.runtime.executor.execution import run_plan
from agog.runtime.native import loader
from agog.runtime.plan import Plan
from agog.runtime.profiling.counters import counters
from agog.runtime.profiling.profiles import one_step, open_profiles
from agog.runtime.storage import Spec

if TYPE_CHECKING:
    from agog.frontend.gradients.pullbacks import TapedProgram

MAX_PLANS = 64  # of one program: one for each choice of strides, and of inputs to watch

Leaf: TypeAlias = Array | Weak
Remember: TypeAlias = Callable[[DispatchEntry], None] | None  # stores an entry in the fast path


def as_tuple(*results: Tensor) -> tuple[Tensor, ...]:
    return results


class Program:
    """A graph whose inputs are a call's leaves and then the `captures`.

    Args:
        graph: The traced graph.
        captures: The tensors, Variables and NumPy arrays that each call passes after its leaves.
        rebuild: Makes the call's result from the graph's outputs. None returns the only output as it is.
        is_staged: Whether it comes from a user's function, and not from the body of an op.
        donated: The index of an input whose memory a result may reuse.
        request: The device that it must run on, if the trace asked for one.
        sizes_vary: Whether to compile kernels that programs for other sizes can share.
        in_place: For each output that is to be written into a NumPy argument, its index and that input's.
        views: For each result that is a view of an input, the index of that result and of that input.
    """

    symbols: Symbols | None = None  # The subclasses in `sizes/programs.py` have symbolic sizes.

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
        views: Sequence[tuple[int, int]] = (),
        in_place: Sequence[tuple[int, int]] = (),
    ) -> None:
        self.graph, self.captures, self.rebuild = graph, captures, rebuild
        self.is_staged, self._donated, self._request = is_staged, donated, request
        self.sizes_vary, self._views, self.in_place = sizes_vary, views, in_place
        self._converted = [(at, x) for at, x in enumerate(graph.inputs) if isinstance(x, ConvertedInput)]
        self._plans: Bounded[tuple[Any, ...], Plan] = Bounded(MAX_PLANS)
        self._taped_programs: Bounded[tuple[int, ...], TapedProgram | None] = Bounded(MAX_PLANS)

    def with_graph(self, graph: Graph) -> Program:
        """A program like this one, for a graph that differs only in its sizes."""
        return Program(
            graph,
            self.captures,
            self.rebuild,
            is_staged=self.is_staged,
            donated=self._donated,
            request=self._request,
            sizes_vary=self.sizes_vary,
            views=self._views,
            in_place=self.in_place,
        )

    def serves(self, leaves: Sequence[Any]) -> bool:
        """Whether the sizes of a call's first leaves pass its guards."""
        return True

    def fixed(self, leaves: Sequence[Any]) -> Program:
        """The program whose graph has the sizes of a call with these leaves."""
        return self

    def __call__(self, arguments: Iterable[Leaf], remember: Remember = None) -> Any:
        return self._rebuilt(self._outputs(arguments, remember))

    def call_with_callbacks(
        self, listeners: Sequence[Callback], arguments: Sequence[Array], attrs: tuple[Any, ...]
    ) -> Any:
        """Call it, and report the call to these op callbacks as a single op."""
        with context.scope({"is_muted": True}):
            inputs = tuple(map(as_input, arguments))
            outputs = tuple(self._outputs(arguments, None))
            return self._rebuilt(fire(listeners, self.graph.name, inputs, attrs, outputs))

    def _rebuilt(self, outputs: Sequence[Tensor]) -> Any:
        return outputs[0] if self.rebuild is None else self.rebuild(*outputs)

    def _outputs(self, arguments: Iterable[Leaf], remember: Remember) -> Sequence[Tensor]:
        leaves = [*arguments, *(x if isinstance(x, Array) else leaf_for(x) for x in self.captures)]
        for at, marker in self._converted:
            allow_conversion(cast(Array, leaves[at]), marker.conversion)
            remember = remember if context.deferral is None else None  # Such a call may be refused elsewhere.
        if context.interposer is not None:
            written = self._written if self._donated is None else [*self._written, self._donated]
            leaves = context.interposer.call(self.graph, leaves, written)
        results = None
        while results is None:  # Another thread may give an input a new spec at any moment.
            if context.trace is None:
                for x in leaves:
                    if (tensor := _tensor_of(x)) is not None and (symbol := symbol_of(tensor)):
                        raise escape_error(symbol)
            is_plain = context.trace is not None or len(devices.known) == 1
            results = self._call(leaves, CPU, remember) if is_plain else self._place(leaves, remember)
        for result, base in self._views:
            loader.link(results[result], leaves[base])
        return results

    def _place(self, leaves: Sequence[Leaf], remember: Remember) -> Sequence[Tensor] | None:
        """Choose a device, copy the inputs that it cannot read, and call the program there."""
        name, tensors = self.graph.name, list(map(_tensor_of, leaves))
        specs = [None if x is None else x._spec for x in tensors]
        device = placement.choose_device(name, specs, self._written, self._request)
        away: dict[int, Array] = {}
        for number, (x, spec) in enumerate(zip(tensors, specs, strict=True)):
            if x is None or spec is None:
                continue
            if placement.is_misplaced(spec, device):
                if self._request is None or not self._request.is_transfer:
                    placement.allow_copy(name, spec, device)
                away[id(x)] = x
            elif not self._can_reach(number, spec, device):
                if number in self._written:
                    migrate(x, device)
                else:
                    away[id(x)] = x
        if not away:
            return self._call(leaves, device, remember)
        with one_step():
            moved = {key: transfer(x, device) for key, x in away.items()}
            placed = [moved.get(id(tensor), x) for x, tensor in zip(leaves, tensors, strict=True)]
            return self._call(placed, device, None)

    def _can_reach(self, number: int, spec: Spec, device: Device) -> bool:
        return placement.is_in_reach(spec, device, number == self._donated or number in self._written)

    @cached_property
    def _written(self) -> list[int]:
        return self._with_writes[1]

    @cached_property
    def _with_writes(self) -> tuple[Graph, list[int]]:
        return _with_final_values(self.graph)

    @cached_property
    def _errors(self) -> set[type[BaseException]]:
        """What its checks may raise when it runs."""
        checks = (op for op in ops.all_ops(self.graph) if op.primitive is ops.check_index)
        return set(map(ops.error_class, checks))

    @cached_property
    def _looping_ops(self) -> int:
        """How many ops it has, if one is a `while`, and else 0. It helps decide whether to roll a loop."""
        primitives = [op.primitive for op in ops.all_ops(self.graph)]
        return len(primitives) if ops.while_loop in primitives else 0

    def _call(self, leaves: Sequence[Leaf], device: Device, remember: Remember) -> Sequence[Tensor] | None:
        """Run or stage the program. None means that an input changed meanwhile, so the caller must retry."""
        active, trace = context.tapes, context.trace
        if active and trace is not None:  # A gradient flows through a traced float too.
            leaves = [x if isinstance(x, Array) or x.data is None else x.data for x in leaves]
        taped = self._taped(leaves, active) if active else None
        if trace is None:
            results = self._run(taped, leaves, device, remember)
        else:
            results = self._stage(trace, self.graph if taped is None else taped.forward, leaves)
        if results is None:
            return None
        if taped is not None:
            keeps_origin = trace or context.keeps_origins or open_profiles()
            recording = taped.recording_here() if keeps_origin else taped.recording
            recording.record(active, leaves, results)
        return results[: len(self.graph.outputs)]

    def _watched(self, leaves: Sequence[Leaf], active: tuple[tapes.Tape, ...]) -> tuple[int, ...]:
        return tuple(
            [at for at, x in enumerate(leaves) if isinstance(x, Array) and loader.is_watched(active, x)]
        )

    def _taped(self, leaves: Sequence[Leaf], active: tuple[tapes.Tape, ...]) -> TapedProgram | None:
        """The form of the program for these tapes to record, or None if it has no gradient for them."""
        if not (watched := self._watched(leaves, active)):
            return None
        try:
            return self._taped_programs[watched]
        except KeyError:
            from agog.frontend.gradients.pullbacks import TapedProgram
            from agog.passes.autodiff.reverse import Differentiation

        differentiation = Differentiation(self.graph, watched)
        taped = None
        if differentiation.differentiable:
            taped = TapedProgram(differentiation, watched, self.is_staged, self.sizes_vary, self.symbols)
        self._taped_programs[watched] = taped
        return taped

    def _run(
        self, taped: TapedProgram | None, leaves: Sequence[Leaf], device: Device, remember: Remember
    ) -> Sequence[Tensor] | None:
        """Find or compile the plan for these inputs, offer it to the fast path, and run it."""
        counters.slow_path_calls += 1
        inputs = list(map(input_for_plan, leaves))
        specs = tuple([x._spec.resolved if isinstance(x, Array) else None for x in inputs])
        if (plan := self._plan(taped, specs, device)) is None:
            return None
        if remember is not None and context.may_take_fast_path(plan):
            recording = None if taped is None else taped.recording
            now = [(x, spec) for x, spec in zip(inputs, specs, strict=True) if spec is not None]
            numbers = range(len(leaves))
            entry = DispatchEntry(
                plan, numbers, self.rebuild, recording, self.captures, (), (), [specs], [], now, self._views
            )
            remember(entry)
        return run_plan(plan, specs, inputs)

    def _plan(
        self, taped: TapedProgram | None, specs: tuple[Spec | None, ...], device: Device
    ) -> Plan | None:
        if (plan := self._plans.get((taped, specs, device))) is not None:
            return plan
        if any(spec is not None and spec.device is None for spec in specs):
            return None
        if not all(
            self._can_reach(at, x, device) for at, x in enumerate(specs) if x and _is_remote(x, device)
        ):
            return None
        strides = tuple([() if spec is None else spec.strides for spec in specs])
        graph, boundary, saved = self._to_compile(taped, specs, strides, device)
        plan = self._plans[taped, specs, device] = make_plan(graph, boundary, device, self.is_staged, saved)
        return plan

    def _to_compile(
        self,
        taped: TapedProgram | None,
        specs: Sequence[Spec | None],
        strides: tuple[Shape, ...],
        device: Device,
    ) -> tuple[Graph, Boundary, int]:
        """The graph of a plan, its boundary, and how many of its outputs are for a tape."""
        transient = tuple([at for at, x in enumerate(specs) if x is None or x.loan or _is_remote(x, device)])
        writable = {at for at, x in enumerate(specs) if x and x.loan == "to write" and device.is_host}
        in_place = () if taped else tuple([pair for pair in self.in_place if pair[1] in writable])
        graph = self.graph if taped is None else taped.forward
        boundary = Boundary(strides, transient, self._donated, self.sizes_vary, in_place)
        return graph, boundary, len(graph.outputs) - len(self.graph.outputs)

    def _stage(self, trace: Trace, graph: Graph, leaves: Sequence[Leaf]) -> Sequence[Tensor]:
        """Add the graph to the trace, and make its writes to Variables visible to the ops that follow."""
        if self._request is not None:
            trace.ask_for(*self._request)
        for error in self._errors:
            note_error(graph.name, error)
        cursor.location = location_of(graph.name)
        first, operands = len(trace.graph.ops), [_operand(trace, x) for x in leaves]
        body, written = self._with_writes if graph is self.graph else _with_final_values(graph)
        values = self._emit(body, operands)
        if not self.is_staged:
            drop_unused(trace.graph, first, values)
        if trace.converter is not None and self._looping_ops:
            trace.converter.calls_a_loop(self._looping_ops)
        for number, value in zip(written, values[len(graph.outputs) :], strict=True):
            variable = leaves[number]
            assert isinstance(variable, Array)
            trace.write(variable, value)
            if trace.converter is not None:
                trace.converter.will_write(variable)
        return [traced(value) for value in values[: len(graph.outputs)]]

    def _emit(self, body: Graph, operands: Sequence[Value]) -> Sequence[Value]:
        if self.is_staged:
            return ops.call.emit(*operands, body=body).results
        return inline(body, operands, cursor.location, spread_constants)


def input_for_plan(x: Leaf) -> Array | int:
    """A tensor, or the bits of a number."""
    return x if isinstance(x, Array) else x.bits if x.data is None else x.data


def spec_for_plan(x: Leaf) -> Spec | None:
    return None if (tensor := _tensor_of(x)) is None else tensor._spec.resolved


def _is_remote(spec: Spec, device: Device) -> bool:
    return spec.device is not None and spec.device.hardware is not device.hardware


def _tensor_of(x: Leaf) -> Array | None:
    return x if isinstance(x, Array) else x.data


def _operand(trace: Trace, x: Leaf) -> Value:
    if isinstance(x, Array):
        return trace.value_of(x)
    tensor = x.data if x.origin is None else input_for(x.origin)
    number = x.bits if isinstance(x.number, int) else x.number  # The bits may be a symbolic size.
    return ops.constant(type=x.type, value=number) if tensor is None else trace.value_of(tensor)


def _with_final_values(graph: Graph) -> tuple[Graph, list[int]]:
    """The graph with a further output for each Variable that it writes, and the indices of those inputs."""
    graph = inline_calls(graph)
    final = final_values(graph)
    return graph.with_ops(graph.ops, [*graph.outputs, *final.values()]) if final else graph, list(final)


class ProgramCallee(Callee):
    """Puts the fast path in front of a program whose arguments are all tensors."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self._program = program

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._program(args, functools.partial(self._remember, args, kwargs))
