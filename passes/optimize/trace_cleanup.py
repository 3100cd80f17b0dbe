"""Small clean-ups that the tracer applies as each of the user's ops is recorded, to keep traced IR readable.

Promotion and broadcasting would make `x * 2.0` a constant, a cast, a reshape, a broadcast and a multiply.
With these it is a constant and a multiply.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from agog.ir import halves, ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind
from agog.ir.sizes import Size


def spread_constants(op: Operation, operands: Sequence[Value]) -> list[Value] | None:
    """A `visit` function for `inline` that folds a view or a cast of a constant into a constant."""
    if op.primitive is ops.iota and not op.result.shape:  # See `ops.broadcast_zero`.
        return [ops.index_constant(0)]
    is_cast = op.primitive is ops.convert
    if not (is_cast or op.primitive.kind is Kind.VIEW) or (number := ops.constant_value(operands[0])) is None:
        return None
    if is_cast and type(number) is not Size:
        assert ops.convert.reference is not None
        with np.errstate(all="ignore"):
            number = ops.convert.reference(halves.as_numbers(number, operands[0].dtype), **op.attrs).item()
        number = number.real if isinstance(number, complex) else number  # Constants lie on the real axis.
    return [ops.constant(type=op.result.type, value=number)]


def drop_unused(graph: Graph, first: int, results: Sequence[Value]) -> None:
    """Remove, in place, the operations from position `first` on that have no effect and that
    `results` do not need."""
    live, kept = set(results), []
    for op in reversed(graph.ops[first:]):
        if op.primitive is ops.custom_gradient:  # Its rule may read any of them.
            return
        if op.primitive is ops.external or not live.isdisjoint(op.results) or op.has_effect:
            live.update(op.operands)
            kept.append(op)
    graph.ops[first:] = kept[::-1]
