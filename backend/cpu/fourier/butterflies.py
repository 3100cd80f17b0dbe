"""The passes of a forward transform, by decimation in time, on the rows of scratch memory."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

from agog.backend.builder import Builder, Operand, Pointer, Value
from agog.backend.cpu.fourier.tables import roots_of_unity
from agog.backend.cpu.matmul.outline import outlined
from agog.backend.custom_kernels.complex_values import Complex, ComplexLocal
from agog.ir.dtypes import f64, i64
from agog.ir.ops import LARGEST_RADIX

UNROLLED = 2, 3, 4, 5, 7, 8  # Any other radix is an odd prime, and runs in loops.


class _Pass(NamedTuple):
    """Joins each `radix` neighbouring transforms of `span` points into one. There are `points` rows."""

    rows: Pointer
    points: Value
    radix: Value
    span: Value
    roots: Pointer
    root_step: Value  # from one root of unity for the joined size to the next


@outlined
def run_passes(k: Builder, rows: Pointer, points: Value, passes: Pointer, roots: Pointer) -> None:
    """Transform rows that are in digit-reversed order. `passes` and `roots` are those of `tables.Tables`."""
    span, entry = k.local(i64, 1), k.local(i64, 0)
    with k.repeat() as loop:
        loop.leave_if(span.value >= points)
        radix, root_step = passes[entry.value], passes[entry.value + 1]
        _run_pass(k, _Pass(rows, points, radix, span.value, roots, root_step))
        span.value, entry.value = span.value * radix, entry.value + 2


def _run_pass(k: Builder, each: _Pass) -> None:
    lanes, is_unrolled = k.lanes(f64), [each.radix == radix for radix in UNROLLED]
    for radix, is_chosen in zip(UNROLLED, is_unrolled, strict=True):
        with k.when(is_chosen), _butterflies(k, each, lanes) as (rows, turn):
            points = [ComplexLocal(k, Complex.load(rows, at * each.span, lanes)) for at in range(radix)]
            with k.when(turn != 0):
                for at in range(1, radix):
                    points[at].value *= Complex.load(each.roots, at * turn)
            for at, point in enumerate(_transform([point.value for point in points])):
                point.store(rows, at * each.span)
    with k.when(~functools.reduce(operator.or_, is_unrolled)), _butterflies(k, each, lanes) as (rows, turn):
        _looped_butterfly(k, each, rows, turn)


@contextlib.contextmanager
def _butterflies(k: Builder, each: _Pass, lanes: int) -> Iterator[tuple[Pointer, Value]]:
    """Loop over a pass's butterflies. Each has its first row, and the index of its second point's twiddle."""
    with k.loop(0, each.points, each.span * each.radix) as block, k.loop(0, each.span) as at:
        yield each.rows + (block + at) * (2 * lanes), at * each.root_step


def _transform(points: list[Complex]) -> list[Complex]:
    """The transform of 1, 2, 4 or 8 points, or of an odd number."""
    if len(points) % 2:
        return _odd_transform(points)
    evens, odds = _transform(points[::2]), _transform(points[1::2])
    odds = [_turned(point, 8 * at // len(points)) for at, point in enumerate(odds)]
    return [*map(operator.add, evens, odds), *map(operator.sub, evens, odds)]


def _turned(z: Complex, eighths: int) -> Complex:
    """`z`, turned clockwise by less than half a turn."""
    if eighths % 2:
        z = (z + z.times_minus_i()).scaled(math.sqrt(0.5))
    return z.times_minus_i() if eighths >= 2 else z


def _odd_transform(points: list[Complex]) -> list[Complex]:
    """Opposite frequencies share their cosine terms, and have opposite sine terms."""
    size, results = len(points), list(points)
    half = range(1, size // 2 + 1)
    sums, differences = (
        [join(points[at], points[-at]) for at in half] for join in (operator.add, operator.sub)
    )
    results[0] = functools.reduce(operator.add, sums, points[0])
    for frequency in half:
        cosines, sines = zip(*(_cos_and_sin(frequency * at, size) for at in half), strict=True)
        even, odd = points[0], differences[0].scaled(sines[0])
        for term, cosine in zip(sums, cosines, strict=True):
            even = even.plus_scaled(term, cosine)
        for term, sine in zip(differences[1:], sines[1:], strict=True):
            odd = odd.plus_scaled(term, sine)
        results[frequency], results[-frequency] = even + odd.times_minus_i(), even - odd.times_minus_i()
    return results


def _cos_and_sin(exponent: int, size: int) -> list[float]:
    root = complex(roots_of_unity(-exponent, size))
    return [root.real, root.imag]


def _looped_butterfly(k: Builder, each: _Pass, rows: Pointer, turn: Value) -> None:
    """As `_odd_transform`, for a radix that is known only at run time."""
    lanes, radix = k.lanes(f64), each.radix
    terms, half = k.array(f64, 2 * lanes * (LARGEST_RADIX + 1)), (radix + 1) >> 1

    def twiddled(at: Operand) -> Complex:
        point = ComplexLocal(k, Complex.load(rows, at * each.span, lanes))
        with k.when(turn != 0):
            point.value *= Complex.load(each.roots, at * turn)
        return point.value

    first = Complex.load(rows, 0, lanes)
    total = ComplexLocal(k, first)
    with k.loop(1, half) as at:
        low, high = twiddled(at), twiddled(radix - at)
        (low + high).store(terms, 2 * at)
        (low - high).store(terms, 2 * at + 1)
        total.value += low + high
    total.value.store(rows, 0)
    zero, root_step = first.real.constant(0), each.root_step * each.span
    with k.loop(1, half) as frequency:
        even, odd, exponent = ComplexLocal(k, first), ComplexLocal(k, Complex(zero, zero)), k.local(i64, 0)
        with k.loop(1, half) as at:
            following = exponent.value + frequency
            exponent.value = (following < radix).select(following, following - radix)
            root = Complex.load(each.roots, exponent.value * root_step)
            even.value = even.value.plus_scaled(Complex.load(terms, 2 * at, lanes), root.real)
            odd.value = odd.value.plus_scaled(Complex.load(terms, 2 * at + 1, lanes), root.imag)
        (even.value - odd.value.times_minus_i()).store(rows, frequency * each.span)
        (even.value + odd.value.times_minus_i()).store(rows, (radix - frequency) * each.span)
