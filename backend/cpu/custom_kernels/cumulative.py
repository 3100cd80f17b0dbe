"""The kernel of cumulative ops, such as `cumulative_sum`.

It runs along each row, or down the columns with a vector of accumulators. Either way it takes the elements
one by one, so the order of a sum never depends on the layout.
"""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.cpu.custom_kernels.schedule import CUMULATIVE_COLUMNS
from agog.backend.cpu.nests.tiles import Frame, TaskTile, kernel
from agog.backend.cpu.spec import CustomKernelCode
from agog.backend.custom_kernels.rules import RECURRENCES


def cumulative(name: str, code: CustomKernelCode) -> Routine:
    def body(k: Builder, frame: Frame) -> None:
        totals = _Cumulative(k, frame, code)
        with frame.tiles() as tile, k.branch(frame.extras[0] != 0) as (outer_axis, inner_axis):
            with outer_axis:
                totals.outer_axis(tile)
            with inner_axis:
                totals.inner_axis(tile)

    return kernel(name, RECURRENCES[code.primitive].arity + 1, 1, body)


class _Cumulative:
    def __init__(self, k: Builder, frame: Frame, code: CustomKernelCode) -> None:
        self.k, self.frame, self.dtype, self.rule = k, frame, code.dtype, RECURRENCES[code.primitive]
        self.initial = self.rule.start(k, code.dtype)
        self.wide = self.initial.dtype

    def inner_axis(self, tile: TaskTile) -> None:
        k = self.k
        with k.loop(0, tile.rows) as row:
            rows, total = self._rows(tile, row), k.local(self.wide, self.initial)
            with k.loop(0, tile.columns) as column:
                total.value = self._advance(total.value, rows, column)

    def outer_axis(self, tile: TaskTile) -> None:
        k, lanes = self.k, self.k.lanes(self.wide)
        totals, whole = k.array(self.wide, CUMULATIVE_COLUMNS), tile.columns & -lanes
        for stride in self.frame.column_strides:
            whole = (stride == 1).select(whole, 0)
        with k.loop(0, tile.columns) as column:
            totals[column] = self.initial
        with k.loop(0, tile.rows) as row:
            rows = self._rows(tile, row)
            with k.loop(0, whole, lanes) as column:
                totals.store(column, self._advance(totals.load(column, lanes), rows, column))
            with k.loop(whole, tile.columns) as column:
                totals[column] = self._advance(totals[column], rows, column)

    def _rows(self, tile: TaskTile, row: Value) -> list[Pointer]:
        frame = self.frame
        return [
            frame.base(access).to(self.dtype) + (offset + row * frame.row_strides[access])
            for access, offset in enumerate(tile.offsets)
        ]

    def _advance(self, total: Value, rows: list[Pointer], column: Value) -> Value:
        """Take in the operands at a column, and write the new total there."""
        strides = self.frame.column_strides
        *operands, result = (row + column * stride for row, stride in zip(rows, strides, strict=True))
        total = self.rule.step(total, *(x.load(0, total.lanes).astype(self.wide) for x in operands))
        result.store(0, total.astype(self.dtype))
        return total
