"""Descriptions of the kernels for procedures. A `rank` counts the axes that tell their tasks apart."""

from __future__ import annotations

from typing import NamedTuple

from agog.backend.cuda.launch import THREADS
from agog.ir.dtypes import DType
from agog.ir.primitive import Primitive

ITEMS = 8  # the adjacent elements that a thread scans or merges in its registers
TILE = THREADS * ITEMS
SUMMARY_WORDS = 3  # of memory, for what one chunk of a line does to a running total


class ScanCode(NamedTuple):
    """Running totals of *lines*, which may be cut into *chunks*. A chunk has one thread if it `is_serial`,
    and else a group. A kernel that `summarises` writes no totals, only what each chunk does to them."""

    primitive: Primitive
    dtype: DType
    rank: int
    is_serial: bool
    summarises: bool


class SortCode(NamedTuple):
    """Sorts runs of up to a tile. It `keeps_keys` if they are to be merged."""

    dtype: DType
    rank: int
    keeps_keys: bool


class MergeCode(NamedTuple):
    """Merges pairs of sorted runs, each of whole tiles."""

    dtype: DType


class MatrixCode(NamedTuple):
    """Each group works on a copy: in the block's `shared_bytes`, or if there are none in device memory."""

    primitive: Primitive
    dtype: DType
    rank: int
    shared_bytes: int
