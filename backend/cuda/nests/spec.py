"""Descriptions of the kernels for loop nests.

A thread works on a *pack* of adjacent columns, so that one access moves up to 16 bytes. Accesses with the
same strides share a *layout*, and so their arithmetic on offsets.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from agog.backend.nests.spec import LoopCode

COLUMN = 0  # the layout whose offset is the number of a pack's first column


class BodyCode(NamedTuple):
    """For each access of the `loops`, the number of its layout; or None if it is a value from the host."""

    loops: LoopCode
    layouts: tuple[int | None, ...]
    layout_count: int
    lanes: int  # the columns in a pack
    is_even: bool = False  # Rows are whole numbers of packs, so a pack is aligned if its operand is.


class MapCode(NamedTuple):
    """Each thread takes `unroll` packs, so that their loads are in flight together."""

    body: BodyCode
    rank: int
    unroll: int = 1


class ScatterCode(NamedTuple):
    """Where several updates may meet, the last must win. So a "claim" leaves in each place the greatest turn
    that aims at it, and then only that turn does "write". The last layout counts the turns."""

    body: BodyCode
    rank: int
    job: Literal["claim", "write"]


class ReductionCode(NamedTuple):
    """A *group* of a block's threads shares the reduced axes of one row, or of one pack of columns. If it
    `is_split`, several blocks do, and each sweep is a launch of its own.

    A thread takes `unroll` packs in each iteration. If it `is_persistent`, one iteration covers the row,
    which then stays in registers from sweep to sweep.
    """

    body: BodyCode
    kept_rank: int
    reduced_rank: int
    is_split: bool
    unroll: int
    is_persistent: bool
