"""What control flow and transforms share: tracing the user's functions, and running the op built from them.

Each function is traced to a `Body`. Regions in the IR see only their operands, so captured tensors become
extra inputs, and written Variables become extra outputs (`Writes`). `run` wraps the result in a `Program`,
which works eagerly, in a trace and under a tape.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from agog.frontend import tree
from agog.frontend.control import loop_numbers, padded_results
from agog.frontend.control.matching import is_number
from agog.frontend.control.numpy_leaves import NumpyLeaves
from agog.frontend.conversion import from_numpy
from agog.frontend.dispatch.program import Program, as_tuple
from agog.frontend.dispatch.statics import static_key
from agog.frontend.errors import TraceError
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import Trace, lazy_state_error, location_of, symbol_of
from agog.ir import Graph, Operation, TensorType, Value, ops
from agog.ir.graph import cursor
from agog.ir.text.printer import to_text
from agog.passes.analysis.effects import final_values
from agog.passes.control_builders import Values
from agog.passes.optimize.inline import inline, inline_calls
from agog.runtime.bounded import Bounded
from agog.runtime.context import context
from agog.runtime.locations import user_location
from agog.runtime.native import loader

if TYPE_CHECKING:
    from agog.frontend.staging.captures.bodies import BodyStores

# The value that each captured tensor or Variable has at some point, by its id().
Environment: TypeAlias = dict[int, Value]


class TracedBody:
    """A trace that has ended, and is to become a region. Its graph has no outputs until `finish` sets them.

    `exact` maps each value that stands for a Python number to the value that holds it.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace, self.exact = trace, dict[Value, Value]()

    def finish(self, outputs: Sequence[Value | float], types: Sequence[TensorType]) -> None:
        """Set the graph's outputs. A Python number among them takes its entry in `types`."""
        trace = self.trace
        with trace.graph:
            cursor.location = trace.scope.location
            trace.graph.outputs = [
                _converted(self.exact.get(x, x), type) if isinstance(x, Value) else _constant(x, type)
                for x, type in zip(outputs, types, strict=True)
            ]
        self.graph = inline_calls(trace.graph)
        self.captures = [x if isinstance(x, Array) else from_numpy(x) for x in trace.captures()]
        first = len(trace.arguments)
        self.written = {id(self.captures[at - first]): x for at, x in final_values(self.graph).items()}
        if context.trace is not None:
            context.trace.concretized += trace.concretized

    def arguments(self, given: Values, environment: Environment) -> Values:
        """The operands for the body's graph: the `given` values, and then those of its captures."""
        return [*given, *(environment[id(x)] for x in self.captures)]

    def emit(self, given: Values, environment: Environment) -> Values:
        """Inline the body into the current graph, and update the environment with the Variables it writes."""
        graph = self.graph.with_ops(self.graph.ops, [*self.graph.outputs, *self.written.values()])
        outputs, count = inline(graph, self.arguments(given, environment)), len(self.graph.outputs)
        environment.update(zip(self.written, outputs[count:], strict=True))
        return outputs[:count]


class Body(TracedBody):
    """A function, traced on tensors of the given types.

    `result` is what it returned, with IR values in place of tensors. `numpy` knows which were NumPy's.

    `given` has the user's function, and the objects that it gets uncopied. `runs` says how often the body
    runs, which decides what becomes of its Python stores: see `staging/captures/bodies.py`.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        types: Sequence[TensorType],
        given: Sequence[Any] = (),
        runs: Literal["once", "at least once", "perhaps"] = "perhaps",
    ) -> None:
        self._bounds: dict[Value, Any] = {}
        trace = functools.partial(self._trace, name, function, types, given, runs != "once")
        stores = self.stores = trace()
        is_repeatable = runs == "once" or stores.are_repeatable(runs == "at least once")
        self._stored = stores.tensors()
        # Only a second run shows whether it keeps its Variables. An outer `ag.function` makes its own.
        if self.trace.created and context.trace is None:
            if runs != "once" or not stores.any():
                trace().are_repeatable(runs != "perhaps")
                if self.trace.created:
                    raise lazy_state_error(name)
        elif not is_repeatable:  # It may have filled a cache, and then does the same from now on.
            first = self._outline()
            if not (again := trace()).are_repeatable(True) or self._outline() != first:
                again.undo()
                raise stores.error()

    def _trace(
        self,
        name: str,
        function: Callable[..., Any],
        types: Sequence[TensorType],
        given: Sequence[Any],
        may_repeat: bool,
    ) -> BodyStores:
        from agog.frontend.staging.captures.bodies import BodyStores

        scope, outer = context.name_scope, context.trace and context.trace.numbers
        numbers = outer and loop_numbers.LoopNumbers(outer)
        with Trace(name) as trace:
            super().__init__(trace)
            context.name_scope, trace.numbers = scope, numbers

            def as_value(x: Any) -> Any:
                x = from_numpy(x) if isinstance(x, np.ndarray | np.number | np.bool_) else x
                if trace.numbers is not None and (exact := trace.numbers.exact(x)) is not None:
                    self.exact[trace.value_of(x)] = trace.value_of(exact)
                    self._bounds[trace.value_of(x)] = trace.numbers.bounds(x)
                return trace.value_of(x) if isinstance(x, Array) else x

            with (stores := BodyStores(trace, given)).observed(may_repeat):
                result = function(*map(trace.argument, types))
            self.result, self.numpy = tree.map(as_value, result), NumpyLeaves(result)
        return stores

    def _outline(self) -> tuple[Any, ...]:
        """What two runs of the function have in common if they compute the same."""
        graph = self.trace.graph
        leaves, structure = tree.flatten(padded_results.in_parts(self.trace, self.result))
        text = to_text(graph.with_ops(graph.ops, [x for x in leaves if isinstance(x, Value)]))
        captures = [x.tobytes() if issubclass(type(x), np.ndarray) else id(x) for x in self.trace.captures()]
        return text, captures, structure, [x for x in leaves if not isinstance(x, Value)]

    def finish_once(self) -> None:
        """For a body that runs once: its outputs are the tensors that it returns or stores."""
        self.result = padded_results.in_parts(self.trace, self.result)
        values = [x for x in tree.leaves(self.result) if isinstance(x, Value)]
        stored = list(map(self.trace.value_of, self._stored))
        self.finish(
            [*values, *stored], [*(self.exact.get(x, x).type for x in values), *(x.type for x in stored)]
        )

    def results_once(self, outputs: Sequence[Tensor]) -> Any:
        """The function's result, from the outputs of such a body. Stored tensors get their values."""
        remaining, numbers = iter(outputs), context.trace and context.trace.numbers

        def output_for(x: Any) -> Any:
            if not isinstance(x, Value):
                return x
            is_number = numbers and x in self.exact
            return numbers.shown(next(remaining), self._bounds[x]) if is_number else next(remaining)

        result = tree.map(output_for, self.result)
        for stored, new in zip(self._stored, remaining, strict=True):
            loader.become(stored, new)
            stored._id = new._id
        return self.numpy.restored(result)

    def number_for(self, x: Any) -> complex | None:
        """A Python number of the same kind, if this leaf of the result is a number or stands for one."""
        if not isinstance(x, Value):
            return x if is_number(x) else None
        return loop_numbers.example(self.exact[x]) if x in self.exact else None

    def weak(self, x: Any) -> Any:
        """This leaf of the result as promotion sees it: a float or complex number has no dtype of its own."""
        return self.number_for(x) if isinstance(x, Value) and x in self.exact and x.dtype.is_inexact else x

    def source_of(self, x: object) -> Array | None:
        """The captured tensor that this leaf of the result is, if it is one."""
        pairs = zip(self.trace.graph.inputs, self.trace.sources, strict=True)
        return next((source for value, source in pairs if value is x), None)


def with_writes(body: TracedBody, given: Values, outer: Environment, writes: Writes) -> Values:
    """Emit a body. Its outputs are followed by the last values of the Variables in `writes`."""
    inner = dict(outer)
    return *body.emit(given, inner), *writes.of(inner)


def _converted(x: Value, type: TensorType) -> Value:
    return x if x.dtype is type.dtype else ops.convert(x, dtype=type.dtype)


def _constant(number: complex, type: TensorType) -> Value:
    if isinstance(number, complex):
        return ops.from_parts(_constant(number.real, type._replace(dtype=type.dtype.part)), number.imag)
    if type.dtype.is_inexact:
        return ops.constant(type=type, value=float(number))
    if not type.dtype.limits[0] <= number <= type.dtype.limits[1]:
        raise OverflowError(
            f"the Python integer {number} is out of bounds for {type.dtype} (at {user_location()})"
        )
    return ops.constant(type=type, value=int(number) if type.dtype.is_integer else number)


class Writes:
    """The Variables that some bodies write. A region returns their new values after its own outputs."""

    def __init__(self, *bodies: TracedBody) -> None:
        self._ids = list(dict.fromkeys(at for body in bodies for at in body.written))

    def of(self, environment: Environment) -> Values:
        return [environment[at] for at in self._ids]

    def split(self, values: Values, environment: Environment) -> tuple[Values, Environment]:
        """Separate a region's own values from the Variables', which go into a copy of the environment."""
        count = len(values) - len(self._ids)
        return values[:count], environment | dict(zip(self._ids, values[count:], strict=True))

    def commit(self, results: Values, environment: Environment) -> Values:
        """Assign the Variables their values from the results of a control-flow op, and return the rest."""
        own, latest = self.split(results, environment)
        for at in self._ids:
            ops.assign(environment[at], latest[at])
        return own


class _InlinedProgram(Program):
    """A staged program that a trace inlines, where an ordinary one would leave an `ag.call`."""

    def _emit(self, body: Graph, operands: Values) -> Values:
        return inline(body, operands)


# Eager calls are cached by the structure of their graph, so that an equal lambda is not compiled again.
_programs: Bounded[Hashable, Program] = Bounded(128)
_WITH_PYTHON = {ops.host_call, ops.custom_gradient, ops.external}


def _capturing_externals(graph: Graph, captures: dict[int, Array], bodies: Sequence[TracedBody]) -> Graph:
    """Replace each `ag.external` in the graph by an input, and add new ones to `captures`.

    An external is a tensor or Variable that a custom gradient rule read. The graph's last inputs stand for
    the `captures`.
    """
    if not any(op.primitive is ops.external for op in graph.ops):
        return graph
    with Graph(graph.name) as result:
        inputs = [result.add_input(x.type) for x in graph.inputs]
        values = dict(zip(captures, inputs[len(inputs) - len(captures) :], strict=True))

        def visit(op: Operation, _: Values) -> Values | None:
            if op.primitive is not ops.external:
                return None
            x = op.attrs["source"]
            if any(id(x) in body.written for body in bodies):
                raise ValueError(
                    f"{graph.name}: a custom gradient rule reads a Variable that the function writes, so "
                    f"it is unclear which value it means (at {user_location()}). Read it outside the rule"
                )
            if id(x) not in captures:
                captures[id(x)], values[id(x)] = x, result.add_input(op.result.type)
            return [values[id(x)]]

        result.outputs = inline(graph, inputs, visit=visit)
    return result


def _holds_python(op: Operation) -> bool:
    """Whether the op refers to Python's code or objects, so that its attributes do not identify it."""
    return op.primitive in _WITH_PYTHON or isinstance(op.primitive, ops.Composite)


def _structure(graph: Graph) -> Hashable | None:
    """A key that is equal for graphs with the same ops from the same lines. None if one holds Python."""
    numbers = {x: at for at, x in enumerate(graph.inputs)}
    key: list[object] = [graph.name, *[x.type for x in graph.inputs]]
    number_of = numbers.__getitem__
    for op in graph.ops:
        if _holds_python(op):
            return None
        key += op.primitive, op.location, *map(number_of, op.operands)
        for name, x in op.attrs.items():
            if type(x) is not Graph:  # Only a number that is not an int may equal one with other bits.
                key += name, x if type(x) is int or isinstance(x, tuple) else static_key(x)
            elif (region := _structure(x)) is not None:
                key += name, region
            else:
                return None
        for result in op.results:
            numbers[result] = len(numbers)
            key.append(result.type)
    return *key, None, *map(number_of, graph.outputs)


def _known(x: Array, input: Value) -> Value:
    """The input, or a constant if `x` is a constant index. Transforms then still know a loop's length."""
    symbol = symbol_of(x) if input.type == ops.INDEX else None
    number = symbol and ops.constant_value(symbol.value)
    return input if number is None else ops.index_constant(number)


def run(
    name: str,
    bodies: Sequence[TracedBody],
    arguments: Sequence[Array],
    build: Callable[[Values, Environment], Values],
    attrs: tuple[Any, ...] = (),
    recipe: Hashable = None,
    keep: Callable[[Program], None] | None = None,
) -> list[Tensor]:
    """Build a graph and call it as one op.

    `build` emits the ops, given the values of the `arguments` and an environment with the bodies' captures.
    `attrs` is what op callbacks see. A `recipe` holds all that `build` depends on, besides the bodies and the
    types of the arguments. With one, an eager call that has been made before builds nothing. `keep` gets the
    program before it runs.
    """
    captures = {id(x): x for body in bodies for x in body.captures}
    requests = {body.trace.request.device: body.trace.request for body in bodies if body.trace.request}
    if len(requests) > 1:
        devices = " and ".join(map(str, requests))
        raise TraceError(f"{name} asks for both {devices}, but it runs on one device (at {user_location()})")
    request = next(iter(requests.values()), None)

    def built() -> Program:
        with Graph(name) as graph:
            cursor.location = location_of(name)
            given = [_known(x, graph.add_input(x._spec.type)) for x in arguments]
            outer = {at: graph.add_input(x._spec.type) for at, x in captures.items()}
            graph.outputs = list(build(given, outer))
        graph = _capturing_externals(graph, captures, bodies)
        return _InlinedProgram(graph, (), as_tuple, is_staged=True, request=request)

    if recipe is None:
        program = built()
        program = _shared([program.graph], request, lambda: program)
    else:
        types = tuple([x._spec.type for x in arguments])
        program = _shared([body.graph for body in bodies], (request, location_of(name), types, recipe), built)
    if keep is not None:
        keep(program)
    leaves = [*arguments, *captures.values()]
    if context.listeners:
        return list(program.call_with_callbacks(context.listeners, leaves, attrs))
    return list(program(leaves))


def _shared(graphs: Sequence[Graph], rest: Hashable, make: Callable[[], Program]) -> Program:
    """The program that these graphs and the `rest` identify. Only eager calls share one."""
    if context.trace is not None or None in (structures := tuple(map(_structure, graphs))):
        return make()
    if (program := _programs.get(key := (structures, rest))) is None:
        program = _programs[key] = make()
    return program
