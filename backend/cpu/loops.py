"""The loops of maps, reductions, gathers and scatters, over explicit vectors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from agog.backend.builder import Builder, Local, Routine, Value
from agog.backend.cpu.elements import Elements, Position
from agog.backend.cpu.tiles import Frame, Tile, kernel
from agog.backend.nests.code import UNIFORM, LoopCode, Node
from agog.backend.nests.sweeps import Sweep, Sweeps
from agog.backend.scalar import RULES

MAX_LANES = 32


def loops(name: str, code: LoopCode) -> Routine:
    return kernel(name, len(code.accesses), code.words, lambda k, frame: _Loops(k, frame, code).emit())


class _Total:
    """The running value of one reduction, in each lane."""

    def __init__(self, k: Builder, node: Node, lanes: int) -> None:
        assert node.by is not None
        self._k, self._node, self._combine = k, node, RULES[node.by.combine]
        self._dtype = node.by.accumulator(node.dtype)
        self._identity = node.by.identity(node.dtype)
        self._lanes: Local = k.local(self._dtype, self._identity, lanes)

    def take(self, at: Position, is_along: bool) -> None:
        term = at.values[self._node.operands[0]]
        if is_along and at.count is not None:
            term = self._k.first(at.count, at.lanes).select(term, self._identity)
        self._lanes.value = self._combine(term.astype(self._dtype), self._lanes.value)

    def result(self, is_along: bool) -> Value:
        total: Value = self._lanes.value
        return (total.reduce(self._combine) if is_along else total).astype(self._node.dtype)


class _Loops:
    def __init__(self, k: Builder, frame: Frame, code: LoopCode) -> None:
        self.k, self.frame, self.code = k, frame, code
        self.elements, self.plan = Elements(k, frame, code), Sweeps(code)
        self.lanes = self._choose_lanes()

    def _choose_lanes(self) -> int:
        """Two registers of the widest type: two independent chains of instructions hide their latency."""
        moving = [
            node.dtype for node, at in zip(self.code.nodes, self.plan.levels, strict=True) if at != UNIFORM
        ]
        moving = moving or [self.code.accesses[-1].dtype]
        bits = max(dtype.bits for dtype in [dtype for dtype in moving if dtype.is_float] or moving)
        return min(MAX_LANES, 2 * self.k.machine.vector_bits // bits)

    def emit(self) -> None:
        origin = Position([self.frame.start(access) for access in range(len(self.code.accesses))])
        self.elements.compute(self.plan.uniform, origin)
        with self.frame.tiles() as tile:
            corner = origin.at(tile.offsets)
            outer = self._columns if self.code.order == "across" else self._rows
            outer(tile, corner, lambda at: self._sweeps(tile, at))

    def _rows(self, tile: Tile, at: Position, body: Callable[[Position], None]) -> None:
        with self.k.loop(0, tile.rows) as row:
            body(at.moved(row, list(self.frame.row_strides)))

    def _columns(self, tile: Tile, at: Position, body: Callable[[Position], None]) -> None:
        k, lanes, strides = self.k, self.lanes, self.elements.column_strides
        whole = tile.columns & -lanes
        with k.loop(0, whole, lanes) as column:
            body(replace(at.moved(column, strides), lanes=lanes))
        # A map's tail goes one register at a time, which is less code and quicker for a tiny tensor.
        lanes //= 2 if self.code.order == "map" else 1
        with k.loop(whole, tile.columns, lanes) as column:
            count = (tile.columns - column).minimum(lanes)
            body(replace(at.moved(column, strides), lanes=lanes, count=count))

    @contextlib.contextmanager
    def _deep_axes(self, at: Position) -> Iterator[Position]:
        if not self.code.is_deep:
            yield at
            return
        count, rank, skipped = (self.frame.extras[self.code.words - 3 + word] for word in range(3))
        with self.k.loop(0, count) as position:
            yield at.at(self.frame.advance(at.offsets, position, self.frame.outer_axes + skipped, rank))

    def _sweeps(self, tile: Tile, at: Position) -> None:
        """All the work for one step of the outer loop."""
        for sweep in self.plan.sweeps:
            self.elements.compute(sweep.before, at)
            if sweep.reductions or sweep.results:
                self._sweep(tile, sweep, at)
        if self.plan.outer_results:
            self.elements.store_results(self.plan.outer_results, at)

    def _sweep(self, tile: Tile, sweep: Sweep, outer: Position) -> None:
        elements, is_along = self.elements, self.code.order == "along"
        totals = {number: _Total(self.k, self.code.nodes[number], self.lanes) for number in sweep.reductions}

        def step(at: Position) -> None:
            for number, result in sweep.reloads.items():
                at.values[number] = elements.load(elements.access_of(result), at)
            elements.compute(sweep.inside, at)
            for result, number in sweep.parks.items():
                elements.store(elements.access_of(result), at.values[number], at)
            for total in totals.values():
                total.take(at, is_along)
            elements.store_results(sweep.results, at)

        with self._deep_axes(outer) as start:
            (self._rows if self.code.order == "across" else self._columns)(tile, start, step)
        outer.values.update((number, total.result(is_along)) for number, total in totals.items())
