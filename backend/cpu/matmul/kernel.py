"""The matrix product kernel."""

from __future__ import annotations

from agog.backend.builder import Builder, Routine
from agog.backend.cpu import tiles
from agog.backend.machine import Machine
from agog.ir.dtypes import DType, f64


def matmul(name: str, machine: Machine, dtype: DType) -> Routine:
    """The kernel for every shape and layout of one dtype."""

    def body(k: Builder, frame: tiles.Frame) -> None:
        depth, a_step, b_step = (frame.extras[word] for word in range(3))
        with frame.tiles() as tile, k.loop(0, tile.rows) as i, k.loop(0, tile.columns) as j:
            a, b, c = (frame.base(walk).to(dtype) + tile.offsets[walk] for walk in range(3))
            a, b = a + i * frame.row_strides[0], b + j * frame.column_strides[1]
            total = k.local(f64, 0)
            with k.loop(0, depth) as p:
                total.value += a[p * a_step].astype(f64) * b[p * b_step].astype(f64)
            c[i * frame.row_strides[2] + j] = total.value.astype(dtype)

    return tiles.kernel(name, 3, 3, body)
