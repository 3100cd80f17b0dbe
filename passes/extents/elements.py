"""Computes single elements of padded values, in the body of a narrowed loop.

It follows elementwise ops, views, gathers and windows back to tensors that are in memory, and reads one
element of each. A mask becomes a select, or nothing where the loop's bounds show that it keeps the element.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias

from agog.ir import Operation, TensorType, Value, ops
from agog.ir.graph import cursor
from agog.ir.primitive import Kind
from agog.passes.extents.padding import lengths_of

# The position of an element. None stands for 0.
Index: TypeAlias = tuple[Value | None, ...]


class Context(Protocol):
    """What `Elements` needs from `Nests`. Values in `lazy` are computed, and others are read from memory."""

    lazy: set[Value]

    def checked(self, elements: Elements, x: Value, index: Index) -> Value | None:
        """Emit this element, if `x` is the result of a check that is to be made here."""

    def is_unstretched(self, stretch: Operation) -> bool:
        """Whether the nest runs only if the old and the new length are equal."""


def _number(index: Value | None) -> Value:
    return index or ops.index_constant(0)


def _place(x: Value, index: Index) -> tuple[list[Value], tuple[ops.Span, ...]]:
    axes = [axis for axis, size in enumerate(x.shape) if size != 1]
    return [_number(index[axis]) for axis in axes], tuple([ops.Span(axis, 1) for axis in axes])


def load(x: Value, index: Index) -> Value:
    starts, spans = _place(x, index)
    return ops.reshaped(ops.take_slice(x, *starts, spans=spans) if spans else x, ())


def store(x: Value, index: Index, element: Value) -> Value:
    (starts, spans), update = _place(x, index), ops.reshaped(element, (1,) * len(x.shape))
    return ops.update_slice(x, update, *starts, spans=spans) if spans else update


def _is_at_most(a: Value, b: Value) -> bool:
    if a is b:
        return True
    if (least := a.made_by(ops.minimum)) is not None:
        return any(_is_at_most(x, b) for x in least.operands)
    numbers = ops.constant_value(a), ops.constant_value(b)
    return None not in numbers and numbers[0] <= numbers[1]


def _end_of(start: Value, length: Value, step: int) -> Value | None:
    """The `stop` of `x[start:stop]`, or a like bound for a negative step, if the ops that computed the start
    and the length show it. Every index of the slice is below it."""
    if step < 0:
        last = start.made_by(ops.subtract)
        return last.operands[0] if last and ops.constant_value(last.operands[1]) == 1 else None
    count = length.made_by(ops.maximum)
    span = (
        count.operands[0].made_by(ops.subtract)
        if count and ops.constant_value(count.operands[1]) == 0
        else None
    )
    return span.operands[0] if span and span.operands[1] is start and step == 1 else None


class Elements:
    """Emits elements in one loop body. `loops` has the index and the upper bound of each loop around it."""

    def __init__(self, context: Context, loops: Mapping[Value, Value]) -> None:
        self.loops, self._context = loops, context
        self._below = {index: [bound] for index, bound in loops.items()}
        self._elements: dict[tuple[Value, Index], Value] = {}
        self._positions: dict[tuple[Value, int, Value], Value] = {}
        self._written: dict[tuple[Value, Index], Value] = {}

    def read_in_place(self, old: Value, index: Index, current: Value) -> None:
        """Read this element of `old` from `current`, a later version in which it has not changed."""
        self._written[old, _canonical(old, index)] = current

    def at(self, x: Value, index: Index, is_source: bool = False) -> Value:
        """Emit an element of `x`. With `is_source`, which says that a window or a gather reads `x`, a slice
        is looked through too."""
        key = x, _canonical(x, index)
        if key not in self._elements:
            self._elements[key] = self._context.checked(self, *key) or self._find(*key, is_source)
        return self._elements[key]

    def _find(self, x: Value, index: Index, is_source: bool) -> Value:
        if not x.type.size:
            return ops.constant(type=TensorType(x.dtype, ()), value=0)
        if (op := x.op) is None or x.type.size == 1 or (x, index) in self._written:
            return load(self._written.get((x, index), x), index)
        if isinstance(op.primitive, ops.View):
            source = op.operands[0]
            if (axes := op.primitive.follow(source.type, **op.attrs)) is not None:
                moved = tuple([None if at is None else index[at] for at in axes])
                element = self.at(source, moved, is_source)
                return ops.stop_gradient(element) if op.primitive is ops.stop_gradient else element
            if op.primitive is ops.take_slice and is_source:
                spans = op.attrs["spans"]
                starts = [_clamped(*pair, source) for pair in zip(op.operands[1:], spans, strict=True)]
                return self.at(source, self.moved(index, starts, spans), is_source)
        elif x in self._context.lazy or op.primitive is ops.mask or op.primitive.kind is Kind.SOURCE:
            return self.through(op, index)
        return load(x, index)

    def through(self, op: Operation, index: Index) -> Value:
        """An element of the op's result, from those of its operands."""
        outer, cursor.location = cursor.location, op.location
        element = self._computed(op, index)
        if conditions := [
            ops.less(_number(index[axis]), length)
            for axis, length in lengths_of(op).items()
            if not self._is_below(index[axis], length)
        ]:
            counts = functools.reduce(ops.bitwise_and, conditions)
            element = ops.select(counts, element, op.attrs.get("fill", 0))
        cursor.location = outer
        return element

    def _computed(self, op: Operation, index: Index) -> Value:
        match op.primitive:
            case ops.constant:
                return ops.constant(type=TensorType(op.result.dtype, ()), value=op.attrs["value"])
            case ops.iota:
                total = None
                for at, step in zip(index, op.attrs["steps"], strict=True):
                    total = self._position(total, step, at) if step else total
                return _number(total)
            case ops.mask:
                return self.at(op.operands[0], index, is_source=op.operands[0].made_by(ops.broadcast) is None)
            case ops.window:
                return self._in_window(op, index)
            case ops.stretch:
                return self._stretched(op, index)
            case ops.gather:
                x, *indices = op.operands
                return self.at(x, self.coordinates(x, indices, index), is_source=True)
        return op.primitive(*(self.at(x, index) for x in op.operands), **op.attrs)

    def _is_below(self, index: Value | None, length: Value) -> bool:
        if index is None:
            return bool((ops.constant_value(length) or 0) > 0)
        return any(_is_at_most(bound, length) for bound in self._below.get(index, ()))

    def _position(self, start: Value | None, step: int, index: Value | None) -> Value | None:
        """`start + step * index`, which is one value however often it is asked for."""
        if start is not None and ops.constant_value(start) == 0:
            start = None
        if index is None:
            return start
        if start is None:
            return index if step == 1 else index * step
        if (key := (start, step, index)) not in self._positions:
            self._positions[key] = (
                start - index if step == -1 else start + (index if step == 1 else index * step)
            )
        return self._positions[key]

    def moved(self, index: Index, starts: Sequence[Value], spans: Sequence[ops.Span]) -> Index:
        """The position in a whole tensor of this one in a slice of it."""
        found = list(index)
        for span, start in zip(spans, starts, strict=True):
            found[span.axis] = self._position(start, span.step, index[span.axis])
        return tuple(found)

    def _in_window(self, op: Operation, index: Index) -> Value:
        spans, (starts, lengths) = op.attrs["spans"], ops.starts_and_lengths(op.operands[1:])
        found = self.moved(index, starts, spans)
        for span, start, length in zip(spans, starts, lengths, strict=True):
            end, position = _end_of(start, length, span.step), found[span.axis]
            if end is not None and position is not None and self._is_below(index[span.axis], length):
                self._below.setdefault(position, []).append(end)
        return self.at(op.operands[0], found, is_source=True)

    def _stretched(self, op: Operation, index: Index) -> Value:
        (x, old, new), axis = op.operands, op.attrs["axis"]
        if (position := index[axis]) is None:
            return self.at(x, index)
        is_inside = self._is_below(position, new)
        if ops.constant_value(old) in (None, 1) and not self._context.is_unstretched(op):
            position *= ops.convert(ops.equal(old, new), dtype=position.dtype)
        self._below.setdefault(position, []).extend([old] * is_inside)
        return self.at(x, (*index[:axis], position, *index[axis + 1 :]))

    def coordinates(self, x: Value, indices: Sequence[Value], index: Index) -> Index:
        """The position in `x` that a gather or a scatter reaches from this one."""
        rank, found = len(indices[0].shape), []
        for each, size in zip(indices, x.shape, strict=False):
            number = self.at(each, index[:rank])
            is_inside = (check := number.made_by(ops.check_index)) is not None and check.attrs["size"] <= size
            found.append(number if is_inside else ops.minimum(ops.maximum(number, 0), size - 1))
        return *found, *index[rank:]


def _canonical(x: Value, index: Index) -> Index:
    return tuple([None if size == 1 else at for at, size in zip(index, x.shape, strict=True)])


def _clamped(start: Value, span: ops.Span, x: Value) -> Value:
    """Where a slice of `x` really starts."""
    size = x.shape[span.axis]
    low, high = span.start_limits(size)
    if (known := ops.constant_value(start)) is not None:
        return ops.index_constant(span.clamp(known, size))
    if (check := start.made_by(ops.check_index)) and low == 0 and check.attrs["size"] <= high + 1:
        return start
    return ops.minimum(ops.maximum(ops.select(ops.less(start, 0), start + size, start), low), high)
