"""What the page is told about a line of a pane."""

from __future__ import annotations

from typing import Required, TypeAlias, TypedDict

ANY_GROUP = -1

# The number of an origin, which is one call of an op in the source, and that of the fusion group which does
# this part of its work. Two lines light each other up if they have a mark in common.
RowMark: TypeAlias = tuple[int, int]


class Row(TypedDict, total=False):
    text: Required[str]
    marks: list[RowMark]
    span: int  # how many of the rows below are selected with it
    group: int  # gives it a colour
    number: int  # in the margin
    note: str  # at the right edge
    is_heading: bool
    bar: tuple[float, float]  # the start and the length of a buffer, as fractions of the workspace
    code: str  # the lines under a heading, which all have its marks


def size_text(size: float) -> str:
    """A number of bytes."""
    units = ["B", "KiB", "MiB", "GiB", "TiB"]
    while size >= 1024 and len(units) > 1:
        size, units = size / 1024, units[1:]
    return f"{round(size, 1):g} {units[0]}"
