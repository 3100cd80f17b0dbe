"""Copies lines into scratch memory, where each has a lane of its group's rows, and back out."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from agog.backend.builder import Builder, Operand, Pointer, Value
from agog.ir.dtypes import DType, f64, i64

_AHEAD = 8  # The hardware does not follow long strides, so a copy prefetches this many points ahead.


class Vectors(NamedTuple):
    """The vectors of one group in scratch memory, in the order of a table."""

    memory: Pointer
    table: Pointer
    lanes: int
    pitch: Value  # for each line, the numbers from this group's memory to the next's

    def of_line(self, line: Value) -> Vectors:
        """Those of the group that begins this many lines further on."""
        return self._replace(memory=self.memory + line * self.pitch)

    def _at(self, number: Operand) -> Pointer:
        return self.memory + (self.table + number).load().astype(i64) * self.lanes

    def read(self, number: Operand) -> Value:
        return self._at(number).load(0, self.lanes)

    def write(self, number: Operand, vector: Value) -> None:
        self._at(number).store(0, vector)


class Lines(NamedTuple):
    """Some evenly spaced lines. All but their `total` is in real numbers."""

    start: Pointer
    total: Value
    pitch: Value  # from one line to the next
    step: Value  # from one point to the next
    parts: Value  # of a point
    numbers: Value  # in a line


# `(group, first, width, pieces)` moves `width` numbers of each line of a group, from the one numbered `first`
# on. `pieces` has their address in each line, or only one address if they lie side by side for all the lines.
_Move = Callable[[Vectors, Value, int, list[Pointer]], None]


def load(k: Builder, lines: Lines, vectors: Vectors) -> None:
    lanes = vectors.lanes

    def move(group: Vectors, first: Value, width: int, pieces: list[Pointer]) -> None:
        if len(pieces) == 1:
            whole = pieces[0].load(0, width * lanes)
            found = [whole.shuffle(range(part, width * lanes, width)) for part in range(width)]
        else:
            found = _transposed([_joined(pieces[at::width], width) for at in range(width)])
        for at, vector in enumerate(found):
            group.write(first + at, vector.astype(f64))

    _each_piece(k, lines, vectors, move)


def store(k: Builder, lines: Lines, vectors: Vectors, scale: Value) -> None:
    lanes, dtype = vectors.lanes, lines.start.element
    assert isinstance(dtype, DType)

    def move(group: Vectors, first: Value, width: int, pieces: list[Pointer]) -> None:
        found = [(group.read(first + at) * scale).astype(dtype) for at in range(width)]
        if len(pieces) == 1:
            order = [part * lanes + lane for lane in range(lanes) for part in range(width)]
            pieces[0].store(0, found[0].shuffle(order, found[-1]))
            return
        found = _transposed(found)
        for lane in reversed(range(lanes)):  # Spare lanes share the last line's address, and must not win.
            top = lane - lane % width
            pieces[lane].store(0, found[lane % width].shuffle(range(top, top + width)))

    _each_piece(k, lines, vectors, move)


def _each_piece(k: Builder, lines: Lines, vectors: Vectors, move: _Move) -> None:
    """Visit all the numbers of the lines, in the widest pieces that their strides allow."""
    lanes = vectors.lanes
    side_by_side = (lines.pitch == lines.parts).select(lines.total & -lanes, 0)
    for parts in 1, 2:
        with k.when((side_by_side > 0) & (lines.parts == parts)), k.loop(0, lines.numbers, parts) as first:
            start = lines.start + (first >> parts - 1) * lines.step
            with k.loop(0, side_by_side, lanes) as line:
                (start + line * parts + _AHEAD * lines.step).prefetch()
                move(vectors.of_line(line), first, parts, [start + line * parts])
    with k.loop(side_by_side, lines.total, lanes) as line:
        group, last = vectors.of_line(line), lines.total - 1
        starts = [lines.start + last.minimum(line + lane) * lines.pitch for lane in range(lanes)]
        whole = (lines.step == lines.parts).select(lines.numbers & -lanes, 0)
        with k.loop(0, whole, lanes) as first:
            move(group, first, lanes, [start + first for start in starts])
        for parts in 1, 2:
            with k.when(lines.parts == parts), k.loop(whole, lines.numbers, parts) as first:
                offset = (first >> parts - 1) * lines.step
                move(group, first, parts, [start + offset for start in starts])


def _joined(pieces: list[Pointer], width: int) -> Value:
    """`width` numbers from each address, in one vector."""
    if len(pieces) == 1:
        return pieces[0].load(0, width)
    if width == 1:
        return pieces[0].k.vector([piece.load() for piece in pieces])
    low, high = _joined(pieces[: len(pieces) // 2], width), _joined(pieces[len(pieces) // 2 :], width)
    return low.shuffle(range(2 * low.lanes), high)


def _transposed(vectors: list[Value]) -> list[Value]:
    """Transpose each square of these vectors, by swapping each bit of a vector's number with the lane's."""
    lanes = vectors[0].lanes
    for bit in (1 << shift for shift in range(len(vectors).bit_length() - 1)):
        low = [lane + (lanes - bit) * bool(lane & bit) for lane in range(lanes)]
        vectors = [
            vectors[at & ~bit].shuffle([lane + (at & bit) for lane in low], vectors[at | bit])
            for at in range(len(vectors))
        ]
    return vectors
