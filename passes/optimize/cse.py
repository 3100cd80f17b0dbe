"""Common subexpression elimination, by hashing each operation's primitive, operands and attributes."""

from __future__ import annotations

import struct
from collections.abc import Hashable

from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind
from agog.passes.rewriting import rewrite_graph


def eliminate_common_subexpressions(graph: Graph) -> Graph:
    """Compute equal operations on equal operands once.

    Effects are never merged, except for index checks.

    Before:

        func (%0: tensor<f32>) {
          %1 = ag.exp %0 : tensor<f32>
          %2 = ag.exp %0 : tensor<f32>
          %3 = ag.add %1, %2 : tensor<f32>
          return %3
        }

    After:

        func (%0: tensor<f32>) {
          %1 = ag.exp %0 : tensor<f32>
          %2 = ag.add %1, %1 : tensor<f32>
          return %2
        }
    """
    seen: dict[Hashable, Operation] = {}

    def reuse(op: Operation) -> tuple[Value, ...] | None:
        if op.has_effect and op.primitive.kind is not Kind.ELEMENTWISE:  # A check need pass only once.
            return None
        # Floats go by their bits: 0.0 equals -0.0, and NaN equals nothing.
        attrs = [(name, struct.pack("d", x) if isinstance(x, float) else x) for name, x in op.attrs.items()]
        first = seen.setdefault((op.primitive, op.operands, *attrs), op)
        return None if first is op else first.results

    return rewrite_graph(graph, reuse)
