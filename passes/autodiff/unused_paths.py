"""Keeps a value that the running path never uses from putting NaN in a gradient.

    root = sqrt(x)
    y = root if x > 0 else 0

At 0, an eager tape never visits `root`. A compiled branch or loop gives it a zero cotangent, and zero times
its infinite derivative is NaN. So around such ops, a zero cotangent gives zero wherever it would give NaN.
"""

from __future__ import annotations

import enum

from agog.ir import ops
from agog.ir.graph import Operation, Value
from agog.ir.primitive import Kind

# Finite operands can give these an infinite or NaN result or derivative.
_SINGULAR = {
    *(ops.sqrt, ops.divide, ops.power, ops.exp, ops.expm1, ops.log, ops.log1p, ops.log2, ops.log10),
    *(ops.asin, ops.acos, ops.acosh, ops.atanh, ops.atan2, ops.lgamma),
}
_DEPTH = 3  # how far back to look for one


class Paths(enum.Enum):
    """What control flow there is around a graph that is differentiated."""

    ONE = enum.auto()
    SEVERAL = enum.auto()  # It is a region, or has some.
    UNSEEN = enum.auto()  # It is one entry of a tape that has recorded some, so its inputs could be anything.


def without_leak(op: Operation, at: int, arriving: Value, gradient: Value, paths: Paths) -> Value:
    """The `gradient` that the cotangent `arriving` gives the operand with this number, mended."""
    if op.primitive is ops.multiply:
        may_leak = paths is Paths.UNSEEN or _may_be_infinite(op.operands[1 - at], _DEPTH)
    else:
        may_leak = _may_be_infinite(op.results[0], 1)
    if not may_leak or gradient.type != arriving.type or gradient.dtype.is_complex:
        return gradient
    is_leak = ops.bitwise_and(ops.equal(arriving, 0.0), ops.not_equal(gradient, gradient))
    return ops.select(is_leak, 0.0, gradient)


def _may_be_infinite(x: Value, depth: int) -> bool:
    if (op := x.op) is None or op.primitive.kind not in (Kind.ELEMENTWISE, Kind.VIEW):
        return False
    if op.primitive in _SINGULAR:
        return op.primitive is not ops.divide or not op.operands[1].made_by(ops.constant)
    return depth > 1 and any(_may_be_infinite(each, depth - 1) for each in op.operands)
