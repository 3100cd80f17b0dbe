"""Ties the tensors that a transform passes to a function to the Variables that they are the values of.

`grad(f)(model.parameters())` gives `f` tensors, so that it cannot change the model by accident. But `f` may
ignore them and call the model, so its reads of the Variables count in the gradient too.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from agog.frontend import tree
from agog.frontend.errors import TraceError
from agog.frontend.gradients.residuals import Interposer
from agog.frontend.staging.captures.notes import converted
from agog.frontend.tensor import Array, Tensor
from agog.frontend.variable import Variable
from agog.ir import Graph
from agog.runtime.context import context
from agog.runtime.locations import user_location

# While a transform runs its function: for each such tensor, by id(), its `_id` and its Variable.
_values: dict[int, tuple[int, Variable]] = {}


class Parameter(NamedTuple):
    """A Variable to differentiate by.

    If it `is_lone`, it is a whole argument, as in `grad(f)(v)`. That asks for the derivative of `f` at the
    value of `v`, so the other reads of `v` count only if the result does not depend on the argument.
    """

    variable: Variable
    is_lone: bool


def _variable_of(x: object) -> Variable | None:
    if isinstance(x, Variable):
        return x if x.dtype.is_inexact else None
    tensor_id, variable = _values.get(id(x), (0, None))
    return variable if isinstance(x, Array) and x._id == tensor_id else None  # `x[i] = v` changes its `_id`.


def parameters_in(args: Sequence[Any], chosen: Collection[int]) -> dict[int, Parameter]:
    """The parameters in the `chosen` arguments, by their positions among the leaves of those.

    A Variable counts only once, and not at all if another argument holds it, where it is a constant.
    """
    found = [(x, args[number]) for number in chosen for x in tree.leaves(args[number])]
    if not _values and not any(isinstance(x, Variable) for x, _ in found):
        return {}
    others = [x for number, x in enumerate(args) if number not in chosen]
    seen, parameters = {id(_variable_of(x)) for x in tree.leaves(others)}, {}
    for at, (x, argument) in enumerate(found):
        if (variable := _variable_of(x)) is not None and id(variable) not in seen:
            seen.add(id(variable))
            parameters[at] = Parameter(variable, is_lone=x is argument)
    return parameters


@contextlib.contextmanager
def standing_for(leaves: Sequence[Tensor], parameters: Mapping[int, Parameter]) -> Iterator[None]:
    """In the `with` block, an inner transform that is given one of these tensors finds its Variable."""
    added = {id(leaves[at]): (leaves[at]._id, parameter.variable) for at, parameter in parameters.items()}
    _values.update(added)
    try:
        yield
    finally:
        for key in added:
            del _values[key]


class _UncountedReads(Interposer):
    """Refuses the ops that use these Variables, which it knows by their `_id`."""

    def __init__(self, variables: set[int]) -> None:
        self._variables = variables

    def call(self, graph: Graph, leaves: list[Any], written: Sequence[int]) -> list[Any]:
        if any(isinstance(x, Variable) and x._id in self._variables for x in leaves):
            raise TraceError(
                "this reads a Variable whose value an outer transform passed through a staged function to an "
                f"inner one, where the read would not count in the gradient (at {user_location()}). Put "
                "ag.function around the outer transform, or compute from the argument"
            )
        return super().call(graph, leaves, written)


def refusing_uncounted_reads(f: Callable[..., Any], arguments: Sequence[Any]) -> Callable[..., Any]:
    """`f`, guarded against what `grad(function(grad(f)))(parameters)` would lose.

    The trace of a staged function serves any tensors of the same types. So it cannot depend on the Variables
    that its arguments stand for, and the reads of those could not count in a gradient by these `arguments`.
    """
    if not _values or context.trace is None:
        return f
    trace = context.trace.outermost
    inside = {id(x) for each in arguments for x in tree.leaves(each) if x is not each}
    passed = (source for x, source in zip(trace.arguments, trace.sources, strict=False) if id(x) in inside)
    variables = {variable._id for x in passed if (variable := _variable_of(x)) is not None}

    @functools.wraps(f, updated=())
    def guarded(*args: Any, **kwargs: Any) -> Any:
        with _UncountedReads(variables).installed():
            return converted(f)(*args, **kwargs)

    return guarded if variables else f
