"""Calls a staged function with no trace of its own: in another trace, or under `run_functions_eagerly`."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from agog.frontend import tree
from agog.frontend.control.bodies import Body
from agog.frontend.debugging.callbacks import as_input, fire
from agog.frontend.dispatch.arguments import is_array_data
from agog.frontend.dispatch.program import Program, as_tuple
from agog.frontend.dispatch.views import NumpyArguments
from agog.frontend.errors import TraceError
from agog.frontend.ops.creation import asarray
from agog.frontend.staging.captures.notes import converted, note_read
from agog.frontend.staging.signature import BoundCall
from agog.frontend.staging.user_passes import Passes, rewritten
from agog.frontend.tensor import Array
from agog.runtime.context import context
from agog.runtime.locations import user_location


def call_converted(name: str, function: Callable[..., Any], given: Any, new: Any) -> Any:
    """Call a function with `new`, the converted copy of the `given` `(args, kwargs)`. Refuse lost writes."""
    originals = set(map(id, (*given[0], *given[1].values())))
    copies = [x for x in (*new[0], *new[1].values()) if id(x) not in originals]
    before, structure = tree.flatten(copies)
    result = function(*new[0], **new[1])
    after, new_structure = tree.flatten(copies)
    if new_structure != structure or not all(map(operator.is_, before, after)):
        raise TraceError(
            f"{name} writes to an argument that was copied to convert its data to tensors, so the write "
            f"would be lost (at {user_location()}). Convert that data first, with ag.asarray"
        )
    return result


def call_as_python(
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    converts_numpy: bool,
) -> Any:
    """Call the body with tensors for other libraries' arrays, on the device where a staged call would run."""
    placed = (x._spec.device for x in tree.leaves((args, kwargs)) if isinstance(x, Array))
    device = None if context.trace else context.device or next(placed, None)

    marks = NumpyArguments()

    def is_data(x: Any) -> bool:
        is_numpy = isinstance(x, np.ndarray | np.generic)
        return not isinstance(x, Array) and is_array_data(x) and (converts_numpy or not is_numpy)

    def with_tensors(x: Any) -> Any:
        if not any(map(is_data, tree.leaves(x))):
            return x
        note_read(x)
        with context.scope({"is_muted": True}):
            return tree.map(lambda y: marks.mark(asarray(y, device=device), y) if is_data(y) else y, x)

    tensors = list(map(with_tensors, args)), {key: with_tensors(x) for key, x in kwargs.items()}
    return call_converted(name, converted(function), (args, kwargs), tensors)


def converting(is_enabled: bool) -> contextlib.AbstractContextManager[None]:
    """Apply a nested function's own `convert` option while its body runs."""
    converter = context.trace.converter
    return contextlib.nullcontext() if converter is None else converter.enabled(is_enabled)


def call_in_trace(name: str, run: Callable[[], Any], passes: Passes, bind: Callable[[], BoundCall]) -> Any:
    """Add a function's ops to the open trace. `run` runs its body, and `bind` is for op callbacks."""
    if passes or context.listeners:  # These see the function as a graph of its own.
        with context.scope({"name_scope": ""}):
            body = Body(name, run, (), runs="once")
        body.finish_once()
        graph = rewritten(body.graph, passes) if passes else body.graph
        program = Program(graph, (), as_tuple, is_staged=True, request=body.trace.request)
        result = body.results_once(program(body.captures))
    else:
        result = run()
    if not (listeners := context.listeners):
        return result
    leaves, structure = tree.flatten(result)
    with context.scope({"is_muted": True}):
        call, outputs = bind(), tuple([as_input(x) for x in leaves if isinstance(x, Array)])
        replaced = fire(listeners, name, tuple(map(as_input, call.leaves)), call.attrs(), outputs)
    if replaced is outputs:
        return result
    new = iter(replaced)
    return tree.unflatten(structure, (next(new) if isinstance(x, Array) else x for x in leaves))
