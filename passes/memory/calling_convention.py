"""What the passes need to know about how a graph will be called."""

from __future__ import annotations

from typing import NamedTuple

from agog.ir.types import Shape


class Boundary(NamedTuple):
    strides: tuple[Shape, ...]
    transient: tuple[int, ...] = ()  # inputs whose memory is gone after the call
    donated: int | None = None  # an input that the first output replaces
    sizes_vary: bool = False  # so no kernel may be made for these sizes alone
