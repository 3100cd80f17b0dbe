"""NumPy's functions that the Array API standard lacks. They have NumPy's signatures, and agog's dtypes.

The modules here load on first use. Until then `agog` holds a placeholder for each name in this table.
"""

from __future__ import annotations

from typing import Any

from agog.frontend.ops.placeholders import Placeholder
from agog.frontend.tensor import Tensor

NAMES = {
    "binning": "bincount digitize histogram histogram_bin_edges",
    "conversions": "array ascontiguousarray copy issubdtype ndim promote_types shape size",
    "diagonals": "diag diag_indices diagflat diagonal fill_diagonal trace tri tril_indices triu_indices",
    "elementwise": """
        array_equal cbrt deg2rad divmod exp2 fabs float_power fmax fmin fmod heaviside isneginf isposinf
        logaddexp2 nan_to_num rad2deg rint select sinc
    """,
    "grids": "geomspace indices ix_ logspace ravel_multi_index unravel_index vander",
    "joining": "append block column_stack delete dstack hstack insert vstack",
    "mapping": "apply_along_axis vectorize",
    "nans": "nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmin nanprod nanstd nansum nanvar",
    "products": "cross dot inner kron outer vdot",
    "quantiles": "median nanmedian nanpercentile nanquantile percentile quantile",
    "searching": "argpartition argwhere flatnonzero partition unique",
    "signals": "convolve correlate ediff1d gradient interp polyval trapezoid",
    "statistics": "average corrcoef cov ptp",
    "views": """
        array_split atleast_1d atleast_2d atleast_3d dsplit fliplr flipud hsplit ravel rollaxis rot90 swapaxes
        vsplit
    """,
}

PLACEHOLDERS: dict[str, Any] = {
    name: Placeholder(f"{__name__}.{module}", name) for module in NAMES for name in NAMES[module].split()
}

_grid = Placeholder(f"{__name__}.grids", "grid")


class Grid:
    """The type of `ag.mgrid` and `ag.ogrid`, which turn slices into grids of coordinates.

    A slice means `arange(start, stop, step)`. A step of `5j` means five points, of which `stop` is the last.
    `mgrid` stacks the grids. `ogrid` gives a tuple of grids that have size 1 along all axes but their own.

    Example:
        >>> ag.mgrid[0:2, 0:3].shape
        (2, 2, 3)
        >>> ag.ogrid[0:1:3j]
        Tensor([0. , 0.5, 1. ], dtype=float32)
    """

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    __iter__ = None  # or Python would index it with 0, 1, 2 and so on

    def __getitem__(self, slices: slice | tuple[slice, ...]) -> Tensor | Any:
        return _grid(slices, self.sparse)


mgrid, ogrid = Grid(sparse=False), Grid(sparse=True)
