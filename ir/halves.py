"""Conversions to and from the half-precision types, float16 and bfloat16 ("halves"), with NumPy alone.

ml_dtypes is not used: it is optional, and it rounds twice on the way from float64 or a wide integer.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from agog.ir.dtypes import DType, f16

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


def to_bits(numbers: ArrayLike, dtype: DType) -> NDArray[np.uint16]:
    """The bits of the nearest halves, with ties to even."""
    with np.errstate(all="ignore"):
        wide = _as_float64(np.asarray(numbers))
        if dtype is f16:
            return wide.astype(np.float16).view(np.uint16)
        # Round to odd on the way to float32, so that rounding again cannot mistake the value for a tie.
        single = wide.astype(np.float32)
        bits = (single.view(np.uint32) - (abs(single) > abs(wide))) | (single != wide)
        rounded = np.where(np.isnan(wide), bits >> 16 | 0x40, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
        return np.asarray(rounded, np.uint16)


def from_bits(bits: NDArray[np.uint16], dtype: DType) -> NDArray[np.float32]:
    """The same numbers in float32."""
    if dtype is f16:
        return np.asarray(bits).view(np.float16).astype(np.float32)
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)


def nearest(numbers: ArrayLike, dtype: DType) -> NDArray[np.float32]:
    """The nearest halves, in float32."""
    return from_bits(to_bits(numbers, dtype), dtype)


def as_numbers(data: ArrayLike, dtype: DType) -> NDArray[Any]:
    """`data` rounded to `dtype`, in an array that NumPy can compute on: halves are held in float32."""
    return nearest(data, dtype) if dtype.is_half else np.array(data, dtype.storage)


def as_stored(data: ArrayLike, dtype: DType) -> NDArray[Any]:
    """`data` rounded to `dtype`, with the bytes that it has in a tensor's memory."""
    return to_bits(data, dtype).view(dtype.storage) if dtype.is_half else np.array(data, dtype.storage)


def _as_float64(x: NDArray[Any]) -> NDArray[np.float64]:
    if x.dtype.kind in "iu" and x.dtype.itemsize == 8:
        # Round to odd: the bits that float64 has no room for are ORed into the lowest one that it keeps.
        odd = ((x >> 11) | (x & 0x7FF != 0)) << 11
        x = np.where(abs(x.astype(np.float64)) < 2.0**53, x, odd)
    return x.astype(np.float64)
