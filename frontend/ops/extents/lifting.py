"""Runs an op's own body on padded tensors, and follows the extents through the primitives that it emits.

That is right for a body that never uses the size of an axis as a number, as softmax does not and mean does.
Each reduction gets a mask that fills the padding with its identity. An ordinary tensor that meets a padded
one is masked too, so that its gradient gets nothing from the padding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from agog.frontend.dispatch.padded import Extent, Padded, refusal
from agog.frontend.ops.extents import sizes
from agog.frontend.ops.extents.sizes import masked
from agog.frontend.ops.promotion import require_zero
from agog.frontend.tracing import traced, value_of
from agog.ir import Operation, Value, ops
from agog.ir.primitive import Kind
from agog.passes.control_builders import closed
from agog.passes.optimize.inline import inline
from agog.passes.optimize.upcast import upcast_op_body
from agog.runtime.context import context

Extents: TypeAlias = dict[int, Extent]


def lifted(body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`body(*args, **kwargs)`, which returns one tensor. Axes that meet in it must have the same extents."""
    lifter = _Lifter()

    def opened(x: Any) -> Any:
        if not isinstance(x, Padded):
            return x
        lifter.extents[value := sizes.operand(x)] = x.extents
        return traced(value)

    given, named = list(map(opened, args)), {name: opened(x) for name, x in kwargs.items()}
    (graph,), free = closed([], lambda _: [value_of(body(*given, **named))])
    (output,) = inline(upcast_op_body(graph), free, visit=lifter.visit)
    found = lifter.extents.get(output, {})
    return sizes.result(output, [found.get(axis, size) for axis, size in enumerate(output.shape)])


def elementwise(body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """As `lifted`, for a body that broadcasts its operands. Any other argument must have no shape."""
    operands, common = sizes.broadcast([*args, *kwargs.values()])
    found = lifted(body, *operands[: len(args)], **dict(zip(kwargs, operands[len(args) :], strict=True)))
    return sizes.result(value_of(sizes.padded_of(found)), common)


class _Lifter:
    def __init__(self) -> None:
        self.extents: dict[Value, Extents] = {}

    def visit(self, op: Operation, operands: Sequence[Value]) -> Sequence[Value] | None:
        known = [self.extents.get(x, {}) for x in operands]
        if not any(known):
            return None
        value, self.extents[value] = self._emit(op, operands, known)
        return [value]

    def _emit(self, op: Operation, operands: Sequence[Value], known: list[Extents]) -> tuple[Value, Extents]:
        primitive, first = op.primitive, known[0]
        if primitive is ops.check_index:
            return _checked(op, operands[0], first), first
        if primitive.kind is Kind.ELEMENTWISE:
            common = {axis: extent for each in known for axis, extent in each.items()}
            pairs = zip(operands, known, strict=True)
            given = [masked(x, common) if _needs_mask(x, own, common) else x for x, own in pairs]
            return primitive(*given, **op.attrs), common
        if isinstance(primitive, ops.Reduction):
            kept = [axis for axis in range(len(operands[0].shape)) if axis not in op.attrs["axes"]]
            left = {at: first[axis] for at, axis in enumerate(kept) if axis in first}
            return masked(_reduced(primitive, operands[0], first, op.attrs["axes"]), left), left
        if primitive is ops.matmul:
            return _product(operands[0], operands[1], first, known[1])
        if primitive in (ops.cumulative_sum, ops.cumulative_prod):
            return masked(primitive(masked(operands[0], first), **op.attrs), first), first
        if primitive is ops.gather and not first:
            common = {axis: extent for each in known for axis, extent in each.items()}
            return masked(ops.gather(operands[0], *(masked(x, common) for x in operands[1:])), common), common
        if isinstance(primitive, ops.View) and (axes := primitive.follow(operands[0].type, **op.attrs)):
            moved = {new: first[old] for old, new in enumerate(axes) if old in first and new is not None}
            return primitive(*operands, **op.attrs), moved
        raise refusal(f"{context.trace.scope.name} with these arguments")


def _needs_mask(x: Value, own: Extents, common: Extents) -> bool:
    """Whether `x` is broadcast into the padding of another operand, from which it could get a gradient."""
    return x.dtype.is_inexact and len(own) < len(common) and not x.made_by(ops.constant)


def _checked(op: Operation, indices: Value, extents: Extents) -> Value:
    """A bounds check that ignores the padding, by making it 0. An empty axis allows no indices at all."""
    if op.attrs["size"]:
        return ops.check_index(masked(indices, extents), **op.attrs)
    count = sizes.count_of(extents.values()) * int(indices.type.size > 0)
    require_zero(count, "an index is out of bounds for an axis of size 0", IndexError)
    return ops.zeros_like(indices)


def _reduced(by: ops.Reduction, x: Value, extents: Extents, axes: tuple[int, ...]) -> Value:
    if by.rounds or not x.dtype.is_float:
        return by(masked(x, extents, by.identity(x.dtype)), axes=axes)
    # Ties share the gradient of a maximum, and padding must never be among them.
    left = [axis for axis in range(len(x.shape)) if axis not in axes]
    outer = {at: extents[axis] for at, axis in enumerate(left) if axis in extents}
    extreme = masked(by(masked(ops.stop_gradient(x), extents, by.identity(x.dtype)), axes=axes), outer)
    chosen = ops.is_extreme(x, extreme, axes)
    ties, total = (
        masked(ops.reduce_sum(masked(each, extents), axes=axes), outer)
        for each in (ops.convert(chosen, dtype=x.dtype), ops.select(chosen, x, 0))
    )
    return ops.stand_in(total / ops.maximum(ties, 1), extreme)


def _product(a: Value, b: Value, left: Extents, right: Extents) -> tuple[Value, Extents]:
    rows, columns = len(a.shape) - 2, len(a.shape) - 1
    batch = {axis: extent for axis, extent in (left | right).items() if axis < rows}
    found = batch | {at: side[at] for at, side in ((rows, left), (columns, right)) if at in side}
    return masked(ops.matmul(masked(a, batch | left), masked(b, batch | right)), found), found
