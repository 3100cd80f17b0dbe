"""Householder reflectors, `I - tau v vᵀ`, on matrices in scratch memory.

A `v` is 0 before its `start` and in its padding, so the loops take whole, aligned vectors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from agog.backend.builder import Builder, Pointer, Value
from agog.backend.cpu.matmul.outline import outlined
from agog.backend.matrix import Matrix
from agog.ir.dtypes import f64

_CHAINS = 4  # of additions, to hide their latency
BLOCK = 8  # rows, which stay in the cache while many reflectors pass


class Reflectors(NamedTuple):
    """Row `i` of `vectors` has the `v` of one, of this `size`. It starts at `i + offset`."""

    vectors: Matrix
    taus: Pointer
    size: Value
    offset: Value


def _in_groups(k: Builder, start: Value, stop: Value, step: int, body: Callable[[list[Value]], None]) -> None:
    """Give `body` the numbers of a range, `_CHAINS` at a time and then singly."""
    whole = start + ((stop - start + (step - 1)) & -(_CHAINS * step))
    with k.loop(start, whole, _CHAINS * step) as first:
        body([first + at * step for at in range(_CHAINS)])
    with k.loop(whole, stop, step) as first:
        body([first])


@outlined
def make_reflector(k: Builder, h: Reflectors, number: Value, image: Pointer) -> None:
    """Turn a row, from its start on, into the reflector that clears all but its first element.

    What that element becomes goes to `image`. As in LAPACK its sign changes, unless the rest are all 0.
    """
    v, start, lanes = h.vectors.row(number), number + h.offset, k.lanes(f64)
    first, aligned, largest = v[start], start & -lanes, k.local(f64, 0.0)
    with k.loop(start + 1, h.size) as at:
        largest.value = abs(v[at]).maximum(largest.value)
    magnitude = abs(first).maximum(largest.value)
    scale = (magnitude > 2.0**480).select(
        2.0**-600, (magnitude < 2.0**-400).select(2.0**600, first.constant(1))
    )

    def rest(at: Value) -> Value:
        return (k.iota(f64, lanes) > (start - at).astype(f64)).select(v.load(at, lanes) * scale, 0.0)

    squares = k.local(f64, 0.0, lanes)
    with k.loop(aligned, h.size, lanes) as at:
        part = rest(at)
        squares.value = part.muladd(part, squares.value)
    alpha, is_needed = first * scale, largest.value > 0.0
    beta = alpha.muladd(alpha, squares.value.sum()).sqrt().copysign(-alpha)
    factor = is_needed.select(1.0 / (alpha - beta), 0.0)
    with k.loop(aligned, h.size, lanes) as at:
        v.store(at, (k.iota(f64, lanes) == (start - at).astype(f64)).select(1.0, rest(at) * factor))
    h.taus[number] = is_needed.select((beta - alpha) / beta, 0.0)
    image[0] = is_needed.select(beta / scale, first)


@outlined
def reflect_rows(k: Builder, h: Reflectors, number: Value, x: Matrix, begin: Value, end: Value) -> None:
    """Reflect each of these rows of `x`."""
    v, tau, lanes = h.vectors.row(number), h.taus[number], k.lanes(f64)
    aligned = (number + h.offset) & -lanes

    def reflect(numbers: list[Value]) -> None:
        rows, sums = list(map(x.row, numbers)), [k.local(f64, 0.0, lanes) for _ in numbers]
        with k.loop(aligned, h.size, lanes) as at:
            part = v.load(at, lanes)
            for row, total in zip(rows, sums, strict=True):
                total.value = part.muladd(row.load(at, lanes), total.value)
        factors = [(total.value.sum() * -tau).splat(lanes) for total in sums]
        with k.loop(aligned, h.size, lanes) as at:
            part = v.load(at, lanes)
            for row, factor in zip(rows, factors, strict=True):
                row.store(at, part.muladd(factor, row.load(at, lanes)))

    with k.when(tau != 0.0):
        _in_groups(k, begin, end, 1, reflect)


def reflect_columns(k: Builder, h: Reflectors, number: Value, x: Matrix, begin: Value, end: Value) -> None:
    """Reflect each of these columns of `x`, and any others that share a vector with them."""
    v, tau, lanes = h.vectors.row(number), h.taus[number], k.lanes(f64)

    def reflect(columns: list[Value]) -> None:
        sums = [k.local(f64, 0.0, lanes) for _ in columns]
        with k.loop(number + h.offset, h.size) as at:
            row, weight = x.row(at), v[at].splat(lanes)
            for column, total in zip(columns, sums, strict=True):
                total.value = weight.muladd(row.load(column, lanes), total.value)
        factors = [total.value * -tau for total in sums]
        with k.loop(number + h.offset, h.size) as at:
            row, weight = x.row(at), v[at].splat(lanes)
            for column, factor in zip(columns, factors, strict=True):
                row.store(column, weight.muladd(factor, row.load(column, lanes)))

    with k.when(tau != 0.0):
        _in_groups(k, begin & -lanes, end, lanes, reflect)


def reflect_symmetric(k: Builder, h: Reflectors, number: Value, x: Matrix, w: Pointer) -> None:
    """Reflect both the rows and the columns of a symmetric matrix, as `x -= v wᵀ + w vᵀ`. `w` is scratch.

    Each row is kept only from the vector that holds its diagonal element.
    """
    v, tau, lanes = h.vectors.row(number), h.taus[number], k.lanes(f64)
    start = number + h.offset
    with k.loop(start & -lanes, h.size, lanes) as at:
        w.store(at, k.constant(f64, 0, lanes))
    overlap = k.local(f64, 0.0)  # vᵀ x v
    with k.loop(start, h.size) as index:
        row, weight, own = x.row(index), v[index].splat(lanes), index & -lanes
        total = k.local(f64, row.load(own, lanes) * v.load(own, lanes), lanes)
        with k.loop(own + lanes, h.size, lanes) as at:
            part = row.load(at, lanes)
            total.value = part.muladd(v.load(at, lanes), total.value)
            w.store(at, part.muladd(weight, w.load(at, lanes)))
        w[index] = element = w[index] + total.value.sum()
        overlap.value = element.muladd(v[index], overlap.value)
    factor = (-0.5 * tau * overlap.value).splat(lanes)
    with k.loop(start & -lanes, h.size, lanes) as at:
        w.store(at, factor.muladd(v.load(at, lanes), w.load(at, lanes)) * tau)
    with k.loop(start, h.size) as index:
        row, of_w, of_v = x.row(index), v[index].splat(lanes), w[index].splat(lanes)
        with k.loop(index & -lanes, h.size, lanes) as at:  # A fused product would break the symmetry.
            row.store(at, row.load(at, lanes) - (of_w * w.load(at, lanes) + of_v * v.load(at, lanes)))


@outlined
def multiply_out(k: Builder, h: Reflectors, count: Value, product: Matrix, rows: Value) -> None:
    """Make the rows of `product` the first columns of the product of `count` reflectors."""
    lanes = k.lanes(f64)
    with k.loop(0, rows) as row, k.loop(0, h.size, lanes) as at:
        is_diagonal = k.iota(f64, lanes) == (row - at).astype(f64)
        product.row(row).store(at, is_diagonal.select(k.constant(f64, 1.0), 0.0))
    with k.loop(0, rows, BLOCK) as top:
        end = (top + BLOCK).minimum(rows)
        needed = count.minimum(end - h.offset)  # A later one would meet only zeros.
        with k.loop(0, needed) as done:
            reflect_rows(k, h, needed - 1 - done, product, top, end)
