"""The rewrite driver that most passes share, and a few helpers for their rules.

The driver rebuilds a graph in one forward sweep, and offers each operation to a rule. It does not update the
values that custom gradient rules close over. To rewrite a graph that may still be differentiated, use
`optimize.inline.visited`.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from agog.ir import ops
from agog.ir.dtypes import DType
from agog.ir.graph import Graph, Operation, Value, cursor
from agog.ir.primitive import Kind
from agog.ir.types import TensorType

# Emits what should replace an operation and returns the new results, or returns None to keep it.
Rule: TypeAlias = Callable[[Operation], Value | Sequence[Value] | None]


class Renaming(dict[Value, Value]):
    """Maps values of the old graph to those of the new one, like MLIR's `IRMapping`. Unlisted
    values map to themselves."""

    def of(self, values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple([self.get(x, x) for x in values])

    def applied(self, op: Operation) -> Operation:
        """`op` on its renamed operands."""
        operands = self.of(op.operands)
        return op if operands == op.operands else op.copy(operands)

    def replace(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        self.update(zip(old, new, strict=True))

    def keep(self, op: Operation) -> None:
        """Append `op` to the new graph."""
        cursor.append(kept := self.applied(op))
        self.replace(op.results, kept.results)


def rewrite_graph(graph: Graph, rule: Rule) -> Graph:
    """Apply `rule` to each operation in order. The operands that it sees are already rewritten."""
    renamed = Renaming()
    with Graph(graph.name, graph.inputs) as result:
        for original in graph.ops:
            op = renamed.applied(original) if renamed else original
            cursor.location = op.location
            replacement = rule(op)
            if replacement is None:
                result.ops.append(op)
                replacement = op.results
            if replacement is not original.results:
                renamed.replace(
                    original.results, [replacement] if isinstance(replacement, Value) else replacement
                )
    result.outputs = list(renamed.of(graph.outputs))
    return result


def everywhere(apply: Callable[[Graph], Graph]) -> Callable[[Graph], Graph]:
    """Make a pass recursive: apply it to the regions of calls, branches and loops, innermost first, and
    then to the graph."""

    def in_regions(op: Operation) -> Sequence[Value] | None:
        if op.primitive.kind is not Kind.CONTROL:
            return None
        return ops.emit_like(op, op.operands, list(map(run, op.regions))).results

    @functools.wraps(apply)
    def run(graph: Graph) -> Graph:
        has_regions = any(op.primitive.kind is Kind.CONTROL for op in graph.ops)
        return apply(rewrite_graph(graph, in_regions) if has_regions else graph)

    return run


def use_counts(graph: Graph) -> Counter[Value]:
    """How many times each value is an operand or an output."""
    return Counter([*graph.outputs, *(x for op in graph.ops for x in op.operands)])


def converted(x: Value, dtype: DType) -> Value:
    """`x` in this dtype. It emits nothing if `x` has that already."""
    return x if x.dtype is dtype else ops.convert(x, dtype=dtype)


def zeros(type: TensorType) -> Value:
    return ops.constant(type=type, value=0)
