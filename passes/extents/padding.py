"""Finds what is known about the padding of a value, from the operations that made it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from agog.ir import Operation, Value, ops
from agog.ir.types import Shape

# The run-time length of each axis that may be shorter than its bound.
Lengths: TypeAlias = dict[int, Value]

# Up to this bound, with at least this much fixed work for each index, vectors beat a loop over the length.
SMALL_BOUND, WIDE_ROW = 256, 16


class Padding(NamedTuple):
    """Every element past one of the `lengths` is `fill`."""

    lengths: Lengths
    fill: float


def varying(shape: Shape, axes: Iterable[int], lengths: Sequence[Value]) -> Lengths:
    pairs = zip(axes, lengths, strict=True)
    return {axis: length for axis, length in pairs if ops.constant_value(length) != shape[axis]}


def lengths_of(op: Operation) -> Lengths:
    """The lengths of what an op gives, or for an update of what it writes. Most ops have none."""
    match op.primitive:
        case ops.mask:
            return varying(op.result.shape, op.attrs["axes"], op.operands[1:])
        case ops.stretch:
            return varying(op.result.shape, [op.attrs["axis"]], op.operands[2:])
        case ops.window | ops.update_window:
            part, spans = op.result if op.primitive is ops.window else op.operands[1], op.attrs["spans"]
            return varying(part.shape, [x.axis for x in spans], op.operands[len(op.operands) - len(spans) :])
        case ops.masked_scatter:
            _, lengths = ops.indices_and_lengths(op.operands, op.attrs["axes"])
            return varying(op.operands[1].shape, op.attrs["axes"], lengths)
    return {}


def starts_of(op: Operation) -> Sequence[Value]:
    """Where a window, or the update of one, starts along each of its spans."""
    return ops.starts_and_lengths(op.operands[1 + op.primitive.updates_part :])[0]


def is_in_front(op: Operation) -> bool:
    """Whether a window, or the update of one, takes the first elements of each axis in order."""
    pairs = zip(starts_of(op), op.attrs["spans"], strict=True)
    return all(ops.constant_value(start) == 0 and span.step == 1 for start, span in pairs)


def padding_of(x: Value) -> Padding | None:
    if (op := x.op) is None:
        return None
    if op.primitive in (ops.mask, ops.window, ops.stretch):
        return Padding(lengths, op.attrs.get("fill", 0)) if (lengths := lengths_of(op)) else None
    if op.primitive is ops.convert and x.dtype.is_float and op.operands[0].dtype.is_float:
        inner = padding_of(op.operands[0])
        return inner if inner and inner.fill in (0, 1, math.inf, -math.inf) else None
    if isinstance(op.primitive, ops.View) and (axes := op.primitive.follow(op.operands[0].type, **op.attrs)):
        inner = padding_of(op.operands[0])
        if inner and all(axes[axis] is not None for axis in inner.lengths):
            known = ((new, inner.lengths.get(old)) for old, new in enumerate(axes))
            return Padding({new: n for new, n in known if new is not None and n is not None}, inner.fill)
    return None


def lengths_if_filled(x: Value, fill: float) -> Lengths:
    """The lengths past which `x` is known to be `fill`."""
    padding = padding_of(x)
    return padding.lengths if padding and padding.fill == fill else {}


def is_worth_narrowing(shape: Shape, lengths: Lengths) -> bool:
    bound = math.prod(shape[axis] for axis in lengths)
    return bool(lengths) and 0 not in shape and (bound > SMALL_BOUND or math.prod(shape) < bound * WIDE_ROW)
