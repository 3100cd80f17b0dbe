"""Cuts a matrix product into tasks."""

from __future__ import annotations

from agog.backend.cpu.grid import Grid, Walk
from agog.backend.machine import Machine
from agog.ir.dtypes import DType


def schedule(
    machine: Machine,
    dtype: DType,
    batch: tuple[int, ...],
    m: int,
    n: int,
    depth: int,
    a: Walk,
    b: Walk,
    c: Walk,
) -> tuple[Grid, list[int]]:
    """The grid over C, and the kernel's params."""
    grid = Grid((*batch, m, n), m if m * n * depth < 1 << 20 else 64, n)
    walks = [
        a._replace(strides=(*a.strides[:-1], 0)),
        b._replace(strides=(*b.strides[:-2], 0, b.strides[-1])),
        c,
    ]
    return grid, grid.params(walks, [depth, a.strides[-1], b.strides[-2]])
