"""What the compiler needs to know about a call, beyond the graph."""

from __future__ import annotations

from typing import NamedTuple

from agog.ir.types import Shape


class Boundary(NamedTuple):
    """The function boundary: how the inputs lie in memory, and what may be done with them.
    Inputs go by position."""

    strides: tuple[Shape, ...]  # of each input
    transient: tuple[int, ...] = ()  # inputs whose memory is gone after the call
    donated: int | None = None  # an input that the first output replaces
    sizes_vary: bool = False  # Other sizes will come, so no kernel should be specialised to these.
    in_place: tuple[tuple[int, int], ...] = ()  # (output, transient input in whose memory it may be built)
