"""The implicit QR algorithm, which makes a symmetric tridiagonal or a bidiagonal matrix diagonal.

The matrix has been scaled as `task.py` says. Each *sweep* chases a bulge down a block by plane rotations,
which also turn the rows of any matrix of vectors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from agog.backend.builder import Builder, Local, Pointer, Value
from agog.backend.matrix import Matrix
from agog.ir.dtypes import f64, i64

_TOLERANCE = 2.0**-51  # A sweep may leave an element of an ulp or so as it is.
NEGLIGIBLE_SQUARE, _TINY_SQUARE = 2.0**-900, 2.0**-1000  # of an element, and of a vector to rotate
_RELAXATION = 2.0**32  # of the negligible square, in each sweep
_MOST_SWEEPS = 100  # for each value. Two or three are usual.
_GRADED = 1e-6  # A shift would wipe out a singular value this far below the largest.


class Band(NamedTuple):
    """The diagonal, and the elements beside it, which have a zero before them and another after."""

    diagonal: Pointer
    beside: Pointer
    size: Value


class Vectors(NamedTuple):
    """A vector of this size in each row."""

    rows: Matrix
    size: Value


def _rotation(f: Value, g: Value) -> tuple[Value, Value, Value]:
    """The cosine and sine that turn `(f, g)` to `(r, 0)`, and that `r`."""
    square = f.muladd(f, g * g)
    r, is_turned = square.sqrt(), square > _TINY_SQUARE
    return is_turned.select(f / r, 1.0), is_turned.select(g / r, 0.0), is_turned.select(r, f)


def turned(c: Value, s: Value, x: Value, y: Value) -> tuple[Value, Value]:
    return c.muladd(x, s * y), c.muladd(y, -s * x)


def is_coupled(top: Value, beside: Value, bottom: Value, floor: Value | float) -> Value:
    """Whether an element matters beside its two on the diagonal, and its square is above the floor."""
    return beside * beside > abs(top * bottom).muladd(_TOLERANCE**2, floor)


def _turn_rows(k: Builder, vectors: Vectors | None, at: Value, c: Value, s: Value) -> None:
    if vectors is not None:
        rows, lanes = (vectors.rows.row(at), vectors.rows.row(at + 1)), k.lanes(f64)
        with k.loop(0, vectors.size, lanes) as column:
            for row, x in zip(rows, turned(c, s, *(row.load(column, lanes) for row in rows)), strict=True):
                row.store(column, x)


def _iterate(k: Builder, band: Band, has_failed: Local, sweep: Callable[[Value, Value], None]) -> None:
    """Sweep the last block that is not yet diagonal, given its first and last rows, until there is none.

    An element is dropped if it is tiny beside its neighbours on the diagonal, which keeps small values
    accurate. That can stall in a steeply graded block. So there is also a floor, which rises while no value
    converges, until it is the rounding of the whole matrix.
    """
    d, e, size = band
    last, sweeps, largest = k.local(i64, size - 1), k.local(i64, 0), k.local(f64, 0.0)
    with k.loop(0, size) as at:
        largest.value = abs(d[at]).maximum(abs(e[at])).maximum(largest.value)
    rounding, floor = largest.value * (2 * _TOLERANCE), k.local(f64, NEGLIGIBLE_SQUARE)
    with k.repeat() as loop:
        loop.leave_if((last.value <= 0) | has_failed.value)
        first = k.local(i64, last.value)
        with k.repeat() as search:
            above = first.value - 1
            search.leave_if(~is_coupled(d[above], e[above], d[first.value], floor.value))
            first.value = above
        with k.branch(first.value == last.value) as (converged, otherwise):
            with converged:
                last.value, floor.value = last.value - 1, NEGLIGIBLE_SQUARE
            with otherwise:
                sweep(first.value, last.value)
                floor.value = (rounding * rounding).minimum(floor.value * _RELAXATION)
                sweeps.value += 1
                has_failed.value = sweeps.value > _MOST_SWEEPS * size
        e[first.value - 1] = 0.0


def diagonalise_symmetric(k: Builder, band: Band, vectors: Vectors | None, has_failed: Local) -> None:
    """The shift is Wilkinson's: the eigenvalue of the last 2 by 2 block that is nearer its last element."""
    d, e, _ = band

    def sweep(first: Value, last: Value) -> None:
        half_gap, square = (d[last - 1] - d[last]) * 0.5, e[last - 1] * e[last - 1]
        shift = d[last] - square / (half_gap + half_gap.muladd(half_gap, square).sqrt().copysign(half_gap))
        top, beside = k.local(f64, d[first]), k.local(f64, e[first])
        f, bulge = k.local(f64, top.value - shift), k.local(f64, beside.value)
        with k.loop(first, last) as at:
            c, s, e[at - 1] = _rotation(f.value, bulge.value)
            mixed = s.muladd(d[at + 1] - top.value, c * (2.0 * beside.value))
            d[at], top.value = s.muladd(mixed, top.value), s.muladd(-mixed, d[at + 1])
            f.value, bulge.value, beside.value = c.muladd(mixed, -beside.value), s * e[at + 1], c * e[at + 1]
            _turn_rows(k, vectors, at, c, s)
        d[last], e[last - 1] = top.value, f.value

    _iterate(k, band, has_failed, sweep)


def _singular_shift(k: Builder, band: Band, first: Value, last: Value) -> Value:
    """The smaller singular value of the last 2 by 2 block, or 0 if the whole block is nearly singular."""
    d, e, _ = band
    f, g, h = abs(d[last - 1]), e[last - 1], abs(d[last])
    least, greatest = k.local(f64, h), k.local(f64, h)
    with k.loop(first, last) as at:
        least.value = abs(d[at]).minimum(least.value)
        greatest.value = abs(d[at]).maximum(abs(e[at])).maximum(greatest.value)
    total, difference = (x.muladd(x, g * g).sqrt() for x in (f + h, f - h))
    shift: Value = (least.value > _GRADED * greatest.value).select(2.0 * f * h / (total + difference), 0.0)
    return shift


def diagonalise_bidiagonal(
    k: Builder, band: Band, left: Vectors | None, right: Vectors | None, has_failed: Local
) -> None:
    """Golub and Kahan's, for an upper bidiagonal matrix. The values may come out negative.

    With no shift, each rotation from the right clears a second element. Storing that as an exact zero, as
    Demmel and Kahan do, keeps small values accurate and moves a zero on the diagonal to the end.
    """
    d, e, _ = band

    def sweep(first: Value, last: Value) -> None:
        shift, top, beside = (
            _singular_shift(k, band, first, last),
            k.local(f64, d[first]),
            k.local(f64, e[first]),
        )
        is_shifted = shift > 0.0
        shifted = (top.value - shift) * ((top.value + shift) / top.value)
        f, bulge = k.local(f64, is_shifted.select(shifted, top.value)), k.local(f64, beside.value)
        with k.loop(first, last) as at:
            c, s, e[at - 1] = _rotation(f.value, bulge.value)
            pivot, above = turned(c, s, top.value, beside.value)
            above = (is_shifted | (s == 0.0)).select(above, 0.0)
            below, following = s * d[at + 1], c * d[at + 1]
            _turn_rows(k, right, at, c, s)
            c, s, d[at] = _rotation(pivot, below)
            f.value, top.value = turned(c, s, above, following)
            bulge.value, beside.value = s * e[at + 1], c * e[at + 1]
            _turn_rows(k, left, at, c, s)
        d[last], e[last - 1] = top.value, f.value

    _iterate(k, band, has_failed, sweep)
