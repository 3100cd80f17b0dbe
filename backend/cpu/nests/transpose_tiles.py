"""Transposes each tile of an operand into scratch memory, where an elementwise loop reads it in order."""

from __future__ import annotations

from agog.backend.builder import Builder, Routine
from agog.backend.cpu.matmul.packing import pack
from agog.backend.cpu.nests import tiles
from agog.backend.cpu.spec import TransposeCode
from agog.backend.matrix import Matrix


def transpose_kernel(name: str, code: TransposeCode) -> Routine:
    """The kernel that copies each task's tile of every operand to scratch memory, in row-major order.

    Its own run-time parameters, `frame.extras`, are the offset and the row stride of each operand's copy.
    """

    def body(k: Builder, frame: tiles.Frame) -> None:
        with frame.tiles() as tile:
            for access in range(code.operands):
                start, pitch = frame.extras[2 * access], frame.extras[2 * access + 1]
                corner = frame.base(access).to(code.dtype) + tile.offsets[access]
                source = Matrix(corner, frame.row_strides[access], frame.column_strides[access])
                target = Matrix(frame.scratch.to(code.dtype) + start, pitch, pitch.constant(1))
                pack(k, source, target, tile.rows, tile.columns)

    return tiles.kernel(name, code.operands, 2 * code.operands, body)
