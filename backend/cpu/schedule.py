"""Lays a loop nest on the CPU's grid: which axis is vectorised, which axes merge, how large a task is."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from agog.backend.cpu.code import INNER, OUTER, UNIFORM, Access, LoopCode, Node
from agog.backend.cpu.grid import Grid, Walk
from agog.backend.target import Bindings, Call, Launch
from agog.ir import Operation, Value, buffer, kernel, ops
from agog.ir.dtypes import DType, f32, i64
from agog.ir.kernel import INDEXED
from agog.ir.ops import AxisMap

TASK_ELEMENTS = 1 << 14
TRANSPOSE_TILE = 64


class _Track(NamedTuple):
    """An operand, result or index, with a stride for each axis of the nest."""

    dtype: DType
    slot: int
    offset: int
    strides: list[int]
    is_scalar: bool = False
    indexed: tuple[tuple[int, int], ...] = ()  # the size and stride of each axis that the body indexes


class _Axis(NamedTuple):
    size: int
    strides: list[int]  # one for each track


class _Body:
    """A nest's body as nodes, with the tracks and the run-time words that they read."""

    def __init__(self, op: Operation, bindings: Bindings) -> None:
        self._bindings, self._nest = bindings, op.attrs["nest"]
        body = op.attrs["body"]
        operands, results = buffer.nest_operands(op)
        self.tracks = list(map(self._track, operands, self._nest.reads))
        self.nodes = [Node(None, x.dtype, at=number) for number, x in enumerate(operands)]
        self.words: list[int] = []
        numbers = {value: number for number, value in enumerate(body.inputs)}
        for scalar in body.ops:
            numbers[scalar.result] = len(self.nodes)
            self.nodes.append(self._node(scalar, tuple([numbers[x] for x in scalar.operands])))
        self.tracks += map(self._track, results, self._nest.writes)
        self.results = tuple([numbers[x] for x in body.outputs])
        self.words += [word for pair in self.tracks[-1].indexed for word in pair]

    def _track(self, value: Value, axes: AxisMap) -> _Track:
        strides, indexed = [0] * len(self._nest.sizes), []
        for axis, size, stride in zip(axes, value.shape, value.type.layout, strict=True):
            if axis == INDEXED:
                indexed.append((size, stride))
            elif axis is not None:
                strides[axis] = stride
        return _Track(value.dtype, *self._bindings.place(value), strides, not axes, tuple(indexed))

    def _node(self, op: Operation, operands: tuple[int, ...]) -> Node:
        dtype, words = op.result.dtype, []
        match op.primitive:
            case kernel.reduce:
                return Node(op.primitive, dtype, operands, by=op.attrs["by"])
            case kernel.index:
                self.tracks.append(_Track(i64, 0, 0, list(op.attrs["steps"])))
                return Node(op.primitive, dtype, at=len(self.tracks) - 1)
            case kernel.load:
                words = [word for pair in self.tracks[operands[0]].indexed for word in pair]
            case ops.constant:
                words = [_word(op.attrs["value"], dtype)]
            case ops.check_index:
                size = op.attrs["size"]
                words = [-size if op.attrs["wraps"] else 0, size, self._bindings.fault(op)]
        self.words += words
        return Node(op.primitive, dtype, operands, len(self.words) - len(words) if words else 0)

    def cost(self) -> float:
        """Roughly the nanoseconds for one element."""
        traffic = sum(track.dtype.itemsize for track in self.tracks if any(track.strides))
        return 0.02 * traffic + sum(0.4 if node.is_costly else 0.02 for node in self.nodes)

    def call(self, order: Literal["map", "along", "across"], grid: Grid, axes: Sequence[_Axis],
             deep: Sequence[_Axis], scatter: Literal["set", "add"] | None = None) -> Call:  # fmt: skip
        """`axes` are those of the grid, and `deep` the reduced axes beyond it."""
        rows, columns = axes[-2:]
        first_result = len(self.tracks) - (1 if scatter else len(self.results))
        innermost = [rows if order == "across" else columns, *deep]
        is_empty = any(axis.size == 0 for axis in deep)
        accesses = []
        for number, track in enumerate(self.tracks):
            stride = columns.strides[number] if columns.size > 1 else 1
            # Where the inner loop does not move at all, choose as for the usual shape.
            usual = not track.is_scalar and (number < first_result or order == "map")
            moves = any(axis.strides[number] for axis in innermost) or (
                usual
                and (math.prod(axis.size for axis in innermost) == 1 or (is_empty and not any(track.strides)))
            )
            level = INNER if moves else UNIFORM if track.is_scalar else OUTER
            still = stride == 0 or level == UNIFORM or (level == OUTER and order != "across")
            step: Literal["none", "unit", "any"] = "none" if still else "unit" if stride == 1 else "any"
            accesses.append(Access(track.dtype, level, step, len(track.indexed)))
        walks = [
            Walk(track.slot, track.offset, tuple([axis.strides[number] for axis in axes]))
            for number, track in enumerate(self.tracks)
        ]
        words = self.words
        if deep:
            skipped = (len(axes) - 2) * (1 + len(walks))
            words = [*words, math.prod(axis.size for axis in deep), len(deep), skipped]
        params = grid.params(walks, words)
        for axis in reversed(deep):
            params += axis.size, *axis.strides
        return Call(
            LoopCode(
                order, bool(deep), tuple(accesses), tuple(self.nodes), self.results, len(words), scatter
            ),
            params,
        )


def _word(number: float, dtype: DType) -> int:
    """The 64-bit word whose low bytes hold `number`."""
    if not dtype.is_float:
        return ctypes.c_int64(int(number)).value
    held = ctypes.c_float(number) if dtype is f32 else ctypes.c_double(number)
    return int.from_bytes(bytes(held), "little", signed=True)


def _merged(axes: Sequence[_Axis], least: int, tracks: int) -> list[_Axis]:
    """Join neighbours that every track crosses evenly, then pad in front to at least `least` axes."""
    merged: list[_Axis] = []
    for axis in axes:
        if merged and merged[-1].strides == [stride * axis.size for stride in axis.strides]:
            axis = _Axis(merged.pop().size * axis.size, axis.strides)
        merged.append(axis)
    return [_Axis(1, [0] * tracks)] * (least - len(merged)) + merged


def _rows_for(elements_per_row: int) -> int:
    return max(1, TASK_ELEMENTS // max(1, elements_per_row))


def schedule_nest(op: Operation, bindings: Bindings) -> Launch:
    body, nest = _Body(op, bindings), op.attrs["nest"]
    count = len(body.tracks)
    axes = [
        _Axis(size, [track.strides[axis] for track in body.tracks]) for axis, size in enumerate(nest.sizes)
    ]
    nanoseconds = math.prod(nest.sizes) * body.cost()
    if nest.inner is None:
        scatter: Literal["set", "add"] | None = None
        if "accumulate" in op.attrs:
            scatter = "add" if op.attrs["accumulate"] else "set"
        axes = _merged(axes, 2, count)
        sizes = tuple([axis.size for axis in axes])
        if scatter:  # Whole rows, in order, so that the last write to a place wins.
            grid = Grid(sizes, max(1, sizes[-2]), max(1, sizes[-1]))
        elif sizes[-2] > 1 and any(abs(stride) > 1 for stride in axes[-1].strides):
            grid = Grid(sizes, TASK_ELEMENTS // TRANSPOSE_TILE, TRANSPOSE_TILE)
        else:
            grid = Grid(sizes, _rows_for(sizes[-1]), TASK_ELEMENTS)
        return Launch([body.call("map", grid, axes, (), scatter)], grid.tasks, nanoseconds, bool(scatter))

    # Follow the track that moves along the most axes: vectors go where it moves least.
    guide = max(range(count), key=lambda track: sum(axis.strides[track] != 0 for axis in axes))
    order = sorted(range(len(axes)), key=lambda axis: -(abs(axes[axis].strides[guide]) or math.inf))
    kept = _merged([axes[axis] for axis in order if axis not in nest.inner], 1, count)
    reduced = _merged([axes[axis] for axis in order if axis in nest.inner], 1, count)
    length = math.prod(axis.size for axis in reduced)
    if length == 0:  # The tasks must still run, to write the identity.
        reduced.append(_Axis(1, [0] * count))
    if order and order[-1] not in nest.inner:
        axes = [*kept[:-1], reduced[-1], kept[-1]]
        grid = Grid(tuple([axis.size for axis in axes]), reduced[-1].size, -(-_rows_for(length) // 64) * 64)
        return Launch([body.call("across", grid, axes, reduced[:-1])], grid.tasks, nanoseconds)
    axes = [*kept, reduced[-1]]
    grid = Grid(tuple([axis.size for axis in axes]), _rows_for(length), reduced[-1].size)
    return Launch([body.call("along", grid, axes, reduced[:-1])], grid.tasks, nanoseconds)


def schedule_epilogue(op: Operation, bindings: Bindings, grid: Grid) -> tuple[Call, float]:
    """The epilogue of a matrix product, on the product's own grid; and its time."""
    body = _Body(op, bindings)
    axes = [
        _Axis(size, [0 if axis is None else track.strides[axis] for track in body.tracks])
        for size, axis in zip(grid.sizes, op.attrs["nest"].reads[0], strict=True)
    ]
    return body.call("map", grid, axes, ()), math.prod(grid.sizes) * body.cost()
