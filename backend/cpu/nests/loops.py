"""Emits the kernel of a map, gather or scatter: loops over a tile's rows, and over vectors of its columns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from agog.backend.builder import Builder, Operand, Routine, Value
from agog.backend.cpu.nests.elements import Elements, Position
from agog.backend.cpu.nests.tiles import Frame, TaskTile, kernel
from agog.backend.nests.reduction_passes import ReductionPass, ReductionPasses
from agog.backend.nests.spec import UNIFORM, LoopCode
from agog.ir.dtypes import boolean, i64

MAX_LANES = 32

Visit: TypeAlias = Callable[[Position, Value], None]  # gets the position, and the row's or column's number


class Loops:
    """Emits the loops of a map. The subclasses for reductions override `cover`."""

    def __init__(self, k: Builder, frame: Frame, code: LoopCode) -> None:
        self.k, self.frame, self.code = k, frame, code
        self.elements, self.plan = Elements(k, frame, code), ReductionPasses(code)
        self.lanes = self._choose_lanes()

    @classmethod
    def kernel(cls, name: str, code: LoopCode) -> Routine:
        return kernel(name, len(code.accesses), code.params, lambda k, frame: cls(k, frame, code).emit())

    def _choose_lanes(self) -> int:
        """Enough to fill two registers of the widest type, since two independent chains hide latency."""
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
            offsets = list(tile.offsets)
            for number, access in enumerate(self.code.accesses):
                if access.is_transposed:  # Each tile of it is copied to the same place.
                    offsets[number] = origin.offsets[number]
                    self.elements.bases[number] = self.frame.scratch.to(access.dtype)
            self.cover(tile, origin.at(offsets))

    def cover(self, tile: TaskTile, corner: Position) -> None:
        """Emit the loops over one tile, whose first element is at `corner`."""
        (pass_,) = self.plan.passes

        def row(start: Position, _: Value) -> None:
            self.elements.compute(pass_.before, start)
            self.columns(start, tile.columns, lambda at, _: self.step(pass_, at))

        self.rows(corner, 0, tile.rows, row)

    def rows(self, at: Position, start: Operand, stop: Value, visit: Visit) -> None:
        with self.k.loop(start, stop) as row:
            visit(at.moved(row, list(self.frame.row_strides)), row)

    def columns(self, at: Position, count: Value, visit: Visit) -> None:
        k, lanes, strides = self.k, self.lanes, self.elements.column_strides
        whole = count & -lanes
        # LLVM may leave a broadcast in the loop. Coordinates and conditions are cheaper as scalars, and so
        # is an operand of a function such as `pow`, whose work on a scalar LLVM takes out of the loop.
        scalars = {operand for node in self.code.nodes if node.is_costly for operand in node.operands}
        spread = {
            number: x if x.dtype in (i64, boolean) or number in scalars else x.splat(lanes)
            for number, x in at.values.items()
        }
        with k.loop(0, whole, lanes) as column:
            visit(replace(at, lanes=lanes, values=spread).moved(column, strides), column)
        lanes //= 2  # The tail goes one register at a time: less code, and quicker if it is all.
        with k.loop(whole, count, lanes) as column:
            visit(
                replace(at.moved(column, strides), lanes=lanes, count=(count - column).minimum(lanes)), column
            )

    def step(self, pass_: ReductionPass, at: Position) -> None:
        """Emit what a pass does at one position, apart from accumulating."""
        elements = self.elements
        for number, result in pass_.reloads.items():
            at.values[number] = elements.load(elements.access_of(result), at)
        elements.compute(pass_.inside, at)
        for result, number in pass_.parks.items():
            elements.store(elements.access_of(result), at.values[number], at)
        elements.store_results(pass_.results, at)
