"""How a CPU kernel's work is cut into tasks, and how its sizes reach it at run time.

Every kernel is `kernel(slots, params, begin, end, scratch)`, and runs the tasks `begin` to `end`. `slots`
holds the addresses of a plan's buffers, `params` is what `Grid.params` made, and `scratch` is memory of the
calling thread. Nothing about a shape is compiled in. The parameters that are a kernel's own, such as its
constants, are its *extras*.

A grid has any number of outer axes, then rows, then columns. A task is one tile of rows and columns at one
outer position, and column tiles count fastest. `tiles.py` reads all this back inside a kernel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from agog.backend.target import StridedAccess

SCRATCH_BYTES = 4 << 20  # 64-byte aligned; pages that no kernel touches cost nothing

HEADER_PARAMS = 7
PARAMS_PER_ACCESS = 4


def _tiles(size: int, block: int) -> int:
    return 1 if size is block and size else (size + block - 1) // block if block else 1


class Grid(NamedTuple):
    """The sizes of the outer axes, the rows and the columns; and the largest tile.

    An empty axis has no tiles, unless its block is 0: a reduction over nothing still has results to write.
    """

    sizes: tuple[int, ...]
    row_block: int
    column_block: int

    @property
    def tiles(self) -> tuple[int, int]:
        return _tiles(self.sizes[-2], self.row_block), _tiles(self.sizes[-1], self.column_block)

    @property
    def tasks(self) -> int:
        return math.prod(self.sizes[:-2]) * math.prod(self.tiles)

    def params(self, accesses: Sequence[StridedAccess], extras: Sequence[int] = ()) -> list[int]:
        """A header, the accesses, the kernel's `extras`, and the outer axes from the innermost out."""
        *outer, rows, columns = self.sizes
        params = [rows, columns, self.row_block, self.column_block, *self.tiles, len(outer)]
        for slot, offset, strides in accesses:
            params += slot, offset, strides[-2], strides[-1]
        params += extras
        for axis in reversed(range(len(outer))):
            params += outer[axis], *(access.strides[axis] for access in accesses)
        return params
