"""Lays a loop nest on the CPU's grid: which axis is vectorised, which axes merge, how large a task is."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import NamedTuple

from agog.backend.cpu.code import INNER, OUTER, UNIFORM, Access, LoopCode, Node, Order, Scatter
from agog.backend.cpu.grid import Grid, Walk
from agog.backend.target import Bindings, Call, Launch
from agog.ir import Operation, Value, buffer, kernel, ops
from agog.ir.dtypes import DType, f32, i64
from agog.ir.kernel import INDEXED
from agog.ir.ops import AxisMap
from agog.ir.types import Shape

TASK_ELEMENTS = 1 << 14
TRANSPOSE_TILE = 64
COLUMN_RUN = 64  # whole vectors and whole cache lines, for any dtype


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


class Body:
    """A nest's body as nodes, with the tracks and the run-time words that they read."""

    def __init__(self, op: Operation, bindings: Bindings) -> None:
        self._bindings, self._nest = bindings, op.attrs["nest"]
        body = op.attrs["body"]
        operands, results = buffer.nest_operands(op)
        self.scatter: Scatter = None
        if "accumulate" in op.attrs:
            self.scatter = "add" if op.attrs["accumulate"] else "set"
        # Where everything has rank 0, nothing is set apart as a scalar: the kernel for vectors will do.
        self._has_scalars = any(self._nest.reads + self._nest.writes)
        self.tracks = list(map(self._track, operands, self._nest.reads))
        self.nodes = [Node(None, x.dtype, at=number) for number, x in enumerate(operands)]
        self.words: list[int] = []
        numbers = {value: number for number, value in enumerate(body.inputs)}
        for scalar in body.ops:
            numbers[scalar.result] = len(self.nodes)
            self.nodes.append(self._node(scalar, tuple([numbers[x] for x in scalar.operands])))
        self._first_result = len(self.tracks)
        self.tracks += map(self._track, results, self._nest.writes)
        self.results = tuple([numbers[x] for x in body.outputs])
        self.words += [word for pair in self.tracks[-1].indexed for word in pair]

    def _track(self, value: Value, axes: AxisMap) -> _Track:
        strides, indexed = [0] * len(self._nest.sizes), []
        for axis, size, stride in zip(axes, value.shape, _layout(value), strict=True):
            if axis == INDEXED:
                indexed.append((size, stride))
            elif axis is not None:
                strides[axis] = stride
        is_scalar = self._has_scalars and not axes
        return _Track(value.dtype, *self._bindings.place(value), strides, is_scalar, tuple(indexed))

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

    def _usually_moves(self, number: int) -> bool:
        """Whether a track of a reduction over one element would follow reduced axes that were longer."""
        if number < self._first_result:
            # An operand that follows the kept axes and has no axis to spare has none of the reduced ones.
            reads = self._nest.reads
            is_kept = (
                number < len(reads) and None not in reads[number] and any(None in axes for axes in reads)
            )
            return not (self.tracks[number].is_scalar or is_kept)
        moving: list[bool] = []
        for node in self.nodes:
            if node.primitive in (None, kernel.index):
                moving.append(self._usually_moves(node.at))
            else:
                moving.append(not node.by and any(moving[x] for x in node.operands))
        return moving[self.results[number - self._first_result]]

    def _access(self, number: int, order: Order, columns: _Axis, innermost: Sequence[_Axis]) -> Access:
        track = self.tracks[number]
        if all(axis.size == 1 for axis in innermost):
            # The inner loop takes one step, so any choice is right. The usual shape's needs no new kernel.
            moves = not track.is_scalar if order == "map" else self._usually_moves(number)
        else:
            moves = any(axis.strides[number] for axis in innermost)
        # A reduction of a single row takes a scalar as that row's own, and so shares the kernel for many.
        is_one_row = order != "map" and len(self._nest.inner) == len(self._nest.sizes)
        level = INNER if moves else UNIFORM if track.is_scalar and not is_one_row else OUTER
        stride = columns.strides[number] if columns.size > 1 else 1
        still = stride == 0 or not (moves or order == "across")
        return Access(
            track.dtype, level, "none" if still else "unit" if stride == 1 else "any", len(track.indexed)
        )

    def call(self, order: Order, grid: Grid, axes: Sequence[_Axis], deep: Sequence[_Axis] = ()) -> Call:
        """`axes` are those of the grid, and `deep` the reduced axes beyond it."""
        rows, columns = axes[-2:]
        innermost = [rows if order == "across" else columns, *deep]
        accesses = tuple(
            [self._access(number, order, columns, innermost) for number in range(len(self.tracks))]
        )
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
        code = LoopCode(
            order, bool(deep), accesses, tuple(self.nodes), self.results, len(words), self.scatter
        )
        return Call(code, params)


def _layout(value: Value) -> Shape:
    """Its strides. Those of an empty tensor are never taken, so they may as well be the usual ones."""
    if value.type.size:
        return value.type.layout
    sizes = [size or 1 for size in value.shape]
    return tuple([0 if size == 1 else math.prod(sizes[at + 1 :]) for at, size in enumerate(value.shape)])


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
        if merged and merged[-1].strides == [stride * (axis.size or 1) for stride in axis.strides]:
            axis = _Axis(merged.pop().size * axis.size, axis.strides)
        merged.append(axis)
    return [_Axis(1, [0] * tracks)] * (least - len(merged)) + merged


def _sizes(axes: Sequence[_Axis]) -> Shape:
    return tuple([axis.size for axis in axes])


def _rows_for(elements_per_row: int) -> int:
    return max(1, TASK_ELEMENTS // max(1, elements_per_row))


def schedule_nest(op: Operation, bindings: Bindings) -> Launch:
    body, nest = Body(op, bindings), op.attrs["nest"]
    axes = [
        _Axis(size, [track.strides[axis] for track in body.tracks]) for axis, size in enumerate(nest.sizes)
    ]
    grid, call = _map(body, axes) if nest.inner is None else _reduction(body, axes, nest.inner)
    return Launch([call], grid.tasks, math.prod(nest.sizes) * body.cost(), is_ordered=bool(body.scatter))


def _map(body: Body, axes: list[_Axis]) -> tuple[Grid, Call]:
    axes = _merged(axes, 2, len(body.tracks))
    *_, rows, columns = sizes = _sizes(axes)
    if body.scatter:  # Whole rows, in order, so that the last write to a place wins.
        grid = Grid(sizes, rows or 1, columns or 1)
    elif rows > 1 and any(abs(stride) > 1 for stride in axes[-1].strides):
        grid = Grid(sizes, TASK_ELEMENTS // TRANSPOSE_TILE, TRANSPOSE_TILE)
    else:
        grid = Grid(sizes, _rows_for(columns), TASK_ELEMENTS)
    return grid, body.call("map", grid, axes)


def _reduction(body: Body, axes: list[_Axis], inner: Shape) -> tuple[Grid, Call]:
    count = len(body.tracks)
    # Follow the track that moves along the most axes: vectors go where it moves least.
    guide = max(range(count), key=lambda track: sum(axis.strides[track] != 0 for axis in axes))
    order = sorted(range(len(axes)), key=lambda axis: -(abs(axes[axis].strides[guide]) or math.inf))
    kept = _merged([axes[axis] for axis in order if axis not in inner], 1, count)
    *deep, reduced = _merged([axes[axis] for axis in order if axis in inner], 1, count)
    results_per_task = _rows_for(reduced.size * math.prod(_sizes(deep)))
    if order and order[-1] not in inner:
        axes = [*kept[:-1], reduced, kept[-1]]
        grid = Grid(_sizes(axes), reduced.size, -(-results_per_task // COLUMN_RUN) * COLUMN_RUN)
        return grid, body.call("across", grid, axes, deep)
    axes = [*kept, reduced]
    grid = Grid(_sizes(axes), results_per_task, reduced.size)
    return grid, body.call("along", grid, axes, deep)


def schedule_epilogue(op: Operation, bindings: Bindings, grid: Grid) -> tuple[Call, float]:
    """The epilogue of a matrix product, on the product's own grid; and its time."""
    body = Body(op, bindings)
    axes = [
        _Axis(size, [0 if axis is None else track.strides[axis] for track in body.tracks])
        for size, axis in zip(grid.sizes, op.attrs["nest"].reads[0], strict=True)
    ]
    return body.call("map", grid, axes), math.prod(grid.sizes) * body.cost()
