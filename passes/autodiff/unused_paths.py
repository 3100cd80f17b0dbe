"""Keeps a value that the running path never uses from putting NaN in a gradient.

    root = sqrt(x)
    y = root if x > 0 else 0

At 0, an eager tape never visits `root`. A compiled branch or loop gives it a zero cotangent, and zero times
its infinite derivative is NaN. So around such ops, a zero cotangent gives zero wherever it would give NaN.

An op whose result goes only to branches, or to a variable that the next iteration overwrites, always gets
that guard, since any op passes on a NaN in its operands. Other ops get it only if they can make an infinity.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable, Sequence

from agog.ir import ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind

# Finite operands can give these an infinite or NaN result or derivative.
_SINGULAR = {
    *(ops.sqrt, ops.divide, ops.power, ops.exp, ops.exp2, ops.expm1, ops.log, ops.log1p, ops.log2),
    *(ops.log10, ops.asin, ops.acos, ops.acosh, ops.atanh, ops.atan2, ops.lgamma),
}
_DEPTH = 3  # how many ops back from a factor to look for a singular one


class Paths(enum.Enum):
    """What control flow there is around a graph that is differentiated."""

    ONE = enum.auto()  # There is none.
    SEVERAL = enum.auto()  # The graph is a region, or has control flow.
    UNSEEN = enum.auto()  # It is an entry of a tape that has control flow. Any input may be infinite.
    UNSURE = enum.auto()  # It is such an entry, or a branch, and any of its outputs may go unused.


def has_branch(graph: Graph) -> bool:
    return any(map(_chooses, ops.all_ops(graph)))


def _chooses(op: Operation) -> bool:
    """Whether the op is a branch. A select of float scalars counts, since Python's `min` and `max` become
    those in a loop."""
    is_extreme = op.primitive is ops.select and not op.result.shape and op.result.dtype.is_inexact
    return is_extreme or op.primitive is ops.cond


def perhaps_unused(graph: Graph, used: Iterable[Value], with_loops: bool = False) -> set[Operation]:
    """The ops that a gradient of the `used` values reaches only through a branch, if at all.

    `with_loops` counts a loop that may run no step as a branch.
    """
    sure, found = set(used), set[Operation]()
    for op in reversed(graph.ops):
        if sure.isdisjoint(op.results):
            found.add(op)
        elif not (_chooses(op) or any(map(has_branch, op.regions)) or (with_loops and _may_skip(op))):
            sure.update(x for x in op.operands if x.dtype.is_inexact)
    return found


def _may_skip(op: Operation) -> bool:
    if op.primitive is ops.for_loop:
        return any(ops.constant_value(x) is None for x in ops.bounds_of(op))
    return op.primitive is ops.while_loop


def reads_values(op: Operation, rule: Sequence[Operation]) -> bool:
    """Whether these ops of its gradient rule could find a NaN in the op's operands or results."""
    own = {x for x in (*op.operands, *op.results) if x.dtype.is_inexact and not x.made_by(ops.constant)}
    return op.primitive is ops.custom_gradient or any(not own.isdisjoint(each.operands) for each in rule)


def zero_if_unused(op: Operation, arriving: Sequence[Value | None], gradient: Value) -> Value:
    """The gradient of an operand of any op, with no NaN where only zeros have arrived."""
    given = [x for x in arriving if x is not None and x.type.size]
    if not given or any(x.dtype.is_complex for x in (*given, gradient)):
        return gradient
    if op.primitive.kind is Kind.ELEMENTWISE and given[0].shape == gradient.shape:
        return _without_nan(gradient, ops.equal(given[0], 0.0))
    sizes = (
        ops.reduce_sum(ops.absolute(x), axes=tuple(range(len(x.shape)))) if x.shape else x for x in given
    )
    is_unused = functools.reduce(ops.bitwise_and, [ops.equal(x, 0.0) for x in sizes])
    return _without_nan(gradient, ops.spread(is_unused, gradient.shape, tuple(range(len(gradient.shape)))))


def guarded_against_nan(op: Operation, at: int, arriving: Value, gradient: Value, paths: Paths) -> Value:
    """The `gradient` of operand `at`, with 0 for NaN where `arriving` is 0, if the op's derivative may be
    infinite."""
    if op.primitive is ops.multiply:
        may_be_nan = paths is Paths.UNSEEN or _may_be_infinite(op.operands[1 - at], _DEPTH)
    else:
        may_be_nan = _may_be_infinite(op.results[0], 1)
    if not may_be_nan or gradient.type != arriving.type or gradient.dtype.is_complex:
        return gradient
    return _without_nan(gradient, ops.equal(arriving, 0.0))


def _without_nan(gradient: Value, is_unused: Value) -> Value:
    return ops.select(ops.bitwise_and(is_unused, ops.not_equal(gradient, gradient)), 0.0, gradient)


def _may_be_infinite(x: Value, depth: int) -> bool:
    if (op := x.op) is None or op.primitive.kind not in (Kind.ELEMENTWISE, Kind.VIEW):
        return False
    if op.primitive in _SINGULAR:
        return op.primitive is not ops.divide or not op.operands[1].made_by(ops.constant)
    return depth > 1 and any(_may_be_infinite(each, depth - 1) for each in op.operands)
