"""Lowers a small nest to straight-line code, on scalars or on vectors along its last axis."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence

from agog.backend.cpu.control_flow.inlining import nest_strides, runs_of_nest
from agog.backend.cpu.control_flow.memory import Memory, Place
from agog.backend.target import PlanBindings
from agog.ir import Operation, TensorType, Value, kernel, ops, scalar
from agog.ir.attributes import Numbers
from agog.ir.dtypes import DType, i64
from agog.ir.graph import cursor
from agog.ir.types import Shape
from agog.passes.control_builders import Values
from agog.passes.scalar.rewriting import emit_for, shuffled, splat


def unroll(launch: Operation, memory: Memory, bindings: PlanBindings) -> None:
    places = list(map(memory.place, launch.operands))
    _Unroller(launch, launch.attrs["nest"].sizes, runs_of_nest(launch), places, memory, bindings).emit()


def loop_over_rows(launch: Operation, memory: Memory, bindings: PlanBindings) -> None:
    """Emit a loop over the first axis of a nest, and unroll the others."""
    (rows, *sizes), places = launch.attrs["nest"].sizes, list(map(memory.place, launch.operands))

    def step(row: Value, _: Values) -> Values:
        pairs = zip(places, nest_strides(launch), strict=True)
        moved = [place.moved(row * strides[0]) if strides[0] else place for place, strides in pairs]
        _Unroller(launch, (1, *sizes), (), moved, memory, bindings).emit()
        return ()

    emit_for(ops.index_constant(0), ops.index_constant(rows), step, ())


def offset_of(point: Shape, strides: Shape) -> int:
    return sum(map(operator.mul, point, strides))


def as_dtype(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else ops.convert(x, dtype=dtype)


def _alike(values: Iterable[Value]) -> list[Value]:
    """If any is a vector, the scalars among them are spread over its lanes."""
    values = list(values)
    return [splat(x, max(each.type.size for each in values)) for x in values]


class _Unroller:
    """A *point* has an index for each axis of the nest. With `runs`, it stands for a vector of the last."""

    def __init__(
        self,
        launch: Operation,
        sizes: Shape,
        runs: Shape,
        places: Sequence[Place],
        memory: Memory,
        bindings: PlanBindings,
    ) -> None:
        self._launch, self._places, self._memory, self._bindings = launch, places, memory, bindings
        self._nest, self._body = launch.attrs["nest"], launch.attrs["body"]
        self._strides = list(nest_strides(launch))
        self._runs = dict(zip(itertools.accumulate(runs, initial=0), runs, strict=False))
        self._indices: list[Sequence[int]] = list(map(range, sizes))
        if runs:
            self._indices[-1] = list(self._runs)
        self._axes: dict[Value, set[int]] = {}  # those that each value of the body changes along
        self._values: dict[tuple[Value, Shape], Value] = {}

    def emit(self) -> None:
        """Each op is computed once for each point of the axes that it depends on, before any store."""
        for at, x in enumerate(self._body.inputs):
            self._axes[x] = _moving(self._strides[at])
            if kernel.INDEXED not in self._nest.reads[at]:
                index = self._memory.index_in(self._launch.operands[at])
                for point in self._points(self._axes[x]):
                    self._values[x, point] = index or self._load(at, self._places[at], point)
        for op in self._body.ops:
            cursor.location = op.location
            self._compute(op)
        cursor.location = self._launch.location
        if "accumulate" in self._launch.attrs:
            self._scatter()
            return
        for at, x in enumerate(self._body.outputs, len(self._body.inputs)):
            strides = self._strides[at]
            for point in self._points(_moving(strides)):
                value = splat(self._value(x, point), self._lanes(point, strides))
                self._places[at].store(value, offset_of(point, strides))

    def _points(self, axes: Iterable[int]) -> Iterable[Shape]:
        """Those that are 0 along every other axis."""
        return itertools.product(*(x if axis in axes else [0] for axis, x in enumerate(self._indices)))

    def _value(self, x: Value, point: Shape) -> Value:
        axes = self._axes[x]
        return self._values[x, tuple([index if axis in axes else 0 for axis, index in enumerate(point)])]

    def _lanes(self, point: Shape, strides: Shape) -> int:
        return self._runs[point[-1]] if self._runs and strides[-1] else 1

    def _load(self, at: int, place: Place, point: Shape) -> Value:
        return place.load(offset_of(point, self._strides[at]), self._lanes(point, self._strides[at]))

    def _compute(self, op: Operation) -> None:
        axes = set[int]().union(*(self._axes[x] for x in op.operands))
        if op.primitive is kernel.index:
            axes = _moving(op.attrs["steps"])
        elif op.primitive is kernel.reduce:
            axes -= set(self._nest.inner)
        self._axes[op.result] = axes
        code = self._bindings.error_code(op) if op.primitive is ops.check_index else 0
        for point in self._points(axes):
            self._values[op.result, point] = self._evaluate(op, point, code)

    def _evaluate(self, op: Operation, point: Shape, error_code: int) -> Value:
        match op.primitive:
            case kernel.index:
                steps = op.attrs["steps"]
                return _counting(
                    offset_of(point, steps), steps[-1] if steps else 0, self._lanes(point, steps)
                )
            case kernel.load:
                return self._gather(self._body.inputs.index(op.operands[0]), op.operands[1:], point)
            case kernel.reduce:
                return self._reduce(op, point)
            case ops.check_index:
                limits = map(ops.index_constant, (op.attrs["size"], error_code))
                return scalar.check(self._value(op.operands[0], point), *limits, wraps=op.attrs["wraps"])
        return op.primitive(*_alike(self._value(x, point) for x in op.operands), **op.attrs)

    def _shift(self, at: int, coordinates: Sequence[Value], point: Shape) -> Value:
        """The offset that computed coordinates add to an operand's. Each is clamped to its axis."""
        type, axes = self._launch.operands[at].type, (self._nest.reads + self._nest.writes)[at]
        indexed = [x[1:] for x in zip(axes, type.shape, type.layout, strict=True) if x[0] == kernel.INDEXED]
        terms = []
        for x, (size, stride) in zip(coordinates, indexed, strict=True):
            index = scalar.clamp(self._value(x, point), *map(ops.index_constant, (0, 0, size - 1)))
            terms.append(index * splat(ops.index_constant(stride), index.type.size))
        first, *others = _alike(terms)
        return sum(others, first)

    def _gather(self, at: int, coordinates: Sequence[Value], point: Shape) -> Value:
        shift, strides = self._shift(at, coordinates, point), self._strides[at]
        if not shift.shape:
            return self._load(at, self._places[at].moved(shift), point)
        shift += _counting(0, strides[-1], shift.type.size)
        return self._places[at].moved(shift).load(offset_of(point, strides), shift.type.size)

    def _scatter(self) -> None:
        (update, *coordinates), at = self._body.outputs, len(self._body.inputs)
        for point in itertools.product(*self._indices):
            place = self._places[at].moved(self._shift(at, coordinates, point))
            value, offset = self._value(update, point), offset_of(point, self._strides[at])
            if self._launch.attrs["accumulate"]:
                value = self._launch.attrs.get("by", ops.reduce_sum).combine(place.load(offset), value)
            place.store(value, offset)

    def _reduce(self, op: Operation, point: Shape) -> Value:
        by, dtype, inner = op.attrs["by"], op.result.dtype, self._nest.inner
        wide = by.accumulator(dtype)
        points = list(
            itertools.product(*(x if at in inner else [point[at]] for at, x in enumerate(self._indices)))
        )
        terms = [as_dtype(self._value(op.operands[0], each), wide) for each in points]
        identity = ops.constant(type=TensorType(wide, ()), value=by.identity(dtype))
        if self._runs and len(point) - 1 in inner:
            runs = [splat(x, self._runs[each[-1]]) for x, each in zip(terms, points, strict=True)]
            total = _reduced_across_lanes(by, runs, identity)
        else:
            total = _reduced(by, terms)
        return as_dtype(by.combine(*_alike([total, identity])), dtype)


def _moving(strides: Shape) -> set[int]:
    return {axis for axis, stride in enumerate(strides) if stride}


def _counting(first: int, step: int, lanes: int) -> Value:
    """`first + step * lane` in each lane. Like all integer arithmetic, it wraps."""
    numbers = tuple([(first + step * lane + 2**63) % 2**64 - 2**63 for lane in range(lanes)])
    if lanes == 1:
        return ops.index_constant(numbers[0])
    return ops.literal(type=TensorType(i64, (lanes,)), values=Numbers.decode(numbers, i64))


def _reduced(by: ops.Reduction, terms: Sequence[Value]) -> Value:
    """Halve the terms again and again, as the lanes of a vector are."""
    while len(terms) > 1:
        half = 1 << (len(terms) - 1).bit_length() - 1
        terms = [*map(by.combine, terms, terms[half:]), *terms[len(terms) - half : half]]
    return terms[0]


def _reduced_across_lanes(by: ops.Reduction, runs: Sequence[Value], identity: Value) -> Value:
    """What `_reduced` makes of all their lanes. They are laid end to end, and padded with the identity."""
    size, start = 1 << (sum(run.type.size for run in runs) - 1).bit_length(), 0
    whole = splat(identity, size)
    for run in runs:
        end = start + run.type.size
        spread = shuffled(run, lanes=tuple([at % run.type.size for at in range(size)]))
        order = [size + at - start if start <= at < end else at for at in range(size)]
        whole, start = shuffled(whole, spread, lanes=tuple(order)), end
    while size := size // 2:
        whole = by.combine(shuffled(whole, lanes=range(size)), shuffled(whole, lanes=range(size, 2 * size)))
    return whole
