"""The error function and its complement."""

from __future__ import annotations

import math

from agog.backend.builder import Value
from agog.backend.math.exponential import LN2_PARTS, count_doublings, exp_reduced, scale
from agog.backend.math.floats import at_most, polynomial
from agog.ir.dtypes import f32, f64

# By here erf has rounded to 1, and erfc to 0.
_ERF_LIMIT = {f32: 4.0, f64: 6.0}
_ERFC_LIMIT = {f32: 10.5, f64: 27.5}

# erf(a) / a - 1 as a polynomial in a², for a <= 1
_NEAR = {
    f32: (0.12837912, -0.3761232, 0.112801135, -0.026709208, 0.0049148845, -0.00056197116),
    f64: (
        0.12837916709551256,
        -0.37612638903183343,
        0.11283791670936892,
        -0.026866170641938008,
        0.005223977596453307,
        -0.0008548325465826309,
        0.00012055279746765741,
        -1.49244477411613e-05,
        1.6443885808827519e-06,
        -1.6181624160396032e-07,
        1.3604991497329852e-08,
        -7.583231113039012e-10,
    ),
}

# The fourth root of erfc(a) as a polynomial in a - 1, from 1 to _ERF_LIMIT, weighted by the error in erf.
# The root falls gently enough that no exponential or division is needed.
_FAR = {
    f32: (
        0.62976956,
        -0.41549042,
        0.0043953154,
        0.05044459,
        -0.0028608136,
        -0.0065452456,
        0.0019950052,
        -0.00018600425,
    ),
    f64: (
        0.6297695139034098,
        -0.4154853221616489,
        0.004315721727813628,
        0.050890549403065324,
        -0.004030979239211937,
        -0.004930831440262941,
        0.0007768021792716839,
        0.0002960944317438961,
        -7.335911121462932e-05,
        -9.569809447484402e-06,
        3.704476638601048e-06,
        1.9417211193879333e-07,
        -9.124434692872938e-08,
        -3.26158972611273e-08,
        1.2422888764716211e-08,
        -7.772965381477187e-10,
        -2.737794088389776e-10,
        6.452775929014388e-11,
        -5.7423604132208035e-12,
        1.9738776387933427e-13,
    ),
}

# exp(-a²) / erfc(a) - a √π as a polynomial in a / (a + _KNEE), up to _ERFC_LIMIT, with √π as rounded
_KNEE = {f32: 2.0, f64: 2.25}
_EXCESS = {
    f32: (
        1.0,
        -1.2881573,
        -0.19473095,
        0.3462676,
        0.4331153,
        -0.3775092,
        1.1148937,
        -2.465178,
        1.9629759,
        -0.5315008,
    ),
    f64: (
        1.0,
        -1.4491680385725023,
        -0.06589284335187896,
        0.5450002553349097,
        0.35975403836007935,
        -0.12528811810252274,
        -0.3686662896125551,
        -0.20530367163494764,
        0.12460359654192764,
        0.2726840225633076,
        0.22030472612233315,
        -0.5213251387983372,
        1.8573286825033837,
        -8.161478161780938,
        24.923614593397122,
        -61.56691708798645,
        123.12775010302464,
        -195.76930383465208,
        245.92397926342642,
        -240.1449662926831,
        176.71680354091785,
        -93.79110963350891,
        33.67823735220671,
        -7.301882051965066,
        0.7212409883835017,
    ),
}


def erf(x: Value) -> Value:
    a = at_most(abs(x), _ERF_LIMIT[x.dtype])
    near = a.muladd(polynomial(a * a, _NEAR[x.dtype]), a)
    fourth_root = polynomial(a - 1.0, _FAR[x.dtype])
    root = fourth_root * fourth_root
    return (a < 1.0).select(near, root.muladd(-root, 1.0)).copysign(x)


def erfc(x: Value) -> Value:
    """exp(-a²) / (a √π + excess) for a = |x|. The excess falls from 1 to 0, so its errors count little."""
    a = at_most(abs(x), _ERFC_LIMIT[x.dtype])
    n, doublings = count_doublings(a * -a)
    high, low = LN2_PARTS[x.dtype]
    r = n.muladd(-low, a.fma(-a, n * -high))  # Rounding a² first would cost about a² ulp.
    excess = polynomial(a / (a + _KNEE[x.dtype]), _EXCESS[x.dtype])
    tail = scale(exp_reduced(r) / a.muladd(math.sqrt(math.pi), excess), doublings)
    return (x < 0.0).select(2.0 - tail, tail)
