"""Layout assignment: chooses the order of a result's axes in memory.

An elementwise nest whose operands are all transposed gives a transposed result, as in NumPy, so that it reads
and writes contiguously. Everything else is row-major.
"""

from __future__ import annotations

from collections.abc import Sequence

from agog.ir import kernel, ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.types import Shape, TensorType, canonical_strides


def takes_any_order(graph: Graph) -> set[Value]:
    """The results of nests whose users all accept any strides."""
    results = {x for op in graph.ops if op.primitive is kernel.generic for x in op.results}
    return results.difference(*(op.operands for op in graph.ops if not op.primitive.accepts_any_strides))


def result_types(op: Operation, operands: Sequence[TensorType], unordered: set[Value]) -> list[TensorType]:
    """The buffers for the results of a nest, given those of its operands."""
    types = [x.type.dense() for x in op.results]
    order = _common_order(op, operands) if unordered.issuperset(op.results) else None
    if order is None:
        return types
    nest, strides, step = op.attrs["nest"], {}, 1
    for axis in order:
        strides[axis], step = step, step * nest.sizes[axis]
    return [
        x._replace(strides=canonical_strides(x.shape, tuple([strides.get(axis, 0) for axis in axes])))
        if x.size == step
        else x
        for x, axes in zip(types, nest.writes, strict=True)
    ]


def _common_order(op: Operation, operands: Sequence[TensorType]) -> Shape | None:
    """The loops of an elementwise nest from smallest stride to largest, if all its full-size
    operands agree on that."""
    nest, scalars = op.attrs["nest"], op.attrs["body"].ops
    if nest.inner is not None or len(nest.sizes) < 2 or all(x.primitive is ops.copy for x in scalars):
        return None  # A plain copy is how a tensor is made row-major.
    orders = set()
    for x, axes in zip(operands, nest.reads, strict=True):
        moves = {axis: abs(stride) for axis, stride in zip(axes, x.layout, strict=True) if stride}
        if len(moves) == len(nest.sizes) and kernel.INDEXED not in moves:
            orders.add(tuple(sorted(moves, key=lambda axis: (moves[axis], -axis))))
    return orders.pop() if len(orders) == 1 else None
