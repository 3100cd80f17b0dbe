"""Copies an operand of halves from global to shared memory with `cp.async`, one K step at a time.

The operand keeps the orientation that it has in global memory: a *line* is a row of the tile if the operand
is K-major, and otherwise one index along K. Lines over 128 bytes are cut into *panels* of that width.
Within a line the 16-byte vectors are swizzled, so that the same vector of 8 lines covers all the banks. For
lines of 128 bytes this is the layout that `wgmma` calls the 128-byte swizzle.
"""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Value, gpu
from agog.backend.cuda.matmul.product import Cursor, MatmulOperand, load_part
from agog.backend.cuda.matmul.spec import Tiling
from agog.backend.cuda.nests.schedule import VECTOR_BYTES
from agog.ir.dtypes import i32, i64

LANES = 8  # halves in a vector
PANEL = 64  # halves in a line of a panel


class AsyncOperand:
    """A tile of `side` rows of A, or columns of B. Offsets in `shared` are in bytes."""

    def __init__(
        self, k: Builder, tiling: Tiling, side: int, matrix: MatmulOperand, is_k_major: bool, shared: Pointer
    ) -> None:
        self._k, self._tiling, self._matrix = k, tiling, matrix
        self.side, self.is_k_major, self.shared = side, is_k_major, shared
        self._lines, length = (side, tiling.step) if is_k_major else (tiling.step, side)
        self.line_bytes = min(length, PANEL) // LANES * VECTOR_BYTES
        self.panel_bytes = self._lines * self.line_bytes
        self._is_aligned = matrix.is_aligned(is_k_major, LANES)
        self._extent = matrix.extent.minimum(side).astype(i32)
        thread, vectors = gpu.thread_index(k), length // LANES
        self._line, self._vector, self._lines_at_once = (
            thread // vectors,
            thread & vectors - 1,
            tiling.threads // vectors,
        )
        along, between = matrix.strides(is_k_major)
        offset = self._line.astype(i64) * between + self._vector.astype(i64) * LANES * along
        self._cursor = Cursor(matrix, offset, tiling.step)

    def offset(self, line: Value, vector: Value) -> Value:
        """Where a vector lies within a stage."""
        swizzle = (line & 7) >> (self.line_bytes == 64)
        start = (vector >> 3) * self.panel_bytes + line * self.line_bytes
        return start + (vector & 7 ^ swizzle) * VECTOR_BYTES

    def fetch(self, stage: Value, left: Value) -> None:
        """Start to copy the next step, when this much of K is left. Outside the matrix it is zero."""
        k, matrix, apart = self._k, self._matrix, self._lines_at_once
        first, (along, between) = self._cursor.pointer, matrix.strides(self.is_k_major)
        target = self.shared + (stage + self.offset(self._line, self._vector))
        is_whole = self._is_aligned & (self._extent == self.side) & (left >= self._tiling.step)
        with k.branch(is_whole, likely=True) as (whole, in_part):
            with whole:
                for line in range(0, self._lines, apart):
                    _copy(target + line * self.line_bytes, first + between * line, k.constant(i32, LANES))
            with in_part, k.loop(0, self._lines, apart) as at:
                lines, length = (self._extent, left) if self.is_k_major else (left, self._extent)
                count = (length - self._vector * LANES).maximum(0).minimum(LANES)
                count = (self._line + at.astype(i32) < lines).select(count, 0)
                to, source = target + at * self.line_bytes, gpu.pinned(first + between * at)
                with k.branch(self._is_aligned) as (aligned, scattered):
                    with aligned:
                        _copy(to, k.choose(count > 0, source, matrix.pointer), count)
                    with scattered:
                        gpu.store_vector(to, load_part(source, along, count, LANES))
        self._cursor.advance()


def _copy(target: Pointer, source: Pointer, count: Value) -> None:
    """Start to copy this many halves, and zeros for the rest of a vector."""
    operands = gpu.shared_address(target), gpu.global_address(source), count * 2
    gpu.ptx(target.k, "cp.async.cg.shared.global [$0], [$1], 16, $2;", [], *operands)
