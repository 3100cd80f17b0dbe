"""The specs of the CUDA kernels for matrix products.

A and B are treated alike. Each has an *extent*, which is M for A and N for B, and they share K, whose length
is `k_size`. An operand is *K-major* if its stride along K is the shorter one, as that of a row-major A is.
"""

from __future__ import annotations

from typing import NamedTuple

from agog.backend.cuda.nests.spec import BodyCode
from agog.ir.dtypes import DType


class ProductCode(NamedTuple):
    """What all the kernels share. Sums are rounded to the dtype of the `epilogue`'s first operand, and given
    to it. With nothing fused, the epilogue only stores them.
    """

    dtype: DType
    tile_rank: int
    epilogue: BodyCode
    epilogue_rank: int


class Tiling(NamedTuple):
    """A block of `threads` computes a tile of the result, and goes through K a `step` at a time."""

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
    """The tiled kernel without tensor cores: each thread accumulates a small square in its registers."""


class TensorCoreCode(TiledCode):
    """The tiled kernel for float16 and bfloat16 by `mma.sync`: each warp accumulates a quarter of the
    tile."""


class WarpgroupCode(TiledCode):
    """The tiled kernel for float16 and bfloat16 by `wgmma`, on sm_90: each warpgroup accumulates 64 rows."""

    STAGES = 4

    @property
    def stage_bytes(self) -> int:
        return 2 * (self.tiling.rows + self.tiling.columns) * self.tiling.step


class ThinCode(NamedTuple):
    """The kernel for an A of a few `rows`, as in a vector-matrix product.

    A thread group splits K for one column of a K-major B, or else for a vector of columns. With `is_sum`, A
    is an implicit row of ones: that is how the partial results of split-K are added up.
    """

    product: ProductCode
    rows: int
    is_k_major: bool
    is_sum: bool
