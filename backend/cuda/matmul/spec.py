"""Descriptions of the kernels for matrix products.

A and B are treated alike: each has an *extent*, its rows or its columns, and the *depth* that they share.
An operand *is deep* if its elements lie closest along the depth.
"""

from __future__ import annotations

from typing import NamedTuple

from agog.backend.cuda.nests.spec import BodyCode
from agog.ir.dtypes import DType


class ProductCode(NamedTuple):
    """Sums are rounded to the first operand of the `epilogue`, which may do no more than store them."""

    dtype: DType
    tile_rank: int
    epilogue: BodyCode
    epilogue_rank: int


class Tiling(NamedTuple):
    """A block computes a tile of the result, and goes through the depth a `step` at a time."""

    rows: int
    columns: int
    step: int
    threads: int
    blocks: int  # for which a multiprocessor should have registers


class TiledCode(NamedTuple):
    product: ProductCode
    tiling: Tiling
    is_k_major: tuple[bool, bool]


class FmaCode(TiledCode):
    """Each thread sums a small square in its registers."""


class TensorCoreCode(TiledCode):
    """Each warp sums a quarter of the tile, of halves."""


class WarpgroupCode(TiledCode):
    """Each warpgroup sums 64 rows of the tile, of halves. It needs sm_90."""

    STAGES = 4

    @property
    def stage_bytes(self) -> int:
        return 2 * (self.tiling.rows + self.tiling.columns) * self.tiling.step


class ThinCode(NamedTuple):
    """A group of threads shares the depth for a few `rows` of A, and for one column of a deep B or else a
    pack of columns. If it `is_sum`, A is a row of ones that is nowhere in memory."""

    product: ProductCode
    rows: int
    is_k_major: bool
    is_sum: bool
