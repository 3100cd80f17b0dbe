"""sin, cos and tan, from polynomials in an angle reduced to the nearest axis."""

from __future__ import annotations

from agog.backend.builder import Value
from agog.backend.math.floats import odd_series, polynomial
from agog.backend.math.range_reduction import reduce_angle
from agog.ir.dtypes import f32, f64

# (sin(r) - r) / r³ as a polynomial in r², for |r| <= 1.01 π/4
_SIN = {
    f32: (-0.16666654, 0.008332106, -0.00019507846),
    f64: (
        -0.16666666666666627,
        0.008333333333321069,
        -0.00019841269828698265,
        2.7557313298577214e-06,
        -2.505069546736853e-08,
        1.5893112231288378e-10,
    ),
}

# (cos(r) - 1) / r², likewise
_COS = {
    f32: (-0.5, 0.041666646, -0.0013887298, 2.4430086e-05),
    f64: (
        -0.4999999999999934,
        0.041666666666469045,
        -0.0013888888869066948,
        2.4801578114217483e-05,
        -2.7555157725286814e-07,
        2.0625679245504335e-09,
    ),
}

# (tan(r) - r) / r³, likewise
_TAN = {
    f32: (0.3333313, 0.13339539, 0.053349357, 0.024653297, 0.0027589158, 0.009600672),
    f64: (
        0.3333333333333257,
        0.13333333333442868,
        0.053968253913272514,
        0.021869489927459528,
        0.008863214716059237,
        0.0035923288677077044,
        0.0014545182895980674,
        0.0005960649450956379,
        0.00021945322276570623,
        0.00014251127221116418,
        -3.47665320802763e-05,
        9.710419793008856e-05,
        -4.8980962403404225e-05,
        2.1844127534027355e-05,
    ),
}


def sin(x: Value) -> Value:
    r, quadrant = reduce_angle(abs(x))
    sine, cosine = sin_and_cos(r)
    return _flip(_is_even(quadrant).select(sine, cosine), _half_turn(quadrant) ^ x.as_bits("uint"))


def cos(x: Value) -> Value:
    r, quadrant = reduce_angle(abs(x))
    sine, cosine = sin_and_cos(r)
    return _flip(_is_even(quadrant).select(cosine, sine), _half_turn(quadrant + 1))


def tan(x: Value) -> Value:
    r, quadrant = reduce_angle(abs(x))
    tangent = odd_series(r, r * r, _TAN[x.dtype])
    return _flip(_is_even(quadrant).select(tangent, -1.0 / tangent), x.as_bits("uint"))


def sin_and_cos(r: Value) -> tuple[Value, Value]:
    square = r * r
    return odd_series(r, square, _SIN[r.dtype]), polynomial(square, (1.0, *_COS[r.dtype]))


def _is_even(quadrant: Value) -> Value:
    return (quadrant & 1) == 0


def _half_turn(quadrant: Value) -> Value:
    """The bit that counts half turns, moved to where a float has its sign."""
    return quadrant << (quadrant.dtype.bits - 2)


def _flip(x: Value, sign: Value) -> Value:
    """`x`, negated where the top bit of `sign` is set."""
    return (x.as_bits("uint") ^ (sign & (1 << (x.dtype.bits - 1)))).bitcast(x.dtype)
