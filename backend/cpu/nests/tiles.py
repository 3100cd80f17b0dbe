"""The kernel's side of `grid.py`: emits a CPU kernel's signature, and the loop over its tasks."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.cpu.nests.grid import HEADER_PARAMS, PARAMS_PER_ACCESS
from agog.ir.dtypes import i64

PARAMETERS = ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(ctypes.c_int64), i64, i64, ctypes.c_void_p


@dataclass(frozen=True)
class TaskTile:
    """The tile of one task. For each access, `offsets` leads from its slot to the tile's first element."""

    number: Value
    rows: Value
    columns: Value
    offsets: list[Value]


class Frame:
    """The arguments of a kernel that has this many accesses and extras, as values in its code."""

    def __init__(self, k: Builder, arguments: Sequence[Pointer | Value], accesses: int, extras: int) -> None:
        slots, params, begin, end, scratch = arguments
        assert isinstance(slots, Pointer) and isinstance(params, Pointer) and isinstance(scratch, Pointer)
        assert isinstance(begin, Value) and isinstance(end, Value)
        self.k, self.slots, self.scratch = k, slots, scratch
        self._params, self._begin, self._end = params, begin, end
        self._accesses = [params + (HEADER_PARAMS + PARAMS_PER_ACCESS * index) for index in range(accesses)]
        self.extras = params + (HEADER_PARAMS + PARAMS_PER_ACCESS * accesses)
        self.outer_axes = self.extras + extras
        self.row_strides: list[Value] = [access[2] for access in self._accesses]
        self.column_strides: list[Value] = [access[3] for access in self._accesses]

    def base(self, access: int) -> Pointer:
        """The address in an access's slot."""
        base: Pointer = self.slots[self._accesses[access][0]]
        return base

    def stop(self) -> None:
        self.k.ret()

    def start(self, access: int) -> Value:
        """An access's offset at the origin of the grid."""
        start: Value = self._accesses[access][1]
        return start

    def advance(self, offsets: Sequence[Value], position: Value, axes: Pointer, rank: Value) -> list[Value]:
        """`offsets` moved to a flat position over `rank` axes, each a size and a stride for every access."""
        k, moved = self.k, [self.k.local(i64, offset) for offset in offsets]
        rest = k.local(i64, position)
        with k.loop(0, rank) as number:
            axis = axes + number * (1 + len(offsets))
            index, size = k.local(i64, rest.value), axis[0]
            rest.value = 0
            with k.when(index.value >= size):  # Divisions are slow, and the outermost axis needs none.
                index.value, rest.value = index.value % size, index.value // size
            for access, offset in enumerate(moved):
                offset.value += index.value * axis[1 + access]
        return [offset.value for offset in moved]

    @contextlib.contextmanager
    def tiles(self) -> Iterator[TaskTile]:
        """Loop over this call's tasks."""
        k = self.k
        rows, columns, row_block, column_block = (self._params[param] for param in range(4))
        with k.loop(self._begin, self._end) as task:
            row, column = k.local(i64, 0), k.local(i64, 0)
            offsets = [k.local(i64, self.start(access)) for access in range(len(self._accesses))]
            with k.when(task != 0):  # A small kernel is one task, and should not pay for divisions.
                row_tiles, column_tiles, rank = (self._params[param] for param in range(4, HEADER_PARAMS))
                column.value = task % column_tiles * column_block
                row.value = task // column_tiles % row_tiles * row_block
                position = task // column_tiles // row_tiles
                outer = self.advance([offset.value for offset in offsets], position, self.outer_axes, rank)
                for access, offset in enumerate(offsets):
                    corner = row.value * self.row_strides[access] + column.value * self.column_strides[access]
                    offset.value = outer[access] + corner
            yield TaskTile(
                task,
                (rows - row.value).minimum(row_block),
                (columns - column.value).minimum(column_block),
                [offset.value for offset in offsets],
            )


def kernel(name: str, accesses: int, extras: int, body: Callable[[Builder, Frame], None]) -> Routine:
    """The function to export for a kernel."""
    return Routine(
        name, None, PARAMETERS, lambda k, *arguments: body(k, Frame(k, arguments, accesses, extras))
    )
