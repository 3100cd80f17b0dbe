"""`ag.from_ir`: makes a callable from a graph that was parsed, edited or built by hand."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from agog.frontend.dispatch.program import Program, as_tuple
from agog.frontend.ops.creation import asarray
from agog.frontend.tensor import Array
from agog.frontend.variable import Variable
from agog.ir import Graph, TensorType, ops, parse
from agog.ir.errors import IRError
from agog.ir.sizes.substitution import sizes_in
from agog.passes.analysis.effects import final_values
from agog.passes.optimize.inline import inline_calls
from agog.runtime.callee import Callee
from agog.runtime.context import context
from agog.runtime.devices.device import ANYWHERE
from agog.runtime.locations import user_location


class GraphFunction(Callee):
    """What `ag.from_ir` returns. It takes a tensor for each input of its `graph`, by position."""

    def __init__(self, graph: Graph) -> None:
        from agog.passes.validate_input import validate_input

        super().__init__()
        validate_input(graph)
        if sizes_in(graph):
            raise IRError(
                f"@{graph.name} has symbolic sizes, which from_ir does not take. Trace it for fixed sizes, "
                "or run its file with ag.load_function"
            )
        for op in ops.all_ops(graph):
            if op.primitive is ops.host_call and op.attrs["function"].is_lost:
                raise IRError(
                    f"{op.location}: ag.host_call stands for Python code, which IR text does not hold. "
                    "Delete that line, or pass the graph itself"
                )
        self.graph, self._name = graph, graph.name or "the graph"
        self._written = list(final_values(inline_calls(graph)))
        own = graph.with_ops(list(graph.ops))  # The caller may go on editing theirs.
        self._program = Program(own, (), None if len(graph.outputs) == 1 else as_tuple, is_staged=True)

    def __repr__(self) -> str:
        return f"<agog function {self._name}, from IR>"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_ir, (str(self.graph),)

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        """The slow path, for arguments that the dispatch cache lacks: check them, and run the graph."""
        types = [x.type for x in self._program.graph.inputs]
        if kwargs or len(args) != len(types):
            raise TypeError(
                f"{self._name} takes {len(types)} tensors by position ({', '.join(map(str, types))}), but "
                f"got {len(args) + len(kwargs)} arguments (at {user_location()}). A traced graph takes the "
                "tensors among the arguments, and then the `captures` of its concrete function"
            )
        with context.scope({"is_muted": True}):  # Op callbacks must not see these conversions.
            leaves = list(map(self._leaf, range(len(args)), args, types))
        for at in self._written:
            if not isinstance(args[at], Variable) or sum(x is args[at] for x in args) > 1:
                raise TypeError(
                    f"{self._name} writes its input {at}, so that must be an ag.Variable, passed only once "
                    f"(at {user_location()})"
                )
        if context.listeners:
            return self._program.call_with_callbacks(context.listeners, leaves, ())
        is_plain = all(isinstance(x, Array) for x in args)
        return self._program(leaves, functools.partial(self._remember, args, kwargs) if is_plain else None)

    def _leaf(self, at: int, x: Any, type: TensorType) -> Array:
        """Argument number `at` as a tensor of this type. Only Python numbers and lists are cast to it."""
        leaf = x if isinstance(x, Array) else asarray(x, device=ANYWHERE)
        is_python = not isinstance(x, Array | np.ndarray | np.generic)
        if is_python and (type.dtype.is_inexact or leaf.dtype.kind == type.dtype.kind.replace("u", "i")):
            leaf = asarray(x, type.dtype, device=ANYWHERE)
        if leaf._spec.type != type:
            raise TypeError(
                f"input {at} of {self._name} is {type}, not {leaf._spec.type} (at {user_location()})"
            )
        return leaf


def from_ir(graph_or_text: Graph | str | bytes) -> GraphFunction:
    """Compile a graph of the `ag` dialect, or its text, into a function.

    The function takes a tensor for each input, and a Variable for each input that the graph writes. It
    returns the only output, or a tuple if there are several. It composes with gradients and staging.

    Raises:
        IRError: If the text cannot be parsed, or the graph is not valid or has symbolic sizes.

    Example:
        >>> text = ag.function(lambda x: x * 2).trace(ag.TensorSpec([2])).ir("traced")
        >>> ag.from_ir(text)(ag.ones(2))
        Tensor([2., 2.], dtype=float32)
    """
    return GraphFunction(graph_or_text if isinstance(graph_or_text, Graph) else parse(graph_or_text))
