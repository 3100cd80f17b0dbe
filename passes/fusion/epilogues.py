"""Epilogue fusion: joins a matmul with the elementwise nest that first uses it.

The target then runs that nest on each tile of the result while the tile is still in the cache.
"""

from __future__ import annotations

from agog.ir import kernel, ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.kernel import Nest
from agog.passes.rewriting import Renaming


def attach_epilogues(graph: Graph) -> Graph:
    """Fuse each matmul with the elementwise nest that first uses it.

    Before:

        func (%0: tensor<4x4xf32>) {
          %1 = ag.matmul %0, %0 : tensor<4x4xf32>
          %2 = kernel.generic %1 {nest = {sizes = [4, 4], inner = null,
              reads = [[0, 1]], writes = [[0, 1]]}} : tensor<4x4xf32>
            region (%3: tensor<f32>) {
              %4 = ag.tanh %3 : tensor<f32>
              return %4
            }
          return %2
        }

    After:

        func (%0: tensor<4x4xf32>) {
          %1 = kernel.matmul %0, %0 {nest = {sizes = [4, 4], inner = null,
              reads = [[0, 1]], writes = [[0, 1]]}} : tensor<4x4xf32>
            region (%2: tensor<f32>) {
              %3 = ag.tanh %2 : tensor<f32>
              return %3
            }
          return %1
        }
    """
    products = [op.result for op in graph.ops if op.primitive is ops.matmul]
    users: dict[Value, list[Operation | None]] = {product: [] for product in products}  # None is the caller
    if not users:
        return graph
    for user, operands in (*((op, op.operands) for op in graph.ops), (None, graph.outputs)):
        for operand in operands:
            if operand in users:
                users[operand].append(user)
    heads: dict[Operation, Value] = {}
    for product, using in users.items():
        if using and (first := using[0]) and _is_epilogue(first, product):
            heads.setdefault(first, product)

    moved = {product.op for product in heads.values()}
    renamed = Renaming()
    with Graph(graph.name, graph.inputs) as result:
        for op in graph.ops:
            if op in heads:
                product = heads[op]
                keep = [product] if len(users[product]) > 1 else []
                fused = _attach(product, op, bool(keep), renamed)
                renamed.replace((*op.results, *keep), fused.results)
            elif op not in moved:
                renamed.keep(op)
    result.outputs = list(renamed.of(graph.outputs))
    return result


def _is_epilogue(op: Operation, product: Value) -> bool:
    if op.primitive is not kernel.generic or op.has_effect or product.shape[-1] == 1:
        return False
    nest: Nest = op.attrs["nest"]
    reads = [axes for x, axes in zip(op.operands, nest.reads, strict=True) if x is product]
    moving = [axis for axis in reads[0] if axis is not None]
    return nest.inner is None and len(reads) == 1 and moving == list(range(len(nest.sizes)))


def _attach(product: Value, epilogue: Operation, keep_product: bool, renamed: Renaming) -> Operation:
    assert product.op is not None
    nest, body = epilogue.attrs["nest"], epilogue.attrs["body"]
    at = epilogue.operands.index(product)
    rest = [index for index in range(len(epilogue.operands)) if index != at]
    reordered = Graph("", [body.inputs[index] for index in (at, *rest)])
    nest = nest._replace(
        reads=tuple([nest.reads[index] for index in (at, *rest)]),
        writes=nest.writes + (nest.reads[at],) * keep_product,
    )
    operands = [*product.op.operands, *(epilogue.operands[index] for index in rest)]
    body = reordered.with_ops(body.ops, body.outputs + [body.inputs[at]] * keep_product)
    fused = kernel.matmul.emit(*renamed.of(operands), nest=nest, body=body)
    fused.location = product.op.location
    return fused
