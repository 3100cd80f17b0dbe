"""`eigh` and `eigvalsh` of tiny matrices, by Jacobi's rotations. Each lane of a vector takes a matrix.

Unlike the QR algorithm, it visits the elements in a fixed order. A lane that has nothing to clear is not
turned, so its result does not depend on the other lanes.
"""

from __future__ import annotations

import math

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.cpu.factorisations.iterations import NEGLIGIBLE_SQUARE, is_coupled, turned
from agog.backend.cpu.factorisations.schedule import JACOBI_LANES as LANES
from agog.backend.cpu.factorisations.schedule import JACOBI_UP_TO
from agog.backend.cpu.factorisations.task import put, scale_for, sign_of_largest
from agog.backend.cpu.nests.tiles import Frame, kernel
from agog.backend.cpu.spec import FactorisationCode
from agog.backend.matrix import Matrix
from agog.ir import ops
from agog.ir.dtypes import boolean, f64, i64


class _Matrices:
    """One in each lane."""

    def __init__(self, k: Builder) -> None:
        self._data = k.array(f64, JACOBI_UP_TO**2 * LANES)

    def at(self, row: Value, column: Value) -> Pointer:
        return self._data + (row * JACOBI_UP_TO + column) * LANES

    def __getitem__(self, index: tuple[Value, Value]) -> Value:
        return self.at(*index).load(0, LANES)

    def __setitem__(self, index: tuple[Value, Value], x: Value) -> None:
        self.at(*index).store(0, x.splat(LANES))


def jacobi(name: str, code: FactorisationCode) -> Routine:
    """The grid's columns are matrices. The extras are their size and the strides within one."""
    has_vectors = code.primitive is ops.eigh

    def body(k: Builder, frame: Frame) -> None:
        a, v, size = _Matrices(k), _Matrices(k) if has_vectors else None, frame.extras[0]
        with frame.tiles() as tile:

            def start(access: int, lane: Value) -> Pointer:
                return (
                    frame.base(access).to(code.dtype)
                    + tile.offsets[access]
                    + lane * frame.column_strides[access]
                )

            with k.loop(0, size) as row, k.loop(0, size) as column:
                a[row, column] = k.constant(f64, 0.0)
                with k.loop(0, tile.columns) as lane:
                    x = Matrix(start(0, lane), frame.extras[1], frame.extras[2])
                    a.at(row, column)[lane] = x.at(row, column)[0].astype(f64)
            scale = _prepare(k, a, v, size)
            _diagonalise(k, a, v, size)

            def store(access: int, x: Value, offsets: Value) -> None:
                """Adding 0 clears the sign of a zero, which does depend on the other lanes."""
                numbers, places = k.array(f64, LANES), k.array(i64, LANES)
                numbers.store(0, x + 0.0)
                places.store(0, offsets)
                with k.loop(0, tile.columns) as lane:
                    put(start(access, lane) + places[lane], numbers[lane])

            with k.loop(0, size) as column:
                places = _places(k, a, size, column)
                store(1, a[column, column] / scale, places)
                if v is not None:
                    sign = sign_of_largest(k, size, lambda row: v[row, column], LANES)
                    with k.loop(0, size) as row:
                        store(2, v[row, column] * sign, places + row * size)

    return kernel(name, 2 + has_vectors, 3, body)


def _prepare(k: Builder, a: _Matrices, v: _Matrices | None, size: Value) -> Value:
    """Scale `a` and make it symmetric, and make `v` the identity. A lane that is not finite becomes NaN."""
    largest, flaw = k.local(f64, 0.0, LANES), k.local(f64, 0.0, LANES)
    with k.loop(0, size) as row, k.loop(0, size) as column:
        largest.value = abs(a[row, column]).maximum(largest.value)
        flaw.value = (abs(a[row, column]) < math.inf).select(flaw.value, math.nan)
    scale: Value = scale_for(largest.value) + flaw.value
    with k.loop(0, size) as row, k.loop(0, row + 1) as column:
        a[row, column] = a[column, row] = (a[row, column] * scale + a[column, row] * scale) * 0.5
        if v is not None:
            v[row, column] = v[column, row] = (row == column).astype(f64) + flaw.value
    return scale


def _diagonalise(k: Builder, a: _Matrices, v: _Matrices | None, size: Value) -> None:
    """It ends, since each rotation takes an element's square from the sum of those off the diagonal."""
    with k.repeat() as loop:
        is_done = k.local(boolean, True)
        with k.loop(0, size - 1) as p, k.loop(p + 1, size) as q:
            top, beside, bottom = a[p, p], a[p, q], a[q, q]
            is_turned = is_coupled(top, beside, bottom, NEGLIGIBLE_SQUARE)
            with k.when(is_turned.any()):
                is_done.value = k.constant(boolean, False)
                half_gap, square = (top - bottom) * 0.5, beside * beside
                run = is_turned.select(abs(half_gap) + half_gap.muladd(half_gap, square).sqrt(), 1.0)
                rise = is_turned.select((half_gap < 0.0).select(-beside, beside), 0.0)
                length, shift = run.muladd(run, rise * rise).sqrt(), rise / run * beside
                c, s = run / length, rise / length
                with k.loop(0, size) as row:
                    with k.when((row != p) & (row != q)):
                        first, second = turned(c, s, a[row, p], a[row, q])
                        a[row, p], a[p, row], a[row, q], a[q, row] = first, first, second, second
                    if v is not None:
                        v[row, p], v[row, q] = turned(c, s, v[row, p], v[row, q])
                a[p, p], a[q, q] = top + shift, bottom - shift
                a[p, q] = a[q, p] = is_turned.select(0.0, beside)
        loop.leave_if(is_done.value)


def _places(k: Builder, a: _Matrices, size: Value, at: Value) -> Value:
    """Where a stable sort puts one element of each diagonal. NaNs count as equal."""
    places, own = k.local(i64, 0, LANES), a[at, at]
    with k.loop(0, size) as other:
        places.value += (other < at).select(~(a[other, other] > own), a[other, other] < own).astype(i64)
    result: Value = places.value
    return result
