"""Passes symbolic sizes from a forward program to its pullbacks, which find them in their inputs' shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from agog.frontend.sizes.programs import SymbolicProgram
from agog.ir import Graph, TensorType, Value, ops
from agog.ir.dtypes import boolean
from agog.ir.sizes import Symbols, example_of
from agog.ir.sizes.substitution import Substitution, map_sizes, needed_for, sizes_in
from agog.passes.autodiff.reverse import Backward, Differentiation


class SizedGradients:
    """The `forward` graph and the `saved` values of a differentiation, with a *carrier* if one is needed.

    A carrier is a saved tensor with no elements, whose shape has the symbols that a pullback could not find
    otherwise. The pullback of `x.sum()`, for one, needs the length of `x`, but has no input of that length.
    """

    def __init__(self, differentiation: Differentiation, watched: Sequence[int], symbols: Symbols) -> None:
        self._source, self._watched, self._symbols = differentiation.source, watched, symbols
        self._count, forward = len(differentiation.saved), differentiation.forward
        gradients = [set(map(id, forward.outputs[at].shape)) for at in differentiation.differentiable]
        known = set.intersection(*gradients) | {id(size) for x in differentiation.saved for size in x.shape}
        missing: list[Any] = [
            x for x in needed_for(sizes_in(forward)) if x.name == "input" and id(x) not in known
        ]
        with Graph() as extra:
            self._carriers = (
                [ops.constant(type=TensorType(boolean, (0, *missing)), value=0)] if missing else []
            )
        self.forward = forward.with_ops([*forward.ops, *extra.ops], [*forward.outputs, *self._carriers])
        self.saved = [*differentiation.saved, *self._carriers]

    def program(
        self, derive: Callable[[Differentiation], Backward], graph: Graph, *args: Any, **options: Any
    ) -> SymbolicProgram:
        """The pullback with this graph. Deriving it may have added guards that the forward pass lacks."""

        def otherwise(sizes: Substitution) -> Graph:
            symbols = Symbols()
            symbols.has_equations = self._symbols.has_equations
            renamed = Substitution(self._symbols, {at: symbols.new(int(x)) for at, x in sizes.values.items()})
            again = derive(Differentiation(renamed.apply(self._source), self._watched)).graph
            fixed: Graph = map_sizes(self._with_carriers(again, renamed), example_of)
            assert [x.type for x in fixed.inputs] == [sizes.apply(x.type) for x in graph.inputs]
            return fixed

        graph = self._with_carriers(graph, lambda size: size)
        return SymbolicProgram(graph, *args, symbols=self._symbols, otherwise=otherwise, **options)

    def _with_carriers(self, graph: Graph, convert: Callable[[Any], Any]) -> Graph:
        graph.inputs[self._count : self._count] = [Value(map_sizes(x.type, convert)) for x in self._carriers]
        return graph
