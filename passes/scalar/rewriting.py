"""Builders for the `scalar` dialect, and the rewrite driver of its passes.

Its regions may use outer values, so they need no closure conversion, and one renaming serves a whole graph.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from agog.ir import ops, scalar
from agog.ir.graph import Graph, Operation, Value, cursor
from agog.passes.control_builders import Build, Values, region, types_of
from agog.passes.rewriting import Renaming


def emit_for(
    lower: Value, upper: Value, step: Callable[[Value, Values], Values], state: Values, reverse: bool = False
) -> Values:
    body = region([ops.INDEX, *types_of(state)], lambda inputs: step(inputs[0], inputs[1:]))
    return scalar.for_loop.emit(lower, upper, *state, reverse=reverse, body=body).results


def emit_while(flag: Value, step: Build, state: Values) -> Values:
    """`step` gives the next flag, and then the next state."""
    return scalar.while_loop.emit(flag, *state, body=region(types_of(state), step)).results


def emit_if(flag: Value, if_true: Callable[[], Values], if_false: Callable[[], Values]) -> Values:
    first, second = region([], lambda _: if_true()), region([], lambda _: if_false())
    return scalar.branch.emit(flag, if_true=first, if_false=second).results


def shuffled(x: Value, *others: Value, lanes: tuple[int, ...] | range) -> Value:
    return scalar.shuffle(x, *others, lanes=tuple(lanes))


def splat(x: Value, lanes: int) -> Value:
    """A scalar in each of so many lanes. A vector that has them is left as it is."""
    return x if x.type.size == lanes else shuffled(x, lanes=(0,) * lanes)


def is_loop(op: Operation) -> bool:
    return op.primitive in (scalar.for_loop, scalar.while_loop)


def inner_ops(op: Operation) -> Iterator[Operation]:
    """The operations in its regions, at any depth."""
    for each in op.regions:
        yield from ops.all_ops(each)


class Rewriter:
    """Copies a graph in one forward sweep. A subclass overrides `visit` to emit something else for an op."""

    def __init__(self) -> None:
        self.renamed = Renaming()

    def run(self, graph: Graph) -> Graph:
        with Graph(graph.name, graph.inputs) as result:
            result.outputs = list(self.inline(graph, graph.inputs))
        return result

    def inline(self, graph: Graph, arguments: Values) -> Values:
        """Emit the rewritten ops of a region, and return its outputs."""
        renamed, outer = self.renamed, cursor.location
        renamed.replace(graph.inputs, arguments)
        for op in graph.ops:
            cursor.location = op.location
            renamed.replace(op.results, self.visit(op, renamed.of(op.operands)))
        cursor.location = outer
        return renamed.of(graph.outputs)

    def visit(self, op: Operation, operands: Values) -> Values:
        """Emit what replaces `op`, whose operands have become these, and return its results."""
        copy = op.copy(tuple(operands))
        if not op.primitive.is_isolated:
            copy.attrs = {
                name: self._rewritten(x) if isinstance(x, Graph) else x for name, x in op.attrs.items()
            }
        cursor.append(copy)
        return copy.results

    def _rewritten(self, graph: Graph) -> Graph:
        return region(types_of(graph.inputs), lambda inputs: self.inline(graph, inputs))
