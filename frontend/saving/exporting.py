"""Traces a function for `ag.save_function`, and collects all that its file must hold.

A staged call is a graph with Python around it, which repeats the body's stores and rebuilds its result.
A file has no Python, so the result is described as a tree, and a store is refused.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from agog.frontend import tree
from agog.frontend.conversion import from_numpy
from agog.frontend.dispatch.arguments import is_array_data
from agog.frontend.dispatch.padded import Padded
from agog.frontend.dispatch.stand_ins import is_stand_in
from agog.frontend.errors import TraceError
from agog.frontend.models.module import Module
from agog.frontend.ops import random
from agog.frontend.ops.creation import asarray
from agog.frontend.ops.math.elementwise import same_value
from agog.frontend.saving import trees
from agog.frontend.saving.coverage import cover
from agog.frontend.saving.format import BUFFER, CONSTANT, PARAMETER, STREAM, Capture, SavedFunction
from agog.frontend.saving.open_sizes import OpenTracer, Traced, has_open_sizes
from agog.frontend.saving.portability import portable, refusal
from agog.frontend.staging.converting.converter import Converter
from agog.frontend.staging.run import Run, run_body
from agog.frontend.staging.signature import BoundCall, Passing, TensorSpec, is_passed
from agog.frontend.tensor import Array
from agog.frontend.variable import Variable
from agog.ir import Graph, Value, ops
from agog.passes.optimize.inline import inline
from agog.runtime.arrays import to_stored
from agog.runtime.context import UNSEEN, context
from agog.runtime.locations import user_location

_Parameter = inspect.Parameter


def export(f: Callable[..., Any], specs: Sequence[Any]) -> SavedFunction:
    if not callable(f):
        raise TypeError(f"save_function needs something callable, not {type(f).__name__}")
    if context.trace is not None:
        raise TraceError(f"save_function cannot be called in a trace (at {user_location()})")
    original = inspect.unwrap(f)
    name: str = getattr(f, "__name__", None) or getattr(original, "__name__", type(original).__name__)
    definition = f.forward if isinstance(f, Module) else f
    specs = tuple(specs or getattr(definition, "input_signature", None) or ())
    parameters = _parameter_names(name, definition, len(specs))
    with context.scope(UNSEEN):
        examples = dict(zip(parameters, tree.map(_example, specs), strict=True))
        arguments = [trees.encode(x, key, lambda leaf, _: is_passed(leaf)) for key, x in examples.items()]
        if any(map(has_open_sizes, tree.leaves(examples))):
            traces = cover(OpenTracer(name, examples, functools.partial(_trace, f, name)))
        else:
            run, results = _trace(f, name, examples, None)
            traces = [Traced(run, portable(run.trace.graph), results)]
        for each in traces:
            _refuse_written_arguments(each.graph, len(each.run.trace.arguments))
        graphs, captures = _with_shared_captures(traces, getattr(original, "__self__", original))
    return SavedFunction(name, graphs, parameters, {"tuple": arguments}, traces[0].results, captures)


def _with_shared_captures(traces: Sequence[Traced], owner: Any) -> tuple[list[Graph], list[Capture]]:
    """Give all the graphs one list of captures. Returns the new graphs, and that list.

    A constant that the function makes anew in each trace is matched by its contents, and so stored once.
    """
    captured = [each.run.trace.captures() for each in traces]
    distinct = {id(x): x for each in captured for x in each}
    labels = {at: x for each in reversed(traces) for at, x in _labels(owner, each.run).items()}
    numbers, captures, known = dict[int, int](), list[Capture](), dict[object, int]()
    for at, x in distinct.items():
        capture = _capture(labels.get(at, "variable" if isinstance(x, Variable) else "constant"), x)
        is_new_each_time = len(traces) > 1 and capture.role == CONSTANT and at not in labels
        key = (capture.type, hashlib.sha256(capture.data.data).digest()) if is_new_each_time else at
        numbers[at] = known.setdefault(key, len(captures))
        captures += [capture] * (numbers[at] == len(captures))
    graphs = []
    for (run, old, _), own in zip(traces, captured, strict=True):
        arguments, shared = old.inputs[: len(run.trace.arguments)], [Value(x.type) for x in captures]
        with Graph(old.name, [*arguments, *shared]) as graph:
            graph.outputs = inline(old, [*arguments, *(shared[numbers[id(x)]] for x in own)])
        graphs.append(graph)
    names = _distinct((x.name.encode(errors="replace").decode() for x in captures), "__metadata__")
    return graphs, [x._replace(name=name) for x, name in zip(captures, names, strict=True)]


def _parameter_names(name: str, f: Callable[..., Any], count: int) -> list[str]:
    """The names of the first `count` parameters. The items of `*args` are args_0, args_1 and so on."""
    try:
        signature = inspect.signature(f)
    except ValueError:
        return [f"args_{at}" for at in range(count)]
    try:
        bound = signature.bind(*range(count))
    except TypeError as error:
        raise TypeError(
            f"save_function needs a spec for each parameter of {name}{signature} that has no default, or an "
            f"input_signature: {error} (at {user_location()})"
        ) from None
    names = []
    for key, given in bound.arguments.items():
        names += [f"{key}_{at}" for at in range(len(given))] if isinstance(given, tuple) else [key]
    return _distinct(names)


def _example(x: Any) -> Any:
    """A stand-in for an example, so that a trace cannot take it for a capture, or for another argument."""
    if isinstance(x, Variable):
        return Variable(x)
    if isinstance(x, Array):
        return TensorSpec(x.shape, x.dtype)
    return x.copy("K") if isinstance(x, np.ndarray) else x


def _trace(
    f: Callable[..., Any],
    name: str,
    examples: dict[str, Any],
    sizes_for: Callable[[Sequence[Any]], Any] | None,
) -> tuple[Run, Any]:
    """Trace a call. Returns the run, whose trace has the graph and the captures, and the result as JSON."""
    signature = inspect.Signature([_Parameter(key, _Parameter.POSITIONAL_ONLY) for key in examples])
    call = BoundCall(signature, list(examples.values()), {}, Passing())
    converter, sizes = _Flattening(f, name), sizes_for and functools.partial(sizes_for, call.leaves)
    if (run := run_body(f, name, call, (), converter, sizes)).trace.created:
        run.keep_lazy_state()
        run = run_body(f, name, call, (), converter := _Flattening(f, name), sizes)
    _refuse_stores(name, run)
    return run, converter.results


class _Flattening(Converter):
    """Makes the outermost call of `f` return its tensors as a flat tuple, and keeps the tree as `results`.

    A wrapper of agog's around `f` would hide from the observer what `f` is, and so some of its stores.
    """

    def __init__(self, f: Callable[..., Any], name: str) -> None:
        super().__init__(is_enabled=True, may_start_again=True)
        self._outermost, self._outermost_name, self._is_inside = f, name, False
        self.results: Any = None

    def converted(self, function: Any) -> Any:
        call = super().converted(function)
        if function is not self._outermost or self._is_inside:
            return call

        def flattening(*args: Any) -> tuple[Array, ...]:
            self._is_inside = True
            try:
                outputs, self.results = _flattened(self._outermost_name, call(*args))
            finally:
                self._is_inside = False
            return outputs

        return flattening


def _flattened(name: str, result: Any) -> tuple[tuple[Array, ...], Any]:
    """The tensors of a result, and its tree as JSON. A Variable or an array is returned as a tensor."""
    outputs = []

    def take(x: Any, path: str) -> bool:
        if isinstance(x, Padded):
            cure = "Return a tensor of the greatest length, and the length beside it"
            raise refusal(name, f"has a result whose size depends on data: {path}", user_location(), cure)
        if isinstance(x, str) and "<traced>" in x:
            cure = "Return the tensor, and format it outside"
            raise refusal(name, f"makes text from a traced value: {path}", user_location(), cure)
        if isinstance(x, Array):  # It may stand for a Python number, such as float(x), with more digits.
            exact = context.trace.numbers and context.trace.numbers.exact(x)
            outputs.append(same_value(x if exact is None else exact))
        elif is_array_data(x) or is_stand_in(x):
            outputs.append(same_value(asarray(x)))
        else:
            return False
        return True

    try:
        encoded = trees.encode(result, "result", take)
    except RecursionError:
        raise tree.too_deep(result, f"the result of {name}") from None
    return tuple(outputs), encoded


def _refuse_stores(name: str, run: Run) -> None:
    cure = "Keep that state in an ag.Variable, or return it"
    for store in run.footprint.stores:
        raise refusal(name, f"stores to {store.path}, which is Python's state", store.location, cure)
    for argument in sorted(run.written):
        raise refusal(name, f"changes its argument {argument}", user_location(), cure)
    for output, at in run.replay.in_place:
        op, is_argument = run.trace.graph.outputs[output].op, at < len(run.trace.arguments)
        problem = f"writes to a NumPy array that {'is an argument' if is_argument else 'it captures'}"
        location = user_location() if op is None else op.location
        raise refusal(name, problem, location, "Write to a copy, and return that")


def _refuse_written_arguments(graph: Graph, count: int) -> None:
    arguments = set(graph.inputs[:count])
    for op in (op for op in graph.ops if op.primitive is ops.assign and op.operands[0] in arguments):
        cure = "Capture the Variable, so that it is saved too, or return its new value"
        raise refusal(graph.name, "writes a Variable that is an argument", op.location, cure)


def _labels(owner: Any, run: Run) -> dict[int, str]:
    """The names of captures, by id: those in a saved module's `state_dict`, or else the code's own."""
    labels = {at: source.path.removeprefix("self.") for at, source in run.footprint.known.items()}
    labels |= {id(x): x.name for x in run.trace.captures() if isinstance(x, Variable) and x.name}
    if isinstance(owner, Module):
        labels |= {id(x): key for key, x in (*owner.named_parameters(), *owner.named_buffers())}
    return labels


def _distinct(names: Iterable[str], *reserved: str) -> list[str]:
    """The names, with a number after each that an earlier one has."""
    taken, repeats = dict.fromkeys(reserved), dict[str, int]()
    for name in names:
        unique = name
        while unique in taken:
            repeats[name] = repeats.get(name, 0) + 1
            unique = f"{name}_{repeats[name]}"
        taken[unique] = None
    return list(taken)[len(reserved) :]


def _capture(name: str, x: Any) -> Capture:
    if x is random._stream:
        return Capture(name, STREAM, x._spec.type, np.empty(0, np.uint8))
    role = (PARAMETER if x.trainable else BUFFER) if isinstance(x, Variable) else CONSTANT
    tensor = x if isinstance(x, Array) else from_numpy(x)
    elements = np.ascontiguousarray(tensor._read("ag.save_function", to_stored))
    return Capture(name, role, tensor._spec.type, elements.reshape(-1).view(np.uint8))
