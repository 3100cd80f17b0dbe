"""Joins a matrix product with the elementwise nest that first uses it, which then runs on each tile of the
product while that is still in the cache."""

from __future__ import annotations

from agog.ir import kernel, ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.kernel import Nest


def attach_epilogues(graph: Graph) -> Graph:
    users: dict[Value, list[Operation | None]] = {
        op.result: [] for op in graph.ops if op.primitive is ops.matmul
    }
    if not users:
        return graph
    for user, operands in (*((op, op.operands) for op in graph.ops), (None, graph.outputs)):
        for operand in operands:
            if operand in users:
                users[operand].append(user)
    heads: dict[Operation, Value] = {}
    for product, using in users.items():
        first, *later = using or [None]
        if first is not None and first not in later and _is_epilogue(first, product):
            heads.setdefault(first, product)

    moved = {product.op for product in heads.values()}
    renamed: dict[Value, Value] = {}
    with Graph(graph.name, graph.inputs) as result:
        for op in graph.ops:
            if op in heads:
                product = heads[op]
                keep = [product] if len(users[product]) > 1 else []
                fused = _attach(product, op, bool(keep), renamed)
                renamed.update(zip((*op.results, *keep), fused.results, strict=True))
            elif op not in moved:
                result.ops.append(op.copy(tuple([renamed.get(x, x) for x in op.operands])))
                renamed.update(zip(op.results, result.ops[-1].results, strict=True))
    result.outputs = [renamed.get(x, x) for x in graph.outputs]
    return result


def _is_epilogue(op: Operation, product: Value) -> bool:
    if op.primitive is not kernel.generic or op.has_effect or product.shape[-1] == 1:
        return False
    nest: Nest = op.attrs["nest"]
    moving = [axis for axis in nest.reads[op.operands.index(product)] if axis is not None]
    return nest.inner is None and moving == list(range(len(nest.sizes)))


def _attach(
    product: Value, epilogue: Operation, keep_product: bool, renamed: dict[Value, Value]
) -> Operation:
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
    fused = kernel.product.emit(*(renamed.get(x, x) for x in operands), nest=nest, body=body)
    fused.location = product.op.location
    return fused
