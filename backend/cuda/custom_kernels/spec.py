"""The specs of the CUDA custom kernels. In each, `rank` counts the batch axes."""

from __future__ import annotations

from typing import NamedTuple

from agog.backend.cuda.launch import THREADS
from agog.ir.dtypes import DType
from agog.ir.primitive import Primitive

ITEMS = 8  # the adjacent elements that a thread scans or merges in its registers
TILE = THREADS * ITEMS
SUMMARY_WORDS = 3  # the 64-bit words that one chunk's summary takes in memory


class ScanCode(NamedTuple):
    """A cumulative op along *lines*, the one-dimensional slices of its operand. A long line is cut into
    *chunks*.

    A chunk gets one thread if `is_serial` is set, and a thread group otherwise. With `summarises`, the kernel
    is the first launch of a reduce-then-scan: it writes only each chunk's summary (see `summaries.py`).
    """

    primitive: Primitive
    dtype: DType
    rank: int
    is_serial: bool
    summarises: bool


class SortCode(NamedTuple):
    """Sorts runs of up to TILE keys. With `keeps_keys` it writes the sorted keys as well as their indices,
    since those are the result, or the runs are still to be merged.
    """

    dtype: DType
    rank: int
    keeps_keys: bool


class MergeCode(NamedTuple):
    """Merges pairs of sorted runs, each of whole tiles."""

    dtype: DType


class MatrixCode(NamedTuple):
    """A factorisation or a solve. Each thread group works on a copy of its matrix: in the block's
    `shared_bytes`, or in device memory if that is 0.
    """

    primitive: Primitive
    dtype: DType
    rank: int
    shared_bytes: int


class RootsCode(NamedTuple):
    """Tabulates the roots of unity for a Fourier transform. `dtype` is that of their parts."""

    dtype: DType


class FourierPassCode(NamedTuple):
    """One pass of a Fourier transform. With `is_half`, the source is the half spectrum of a real signal."""

    source: DType
    result: DType
    rank: int
    is_half: bool
