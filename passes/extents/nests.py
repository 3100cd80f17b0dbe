"""Emits the nest of counted loops for each kind of op that `narrow` replaces.

A check of padded indices waits for a nest that visits exactly those indices, and joins it. So a sparse row
is read once. If another effect comes first, the check gets a nest of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from agog.ir import Graph, Operation, TensorType, Value, ops
from agog.ir.dtypes import DType, c128
from agog.ir.graph import Location, cursor
from agog.ir.primitive import Kind
from agog.ir.types import Shape
from agog.passes.control_builders import Values, emit_cond, emit_for
from agog.passes.extents.elements import Elements, Index, load, store
from agog.passes.extents.padding import Lengths, lengths_if_filled, lengths_of, starts_of
from agog.passes.rewriting import converted

LONG_SUM, LANES = 64, 4  # A sum of floats that may be longer than this keeps this many partial sums.
SHORT_AXIS = 8  # A loop this short gains too little from vectors to be worth a second version.

# The index and the upper bound of each enclosing loop of a nest.
Loops: TypeAlias = dict[Value, Value]
Bounds: TypeAlias = Sequence[Value | int]
Term: TypeAlias = Callable[[Index, Elements], Value]


def _loop_bounds(shape: Shape, lengths: Lengths) -> list[Value | int]:
    return [lengths.get(axis, size) for axis, size in enumerate(shape)]


def _as_value(bound: Value | int) -> Value:
    return ops.index_constant(bound) if isinstance(bound, int) else bound


def _nest(
    bounds: Bounds,
    step: Callable[[Index, Loops, Values], Values],
    state: Values,
    outer: Loops,
    index: Index = (),
    reverse: bool = False,
) -> Values:
    """Emit a loop for each bound that is not 1, around `state = step(index, loops, state)`."""
    if not bounds:
        return step(index, outer, state)
    if bounds[0] == 1:
        return _nest(bounds[1:], step, state, outer, (*index, None), reverse)
    upper = _as_value(bounds[0])

    def body(at: Value, carried: Values) -> Values:
        return _nest(bounds[1:], step, carried, outer | {at: upper}, (*index, at), reverse)

    return emit_for(ops.index_constant(0), upper, body, state, reverse)


def _in_lanes(bound: Value | int, step: Callable[[Value, Loops, Values], Values], total: Value) -> Value:
    """Emit a loop that adds to `total`, with several partial sums, so that no addition waits for the last."""
    upper, zero = _as_value(bound), ops.index_constant(0)
    count = ops.floor_divide(upper, LANES)

    def group(number: Value, sums: Values) -> Values:
        indices = [number * LANES + lane for lane in range(LANES)]
        return [step(at, {at: upper}, [partial])[0] for at, partial in zip(indices, sums, strict=True)]

    sums = emit_for(zero, count, group, [total, *[ops.zeros_like(total)] * (LANES - 1)])
    first = functools.reduce(ops.add, sums)
    return emit_for(count * LANES, upper, lambda at, state: step(at, {at: upper}, state), [first])[0]


def _identity(by: ops.Reduction, dtype: DType) -> Value:
    wide = c128 if dtype.is_complex else by.accumulator(dtype)
    return ops.constant(type=TensorType(wide, ()), value=by.identity(wide))


def inner_length(product: Operation) -> Value | None:
    """The length past which both factors of a matmul are zero along the axis that it sums."""
    a, b = (lengths_if_filled(x, 0) for x in product.operands)
    rank = len(product.result.shape)
    return a.get(rank - 1) if a.get(rank - 1) is b.get(rank - 2) else None


def _has_dense_rows(x: Value) -> bool:
    """Whether its last axis is that of the tensor in memory from which it is cut."""
    while (op := x.op) is not None and (
        op.primitive.kind is Kind.VIEW or isinstance(op.primitive, ops.ExtentOp)
    ):
        source = op.operands[0]
        if isinstance(op.primitive, ops.View) and op.primitive is not ops.take_slice:
            axes = op.primitive.follow(source.type, **op.attrs)
            if not axes or axes[-1] != len(x.shape) - 1:
                return False
        x = source
    return True


class _Check(NamedTuple):
    """A delayed `ag.check_index` of padded indices."""

    op: Operation
    indices: Value
    location: Location

    @property
    def bounds(self) -> Bounds:
        return _loop_bounds(self.indices.shape, lengths_if_filled(self.indices, 0))

    def is_covered(self, index: Index, loops: Loops) -> bool:
        """Whether these loops make `index` visit every position that counts."""
        others = dict(loops)
        for at, bound in zip(index, self.bounds, strict=True):
            upper = None if at is None else others.pop(at, None)
            found = 1 if at is None else upper and (ops.constant_value(upper) or upper)
            if found != bound and upper is not bound:
                return False
        return all((ops.constant_value(upper) or 0) > 0 for upper in others.values())

    def emit(self, elements: Elements, index: Index) -> Value:
        given = elements.at(self.indices, index)
        outer, cursor.location = cursor.location, self.location
        checked = ops.check_index(given, **self.op.attrs)
        cursor.location = outer
        return checked


class Nests:
    """Emits the nests of one graph. `lazy` has its values whose elements they compute rather than read."""

    def __init__(self) -> None:
        self.lazy: set[Value] = set()
        self._waiting: dict[Value, _Check] = {}  # by the value that stands for the check's result
        self._stretches: dict[tuple[Value, ...], None] = {}  # the old and new lengths that a nest has met
        self._is_usual = False

    def versioned(self, write: Callable[[Value], Value], target: Value) -> Value:
        """Emit `write(target)`, in two versions if its nest might broadcast a run-time length of 1.

        The version for the usual case, in which the lengths are equal, has constant strides and vectorises.
        """
        waiting = dict(self._waiting)

        def build(is_usual: bool) -> Values:
            self._waiting, self._is_usual = dict(waiting), is_usual
            return [write(target)]

        self._stretches.clear()
        with Graph() as general:
            (result,) = build(False)
        if not self._stretches:
            cursor.graphs[-1].ops += general.ops
            return result
        flag = functools.reduce(ops.bitwise_and, [ops.equal(*lengths) for lengths in self._stretches])
        return emit_cond(flag, lambda: build(True), lambda: build(False))[0]

    def is_unstretched(self, stretch: Operation) -> bool:
        if stretch.attrs["size"] <= SHORT_AXIS:
            return False
        self._stretches[stretch.operands[1:]] = None
        return self._is_usual

    def checked(self, elements: Elements, x: Value, index: Index) -> Value | None:
        if x not in self._waiting or not self._waiting[x].is_covered(index, dict(elements.loops)):
            return None
        return self._waiting.pop(x).emit(elements, index)

    def check_later(self, op: Operation, indices: Value) -> Value:
        """Delay a check of indices that are padded with zeros. Returns what it gives if it passes."""
        if any(ops.error_class(x.op) is not ops.error_class(op) for x in self._waiting.values()):
            self.check_now()
        is_negative, wrapped = ops.less(indices, 0), indices + op.attrs["size"]
        result = ops.select(is_negative, wrapped, indices)
        self.lazy.update([is_negative, wrapped, result])
        self._waiting[result] = _Check(op, indices, cursor.location)
        return result

    def check_now(self) -> None:
        while self._waiting:
            self._check(self._waiting.pop(next(iter(self._waiting))))

    def _check(self, check: _Check) -> None:
        def step(index: Index, loops: Loops, _: Values) -> Values:
            check.emit(Elements(self, loops), index)
            return []

        _nest(check.bounds, step, [], {})

    def _filled(self, target: Value, bounds: Bounds, element: Callable[[Index, Loops], Value]) -> Value:
        def step(index: Index, loops: Loops, state: Values) -> Values:
            return [store(state[0], index, element(index, loops))]

        return _nest(bounds, step, [target], {})[0]

    def copied(self, target: Value, op: Operation) -> Value:
        """`target`, with the elements of the op's result that are within its lengths."""
        bounds = _loop_bounds(target.shape, lengths_of(op))
        return self._filled(target, bounds, lambda index, loops: Elements(self, loops).through(op, index))

    def _folded(
        self, by: ops.Reduction, x: Value, axes: Shape, bounds: Bounds, outer: Loops, term: Term
    ) -> Value:
        """The reduction of terms like the elements of `x`, over loops along these of its axes."""

        def step(index: Index, loops: Loops, state: Values) -> Values:
            return [by.combine(state[0], converted(term(index, Elements(self, loops)), state[0].dtype))]

        def line(index: Index, loops: Loops, state: Values) -> Values:
            return [
                _in_lanes(bounds[-1], lambda at, own, total: step((*index, at), loops | own, total), *state)
            ]

        start = [_identity(by, x.dtype)]
        is_long = by is ops.reduce_sum and x.dtype.is_float and axes and x.shape[axes[-1]] > LONG_SUM
        if is_long and not self._waiting:
            return converted(_nest(bounds[:-1], line, start, outer)[0], x.dtype)
        return converted(_nest(bounds, step, start, outer)[0], x.dtype)

    def reduced(self, target: Value, by: ops.Reduction, x: Value, axes: Shape, lengths: Lengths) -> Value:
        """`target`, with the reduction of what is within the lengths of `x`."""
        bounds = _loop_bounds(x.shape, lengths)
        kept = [axis for axis in range(len(bounds)) if axis not in axes]
        order = ops.inverse([*kept, *axes])

        def element(outer: Index, loops: Loops) -> Value:
            def term(inner: Index, elements: Elements) -> Value:
                return elements.at(x, tuple([(*outer, *inner)[at] for at in order]))

            return self._folded(by, x, axes, [bounds[axis] for axis in axes], loops, term)

        return self._filled(target, [bounds[axis] for axis in kept], element)

    def multiplied(self, target: Value, product: Operation, lengths: Lengths) -> Value:
        """`target`, with the elements of a matmul that are within these lengths."""
        a, b = product.operands
        if target.shape[-1] > SHORT_AXIS and _has_dense_rows(b) and not a.dtype.is_half:
            return self._multiplied_by_rows(target, product, lengths)

        def element(index: Index, loops: Loops) -> Value:
            def term(inner: Index, elements: Elements) -> Value:
                factors = (
                    elements.at(a, (*index[:-1], *inner)),
                    elements.at(b, (*index[:-2], *inner, index[-1])),
                )
                return ops.multiply(*(converted(x, x.dtype.wide) for x in factors))

            inner = inner_length(product) or a.shape[-1]
            return self._folded(ops.reduce_sum, a, (len(a.shape) - 1,), [inner], loops, term)

        return self._filled(target, _loop_bounds(target.shape, lengths), element)

    def _multiplied_by_rows(self, target: Value, product: Operation, lengths: Lengths) -> Value:
        """Adds multiples of the second factor's rows, a few at a time, where dot products would go down its
        columns."""
        (a, b), (*rows, columns) = product.operands, _loop_bounds(target.shape, lengths)
        upper, zero = _as_value(inner_length(product) or a.shape[-1]), ops.index_constant(0)

        def add_rows(row: Index, outer: Loops, inner: Values, total: Value) -> Values:
            outer = outer | dict.fromkeys(inner, upper)
            factors = [Elements(self, outer).at(a, (*row, at)) for at in inner]

            def step(column: Index, loops: Loops, state: Values) -> Values:
                elements, index = Elements(self, loops), (*row, *column)
                terms = (
                    x * elements.at(b, (*row[:-1], at, *column)) for x, at in zip(factors, inner, strict=True)
                )
                return [store(state[0], index, functools.reduce(ops.add, terms, load(state[0], index)))]

            return _nest([columns], step, [total], outer)

        def line(row: Index, loops: Loops, state: Values) -> Values:
            def group(number: Value, total: Values) -> Values:
                return add_rows(row, loops, [number * LANES + lane for lane in range(LANES)], *total)

            state = emit_for(zero, count := ops.floor_divide(upper, LANES), group, state)
            return emit_for(count * LANES, upper, lambda at, total: add_rows(row, loops, [at], *total), state)

        nothing = TensorType(target.dtype, ())
        cleared = self._filled(target, [*rows, columns], lambda *_: ops.constant(type=nothing, value=0))
        return _nest(rows, line, [cleared], {})[0]

    def accumulated(self, target: Value, op: Operation, lengths: Lengths) -> Value:
        """`target`, with the running sums or products of what is within these lengths."""
        (x,), axis = op.operands, op.attrs["axis"]
        by = ops.reduce_sum if op.primitive is ops.cumulative_sum else ops.reduce_prod
        bounds = _loop_bounds(x.shape, lengths)

        def line(outer: Index, outer_loops: Loops, state: Values) -> Values:
            def step(inner: Index, loops: Loops, carried: Values) -> Values:
                index = *outer[:axis], *inner, *outer[axis:]
                term = Elements(self, loops).at(x, index)
                total = by.combine(carried[1], converted(term, carried[1].dtype))
                return store(carried[0], index, converted(total, x.dtype)), total

            start = _identity(by, x.dtype)
            return _nest([bounds[axis]], step, [*state, start], outer_loops, reverse=op.attrs["reverse"])[:1]

        return _nest([*bounds[:axis], *bounds[axis + 1 :]], line, [target], {})[0]

    def updated(self, target: Value, op: Operation) -> Value:
        """`target`, after the update of a window or the masked scatter that `op` makes to its own operand."""
        old, update, *place = op.operands

        def step(index: Index, loops: Loops, state: Values) -> Values:
            elements = Elements(self, loops)
            if op.primitive is ops.update_window:
                position = elements.moved(index, starts_of(op), op.attrs["spans"])
                if target is old:
                    elements.read_in_place(old, position, state[0])
            else:
                indices, _ = ops.indices_and_lengths(place, op.attrs["axes"])
                position = elements.coordinates(old, indices, index)
            new = elements.at(update, index)
            return [
                store(state[0], position, load(state[0], position) + new if op.attrs["accumulate"] else new)
            ]

        if not old.type.size:
            return target
        return _nest(_loop_bounds(update.shape, lengths_of(op)), step, [target], {})[0]
