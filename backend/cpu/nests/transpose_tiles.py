"""Turns each tile of a map's transposed operands round, into scratch memory, just before the map reads it."""

from __future__ import annotations

from agog.backend.builder import Builder, Routine
from agog.backend.cpu.matmul.packing import pack
from agog.backend.cpu.nests import tiles
from agog.backend.cpu.spec import StagingCode
from agog.backend.matrix import Matrix


def staging_kernel(name: str, code: StagingCode) -> Routine:
    """Its extras are, for each operand, where its copy starts and how far apart the rows of that lie."""

    def body(k: Builder, frame: tiles.Frame) -> None:
        with frame.tiles() as tile:
            for walk in range(code.operands):
                start, pitch = frame.extras[2 * walk], frame.extras[2 * walk + 1]
                corner = frame.base(walk).to(code.dtype) + tile.offsets[walk]
                source = Matrix(corner, frame.row_strides[walk], frame.column_strides[walk])
                target = Matrix(frame.scratch.to(code.dtype) + start, pitch, pitch.constant(1))
                pack(k, source, target, tile.rows, tile.columns)

    return tiles.kernel(name, code.operands, 2 * code.operands, body)
