"""The inverse trigonometric functions."""

from __future__ import annotations

import math

from agog.backend.builder import Value
from agog.backend.math.floats import odd_series
from agog.ir.dtypes import f32, f64

# (asin(s) - s) / s³ as a polynomial in s², for |s| <= 1/2
_ASIN = {
    f32: (0.16666752, 0.074953094, 0.045469157, 0.024184704, 0.04215849),
    f64: (
        0.16666666666665408,
        0.07500000000337165,
        0.04464285682819817,
        0.030381959142408727,
        0.02237175791857382,
        0.017359706780208133,
        0.01388521517785527,
        0.012169347717748809,
        0.006527372831766944,
        0.01952995472931705,
        -0.016226970518546147,
        0.03191417885333928,
    ),
}

# (atan(t) - t) / t³ as a polynomial in t², for |t| <= 1
_ATAN = {
    f32: (
        -0.33333153,
        0.19993767,
        -0.14211008,
        0.10665822,
        -0.07551839,
        0.043207593,
        -0.016365396,
        0.0029200804,
    ),
    f64: (
        -0.3333333333333307,
        0.19999999999951754,
        -0.14285714282588335,
        0.11111111007348462,
        -0.09090907007900731,
        0.07692279890026814,
        -0.06666404432219622,
        0.05880529861677336,
        -0.05253527030507941,
        0.04722349264785646,
        -0.04219246129149585,
        0.03664321623076465,
        -0.029905843696244758,
        0.02198720453730772,
        -0.01390270393484911,
        0.007197977977107241,
        -0.002885658347710306,
        0.0008315771851243738,
        -0.00015221503423544643,
        1.3230399276689038e-05,
    ),
}


def asin(x: Value) -> Value:
    steep, angle = _asin_reduced(abs(x))
    return steep.select(angle.muladd(-2.0, math.pi / 2), angle).copysign(x)


def acos(x: Value) -> Value:
    steep, angle = _asin_reduced(abs(x))
    twice = angle + angle
    return steep.select((x < 0.0).select(math.pi - twice, twice), math.pi / 2 - angle.copysign(x))


def _asin_reduced(a: Value) -> tuple[Value, Value]:
    """Whether a > 1/2; and if so acos(a) / 2 = asin(√((1 - a) / 2)), otherwise asin(a)."""
    steep = a > 0.5
    square = steep.select(a.muladd(-0.5, 0.5), a * a)
    return steep, odd_series(steep.select(square.sqrt(), a), square, _ASIN[a.dtype])


def atan(x: Value) -> Value:
    a = abs(x)
    steep = a > 1.0
    return _first_quadrant(steep, steep.select(1.0 / a, a)).copysign(x)


def atan2(y: Value, x: Value) -> Value:
    y, x = y.unify(x)
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = steep.select(run, rise) / steep.select(rise, run)
    # Two zeros count as lying on the axis, and two infinities on the diagonal.
    slope = (rise == run).select((run > 0.0).select(x.constant(1.0), 0.0), slope)
    angle = _first_quadrant(steep, slope)
    return (x.as_bits() < 0).select(math.pi - angle, angle).copysign(y)


def _first_quadrant(steep: Value, slope: Value) -> Value:
    """The angle with a slope of at most 1 to the x axis, or where `steep` to the y axis."""
    angle = odd_series(slope, slope * slope, _ATAN[slope.dtype])
    return steep.select(math.pi / 2 - angle, angle)
