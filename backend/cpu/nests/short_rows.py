"""Emits the kernel of a map or a reduction of short rows, in which each lane of a vector takes a whole row.

The body is unrolled along the row, and shuffles turn the rows in memory into one vector for each column:

    x0 y0 z0 x1 y1 z1 x2 y2 z2 ...   ->   (x0 x1 x2 ...), (y0 y1 y2 ...), (z0 z1 z2 ...)

A reduction then combines those vectors, and never the lanes of one.
"""

from __future__ import annotations

from dataclasses import replace

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.builder.layout import size_of
from agog.backend.cpu.matmul.packing import transposed
from agog.backend.cpu.nests.accumulators import Combiner
from agog.backend.cpu.nests.elements import Position
from agog.backend.cpu.nests.loops import Loops
from agog.backend.cpu.nests.tiles import Frame, TaskTile, kernel
from agog.backend.cpu.spec import RowStrides, ShortRowsCode
from agog.backend.nests.spec import INNER, UNIFORM

_FEW_APART = 4  # Rows that are further apart take fewer shuffles if small squares of them are transposed.


def short_rows_kernel(name: str, code: ShortRowsCode) -> Routine:
    loop = code.loop
    return kernel(name, len(loop.accesses), loop.params, lambda k, frame: _ShortRows(k, frame, code).emit())


class _ShortRows(Loops):
    """The short axis is the grid's rows, and vectors lie along its columns as in any kernel.

    A last, partial vector goes through copies on the stack, so that the body is emitted only once.
    """

    def __init__(self, k: Builder, frame: Frame, code: ShortRowsCode) -> None:
        super().__init__(k, frame, code.loop)
        self._length = code.length
        self._strides = {
            access: strides
            for access, strides in enumerate(code.strides)
            if strides and code.loop.accesses[access].level != UNIFORM
        }

    def cover(self, tile: TaskTile, corner: Position) -> None:
        k, elements, lanes = self.k, self.elements, self.lanes // 2
        with k.loop(0, tile.columns, lanes) as column:
            count = (tile.columns - column).minimum(lanes)
            at = replace(corner.moved(column, elements.column_strides), lanes=lanes, count=count)
            is_partial = count < lanes
            places = {access: elements.bases[access] + at.offsets[access] for access in self._strides}
            copies = {x: k.array(places[x].element, self._span(self._strides[x], lanes)) for x in places}
            results = [access for access in places if access >= elements.access_of(0)]

            def copy(access: int, source: Pointer, target: Pointer, count: Value = count) -> None:
                strides = self._strides[access]
                with k.loop(0, (count - 1) * strides.between + self._span(strides, 1)) as index:
                    target[index] = source[index]

            with k.when(is_partial, likely=False):
                for access in places.keys() - results:
                    copy(access, places[access], copies[access])
            self._unrolled(at, {x: k.choose(is_partial, copies[x], places[x]) for x in places})
            with k.when(is_partial, likely=False):
                for access in results:
                    copy(access, copies[access], places[access])

    def _span(self, strides: RowStrides, rows: int) -> int:
        """How many elements there are from the first of so many rows to the last."""
        return (rows - 1) * strides.between + (self._length - 1) * strides.within + 1

    def _unrolled(self, first: Position, memory: dict[int, Pointer]) -> None:
        """Emit the body for one vector of rows. `memory` has the address of the first, for each access."""
        code, steps = self.code, self.frame.row_strides
        row = [first.moved(steps[0].constant(at), list(steps)) for at in range(self._length)]
        for number, (node, level) in enumerate(zip(code.nodes, self.plan.levels, strict=True)):
            if level == UNIFORM or (node.primitive is None and node.at not in memory):
                continue
            if node.primitive is None:
                values = self._load(memory[node.at], self._strides[node.at], first.lanes)
            elif node.by:
                terms = [at.values[node.operands[0]].splat(first.lanes) for at in row]
                values = [Combiner(node).of_short_row(terms, self.lanes)]
            else:
                distinct = row if level == INNER else row[:1]
                self.elements.compute([number], *distinct)
                values = [at.values[number] for at in distinct]
            for at, value in zip(row, values * len(row), strict=False):
                at.values[number] = value
        for result, number in enumerate(code.results):
            access = self.elements.access_of(result)
            columns = row[: self._strides[access].between]
            memory[access].store(0, _interleaved([at.values[number].splat(first.lanes) for at in columns]))

    def _load(self, memory: Pointer, strides: RowStrides, lanes: int) -> list[Value]:
        """A vector for each element of a row, or just one if they are all the same."""
        starts = [at * strides.within for at in range(self._length if strides.within else 1)]
        if not strides.between:
            return [memory.load(start) for start in starts]
        side = 2 if size_of(memory.element) == 8 else 4
        if strides.within == 1 and strides.between > _FEW_APART and min(len(starts), lanes) >= side:
            columns: dict[int, Value] = {}
            for first in (min(at, len(starts) - side) for at in starts[::side]):
                segments = [memory.load(first + row * strides.between, side) for row in range(lanes)]
                columns.update(enumerate(transposed(segments, segments[0].dtype), first))
            return [columns[at] for at in starts]
        whole = memory.load(0, self._span(strides, lanes))
        return [whole.shuffle(range(x, x + lanes * strides.between, strides.between)) for x in starts]


def _interleaved(columns: list[Value]) -> Value:
    """The first lane of each vector, then the second of each, and so on."""
    lanes, parts = columns[0].lanes, columns
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [low.shuffle(range(2 * low.lanes), high) for low, high in pairs]
    return parts[0].shuffle([at * lanes + lane for lane in range(lanes) for at in range(len(columns))])
