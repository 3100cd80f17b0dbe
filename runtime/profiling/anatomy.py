"""What the compiler tells a profile about a plan: which lines each of its kernels comes from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from agog.ir.graph import Location


class _Part(NamedTuple):
    """What one of the user's ops contributes to a kernel."""

    location: Location
    work: float  # an estimate, which has meaning only beside those of the other parts
    bytes: int = 0  # of its results that the kernel writes
    problem: str = ""  # "copy", "callback" or "fallback", if it is something that the user could mend


class _Source(NamedTuple):
    """An op of the `buffer` dialect, and the plan's steps from `start` up to `stop`, which run it."""

    number: int  # its position in `buffer.all_steps`
    name: str
    parts: Sequence[_Part]
    start: int = 0
    stop: int = 0
    block: _Block | None = None  # if it is a loop or branch with probes


class _Block(NamedTuple):
    """Straight-line code in a kernel with probes, or a call from there to the kernel `source`."""

    counter: int  # the index of its first counter in the probes' table
    parts: Sequence[_Part]
    blocks: Sequence[_Block]
    source: _Source | None


class _Anatomy(NamedTuple):
    """The sources of all the steps of one plan."""

    boundary: tuple[Any, ...]  # the fields of the plan's `Boundary`
    sources: Sequence[_Source]


_Anatomy.__module__ = _Block.__module__ = _Part.__module__ = _Source.__module__ = "agog.types"  # for pickles


def source_from_json(fields: Sequence[Any]) -> _Source:
    """Rebuild a source from the disk cache, which stores tuples as lists."""
    number, name, parts, *rest = fields
    return _Source(number, name, [_Part(Location(*x[0]), *x[1:]) for x in parts], *rest)
