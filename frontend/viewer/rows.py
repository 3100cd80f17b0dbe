"""`Row`: the data for one line of a pane, as the page's script receives it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Required, TypeAlias, TypedDict

from agog.ir import Value

ANY_GROUP = -1

# (origin, group): the index of one call of an op in the source, and that of a fusion group that computes part
# of it. Selecting a row highlights every row that has a mark in common with it.
RowMark: TypeAlias = tuple[int, int]


class Row(TypedDict, total=False):
    text: Required[str]
    marks: list[RowMark]
    within: list[int]  # the origins of the ops in a call, loop or branch. They are selected with it.
    span: int  # how many of the rows below are selected with it
    group: int  # gives it a colour
    number: int  # in the margin
    bytes: int  # in the margin
    seconds: float  # in the margin, in a profile
    backward: float  # how many of those went to gradients
    runs: int
    note: str  # at the right edge
    is_warning: bool  # Its note names a cause of slowness.
    is_heading: bool
    bar: tuple[float, float]  # the start and the length of a buffer, as fractions of the workspace
    code: str  # the lines under a heading, which all have its marks


def types_text(values: Sequence[Value]) -> str:
    return ", ".join(f"{x.dtype.mnemonic}[{','.join(map(str, x.shape))}]" for x in values)
