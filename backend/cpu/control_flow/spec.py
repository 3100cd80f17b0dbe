"""The description of a control-flow kernel: a tree of statements, from which `kernel.py` emits it."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from agog.backend.nests.spec import LoopCode
from agog.ir.dtypes import DType
from agog.ir.types import Shape


class Private(NamedTuple):
    """So many bytes into one of the driver's own arrays."""

    array: int
    offset: int


class Shared(NamedTuple):
    """In the plan's memory. This word and the next hold a slot and an offset in bytes."""

    word: int


Place: TypeAlias = Private | Shared


class Unrolled(NamedTuple):
    """A nest, with a place and strides for each access of its code. The code's words start at `word`.

    The `runs` are the lanes of the vectors that cover its last axis. With none, it is all scalars.
    """

    code: LoopCode
    sizes: Shape
    inner: Shape
    places: tuple[Place | None, ...]  # None for an index
    strides: tuple[Shape, ...]
    runs: Shape
    word: int = 0


class Rows(NamedTuple):
    """A nest as a loop, which moves each place on by so many bytes a row. The word is the number of rows."""

    row: Unrolled
    steps: Shape
    word: int


class SmallProduct(NamedTuple):
    """`sizes` are the batch, rows, columns and depth. Each factor, and the product, has their strides."""

    dtype: DType
    sizes: Shape
    places: tuple[Place, ...]
    strides: tuple[Shape, ...]


class NarrowProduct(NamedTuple):
    """Of a matrix with short contiguous rows, and a vector: it weights and sums the rows, or dots each one.

    The places are of the matrix, the vector and the result. The words are the rows' number and stride.
    """

    dtype: DType
    width: int
    most_lanes: int  # a power of two, which neither size of the matrix is below
    sums_rows: bool
    places: tuple[Place, ...]
    word: int


class Window(NamedTuple):
    """Its words: the new slot, the base's slot, the stride in bytes, the extent, and the start's limits."""

    start: Place
    word: int


class Steps(NamedTuple):
    """A range of the plan's inner steps."""

    start: int
    stop: int


class Branch(NamedTuple):
    flag: Place
    if_true: tuple[Statement, ...]
    if_false: tuple[Statement, ...]


class Loop(NamedTuple):
    """The word is roughly the nanoseconds that one run of the body takes."""

    flag: Place
    body: tuple[Statement, ...]
    word: int


Statement: TypeAlias = Unrolled | Rows | SmallProduct | NarrowProduct | Window | Steps | Branch | Loop


class ControlFlowCode(NamedTuple):
    """`arrays` has the bytes of each. The `epilogue` runs after a failure too."""

    arrays: tuple[int, ...]
    body: tuple[Statement, ...]
    epilogue: tuple[Statement, ...]
