"""Removes a `select` whose second choice can never reach an output.

Batching makes these. In a loop under a mask, members that are done borrow the inputs of one that is not, so
that they put no NaN in a gradient. Once the transforms are over, that is wasted work.
"""

from __future__ import annotations

from agog.ir import ops
from agog.ir.graph import Graph, Value
from agog.ir.primitive import Kind
from agog.passes.rewriting import rewrite_graph


def drop_hidden_selects(graph: Graph) -> Graph:
    """Replace `select(mask, x, y)` by `x`, where it is only ever used under the same mask.

    Before:

        func (%0: tensor<4xi1>, %1: tensor<4xf32>, %2: tensor<4xf32>) {
          %3 = ag.select %0, %1, %2 : tensor<4xf32>
          %4 = ag.exp %3 : tensor<4xf32>
          %5 = ag.select %0, %4, %1 : tensor<4xf32>
          return %5
        }

    After this pass and `dce`:

        func (%0: tensor<4xi1>, %1: tensor<4xf32>, %2: tensor<4xf32>) {
          %3 = ag.exp %1 : tensor<4xf32>
          %4 = ag.select %0, %3, %1 : tensor<4xf32>
          return %4
        }
    """
    if sum(op.primitive is ops.select for op in graph.ops) < 2:
        return graph
    # For each value, the mask of the elements that are needed. None stands for all of them.
    needed: dict[Value, Value | None] = dict.fromkeys(graph.outputs)
    hidden = []
    for op in reversed(graph.ops):
        is_plain = op.primitive.kind is Kind.ELEMENTWISE and not op.has_effect
        masks = [needed.get(op.result) if is_plain else None] * len(op.operands)
        hidden.append(op.primitive is ops.select and masks[0] is op.operands[0])
        if op.primitive is ops.select and masks[0] is None:
            masks[1] = op.operands[0]
        for x, mask in zip(op.operands, masks, strict=True):
            needed[x] = mask if needed.get(x, mask) is mask else None
    return rewrite_graph(graph, lambda op: op.operands[1] if hidden.pop() else None) if any(hidden) else graph
